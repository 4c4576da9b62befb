from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

# One of `count` independent pieces of a job. `worker` is below the team's size; 0 is the caller.
ctypedef void (*Task)(void* job, Py_ssize_t index, int worker) noexcept nogil
ctypedef void (*Routine)(void* job) noexcept nogil


cdef struct Team:
    int size
    bint holds_gil
    bint flush_subnormals
    bint calls_blas
    int defers_signals  # the reasons why a handler would not see the parameters between two steps
    uint64_t callers_mode
    uint64_t stopped
    double next_poll
    PyObject* raised
    # For a job that is itself a task: the team that runs it, and on which worker.
    Team* outer
    int outer_worker


cdef int form_team(Team* team, double work, object threads, double repeats=*) except -1
cdef int execute(Team* team, Routine routine, void* job) except -1
cdef void run(Team* team, Task task, void* job, Py_ssize_t count) noexcept nogil
cdef bint interrupted(Team* team, int worker) noexcept nogil
