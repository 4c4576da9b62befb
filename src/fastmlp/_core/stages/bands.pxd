# The first hidden layer's units in a few bands, which threads can own (see `jobs/owners.pxd`).
#
# The stage after it then sums over each band apart, and adds these partial sums in pairs. It does
# so at any thread count, and shapes alone decide the bands, so that the bits stay the same.

from fastmlp._core.linalg.matrix cimport Matrix, Span, add_rows, intp, row, share, window
from fastmlp._core.platform.simd cimport LANES, real
from fastmlp._core.platform.tuning cimport (
    LEAST_BANDED_UNITS, LEAST_BAND_WORK, MOST_BANDED_ROWS, MOST_BANDS, ROWS_PER_READ,
    USUAL_BAND_UNITS,
)
from fastmlp._core.stages.network cimport DENSE, Block, Pass, reads_sparse


cdef inline intp count_bands(const Pass* common, intp rows) noexcept nogil:
    """A power of two; or 0, unless most of the weights lead into and out of a wide first layer."""
    net = common.net
    if net.depth < 2 or rows > MOST_BANDED_ROWS or reads_sparse(common, 0):
        return 0
    if net.stages[0].kind != DENSE or net.stages[1].kind != DENSE:
        return 0
    cdef intp units = net.layers[1].size, count = MOST_BANDS
    cdef intp weights = units * (net.layers[0].size + net.layers[2].size)
    cdef intp work = max(rows, <intp>ROWS_PER_READ) * weights * (sizeof(real) // 4)
    if units < LEAST_BANDED_UNITS or work < 2 * LEAST_BAND_WORK or 2 * weights < net.count:
        return 0
    while count > 2 and (units < count * USUAL_BAND_UNITS or work < count * LEAST_BAND_WORK):
        count //= 2
    return count


cdef inline Span units_in(const Pass* common, intp parts, intp part) noexcept nogil:
    """Of a band, or of one of fewer parts, each of which then has whole bands."""
    return share(common.net.layers[1].size, LANES, parts, part)


cdef inline Matrix partial_sum(const Block* block, intp band, Span columns) noexcept nogil:
    layer, rows = &block.common.net.layers[2], block.space.rows
    sums = block.common.partial_sums + band * rows * layer.stride
    return window(Matrix(sums, rows, layer.size, layer.stride), block.rows, columns)


cdef inline void add_up_bands(
    const Block* block, Span bands, intp gap, Span columns, Matrix out
) noexcept nogil:
    """Add the partial sums of some bands, of which each `gap` are already in the first of them."""
    while gap < bands.count:
        for pair in range(bands.count // (2 * gap)):
            left = partial_sum(block, bands.start + 2 * gap * pair, columns)
            right = partial_sum(block, bands.start + 2 * gap * pair + gap, columns)
            into = out if 2 * gap == bands.count else left
            for i in range(out.rows):
                add_rows(row(into, i), row(left, i), row(right, i), out.columns)
        gap *= 2
