# cython: boundscheck=False, wraparound=False
"""BFGS's inverse Hessian, in float64: H = factor · (M + the pending updates).

An iteration passes over M once, to multiply by the new gradient. Updates wait until there are
enough to be worth writing M, and are added in the same pass. Only M's lower triangle is kept, as
panels of rows that each end at their diagonal block. A panel stays in cache through its BLAS calls.
Threads share out fixed ranges of panels, each with sums of its own, so their count changes no bit.
"""

cimport cython
from libc.math cimport sqrt
from libc.string cimport memset
from scipy.linalg.cython_blas cimport ddot, dgemm, dgemv

from blas_integer cimport blas_int
from fastmlp._core.platform.tuning cimport PENDING_RANK, TRIANGLE_PANEL_ROWS, TRIANGLE_RANGES
from fastmlp._core.platform.workers cimport Team, execute, form_team, run

import numpy as np

ctypedef Py_ssize_t intp

cdef double LARGEST_FACTOR = 1e30


cdef struct Sweep:
    Team team
    intp size
    double* panels
    blas_int rank  # of the update to add, which is leftᵀ · right
    double* left
    double* right
    double* vector
    double* sums  # one vector for each range


cdef inline intp panel_count(intp size) noexcept nogil:
    return (size + TRIANGLE_PANEL_ROWS - 1) // TRIANGLE_PANEL_ROWS


cdef inline intp panel_start(intp panel) noexcept nogil:
    return panel * (panel + 1) // 2 * TRIANGLE_PANEL_ROWS * TRIANGLE_PANEL_ROWS


def stored_shapes(intp size):
    """Of the arrays that hold an H of this order.

    `pending` has U and V for the updates UᵀV, and `rank` counts their rows. `last` has the latest
    gradient, and the direction that follows from it.
    """
    cdef intp last = panel_count(size) - 1
    return {
        "inverse_hessian": (panel_start(last) + (size - last * TRIANGLE_PANEL_ROWS) * size,),
        "factor": (1,),
        "rank": (1,),
        "pending": (2, <int>PENDING_RANK, size),
        "last": (2, size),
    }


