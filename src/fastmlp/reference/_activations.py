"""Each activation, with its first two derivatives."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

Array: TypeAlias = NDArray[Any]

_LEAKY_SLOPE = 0.01
_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


def sigmoid(A: Array) -> Array:
    # Several times faster than scipy.special.expit; an overflow gives 1 / inf, the right limit.
    with np.errstate(over="ignore"):
        Z: Array = np.exp(-A)
    Z += 1
    np.reciprocal(Z, out=Z)
    return Z


def softplus(A: Array) -> Array:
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
    gate = sigmoid(A)
    return gate * (1 + A * (1 - gate))


def _mish_slope(A: Array) -> Any:
    gate = np.tanh(softplus(A))
    return gate + A * (1 - gate * gate) * sigmoid(A)


class _Activation(NamedTuple):
    forward: Callable[[Array], Array]  # A -> Z
    backward: Callable[[Array, Array, Array], Array]  # A, Z, dZ -> dA


# Where neither the backward pass nor a loss reads A, the forward pass overwrites it.
ACTIVATIONS = {
    "identity": _Activation(lambda A: A, lambda A, Z, dZ: dZ),
    "relu": _Activation(lambda A: np.maximum(A, 0, out=A), lambda A, Z, dZ: dZ * (Z > 0)),
    "tanh": _Activation(lambda A: np.tanh(A, out=A), lambda A, Z, dZ: dZ * (1 - Z * Z)),
    "leaky_relu": _Activation(
        lambda A: np.maximum(A, _LEAKY_SLOPE * A, out=A),
        lambda A, Z, dZ: np.where(Z > 0, dZ, _LEAKY_SLOPE * dZ),
    ),
    "sigmoid": _Activation(sigmoid, lambda A, Z, dZ: dZ * Z * (1 - Z)),
    "elu": _Activation(_elu, lambda A, Z, dZ: dZ * np.exp(np.minimum(A, 0))),
    "selu": _Activation(
        lambda A: _SELU_SCALE * _elu(A, _SELU_ALPHA),
        lambda A, Z, dZ: (
            _SELU_SCALE * dZ * np.where(A > 0, 1, _SELU_ALPHA * np.exp(np.minimum(A, 0)))
        ),
    ),
    "gelu": _Activation(lambda A: A * ndtr(A), lambda A, Z, dZ: dZ * _gelu_slope(A)),
    "silu": _Activation(lambda A: A * sigmoid(A), lambda A, Z, dZ: dZ * _silu_slope(A)),
    "mish": _Activation(lambda A: A * np.tanh(softplus(A)), lambda A, Z, dZ: dZ * _mish_slope(A)),
    "softplus": _Activation(softplus, lambda A, Z, dZ: dZ * sigmoid(A)),
    "sin": _Activation(np.sin, lambda A, Z, dZ: dZ * np.cos(A)),
    "exp": _Activation(np.exp, lambda A, Z, dZ: dZ * Z),
    "softmax": _Activation(
        _softmax, lambda A, Z, dZ: Z * (dZ - (dZ * Z).sum(axis=-1, keepdims=True))
    ),
}


def activate(name: str, A: Array) -> Array:
    """Return ``h(A)`` for the activation called ``name``, leaving ``A`` as it is."""
    return ACTIVATIONS[name].forward(A.copy())


def _mish_curvature(A: Array) -> Any:
    gate, rise = np.tanh(softplus(A)), sigmoid(A)
    return (1 - gate**2) * rise * (2 + A * (1 - rise - 2 * gate * rise))


# A, Z -> h″(A), for the element-wise activations where that is not zero.
_CURVATURES: dict[str, Callable[[Array, Array], Any]] = {
    "sigmoid": lambda A, Z: Z * (1 - Z) * (1 - 2 * Z),
    "tanh": lambda A, Z: -2 * Z * (1 - Z * Z),
    "elu": lambda A, Z: np.where(A > 0, 0, Z + 1),
    "selu": lambda A, Z: np.where(A > 0, 0, Z + _SELU_SCALE * _SELU_ALPHA),
    "gelu": lambda A, Z: (2 - A * A) * np.exp(-0.5 * A * A) / math.sqrt(2 * math.pi),
    "silu": lambda A, Z: sigmoid(A) * sigmoid(-A) * (2 - A * np.tanh(A / 2)),
    "mish": lambda A, Z: _mish_curvature(A),
    "softplus": lambda A, Z: sigmoid(A) * sigmoid(-A),
    "sin": lambda A, Z: -Z,
    "exp": lambda A, Z: Z,
}


def second_derivative(name: str, A: Array, Z: Array, u: Array, v: Array) -> Any:
    """Return the second derivative of ``h`` at ``A`` along the directions ``u`` and ``v``."""
    if name != "softmax":
        return (_CURVATURES[name](A, Z) if name in _CURVATURES else 0) * u * v

    def centred(x: Array) -> Any:
        return x - (Z * x).sum(axis=-1, keepdims=True)

    return Z * centred(centred(u) * centred(v))
