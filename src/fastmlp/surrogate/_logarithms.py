"""Chooses which inputs and outputs to take logarithms of, by how well a quadratic then fits.

The score is the likelihood of the raw outputs under leave-one-out residuals (Box and Cox, 1964).
"""

import numpy as np
from scipy import linalg
from scipy.linalg.blas import dgemm

from fastmlp._core.records import Array

from ._units import Units

_MOST_ROWS, _MOST_TERMS, _MOST_SWITCHES = 600, 150, 24
# In the logarithm of the error: how much better a logarithm must fit to be taken.
_INPUT_MARGIN, _OUTPUT_MARGIN = 0.05, 0.15
_MOST_DOUBT = 0.3  # the error that a network may be expected to leave in an output's logarithm


def choose_units(
    X: Array, y: Array, together: bool, rng: np.random.Generator
) -> tuple[Units, Units]:
    """`together` gives logarithms to all the outputs or to none."""
    inputs = Units.linear(X), Units.logarithmic(X, are_outputs=False)
    outputs = Units.linear(y), Units.logarithmic(y, are_outputs=True)
    varies, matters = inputs[0].rates != 0, outputs[0].rates != 0
    if not (varies.any() and matters.any()):
        return inputs[0], outputs[0]
    rows = rng.choice(len(X), min(len(X), _MOST_ROWS), replace=False)
    plain, bent = (units.encode(X[rows]) for units in inputs)
    targets = np.hstack([units.encode(y[rows])[:, matters] for units in outputs])
    widths = np.array([np.log(abs(units.widths(y[rows])[:, matters])).mean(0) for units in outputs])
    widths[1] += _OUTPUT_MARGIN

    def standard_errors(switched: Array) -> Array:
        """Of each output as it is, and of its logarithm."""
        return _log_errors(np.where(switched, bent, plain)[:, varies], targets).reshape(2, -1)

    def in_raw_units(errors: Array) -> Array:
        found = errors + widths
        return np.asarray(found.mean(axis=1, keepdims=True) if together else found)

    # Inputs that are spread over decades need theirs, whatever a quadratic makes of it.
    needed = varies & (_tail_weight(plain) > 3 * _tail_weight(bent))
    has_one_sign = (X > 0).all(axis=0) | (X < 0).all(axis=0)
    free = np.flatnonzero(varies & has_one_sign & ~needed)

    def cost(switched: Array) -> float:
        errors = in_raw_units(standard_errors(switched))
        return float(errors.min(axis=0).mean() + _INPUT_MARGIN * switched.any())

    # A power law shows only once all its factors are switched, so that is the other start.
    best = min([needed, needed | (varies & has_one_sign)], key=cost)
    least = cost(best)
    for column in free[:_MOST_SWITCHES]:
        trial = best ^ (np.arange(len(best)) == column)
        if (found := cost(trial)) < least - (_INPUT_MARGIN if trial[column] else -0.01):
            best, least = trial, found
    errors, logged = standard_errors(best), np.zeros(len(matters), bool)
    logged[matters] = in_raw_units(errors).argmin(axis=0)
    # An error in a logarithm comes back as a factor, which from few runs could be thousands.
    misses = np.exp(errors[1])
    doubts = misses * outputs[1].deviations[matters] * np.sqrt(min(len(misses), 32) / len(X))
    logged[matters] &= doubts < _MOST_DOUBT
    return inputs[0].where(best, inputs[1]), outputs[0].where(logged, outputs[1])


def _tail_weight(z: Array) -> Array:
    """The range of standardised columns over that of their middle half."""
    low, high = np.quantile(z, [0.25, 0.75], axis=0)
    return np.asarray(np.ptp(z, axis=0) / np.maximum(high - low, 1e-9))


def _log_errors(z: Array, targets: Array) -> Array:
    """By the richest polynomial of up to second degree that the rows can bear."""
    rows, columns = z.shape
    room = min(rows // 3, _MOST_TERMS)
    terms = [np.ones((rows, 1)), z[:, :room]]
    if columns * (columns + 3) // 2 <= room:
        first, second = np.triu_indices(columns)
        terms.append(z[:, first] * z[:, second])
    elif 2 * columns <= room:
        terms.append(z * z)
    basis = linalg.qr(np.hstack(terms), mode="economic", check_finite=False)[0]
    residuals = targets - dgemm(1, basis, dgemm(1, basis, targets, trans_a=True))
    residuals /= np.maximum(1 - np.square(basis).sum(axis=1, keepdims=True), 1e-3)
    return np.asarray(np.log(np.square(residuals).mean(axis=0) + 1e-20) / 2)
