# The optimizers' update rules, as one pass over a tile of parameters, gradients and moments.
#
# Training flushes subnormals to zero, so a decaying moment reaches zero and stays fast.

from libc.math cimport NAN, pow, sqrt

from fastmlp._core.matrix cimport Matrix, intp, row
from fastmlp._core.simd cimport (
    LANES, any_set, as_bits, equal, inlined, load, real, root, splat, store, total, vec, where,
)

cdef enum Method:
    PLAIN, MOMENTUM, NESTEROV, ADAM, RMSPROP


cdef struct Rule:
    int method
    double momentum  # β₁
    double memory  # β₂
    double eps
    double weight_decay
    bint decoupled
    double clip_norm
    # The textbook forms, not PyTorch's: the rate goes into the velocity, and Adam's ε is added
    # before the bias correction.
    bint textbook


cdef struct Step:
    # A rule's numbers for one update of one group.
    double gradient_scale
    double pull  # times the parameter, added to its gradient
    double keep  # what decoupled decay leaves of the parameter
    double push  # of the gradient into the first moment
    double rate
    double eps


cdef inline int method_named(str name) except -1:
    return ("plain", "momentum", "nesterov", "adam", "rmsprop").index(name)


cdef inline Step plan_step(const Rule* rule, intp number) noexcept nogil:
    """The `number`th update, counting from 1, at a rate of 1 and without decay."""
    cdef Step step = Step(1, 0, 1, 1, 1, rule.eps)
    if rule.method == ADAM:
        correction = sqrt(1 - pow(rule.memory, number))
        step.push = 1 - rule.momentum
        step.rate = correction / (1 - pow(rule.momentum, number))
        step.eps *= 1 if rule.textbook else correction
    return step


cdef inline Step at_rate(const Rule* rule, Step step, double rate, double decay) noexcept nogil:
    if rule.decoupled:
        step.keep -= rate * decay
    else:
        step.pull += decay
    if rule.textbook and (rule.method == MOMENTUM or rule.method == NESTEROV):
        step.push *= rate
    else:
        step.rate *= rate
    return step


cdef inline double update(
    const Rule* rule, const Step* step, Matrix values, Matrix gradient, real* firsts, real* seconds
) noexcept nogil:
    """Update a tile, whose moments are laid out like it, and return its old sum of squares.

    A parameter that would overflow keeps its value, and the result is NaN.
    """
    cdef double squares = 0
    if rule.method == ADAM:
        sweep(ADAM, rule, step, values, gradient, firsts, seconds, &squares)
    elif rule.method == RMSPROP:
        sweep(RMSPROP, rule, step, values, gradient, firsts, seconds, &squares)
    elif rule.method == NESTEROV:
        sweep(NESTEROV, rule, step, values, gradient, firsts, seconds, &squares)
    elif rule.method == MOMENTUM:
        sweep(MOMENTUM, rule, step, values, gradient, firsts, seconds, &squares)
    else:
        sweep(PLAIN, rule, step, values, gradient, firsts, seconds, &squares)
    return squares


cdef inline inlined sweep(
    int method, const Rule* rule, const Step* step, Matrix values, Matrix gradient, real* firsts,
    real* seconds, double* squares,
) noexcept nogil:
    scale, pull, keep = splat(step.gradient_scale), splat(step.pull), splat(step.keep)
    push, rate, eps = splat(step.push), splat(step.rate), splat(step.eps)
    momentum, memory, fresh = splat(rule.momentum), splat(rule.memory), splat(1 - rule.memory)
    cdef vec old, new, g, first, second = splat(0), direction, sums = splat(0)
    finite = ~as_bits(splat(0))
    for i in range(values.rows):
        gradients = row(gradient, i)
        for j from 0 <= j < values.columns by LANES:
            at = i * values.stride + j
            old = load(values.data + at)
            direction = g = load(gradients + j) * scale + pull * old
            if method == ADAM or method == RMSPROP:
                second = memory * load(seconds + at) + fresh * g * g
                store(seconds + at, second)
            if method == RMSPROP:
                g = g / (root(second) + eps)
            if method != PLAIN:
                direction = first = momentum * load(firsts + at) + push * g
                store(firsts + at, first)
            if method == NESTEROV:
                direction = momentum * first + push * g
            if method == ADAM:
                direction = first / (root(second) + eps)
            new = keep * old - rate * direction
            safe = equal((new + second) * 0.0, splat(0))
            store(values.data + at, where(safe, new, old))
            finite &= safe
            sums += old * old
    squares[0] = NAN if any_set(~finite) else total(sums)
