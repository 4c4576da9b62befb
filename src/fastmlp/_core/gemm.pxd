# Matrix products: tiles through BLAS, or a register-tile loop where BLAS measures slower.
#
# Neither way lets the thread count change a sum. The loop adds each element's terms in order,
# however the product is cut up, and BLAS only ever sees tiles whose edges are fixed by rule.

from fastmlp._core.blas cimport multiply_by_blas
from fastmlp._core.matrix cimport Product, check, intp
from fastmlp._core.register_tile cimport multiply_by_loop


cdef inline intp blas_band(bint blas_is_fast, intp rows, intp weights) noexcept nogil:
    """Rows per BLAS call when a batch meets a matrix of so many weights; 0 means the loop.

    This is the one place that chooses. `blas_is_fast` is false for kernels that repack their
    operands on every call, and a call's overhead is too much for a few rows or a small matrix.
    """
    if not blas_is_fast or rows < 16 or weights < 4096:
        return 0
    return 16 if rows < 512 else 32  # at least 16 bands, where the batch allows, for 16 cores


cdef inline void multiply(Product* product, intp band) noexcept nogil:
    check(product.out.columns == product.right.columns)
    check(product.right.rows == (product.left.rows if product.transposed else product.left.columns))
    check(product.out.rows == (product.left.columns if product.transposed else product.left.rows))
    if band:
        multiply_by_blas(product, band)
    else:
        multiply_by_loop(product)
