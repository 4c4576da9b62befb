# cython: boundscheck=False, wraparound=False
"""Turns a table's numbers and category codes into a network's inputs."""

from libc.math cimport fabs, isnan, rint, sqrtf

cpdef enum Reading:
    POSITION, EXACT_VALUE, CODE, SCALED, FLAG, SIGN

# The share of the way to the next exact value within which a number matches one.
MATCH = 0.05
SOFT_LIMIT = 3.0


def encode(
    const double[:, :] numbers, const int[:, :] codes, const Py_ssize_t[:, ::1] plan,
    const double[::1] constants, float[:, ::1] out,
):
    """A row of `plan` has an input's reading, its column, and where its constants start and stop.

    Those are a median, and then the knots, the exact values or the spread.
    """
    cdef double match = MATCH, x, position
    cdef float limit = SOFT_LIMIT, z
    cdef Py_ssize_t i, j, reading, column, count
    cdef const double* own
    for j in range(plan.shape[0]):
        reading, column = plan[j, 0], plan[j, 1]
        if not 0 <= column < (codes.shape[1] if reading in (CODE, SIGN) else numbers.shape[1]):
            raise ValueError("the encoding does not fit the columns")
    with nogil:
        for j in range(plan.shape[0]):
            reading, column = plan[j, 0], plan[j, 1]
            own, count = &constants[plan[j, 2]], plan[j, 3] - plan[j, 2] - 1
            for i in range(out.shape[0]):
                if reading == CODE:
                    out[i, j] = codes[i, column]
                elif reading == SIGN:
                    out[i, j] = 2 * codes[i, column] - 3 if codes[i, column] else 0
                elif isnan(x := numbers[i, column]) and reading in (EXACT_VALUE, FLAG):
                    out[i, j] = reading == FLAG
                elif reading == POSITION:
                    out[i, j] = position_among(own + 1, count, own[0] if isnan(x) else x)
                elif reading == EXACT_VALUE:  # The first and the last are guards.
                    position = position_among(own + 1, count, x)
                    x = rint(position)
                    out[i, j] = x if fabs(position - x) < match and x < count - 1 else 0
                elif reading == SCALED and not isnan(x):
                    z = max(-1e9, min((x - own[0]) / own[1], 1e9))
                    out[i, j] = z / sqrtf(1 + (z / limit) * (z / limit))
                else:
                    out[i, j] = 0


cdef inline double position_among(const double* knots, Py_ssize_t count, double x) noexcept nogil:
    """Linear between the knots' ranks, and flat beyond the ends."""
    cdef Py_ssize_t below = 0, intervals = count - 1, half
    if x <= knots[0] or x >= knots[intervals]:
        return intervals if x > knots[0] else 0
    while intervals > 1:
        half = intervals // 2
        below += half if knots[below + half] <= x else 0
        intervals -= half
    return below + (x - knots[below]) / (knots[below + 1] - knots[below])
