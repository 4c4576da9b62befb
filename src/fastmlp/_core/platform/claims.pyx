"""Who is using a network: any number of readers, or one thread that trains it.

The GIL guards the counts. This is compiled so that Ctrl-C cannot come between taking a claim and
entering the `with` block that gives it back.
"""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident

import os

cdef int forks = 0


def count_fork():
    global forks
    forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=count_fork)


cdef class Claims:
    def reading(self):
        """A context within which no other thread trains the network."""
        return Reading(self)

    def writing(self):
        """A context within which no other thread uses the network."""
        return Writing(self)

    def lend(self, array):
        """An array-like on the same memory. The loan lasts as long as any view of it does."""
        return Loan(self, array)

    cdef int begin_reading(self) except -1:
        if self.forks != forks:  # the other threads did not come along into this process
            self.forks, self.reads = forks, 0
            self.writes *= self.writer == PyThread_get_thread_ident()
        if self.writes and self.writer != PyThread_get_thread_ident():
            raise RuntimeError("another thread is training this network; wait for it to finish")
        self.reads += 1
        return 0

    cdef void end_reading(self) noexcept:
        self.reads = max(0, self.reads - 1)


@cython.no_gc_clear
cdef class Loan:
    cdef Claims claims
    cdef object array

    def __cinit__(self, Claims claims, array):
        self.claims, self.array = claims, array
        claims.loans += 1
        claims.unchecked = True

    def __dealloc__(self):
        self.claims.loans -= 1

    @property
    def __array_interface__(self):
        return self.array.__array_interface__


cdef class Reading:
    cdef Claims claims

    def __cinit__(self, Claims claims):
        self.claims = claims

    def __enter__(self):
        self.claims.begin_reading()

    def __exit__(self, *_):
        self.claims.end_reading()


cdef class Writing(Reading):
    def __enter__(self):
        self.claims.begin_reading()
        self.claims.end_reading()
        if self.claims.reads:
            raise RuntimeError("another thread is using this network; wait for it, or train a copy")
        self.claims.writer = PyThread_get_thread_ident()
        self.claims.writes += 1

    def __exit__(self, *_):
        self.claims.writes -= 1
