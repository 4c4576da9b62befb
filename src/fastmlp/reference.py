"""The maths of fastmlp in plain NumPy: the tests' oracle and the benchmarks' baseline.

A layer computes ``A = X @ W + b`` and then ``Z = h(A)``. A network is three lists with one entry
per layer: ``weights`` shaped (inputs, outputs), ``biases``, and the names of the ``activations``,
the output's last. Results have the dtype of the weights. Nothing here checks its input.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

Array: TypeAlias = NDArray[Any]

_LEAKY_SLOPE = 0.01
_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


# Activations


def _sigmoid(A: Array) -> Array:
    # Several times faster than scipy.special.expit; an overflow gives 1 / inf, the right limit.
    with np.errstate(over="ignore"):
        Z: Array = np.exp(-A)
    Z += 1
    np.reciprocal(Z, out=Z)
    return Z


def _softplus(A: Array) -> Array:
    Z: Array = np.log1p(np.exp(-np.abs(A)))
    Z += np.maximum(A, 0)
    return Z


def _elu(A: Array, alpha: float = 1.0) -> Array:
    Z: Array = np.expm1(np.minimum(A, 0))
    Z *= alpha
    Z += np.maximum(A, 0)
    return Z


def _softmax(A: Array) -> Array:
    Z: Array = np.exp(A - A.max(axis=-1, keepdims=True))
    Z /= Z.sum(axis=-1, keepdims=True)
    return Z


def _gelu_slope(A: Array) -> Any:
    return ndtr(A) + A * np.exp(-0.5 * A * A) / math.sqrt(2 * math.pi)


def _silu_slope(A: Array) -> Any:
    gate = _sigmoid(A)
    return gate * (1 + A * (1 - gate))


def _mish_slope(A: Array) -> Any:
    gate = np.tanh(_softplus(A))
    return gate + A * (1 - gate * gate) * _sigmoid(A)


class _Activation(NamedTuple):
    forward: Callable[[Array], Array]  # A -> Z
    backward: Callable[[Array, Array, Array], Array]  # A, Z, dZ -> dA


# Where neither the backward pass nor a loss reads A, the forward pass overwrites it.
_ACTIVATIONS = {
    "identity": _Activation(lambda A: A, lambda A, Z, dZ: dZ),
    "relu": _Activation(lambda A: np.maximum(A, 0, out=A), lambda A, Z, dZ: dZ * (Z > 0)),
    "tanh": _Activation(lambda A: np.tanh(A, out=A), lambda A, Z, dZ: dZ * (1 - Z * Z)),
    "leaky_relu": _Activation(
        lambda A: np.maximum(A, _LEAKY_SLOPE * A, out=A),
        lambda A, Z, dZ: np.where(Z > 0, dZ, _LEAKY_SLOPE * dZ),
    ),
    "sigmoid": _Activation(_sigmoid, lambda A, Z, dZ: dZ * Z * (1 - Z)),
    "elu": _Activation(_elu, lambda A, Z, dZ: dZ * np.exp(np.minimum(A, 0))),
    "selu": _Activation(
        lambda A: _SELU_SCALE * _elu(A, _SELU_ALPHA),
        lambda A, Z, dZ: (
            _SELU_SCALE * dZ * np.where(A > 0, 1, _SELU_ALPHA * np.exp(np.minimum(A, 0)))
        ),
    ),
    "gelu": _Activation(lambda A: A * ndtr(A), lambda A, Z, dZ: dZ * _gelu_slope(A)),
    "silu": _Activation(lambda A: A * _sigmoid(A), lambda A, Z, dZ: dZ * _silu_slope(A)),
    "mish": _Activation(lambda A: A * np.tanh(_softplus(A)), lambda A, Z, dZ: dZ * _mish_slope(A)),
    "softplus": _Activation(_softplus, lambda A, Z, dZ: dZ * _sigmoid(A)),
    "sin": _Activation(np.sin, lambda A, Z, dZ: dZ * np.cos(A)),
    "exp": _Activation(np.exp, lambda A, Z, dZ: dZ * Z),
    "softmax": _Activation(
        _softmax, lambda A, Z, dZ: Z * (dZ - (dZ * Z).sum(axis=-1, keepdims=True))
    ),
}


def activate(name: str, A: Array) -> Array:
    """Return ``h(A)`` for the activation called ``name``, leaving ``A`` as it is."""
    return _ACTIVATIONS[name].forward(A.copy())


# Layers and networks


class _Layer(NamedTuple):
    """What the forward pass through one layer leaves for the backward pass."""

    X: Array
    W: Array
    A: Array
    Z: Array
    activation: str

    def through_activation(self, dZ: Array) -> Array:
        return _ACTIVATIONS[self.activation].backward(self.A, self.Z, dZ)


def _layer(X: Array, W: Array, b: Array, activation: str) -> _Layer:
    X = np.asarray(X, dtype=W.dtype)
    A = X @ W
    A += b
    return _Layer(X, W, A, _ACTIVATIONS[activation].forward(A), activation)


def _forward(
    weights: Sequence[Array], biases: Sequence[Array], activations: Sequence[str], X: Array
) -> list[_Layer]:
    layers = []
    for W, b, activation in zip(weights, biases, activations, strict=True):
        layers.append(_layer(X, W, b, activation))
        X = layers[-1].Z
    return layers


def _backward(layers: Sequence[_Layer], dA: Array) -> tuple[Array, list[Array], list[Array]]:
    """Take the gradient by the last ``A`` to those by the first ``A``, the weights and biases."""
    weight_gradients, bias_gradients = [], []
    for i in reversed(range(len(layers))):
        weight_gradients.append(layers[i].X.T @ dA)
        bias_gradients.append(dA.sum(axis=0))
        if i > 0:
            dA = layers[i - 1].through_activation(dA @ layers[i].W.T)
    return dA, weight_gradients[::-1], bias_gradients[::-1]


def dense_forward(X: Array, W: Array, b: Array, activation: str = "identity") -> Array:
    """Return ``h(X @ W + b)``."""
    return _layer(X, W, b, activation).Z


def dense_backward(
    X: Array, W: Array, b: Array, activation: str, output_gradient: Array
) -> tuple[Array, Array, Array]:
    """Return one layer's gradients by ``X``, ``W`` and ``b``."""
    dX, (dW,), (db,) = backward([W], [b], [activation], X, output_gradient)
    return dX, dW, db


