"""What differs between classes and numbers: targets, loss, calibration and predictions."""

from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy.linalg import helmert
from scipy.optimize import minimize_scalar
from scipy.special import softmax, xlogy

from fastmlp._checks.labels import positions
from fastmlp._core.records import Array, Objective
from fastmlp.losses import MSE, CrossEntropy, Poisson, Quantile

from ._rounding import coarsen

LOSSES = ("squared_error", "absolute_error", "poisson")

_LABEL_SMOOTHING = 0.01
_MOST_SIGNALS = 16
_INVERSE_TEMPERATURES = (0.3, 2.5)


class Calibration(NamedTuple):
    """The correction factor · score + shift of raw scores, and the held-out loss after it."""

    loss: float
    factor: float = 1.0
    shift: float | Array = 0.0


@dataclass(frozen=True)
class Classification:
    """``classes`` holds the distinct labels, sorted."""

    classes: Array
    activation: ClassVar[str] = "softmax"

    @property
    def outputs(self) -> int:
        return max(len(self.classes), 2)  # The least for a softmax.

    @property
    def objective(self) -> Objective:
        return CrossEntropy(_LABEL_SMOOTHING).objective(self.outputs)

    def codes(self, labels: Array) -> Array:
        """Each label's position in ``classes``."""
        return positions(labels, self.classes)

    def encode(self, labels: Array) -> Array:
        return self.codes(labels)[:, None].astype(np.float32)

    def signals(self, labels: Array) -> Array:
        """A few centred columns that tell the classes apart, against which to judge a feature."""
        if self.outputs > _MOST_SIGNALS:
            points = np.random.default_rng(0).normal(size=(self.outputs, _MOST_SIGNALS))
        else:
            points = helmert(self.outputs).T  # The corners of a simplex.
        signals = points[self.codes(labels)]
        return np.asarray(signals - signals.mean(axis=0))

    def can_hold_out(self, targets: Array, groups: Array) -> Array:
        """Which groups training can spare: all but those that hold the whole of a class."""
        pairs = np.unique(groups * self.outputs + targets[:, 0].astype(np.intp))
        owners, codes = np.divmod(pairs, self.outputs)
        return np.asarray(np.bincount(owners, np.bincount(codes)[codes] == 1) == 0)

    def constant_scores(self, targets: Array, weights: Array | None) -> Array:
        totals = np.bincount(targets[:, 0].astype(np.intp), weights, self.outputs)
        return np.asarray(np.log(totals + 1e-9), np.float32)

    def calibrate(self, scores: Array, targets: Array, weights: Array | None) -> Calibration:
        """Temperature scaling."""
        by_class = np.array(scores.T, order="C")  # NumPy is slow to reduce short rows.
        by_class -= by_class.max(axis=0)
        of_truth = by_class[targets[:, 0].astype(np.intp), np.arange(len(targets))]

        def log_loss(factor: float) -> float:
            sums = np.exp(float(factor) * by_class).sum(axis=0, dtype=np.float64)
            return float(np.average(np.log(sums) - factor * of_truth, weights=weights))

        best = minimize_scalar(log_loss, bounds=_INVERSE_TEMPERATURES, options={"xatol": 0.02})
        return Calibration(float(best.fun), factor=float(best.x))

    def outcomes(self, scores: Array, targets: Array) -> Array:
        """All of the outputs that `loss_of` needs: the probability of each row's class."""
        return np.take_along_axis(softmax(scores.astype(float), 1), targets.astype(np.intp), 1)

    def loss_of(self, outcomes: Array, targets: Array, weights: Array | None) -> float:
        return float(np.average(-np.log(outcomes[:, 0].clip(1e-15)), weights=weights))

    def decode(self, outputs: Array) -> Array:
        """Probabilities of shape (rows, classes)."""
        if len(self.classes) == 1:
            return np.ones((len(outputs), 1))
        return np.asarray(outputs / outputs.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Regression:
    """Each target's training statistics, and the quantiles asked for, if any."""

    means: list[float]
    deviations: list[float]
    lows: list[float]
    highs: list[float]
    quantiles: list[float]
    flat: bool
    """Whether y was a vector."""
    loss: str
    """Only "absolute_error" goes with quantiles, as it is the loss of the median."""

    @classmethod
    def learn(cls, y: Array, loss: str, quantiles: list[float]) -> Self:
        statistics = [_statistics(column, loss) for column in y.reshape(len(y), -1).T]
        means, deviations, lows, highs = map(list, zip(*statistics, strict=True))
        return cls(means, deviations, lows, highs, quantiles, y.ndim == 1, loss)

    @property
    def activation(self) -> str:
        return "exp" if self.loss == "poisson" else "identity"

    @property
    def levels(self) -> list[float]:
        """The quantiles that are learned, ascending."""
        return sorted({*self.quantiles, 0.5}) if self.loss == "absolute_error" else []

    @property
    def central(self) -> int:
        """Which of a target's values `predict` gives."""
        return self.levels.index(0.5) if self.levels else 0

    @property
    def asked(self) -> list[int]:
        """Where each of `quantiles` is among `levels`."""
        return [self.levels.index(level) for level in self.quantiles]

    @cached_property
    def statistics(self) -> list[Array]:
        return list(np.array([self.means, self.deviations, self.lows, self.highs])[:, :, None])

    @property
    def outputs(self) -> int:
        return len(self.means) * self._outputs_per_target

    @property
    def objective(self) -> Objective:
        if self.levels:
            return Quantile(self.levels * len(self.means)).objective(self.outputs)
        return (Poisson() if self.loss == "poisson" else MSE()).objective(self.outputs)

    def encode(self, y: Array) -> Array:
        columns = y.reshape(len(y), -1)
        if columns.shape[1] != len(self.means):
            raise ValueError(f"y has {columns.shape[1]} targets instead of {len(self.means)}.")
        standard = ((columns - self.means) / self.deviations).clip(-1e6, 1e6).astype(np.float32)
        return np.repeat(standard, self._outputs_per_target, axis=1)

    def signals(self, y: Array) -> Array:
        """The first targets without their extremes, and centred."""
        targets = self.encode(y)[:, :: self._outputs_per_target][:, :_MOST_SIGNALS].astype(float)
        signals = targets.clip(*np.quantile(targets, [0.002, 0.998], axis=0, method="nearest"))
        return np.asarray(signals - signals.mean(axis=0))

    def can_hold_out(self, targets: Array, groups: Array) -> Array:
        return np.full(groups.max() + 1, groups.max() > 0)

    def constant_scores(self, targets: Array, weights: Array | None) -> Array:
        means = np.average(targets, axis=0, weights=weights)
        return np.asarray(np.log(means + 1e-9) if self.loss == "poisson" else means)

    def calibrate(self, scores: Array, targets: Array, weights: Array | None) -> Calibration:
        """Shift each quantile until the right share of held-out targets lies below it."""
        outcomes, shift = self.outcomes(scores, targets), np.zeros(self.outputs)
        if self.levels:
            levels = np.tile(self.levels, len(self.means))
            shift = _column_quantiles(targets - outcomes, levels, weights)
        return Calibration(self.loss_of(outcomes + shift, targets, weights), shift=shift)

    def outcomes(self, scores: Array, targets: Array) -> Array:
        outputs = scores.astype(float)
        return np.exp(outputs.clip(max=80)) if self.loss == "poisson" else outputs.clip(-1e6, 1e6)

    def loss_of(self, outcomes: Array, targets: Array, weights: Array | None) -> float:
        """The mean squared error, pinball loss or half Poisson deviance."""
        errors = targets - outcomes
        if self.loss == "poisson":
            losses = xlogy(targets, targets / outcomes.clip(1e-30)) - errors
        elif self.levels:
            losses = errors * (np.tile(self.levels, len(self.means)) - (errors < 0))
        else:
            losses = np.square(errors)
        return float(np.average(losses.mean(axis=1), weights=weights))

    def decode(self, outputs: Array) -> Array:
        """Values of shape (rows, targets, levels or 1), sorted so that quantiles never cross."""
        standard = outputs.reshape(len(outputs), len(self.means), self._outputs_per_target)
        standard.sort()
        means, deviations, lows, highs = self.statistics
        return np.asarray(np.minimum(np.maximum(means + deviations * standard, lows), highs))

    @property
    def _outputs_per_target(self) -> int:
        return len(self.levels) or 1


Task = Classification | Regression


def _statistics(y: Array, loss: str) -> tuple[float, float, float, float]:
    """A target's centre, its scale, and bounds that lie just within its range."""
    low, high = float(y.min()), float(y.max())
    if low == high:
        return (0.0, low or 1.0, low, high) if loss == "poisson" else (low, 1.0, low, high)
    bulk = y.clip(np.quantile(y, 0.01, method="higher"), np.quantile(y, 0.99, method="lower"))
    if loss != "absolute_error" or len(y) < 4 or bulk.min() == bulk.max():
        bulk = y  # Only quantiles can ignore the extremes.
    # Measured within the range, where squares neither overflow nor vanish.
    least, width = float(bulk.min()), float(np.ptp(bulk))
    within = (bulk - least) / width
    mean, deviation = least + width * float(within.mean()), width * float(within.std())
    median = float(np.median(y))
    low = coarsen(low, (median - low) / 100, ROUND_CEILING)
    high = coarsen(high, (high - median) / 100, ROUND_FLOOR)
    return (0.0, mean, low, high) if loss == "poisson" else (mean, deviation, low, high)


def _column_quantiles(values: Array, levels: Array, weights: Array | None) -> Array:
    order = values.argsort(axis=0)
    mass = np.cumsum(np.ones(values.shape) if weights is None else weights[order], axis=0)
    ranks = (mass < levels * mass[-1]).sum(axis=0)
    columns = np.arange(len(levels))
    return np.asarray(values[order[ranks, columns], columns])
