# Activations. Each gives its value and two derivatives at once, and the compiler drops those that a
# pass does not keep. The backward pass needs only the slope.
#
# To add one, write its function and list it in `Activation`, `activation_named` and `activate_to`.

from libc.math cimport INFINITY

from fastmlp._core.linalg.matrix cimport Matrix, as_one_row, intp, live_lanes, padded, row
from fastmlp._core.linalg.vecmath cimport (
    Pair, exp, exp_below, expm1_moderate, log1p_unit, normal_distribution, sine_and_cosine, tanh,
)
from fastmlp._core.platform.simd cimport (
    LANES, at_least, at_most, inlined, interleaved, largest_across, less, load, magnitude, only,
    real, splat, store, sum_across, vec, where,
)
from fastmlp._core.stages.network cimport FIRST_ORDER, SECOND_ORDER, VALUES_ONLY

cdef enum Activation:
    IDENTITY, RELU, SIGMOID, TANH, LEAKY_RELU, ELU, SELU
    GELU, SILU, MISH, SOFTPLUS, SIN, EXP, SOFTMAX


cdef struct Jet:
    vec value
    vec slope
    vec curvature


cdef struct Activated:
    Matrix values
    real* slopes
    real* curvatures

ctypedef Jet (*Function)(vec x) noexcept nogil


cdef inline int activation_named(str name) except -1:
    return (
        "identity", "relu", "sigmoid", "tanh", "leaky_relu", "elu", "selu",
        "gelu", "silu", "mish", "softplus", "sin", "exp", "softmax",
    ).index(name)


cdef inline void activate(
    int kind, const Matrix* tile, real* slopes, real* curvatures
) noexcept nogil:
    """Apply an activation in place. The derivatives, unless NULL, are laid out like the tile.

    Softmax needs whole rows, so here it is the identity and `softmax` finishes the job.
    """
    if curvatures:
        activate_keeping_both(kind, tile, slopes, curvatures)
    elif slopes:
        activate_keeping_slopes(kind, tile, slopes)
    elif kind != IDENTITY:
        activate_alone(kind, tile)


# A function for each order, as the compiler schedules one that has all three less well.

cdef inline interleaved activate_alone(int kind, const Matrix* tile) noexcept nogil:
    activate_to(VALUES_ONLY, kind, Activated(tile[0], tile.data, tile.data))


cdef inline interleaved activate_keeping_slopes(
    int kind, const Matrix* tile, real* slopes
) noexcept nogil:
    activate_to(FIRST_ORDER, kind, Activated(tile[0], slopes, slopes))


cdef inline interleaved activate_keeping_both(
    int kind, const Matrix* tile, real* slopes, real* curvatures
) noexcept nogil:
    activate_to(SECOND_ORDER, kind, Activated(tile[0], slopes, curvatures))


cdef inline inlined activate_to(int order, int kind, Activated tile) noexcept nogil:
    if kind == RELU:
        apply(relu, order, tile)
    elif kind == SIGMOID:
        apply(sigmoid, order, tile)
    elif kind == TANH:
        apply(hyperbolic_tangent, order, tile)
    elif kind == LEAKY_RELU:
        apply(leaky_relu, order, tile)
    elif kind == ELU:
        apply(elu, order, tile)
    elif kind == SELU:
        apply(selu, order, tile)
    elif kind == GELU:
        apply(gelu, order, tile)
    elif kind == SILU:
        apply(silu, order, tile)
    elif kind == MISH:
        apply(mish, order, tile)
    elif kind == SOFTPLUS:
        apply(softplus, order, tile)
    elif kind == SIN:
        apply(sine, order, tile)
    elif kind == EXP:
        apply(exponential, order, tile)
    elif order != VALUES_ONLY:
        apply(identity, order, tile)


cdef inline inlined apply(Function function, int order, Activated given) noexcept nogil:
    tile = as_one_row(given.values)
    cdef intp length = padded(tile.columns)
    for i in range(tile.rows):
        at = i * tile.stride
        apply_along(function, order, row(tile, i), given.slopes + at, given.curvatures + at, length)


