# Rows that will be read soon, brought into the cache a few at a time between multiplications.
# The same goes for rows that will be written, of which another core must first give up its copy.
# Asked for all at once, they would stall the processor or be dropped.

from fastmlp._core.platform.simd cimport prefetch, prefetch_to_write
from fastmlp._core.platform.tuning cimport PREFETCH_BURST

cdef enum:
    CACHE_LINE = 64


cdef struct Fetch:
    const char* data
    Py_ssize_t stride  # in bytes
    Py_ssize_t length
    const Py_ssize_t* order  # NULL for the rows as they lie
    Py_ssize_t start
    Py_ssize_t stop
    Py_ssize_t pace


cdef inline void spread_over(Fetch* fetch, int turns) noexcept nogil:
    fetch.pace = min((<int>(fetch.stop - fetch.start) + turns - 1) // turns, <int>PREFETCH_BURST)


cdef inline void fetch_some(Fetch* fetch) noexcept nogil:
    cdef Py_ssize_t stop = min(fetch.stop, fetch.start + fetch.pace)
    if fetch.order:
        for i in range(fetch.start, stop):
            for j from 0 <= j < fetch.length by CACHE_LINE:
                prefetch(fetch.data + fetch.order[i] * fetch.stride + j)
    elif stop > fetch.start:
        for j from 0 <= j < fetch.length by CACHE_LINE:
            for i in range(fetch.start, stop):
                prefetch(fetch.data + i * fetch.stride + j)
    fetch.start = stop


cdef struct Claim:
    # What is left of some rows that will be written.
    char* row
    Py_ssize_t stride  # in bytes
    Py_ssize_t length
    Py_ssize_t rows
    Py_ssize_t offset
    const Claim* then  # or NULL


cdef inline void claim_some(Claim* claim, int lines) noexcept nogil:
    if not claim:
        return
    if not claim.rows:
        if claim.then:
            claim[0] = claim.then[0]
        return
    for line in range(lines):  # an overshoot lands on the padding or the next row
        prefetch_to_write(claim.row + claim.offset + line * CACHE_LINE)
    claim.offset += lines * CACHE_LINE
    if claim.offset >= claim.length:
        claim.row, claim.rows, claim.offset = claim.row + claim.stride, claim.rows - 1, 0
