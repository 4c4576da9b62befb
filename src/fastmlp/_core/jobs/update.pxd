# The optimizers' update rules, as one pass over a tile of parameters, gradients and moments.
#
# Training flushes subnormals to zero, so a decaying moment reaches zero and stays fast.

from libc.math cimport NAN, pow, sqrt

from fastmlp._core.linalg.matrix cimport Matrix, as_one_row, intp, padded, row
from fastmlp._core.platform.fetch cimport CACHE_LINE
from fastmlp._core.platform.simd cimport (
    LANES, any_set, as_bits, bits, equal, inlined, interleaved, load, prefetch, prefetch_to_write,
    real, root, splat, store, total, vec, where,
)
from fastmlp._core.platform.tuning cimport UPDATE_LOOKAHEAD

cdef enum Method:
    PLAIN, MOMENTUM, NESTEROV, ADAM, RMSPROP, SOAP


cdef struct Rule:
    int method
    double beta1  # or the momentum
    double beta2
    double eps
    double weight_decay
    bint decoupled
    double clip_norm
    # The textbook forms, not PyTorch's: the rate goes into the velocity, and Adam's ε is added
    # before the bias correction.
    bint textbook
    intp refresh  # steps between renewals of SOAP's eigenbases


cdef struct Step:
    # A rule's numbers for one update of one group.
    double gradient_scale
    double l2  # times the parameter, added to its gradient
    double keep  # what decoupled decay leaves of the parameter
    double gain  # of the gradient into the first moment
    double rate
    double eps


cdef struct Sweep:
    # The numbers of a `Step` and its `Rule` as vectors, and what has been seen so far.
    vec scale, l2, keep, gain, rate, eps, beta1, beta2, fresh
    vec squares
    bits finite


cdef inline int method_named(str name) except -1:
    return ("plain", "momentum", "nesterov", "adam", "rmsprop", "soap").index(name)


cdef inline Step plan_step(int method, const Rule* rule, intp number) noexcept nogil:
    """The `number`th update, counting from 1, at a rate of 1 and without decay."""
    cdef Step step = Step(1, 0, 1, 1, 1, rule.eps)
    if method == ADAM:
        correction = sqrt(1 - pow(rule.beta2, number))
        step.gain = 1 - rule.beta1
        step.rate = correction / (1 - pow(rule.beta1, number))
        step.eps *= 1 if rule.textbook else correction
    return step


cdef inline Step at_rate(const Rule* rule, Step step, double rate, double decay) noexcept nogil:
    if rule.decoupled:
        step.keep -= rate * decay
    else:
        step.l2 += decay
    if rule.textbook and (rule.method == MOMENTUM or rule.method == NESTEROV):
        step.gain *= rate
    else:
        step.rate *= rate
    return step


cdef inline interleaved update(
    int method, const Rule* rule, const Step* step, const Matrix* tile, const Matrix* gradient,
    real* firsts, real* seconds, double* squares,
) noexcept nogil:
    """Update a tile, whose moments are laid out like it.

    With an L2 term, `squares` gets the old sum of squares. A parameter that would overflow keeps
    its value, and then `squares` gets NaN.
    """
    if method == ADAM:
        sweep(ADAM, rule, step, tile[0], gradient[0], firsts, seconds, squares)
    elif method == RMSPROP:
        sweep(RMSPROP, rule, step, tile[0], gradient[0], firsts, seconds, squares)
    elif method == NESTEROV:
        sweep(NESTEROV, rule, step, tile[0], gradient[0], firsts, seconds, squares)
    elif method == MOMENTUM:
        sweep(MOMENTUM, rule, step, tile[0], gradient[0], firsts, seconds, squares)
    else:
        sweep(PLAIN, rule, step, tile[0], gradient[0], firsts, seconds, squares)


cdef inline inlined sweep(
    int method, const Rule* rule, const Step* step, Matrix values, Matrix gradient, real* firsts,
    real* seconds, double* squares,
) noexcept nogil:
    cdef Sweep state
    state.scale, state.l2 = splat(step.gradient_scale), splat(step.l2)
    state.keep, state.gain = splat(step.keep), splat(step.gain)
    state.rate, state.eps = splat(step.rate), splat(step.eps)
    state.beta1, state.beta2 = splat(rule.beta1), splat(rule.beta2)
    state.fresh, state.squares, state.finite = splat(1 - rule.beta2), splat(0), ~as_bits(splat(0))
    if gradient.stride == values.stride:
        values, gradient = as_one_row(values), as_one_row(gradient)
    if step.gradient_scale == 1 and step.l2 == 0 and step.keep == 1:
        sweep_rows(method, False, &state, values, gradient, firsts, seconds)
    else:
        sweep_rows(method, True, &state, values, gradient, firsts, seconds)
    squares[0] = NAN if any_set(~state.finite) else total(state.squares)


cdef inline inlined sweep_rows(
    int method, bint regularised, Sweep* s, Matrix values, Matrix gradient, real* firsts,
    real* seconds,
) noexcept nogil:
    # The square root and the division take long, so the compiler is given four vectors to mix.
    cdef intp length = padded(values.columns), whole = length & -(4 * LANES)
    cdef intp ahead = UPDATE_LOOKAHEAD * values.stride if values.rows > 1 else 0
    for i in range(values.rows):
        at, g = i * values.stride, row(gradient, i)
        w, m, v = values.data + at, firsts + at, seconds + at
        for j from 0 <= j < whole by 4 * LANES:
            fetch(method, w + 2 * ahead + j, m + ahead + j, v + ahead + j)
            advance(method, regularised, s, w + j, g + j, m + j, v + j, 4)
        for j from whole <= j < length by LANES:
            advance(method, regularised, s, w + j, g + j, m + j, v + j, 1)


cdef inline inlined fetch(int method, real* values, real* firsts, real* seconds) noexcept nogil:
    for j from 0 <= j < 4 * LANES by CACHE_LINE // sizeof(real):
        prefetch_to_write(values + j)  # the other cores hold copies, which have to go first
        if method != PLAIN:
            prefetch(firsts + j)
        if method == ADAM or method == RMSPROP:
            prefetch(seconds + j)


cdef inline inlined advance(
    int method, bint regularised, Sweep* s, real* values, const real* gradient, real* firsts,
    real* seconds, int count,
) noexcept nogil:
    cdef vec old[4]
    cdef vec first[4]
    cdef vec second[4]
    cdef vec direction[4]
    cdef bint has_second = method == ADAM or method == RMSPROP
    for i in range(count):
        old[i] = load(values + i * LANES)
        g = load(gradient + i * LANES)
        if regularised:
            g = g * s.scale + s.l2 * old[i]
            s.squares += old[i] * old[i]
        second[i] = (
            s.beta2 * load(seconds + i * LANES) + s.fresh * g * g if has_second else splat(0))
        if method == RMSPROP:
            g = g / (root(second[i]) + s.eps)
        first[i] = g if method == PLAIN else s.beta1 * load(firsts + i * LANES) + s.gain * g
        if method == ADAM:
            direction[i] = first[i] / (root(second[i]) + s.eps)
        elif method == NESTEROV:
            direction[i] = s.beta1 * first[i] + s.gain * g
        else:
            direction[i] = first[i]
    for i in range(count):
        if method != PLAIN:
            store(firsts + i * LANES, first[i])
        if has_second:
            store(seconds + i * LANES, second[i])
    for i in range(count):
        moved = (s.keep * old[i] if regularised else old[i]) - s.rate * direction[i]
        safe = equal((moved + second[i]) * 0.0, splat(0))
        store(values + i * LANES, where(safe, moved, old[i]))
        s.finite &= safe
