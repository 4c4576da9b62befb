"""Optimizers, and the loop over batches."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastmlp.reference._activations import Array
from fastmlp.reference._losses import batch_loss_and_gradients, with_mean_one
from fastmlp.reference._network import forward_pass


@dataclass(kw_only=True)
class Optimizer(ABC):
    """An update rule, as PyTorch defines it, together with its state."""

    weight_decay: float = 0.0
    clip_norm: float | None = None
    _steps: int = field(default=0, init=False, repr=False)
    _moments: list[tuple[Array, Array]] = field(default_factory=list, init=False, repr=False)

    def step(self, parameters: Sequence[Array], gradients: Sequence[Array]) -> None:
        """Update ``parameters`` in place, using ``gradients`` as scratch space."""
        if not self._moments:
            self._moments = [(np.zeros_like(p), np.zeros_like(p)) for p in parameters]
        self._steps += 1
        if self.clip_norm is not None:
            norm = math.sqrt(sum(float(np.vdot(g, g)) for g in gradients))
            for gradient in gradients:
                gradient *= min(1.0, self.clip_norm / (norm + 1e-6))
        for parameter, gradient, moments in zip(parameters, gradients, self._moments, strict=True):
            if self.weight_decay:
                self._decay(parameter, gradient)
            self._update(parameter, gradient, *moments)

    def _decay(self, parameter: Array, gradient: Array) -> None:
        gradient += self.weight_decay * parameter

    @abstractmethod
    def _update(self, parameter: Array, gradient: Array, first: Array, second: Array) -> None:
        """Advance one parameter and its first and second moments."""


@dataclass
class SGD(Optimizer):
    """Stochastic gradient descent, with classical or Nesterov momentum."""

    lr: float = 1e-2
    momentum: float = 0.0
    nesterov: bool = False

    def _update(self, parameter: Array, gradient: Array, first: Array, second: Array) -> None:
        if self.momentum:
            first *= self.momentum
            first += gradient
            gradient = gradient + self.momentum * first if self.nesterov else first
        parameter -= self.lr * gradient


@dataclass
class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015)."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def _update(self, parameter: Array, gradient: Array, first: Array, second: Array) -> None:
        beta1, beta2 = self.betas
        first *= beta1
        first += (1 - beta1) * gradient
        gradient *= gradient
        gradient *= 1 - beta2
        second *= beta2
        second += gradient
        # Both bias corrections fold into scalars.
        correction = math.sqrt(1 - beta2**self._steps)
        change = np.sqrt(second, out=gradient)
        change += self.eps * correction
        np.divide(first, change, out=change)
        change *= self.lr * correction / (1 - beta1**self._steps)
        parameter -= change


@dataclass
class AdamW(Adam):
    """Adam with weight decay kept out of the moments (Loshchilov and Hutter, 2019)."""

    weight_decay: float = field(default=1e-2, kw_only=True)

    def _decay(self, parameter: Array, gradient: Array) -> None:
        parameter *= 1 - self.lr * self.weight_decay


@dataclass
class RMSprop(Optimizer):
    """Gradients divided by their running root mean square, with optional momentum."""

    lr: float = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    momentum: float = 0.0

    def _update(self, parameter: Array, gradient: Array, first: Array, second: Array) -> None:
        second *= self.alpha
        second += (1 - self.alpha) * gradient * gradient
        gradient /= np.sqrt(second) + self.eps
        if self.momentum:
            first *= self.momentum
            first += gradient
            gradient = first
        parameter -= self.lr * gradient


@dataclass
class SOAP(Optimizer):
    """Adam in the eigenbases of each layer's gradient covariances (Vyas et al., 2024).

    Its ``step`` takes all the weights and then all the biases, as `fit` gives them.
    """

    lr: float = 3e-3
    betas: tuple[float, float] = (0.95, 0.99)
    eps: float = 1e-8
    refresh: int = 10
    _sides: dict[int, list[list[Array]]] = field(default_factory=dict, init=False, repr=False)

    def step(self, parameters: Sequence[Array], gradients: Sequence[Array]) -> None:
        def stack(arrays: Sequence[Array]) -> list[Array]:
            return list(map(np.vstack, zip(arrays, arrays[len(arrays) // 2 :], strict=False)))

        layers = stack(parameters)
        super().step(layers, stack(gradients))
        for W, b, layer in zip(parameters, parameters[len(layers) :], layers, strict=False):
            W[...], b[...] = layer[:-1], layer[-1]

    def _decay(self, parameter: Array, gradient: Array) -> None:
        parameter *= 1 - self.lr * self.weight_decay

    def _update(self, parameter: Array, gradient: Array, first: Array, second: Array) -> None:
        (beta1, beta2), t = self.betas, self._steps - 1
        covariances = gradient @ gradient.T, gradient.T @ gradient
        if not t:
            self._sides[id(first)] = [[C, np.linalg.eigh(C)[1]] for C in covariances]
            parameter -= self.lr * gradient / (np.abs(gradient) + self.eps / math.sqrt(1 - beta2))
            return
        sides = self._sides[id(first)]
        (_, P), (_, Q) = sides
        first += (1 - beta1) * (gradient - first)
        second += (1 - beta2) * ((P.T @ gradient @ Q) ** 2 - second)
        direction = P @ (P.T @ first @ Q / (np.sqrt(second) + self.eps)) @ Q.T
        parameter -= self.lr * math.sqrt(1 - beta2**t) / (1 - beta1**t) * direction
        for axis, side in enumerate(sides):
            side[0] = beta2 * side[0] + covariances[axis]
            if t % self.refresh == 0:
                covariance, basis = side
                order = np.argsort(-np.diag(basis.T @ covariance @ basis), kind="stable")
                second[...] = second.take(order, axis)
                side[1] = np.linalg.qr(covariance @ basis[:, order])[0]


def bfgs_update(H: Array, s: Array, y: Array) -> Array:
    """Return self-scaled BFGS's inverse Hessian after the step s changes the gradient by y."""
    H = H / min(1, s @ y / (s @ np.linalg.solve(H, s)))
    projection = np.eye(len(s)) - np.outer(s, y) / (s @ y)
    return np.asarray(projection @ H @ projection.T + np.outer(s, s) / (s @ y))


