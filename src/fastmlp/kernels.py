"""One fused layer, for people with a loop of their own."""

from typing import Any

from numpy.typing import ArrayLike

from fastmlp._core.records import Array
from fastmlp.network import MLP

__all__ = ["dense_backward", "dense_forward"]


def dense_forward(X: Any, W: ArrayLike, b: ArrayLike, activation: str = "identity") -> Array:
    """h(X·W + b) in the dtype of W, for X of shape (n, p) and W of shape (p, q)."""
    return MLP.from_weights([W], [b], output=activation, seed=0).predict(X)


def dense_backward(
    X: Any, W: ArrayLike, b: ArrayLike, activation: str, output_gradient: ArrayLike
) -> tuple[Array, Array, Array]:
    """The gradients by X, W and b, given the gradient by `dense_forward(X, W, b, activation)`."""
    layer = MLP.from_weights([W], [b], output=activation, seed=0)
    by_inputs, (by_weights,), (by_bias,) = layer.backward(X, output_gradient)
    return by_inputs, by_weights, by_bias
