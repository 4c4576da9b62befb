"""Holds SciPy's BLAS to one thread while our own threads call it.

The count is usually process-wide, so the first holder saves it and the last restores it. The GIL
guards that, and as compiled code it cannot be cut short by Ctrl-C.
"""

import os

from fastmlp._core.platform.blas_library import thread_controls

ctypedef int (*Getter)() noexcept nogil
ctypedef void (*Setter)(long count) noexcept nogil

cdef bint connected = False
cdef Getter get_count = NULL  # stays so for a BLAS that has no threads, or no say in them
cdef Setter set_count = NULL
cdef bint per_thread = False
cdef int holders = 0
cdef int forks = 0
cdef long saved = 1


cdef int connect() except -1:
    global connected, get_count, set_count, per_thread
    if not connected and (controls := thread_controls()):
        get_count, set_count = <Getter><size_t>controls.getter, <Setter><size_t>controls.setter
        per_thread = controls.per_thread
    connected = True
    return 0


def thread_limit():
    """The count that the program has left the BLAS with, or None if that says nothing."""
    connect()
    if not get_count:
        return None
    count = saved if holders and get_count() == 1 else get_count()
    return count if count > 0 else None


cdef Hold hold_blas() except *:
    global holders, saved
    connect()
    cdef long earlier = get_count() if get_count else 1
    if earlier > 1 or not holders:
        saved = earlier
    holders += 1
    if earlier > 1:
        set_count(1)
    return Hold(earlier, forks)


cdef void release_blas(Hold hold) noexcept:
    global holders
    if hold.forks == forks:
        holders -= 1
        if per_thread or not holders:
            restore(hold.earlier if per_thread else saved)


cdef void restore(long count) noexcept:
    if count > 1 and get_count() == 1:  # any other count is the program's, and newer
        set_count(count)


cdef void hold_in_worker() noexcept nogil:
    """For a BLAS that keeps a count for each thread."""
    if get_count and get_count() > 1:
        set_count(1)


def release_in_child():
    """The holders did not come along."""
    global holders, forks
    if holders:
        restore(saved)
    holders, forks = 0, forks + 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=release_in_child)


cdef class SerialBlas:
    """A context that holds the BLAS, for Python code whose algebra runs between our calls."""

    cdef Hold hold
    cdef bint is_held

    def __enter__(self):
        self.hold, self.is_held = hold_blas(), True

    def __exit__(self, *_):
        self.is_held = False
        release_blas(self.hold)

    def __dealloc__(self):
        if self.is_held:  # Ctrl-C came before the `with` block began
            release_blas(self.hold)
