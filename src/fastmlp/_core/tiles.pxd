# Pieces of the parameter groups: the units of work for gradients and updates.

from fastmlp._core.blas cimport BLAS_COLUMNS
from fastmlp._core.dense cimport bias_gradient, weight_gradient
from fastmlp._core.embedding cimport scale_gradient, table_gradient
from fastmlp._core.matrix cimport Matrix, Span, ceil_div, intp, row, share, window
from fastmlp._core.network cimport BIAS, SCALE, TABLE, WEIGHTS, Block, Group, Pass, reads_sparse
from fastmlp._core.packing cimport copy_row
from fastmlp._core.simd cimport real
from fastmlp._core.skipping cimport MOST_ROWS

cdef enum:
    # Larger tiles are faster, so they grow for as long as this many are left for the cores.
    LEAST_TILES = 16
    SMALL_TILE = MOST_ROWS // 2
    ROW_GRANULE = 16  # whole vectors in any build, as a product may read the rows as columns
    SPARSE_TILE_ROWS = 512  # tall, because every tile searches every row of the batch


cdef struct Tile:
    const Group* group
    Span rows
    Span columns


cdef inline intp list_tiles(const Pass* common, Tile* tiles) noexcept nogil:
    """Count the tiles and, unless `tiles` is NULL, write them.

    The list has the first half of every group, by columns, and then the second. Threads get ranges
    of it, so each updates much the same weights that it reads when they share a batch by columns.
    """
    cdef intp count = 0
    cdef bint swapped
    for half in range(2):
        for index in range(common.net.group_count):
            group = &common.net.groups[index]
            largest = largest_tile(common, group)
            down = ceil_div(group.values.rows, largest.rows.count)
            across = ceil_div(group.values.columns, largest.columns.count)
            if group.kind == WEIGHTS and group.values.columns > (across + 1) * BLAS_COLUMNS:
                across += across % 2
            # A lone tile falls in a share's second half, so neighbouring groups swap their halves.
            swapped = down * across == 1 and index % 2 == 1
            numbers = share(down * across, 1, 2, 1 - half if swapped else half)
            for number in range(numbers.start, numbers.start + numbers.count):
                if tiles:
                    rows = share(group.values.rows, ROW_GRANULE, down, number % down)
                    columns = share(group.values.columns, BLAS_COLUMNS, across, number // down)
                    tiles[count] = Tile(group, rows, columns)
                count += 1
    return count


cdef inline Tile largest_tile(const Pass* common, const Group* group) noexcept nogil:
    cdef intp room = common.net.size // (LEAST_TILES * SMALL_TILE * 2 * SMALL_TILE)
    cdef intp height = 2 * SMALL_TILE if room >= 1 else SMALL_TILE
    cdef intp width = 4 * SMALL_TILE if room >= 4 else 2 * SMALL_TILE
    if reads_sparse(common, group.stage):
        height = SPARSE_TILE_ROWS
    if group.kind == TABLE:  # whole, as its update runs along it
        width = group.values.columns
    height, width = min(height, group.values.rows), min(width, group.values.columns)
    return Tile(group, Span(0, height), Span(0, width))


cdef inline Matrix tile_in(const Tile* tile, real* block) noexcept nogil:
    """A tile's part of a block of parameters, gradients or moments."""
    whole = tile.group.values
    whole.data = block + tile.group.offset
    return window(whole, tile.rows, tile.columns)


cdef inline void flatten(const Tile* tile, Matrix values, real* vector) noexcept nogil:
    """Write values for a tile to its place among all the parameters as one vector."""
    cdef intp width = tile.group.values.columns
    vector += tile.group.place + tile.rows.start * width + tile.columns.start
    for i in range(values.rows):
        copy_row(row(values, i), vector + i * width, values.columns)


cdef inline void form_gradient(
    const Block* block, const Tile* tile, Matrix out, bint accumulate
) noexcept nogil:
    """Sum a tile's gradient over the rows of a block that has been through the backward pass."""
    group = tile.group
    if group.kind == WEIGHTS:
        weight_gradient(block, group.stage, tile.rows, tile.columns, out, accumulate)
    elif group.kind == BIAS:
        bias_gradient(block, group.stage, tile.columns, out, accumulate)
    elif group.kind == SCALE:
        scale_gradient(block, tile.columns, out, accumulate)
    else:
        table_gradient(block, group, out, accumulate)
