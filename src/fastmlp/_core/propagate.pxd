# Take a block of rows through the stages, and cut a batch into such blocks.

from fastmlp._core.activation cimport IDENTITY, SOFTMAX, activate, softmax
from fastmlp._core.blas cimport BLAS_COLUMNS
from fastmlp._core.dense cimport dense_backward, dense_forward
from fastmlp._core.embedding cimport embed, scale_columns
from fastmlp._core.gemm cimport blas_band
from fastmlp._core.matrix cimport Span, ceil_div, intp, share
from fastmlp._core.network cimport (
    BLOCK_ROWS, TILE_COLUMNS, Block, Pass, reads_sparse, slopes_of, values_of,
)
from fastmlp._core.simd cimport real
from fastmlp._core.source cimport gather
from fastmlp._core.sparse cimport entries_per_row
from fastmlp._core.workers cimport Task, Team, run

cdef enum:
    # Reading a weight takes as long as using it on this many rows.
    ROWS_PER_READ = 4
    # In multiply-adds. A smaller stage is not worth sharing out by columns.
    SHARED_STAGE = 120_000


cdef inline double work_of(const Pass* common, intp rows) noexcept nogil:
    """Roughly a forward pass's cost in float32 multiply-adds, counting 16 for an activation."""
    net = common.net
    cdef double units = net.layers[0].offset + net.layers[0].stride, weights = net.size
    if reads_sparse(common, 0):
        units -= net.layers[0].stride
        weights -= net.layers[1].stride * (net.layers[0].size - entries_per_row(&common.inputs))
    return (max(rows, <intp>ROWS_PER_READ) * weights + 16 * rows * units) * (sizeof(real) // 4)


cdef inline bint shares_columns(const Pass* common, const Team* team, bint trains) noexcept nogil:
    """Whether rows are so few that each thread should take some columns of all of them.

    The threads then pass activations to each other, in place of each reading all the weights.
    """
    net, rows = common.net, common.batch_rows
    if team.size == 1 or rows > BLOCK_ROWS:
        return False
    if rows < 12 * min(team.size, 4):
        return True
    # Weights that are being trained have to come from another core's cache, which costs more.
    cdef intp weights_per_activation = 9 if trains else 24
    cdef intp activations = rows * net.layers[0].offset
    return net.size > weights_per_activation * activations and not reads_sparse(common, 0)


cdef inline intp row_granule(const Pass* common) noexcept nogil:
    """Blocks start on multiples of this, so that BLAS sees the same bands at any thread count."""
    return max(2, blas_band(common.net.blas_is_fast, common.batch_rows, common.net.size))


cdef inline intp block_count(const Pass* common, intp rows, int threads) noexcept nogil:
    if threads == 1:
        return ceil_div(rows, BLOCK_ROWS)
    cdef intp even = ceil_div(rows, BLOCK_ROWS * threads) * threads
    return min(even, ceil_div(rows, row_granule(common)))


cdef inline Span block_span(const Pass* common, intp rows, intp count, intp index) noexcept nogil:
    return share(rows, row_granule(common), count, index)


cdef inline void read_inputs(const Block* block) noexcept nogil:
    common = block.common
    if not (reads_sparse(common, 0) or common.in_place):
        gather(&common.inputs, common.order, block.position, values_of(block, 0))


cdef inline void forward(Block* block) noexcept nogil:
    net = block.common.net
    if net.first_dense:
        embed(block)
        scaled = values_of(block, 2)
        scale_columns(scaled, values_of(block, 1), net.stages[1].weights.data)
        if block.space.slopes:
            activate(IDENTITY, &scaled, slopes_of(block, 2).data)
    for stage in range(net.first_dense, net.depth):
        over_columns(block, stage, forward_tile, net.layers[stage + 1].size)
    if net.stages[net.depth - 1].activation == SOFTMAX and not block.common.raw_output:
        softmax(values_of(block, net.depth))


cdef inline void backward(Block* block, intp down_to_layer) noexcept nogil:
    net = block.common.net
    for stage in range(net.depth - 1, max(down_to_layer, net.first_dense) - 1, -1):
        over_columns(block, stage, backward_tile, net.layers[stage].size)
    if net.first_dense:
        scale_columns(slopes_of(block, 1), slopes_of(block, 2), net.stages[1].weights.data)


cdef inline void over_columns(Block* block, intp stage, Task task, intp columns) noexcept nogil:
    weights = &block.common.net.stages[stage].weights
    block.stage = stage
    block.parts = ceil_div(columns, TILE_COLUMNS)
    if block.team and (
        max(block.rows.count, <intp>ROWS_PER_READ) * weights.rows * weights.columns >= SHARED_STAGE
    ):
        even = ceil_div(block.parts, block.team.size) * block.team.size
        block.parts = min(even, ceil_div(columns, BLAS_COLUMNS))
        run(block.team, task, block, block.parts)
    else:
        for part in range(block.parts):
            task(block, part, 0)


cdef inline void forward_tile(void* job, intp part, int worker) noexcept nogil:
    block = <Block*>job
    columns = block.common.net.layers[block.stage + 1].size
    dense_forward(block, share(columns, BLAS_COLUMNS, block.parts, part))


cdef inline void backward_tile(void* job, intp part, int worker) noexcept nogil:
    block = <Block*>job
    columns = block.common.net.layers[block.stage].size
    dense_backward(block, share(columns, BLAS_COLUMNS, block.parts, part))
