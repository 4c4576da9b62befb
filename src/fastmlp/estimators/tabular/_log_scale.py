"""Lets a network learn skewed targets by their logarithms, and still answer in the task's units."""

from typing import NamedTuple, Self

import numpy as np

from fastmlp._core.description import CURVES, Description, transform
from fastmlp._core.records import Array

from ._rounding import coarsen
from ._tasks import Regression, Task

_MOST_SAMPLES = 20_000
_LEAST_SKEW = 0.1


class LogScale(NamedTuple):
    """z = (log(y + offset) − centre) / spread, for the columns of the targets that are `skewed`."""

    task: Regression
    skewed: Array
    offsets: Array
    centres: Array
    spreads: Array

    @classmethod
    def learn(cls, task: Task, y: Array) -> Self | None:
        """None if no target is more symmetric by its logarithm."""
        if not isinstance(task, Regression) or task.loss == "poisson":
            return None
        found = np.array([_statistics(column) for column in y.reshape(len(y), -1).T])
        offsets, centres, spreads = found.repeat(task.outputs // len(found), axis=0).T
        return cls(task, offsets > 0, offsets, centres, spreads) if offsets.any() else None

    def encode(self, y: Array) -> Array:
        targets, at = self.task.encode(y), self.skewed
        columns = y.reshape(len(y), -1).repeat(len(at) // len(self.task.means), axis=1)
        logs = np.log(columns[:, at].clip(0) + self.offsets[at])
        targets[:, at] = (logs - self.centres[at]) / self.spreads[at]
        return targets

    def for_means(self, scores: Array, targets: Array, weights: Array | None) -> Array:
        """The shift after which the scores give the right total, and not a geometric mean."""
        predicted, actual = (
            np.average(np.exp(z * self.spreads * self.skewed), axis=0, weights=weights)
            for z in (scores.clip(targets.min(axis=0), targets.max(axis=0)), targets)
        )
        return np.asarray(np.log(actual / predicted) / self.spreads)

    def back(self) -> Description:
        """The stage from these units to those of `Regression.encode`."""
        repeats = len(self.skewed) // len(self.task.means)
        means, deviations = np.repeat([self.task.means, self.task.deviations], repeats, axis=1)
        bent = np.array([
            np.full(len(means), CURVES.index("exp")), np.zeros(len(means)), self.spreads,
            np.exp(self.centres) / deviations, -(self.offsets + means) / deviations,
        ])  # fmt: skip
        straight = np.array([[CURVES.index("line"), 0, 1, 1, 0]]).T
        constants = np.where(self.skewed, bent, straight).astype(np.float32)
        return Description([transform(len(means))], list(constants))


def _statistics(y: Array) -> tuple[float, float, float]:
    """The offset, the centre and the spread. The offset is 0 if the target should stay as it is."""
    sample = y[:: len(y) // _MOST_SAMPLES + 1]
    if y.min() < 0 or not sample.any():
        return 0, 0, 1
    small = float(np.quantile(sample[sample > 0], 0.05)) / 2
    offset = coarsen(small, small / 10)
    logs = np.log(sample + offset)
    if not logs.std() or _skew(sample) < max(abs(_skew(logs)), _LEAST_SKEW):
        return 0, 0, 1
    return offset, float(logs.mean()), float(logs.std())


def _skew(values: Array) -> float:
    """How much further the upper tail reaches than the lower, from −1 to 1. Strays do not count."""
    low, middle, high = np.quantile(values, [0.02, 0.5, 0.98])
    return float((high + low - 2 * middle) / (high - low)) if high > low else 0.0
