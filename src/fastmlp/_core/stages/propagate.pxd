# The one forward and backward pass: a block of rows through the stages, a tile at a time.

from fastmlp._core.linalg.matrix cimport (
    TRANSPOSED, Matrix, Span, add_scaled, ceil_div, clear_padding, intp, row, share, some_columns,
)
from fastmlp._core.linalg.source cimport all_finite, gather
from fastmlp._core.platform.simd cimport SINGLE, aligned_real, inlined, outlined, real
from fastmlp._core.platform.tuning cimport (
    BLAS_COLUMNS, BLOCK_ROWS, COLUMN_GRANULE, ROWS_PER_READ, SHARED_STAGE_WORK, TILE_BYTES,
)
from fastmlp._core.platform.workers cimport interrupted, run
from fastmlp._core.stages.activation cimport SOFTMAX, softmax
from fastmlp._core.stages.blocks cimport block_count, block_span
from fastmlp._core.stages.dense cimport goes_to_blas
from fastmlp._core.stages.dispatch cimport apply_stage, pull_back
from fastmlp._core.stages.network cimport (
    DENSE, Block, Repeat, has_slopes, layer_in, part_of, reads_sparse, slopes_of, values_of,
)

cdef enum:
    TILE_COLUMNS = TILE_BYTES >> (3 - SINGLE)
    TILE_STRIDE = TILE_COLUMNS + 16

ctypedef void (*Kernel)(const Block* block, intp stage, Span columns) noexcept nogil


cdef struct Grid:
    # One stage of one block, cut into tiles.
    const Block* block
    intp stage
    Kernel kernel
    Span columns
    intp down
    intp across


cdef inline void forward(const Block* block) noexcept nogil:
    common, net = block.common, block.common.net
    if not (reads_sparse(common, 0) or common.in_place or common.owner_count):
        gather(&common.inputs, common.order, block.position, values_of(block, 0))
    if not (common.scanned or net.stages[0].kind == DENSE or all_finite(values_of(block, 0))):
        common.suspect = True
    cdef intp first = 1 if common.owner_count else 0  # they have been through that one
    for stage in range(first, net.depth):
        over_tiles(block, stage, Span(0, net.layers[stage + 1].size), forward_tile, False)
    if net.stages[net.depth - 1].activation == SOFTMAX and not common.raw_output:
        softmax(values_of(block, net.depth))


cdef inline void backward(const Block* block, intp down_to_layer) noexcept nogil:
    net = block.common.net
    for stage in range(net.depth - 1, down_to_layer - 1, -1):
        over_tiles(block, stage, Span(0, net.layers[stage].size), backward_tile, True)


cdef inline void forward_tile(const Block* block, intp stage, Span columns) noexcept nogil:
    net = block.common.net
    apply_stage(block, stage, columns)
    if stage + 1 < net.depth and net.stages[stage + 1].form == TRANSPOSED:
        # Otherwise its weights' gradient would have values in the padding.
        clear_padding(some_columns(values_of(block, stage + 1), columns))


cdef inline void backward_tile(const Block* block, intp stage, Span columns) noexcept nogil:
    cdef aligned_real buffer[BLOCK_ROWS * TILE_STRIDE]
    deltas, earlier = slopes_of(block, stage + 1), some_columns(slopes_of(block, stage), columns)
    if not has_slopes(block.common.net, stage):
        pull_back(block, stage, Repeat(1, 0), deltas, columns, earlier, NULL)
        return
    tile = Matrix(<real*>buffer, earlier.rows, earlier.columns, TILE_STRIDE)
    if earlier.rows > BLOCK_ROWS or earlier.columns > TILE_COLUMNS:
        tile.stride = block.common.net.widest
        tile.data = block.space.spare + block.rows.start * tile.stride + columns.start
    pull_back(block, stage, Repeat(1, 0), deltas, columns, earlier, &tile)
    if block.space.corrections:
        add_corrections(block, stage, columns)


cdef inline void add_corrections(const Block* block, intp layer, Span columns) noexcept nogil:
    deltas = some_columns(slopes_of(block, layer), columns)
    corrections = some_columns(layer_in(block, block.space.corrections, layer), columns)
    for i in range(deltas.rows):
        add_scaled(row(deltas, i), 1, row(corrections, i), deltas.columns)


cdef inline inlined over_tiles(
    const Block* block, intp stage, Span columns, Kernel kernel, bint backwards
) noexcept nogil:
    common = block.common
    if columns.count <= TILE_COLUMNS and not (block.shared or common.blas_rows):
        kernel(block, stage, columns)
        return
    cdef Grid grid = Grid(block, stage, kernel, columns, ceil_div(block.rows.count, BLOCK_ROWS), 1)
    run_grid(&grid, goes_to_blas(common, stage, backwards))


cdef inline outlined run_grid(Grid* grid, bint by_blas) noexcept nogil:
    block, common, net = grid.block, grid.block.common, grid.block.common.net
    cdef intp threads = common.team.size, rows = block.rows.count, columns = grid.columns.count
    cdef intp weights = net.layers[grid.stage].size * net.layers[grid.stage + 1].size
    cdef intp work = max(rows, <intp>ROWS_PER_READ) * weights
    cdef bint shared = block.shared and work >= SHARED_STAGE_WORK
    if by_blas:
        grid.down = block_count(common, rows, threads) if block.shared else 1
        grid.across = ceil_div(columns, BLAS_COLUMNS)
    elif net.stages[grid.stage].kind == DENSE:
        grid.across = ceil_div(columns, TILE_COLUMNS)
        if shared and grid.down == 1:
            even = ceil_div(grid.across, threads) * threads
            grid.across = min(even, ceil_div(columns, COLUMN_GRANULE))
    if shared:
        run(common.team, run_tile, grid, grid.down * grid.across)
    else:
        for index in range(grid.down * grid.across):
            run_tile(grid, index, block.worker)


cdef inline void run_tile(void* argument, intp index, int worker) noexcept nogil:
    grid = <Grid*>argument
    common = grid.block.common
    if common.blas_rows and interrupted(common.team, worker):  # such blocks take long
        return
    part = part_of(grid.block, block_span(grid.block.rows.count, grid.down, index // grid.across))
    columns = share(grid.columns.count, COLUMN_GRANULE, grid.across, index % grid.across)
    columns.start += grid.columns.start
    grid.kernel(&part, grid.stage, columns)
