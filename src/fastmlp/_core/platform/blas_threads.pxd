cdef struct Hold:
    long earlier  # the thread count that the holder found
    int forks


cdef Hold hold_blas() except *
cdef void release_blas(Hold hold) noexcept
cdef void hold_in_worker() noexcept nogil