@cython.final
cdef class InverseHessian:
    """It works in the arrays of `stored_shapes`, and keeps nothing else between calls."""

    cdef double[::1] panels, factor, rank
    cdef double[:, :, ::1] pending
    cdef double[:, ::1] last, sums
    cdef intp size
    cdef object threads

    def __init__(self, parts, threads):
        self.panels, self.factor, self.rank, self.pending, self.last = parts
        if self.rank[0] not in range(0, PENDING_RANK + 1, 2):
            raise ValueError(f"the saved state of BFGS is damaged: its rank is {self.rank[0]}")
        self.size, self.threads = self.last.shape[1], threads
        self.sums = np.empty((TRIANGLE_RANGES, self.size))

    def restart(self, const double[::1] gradient):
        """Make H the identity."""
        self.panels[:], self.factor[0], self.rank[0] = 0, 1, 0
        for i in range(self.size):
            panel, within = i // TRIANGLE_PANEL_ROWS, i % TRIANGLE_PANEL_ROWS
            width = min((panel + 1) * TRIANGLE_PANEL_ROWS, self.size)
            self.panels[panel_start(panel) + within * width + i] = 1
            self.last[0, i], self.last[1, i] = gradient[i], -gradient[i]

    def aim(self, const double[::1] gradient):
        """Take another gradient, and leave H as it is."""
        product = self.times(&gradient[0])
        for i in range(self.size):
            self.last[0, i], self.last[1, i] = gradient[i], -product[i]

    def update(self, double length, const double[::1] gradient, scaling):
        """Learn from a step along the direction. False if rounding left no curvature to learn.

        H ← (H − Hy·Hyᵀ / yᵀHy + φ·vvᵀ) / τ + ssᵀ / sᵀy, with v as in Broyden's family.
        """
        cdef double* Hg = self.times(&gradient[0])
        cdef intp row = <intp>self.rank[0]
        cdef double* s = &self.pending[0, row, 0]
        cdef double* Hy = &self.pending[0, row + 1, 0]
        cdef double* by_s = &self.pending[1, row, 0]
        cdef double* by_Hy = &self.pending[1, row + 1, 0]
        cdef double* old = &self.last[0, 0]
        cdef double* direction = &self.last[1, 0]
        cdef double* y = &self.sums[1, 0]
        cdef double tau, phi
        for i in range(self.size):
            s[i], y[i], Hy[i] = length * direction[i], gradient[i] - old[i], Hg[i] + direction[i]
        sy, yHy, sBs = self.dot(s, y), self.dot(y, Hy), -length * self.dot(s, old)
        if not (sy > 0 and yHy > 0):
            return False
        tau, phi = scaling(sBs / sy, yHy / sy, self.size)
        self.factor[0] /= tau
        factor = self.factor[0]
        mixed = -phi / (sy * tau * factor)
        of_s, of_Hy = (1 / factor - mixed * yHy) / sy, (phi - 1) / (yHy * tau * factor)
        for i in range(self.size):
            by_s[i], by_Hy[i] = of_s * s[i] + mixed * Hy[i], mixed * s[i] + of_Hy * Hy[i]
            old[i] = gradient[i]
        of_s, of_Hy = factor * self.dot(by_s, old), factor * self.dot(by_Hy, old)
        for i in range(self.size):
            direction[i] = Hg[i] / -tau - of_s * s[i] - of_Hy * Hy[i]
        self.rank[0] += 2
        return True

    cdef double dot(self, double* a, double* b) noexcept:
        cdef blas_int size = self.size, step = 1
        return ddot(&size, a, &step, b, &step)

    cdef double* times(self, const double* vector) except NULL:
        """H · vector, in the first row of `sums`. It leaves room for one more update."""
        cdef Sweep job
        memset(&job, 0, sizeof(job))
        job.size, job.team.calls_blas, job.team.defers_signals = self.size, True, True
        job.panels, job.sums, job.vector = &self.panels[0], &self.sums[0, 0], <double*>vector
        job.left, job.right = &self.pending[0, 0, 0], &self.pending[1, 0, 0]
        factor = self.factor[0]
        cdef bint is_extreme = not 1 / LARGEST_FACTOR < factor < LARGEST_FACTOR
        if is_extreme or self.rank[0] == PENDING_RANK:
            job.rank = <blas_int>self.rank[0]
        form_team(&job.team, 8.0 * job.size * job.size, self.threads)
        execute(&job.team, sweep, &job)
        self.rank[0] -= job.rank
        add_pending(&job, <blas_int>self.rank[0])
        for index in range(1, <int>TRIANGLE_RANGES):
            for i in range(job.size):
                job.sums[i] += job.sums[index * job.size + i]
        for i in range(job.size):
            job.sums[i] *= factor
        if is_extreme:
            for i in range(self.panels.shape[0]):
                job.panels[i] *= factor
            self.factor[0] = 1
        return job.sums


cdef void add_pending(Sweep* job, blas_int rank) noexcept nogil:
    cdef double[PENDING_RANK] weights
    cdef double one = 1, zero = 0
    cdef blas_int size = job.size, step = 1
    dgemv(b"T", &size, &rank, &one, job.right, &size, job.vector, &step, &zero, weights, &step)
    dgemv(b"N", &size, &rank, &one, job.left, &size, weights, &step, &one, job.sums, &step)


cdef void sweep(void* argument) noexcept nogil:
    run(&(<Sweep*>argument).team, sweep_range, argument, TRIANGLE_RANGES)


cdef inline intp range_start(intp size, intp index) noexcept nogil:
    """Ranges of equal area."""
    return <intp>(panel_count(size) * sqrt(<double>index / <int>TRIANGLE_RANGES) + 0.5)


cdef void sweep_range(void* argument, intp index, int worker) noexcept nogil:
    job = <Sweep*>argument
    cdef double* sums = job.sums + index * job.size
    cdef double one = 1
    cdef blas_int size = job.size, top, rows, width, step = 1
    memset(sums, 0, job.size * sizeof(double))
    for panel in range(range_start(size, index), range_start(size, index + 1)):
        top = panel * TRIANGLE_PANEL_ROWS
        rows = min(<blas_int>TRIANGLE_PANEL_ROWS, size - top)
        width, data = top + rows, job.panels + panel_start(panel)
        if job.rank:
            dgemm(b"N", b"T", &width, &rows, &job.rank, &one, job.right, &size, job.left + top,
                  &size, &one, data, &width)
        dgemv(b"T", &width, &rows, &one, data, &width, job.vector, &step, &one, sums + top, &step)
        dgemv(b"N", &top, &rows, &one, data, &width, job.vector + top, &step, &one, sums, &step)
