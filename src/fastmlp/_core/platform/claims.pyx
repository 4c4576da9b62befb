"""Who is using a network: any number of readers, or one thread that trains it.

The GIL guards the counts. This is compiled so that Ctrl-C cannot come in the middle of taking a
claim. From Python 3.14 on it can come just after, before the `with` block begins, so a claim that
is dropped is given back too.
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


@cython.no_gc_clear
cdef class Reading:
    cdef Claims claims
    cdef bint reads, writes

    def __cinit__(self, Claims claims):
        self.claims = claims

    def __enter__(self):
        self.claims.begin_reading()
        self.reads = True

    def __exit__(self, *_):
        give_back(self)

    def __dealloc__(self):
        give_back(self)


cdef void give_back(Reading claim) noexcept:
    if claim.reads:
        claim.claims.end_reading()
    if claim.writes:
        claim.claims.writes -= 1
    claim.reads = claim.writes = False


@cython.no_gc_clear
cdef class Writing(Reading):
    def __enter__(self):
        self.claims.begin_reading()
        self.claims.end_reading()
        if self.claims.reads:
            raise RuntimeError("another thread is using this network; wait for it, or train a copy")
        self.claims.writer = PyThread_get_thread_ident()
        self.claims.writes += 1
        self.writes = True
