# Matrix products: tiles through BLAS, or loops of our own where BLAS measures slower.
# This file is the one place that chooses among them.
#
# No way lets the thread count change a sum. The register tile and the loop that skips zeros add
# each element's terms in order, however the product is cut up, so the data may choose between
# those two, as long as the factors are finite. BLAS only ever sees tiles whose edges are fixed by
# rule.

from fastmlp._core.blas cimport BLAS_COLUMNS, BLAS_DEPTH, multiply_by_blas
from fastmlp._core.fetch cimport Fetch
from fastmlp._core.matrix cimport (
    PADDED, TRANSPOSED, UNPADDED, Form, Matrix, Product, Span, check, depth_of, fetch_of, intp,
    new_product, right_part, some_columns,
)
from fastmlp._core.packing cimport PACKED_ROWS, pack
from fastmlp._core.register_tile cimport multiply_by_loop
from fastmlp._core.simd cimport LANES, aligned_real, outlined, real
from fastmlp._core.skipping cimport multiply_skipping, multiply_skipping_right, skipping_pays


cdef inline intp blas_band(bint blas_is_fast, intp rows, intp weights) noexcept nogil:
    """Rows per BLAS call when a batch meets a matrix of so many weights; 0 means the loops.

    `blas_is_fast` is false for kernels that repack their operands on every call, and a call's
    overhead is too much for a few rows or a small matrix.
    """
    if not blas_is_fast or rows < 16 or weights < 4096:
        return 0
    return 16 if rows < 512 else 32  # at least 16 bands, where the batch allows, for 16 cores


cdef inline bint prefers_dots(const Product* p, Form stored, intp rows) noexcept nogil:
    """Whether to leave `right` transposed, given how the weights lie and the batch's rows."""
    if p.right_form != TRANSPOSED or stored == UNPADDED:
        return False
    return stored == TRANSPOSED or rows <= 3  # a single output, or a backward pass of few rows


cdef inline void multiply(Product* p, intp band) noexcept nogil:
    check(p.out.columns == (p.right.rows if p.right_form == TRANSPOSED else p.right.columns))
    check(depth_of(p) == (p.left.rows if p.left_transposed else p.left.columns))
    check(p.out.rows == (p.left.columns if p.left_transposed else p.left.rows))
    cdef bint whole_vectors = p.out.columns % LANES == 0
    if p.right_form == UNPADDED and whole_vectors and p.out.rows < PACKED_ROWS and not band:
        p.right_form = PADDED  # these columns need no padding, and a copy would not pay
    if not band and skipping_pays(p.left, depth_of(p), p.out.columns):
        multiply_skipping(p)
    elif not band and p.left_transposed and skipping_pays(p.right, p.right.rows, p.out.rows):
        multiply_skipping_right(p)
    elif p.right_form == PADDED:
        multiply_in_full(p, band)
    else:
        multiply_packing(p, band)


cdef inline void multiply_in_full(Product* p, intp band) noexcept nogil:
    if band:
        multiply_by_blas(p, band)
    else:
        multiply_by_loop(p)


cdef inline outlined multiply_packing(const Product* p, intp band) noexcept nogil:
    """Bring `right` into the padded form a tile at a time. BLAS too is slow with it transposed."""
    cdef aligned_real room[BLAS_DEPTH * (BLAS_COLUMNS + 16)]
    cdef Product part
    cdef Fetch ahead
    cdef intp depth = depth_of(p)
    check(not p.accumulate and not p.left_transposed)
    for j from 0 <= j < p.out.columns by BLAS_COLUMNS:
        columns = Span(j, min(<intp>BLAS_COLUMNS, p.out.columns - j))
        for k from 0 <= k < depth by BLAS_DEPTH:
            steps = Span(k, min(<intp>BLAS_DEPTH, depth - k))
            tile = pack(right_part(p, steps, columns), p.right_form, <real*>room)
            ahead = fetch_of(next_tile(p, steps, columns))
            part = new_product(
                some_columns(p.out, columns), some_columns(p.left, steps), tile, PADDED)
            part.accumulate, part.ahead = k > 0, &ahead
            if p.bias and not k:
                part.bias = p.bias + j
            multiply_in_full(&part, band)


cdef inline Matrix next_tile(const Product* p, Span steps, Span columns) noexcept nogil:
    steps.start += steps.count
    if steps.start == depth_of(p):
        steps.start, columns.start = 0, columns.start + columns.count
    steps.count = min(<intp>BLAS_DEPTH, depth_of(p) - steps.start)
    columns.count = min(<intp>BLAS_COLUMNS, p.out.columns - columns.start)
    return right_part(p, steps, columns)