def predict(
    weights: Sequence[Array], biases: Sequence[Array], activations: Sequence[str], X: Array
) -> Array:
    """Return the network's output, after the output activation."""
    for W, b, activation in zip(weights, biases, activations, strict=True):
        X = dense_forward(X, W, b, activation)
    return X


def backward(
    weights: Sequence[Array],
    biases: Sequence[Array],
    activations: Sequence[str],
    X: Array,
    output_gradient: Array,
) -> tuple[Array, list[Array], list[Array]]:
    """Return the gradients of ``sum(output * output_gradient)`` by X, the weights and biases."""
    layers = _forward(weights, biases, activations, X)
    dA = layers[-1].through_activation(np.asarray(output_gradient, dtype=weights[0].dtype))
    dA, weight_gradients, bias_gradients = _backward(layers, dA)
    return dA @ weights[0].T, weight_gradients, bias_gradients


def jacobian(
    weights: Sequence[Array], biases: Sequence[Array], activations: Sequence[str], X: Array
) -> Array:
    """Return the derivatives of the outputs by the inputs, shaped (rows, outputs, inputs)."""
    layers = _forward(weights, biases, activations, X)
    rows, outputs = layers[-1].Z.shape
    # One backward pass per output, stacked along a leading axis.
    seeds = np.eye(outputs, dtype=weights[0].dtype)[:, np.newaxis, :]
    gradient = np.broadcast_to(seeds, (outputs, rows, outputs))
    for layer in reversed(layers):
        gradient = layer.through_activation(gradient) @ layer.W.T
    return gradient.transpose(1, 0, 2)


# Losses


def _cross_entropy(output: _Layer, y: Array, smoothing: float) -> tuple[Array, Array]:
    rows, classes = output.Z.shape
    if y.shape != (rows, classes):
        labels, y = y.ravel().astype(np.intp), np.zeros_like(output.Z)
        y[np.arange(rows), labels] = 1
    if smoothing:
        y = (1 - smoothing) * y + smoothing / classes
    # The largest probability is exp(0) / sum, so its logarithm gives log(sum) without underflow.
    shifted = output.A - output.A.max(axis=1, keepdims=True)
    log_probabilities = shifted + np.log(output.Z.max(axis=1, keepdims=True))
    return -(y * log_probabilities).sum(axis=1), output.Z * y.sum(axis=1, keepdims=True) - y


