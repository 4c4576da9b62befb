# The caller's arrays, read where they lie: any real dtype, byte order, strides and alignment.

cimport numpy as cnp
from libc.limits cimport INT_MAX
from libc.math cimport INFINITY
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport llabs
from libc.string cimport memcpy

from fastmlp._core.linalg.matrix cimport Matrix, as_one_row, check, intp, padded, row
from fastmlp._core.platform.fetch cimport CACHE_LINE, Fetch
from fastmlp._core.platform.simd cimport (
    LANES, any_set, as_bits, equal, load, prefetch, real, splat, store,
)
from fastmlp._core.platform.tuning cimport GATHER_LOOKAHEAD


cdef struct Source:
    const char* data
    intp rows
    intp columns
    intp row_stride  # in bytes
    intp column_stride
    char kind  # as in numpy.dtype
    int item_size
    bint swapped
    # For compressed sparse rows, whose `data` is of type real. NULL if dense.
    const void* row_starts
    const void* indices
    bint long_indices


cdef struct Half:
    uint16_t encoded

ctypedef fused stored:
    float
    double
    Half
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline bint describe(Source* source, object given) except -1:
    """Point `source` at an array or at `SparseRows`. False if it is neither, or unreadable."""
    if not cnp.PyArray_CheckExact(given):
        return hasattr(given, "row_starts") and describe_sparse(source, given)
    array = <cnp.ndarray>given
    cdef int last = array.ndim - 1, number = cnp.PyArray_TYPE(array)
    if not 0 <= last <= 1 or (number > cnp.NPY_DOUBLE and number != cnp.NPY_FLOAT16):
        return False
    source.data = <const char*>cnp.PyArray_DATA(array)
    source.rows = array.shape[0] if last else 1
    source.columns, source.column_stride = array.shape[last], array.strides[last]
    source.row_stride = array.strides[0] if last else source.columns * source.column_stride
    source.kind = array.descr.kind
    source.item_size = cnp.PyArray_ITEMSIZE(array)
    source.swapped = cnp.PyArray_ISBYTESWAPPED(array)
    source.row_starts = NULL
    return True


cdef inline bint describe_sparse(Source* source, object given) except -1:
    source.rows, source.columns = given.shape
    source.data = <const char*>cnp.PyArray_DATA(given.values)
    source.row_starts = cnp.PyArray_DATA(given.row_starts)
    source.indices = cnp.PyArray_DATA(given.indices)
    source.long_indices = cnp.PyArray_ITEMSIZE(given.indices) == 8
    return True


cdef inline bint overlaps(const Source* source, const char* start, intp size) noexcept:
    """Whether some memory lies within the bounds of a dense source."""
    if source.row_starts or not size:
        return False
    cdef intp down = (source.rows - 1) * source.row_stride
    cdef intp across = (source.columns - 1) * source.column_stride
    cdef const char* first = source.data + min(down, 0) + min(across, 0)
    return first < start + size and start < first + llabs(down) + llabs(across) + source.item_size


