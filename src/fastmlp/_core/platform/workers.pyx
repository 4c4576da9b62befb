"""The thread pool that every build of the engine shares.

Each worker is dealt a range of a job's tasks, the same range each time so that its cache stays
useful. It takes them from the front and then steals from the back of the others' ranges, so a
worker that is asleep or descheduled holds nobody up. Idle workers spin briefly and then sleep.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_release_lock,
    PyThread_get_stacksize, PyThread_set_stacksize, PyThread_start_new_thread, PyThread_type_lock,
)
from libc.stdint cimport uint64_t
from libc.string cimport memset

from fastmlp._core.platform.blas_threads cimport Hold, hold_blas, hold_in_worker, release_blas
from fastmlp._core.platform.system cimport (
    FLUSH_SUBNORMALS, atomic_add, atomic_load, atomic_replace, atomic_store, atomic_swap,
    float_mode, give_way, relax, seconds, set_float_mode, spaced_word,
)
from fastmlp._core.platform.tuning cimport POLL_MILLISECONDS, SPIN_MICROSECONDS, WORK_PER_THREAD

import os

from fastmlp._core.platform.machine import default_threads

cdef enum:
    MOST_THREADS = 128
    INDEX_BITS = 28
    STACK_BYTES = 8 << 20
    SPINS_PER_YIELD = 64

cdef double SPIN_SECONDS = 1e-6 * <int>SPIN_MICROSECONDS
cdef double POLL_SECONDS = 1e-3 * <int>POLL_MILLISECONDS
cdef uint64_t INDEX_MASK = (1ULL << INDEX_BITS) - 1


cdef struct Slot:
    # All that passes between the caller and a worker lies in one cache line, since each line that
    # crosses costs a round trip. The first word has the team's size, the end of the range and its
    # next task. Claiming a task thus proves that the job is still running, and that the claimant
    # belongs to its team.
    spaced_word tasks
    uint64_t unfinished
    Task task
    void* job
    uint64_t mode
    bint calls_blas
    uint64_t asleep
    PyThread_type_lock alarm


cdef Slot slots[MOST_THREADS]
# The GIL guards these three.
cdef int started = 1
cdef int callers = 0
cdef bint pool_in_use = False


def forget_workers():
    """Start afresh in a forked child, where only the forking thread exists."""
    global started, callers, pool_in_use
    memset(slots, 0, sizeof(slots))
    started, callers, pool_in_use = 1, 0, False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget_workers)


cdef int form_team(Team* team, double work, object threads, double repeats=1) except -1:
    """Size a zeroed team for rounds of `work` multiply-adds, up to `threads` or the default."""
    team.size, team.holds_gil = 1, work * repeats < WORK_PER_THREAD
    if work >= 2 * WORK_PER_THREAD:
        wanted = default_threads() - callers if threads is None else threads
        team.size = max(1, <int>min(<double>wanted, work / WORK_PER_THREAD, <double>MOST_THREADS))
    return 0


cdef int execute(Team* team, Routine routine, void* job) except -1:
    """Call `routine`, which may `run` tasks. A caller that finds the pool in use works alone."""
    if not team.calls_blas:
        return call(team, routine, job)
    cdef Hold hold = hold_blas()
    try:
        return call(team, routine, job)
    finally:
        release_blas(hold)


cdef inline int call(Team* team, Routine routine, void* job) except -1:
    global callers, pool_in_use
    if team.holds_gil:
        call_in_mode(team, routine, job)
        return 0
    team.size = 1 if pool_in_use else start_workers(team.size)
    raised = []
    team.raised = <PyObject*>raised
    team.next_poll = seconds() + POLL_SECONDS
    callers += 1
    pool_in_use |= team.size > 1
    with nogil:
        call_in_mode(team, routine, job)
    pool_in_use &= team.size == 1
    callers -= 1
    if raised:
        raise raised.pop()
    return 0


cdef inline void call_in_mode(Team* team, Routine routine, void* job) noexcept nogil:
    if not team.flush_subnormals:
        routine(job)
        return
    team.callers_mode = float_mode()
    set_float_mode(team.callers_mode | FLUSH_SUBNORMALS)
    routine(job)
    set_float_mode(team.callers_mode)


cdef int start_workers(int size) noexcept:
    """Return how much of a team of `size` exists, the system willing."""
    global started
    while started < size:
        slot = &slots[started]
        if not slot.alarm:
            slot.alarm = PyThread_allocate_lock()
            if not slot.alarm:
                break
            PyThread_acquire_lock(slot.alarm, WAIT_LOCK)
        if not start_thread(slot):
            break
        started += 1
    return min(size, started)


cdef bint start_thread(Slot* slot) noexcept:
    """With a stack that suits the kernels, whatever `threading.stack_size` has asked for."""
    asked = PyThread_get_stacksize()
    PyThread_set_stacksize(STACK_BYTES)
    failed = PyThread_start_new_thread(serve, slot) == -1
    PyThread_set_stacksize(asked)
    return not failed


cdef void run(Team* team, Task task, void* job, Py_ssize_t count) noexcept nogil:
    """Do tasks 0 to count − 1, and return when all are done."""
    cdef uint64_t size = min(<Py_ssize_t>team.size, count), worker, start, stop
    if size <= 1:
        for index in range(count):
            task(job, index, 0)
        return
    for worker in reversed(range(size)):
        slot = &slots[worker]
        start, stop = count * worker // size, count * (worker + 1) // size
        slot.task, slot.job, slot.mode, slot.calls_blas = task, job, float_mode(), team.calls_blas
        slot.unfinished = stop - start
        atomic_store(&slot.tasks, (size << INDEX_BITS | stop) << INDEX_BITS | start)
        if atomic_load(&slot.asleep) and atomic_swap(&slot.asleep, 0):
            PyThread_release_lock(slot.alarm)
    work_off(0, size)
    cdef size_t spins = 0
    for worker in range(size):
        while atomic_load(&slots[worker].unfinished):
            if pause(&spins):
                interrupted(team, 0)


cdef void work_off(int worker, int size) noexcept nogil:
    cdef uint64_t done
    for offset in range(size):
        slot, done = &slots[(worker + offset) % size], 0
        while (index := claim(slot, worker, offset > 0)) >= 0:
            if worker and not done:
                set_float_mode(slot.mode)
                if slot.calls_blas:
                    hold_in_worker()
            slot.task(slot.job, index, worker)
            done += 1
        if done:
            atomic_add(&slot.unfinished, -done)


cdef inline bint has_tasks(uint64_t tasks) noexcept nogil:
    return tasks & INDEX_MASK < (tasks >> INDEX_BITS) & INDEX_MASK


cdef inline Py_ssize_t claim(Slot* slot, uint64_t worker, bint from_back) noexcept nogil:
    """Take a task's index out of a range; −1 if there is none for this worker."""
    cdef uint64_t tasks = atomic_load(&slot.tasks)
    while has_tasks(tasks) and worker < tasks >> 2 * INDEX_BITS:
        if from_back:
            if atomic_replace(&slot.tasks, &tasks, tasks - (1ULL << INDEX_BITS)):
                return ((tasks >> INDEX_BITS) & INDEX_MASK) - 1
        elif atomic_replace(&slot.tasks, &tasks, tasks + 1):
            return tasks & INDEX_MASK
    return -1


