# Row-major matrices in memory that someone else owns, and ways to cut them up.
#
# Every row is padded to whole vectors, so no kernel has a scalar tail. The padding of weights and
# of gradients is always zero; the padding of activations is finite but otherwise meaningless.

from fastmlp._core.platform.fetch cimport CACHE_LINE, Claim, Fetch
from fastmlp._core.platform.simd cimport (
    LANES, ZEROS, bits, lane_numbers, less, load, only, real, splat, store, total, vec,
)

cdef extern from "<assert.h>" nogil:
    void check "assert"(bint condition)  # only in a build with -Db_ndebug=false

ctypedef Py_ssize_t intp


cdef struct Matrix:
    real* data
    intp rows
    intp columns
    intp stride


cdef struct Span:
    intp start
    intp count


cdef enum Form:
    PADDED
    UNPADDED  # a caller's array, with any stride
    TRANSPOSED


cdef struct Product:
    # out = left · right, plus a bias row or what `out` holds.
    Matrix out
    Matrix left  # needs no padding
    bint left_transposed
    Matrix right
    Form right_form
    const real* bias
    bint accumulate
    bint multiplies  # out ⊙= left · right. Only `multiply_onto` sets this.
    const Fetch* ahead  # what will be read next, or NULL
    Claim* claim  # what will be written next, or NULL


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
        return padded(columns)
    cdef intp lines = ceil_div(columns * sizeof(real), CACHE_LINE)
    # A walk down a column reaches every cache set only if the stride is off the powers of two.
    return (lines + (lines % 4 == 0)) * CACHE_LINE // sizeof(real)


cdef inline bits live_lanes(intp column, intp columns) noexcept nogil:
    """The lanes of the vector at `column` that are not padding."""
    return less(lane_numbers(), splat(columns - column))


