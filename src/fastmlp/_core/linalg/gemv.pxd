# One row times a matrix, for a caller that waits for it. The microkernel adds each sum's terms in
# order, and a single row has too few sums to hide that wait. Here each is split into partial sums,
# so the result differs from the microkernel's by rounding.

from fastmlp._core.linalg.matrix cimport Matrix, intp
from fastmlp._core.platform.simd cimport LANES, in_register, inlined, load, real, splat, vec

cdef enum:
    SUMS = 8  # in flight at once


cdef inline inlined multiply_row(
    const real* x, const Matrix* right, const real* bias, vec* sums, int vectors
) noexcept nogil:
    """The first of the SUMS become x · right + bias, whose width is a constant power of two."""
    cdef int parts = min(SUMS // vectors, 4)
    cdef intp stride = right.stride
    cdef const real* weights = right.data
    cdef const real* end = x + right.rows
    for j in range(vectors * parts):
        sums[j] = load(bias + j * LANES) if j < vectors else splat(0)
    while end - x >= parts:
        for part in range(parts):
            for j in range(vectors):
                sums[part * vectors + j] += splat(x[part]) * load(weights + j * LANES)
            weights = in_register(weights + stride)
        x = in_register(x + parts)
    while x < end:
        for j in range(vectors):
            sums[j] += splat(x[0]) * load(weights + j * LANES)
        x, weights = x + 1, weights + stride
    for j in range(vectors):
        if parts == 4:
            sums[j] += sums[2 * vectors + j]
            sums[vectors + j] += sums[3 * vectors + j]
        if parts > 1:
            sums[j] += sums[vectors + j]