cdef inline bint is_matrix(const Source* source) noexcept nogil:
    """Whether a source can be the left side of a product as it lies, which needs no padding."""
    cdef intp size = sizeof(real)
    return (
        not source.row_starts and source.kind == b"f" and not source.swapped
        and source.item_size == size == source.column_stride
        and (<intp>source.data | source.row_stride) % size == 0
        and source.columns <= source.row_stride // size <= INT_MAX)


cdef inline Matrix as_matrix(const Source* source) noexcept nogil:
    cdef intp stride = source.row_stride // <intp>sizeof(real)
    return Matrix(<real*>source.data, source.rows, source.columns, stride)


cdef inline intp row_at(const intp* order, intp position) noexcept nogil:
    return order[position] if order else position


cdef inline Fetch fetch_rows(
    const Source* source, const intp* order, intp position, intp count
) noexcept nogil:
    cdef intp length = source.columns * source.item_size
    if order:  # a row may reach into one line more
        length += CACHE_LINE - source.item_size
    cdef intp stop = position
    if source.column_stride == source.item_size:
        stop = max(position, min(position + count, source.rows))
    return Fetch(source.data, source.row_stride, length, order, position, stop, 0)


cdef inline void gather(
    const Source* source, const intp* order, intp position, Matrix into
) noexcept nogil:
    """Convert the rows from `position` in `order` on. NULL is the natural order."""
    cdef const char* data = source.data
    cdef int size = source.item_size
    if source.kind == b"f":
        if size == 4:
            gather_from(<const float*>data, source, order, position, into)
        elif size == 8:
            gather_from(<const double*>data, source, order, position, into)
        else:
            gather_from(<const Half*>data, source, order, position, into)
    elif source.kind == b"i":
        if size == 8:
            gather_from(<const int64_t*>data, source, order, position, into)
        elif size == 4:
            gather_from(<const int32_t*>data, source, order, position, into)
        elif size == 2:
            gather_from(<const int16_t*>data, source, order, position, into)
        else:
            gather_from(<const int8_t*>data, source, order, position, into)
    elif size == 1:
        gather_from(<const uint8_t*>data, source, order, position, into)
    elif size == 2:
        gather_from(<const uint16_t*>data, source, order, position, into)
    elif size == 4:
        gather_from(<const uint32_t*>data, source, order, position, into)
    else:
        gather_from(<const uint64_t*>data, source, order, position, into)


cdef inline void gather_from(
    const stored* data, const Source* source, const intp* order, intp position, Matrix into
) noexcept nogil:
    cdef intp columns = into.columns, step = source.column_stride, stride = source.row_stride
    cdef bint by_vectors = step == sizeof(stored) and columns >= LANES and not source.swapped
    cdef intp fetched = min(columns * step, 16 * CACHE_LINE) if by_vectors else 1
    check(position + into.rows <= source.rows and columns <= source.columns)
    for i in range(into.rows):
        if order and position + i + GATHER_LOOKAHEAD < source.rows:
            start = <const char*>data + order[position + i + GATHER_LOOKAHEAD] * stride
            for j from 0 <= j < fetched by CACHE_LINE:
                prefetch(start + j)
            prefetch(start + (columns - 1) * step)
        start = <const char*>data + row_at(order, position + i) * stride
        values = row(into, i)
        store(values + padded(columns) - LANES, splat(0))
        if columns == 1:
            values[0] = read(<const stored*>start, source.swapped)
        elif by_vectors:
            for j from 0 <= j < columns - LANES by LANES:
                read_vector(<const stored*>start + j, values + j)
            read_vector(<const stored*>start + columns - LANES, values + columns - LANES)
        else:
            for j in range(columns):
                values[j] = read(<const stored*>(start + j * step), source.swapped)


cdef inline void read_vector(const stored* at, real* into) noexcept nogil:
    cdef real lanes[LANES]
    for i in range(LANES):
        lanes[i] = read(at + i, False)
    store(into, load(lanes))


cdef inline real read(const stored* at, bint swapped) noexcept nogil:
    cdef stored item
    if swapped:
        for i in range(sizeof(stored)):
            (<char*>&item)[i] = (<const char*>at)[sizeof(stored) - 1 - i]
    else:
        memcpy(&item, <const char*>at, sizeof(stored))
    if stored is Half:
        return widen(item.encoded)
    else:
        return <real>item


cdef inline float widen(int half) noexcept nogil:
    cdef int exponent = (half >> 10) & 31, mantissa = half & 1023
    cdef float size = <float>(mantissa + (1024 if exponent else 0)) * (1U << max(exponent, 1))
    size = INFINITY if exponent == 31 else size / (1 << 25)  # a NaN is refused like an infinity
    return -size if half >> 15 else size


cdef inline bint all_finite(Matrix matrix) noexcept nogil:
    poison = as_bits(splat(0))
    matrix = as_one_row(matrix)
    for i in range(matrix.rows):
        for j from 0 <= j < matrix.columns by LANES:
            x = load(row(matrix, i) + j)
            poison |= ~equal(x - x, splat(0))
    return not any_set(poison)