def fit(
    weights: Sequence[Array],
    biases: Sequence[Array],
    activations: Sequence[str],
    X: Array,
    y: Array,
    *,
    epochs: int,
    batch_size: int,
    optimizer: Optimizer,
    loss: str = "mse",
    sample_weight: Array | None = None,
    rng: np.random.Generator | None = None,
    **loss_options: Any,
) -> list[float]:
    """Train ``weights`` and ``biases`` in place and return each epoch's mean loss.

    Rows are shuffled by ``rng``, or taken in order without one. Sample weights are divided by
    their mean over all rows, and a batch whose weights are all zero is skipped. ``loss_options``
    are the keywords of `loss_and_gradients`.
    """
    row_weights = with_mean_one(sample_weight, like=weights[0])
    epoch_losses = []
    for _ in range(epochs):
        order = np.arange(len(X)) if rng is None else rng.permutation(len(X))
        total = 0.0
        for start in range(0, len(X), batch_size):
            rows = order[start : start + batch_size]
            batch_weights = None if row_weights is None else row_weights[rows]
            if batch_weights is not None and not batch_weights.any():
                continue
            layers = forward_pass(weights, biases, activations, X[rows])
            batch_loss, weight_gradients, bias_gradients = batch_loss_and_gradients(
                layers, y[rows], loss, batch_weights, **loss_options
            )
            optimizer.step([*weights, *biases], weight_gradients + bias_gradients)
            total += batch_loss * len(rows)
        epoch_losses.append(total / len(X))
    return epoch_losses
