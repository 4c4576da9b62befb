# left · rightᵀ by dot products, for when one factor has so few rows that nothing else pays.

from fastmlp._core.linalg.matrix cimport Matrix, Product, fill_rows, intp, row
from fastmlp._core.platform.simd cimport LANES, inlined, load, outlined, real, splat, total, vec

cdef enum:
    AT_ONCE = 8  # so that no sum waits for its previous term


cdef inline outlined multiply_by_dots(const Product* p) noexcept nogil:
    """Both factors' padding must be zero."""
    fill_rows(p.out, p.bias)
    if p.out.rows < p.out.columns:
        for i in range(p.out.rows):
            add_dots(row(p.left, i), p.right, row(p.out, i), 1)
    else:
        for j in range(p.out.columns):
            add_dots(row(p.right, j), p.left, p.out.data + j, p.out.stride)


cdef inline inlined add_dots(const real* one, Matrix many, real* into, intp step) noexcept nogil:
    cdef intp whole = many.rows & -AT_ONCE
    for i from 0 <= i < whole by AT_ONCE:
        add_some_dots(one, many, i, AT_ONCE, into, step)
    for i in range(whole, many.rows):
        add_some_dots(one, many, i, 1, into, step)


cdef inline inlined add_some_dots(
    const real* one, Matrix many, intp first, int count, real* into, intp step
) noexcept nogil:
    cdef vec sums[AT_ONCE]
    for i in range(count):
        sums[i] = splat(0)
    for j from 0 <= j < many.columns by LANES:
        for i in range(count):
            sums[i] += load(one + j) * load(row(many, first + i) + j)
    for i in range(count):
        into[(first + i) * step] += total(sums[i])
