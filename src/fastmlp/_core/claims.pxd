cdef class Claims:
    cdef long writer
    cdef int writes  # nested, all by the writer
    cdef int reads
    cdef int forks

    cdef int begin_reading(self) except -1
    cdef void end_reading(self) noexcept
