# Activations. Each gives its value and its slope at once; the backward pass needs only the slope.
#
# To add one, write its function and list it in `Activation`, `activation_named` and `activate`.

from libc.math cimport INFINITY

from fastmlp._core.matrix cimport Matrix, as_one_row, intp, live_lanes, padded, row
from fastmlp._core.simd cimport (
    LANES, at_least, at_most, inlined, interleaved, largest_across, less, load, magnitude, only,
    real, splat, store, sum_across, vec, where,
)
from fastmlp._core.vecmath cimport (
    Pair, exp, exp_below, expm1_moderate, log1p_unit, normal_distribution, sine_and_cosine, tanh,
)

cdef enum Activation:
    IDENTITY, RELU, SIGMOID, TANH, LEAKY_RELU, ELU, SELU
    GELU, SILU, MISH, SOFTPLUS, SIN, EXP, SOFTMAX

ctypedef Pair (*Function)(vec x) noexcept nogil


cdef inline int activation_named(str name) except -1:
    return (
        "identity", "relu", "sigmoid", "tanh", "leaky_relu", "elu", "selu",
        "gelu", "silu", "mish", "softplus", "sin", "exp", "softmax",
    ).index(name)


cdef inline interleaved activate(int kind, const Matrix* tile, real* slopes) noexcept nogil:
    """Apply an activation in place. `slopes`, unless NULL, is laid out like the tile.

    Softmax needs whole rows, so here it is the identity and `softmax` finishes the job.
    """
    if kind == RELU:
        apply(relu, tile, slopes)
    elif kind == SIGMOID:
        apply(sigmoid, tile, slopes)
    elif kind == TANH:
        apply(hyperbolic_tangent, tile, slopes)
    elif kind == LEAKY_RELU:
        apply(leaky_relu, tile, slopes)
    elif kind == ELU:
        apply(elu, tile, slopes)
    elif kind == SELU:
        apply(selu, tile, slopes)
    elif kind == GELU:
        apply(gelu, tile, slopes)
    elif kind == SILU:
        apply(silu, tile, slopes)
    elif kind == MISH:
        apply(mish, tile, slopes)
    elif kind == SOFTPLUS:
        apply(softplus, tile, slopes)
    elif kind == SIN:
        apply(sine_and_cosine, tile, slopes)
    elif kind == EXP:
        apply(exponential, tile, slopes)
    elif slopes:
        apply(identity, tile, slopes)


cdef inline inlined apply(Function function, const Matrix* given, real* slopes) noexcept nogil:
    tile = as_one_row(given[0])
    cdef intp length = padded(tile.columns)
    for i in range(tile.rows):
        if slopes:
            apply_along(function, row(tile, i), slopes + i * tile.stride, True, length)
        else:
            apply_along(function, row(tile, i), row(tile, i), False, length)


cdef inline inlined apply_along(
    Function function, real* values, real* slopes, bint keep_slopes, intp length
) noexcept nogil:
    # One vector's operations mostly wait for each other, so the compiler is given four to mix.
    cdef intp whole = length & -(4 * LANES)
    for j from 0 <= j < whole by 4 * LANES:
        apply_at(function, values + j, slopes + j, keep_slopes, 4)
    for j from whole <= j < length by LANES:
        apply_at(function, values + j, slopes + j, keep_slopes, 1)


cdef inline inlined apply_at(
    Function function, real* values, real* slopes, bint keep_slopes, int count
) noexcept nogil:
    cdef Pair results[4]
    for i in range(count):
        results[i] = function(load(values + i * LANES))
    for i in range(count):
        store(values + i * LANES, results[i].value)
        if keep_slopes:
            store(slopes + i * LANES, results[i].slope)


cdef inline Pair identity(vec x) noexcept nogil:
    return Pair(x, splat(1))


cdef inline Pair relu(vec x) noexcept nogil:
    return Pair(at_least(splat(0), x), only(less(splat(0), x), splat(1)))


cdef inline Pair leaky_relu(vec x) noexcept nogil:
    cdef vec slope = where(less(splat(0), x), splat(1), splat(0.01))
    return Pair(x * slope, slope)


