# Pieces of the parameter groups: the units of work for gradients and updates.

from fastmlp._core.linalg.matrix cimport (
    Matrix, Span, ceil_div, intp, row, share, stride_for, window,
)
from fastmlp._core.linalg.packing cimport copy_row
from fastmlp._core.platform.simd cimport LANES, real
from fastmlp._core.platform.tuning cimport (
    BLAS_COLUMNS, BLOCK_ROWS, COLUMN_GRANULE, LEAST_GRADIENT_TILES, SPARSE_TILE_ROWS,
)
from fastmlp._core.stages.dense cimport blas_gradient_tiles
from fastmlp._core.stages.dispatch cimport group_gradient
from fastmlp._core.stages.network cimport (
    CONSTANTS, TABLE, WEIGHTS, Block, Group, Pass, reads_sparse,
)

cdef enum:
    SMALL_TILE = BLOCK_ROWS // 2
    ROW_GRANULE = 16  # whole vectors in any build, as a product may read the rows as columns


cdef struct Tile:
    const Group* group
    Span rows
    Span columns
    intp band  # −1 for none


cdef struct Cut:
    # Of one side of a group.
    intp parts
    intp granule
    intp per_band  # 0 unless that side is the first hidden layer's units, in bands


cdef inline intp list_tiles(const Pass* common, Tile* tiles) noexcept nogil:
    """Count the tiles and, unless `tiles` is NULL, write them.

    The list has the upper half of every group, and then the lower. Threads get ranges of it, so
    each keeps whole rows of the moments. Were rows divided, the processor's own prefetcher would
    keep taking each thread's cache lines for the other.
    """
    cdef intp count = 0
    cdef bint swapped
    for half in range(2):
        for index in range(common.net.group_count):
            group = &common.net.groups[index]
            if group.role == CONSTANTS:
                continue
            down, across = cut_rows(common, group), cut_columns(common, group)
            # A lone tile falls in a share's second half, so neighbouring groups swap their halves.
            swapped = down.parts * across.parts == 1 and index % 2 == 1
            numbers = share(down.parts * across.parts, 1, 2, 1 - half if swapped else half)
            for number in range(numbers.start, numbers.start + numbers.count):
                if tiles:
                    tiles[count] = tile_at(group, down, across, number)
                count += 1
    return count


cdef inline Cut cut_rows(const Pass* common, const Group* group) noexcept nogil:
    cdef intp parts = ceil_div(group.values.rows, largest_tile(common, group).rows.count)
    if common.bands and group.stage == 1 and group.values.rows > 1:
        return cut_at_bands(common, parts)
    if (
        group.values.rows >= 2 * ROW_GRANULE
        and group.values.rows * group.values.columns > SMALL_TILE * SMALL_TILE
        and not blas_gradient_tiles(common, group.stage)
    ):
        parts += parts % 2
    return Cut(parts, ROW_GRANULE, 0)


cdef inline Cut cut_columns(const Pass* common, const Group* group) noexcept nogil:
    cdef intp parts = ceil_div(group.values.columns, largest_tile(common, group).columns.count)
    cdef bint lies_as_row = group.role == WEIGHTS and group.values.rows == 1
    if common.bands and (group.stage == 0 or (group.stage == 1 and lies_as_row)):
        return cut_at_bands(common, parts)
    return Cut(parts, COLUMN_GRANULE, 0)


cdef inline Cut cut_at_bands(const Pass* common, intp parts) noexcept nogil:
    cdef intp each = ceil_div(parts, common.bands)
    return Cut(each * common.bands, LANES, each)


cdef inline Tile tile_at(const Group* group, Cut down, Cut across, intp number) noexcept nogil:
    cdef intp i = number // across.parts, j = number % across.parts, band = -1
    if down.per_band or across.per_band:
        band = i // down.per_band if down.per_band else j // across.per_band
    return Tile(
        group, share(group.values.rows, down.granule, down.parts, i),
        share(group.values.columns, across.granule, across.parts, j), band)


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