cdef inline bint pause(size_t* spins) noexcept nogil:
    """Spin once. Now and then, let any other thread have the core, and return true."""
    spins[0] += 1
    if spins[0] % SPINS_PER_YIELD:
        relax()
        return False
    give_way()
    return True


cdef void serve(void* argument) noexcept nogil:
    slot = <Slot*>argument
    while True:
        work_off(slot - slots, wait_for_tasks(slot) >> 2 * INDEX_BITS)


cdef uint64_t wait_for_tasks(Slot* slot) noexcept nogil:
    cdef size_t spins = 0
    cdef double bedtime = 0
    while not has_tasks(tasks := atomic_load(&slot.tasks)):
        if not pause(&spins):
            continue
        if not bedtime:
            bedtime = seconds() + SPIN_SECONDS
        elif seconds() > bedtime:
            atomic_store(&slot.asleep, 1)
            # Whoever clears `asleep` decides: if the caller does, it also sounds the alarm.
            if not (has_tasks(atomic_load(&slot.tasks)) and atomic_swap(&slot.asleep, 0)):
                PyThread_acquire_lock(slot.alarm, WAIT_LOCK)
            bedtime = 0
    return tasks


cdef bint interrupted(Team* team, int worker) noexcept nogil:
    """Whether to give up because a signal handler raised. Long tasks ask this regularly."""
    if team.outer:
        team.stopped = interrupted(team.outer, team.outer_worker)
    elif worker == 0 and not (team.holds_gil or team.defers_signals or team.stopped) and (
        seconds() > team.next_poll
    ):
        handle_signals(team)
        team.next_poll = seconds() + POLL_SECONDS
    return atomic_load(&team.stopped)


# A function of its own, because Cython takes the GIL on leaving any that has Python variables.
cdef void handle_signals(Team* team) noexcept with gil:
    mode = float_mode()
    if team.flush_subnormals:
        set_float_mode(team.callers_mode)
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        (<list>team.raised).append(error)
        atomic_store(&team.stopped, 1)
    set_float_mode(mode)
