# Randomness from counters, so that a draw depends on its place and not on who computes it.

from libc.stdint cimport uint64_t

from fastmlp._core.linalg.matrix cimport Matrix, Span, intp, row
from fastmlp._core.linalg.source cimport row_at
from fastmlp._core.linalg.vecmath cimport mantissa_bits, rounder
from fastmlp._core.platform.simd cimport (
    LANES, as_bits, as_vec, bits, lane_bits, lane_numbers, less, load, only, real, splat, store,
)


cdef inline uint64_t scramble(uint64_t x) noexcept nogil:
    """SplitMix64's output function (Steele, Lea and Flood, 2014)."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


cdef inline uint64_t draw(uint64_t* state) noexcept nogil:
    state[0] += 0x9E3779B97F4A7C15ULL
    return scramble(state[0])


cdef inline intp draw_below(intp limit, uint64_t* state) noexcept nogil:
    return <intp>(<intp>(draw(state) >> 11) * (1.0 / 9007199254740992.0) * limit)


cdef inline void shuffle_next(intp* order, Span span, intp size, uint64_t* state) noexcept nogil:
    """Fill a span with rows drawn from there on. Done from front to back, that is a shuffle."""
    for i in range(span.start, span.start + span.count):
        j = i + draw_below(size - i, state)
        order[i], order[j] = order[j], order[i]


cdef inline void shuffle_in(
    intp* order, const intp* rows, intp start, intp stop, uint64_t* state
) noexcept nogil:
    """Grow a random permutation of the first `start` rows into one of the first `stop`."""
    cdef intp i, j
    for i in range(start, stop):
        j = draw_below(i + 1, state)
        order[i] = order[j]
        order[j] = row_at(rows, i)


cdef inline void drop_out(
    Matrix tile, real* slopes, real* curvatures, double rate, uint64_t key, intp first_column
) noexcept nogil:
    """Zero a random share of the units and scale up the rest. Row i's draws come from key + i."""
    cdef bits columns = as_bits(lane_numbers() + rounder()) - as_bits(rounder())
    cdef bits x
    cdef lane_bits word = 0xFFFFFFFFU, start
    gain, threshold = splat(1 / (1 - rate)), splat(1 + rate)
    for i in range(tile.rows):
        values = row(tile, i)
        start = (scramble(key + i) & word) + first_column
        for j from 0 <= j < tile.columns by LANES:
            x = (columns + <lane_bits>(start + j)) * 0x9E3779B1U & word
            x = (x ^ (x >> 15)) * 0x85EBCA6BU & word
            x = (x ^ (x >> 13)) * 0xC2B2AE35U & word
            # The top bits become the mantissa of a number between 1 and 2.
            uniform = as_vec((x >> 9 << (mantissa_bits() - 23)) | as_bits(splat(1)))
            kept = only(~less(uniform, threshold), gain)
            store(values + j, load(values + j) * kept)
            at = i * tile.stride + j
            store(slopes + at, load(slopes + at) * kept)
            if curvatures:
                store(curvatures + at, load(curvatures + at) * kept)
