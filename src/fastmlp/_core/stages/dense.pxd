# The fused kernels of a dense stage, each for a tile that stays in cache.
#
# With Z the stage's inputs (rows × m), W its weights (m × n), and Δ the gradient of the loss
# before its activation (rows × n):
#
#   forward     Z' = h(Z·W + b), keeping the slopes h′
#   pull back   Δ·Wᵀ, which times the previous slopes is the previous Δ
#   gradient    ∂W = Zᵀ·Δ and ∂b = 1ᵀ·Δ

from libc.stdint cimport uint64_t

from fastmlp._core.linalg.gemm cimport (
    BLAS, DOTS, LOOPS, MICROKERNEL, Route, blas_call_count, blas_pays, multiply, multiply_onto,
    prefers_dots, rows_per_blas_call,
)
from fastmlp._core.linalg.matrix cimport (
    PADDED, TRANSPOSED, Form, Matrix, Product, Span, ceil_div, claim_of, fill_rows, intp,
    right_part, set_product, set_sum_over_rows, some_columns,
)
from fastmlp._core.linalg.source cimport all_finite, fetch_rows
from fastmlp._core.linalg.sparse cimport sparse_forward, sparse_gradient
from fastmlp._core.platform.fetch cimport Claim, Fetch
from fastmlp._core.platform.simd cimport outlined, real
from fastmlp._core.platform.tuning cimport (
    BLAS_COLUMNS, BLOCK_ROWS, CACHED_INPUTS, LEAST_BLAS_TILES, ONE_ZERO_IN,
)
from fastmlp._core.stages.activation cimport IDENTITY, RELU, activate
from fastmlp._core.stages.bands cimport add_up_bands, partial_sum, units_in
from fastmlp._core.stages.network cimport (
    DENSE, Block, Pass, Stage, kept_at, reads_sparse, slopes_of, values_of,
)
from fastmlp._core.stages.noise cimport drop_out


cdef inline bint has_zeros(const Pass* common, intp layer) noexcept nogil:
    """Whether to expect enough zeros to skip in a layer's values, and so in its gradient."""
    if layer == 0:
        return common.inputs_have_zeros
    stage = &common.net.stages[layer - 1]
    return stage.activation == RELU or (stage.is_hidden and common.dropout * <int>ONE_ZERO_IN >= 1)


cdef inline bint goes_to_blas(const Pass* common, intp index, bint backwards) noexcept nogil:
    net = common.net
    return (
        common.blas_rows and net.stages[index].kind == DENSE and not reads_sparse(common, index)
        and blas_pays(
            net.blas_speed, common.blas_rows, net.layers[index].size, net.layers[index + 1].size,
            has_zeros(common, index + backwards)))


