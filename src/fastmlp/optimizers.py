"""Optimizers: immutable settings. What they remember lives with the network."""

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

    Examples:
        >>> isinstance(fm.Adam(), fm.optimizers.Optimizer)
        True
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
    """Stochastic gradient descent, with classical or Nesterov momentum.

    For a parameter w with the gradient g:

        m ← momentum·m + g
        w ← w − lr·m, or with `nesterov`, w − lr·(g + momentum·m)

    Sutskever et al., "On the importance of initialization and momentum in deep learning", 2013.

    Args:
        lr: The learning rate, or a schedule.
        momentum: From 0 to below 1.
        nesterov: Whether to look ahead along the momentum.
        weight_decay: Adds weight_decay · w to g, for weights and biases alike.
        clip_norm: First scales the whole gradient down to at most this Euclidean norm.

    Examples:
        >>> X = np.linspace(-1, 1, 256)[:, None]
        >>> net = fm.MLP([1, 16, 1], "tanh", dtype="float64", seed=0)
        >>> net.fit(X, X**2, optimizer=fm.SGD(0.05, 0.9), epochs=200).loss[-1] < 1e-3
        True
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
    """Steps along the mean gradient, scaled for each parameter by its root mean square.

    For a parameter w with the gradient g, at step t:

        m ← β₁m + (1 − β₁)g
        v ← β₂v + (1 − β₂)g²
        w ← w − lr·m̂ / (√v̂ + eps), with m̂ = m / (1 − β₁ᵗ) and v̂ = v / (1 − β₂ᵗ)

    Kingma and Ba, "Adam: A Method for Stochastic Optimization", 2015.

    Args:
        lr: The learning rate, or a schedule.
        betas: β₁ and β₂, how slowly the two moments forget.
        eps: Keeps the division finite.
        weight_decay: Adds weight_decay · w to g, for weights and biases alike.
        clip_norm: First scales the whole gradient down to at most this Euclidean norm.

    Examples:
        >>> X = np.linspace(-1, 1, 256)[:, None]
        >>> net = fm.MLP([1, 16, 1], "tanh", dtype="float64", seed=0)
        >>> net.fit(X, X**2, optimizer=fm.Adam(lr=0.01), epochs=200).loss[-1] < 1e-3
        True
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
    """Adam whose decay bypasses the moments. Before each of Adam's updates:

        w ← (1 − lr·weight_decay)·w

    Loshchilov and Hutter, "Decoupled Weight Decay Regularization", 2019.

    Args:
        lr: The learning rate, or a schedule.
        betas: β₁ and β₂, how slowly the two moments forget.
        eps: Keeps the division finite.
        weight_decay: For weights and biases alike.
        clip_norm: First scales the whole gradient down to at most this Euclidean norm.

    Examples:
        >>> X = np.linspace(-1, 1, 256)[:, None]
        >>> net = fm.MLP([1, 16, 1], "tanh", dtype="float64", seed=0)
        >>> net.fit(X, X**2, optimizer=fm.AdamW(lr=0.01), epochs=200).loss[-1] < 1e-3
        True
    """

    weight_decay: float = field(default=0.01, kw_only=True)


@dataclass(frozen=True)
class RMSprop(Optimizer):
    """Gradients divided by their running root mean square.

    For a parameter w with the gradient g:

        v ← α·v + (1 − α)g²
        m ← momentum·m + g / (√v + eps)
        w ← w − lr·m

    Tieleman and Hinton, lecture 6.5 of "Neural Networks for Machine Learning", 2012.

    Args:
        lr: The learning rate, or a schedule.
        alpha: α, how slowly the mean square forgets.
        eps: Keeps the division finite.
        momentum: From 0 to below 1.
        weight_decay: Adds weight_decay · w to g, for weights and biases alike.
        clip_norm: First scales the whole gradient down to at most this Euclidean norm.

    Examples:
        >>> X = np.linspace(-1, 1, 256)[:, None]
        >>> net = fm.MLP([1, 16, 1], "tanh", dtype="float64", seed=0)
        >>> net.fit(X, X**2, optimizer=fm.RMSprop(0.003), epochs=200).loss[-1] < 1e-2
        True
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

    With G the gradient of a layer's weights W, and the biases as their last row:

        L ← β₂L + G·Gᵀ, whose eigenvectors are P
        R ← β₂R + Gᵀ·G, whose eigenvectors are Q
        N = Adam's direction for the gradient Pᵀ·G·Q
        W ← W − lr·P·N·Qᵀ

    The first step, which finds P and Q, is Adam's. A side of a layer with more than 512 units is
    not rotated. Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam", 2024.

    Args:
        lr: The learning rate, or a schedule.
        betas: β₁ and β₂, how slowly the two moments forget.
        eps: Keeps the division finite.
        refresh: The steps between renewals of P and Q, each by one power iteration.
        weight_decay: As for `AdamW`.
        clip_norm: First scales the whole gradient down to at most this Euclidean norm.

    Examples:
        >>> X = np.linspace(-1, 1, 256)[:, None]
        >>> net = fm.MLP([1, 16, 1], "tanh", dtype="float64", seed=0)
        >>> net.fit(X, X**2, optimizer=fm.SOAP(lr=0.01), epochs=200).loss[-1] < 1e-4
        True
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
    parameters; the limit is 20,000. A line search along −H·g finds a step s, which changes the
    gradient g by y. The dense matrix H, from which later calls go on, then follows:

        H ← H / min(1, sᵀy / sᵀH⁻¹s)
        H ← (I − syᵀ/sᵀy)·H·(I − ysᵀ/sᵀy) + ssᵀ/sᵀy

    Oren and Luenberger, "Self-Scaling Variable Metric Algorithms", 1974.

    Args:
        tolerance: Stop once no component of the gradient is larger.
        weight_decay: Adds ½ · weight_decay · w² to the loss.

    Examples:
        >>> X = np.linspace(-1, 1, 256)[:, None]
        >>> net = fm.MLP([1, 16, 1], "tanh", dtype="float64", seed=0)
        >>> net.fit(X, X**2, optimizer=fm.BFGS(), epochs=200).loss[-1] < 1e-8
        True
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

    A line search follows −H·g, where H applies BFGS's update for only the last few steps:

        H ← (I − syᵀ/sᵀy)·H·(I − ysᵀ/sᵀy) + ssᵀ/sᵀy

    Byrd et al., "A Limited Memory Algorithm for Bound Constrained Optimization", 1995.

    Args:
        memory: How many past steps approximate the curvature.
        tolerance: Stop once no component of the gradient is larger.
        weight_decay: Adds ½ · weight_decay · w² to the loss.

    Examples:
        >>> X = np.linspace(-1, 1, 256)[:, None]
        >>> net = fm.MLP([1, 16, 1], "tanh", dtype="float64", seed=0)
        >>> net.fit(X, X**2, optimizer=fm.LBFGS(), epochs=200).loss[-1] < 1e-5
        True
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
