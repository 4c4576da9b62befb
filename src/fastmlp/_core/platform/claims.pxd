cdef class Claims:
    cdef long writer
    cdef int writes  # nested, all by the writer
    cdef int reads
    cdef int forks
    cdef int loans  # of the parameters' memory, through which anyone may write at any time
    cdef bint unchecked  # whether the parameters may have changed since they were seen finite

    cdef int begin_reading(self) except -1
    cdef void end_reading(self) noexcept
