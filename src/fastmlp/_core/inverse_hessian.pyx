"""BFGS's symmetric matrix, in float64: a rank-2 update and a product in one pass over its memory.

Only the lower triangle is kept, as panels of rows that each end at their diagonal block. A panel
stays in cache through its three BLAS calls. Threads share out fixed ranges of panels, each with
sums of its own, so the thread count changes no bit.
"""

cimport numpy as cnp
from libc.math cimport sqrt
from libc.string cimport memset
from scipy.linalg.cython_blas cimport dgemm, dgemv

from blas_integer cimport blas_int
from fastmlp._core.platform.tuning cimport TRIANGLE_PANEL_ROWS, TRIANGLE_RANGES
from fastmlp._core.platform.workers cimport Team, execute, form_team, run

import numpy as np

cnp.import_array()

ctypedef Py_ssize_t intp


cdef struct Sweep:
    Team team
    intp size
    double* panels
    double* left  # two vectors, as rows
    double* right
    double* vector
    double* sums  # one vector for each range


cdef inline intp panel_count(intp size) noexcept nogil:
    return (size + TRIANGLE_PANEL_ROWS - 1) // TRIANGLE_PANEL_ROWS


cdef inline intp panel_start(intp panel) noexcept nogil:
    return panel * (panel + 1) // 2 * TRIANGLE_PANEL_ROWS * TRIANGLE_PANEL_ROWS


def stored_size(intp size):
    """How many numbers hold a matrix of this order."""
    cdef intp last = panel_count(size) - 1
    return panel_start(last) + (size - last * TRIANGLE_PANEL_ROWS) * size


def set_identity(cnp.ndarray panels, intp size):
    panels[:] = 0
    cdef double* data = <double*>cnp.PyArray_DATA(panels)
    for i in range(size):
        panel, within = i // TRIANGLE_PANEL_ROWS, i % TRIANGLE_PANEL_ROWS
        data[panel_start(panel) + within * min((panel + 1) * TRIANGLE_PANEL_ROWS, size) + i] = 1


def update_and_multiply(
    cnp.ndarray panels, cnp.ndarray left, cnp.ndarray right, cnp.ndarray vector, threads, /
):
    """Add leftᵀ · right, which must be symmetric, to the matrix. Return that times the vector.

    All are C-contiguous float64. `left` and `right` have two rows, which are set to zero.
    """
    cdef Sweep job
    memset(&job, 0, sizeof(job))
    job.size, job.team.calls_blas, job.team.defers_signals = vector.shape[0], True, True
    sums = np.zeros((TRIANGLE_RANGES, job.size))
    job.panels, job.sums = <double*>cnp.PyArray_DATA(panels), <double*>cnp.PyArray_DATA(sums)
    job.left, job.right = <double*>cnp.PyArray_DATA(left), <double*>cnp.PyArray_DATA(right)
    job.vector = <double*>cnp.PyArray_DATA(vector)
    form_team(&job.team, 8.0 * job.size * job.size, threads)
    execute(&job.team, sweep, &job)
    memset(job.left, 0, 2 * job.size * sizeof(double))
    memset(job.right, 0, 2 * job.size * sizeof(double))
    return sums.sum(0)


cdef void sweep(void* argument) noexcept nogil:
    run(&(<Sweep*>argument).team, sweep_range, argument, TRIANGLE_RANGES)


cdef inline intp range_start(intp size, intp index) noexcept nogil:
    """Ranges of equal area."""
    return <intp>(panel_count(size) * sqrt(<double>index / <int>TRIANGLE_RANGES) + 0.5)


cdef void sweep_range(void* argument, intp index, int worker) noexcept nogil:
    job = <Sweep*>argument
    cdef double* sums = job.sums + index * job.size
    cdef double one = 1
    cdef blas_int size = job.size, top, rows, width, rank = 2, step = 1
    for panel in range(range_start(size, index), range_start(size, index + 1)):
        top = panel * TRIANGLE_PANEL_ROWS
        rows = min(<blas_int>TRIANGLE_PANEL_ROWS, size - top)
        width, data = top + rows, job.panels + panel_start(panel)
        dgemm(b"N", b"T", &width, &rows, &rank, &one, job.right, &size, job.left + top, &size,
              &one, data, &width)
        dgemv(b"T", &width, &rows, &one, data, &width, job.vector, &step, &one, sums + top, &step)
        dgemv(b"N", &top, &rows, &one, data, &width, job.vector + top, &step, &one, sums, &step)
