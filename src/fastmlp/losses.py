"""Losses, each averaged over rows. Those without settings are chosen by name alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastmlp._checks import arrays, settings
from fastmlp._checks.arrays import Bounds, DType
from fastmlp._core.records import Array, Objective

__all__ = [
    "MAE",
    "MSE",
    "BinaryCrossEntropy",
    "CrossEntropy",
    "Huber",
    "Loss",
    "Poisson",
    "Quantile",
]

_PROBABILITY = Bounds(0, 1, False, "a label or probability between 0 and 1")


@dataclass(frozen=True)
class Loss:
    """A loss that is the mean over outputs of a function of each output ŷ and its target y."""

    name: ClassVar[str]
    output: ClassVar[str | None] = None
    """The output activation that the loss includes, and so requires."""
    bounds: ClassVar[Bounds | None] = None

    def objective(self, outputs: int) -> Objective:
        return Objective(self.name, 1 / outputs)

    def target_widths(self, outputs: int) -> tuple[int, ...]:
        return (outputs,)

    def targets(self, y: Any, rows: int, outputs: int, dtype: DType, threads: int | None) -> Array:
        """Check y, and return it as a matrix."""
        y = arrays.targets("y", y, rows, self.target_widths(outputs))
        return arrays.finite("y", y, dtype, threads, self.bounds)


@dataclass(frozen=True)
class MSE(Loss):
    """(ŷ − y)²."""

    name = "mse"


@dataclass(frozen=True)
class MAE(Loss):
    """|ŷ − y|."""

    name = "mae"


@dataclass(frozen=True)
class Huber(Loss):
    """½e² where the error e = |ŷ − y| is below `delta`, and δ(e − ½δ) beyond (Huber, 1964)."""

    name = "huber"
    delta: float = 1.0

    def __post_init__(self) -> None:
        settings.positive("delta", self.delta)

    def objective(self, outputs: int) -> Objective:
        return Objective(self.name, 1 / outputs, delta=self.delta)


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss max(τ(y − ŷ), (1 − τ)(ŷ − y)), least when ŷ is the τ-quantile of y.

    Give one quantile for every output, or one for all. y is one column, or one for each output:

        MLP([8, 64, 3]).fit(X, y, loss=Quantile([0.05, 0.5, 0.95]))
    """

    name = "quantile"
    quantiles: float | Sequence[float] = 0.5

    def __post_init__(self) -> None:
        levels = np.ravel(self.quantiles).tolist()
        checked = tuple(settings.positive("a quantile", level, below=1) for level in levels)
        object.__setattr__(self, "quantiles", checked)

    def objective(self, outputs: int) -> Objective:
        levels = tuple(np.ravel(self.quantiles))
        if len(levels) not in (1, outputs):
            raise ValueError(f"there are {len(levels)} quantiles for {outputs} outputs")
        return Objective(self.name, 1 / outputs, quantiles=levels)

    def target_widths(self, outputs: int) -> tuple[int, ...]:
        return (1, outputs) if np.size(self.quantiles) > 1 else (outputs,)


@dataclass(frozen=True)
class Poisson(Loss):
    """ŷ − y·log ŷ: the negative log-likelihood of a count, less a constant."""

    name = "poisson"
    output = "exp"
    bounds = Bounds(0, np.inf, False, "a count of 0 or more")


@dataclass(frozen=True)
class BinaryCrossEntropy(Loss):
    """−y·log ŷ − (1 − y)·log(1 − ŷ). `label_smoothing` moves y that share of the way to ½."""

    name = "binary_cross_entropy"
    output = "sigmoid"
    bounds = _PROBABILITY
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        settings.number("label_smoothing", self.label_smoothing, below=1)

    def objective(self, outputs: int) -> Objective:
        return Objective(self.name, 1 / outputs, smoothing=self.label_smoothing)


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """−Σ y·log ŷ over the classes, for class indices or rows of probabilities.

    `label_smoothing` moves y that share of the way to uniform (Szegedy et al., 2016).
    """

    name = "cross_entropy"
    output = "softmax"
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        settings.number("label_smoothing", self.label_smoothing, below=1)

    def objective(self, outputs: int) -> Objective:
        return Objective(self.name, 1.0, smoothing=self.label_smoothing)

    def targets(self, y: Any, rows: int, outputs: int, dtype: DType, threads: int | None) -> Array:
        y = arrays.targets("y", y, rows, (1, outputs))
        if y.shape[1] == 1:
            labels = Bounds(0, outputs - 1, True, f"a whole class label from 0 to {outputs - 1}")
            return arrays.finite("y", y, dtype, threads, labels)
        return arrays.probabilities(arrays.finite("y", y, dtype, threads, _PROBABILITY))


_KINDS = tuple(Loss.__subclasses__())
_BY_NAME = {kind.name: kind() for kind in _KINDS}
_BY_OUTPUT = {loss.output: loss for loss in _BY_NAME.values() if loss.output}


def resolve(loss: Loss | str | None, output: str) -> Loss:
    """The loss asked for, or the default for an output activation."""
    if loss is None:
        return _BY_OUTPUT.get(output) or _BY_NAME["mse"]
    if not isinstance(loss, Loss):
        loss = _BY_NAME[settings.choice("loss", loss, _BY_NAME)]
    elif not isinstance(loss, _KINDS):
        raise TypeError(
            f"{type(loss).__name__} is not one of the compiled losses, which are "
            f"{', '.join(_BY_NAME)}. For a loss of your own, give its derivative to MLP.backward"
        )
    if loss.output and loss.output != output:
        raise ValueError(f"the {loss.name} loss needs output={loss.output!r}, not {output!r}")
    return loss
