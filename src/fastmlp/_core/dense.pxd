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
from fastmlp._core.dots cimport multiply_by_dots
from fastmlp._core.fetch cimport Fetch
from fastmlp._core.gemm cimport blas_band, multiply, prefers_dots
from fastmlp._core.matrix cimport (
    PADDED, TRANSPOSED, Form, Matrix, Product, Span, clear_padding, fill_rows, intp, new_product,
    over_rows, right_part, row, some_columns,
)
from fastmlp._core.network cimport (
    BLOCK_ROWS, TILE_STRIDE, Block, Pass, reads_sparse, slopes_of, values_of,
)
from fastmlp._core.noise cimport drop_out
from fastmlp._core.simd cimport LANES, aligned_real, load, real, store
from fastmlp._core.source cimport all_finite, fetch_rows
from fastmlp._core.sparse cimport sparse_forward, sparse_gradient

cdef enum:
    CACHED_INPUTS = 1 << 17  # so many stay in the cache from one call or epoch to the next


cdef inline intp band_of(const Pass* common, intp stage) noexcept nogil:
    weights = common.net.stages[stage].weights
    return blas_band(common.net.blas_is_fast, common.batch_rows, weights.rows * weights.columns)


cdef inline void push_forward(
    const Pass* common, intp index, Matrix inputs, Span columns, Matrix out, const real* bias,
    const Fetch* ahead,
) noexcept nogil:
    """out = some columns of inputs · W, plus `bias` unless that is NULL."""
    stage = &common.net.stages[index]
    product = new_product(out, inputs, stage.weights, stage.form)
    product.bias, product.ahead = bias, ahead
    multiply_by_weights(common, index, &product, columns)


cdef inline void pull_back(
    const Pass* common, intp index, Matrix deltas, Span columns, Matrix out
) noexcept nogil:
    """out = some columns of deltas · Wᵀ."""
    stage = &common.net.stages[index]
    cdef Form form = PADDED if stage.form == TRANSPOSED else TRANSPOSED
    product = new_product(out, deltas, stage.weights, form)
    multiply_by_weights(common, index, &product, columns)


cdef inline void multiply_by_weights(
    const Pass* common, intp index, Product* p, Span columns
) noexcept nogil:
    p.right = right_part(p, Span(0, p.left.columns), columns)
    if prefers_dots(p, common.net.stages[index].form, common.batch_rows):
        multiply_by_dots(p)
    else:
        multiply(p, band_of(common, index))


cdef inline const Fetch* next_inputs(const Block* block, Fetch* fetch) noexcept nogil:
    """The rows that this thread will most likely gather next, or NULL if there are few in all."""
    common = block.common
    if common.inputs.rows * common.inputs.columns < CACHED_INPUTS:
        return NULL
    cdef intp later = common.batch_rows if common.batch_rows <= 4 * BLOCK_ROWS else block.rows.count
    fetch[0] = fetch_rows(&common.inputs, common.order, block.position + later, block.rows.count)
    return fetch


cdef inline void dense_forward(const Block* block, Span columns) noexcept nogil:
    common, index = block.common, block.stage
    stage = &common.net.stages[index]
    out = some_columns(values_of(block, index + 1), columns)
    bias = stage.bias + columns.start
    cdef bint is_first = index == 0 and columns.start == 0
    cdef const Fetch* ahead
    cdef Fetch fetch
    if reads_sparse(common, index):
        weights = some_columns(stage.weights, columns)
        sparse_forward(out, &common.inputs, common.order, block.position, weights, bias)
    else:
        ahead = next_inputs(block, &fetch) if is_first else NULL
        push_forward(common, index, values_of(block, index), columns, out, bias, ahead)
        # An input that is not finite spoils its whole row, so one column tells before any
        # activation can hide it.
        if is_first and not common.scanned and not all_finite(some_columns(out, Span(0, 1))):
            common.suspect = True

    cdef bint is_last = index + 1 == common.net.depth
    cdef real* slopes = NULL
    if block.space.slopes:
        slopes = slopes_of(block, index + 1).data + columns.start
    activate(IDENTITY if is_last and common.raw_output else stage.activation, &out, slopes)
    if common.dropout and not is_last:
        key = common.noise + (<uint64_t>index << 48) + block.position
        drop_out(out, slopes, common.dropout, key, columns.start)
    if not is_last and stage[1].form == TRANSPOSED:  # whose products run over the padding
        clear_padding(out)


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


cdef inline void scale_row(real* values, const real* factors, intp count) noexcept nogil:
    for j from 0 <= j < count by LANES:
        store(values + j, load(values + j) * load(factors + j))


cdef inline void weight_gradient(
    const Block* block, intp stage, Span rows, Span columns, Matrix out, bint accumulate
) noexcept nogil:
    common = block.common
    if reads_sparse(common, stage):
        if not accumulate:
            fill_rows(out, NULL)
        deltas = some_columns(slopes_of(block, 1), columns)
        sparse_gradient(out, rows.start, &common.inputs, common.order, block.position, deltas)
        return
    left, right = values_of(block, stage), slopes_of(block, stage + 1)
    if common.net.stages[stage].form == TRANSPOSED:
        left, right = right, left
    product = over_rows(out, some_columns(left, rows), some_columns(right, columns), accumulate)
    multiply(&product, BLAS_ROWS if band_of(common, stage) else 0)


cdef inline void bias_gradient(
    const Block* block, intp stage, Span columns, Matrix out, bint accumulate
) noexcept nogil:
    cdef real one = 1
    deltas = some_columns(slopes_of(block, stage + 1), columns)
    ones = Matrix(&one, deltas.rows, 1, 0)
    product = over_rows(out, ones, deltas, accumulate)
    multiply(&product, 0)
