# Row-major matrices in memory that someone else owns, and ways to cut them up.
#
# Every row is padded to whole vectors, so no kernel has a scalar tail. The padding of weights and
# of gradients is always zero; the padding of activations is finite but otherwise meaningless.

from fastmlp._core.simd cimport (
    LANES, bits, join_quads, lane_numbers, less, load, load_quad, real, splat, store, store_quad,
    zip_quads,
)

cdef extern from "<assert.h>" nogil:
    void check "assert"(bint condition)  # only in a build with -Db_ndebug=false

ctypedef Py_ssize_t intp

cdef enum:
    CACHE_LINE = 64


cdef struct Matrix:
    real* data
    intp rows
    intp columns
    intp stride


cdef struct Span:
    intp start
    intp count


cdef struct Product:
    # out = left · right, or leftᵀ · right; plus a bias row, or what `out` holds.
    Matrix out
    Matrix left
    bint transposed
    Matrix right
    const real* bias
    bint accumulate


cdef struct Arena:
    # Hands out parts of one block. With a base of zero, it measures the block that is needed.
    size_t base
    size_t used


cdef inline intp ceil_div(intp a, intp b) noexcept nogil:
    return (a + b - 1) // b


cdef inline intp padded(intp columns) noexcept nogil:
    return (columns + LANES - 1) & -LANES


cdef inline intp stride_for(intp columns) noexcept nogil:
    if padded(columns) * sizeof(real) < 4 * CACHE_LINE:
        return padded((columns + 3) & -4)  # `transpose` reads four columns at a time
    cdef intp lines = ceil_div(columns * sizeof(real), CACHE_LINE)
    # A walk down a column reaches every cache set only if the stride is off the powers of two.
    return (lines + (lines % 4 == 0)) * CACHE_LINE // sizeof(real)


cdef inline bits live_lanes(intp column, intp columns) noexcept nogil:
    """The lanes of the vector at `column` that are not padding."""
    return less(lane_numbers(), splat(columns - column))


cdef inline Span share(intp total, intp granule, intp parts, intp part) noexcept nogil:
    """One of `parts` nearly equal spans that start on multiples of `granule`."""
    if parts == 1:
        return Span(0, total)
    cdef intp granules = ceil_div(total, granule)
    cdef intp start = granules * part // parts * granule
    return Span(start, min(total, granules * (part + 1) // parts * granule) - start)


cdef inline real* row(Matrix matrix, intp i) noexcept nogil:
    check(0 <= i < matrix.rows)
    return matrix.data + i * matrix.stride


cdef inline Matrix some_rows(Matrix matrix, Span span) noexcept nogil:
    check(span.start >= 0 and span.start + span.count <= matrix.rows)
    return Matrix(
        matrix.data + span.start * matrix.stride, span.count, matrix.columns, matrix.stride)


cdef inline Matrix some_columns(Matrix matrix, Span span) noexcept nogil:
    check(span.start >= 0 and span.start + span.count <= matrix.columns)
    return Matrix(matrix.data + span.start, matrix.rows, span.count, matrix.stride)


cdef inline Matrix window(Matrix matrix, Span rows, Span columns) noexcept nogil:
    return some_columns(some_rows(matrix, rows), columns)


cdef inline Matrix as_one_row(Matrix matrix) noexcept nogil:
    """The same vectors in one long row, if there are no gaps between them."""
    if padded(matrix.columns) != matrix.stride:
        return matrix
    return Matrix(matrix.data, 1, matrix.rows * matrix.stride, matrix.rows * matrix.stride)


cdef inline real* take(Arena* arena, intp count) noexcept nogil:
    cdef size_t start = arena.base + arena.used
    arena.used += ceil_div(count * sizeof(real), CACHE_LINE) * CACHE_LINE
    return <real*>start


cdef inline double* take_doubles(Arena* arena, intp count) noexcept nogil:
    return <double*>take(arena, count * (sizeof(double) // sizeof(real)))


cdef inline void fill_rows(Matrix matrix, const real* pattern) noexcept nogil:
    """Set every row to `pattern`, or to zero if that is NULL."""
    for i in range(matrix.rows):
        for j from 0 <= j < matrix.columns by LANES:
            store(row(matrix, i) + j, load(pattern + j) if pattern else splat(0))


cdef inline void copy_out(Matrix matrix, real* into) noexcept nogil:
    """Write the rows one after another, without their padding."""
    cdef intp count = matrix.rows * matrix.columns
    for i in range(matrix.rows):
        at = i * matrix.columns
        if at + padded(matrix.columns) <= count:  # the next rows overwrite the excess
            for j from 0 <= j < matrix.columns by LANES:
                store(into + at + j, load(row(matrix, i) + j))
        else:
            for j in range(matrix.columns):
                into[at + j] = row(matrix, i)[j]


cdef inline void transpose(Matrix matrix, Matrix into) noexcept nogil:
    """`into` needs room for its rows rounded up to a multiple of four."""
    cdef intp whole = matrix.rows & -4
    for j in range(0, matrix.columns, 4):
        for i in range(0, whole, 4):
            transpose_quads(row(matrix, i) + j, matrix.stride, row(into, j) + i, into.stride)
    for i in range(whole, matrix.rows):
        for j in range(matrix.columns):
            row(into, j)[i] = row(matrix, i)[j]


cdef inline void transpose_quads(
    const real* source, intp step, real* into, intp stride
) noexcept nogil:
    a, b = load_quad(source), load_quad(source + step)
    c, d = load_quad(source + 2 * step), load_quad(source + 3 * step)
    a, b, c, d = zip_quads(a, b, 0), zip_quads(c, d, 0), zip_quads(a, b, 2), zip_quads(c, d, 2)
    store_quad(into, join_quads(a, b, 0))
    store_quad(into + stride, join_quads(a, b, 2))
    store_quad(into + 2 * stride, join_quads(c, d, 0))
    store_quad(into + 3 * stride, join_quads(c, d, 2))
