# left · rightᵀ by dot products, for when one factor has so few rows that nothing else pays.

from fastmlp._core.linalg.matrix cimport Matrix, Product, fill_rows, intp, live_lanes, row
from fastmlp._core.platform.simd cimport (
    LANES, inlined, lane, load, only, outlined, real, splat, total, totals, vec,
)

cdef enum:
    AT_ONCE = 8 + (LANES & 16) // 2  # whole vectors of them, and so many that no sum waits


cdef inline outlined multiply_by_dots(const Product* p) noexcept nogil:
    """Only rows shorter than a vector need padding, zero in one factor and finite in both."""
    fill_rows(p.out, p.bias)
    if p.out.rows < p.out.columns:
        for i in range(p.out.rows):
            add_dots(row(p.left, i), p.right, row(p.out, i), 1)
    else:
        for j in range(p.out.columns):
            add_dots(row(p.right, j), p.left, p.out.data + j, p.out.stride)


cdef inline inlined add_dots(const real* one, Matrix many, real* into, intp step) noexcept nogil:
    cdef vec sums[AT_ONCE]
    cdef intp whole = many.rows & -AT_ONCE
    for top from 0 <= top < whole by AT_ONCE:
        multiply_lanes(one, many, top, AT_ONCE, sums)
        for first from 0 <= first < AT_ONCE by LANES:
            dots = totals(sums + first)
            for i in range(LANES):
                into[(top + first + i) * step] += lane(dots, i)
    for top in range(whole, many.rows):
        multiply_lanes(one, many, top, 1, sums)
        into[top * step] += total(sums[0])


cdef inline inlined multiply_lanes(
    const real* one, Matrix many, intp top, int count, vec* sums
) noexcept nogil:
    for i in range(count):
        sums[i] = splat(0)
    cdef intp whole = max(many.columns & -LANES, <intp>LANES), last = many.columns - LANES
    for j from 0 <= j < whole by LANES:
        for i in range(count):
            sums[i] += load(one + j) * load(row(many, top + i) + j)
    if whole < many.columns:  # the last vector moves back to end with the row
        unseen = ~live_lanes(last, whole)
        for i in range(count):
            sums[i] += load(one + last) * only(unseen, load(row(many, top + i) + last))
