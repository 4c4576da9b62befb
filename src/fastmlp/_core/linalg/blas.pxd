# SciPy's BLAS and LAPACK on our row-major matrices, which they see transposed.
# The caller's team must have `calls_blas` set, so that they start no threads.

from scipy.linalg.cython_blas cimport dgemm, sgemm
from scipy.linalg.cython_lapack cimport dgeqrf, dorgqr, dsyevd, sgeqrf, sorgqr, ssyevd

from blas_integer cimport blas_int
from fastmlp._core.linalg.matrix cimport (
    TRANSPOSED, Matrix, Product, clear_padding, depth_of, fill_rows, intp,
)
from fastmlp._core.platform.simd cimport SINGLE, real

cdef enum:
    LAPACK_BLOCK = 64  # rows of work space that let LAPACK block its loops


cdef inline void multiply_by_blas(const Product* p) noexcept nogil:
    """Row-major C = A·B is column-major Cᵀ = Bᵀ·Aᵀ, so the operands swap."""
    cdef blas_int m = p.out.rows, n = p.out.columns, k = depth_of(p)
    cdef blas_int lda = p.left.stride, ldb = p.right.stride, ldc = p.out.stride
    cdef char left = b"T" if p.left_transposed else b"N"
    cdef char right = b"T" if p.right_form == TRANSPOSED else b"N"
    cdef real alpha = 1, beta = p.accumulate or p.bias != NULL
    if p.bias:
        fill_rows(p.out, p.bias)
    if SINGLE:
        sgemm(&right, &left, &n, &m, &k, <float*>&alpha, <float*>p.right.data, &ldb,
              <float*>p.left.data, &lda, <float*>&beta, <float*>p.out.data, &ldc)
    else:
        dgemm(&right, &left, &n, &m, &k, <double*>&alpha, <double*>p.right.data, &ldb,
              <double*>p.left.data, &lda, <double*>&beta, <double*>p.out.data, &ldc)
    clear_padding(p.out)


cdef inline intp lapack_bytes(intp size) noexcept nogil:
    """The work space that the two functions below need for a square matrix."""
    return (size + eigen_reals(size)) * sizeof(real) + eigen_integers(size) * sizeof(blas_int)


cdef inline intp eigen_reals(intp size) noexcept nogil:
    return (LAPACK_BLOCK + 1 + 2 * size) * size  # with the eigenvalues, an even number


cdef inline intp eigen_integers(intp size) noexcept nogil:
    return 3 + 5 * size


cdef inline void orthonormalise_rows(Matrix square, real* room) noexcept nogil:
    """In place and from the top, by a QR factorisation."""
    cdef blas_int n = square.rows, stride = square.stride, size = LAPACK_BLOCK * n, info
    cdef void* a = square.data
    cdef void* work = room + n
    if SINGLE:
        sgeqrf(&n, &n, <float*>a, &stride, <float*>room, <float*>work, &size, &info)
        sorgqr(&n, &n, &n, <float*>a, &stride, <float*>room, <float*>work, &size, &info)
    else:
        dgeqrf(&n, &n, <double*>a, &stride, <double*>room, <double*>work, &size, &info)
        dorgqr(&n, &n, &n, <double*>a, &stride, <double*>room, <double*>work, &size, &info)


cdef inline void find_eigenvectors(Matrix symmetric, real* room) noexcept nogil:
    """In place, as rows in order of rising eigenvalue."""
    cdef blas_int n = symmetric.rows, stride = symmetric.stride, info
    cdef blas_int size = eigen_reals(n), count = eigen_integers(n)
    cdef void* a = symmetric.data
    cdef void* work = room + n
    integers = <blas_int*>(room + n + size)
    if SINGLE:
        ssyevd(b"V", b"L", &n, <float*>a, &stride, <float*>room, <float*>work, &size, integers,
               &count, &info)
    else:
        dsyevd(b"V", b"L", &n, <double*>a, &stride, <double*>room, <double*>work, &size, integers,
               &count, &info)
