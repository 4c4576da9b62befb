# Pieces of the parameter groups: the units of work for gradients and updates.

from libc.string cimport memmove

from fastmlp._core.linalg.matrix cimport (
    TRANSPOSED, Matrix, Span, ceil_div, intp, padded, piece, row, share, stride_for, window,
)
from fastmlp._core.linalg.packing cimport copy_row
from fastmlp._core.platform.simd cimport LANES, real
from fastmlp._core.platform.tuning cimport (
    BLAS_COLUMNS, BLOCK_ROWS, COLUMN_GRANULE, LEAST_GRADIENT_TILES, SPARSE_TILE_ROWS,
)
from fastmlp._core.stages.bands cimport units_in
from fastmlp._core.stages.dense cimport blas_gradient_tiles
from fastmlp._core.stages.dispatch cimport group_gradient
from fastmlp._core.stages.network cimport CONSTANTS, TABLE, Block, Group, Pass, reads_sparse

cdef enum:
    BANDED_GROUPS = 3  # the first stage's weights and biases, and the second's weights
    SMALL_TILE = BLOCK_ROWS // 2
    ROW_GRANULE = 16  # whole vectors in any build, as a product may read the rows as columns


cdef struct Tile:
    const Group* group
    Span rows
    Span columns
    intp band  # −1 for none


cdef inline intp list_tiles(const Pass* common, Tile* tiles) noexcept nogil:
    """Count the tiles and, unless `tiles` is NULL, write them.

    Threads get equal ranges of the list. So it has each band's tiles in turn, each time followed by
    a share of the others.
    """
    cdef intp others = list_unbanded(common, tiles)
    cdef intp each = list_band(common, 0, NULL) if common.bands else 0
    for band in range(common.bands - 1 if tiles else -1, -1, -1):
        moved = share(others, 1, common.bands, band)
        first = tiles + moved.start + band * each
        memmove(first + each, tiles + moved.start, moved.count * sizeof(Tile))
        list_band(common, band, first)
    return others + common.bands * each


cdef inline intp list_band(const Pass* common, intp band, Tile* tiles) noexcept nogil:
    """Equally many for every band."""
    net, units = common.net, units_in(common, common.bands, band)
    cdef intp count = 0, down, across
    cdef intp widest = padded(ceil_div(net.layers[1].size, common.bands))
    for index in range(<int>BANDED_GROUPS):
        group = &net.groups[index]
        largest = largest_tile(common, group)
        rows, columns = Span(0, group.values.rows), Span(0, group.values.columns)
        down = ceil_div(rows.count, largest.rows.count)
        across = ceil_div(columns.count, largest.columns.count)
        if group.stage == 0 or net.stages[1].form == TRANSPOSED:
            columns, across = units, ceil_div(widest, largest.columns.count)
        else:
            rows, down = units, ceil_div(widest, largest.rows.count)
        for number in range(down * across if tiles else 0):
            tiles[count + number] = Tile(
                group, piece(rows, LANES, down, number // across),
                piece(columns, LANES, across, number % across), band)
        count += down * across
    return count


cdef inline intp list_unbanded(const Pass* common, Tile* tiles) noexcept nogil:
    """The upper half of every group, and then the lower.

    Each thread thus keeps whole rows of the moments. Were rows divided, the processor's own
    prefetcher would keep taking each thread's cache lines for the other.
    """
    cdef intp count = 0
    cdef bint swapped
    for half in range(2):
        for index in range(<int>BANDED_GROUPS if common.bands else 0, common.net.group_count):
            group = &common.net.groups[index]
            if group.role == CONSTANTS:
                continue
            largest = largest_tile(common, group)
            down = ceil_div(group.values.rows, largest.rows.count)
            across = ceil_div(group.values.columns, largest.columns.count)
            if (
                group.values.rows >= 2 * ROW_GRANULE
                and group.values.rows * group.values.columns > SMALL_TILE * SMALL_TILE
                and not blas_gradient_tiles(common, group.stage)
            ):
                down += down % 2
            # A lone tile falls in a share's second half, so neighbouring groups swap their halves.
            swapped = down * across == 1 and index % 2 == 1
            numbers = share(down * across, 1, 2, 1 - half if swapped else half)
            for number in range(numbers.start, numbers.start + numbers.count):
                if tiles:
                    rows = share(group.values.rows, ROW_GRANULE, down, number // across)
                    columns = share(group.values.columns, COLUMN_GRANULE, across, number % across)
                    tiles[count] = Tile(group, rows, columns, -1)
                count += 1
    return count


cdef inline Tile largest_tile(const Pass* common, const Group* group) noexcept nogil:
    cdef intp room = common.net.size // (LEAST_GRADIENT_TILES * SMALL_TILE * 2 * SMALL_TILE)
    cdef intp height = 2 * SMALL_TILE if room >= 1 else SMALL_TILE
    cdef intp width = 4 * SMALL_TILE if room >= 4 else 2 * SMALL_TILE
    if reads_sparse(common, group.stage):
        height = SPARSE_TILE_ROWS
    elif down := blas_gradient_tiles(common, group.stage):
        height = ceil_div(group.values.rows, down * ROW_GRANULE) * ROW_GRANULE
        width = BLAS_COLUMNS
    if group.role == TABLE:  # whole, as its update runs along it
        width = group.values.columns
    height, width = min(height, group.values.rows), min(width, group.values.columns)
    return Tile(group, Span(0, height), Span(0, width), -1)


cdef inline Matrix tile_in(const Tile* tile, real* block) noexcept nogil:
    """A tile's part of a block of parameters, gradients or moments."""
    whole = tile.group.values
    # Not the group's own stride, which for borrowed weights is the caller's.
    whole.data, whole.stride = block + tile.group.offset, stride_for(whole.columns)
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
    group_gradient(block, tile.group, tile.rows, tile.columns, out, accumulate)