cdef inline Pair sigmoid(vec x) noexcept nogil:
    cdef vec decay = exp_below(-magnitude(x))
    cdef vec upper = splat(1) / (decay + 1.0)
    return Pair(where(less(x, splat(0)), decay * upper, upper), decay * upper * upper)


cdef inline Pair hyperbolic_tangent(vec x) noexcept nogil:
    cdef vec value = tanh(x)
    return Pair(value, 1.0 - value * value)


cdef inline Pair scaled_elu(vec x, vec scale, vec depth) noexcept nogil:
    cdef vec below = depth * expm1_moderate(at_least(splat(-40), at_most(splat(0), x)))
    positive = less(splat(0), x)
    return Pair(where(positive, scale * x, below), where(positive, scale, below + depth))


cdef inline Pair elu(vec x) noexcept nogil:
    return scaled_elu(x, splat(1), splat(1))


cdef inline Pair selu(vec x) noexcept nogil:
    return scaled_elu(x, splat(1.0507009873554805), splat(1.7580993408473766))


cdef inline Pair gated(vec x, Pair gate) noexcept nogil:
    return Pair(x * gate.value, gate.value + x * gate.slope)


cdef inline Pair gelu(vec x) noexcept nogil:
    return gated(x, normal_distribution(x))


cdef inline Pair silu(vec x) noexcept nogil:
    return gated(x, sigmoid(x))


cdef inline Pair mish(vec x) noexcept nogil:
    # tanh(softplus x) = n / (n + 2) with n = eˣ(eˣ + 2), which rounds to 1 from x = 20 on.
    cdef vec grown = exp_below(at_most(splat(20), x))
    cdef vec n = grown * (grown + 2.0)
    cdef vec inverse = splat(1) / (n + 2.0)
    cdef vec slope = (n - grown) * inverse * inverse * 4.0
    return gated(x, Pair(n * inverse, only(less(x, splat(20)), slope)))


cdef inline Pair softplus(vec x) noexcept nogil:
    return Pair(at_least(splat(0), x) + log1p_unit(exp_below(-magnitude(x))), sigmoid(x).value)


cdef inline Pair exponential(vec x) noexcept nogil:
    cdef vec value = exp(x)
    return Pair(value, value)


cdef inline void subtract_largest(Matrix scores) noexcept nogil:
    """Shift each row's maximum to zero, so that exp cannot overflow."""
    cdef intp last = padded(scores.columns) - LANES
    cdef vec top
    live = live_lanes(last, scores.columns)
    for i in range(scores.rows):
        values = row(scores, i)
        top = where(live, load(values + last), splat(-INFINITY))
        for j from 0 <= j < last by LANES:
            top = at_least(top, load(values + j))
        top = largest_across(top)
        for j from 0 <= j < last by LANES:
            store(values + j, load(values + j) - top)
        store(values + last, only(live, load(values + last) - top))


cdef inline vec live_total(const real* values, intp columns) noexcept nogil:
    cdef intp last = padded(columns) - LANES
    cdef vec sums = only(live_lanes(last, columns), load(values + last))
    for j from 0 <= j < last by LANES:
        sums += load(values + j)
    return sum_across(sums)


cdef inline void softmax(Matrix scores) noexcept nogil:
    subtract_largest(scores)
    activate(EXP, &scores, NULL)
    for i in range(scores.rows):
        values = row(scores, i)
        whole = live_total(values, scores.columns)
        for j from 0 <= j < scores.columns by LANES:
            store(values + j, load(values + j) / whole)


cdef inline void through_softmax(const real* p, real* gradient, intp columns) noexcept nogil:
    """Multiply by softmax's Jacobian, diag(p) − p·pᵀ, which is the same in both directions."""
    cdef vec mean = splat(0)
    for j from 0 <= j < columns by LANES:
        mean += load(p + j) * load(gradient + j)
    mean = sum_across(mean)
    for j from 0 <= j < columns by LANES:
        store(gradient + j, only(live_lanes(j, columns), load(p + j) * (load(gradient + j) - mean)))
