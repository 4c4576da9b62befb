# The fused kernels of one dense stage, each for a tile that stays in cache.
#
# With Z the stage's inputs (rows × m), W its weights (m × n), and Δ the gradient of the loss
# before its activation (rows × n):
#
#   forward    Z' = h(Z·W + b), keeping the slopes h′
#   backward   the previous Δ = (Δ·Wᵀ) ⊙ the previous slopes
#   gradient   ∂W = Zᵀ·Δ and ∂b = 1ᵀ·Δ

from libc.stdint cimport uint64_t

from fastmlp._core.activation cimport IDENTITY, activate
from fastmlp._core.blas cimport BLAS_ROWS
from fastmlp._core.gemm cimport blas_band, multiply
from fastmlp._core.matrix cimport (
    Matrix, Product, Span, fill_rows, intp, padded, row, some_columns, some_rows, transpose, window,
)
from fastmlp._core.network cimport (
    BLOCK_ROWS, TILE_STRIDE, Block, Pass, reads_sparse, slopes_of, transpose_of, values_of,
)
from fastmlp._core.noise cimport drop_out
from fastmlp._core.register_tile cimport multiply_by_transpose
from fastmlp._core.simd cimport LANES, aligned_real, load, real, splat, store
from fastmlp._core.source cimport all_finite
from fastmlp._core.sparse cimport sparse_forward, sparse_gradient


cdef inline bint uses_transpose(const Pass* common, intp stage) noexcept nogil:
    """Whether enough rows share Wᵀ to pay for it. Otherwise dot products do, long ones best."""
    cdef intp length = common.net.stages[stage].weights.columns
    return common.most_rows > 2 and common.most_rows > 24 * length // (length + 256)


cdef inline intp band_of(const Pass* common, intp stage) noexcept nogil:
    weights = common.net.stages[stage].weights
    return blas_band(common.net.blas_is_fast, common.batch_rows, weights.rows * weights.columns)


cdef inline void dense_forward(const Block* block, Span columns) noexcept nogil:
    common, index = block.common, block.stage
    stage = &common.net.stages[index]
    out = some_columns(values_of(block, index + 1), columns)
    weights = some_columns(stage.weights, columns)
    bias = stage.bias + columns.start
    cdef Product product
    if reads_sparse(common, index):
        sparse_forward(out, &common.inputs, common.order, block.position, weights, bias)
    else:
        product = Product(out, values_of(block, index), False, weights, bias, False)
        multiply(&product, band_of(common, index))
        # An input that is not finite spoils its whole row, so one column tells before any
        # activation can hide it.
        if index == 0 and columns.start == 0 and not all_finite(some_columns(out, Span(0, 1))):
            common.suspect = True

    cdef bint is_last = index + 1 == common.net.depth
    cdef real* slopes = NULL
    if block.space.slopes:
        slopes = slopes_of(block, index + 1).data + columns.start
    activate(IDENTITY if is_last and common.raw_output else stage.activation, &out, slopes)
    if common.dropout and not is_last:
        key = common.noise + (<uint64_t>index << 48) + block.position
        drop_out(out, slopes, common.dropout, key, columns.start)


cdef inline void dense_backward(const Block* block, Span columns) noexcept nogil:
    cdef aligned_real buffer[BLOCK_ROWS * TILE_STRIDE]
    deltas = slopes_of(block, block.stage + 1)
    earlier = some_columns(slopes_of(block, block.stage), columns)
    if block.stage == 0:  # the inputs have no activation
        pull_back(block.common, 0, deltas, columns, earlier)
        return
    tile = Matrix(<real*>buffer, earlier.rows, earlier.columns, TILE_STRIDE)
    pull_back(block.common, block.stage, deltas, columns, tile)
    for i in range(tile.rows):
        scale_row(row(earlier, i), row(tile, i), tile.columns)


cdef inline void pull_back(
    const Pass* common, intp stage, Matrix deltas, Span columns, Matrix out
) noexcept nogil:
    """out = some columns of deltas · Wᵀ."""
    cdef Product product
    if uses_transpose(common, stage):
        transposed = some_columns(transpose_of(common, stage), columns)
        product = Product(out, deltas, False, transposed, NULL, False)
        multiply(&product, band_of(common, stage))
    else:
        multiply_by_transpose(out, deltas, some_rows(common.net.stages[stage].weights, columns))


cdef inline void scale_row(real* values, const real* factors, intp count) noexcept nogil:
    for j from 0 <= j < count by LANES:
        store(values + j, load(values + j) * load(factors + j))


cdef inline void weight_gradient(
    const Block* block, intp stage, Span rows, Span columns, Matrix out, bint accumulate
) noexcept nogil:
    common = block.common
    deltas = some_columns(slopes_of(block, stage + 1), columns)
    cdef Product product
    if reads_sparse(common, stage):
        if not accumulate:
            fill_rows(out, NULL)
        sparse_gradient(out, rows.start, &common.inputs, common.order, block.position, deltas)
    else:
        inputs = some_columns(values_of(block, stage), rows)
        product = Product(out, inputs, True, deltas, NULL, accumulate)
        multiply(&product, BLAS_ROWS if band_of(common, stage) else 0)


cdef inline void bias_gradient(
    const Block* block, intp stage, Span columns, Matrix out, bint accumulate
) noexcept nogil:
    cdef real one = 1
    deltas = some_columns(slopes_of(block, stage + 1), columns)
    ones = Matrix(&one, deltas.rows, 1, 0)
    cdef Product product = Product(out, ones, True, deltas, NULL, accumulate)
    multiply(&product, 0)


cdef inline void refresh_transpose(
    const Pass* common, intp stage, Span rows, Span columns
) noexcept nogil:
    """Bring Wᵀ up to date with a tile of W."""
    if not uses_transpose(common, stage):
        return
    weights = common.net.stages[stage].weights
    into = window(transpose_of(common, stage), columns, rows)
    if rows.start + rows.count == weights.rows and weights.rows % LANES:
        for i in range(into.rows):
            store(row(into, i) + padded(rows.count) - LANES, splat(0))
    transpose(window(weights, rows, columns), into)
