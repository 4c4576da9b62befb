# Σ V · diag(w) · Vᵀ over several terms, whose V have too few rows for a matrix product to pay.

from fastmlp._core.linalg.dots cimport AT_ONCE
from fastmlp._core.linalg.matrix cimport Matrix, intp, row
from fastmlp._core.platform.simd cimport (
    LANES, inlined, load, outlined, real, splat, store, totals, vec,
)

cdef enum:
    ACROSS = 4
    DOWN = AT_ONCE // ACROSS


cdef struct GramTerm:
    # Each has the rows of many sums. The padding of the weights must be zero, and all be finite.
    Matrix vectors
    Matrix weights


cdef struct Gram:
    const GramTerm* terms
    intp term_count
    intp size
    intp first_vector  # among each term's
    intp weights_row


cdef inline outlined write_gram(const Gram* gram, real* out) noexcept nogil:
    """Only the lower triangle is summed, so the result is exactly symmetric."""
    cdef real tile[AT_ONCE]
    cdef intp size = gram.size, j, k
    for top from 0 <= top < size by DOWN:
        for left from 0 <= left < min(top + DOWN, size) by ACROSS:
            sum_tile(gram, top, left, tile)
            for i in range(<int>AT_ONCE):
                j, k = top + i // ACROSS, left + i % ACROSS
                if k <= j < size:
                    out[j * size + k] = out[k * size + j] = tile[i]


cdef inline inlined sum_tile(const Gram* gram, intp top, intp left, real* tile) noexcept nogil:
    cdef vec sums[AT_ONCE]
    cdef const real* rows[DOWN + ACROSS]
    for i in range(<int>AT_ONCE):
        sums[i] = splat(0)
    for index in range(gram.term_count):
        term = &gram.terms[index]
        weights = row(term.weights, gram.weights_row)
        for i in range(DOWN + ACROSS):  # the last vector stands in for any beyond it
            number = min(top + i if i < DOWN else left + i - DOWN, gram.size - 1)
            rows[i] = row(term.vectors, gram.first_vector + number)
        for j from 0 <= j < term.weights.columns by LANES:
            for i in range(<int>AT_ONCE):
                scaled = load(rows[i // ACROSS] + j) * load(weights + j)
                sums[i] += scaled * load(rows[DOWN + i % ACROSS] + j)
    for i from 0 <= i < AT_ONCE by LANES:
        store(tile + i, totals(sums + i))
