"""Where a number's curve may bend, and which of its exact values mean something of their own."""

import numpy as np

from fastmlp._core.records import Array

from ._levels import MAX_LEVELS
from ._rounding import coarsen

# A curve has room for a knot at each of fewer values.
_FEWEST_EXACT_VALUES = 32


def choose_knots(values: Array, counts: Array, intervals: int) -> Array:
    """Quantiles of the distinct values, with common ones damped to leave the rest some."""
    if len(values) <= intervals + 1:
        return values
    mass = np.sqrt(counts).cumsum()
    return np.unique(values[mass.searchsorted(np.linspace(mass[0], mass[-1], intervals + 1))])


def coarse_knots(knots: Array) -> list[float]:
    """Each moved by a small part of the way to its nearer neighbour."""
    gaps = np.diff(knots, prepend=-np.inf, append=np.inf)
    return list(map(coarsen, knots.tolist(), (np.minimum(gaps[:-1], gaps[1:]) / 30).tolist()))


def exact_values(column: Array, values: Array, counts: Array, signals: Array) -> list[float]:
    """The repeated values between two guards, if the target jumps between them. Otherwise none.

    Shop numbers are like that, and so are amounts that stand for a tariff or a tax rule.
    """
    repeated = np.flatnonzero(counts > 1)
    if len(repeated) < _FEWEST_EXACT_VALUES or 2 * counts[repeated].sum() < counts.sum():
        return []
    kept = np.sort(repeated[np.argsort(-counts[repeated], kind="stable")[:MAX_LEVELS]])
    value_of_row, rows = values.searchsorted(column), counts[kept]
    means = np.array([np.bincount(value_of_row, signal)[kept] / rows for signal in signals.T])
    # How far each mean lies from its neighbours', over how far chance alone would put it.
    by_chance = signals.var(axis=0).sum() * np.convolve(1 / rows, [1, 4, 1], "valid")
    jumps = np.square(np.diff(means, 2)).sum(axis=0)
    if jumps @ (1 / by_chance.clip(1e-30)) < len(jumps) * (1.5 + 8 / np.sqrt(len(jumps))):
        return []
    return coarse_knots(np.pad(values[kept], 1, "reflect", reflect_type="odd"))