cdef inline Span share(intp length, intp granule, intp parts, intp part) noexcept nogil:
    """One of `parts` nearly equal spans that start on multiples of `granule`."""
    if parts == 1:
        return Span(0, length)
    cdef intp granules = ceil_div(length, granule)
    cdef intp start = granules * part // parts * granule
    return Span(start, min(length, granules * (part + 1) // parts * granule) - start)


cdef inline real* row(Matrix matrix, intp i) noexcept nogil:
    check(0 <= i < matrix.rows)
    return matrix.data + i * matrix.stride


cdef inline vec load_column(Matrix matrix, intp top) noexcept nogil:
    """The first elements of the rows from `top` on. The last row stands in for any beyond it."""
    cdef real lanes[LANES]
    for i in range(LANES):
        lanes[i] = row(matrix, min(top + i, matrix.rows - 1))[0]
    return load(lanes)


cdef inline Matrix some_rows(Matrix matrix, Span span) noexcept nogil:
    check(span.start >= 0 and span.start + span.count <= matrix.rows)
    return Matrix(
        matrix.data + span.start * matrix.stride, span.count, matrix.columns, matrix.stride)


cdef inline Matrix some_columns(Matrix matrix, Span span) noexcept nogil:
    check(span.start >= 0 and span.start + span.count <= matrix.columns)
    return Matrix(matrix.data + span.start, matrix.rows, span.count, matrix.stride)


cdef inline Matrix window(Matrix matrix, Span rows, Span columns) noexcept nogil:
    return some_columns(some_rows(matrix, rows), columns)


cdef inline Fetch fetch_of(Matrix matrix) noexcept nogil:
    cdef intp size = sizeof(real)
    return Fetch(
        <char*>matrix.data, matrix.stride * size, matrix.columns * size, NULL, 0, matrix.rows, 0)


cdef inline Claim claim_of(Matrix matrix, const Claim* then) noexcept nogil:
    cdef intp size = sizeof(real)
    matrix = as_one_row(matrix)
    return Claim(
        <char*>matrix.data, matrix.stride * size, matrix.columns * size, matrix.rows, 0, then)


cdef inline void set_product(
    Product* p, Matrix out, Matrix left, Matrix right, Form form
) noexcept nogil:
    # In place: the copy of a struct that was just written waits for every one of its stores.
    p.out, p.left, p.left_transposed, p.right, p.right_form = out, left, False, right, form
    p.bias, p.accumulate, p.multiplies, p.ahead, p.claim = NULL, False, False, NULL, NULL


cdef inline void set_sum_over_rows(
    Product* p, Matrix out, Matrix left, Matrix right, bint accumulate
) noexcept nogil:
    """leftᵀ · right."""
    set_product(p, out, left, right, PADDED)
    p.left_transposed, p.accumulate = True, accumulate


cdef inline intp depth_of(const Product* p) noexcept nogil:
    return p.right.columns if p.right_form == TRANSPOSED else p.right.rows


cdef inline Matrix right_part(const Product* p, Span steps, Span columns) noexcept nogil:
    """What some steps of the sums for some columns read of `right`, as it lies."""
    if p.right_form == TRANSPOSED:
        return window(p.right, columns, steps)
    return window(p.right, steps, columns)


cdef inline Matrix sums_so_far(const Product* p, Span steps, Span columns) noexcept nogil:
    """What the sums for some columns hold before some steps. A stride of 0 repeats one row."""
    if steps.start or p.accumulate:
        return Matrix(p.out.data + columns.start, p.out.rows, columns.count, p.out.stride)
    cdef const real* first = p.bias + columns.start if p.bias else ZEROS
    return Matrix(<real*>first, p.out.rows, columns.count, 0)


cdef inline Matrix as_one_row(Matrix matrix) noexcept nogil:
    """The same vectors in one long row, if there are no gaps between them."""
    if padded(matrix.columns) != matrix.stride:
        return matrix
    return Matrix(matrix.data, 1, matrix.rows * matrix.stride, matrix.rows * matrix.stride)


cdef inline void* take_bytes(Arena* arena, intp count) noexcept nogil:
    cdef size_t start = arena.base + arena.used
    arena.used += ceil_div(count, CACHE_LINE) * CACHE_LINE
    return <void*>start


cdef inline real* take(Arena* arena, intp count) noexcept nogil:
    return <real*>take_bytes(arena, count * sizeof(real))


cdef inline double* take_doubles(Arena* arena, intp count) noexcept nogil:
    return <double*>take_bytes(arena, count * sizeof(double))


cdef inline Matrix take_matrix(Arena* arena, intp rows, intp columns) noexcept nogil:
    cdef intp stride = stride_for(columns)
    return Matrix(take(arena, rows * stride), rows, columns, stride)


cdef inline void multiply_rows(real* into, const real* a, const real* b, intp count) noexcept nogil:
    for j from 0 <= j < count by LANES:
        store(into + j, load(a + j) * load(b + j))


cdef inline void multiply_elements(Matrix matrix, Matrix factors) noexcept nogil:
    for i in range(matrix.rows):
        multiply_rows(row(matrix, i), row(matrix, i), row(factors, i), matrix.columns)


cdef inline void add_rows(real* into, const real* a, const real* b, intp count) noexcept nogil:
    for j from 0 <= j < count by LANES:
        store(into + j, load(a + j) + load(b + j))


cdef inline void add_scaled(real* into, real scale, const real* added, intp count) noexcept nogil:
    for j from 0 <= j < count by LANES:
        store(into + j, load(into + j) + splat(scale) * load(added + j))


cdef inline void add_products(real* into, const real* a, const real* b, intp count) noexcept nogil:
    for j from 0 <= j < count by LANES:
        store(into + j, load(into + j) + load(a + j) * load(b + j))


cdef inline real dot(const real* a, const real* b, intp count) noexcept nogil:
    """The padding of one must be zero."""
    sums = splat(0)
    for j from 0 <= j < count by LANES:
        sums += load(a + j) * load(b + j)
    return total(sums)


cdef inline void fill_rows(Matrix matrix, const real* pattern) noexcept nogil:
    """Set every row to `pattern`, or to zero if that is NULL."""
    if not pattern:
        matrix = as_one_row(matrix)
    for i in range(matrix.rows):
        for j from 0 <= j < matrix.columns by LANES:
            store(row(matrix, i) + j, load(pattern + j) if pattern else splat(0))


cdef inline void clear_padding(Matrix matrix) noexcept nogil:
    cdef intp last = matrix.columns & -LANES
    if last < matrix.columns:
        live = live_lanes(last, matrix.columns)
        for i in range(matrix.rows):
            store(row(matrix, i) + last, only(live, load(row(matrix, i) + last)))


cdef inline void copy_out(Matrix matrix, real* into) noexcept nogil:
    """Write the rows one after another, without their padding."""
    cdef intp count = matrix.rows * matrix.columns
    if matrix.columns == matrix.stride:
        matrix = as_one_row(matrix)
    if matrix.columns == 1:
        for i in range(matrix.rows):
            into[i] = row(matrix, i)[0]
        return
    for i in range(matrix.rows):
        at = i * matrix.columns
        if at + padded(matrix.columns) <= count:  # the next rows overwrite the excess
            for j from 0 <= j < matrix.columns by LANES:
                store(into + at + j, load(row(matrix, i) + j))
        else:
            for j in range(matrix.columns):
                into[at + j] = row(matrix, i)[j]
