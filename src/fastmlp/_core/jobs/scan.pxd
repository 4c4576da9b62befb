# One quick pass that says whether all of an array is finite as `real`, and within bounds.

from libc.stdlib cimport llabs

from fastmlp._core.linalg.matrix cimport (
    Matrix, Span, ceil_div, intp, live_lanes, padded, row, share,
)
from fastmlp._core.linalg.source cimport Source, all_finite, as_matrix, gather, is_matrix
from fastmlp._core.platform.simd cimport (
    LANES, aligned_real, any_set, as_bits, less, load, real, splat,
)
from fastmlp._core.platform.workers cimport Team, interrupted, run

cdef enum:
    SCAN_CHUNK = 4096


cdef struct Scan:
    Source source
    Team team
    double low
    double high
    bint bounded
    bint whole
    intp tasks
    bint failed


cdef inline void scan(void* argument) noexcept nogil:
    job = <Scan*>argument
    source = &job.source
    if llabs(source.row_stride) < llabs(source.column_stride) and source.rows > 1:
        source.rows, source.columns = source.columns, source.rows
        source.row_stride, source.column_stride = source.column_stride, source.row_stride
    if source.columns == 1:
        source.column_stride = source.row_stride
    if source.row_stride == source.columns * source.column_stride:
        source.rows, source.columns = 1, source.rows * source.columns
        source.row_stride = source.columns * source.column_stride
    job.tasks = job.team.size
    run(&job.team, scan_part, job, job.tasks)


cdef inline void scan_part(void* argument, intp task, int worker) noexcept nogil:
    job = <Scan*>argument
    cdef aligned_real buffer[SCAN_CHUNK]
    cdef Source part = job.source
    cdef intp width = min(part.columns, <intp>SCAN_CHUNK), height = SCAN_CHUNK // padded(width)
    cdef intp across = ceil_div(part.columns, width)
    cdef Span chunks = share(ceil_div(part.rows, height) * across, 1, job.tasks, task)
    for chunk in range(chunks.start, chunks.start + chunks.count):
        if interrupted(&job.team, worker):
            return
        top, left = chunk // across * height, chunk % across * width
        part.data = job.source.data + left * part.column_stride
        values = Matrix(
            <real*>buffer, min(height, part.rows - top), min(width, part.columns - left),
            padded(width))
        if is_matrix(&part) and values.columns % LANES == 0:
            values.data, values.stride = row(as_matrix(&part), top), as_matrix(&part).stride
        else:
            gather(&part, NULL, top, values)
        if not all_finite(values) or (job.bounded and not within_bounds(job, values)):
            job.failed = True
            return


cdef inline bint within_bounds(const Scan* job, Matrix values) noexcept nogil:
    outside = as_bits(splat(0))
    cdef bint fractional = False
    for i in range(values.rows):
        for j from 0 <= j < values.columns by LANES:
            x = load(row(values, i) + j)
            beyond = less(x, splat(job.low)) | less(splat(job.high), x)
            outside |= live_lanes(j, values.columns) & beyond
    if any_set(outside):
        return False
    if job.whole:  # only labels are asked to be whole, and the bounds keep them within an int
        for i in range(values.rows):
            for j in range(values.columns):
                fractional |= row(values, i)[j] != <int>row(values, i)[j]
    return not fractional