cdef inline intp blas_gradient_tiles(const Pass* common, intp index) noexcept nogil:
    """How many tiles high BLAS's gradient of the weights is; 0 if the loops form it."""
    if not (goes_to_blas(common, index, False) and goes_to_blas(common, index, True)):
        return 0
    weights = &common.net.stages[index].groups[0].values
    cdef intp least = rows_per_blas_call(common.net.blas_speed, weights.rows // LEAST_BLAS_TILES)
    cdef intp down = blas_call_count(weights.rows, least) if weights.rows >= least else 0
    return down if down * ceil_div(weights.columns, BLAS_COLUMNS) >= LEAST_BLAS_TILES else 0


cdef inline Route loops_of(const Pass* common) noexcept nogil:
    return LOOPS if common.may_skip else MICROKERNEL


cdef inline Route route_through(
    const Pass* common, intp index, Product* p, Span columns, bint backwards
) noexcept nogil:
    """Narrow a product with a stage's weights to some columns, and choose its route."""
    p.right = right_part(p, Span(0, p.left.columns), columns)
    if prefers_dots(p.right_form, common.net.stages[index].form, common.batch_rows):
        return DOTS
    return BLAS if goes_to_blas(common, index, backwards) else loops_of(common)


cdef inline void dense_push_forward(
    const Pass* common, intp index, Matrix inputs, Span columns, Matrix out, const real* bias,
    const Fetch* ahead, Claim* claim,
) noexcept nogil:
    """out = some columns of inputs · W, plus `bias` unless that is NULL."""
    stage = &common.net.stages[index]
    cdef Product product
    set_product(&product, out, inputs, stage.groups[0].values, stage.form)
    product.bias, product.ahead, product.claim = bias, ahead, claim
    multiply(&product, route_through(common, index, &product, columns, False))


cdef inline void dense_pull_back(
    const Pass* common, intp index, Matrix deltas, Span columns, Matrix out, const Matrix* spare
) noexcept nogil:
    """out = some columns of deltas · Wᵀ. Given `spare`, they multiply what `out` holds."""
    stage = &common.net.stages[index]
    cdef Form form = PADDED if stage.form == TRANSPOSED else TRANSPOSED
    cdef Product product
    set_product(&product, out, deltas, stage.groups[0].values, form)
    route = route_through(common, index, &product, columns, True)
    if spare:
        multiply_onto(&product, route, spare[0])
    else:
        multiply(&product, route)


cdef inline outlined multiply_bands(
    const Block* block, Span bands, Span columns, Matrix out
) noexcept nogil:
    """out = what some bands add to some columns of the layer after theirs."""
    common, stage = block.common, &block.common.net.stages[1]
    cdef Product product
    for band in range(bands.start, bands.start + bands.count):
        units = units_in(common, common.bands, band)
        sums, inputs = partial_sum(block, band, columns), some_columns(values_of(block, 1), units)
        set_product(&product, sums, inputs, stage.groups[0].values, stage.form)
        product.right = right_part(&product, units, Span(0, common.net.layers[2].size))
        product.claim = block.claim
        if band == 0:
            product.bias = stage.groups[1].values.data + columns.start
        multiply(&product, route_through(common, 1, &product, columns, False))
    add_up_bands(block, bands, 1, columns, out)


cdef inline Matrix upright(const Stage* stage, Matrix weights) noexcept nogil:
    """With a row for each input."""
    return Matrix(weights.data, weights.columns, 1, 1) if stage.form == TRANSPOSED else weights


cdef inline const Fetch* next_inputs(const Block* block, Fetch* fetch) noexcept nogil:
    """The rows that this thread will most likely gather next, or NULL if there are few in all."""
    common = block.common
    if common.inputs.rows * common.inputs.columns < CACHED_INPUTS:
        return NULL
    cdef intp later = common.batch_rows if common.batch_rows <= 4 * BLOCK_ROWS else block.rows.count
    fetch[0] = fetch_rows(&common.inputs, common.order, block.position + later, block.rows.count)
    return fetch


cdef inline void dense_forward(const Block* block, intp index, Span columns) noexcept nogil:
    common = block.common
    stage = &common.net.stages[index]
    out = some_columns(values_of(block, index + 1), columns)
    bias = stage.groups[1].values.data + columns.start
    cdef bint is_first = index == 0 and columns.start == 0
    cdef const Fetch* ahead
    cdef Fetch fetch
    cdef Claim claim, later
    cdef Claim* claimed = block.claim
    slopes = kept_at(block, block.space.slopes, index + 1, columns.start)
    if common.shares_workspace:
        later = claim_of(out, NULL)
        claim, claimed = claim_of(Matrix(slopes, out.rows, out.columns, out.stride), &later), &claim
    if reads_sparse(common, index):
        weights = some_columns(upright(stage, stage.groups[0].values), columns)
        sparse_forward(out, &common.inputs, common.order, block.position, weights, bias)
    elif index == 1 and common.owner_count:
        add_up_bands(block, Span(0, common.bands), common.bands // common.owner_count, columns, out)
    elif index == 1 and common.bands:
        multiply_bands(block, Span(0, common.bands), columns, out)
    elif not (common.skips_output and index + 1 == common.net.depth):
        ahead = next_inputs(block, &fetch) if is_first else NULL
        inputs = values_of(block, index)
        dense_push_forward(common, index, inputs, columns, out, bias, ahead, claimed)
        # An input that is not finite spoils its whole row, so one column tells before any
        # activation can hide it.
        if is_first and not common.scanned and not all_finite(some_columns(out, Span(0, 1))):
            common.suspect = True

    curvatures = kept_at(block, block.space.curvatures, index + 1, columns.start)
    cdef bint is_raw = common.raw_output and index + 1 == common.net.depth
    activate(IDENTITY if is_raw else stage.activation, &out, slopes, curvatures)
    if common.dropout and stage.is_hidden:
        key = common.noise + (<uint64_t>index << 48) + block.position
        drop_out(out, slopes, curvatures, common.dropout, key, columns.start)


cdef inline void weight_gradient(
    const Block* block, intp index, Span rows, Span columns, Matrix out, bint accumulate
) noexcept nogil:
    common = block.common
    if reads_sparse(common, index):
        if not accumulate:
            fill_rows(out, NULL)
        if common.net.stages.form == TRANSPOSED:
            rows, columns = columns, rows
        out, deltas = upright(common.net.stages, out), some_columns(slopes_of(block, 1), columns)
        sparse_gradient(out, rows.start, &common.inputs, common.order, block.position, deltas)
        return
    left, right = values_of(block, index), slopes_of(block, index + 1)
    if common.net.stages[index].form == TRANSPOSED:
        left, right = right, left
    cdef Product product
    set_sum_over_rows(
        &product, out, some_columns(left, rows), some_columns(right, columns), accumulate)
    product.claim = block.claim
    multiply(&product, BLAS if blas_gradient_tiles(common, index) else loops_of(common))


cdef inline void bias_gradient(
    const Block* block, intp index, Span columns, Matrix out, bint accumulate
) noexcept nogil:
    cdef real one = 1
    deltas = some_columns(slopes_of(block, index + 1), columns)
    ones = Matrix(&one, deltas.rows, 1, 0)
    cdef Product product
    set_sum_over_rows(&product, out, ones, deltas, accumulate)
    multiply(&product, MICROKERNEL)
