# Matrix products through SciPy's BLAS, in tiles that it does on the calling thread.

from scipy.linalg.cython_blas cimport dgemm, sgemm

from blas_integer cimport blas_int
from fastmlp._core.matrix cimport Product, fill_rows, intp, padded, row
from fastmlp._core.simd cimport SINGLE, real

cdef enum:
    # 48 × 64 × 128 is under the 524,288 multiply-adds at which OpenBLAS starts threads of its
    # own, which must never happen inside ours.
    BLAS_ROWS = 48
    BLAS_COLUMNS = 64
    BLAS_DEPTH = 128


cdef inline void multiply_by_blas(Product* p, intp band) noexcept nogil:
    cdef intp columns = padded(p.out.columns)
    cdef intp left_stride = 1 if p.left_transposed else p.left.stride
    cdef intp left_step = p.left.stride if p.left_transposed else 1
    if p.bias:
        fill_rows(p.out, p.bias)
    for j from 0 <= j < columns by BLAS_COLUMNS:
        for k from 0 <= k < p.right.rows by BLAS_DEPTH:
            for i from 0 <= i < p.out.rows by band:
                call_gemm(
                    min(band, p.out.rows - i),
                    min(<intp>BLAS_COLUMNS, columns - j),
                    min(<intp>BLAS_DEPTH, p.right.rows - k),
                    p.left.data + i * left_stride + k * left_step, p.left.stride,
                    p.left_transposed, row(p.right, k) + j, p.right.stride,
                    row(p.out, i) + j, p.out.stride, k > 0 or p.accumulate or p.bias != NULL,
                )


cdef inline void call_gemm(
    blas_int m, blas_int n, blas_int k,
    real* a, blas_int lda, bint transposed,
    real* b, blas_int ldb,
    real* c, blas_int ldc, bint accumulate,
) noexcept nogil:
    """Row-major C = A·B is column-major Cᵀ = Bᵀ·Aᵀ, so the operands swap."""
    cdef real alpha = 1, beta = accumulate
    cdef char plain = b"N", form = b"T" if transposed else b"N"
    if SINGLE:
        sgemm(&plain, &form, &n, &m, &k, <float*>&alpha, <float*>b, &ldb, <float*>a, &lda,
              <float*>&beta, <float*>c, &ldc)
    else:
        dgemm(&plain, &form, &n, &m, &k, <double*>&alpha, <double*>b, &ldb, <double*>a, &lda,
              <double*>&beta, <double*>c, &ldc)
