# Matrix products. This file is the one place that chooses how each is done:
#
#   BLAS               large products, in large calls
#   the microkernel    small ones, for which BLAS would spend too long packing
#   skipping           those with many zeros in one factor
#   dot products       a transposed factor with very few rows on one side
#
# No choice lets the thread count change a sum. The microkernel and skipping add each element's
# terms in order, however the product is cut up, so the data may choose between those two. BLAS is
# chosen once for a whole job, and only ever sees tiles whose edges follow from the shapes.

from fastmlp._core.linalg.blas cimport multiply_by_blas
from fastmlp._core.linalg.dots cimport multiply_by_dots
from fastmlp._core.linalg.matrix cimport (
    PADDED, TRANSPOSED, UNPADDED, Form, Matrix, Product, Span, ceil_div, check, depth_of, fetch_of,
    intp, multiply_elements, right_part, set_product, share, some_columns, some_rows,
)
from fastmlp._core.linalg.microkernel cimport multiply_by_microkernel
from fastmlp._core.linalg.packing cimport pack
from fastmlp._core.linalg.skipping cimport multiply_skipping, multiply_skipping_right, skipping_pays
from fastmlp._core.platform.fetch cimport Fetch
from fastmlp._core.platform.simd cimport LANES, VECTOR_BYTES, aligned_real, outlined, real
from fastmlp._core.platform.tuning cimport (
    BLAS_ROWS, BLOCK_ROWS, COLUMN_GRANULE, DOT_PRODUCT_ROWS, PACKED_DEPTH, PACKED_ROWS, SLOWER,
    blas_limits,
)

cdef enum Route:
    MICROKERNEL  # skips nothing, so that 0 · NaN stays NaN
    LOOPS  # the microkernel or skipping, as the data suggest
    DOTS
    BLAS


cdef inline bint blas_pays(
    int speed, intp rows, intp depth, intp columns, bint has_zeros
) noexcept nogil:
    """Whether a call of this size is about as fast as the loops."""
    limits = blas_limits(speed, VECTOR_BYTES)
    return (
        speed != SLOWER and rows >= limits.rows and min(depth, columns) >= limits.side
        and (limits.beats_skipping or not has_zeros))


cdef inline intp rows_per_blas_call(int speed, intp rows) noexcept nogil:
    """The fewest rows that each call should get, if one thread has so many."""
    return max(<intp>blas_limits(speed, VECTOR_BYTES).rows, min(rows, <intp>BLAS_ROWS)) & -2


cdef inline intp blas_call_count(intp rows, intp least) noexcept nogil:
    """Calls of `least` to 2 · `least` rows, in a number that threads can share evenly."""
    cdef intp count = rows // least, round_ = 1
    while 2 * round_ <= min(count, 16):
        round_ *= 2
    return max(count & -round_, 1)


cdef inline bint prefers_dots(Form right, Form stored, intp rows) noexcept nogil:
    """Whether to leave `right` transposed, given how the weights lie and the batch's rows."""
    if right != TRANSPOSED or stored == UNPADDED:
        return False
    return stored == TRANSPOSED or rows <= DOT_PRODUCT_ROWS


cdef inline void multiply(Product* p, Route route) noexcept nogil:
    check(p.out.columns == (p.right.rows if p.right_form == TRANSPOSED else p.right.columns))
    check(depth_of(p) == (p.left.rows if p.left_transposed else p.left.columns))
    check(p.out.rows == (p.left.columns if p.left_transposed else p.left.rows))
    if route == BLAS:
        multiply_by_blas(p)
    elif route == DOTS:
        multiply_by_dots(p)
    elif p.out.rows > BLOCK_ROWS:
        multiply_in_blocks(p, route)
    else:
        multiply_by_loops(p, route == LOOPS)


cdef inline void multiply_onto(Product* p, Route route, Matrix spare) noexcept nogil:
    """out ⊙= left · right: in registers if the microkernel has whole sums, or through `spare`."""
    cdef Matrix factors = p.out
    cdef intp depth = depth_of(p)
    if route == LOOPS and not skipping_pays(p.left, depth, p.out.columns):
        route = MICROKERNEL
    p.multiplies = route == MICROKERNEL and depth <= PACKED_DEPTH
    if not p.multiplies:
        p.out = spare
    multiply(p, route)
    if not p.multiplies:
        multiply_elements(factors, spare)


cdef inline outlined multiply_in_blocks(const Product* p, Route route) noexcept nogil:
    cdef intp blocks = ceil_div(p.out.rows, BLOCK_ROWS)
    cdef Product part
    for index in range(blocks):
        part, rows = p[0], share(p.out.rows, 16, blocks, index)
        part.out = some_rows(p.out, rows)
        part.left = some_columns(p.left, rows) if p.left_transposed else some_rows(p.left, rows)
        multiply_by_loops(&part, route == LOOPS)


cdef inline void multiply_by_loops(Product* p, bint may_skip) noexcept nogil:
    if p.right_form == UNPADDED and p.out.columns % LANES == 0 and p.out.rows < PACKED_ROWS:
        p.right_form = PADDED  # these columns need no padding, and a copy would not pay
    if may_skip and skipping_pays(p.left, depth_of(p), p.out.columns):
        multiply_skipping(p)
    elif may_skip and p.left_transposed and skipping_pays(p.right, p.right.rows, p.out.rows):
        multiply_skipping_right(p)
    elif p.right_form == PADDED:
        multiply_by_microkernel(p)
    else:
        multiply_packing(p)


cdef inline outlined multiply_packing(const Product* p) noexcept nogil:
    """Bring `right` into the padded form a tile at a time."""
    cdef aligned_real room[PACKED_DEPTH * (COLUMN_GRANULE + 16)]
    cdef Product part
    cdef Fetch ahead
    cdef intp depth = depth_of(p)
    check(not p.left_transposed)
    for j from 0 <= j < p.out.columns by COLUMN_GRANULE:
        columns = Span(j, min(<intp>COLUMN_GRANULE, p.out.columns - j))
        for k from 0 <= k < depth by PACKED_DEPTH:
            steps = Span(k, min(<intp>PACKED_DEPTH, depth - k))
            tile = pack(right_part(p, steps, columns), p.right_form, <real*>room)
            ahead = fetch_of(next_tile(p, steps, columns))
            set_product(
                &part, some_columns(p.out, columns), some_columns(p.left, steps), tile, PADDED)
            part.accumulate, part.multiplies = k > 0 or p.accumulate, p.multiplies
            if ahead.stop and ahead.length:
                part.ahead = &ahead
            if p.bias and not k:
                part.bias = p.bias + j
            multiply_by_microkernel(&part)


cdef inline Matrix next_tile(const Product* p, Span steps, Span columns) noexcept nogil:
    steps.start += steps.count
    if steps.start == depth_of(p):
        steps.start, columns.start = 0, columns.start + columns.count
    steps.count = min(<intp>PACKED_DEPTH, depth_of(p) - steps.start)
    columns.count = min(<intp>COLUMN_GRANULE, p.out.columns - columns.start)
    return right_part(p, steps, columns)
