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
    """A loss that is the mean over outputs of a function of each output ŷ and its target y.

    Examples:
        >>> isinstance(fm.Huber(), fm.losses.Loss)
        True
    """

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
    """The squared error, named "mse". It is least at the mean (Legendre, 1805).

        (ŷ − y)²

    Examples:
        >>> net = fm.MLP.from_weights([[[1.0]]], [[0.0]])
        >>> round(net.loss_and_gradients([[3]], [1], loss="mse")[0], 3)
        4.0
    """

    name = "mse"


@dataclass(frozen=True)
class MAE(Loss):
    """The absolute error, named "mae". It is least at the median (Laplace, 1774).

        |ŷ − y|

    Examples:
        >>> net = fm.MLP.from_weights([[[1.0]]], [[0.0]])
        >>> round(net.loss_and_gradients([[3]], [1], loss="mae")[0], 3)
        2.0
    """

    name = "mae"


@dataclass(frozen=True)
class Huber(Loss):
    """Squared for small errors e = |ŷ − y| and absolute for large ones, named "huber".

        ½e² up to e = δ, and δ(e − ½δ) beyond

    Huber, "Robust Estimation of a Location Parameter", 1964.

    Args:
        delta: δ.

    Examples:
        >>> net = fm.MLP.from_weights([[[1.0]]], [[0.0]])
        >>> round(net.loss_and_gradients([[3]], [1], loss=fm.Huber(delta=1))[0], 3)
        1.5
    """

    name = "huber"
    delta: float = 1.0

    def __post_init__(self) -> None:
        settings.positive("delta", self.delta)

    def objective(self, outputs: int) -> Objective:
        return Objective(self.name, 1 / outputs, delta=self.delta)


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss, named "quantile". It is least when ŷ is the τ-quantile of y.

        max(τ(y − ŷ), (1 − τ)(ŷ − y))

    Koenker and Bassett, "Regression Quantiles", 1978.

    Args:
        quantiles: τ for each output, or one for all. With several, y may be a single column.

    Examples:
        >>> net = fm.MLP.from_weights([[[1.0]]], [[0.0]])
        >>> round(net.loss_and_gradients([[3]], [1], loss=fm.Quantile(0.9))[0], 3)
        0.2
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
    """The negative log-likelihood of a count, less a constant, named "poisson". It needs exp.

        ŷ − y·log ŷ

    Nelder and Wedderburn, "Generalized Linear Models", 1972.

    Examples:
        >>> net = fm.MLP.from_weights([[[0.0]]], [[0.0]], output="exp")
        >>> round(net.loss_and_gradients([[3]], [2], loss="poisson")[0], 3)
        1.0
    """

    name = "poisson"
    output = "exp"
    bounds = Bounds(0, np.inf, False, "a count of 0 or more")


@dataclass(frozen=True)
class BinaryCrossEntropy(Loss):
    """The log loss of each sigmoid output, named "binary_cross_entropy".

        −y·log ŷ − (1 − y)·log(1 − ŷ)

    Cox, "The Regression Analysis of Binary Sequences", 1958.

    Args:
        label_smoothing: Moves y that share of the way to ½.

    Examples:
        >>> net = fm.MLP.from_weights([[[0.0]]], [[0.0]], output="sigmoid")
        >>> round(net.loss_and_gradients([[3]], [1], loss=fm.BinaryCrossEntropy())[0], 3)
        0.693
    """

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
    """The log loss of a softmax, for class indices or rows of probabilities; "cross_entropy".

        −Σ y·log ŷ over the classes

    Bridle, "Probabilistic Interpretation of Feedforward Classification Network Outputs", 1990.

    Args:
        label_smoothing: Moves y that share of the way to uniform (Szegedy et al., 2016).

    Examples:
        >>> net = fm.MLP.from_weights([[[0.0, 0.0, 0.0]]], [[0.0, 0.0, 0.0]], output="softmax")
        >>> round(net.loss_and_gradients([[3]], [2], loss=fm.CrossEntropy())[0], 3)
        1.099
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