def _residual_loss(
    loss: str, residual: Array, delta: float, quantiles: Sequence[float] | None
) -> tuple[Array, Array]:
    """Return the loss of each ``output - y`` and its slope."""
    match loss:
        case "mse":
            return residual * residual, 2 * residual
        case "mae":
            return np.abs(residual), np.sign(residual)
        case "huber":
            slope = np.clip(residual, -delta, delta)
            return slope * (residual - 0.5 * slope), slope
        case "quantile":
            slope = (residual > 0) - np.asarray(quantiles, dtype=residual.dtype)
            return slope * residual, slope
    raise ValueError(f"Unknown loss {loss!r}.")


def _row_losses(
    output: _Layer,
    y: Array,
    loss: str,
    delta: float = 1.0,
    quantiles: Sequence[float] | None = None,
    label_smoothing: float = 0.0,
) -> tuple[Array, Array]:
    """Return each row's loss and its gradient by the output layer's ``A``."""
    A, Z = output.A, output.Z
    y = np.asarray(y, dtype=Z.dtype).reshape(len(Z), -1)
    match loss:
        case "cross_entropy":
            return _cross_entropy(output, y, label_smoothing)
        case "binary_cross_entropy":
            if label_smoothing:
                y = (1 - label_smoothing) * y + label_smoothing / 2
            losses, dA = _softplus(A) - y * A, Z - y
        case "poisson":
            losses, dA = Z - y * A, Z - y
        case _:
            losses, dZ = _residual_loss(loss, Z - y, delta, quantiles)
            dA = output.through_activation(dZ)
    return losses.mean(axis=1), dA / Z.shape[1]


def _batch_loss_and_gradients(
    layers: Sequence[_Layer], y: Array, loss: str, row_weights: Array | None, **options: Any
) -> tuple[float, list[Array], list[Array]]:
    """Return ``mean(row_weights * row losses)`` and its gradients."""
    losses, dA = _row_losses(layers[-1], y, loss, **options)
    if row_weights is not None:
        losses *= row_weights
        dA *= row_weights[:, np.newaxis]
    dA /= len(dA)
    _, weight_gradients, bias_gradients = _backward(layers, dA)
    return float(losses.mean()), weight_gradients, bias_gradients


def _with_mean_one(sample_weight: Array | None, like: Array) -> Array | None:
    if sample_weight is None:
        return None
    return np.asarray(sample_weight / np.mean(sample_weight), dtype=like.dtype)


def loss_and_gradients(
    weights: Sequence[Array],
    biases: Sequence[Array],
    activations: Sequence[str],
    X: Array,
    y: Array,
    loss: str = "mse",
    sample_weight: Array | None = None,
    *,
    delta: float = 1.0,
    quantiles: Sequence[float] | None = None,
    label_smoothing: float = 0.0,
) -> tuple[float, list[Array], list[Array]]:
    """Return the weighted mean of the rows' losses, and its gradients by the weights and biases.

    ``loss`` is "mse", "mae", "huber" (with ``delta``) or "quantile" (with ``quantiles``) after any
    output; "poisson" after exp; "binary_cross_entropy" after sigmoid or "cross_entropy" after
    softmax (both with ``label_smoothing``).
    """
    return _batch_loss_and_gradients(
        _forward(weights, biases, activations, X),
        y,
        loss,
        _with_mean_one(sample_weight, like=weights[0]),
        delta=delta,
        quantiles=quantiles,
        label_smoothing=label_smoothing,
    )


# Optimizers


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


# Training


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
    row_weights = _with_mean_one(sample_weight, like=weights[0])
    epoch_losses = []
    for _ in range(epochs):
        order = np.arange(len(X)) if rng is None else rng.permutation(len(X))
        total = 0.0
        for start in range(0, len(X), batch_size):
            rows = order[start : start + batch_size]
            batch_weights = None if row_weights is None else row_weights[rows]
            if batch_weights is not None and not batch_weights.any():
                continue
            layers = _forward(weights, biases, activations, X[rows])
            batch_loss, weight_gradients, bias_gradients = _batch_loss_and_gradients(
                layers, y[rows], loss, batch_weights, **loss_options
            )
            optimizer.step([*weights, *biases], weight_gradients + bias_gradients)
            total += batch_loss * len(rows)
        epoch_losses.append(total / len(X))
    return epoch_losses
