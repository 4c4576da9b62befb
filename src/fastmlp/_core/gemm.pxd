# Matrix products: tiles through BLAS, or loops of our own where BLAS measures slower.
#
# No way lets the thread count change a sum. The register tile and the loop that skips zeros add
# each element's terms in order, however the product is cut up, so the data may choose between
# those two. BLAS only ever sees tiles whose edges are fixed by rule.

from fastmlp._core.blas cimport BLAS_COLUMNS, BLAS_DEPTH, multiply_by_blas
from fastmlp._core.matrix cimport (
    Matrix, Product, Span, check, depth_of, intp, right_part, some_columns, stride_for, transpose,
)
from fastmlp._core.register_tile cimport multiply_by_loop
from fastmlp._core.simd cimport aligned_real, outlined, real
from fastmlp._core.skipping cimport multiply_skipping, multiply_skipping_right, skipping_pays


cdef inline intp blas_band(bint blas_is_fast, intp rows, intp weights) noexcept nogil:
    """Rows per BLAS call when a batch meets a matrix of so many weights; 0 means the loops.

    This is the one place that chooses. `blas_is_fast` is false for kernels that repack their
    operands on every call, and a call's overhead is too much for a few rows or a small matrix.
    """
    if not blas_is_fast or rows < 16 or weights < 4096:
        return 0
    return 16 if rows < 512 else 32  # at least 16 bands, where the batch allows, for 16 cores


cdef inline bint prefers_dots(intp rows) noexcept nogil:
    """Whether a batch is too small to pay for transposing a `right` that lies transposed."""
    return rows <= 3


cdef inline void multiply(Product* p, intp band) noexcept nogil:
    check(p.out.columns == (p.right.rows if p.right_transposed else p.right.columns))
    check(depth_of(p) == (p.left.rows if p.left_transposed else p.left.columns))
    check(p.out.rows == (p.left.columns if p.left_transposed else p.left.rows))
    if not band and skipping_pays(p.left, depth_of(p), p.out.columns):
        multiply_skipping(p)
    elif not band and p.left_transposed and skipping_pays(p.right, p.right.rows, p.out.rows):
        multiply_skipping_right(p)
    elif p.right_transposed:
        multiply_transposing(p, band)
    else:
        multiply_in_full(p, band, NULL)


cdef inline void multiply_in_full(Product* p, intp band, const Matrix* ahead) noexcept nogil:
    if band:
        multiply_by_blas(p, band)
    else:
        multiply_by_loop(p, ahead)


cdef inline outlined multiply_transposing(const Product* p, intp band) noexcept nogil:
    """left · rightᵀ, which BLAS is slow at, by transposing a tile of `right` at a time."""
    cdef aligned_real room[BLAS_DEPTH * (BLAS_COLUMNS + 16)]
    cdef Product part
    cdef Matrix source, ahead
    for j from 0 <= j < p.out.columns by BLAS_COLUMNS:
        columns = Span(j, min(<intp>BLAS_COLUMNS, p.out.columns - j))
        for k from 0 <= k < depth_of(p) by BLAS_DEPTH:
            steps = Span(k, min(<intp>BLAS_DEPTH, depth_of(p) - k))
            source = right_part(p, steps, columns)
            tile = Matrix(<real*>room, steps.count, columns.count, stride_for(columns.count))
            transpose(source, tile)
            part = Product(
                some_columns(p.out, columns), some_columns(p.left, steps), False, tile, False,
                NULL, k > 0)
            ahead = source
            if k + BLAS_DEPTH < depth_of(p):
                ahead.data += BLAS_DEPTH
            else:
                ahead.data += BLAS_COLUMNS * ahead.stride - k
                ahead.columns = min(<intp>BLAS_DEPTH, depth_of(p))
            multiply_in_full(&part, band, &ahead if p.right.rows > BLAS_COLUMNS else NULL)
