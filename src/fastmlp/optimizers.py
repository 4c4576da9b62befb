"""Optimizers: immutable settings for PyTorch's update rules. The moments live with the network.

Below, w is a parameter, g its gradient and t the number of the step.
"""

import sys
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from fastmlp._checks.settings import count, number, positive
from fastmlp._core.records import Rule
from fastmlp.schedules import Schedule

__all__ = ["BFGS", "LBFGS", "SGD", "SOAP", "Adam", "AdamW", "Optimizer", "RMSprop"]

_SMALLEST_EPS = 1e-30  # any less could round to 0 in float32, and 0 / 0 is NaN


@dataclass(frozen=True)
class Optimizer:
    """What the mini-batch optimizers share.

    Attributes:
        lr: The learning rate, or a function of progress; see `fastmlp.schedules`.
        weight_decay: Adds weight_decay · w to g, for weights and biases alike.
        clip_norm: First scales the whole gradient down to at most this Euclidean norm.
    """

    lr: float | Schedule = 1e-3
    _: KW_ONLY
    weight_decay: float = 0.0
    clip_norm: float | None = None
    rule: Rule = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        raise TypeError(
            f"{type(self).__name__} has no compiled update rule; use SGD, Adam, AdamW, RMSprop or "
            "SOAP. For a rule of your own, apply MLP.loss_and_gradients to MLP.weights"
        )

    def _set_rule(self, method: str, **settings: Any) -> None:
        if not callable(self.lr):
            object.__setattr__(self, "lr", number("lr", self.lr))
        decay = number("weight_decay", self.weight_decay)
        clip = 0.0 if self.clip_norm is None else positive("clip_norm", self.clip_norm)
        rule = Rule(method, weight_decay=decay, clip_norm=clip, **settings)
        object.__setattr__(self, "rule", rule)


@dataclass(frozen=True)
class SGD(Optimizer):
    """m ← momentum·m + g, then w ← w − lr·m; with `nesterov`, w ← w − lr·(g + momentum·m).

    Sutskever et al., "On the importance of initialization and momentum in deep learning", 2013.
    """

    lr: float | Schedule = 1e-2
    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        momentum = number("momentum", self.momentum, below=1)
        if self.nesterov and not momentum:
            raise ValueError("nesterov needs a momentum above 0")
        method = "nesterov" if self.nesterov else "momentum" if momentum else "plain"
        self._set_rule(method, beta1=momentum)


@dataclass(frozen=True)
class Adam(Optimizer):
    """m ← β₁m + (1 − β₁)g and v ← β₂v + (1 − β₂)g², then w ← w − lr·m̂ / (√v̂ + eps).

    m̂ = m / (1 − β₁ᵗ) and v̂ = v / (1 − β₂ᵗ). Kingma and Ba, "Adam", 2015.
    """

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def __post_init__(self) -> None:
        self._set_rule("adam", **_moment_settings(self), decoupled=isinstance(self, AdamW))


def _moment_settings(optimizer: "Adam | SOAP") -> dict[str, float]:
    betas = optimizer.betas
    if not hasattr(betas, "__len__") or len(betas) != 2:
        raise ValueError(f"betas must be two numbers, not {betas!r}")
    first, second = (number("each of betas", beta, below=1) for beta in betas)
    object.__setattr__(optimizer, "betas", (first, second))
    return {"beta1": first, "beta2": second, "eps": number("eps", optimizer.eps, _SMALLEST_EPS)}


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam whose decay bypasses the moments: w ← (1 − lr·weight_decay)·w before each update.

    Loshchilov and Hutter, "Decoupled Weight Decay Regularization", 2019.
    """

    weight_decay: float = field(default=0.01, kw_only=True)


@dataclass(frozen=True)
class RMSprop(Optimizer):
    """v ← α·v + (1 − α)g² and m ← momentum·m + g / (√v + eps), then w ← w − lr·m.

    Tieleman and Hinton, lecture 6.5 of "Neural Networks for Machine Learning", 2012.
    """

    lr: float | Schedule = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    momentum: float = 0.0

    def __post_init__(self) -> None:
        self._set_rule(
            "rmsprop",
            beta1=number("momentum", self.momentum, below=1),
            beta2=number("alpha", self.alpha, below=1),
            eps=number("eps", self.eps, _SMALLEST_EPS),
        )


@dataclass(frozen=True)
class SOAP(Optimizer):
    """AdamW in the eigenbases of each layer's gradient covariances. It needs far fewer steps.

    With G a layer's gradient, the biases as its last row, L ← β₂L + G·Gᵀ and R ← β₂R + Gᵀ·G have
    the eigenvectors P and Q. Adam's moments follow Pᵀ·G·Q, and its direction N gives the update
    W ← W − lr·P·N·Qᵀ. The first step, which finds P and Q, is Adam's. A side of a layer with more
    than 512 units is not rotated. Vyas et al., "SOAP: Improving and Stabilizing Shampoo using
    Adam", 2024.

    Attributes:
        refresh: The steps between renewals of P and Q, each by one power iteration.
        weight_decay: As in `AdamW`.
    """

    lr: float | Schedule = 3e-3
    betas: tuple[float, float] = (0.95, 0.99)
    eps: float = 1e-8
    refresh: int = 10

    def __post_init__(self) -> None:
        refresh = min(count("refresh", self.refresh), sys.maxsize)
        moments = _moment_settings(self)
        self._set_rule("soap", **moments, decoupled=True, textbook=True, refresh=refresh)


@dataclass(frozen=True)
class BFGS:
    """Self-scaled BFGS on the whole data set; `epochs` counts its iterations. Best in float64.

    It reaches the lowest errors on smooth functions, with networks of up to a few thousand
    parameters. Its estimate H of the inverse Hessian is a dense matrix, from which later calls go
    on. After a step s that changes the gradient by y, H is divided by min(1, sᵀy / sᵀH⁻¹s), and
    then H ← (I − syᵀ/sᵀy)·H·(I − ysᵀ/sᵀy) + ssᵀ/sᵀy. Al-Baali, "Global and superlinear convergence
    of a restricted class of self-scaling methods", 1998.

    Attributes:
        tolerance: Stop once no component of the gradient is larger.
        weight_decay: Adds ½ · weight_decay · w² to the loss.
    """

    tolerance: float = 1e-10
    _: KW_ONLY
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        number("tolerance", self.tolerance)
        number("weight_decay", self.weight_decay)


@dataclass(frozen=True)
class LBFGS:
    """SciPy's L-BFGS-B on the whole data set; `epochs` counts its iterations. Best in float64.

    A line search sets the step, so there is no rate and nothing to clip.

    Attributes:
        memory: How many past steps approximate the curvature.
        tolerance: Stop once no component of the gradient is larger.
        weight_decay: Adds ½ · weight_decay · w² to the loss.
    """

    memory: int = 10
    tolerance: float = 1e-7
    _: KW_ONLY
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        count("memory", self.memory)
        number("tolerance", self.tolerance)
        number("weight_decay", self.weight_decay)

    def scipy_options(self, iterations: int) -> dict[str, float]:
        return {
            "maxiter": iterations,
            "maxcor": self.memory,
            "gtol": self.tolerance,
            # SciPy's other reasons to stop do not suit a loss whose scale is the user's.
            "ftol": 0,
            "maxfun": sys.maxsize,
        }
