# Losses. Each gives its value and its derivative, for one block of rows.

from fastmlp._core.linalg.matrix cimport Matrix, intp, live_lanes, load_column, row
from fastmlp._core.linalg.vecmath cimport Pair, exp, log
from fastmlp._core.platform.simd cimport (
    LANES, at_least, at_most, equal, flip, lane, lane_numbers, less, load, magnitude, only, real,
    sign_bit, splat, store, total, vec,
)
from fastmlp._core.platform.tuning cimport BLOCK_ROWS
from fastmlp._core.stages.activation cimport (
    EXP, activate, live_total, sigmoid, softplus, subtract_largest, through_softmax,
)

cdef enum Loss:
    # These take the network's outputs. GIVEN's "targets" are the derivative itself.
    MSE, MAE, HUBER, QUANTILE, GIVEN
    # These take the raw scores and include the output activation, for accuracy.
    POISSON, BINARY_CROSS_ENTROPY, CROSS_ENTROPY


cdef struct Objective:
    int loss
    double delta
    double smoothing
    const real* quantiles  # one for each output, padded
    double scale  # multiplies a row's sum over its outputs
    double penalty  # ½ · penalty · ‖W‖² joins each batch's sum over its rows
    bint divide_by_weights  # a batch's sum is divided by its total weight, not by its rows


cdef inline int loss_named(str name) except -1:
    return (
        "mse", "mae", "huber", "quantile", "given",
        "poisson", "binary_cross_entropy", "cross_entropy",
    ).index(name)


cdef inline bint takes_raw_scores(const Objective* objective) noexcept nogil:
    return objective.loss >= POISSON


cdef inline Pair pointwise(const Objective* objective, vec x, vec y, vec level) noexcept nogil:
    cdef vec error = x - y, slope
    if objective.loss == MSE:
        return Pair(error * error, error + error)
    if objective.loss == MAE:
        return Pair(magnitude(error), only(~equal(x, y), flip(splat(1), sign_bit(error))))
    if objective.loss == HUBER:
        slope = at_most(splat(objective.delta), at_least(splat(-objective.delta), error))
        return Pair(slope * (error - slope * 0.5), slope)
    if objective.loss == QUANTILE:
        slope = only(less(y, x), splat(1)) - level
        return Pair(slope * error, only(~equal(x, y), slope))
    if objective.loss == POISSON:
        return Pair(exp(x) - y * x, exp(x) - y)
    if objective.loss == BINARY_CROSS_ENTROPY:
        # softplus(x) − y·x, in a form where nothing large cancels.
        return Pair(
            softplus(-magnitude(x)).value + (at_least(splat(0), x) - y * x), sigmoid(x).value - y)
    return Pair(splat(0), y)


cdef inline void widen_targets(
    const Objective* objective, Matrix targets, intp outputs
) noexcept nogil:
    """Make one target per output from labels or a single column, and smooth them."""
    cdef bint are_labels = objective.loss == CROSS_ENTROPY
    if targets.columns < outputs:
        for i in range(targets.rows):
            given = splat(row(targets, i)[0])
            for j from 0 <= j < outputs by LANES:
                one_hot = only(equal(lane_numbers() + splat(j), given), splat(1))
                store(row(targets, i) + j, one_hot if are_labels else given)
    if objective.smoothing:
        kept = splat(1 - objective.smoothing)
        spread = splat(objective.smoothing / (outputs if are_labels else 2))
        for i in range(targets.rows):
            for j from 0 <= j < outputs by LANES:
                smooth = load(row(targets, i) + j) * kept + spread
                store(row(targets, i) + j, only(live_lanes(j, outputs), smooth))


cdef inline void measure_loss(
    const Objective* objective, Matrix outputs, Matrix slopes, Matrix targets, bint after_softmax,
    const real* factors, double* losses,
) noexcept nogil:
    """Write each row's loss, and turn its slopes into its gradient times its factor."""
    cdef intp columns = outputs.columns
    widen_targets(objective, targets, columns)
    if objective.loss == CROSS_ENTROPY:
        cross_entropy(outputs, slopes, targets, factors, losses)
        return
    if columns == 1 and not after_softmax:
        measure_column(objective, outputs, slopes, targets, factors, losses)
        return
    for i in range(outputs.rows):
        sums, gradient = splat(0), row(slopes, i)
        for j from 0 <= j < columns by LANES:
            level = load(objective.quantiles + j) if objective.quantiles else splat(0)
            x, y = load(row(outputs, i) + j), load(row(targets, i) + j)
            point = pointwise(objective, x, y, level)
            point = weighted(objective, point, splat(factors[i]), load(gradient + j))
            sums += only(live_lanes(j, columns), point.value)
            store(gradient + j, only(live_lanes(j, columns), point.slope))
        losses[i] = total(sums)
        if after_softmax:
            through_softmax(row(outputs, i), gradient, columns)


cdef inline Pair weighted(
    const Objective* objective, Pair point, vec factor, vec slope
) noexcept nogil:
    """The loss, and its gradient before the activation that has this slope, times a factor."""
    counts = ~equal(factor, splat(0))  # 0 · ∞ must not become NaN
    slope = splat(1) if takes_raw_scores(objective) else slope
    return Pair(only(counts, point.value), only(counts, point.slope * factor * slope))


cdef inline void measure_column(
    const Objective* objective, Matrix outputs, Matrix slopes, Matrix targets, const real* factors,
    double* losses,
) noexcept nogil:
    """A single output would leave most lanes idle, so here each lane has a row."""
    level = splat(objective.quantiles[0] if objective.quantiles else 0)
    shares = Matrix(<real*>factors, outputs.rows, 1, 1)
    cdef real values[LANES]
    cdef real gradient[LANES]
    for top from 0 <= top < outputs.rows by LANES:
        point = pointwise(objective, load_column(outputs, top), load_column(targets, top), level)
        point = weighted(objective, point, load_column(shares, top), load_column(slopes, top))
        store(values, point.value)
        store(gradient, point.slope)
        for i in range(min(<intp>LANES, outputs.rows - top)):
            losses[top + i] = values[i]
            store(row(slopes, top + i), only(live_lanes(0, 1), splat(gradient[i])))


cdef inline void cross_entropy(
    Matrix scores, Matrix gradient, Matrix targets, const real* factors, double* losses
) noexcept nogil:
    """Σ y · (log Σ eᵃ − a), in short loops whose rows the processor can overlap."""
    cdef intp columns = scores.columns
    cdef real masses[BLOCK_ROWS]
    cdef real sums[BLOCK_ROWS + LANES]
    subtract_largest(scores)
    for i in range(scores.rows):
        mass, matched = splat(0), splat(0)
        for j from 0 <= j < columns by LANES:
            mass += load(row(targets, i) + j)
            matched += load(row(targets, i) + j) * load(row(scores, i) + j)
        masses[i], losses[i] = total(mass), -total(matched)
    activate(EXP, &scores, NULL, NULL)
    store(sums + scores.rows, splat(1))
    for i in range(scores.rows):
        whole = live_total(row(scores, i), columns)
        sums[i], share = lane(whole, 0), splat(masses[i]) / whole
        for j from 0 <= j < columns by LANES:
            error = load(row(scores, i) + j) * share - load(row(targets, i) + j)
            store(row(gradient, i) + j, only(live_lanes(j, columns), error * splat(factors[i])))
    for i from 0 <= i < scores.rows by LANES:
        store(sums + i, log(load(sums + i)))
    for i in range(scores.rows):
        losses[i] += masses[i] * sums[i]
