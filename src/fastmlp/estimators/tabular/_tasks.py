"""What differs between classes and numbers: targets, loss, calibration and predictions."""

import reprlib
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy.optimize import minimize_scalar

from fastmlp._core.records import Array, Objective
from fastmlp.losses import MSE, CrossEntropy, Quantile

_LABEL_SMOOTHING = 0.01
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
        known = np.isin(labels, self.classes)
        if not known.all():
            raise ValueError(
                f"y has the label {labels[~known].tolist()[0]!r}, which no training row has. "
                f"The classes are {reprlib.repr(self.classes.tolist())}."
            )
        return np.searchsorted(self.classes, labels)

    def encode(self, labels: Array) -> Array:
        return self.codes(labels)[:, None].astype(np.float32)

    def can_hold_out(self, targets: Array) -> Array:
        """Which rows training can spare: all but the only examples of their classes."""
        codes = targets[:, 0].astype(np.intp)
        return np.asarray(np.bincount(codes)[codes] > 1)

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
    activation: ClassVar[str] = "identity"

    @classmethod
    def learn(cls, y: Array, quantiles: list[float]) -> Self:
        columns = y.reshape(len(y), -1)
        lows, highs = columns.min(axis=0), columns.max(axis=0)
        # Measured within the range, where squares neither overflow nor vanish.
        ranges = np.where(lows < highs, highs - lows, 1)
        within = (columns - lows) / ranges
        means = lows + ranges * within.mean(axis=0)
        deviations = np.where(lows < highs, ranges * within.std(axis=0), 1)
        return cls(
            means.tolist(),
            deviations.tolist(),
            lows.tolist(),
            highs.tolist(),
            quantiles,
            y.ndim == 1,
        )

    @property
    def levels(self) -> list[float]:
        """The quantiles that are learned, ascending. The median serves as the point prediction."""
        return sorted({*self.quantiles, 0.5}) if self.quantiles else []

    @property
    def outputs(self) -> int:
        return len(self.means) * self._outputs_per_target

    @property
    def objective(self) -> Objective:
        loss = Quantile(self.levels * len(self.means)) if self.quantiles else MSE()
        return loss.objective(self.outputs)

    def encode(self, y: Array) -> Array:
        columns = y.reshape(len(y), -1)
        if columns.shape[1] != len(self.means):
            raise ValueError(f"y has {columns.shape[1]} targets instead of {len(self.means)}.")
        standard = ((columns - self.means) / self.deviations).astype(np.float32)
        return np.repeat(standard, self._outputs_per_target, axis=1)

    def can_hold_out(self, targets: Array) -> Array:
        return np.full(len(targets), len(targets) > 1)

    def calibrate(self, scores: Array, targets: Array, weights: Array | None) -> Calibration:
        """Shift each quantile until the right share of held-out targets lies below it."""
        errors = targets.astype(np.float64) - scores
        if not self.quantiles:
            return Calibration(float(np.average(np.square(errors).mean(axis=1), weights=weights)))
        levels = np.tile(self.levels, len(self.means))
        shift = _column_quantiles(errors, levels, weights)
        errors -= shift
        pinball = np.maximum(levels * errors, (levels - 1) * errors).mean(axis=1)
        return Calibration(float(np.average(pinball, weights=weights)), shift=shift)

    def decode(self, outputs: Array) -> Array:
        """Values of shape (rows, targets, levels or 1), sorted so that quantiles never cross."""
        standard = np.sort(outputs.reshape(len(outputs), len(self.means), self._outputs_per_target))
        statistics = np.array([self.means, self.deviations, self.lows, self.highs])
        means, deviations, lows, highs = statistics[:, :, None]
        return np.asarray((means + deviations * standard).clip(lows, highs))

    @property
    def _outputs_per_target(self) -> int:
        return len(self.levels) or 1


Task = Classification | Regression


def _column_quantiles(values: Array, levels: Array, weights: Array | None) -> Array:
    order = values.argsort(axis=0)
    mass = np.cumsum(np.ones(values.shape) if weights is None else weights[order], axis=0)
    ranks = (mass < levels * mass[-1]).sum(axis=0)
    columns = np.arange(len(levels))
    return np.asarray(values[order[ranks, columns], columns])