cdef inline inlined apply_along(
    Function function, int order, real* values, real* slopes, real* curvatures, intp length
) noexcept nogil:
    # One vector's operations mostly wait for each other, so the compiler is given four to mix.
    cdef intp whole = length & -(4 * LANES)
    for j from 0 <= j < whole by 4 * LANES:
        apply_at(function, order, values + j, slopes + j, curvatures + j, 4)
    for j from whole <= j < length by LANES:
        apply_at(function, order, values + j, slopes + j, curvatures + j, 1)


cdef inline inlined apply_at(
    Function function, int order, real* values, real* slopes, real* curvatures, int count
) noexcept nogil:
    cdef Jet results[4]
    for i in range(count):
        results[i] = function(load(values + i * LANES))
    for i in range(count):
        store(values + i * LANES, results[i].value)
        if order >= FIRST_ORDER:
            store(slopes + i * LANES, results[i].slope)
        if order == SECOND_ORDER:
            store(curvatures + i * LANES, results[i].curvature)


cdef inline Jet identity(vec x) noexcept nogil:
    return Jet(x, splat(1), splat(0))


cdef inline Jet relu(vec x) noexcept nogil:
    return Jet(at_least(splat(0), x), only(less(splat(0), x), splat(1)), splat(0))


cdef inline Jet leaky_relu(vec x) noexcept nogil:
    cdef vec slope = where(less(splat(0), x), splat(1), splat(0.01))
    return Jet(x * slope, slope, splat(0))


cdef inline Jet sigmoid(vec x) noexcept nogil:
    cdef vec decay = exp_below(-magnitude(x))
    cdef vec upper = splat(1) / (decay + 1.0)
    cdef vec value = where(less(x, splat(0)), decay * upper, upper), slope = decay * upper * upper
    return Jet(value, slope, slope * (1.0 - value - value))


cdef inline Jet hyperbolic_tangent(vec x) noexcept nogil:
    cdef vec value = tanh(x)
    cdef vec slope = 1.0 - value * value
    return Jet(value, slope, -(value + value) * slope)


cdef inline Jet scaled_elu(vec x, vec scale, vec depth) noexcept nogil:
    cdef vec below = depth * expm1_moderate(at_least(splat(-40), at_most(splat(0), x)))
    positive = less(splat(0), x)
    cdef vec slope = where(positive, scale, below + depth)
    return Jet(where(positive, scale * x, below), slope, only(~positive, slope))


cdef inline Jet elu(vec x) noexcept nogil:
    return scaled_elu(x, splat(1), splat(1))


cdef inline Jet selu(vec x) noexcept nogil:
    return scaled_elu(x, splat(1.0507009873554805), splat(1.7580993408473766))


cdef inline Jet gated(vec x, Jet gate) noexcept nogil:
    return Jet(x * gate.value, gate.value + x * gate.slope, gate.slope * 2.0 + x * gate.curvature)


cdef inline Jet gelu(vec x) noexcept nogil:
    cdef Pair normal = normal_distribution(x)
    return Jet(x * normal.value, normal.value + x * normal.slope, (2.0 - x * x) * normal.slope)


cdef inline Jet silu(vec x) noexcept nogil:
    return gated(x, sigmoid(x))


cdef inline Jet mish(vec x) noexcept nogil:
    # tanh(softplus x) = n / (n + 2) with n = eˣ(eˣ + 2), which rounds to 1 from x = 20 on.
    cdef vec grown = exp_below(at_most(splat(20), x))
    cdef vec n = grown * (grown + 2.0)
    cdef vec inverse = splat(1) / (n + 2.0)
    cdef vec gate = n * inverse
    cdef vec slope = only(less(x, splat(20)), (n - grown) * inverse * inverse * 4.0)
    return gated(x, Jet(gate, slope, slope * (1.0 - gate * grown * 2.0) / (grown + 1.0)))


cdef inline Jet softplus(vec x) noexcept nogil:
    cdef Jet gate = sigmoid(x)
    return Jet(at_least(splat(0), x) + log1p_unit(exp_below(-magnitude(x))), gate.value, gate.slope)


cdef inline Jet sine(vec x) noexcept nogil:
    cdef Pair wave = sine_and_cosine(x)
    return Jet(wave.value, wave.slope, -wave.value)


cdef inline Jet exponential(vec x) noexcept nogil:
    cdef vec value = exp(x)
    return Jet(value, value, value)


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
    activate(EXP, &scores, NULL, NULL)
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
