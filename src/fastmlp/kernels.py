"""One fused layer, for people with a loop of their own.

X is (n, p) or (p,), W is (p, q) and b is (q,). Results have the dtype of W. X is checked as in
`MLP.predict`; a NaN in W or b comes out as NaN, though a term whose other factor is zero may be
skipped.
"""

from typing import TYPE_CHECKING, Any

from fastmlp._checks import arrays, settings
from fastmlp._core import builds
from fastmlp._core.description import ACTIVATIONS, dense
from fastmlp._core.records import Array
from fastmlp._model import evaluation

if TYPE_CHECKING:
    from fastmlp._core.engine import Engine

__all__ = ["dense_backward", "dense_forward"]

_ACTIVATIONS = (*ACTIVATIONS, "softmax")


def _layer(W: Any, b: Any, activation: str, borrow: bool) -> "Engine":
    W = arrays.as_numbers("W", W)
    if W.ndim != 2 or not W.size:
        raise ValueError(f"W has shape {W.shape}, but should have (inputs, outputs)")
    b = arrays.shaped("b", b, W.shape[1:])
    activation = settings.choice("activation", activation, _ACTIVATIONS)
    stage, dtype = dense(len(W), W.shape[1], activation), arrays.natural_dtype(W)
    build = builds.build_for(dtype)
    layer: Engine = build.single_layer(stage, W, b, builds.blas_speed(dtype), borrow)
    return layer


def dense_forward(X: Any, W: Any, b: Any, activation: str = "identity") -> Array:
    """h(X·W + b), with the bias and the activation applied while each tile is in cache.

    Args:
        X: Inputs of shape (n, p) or (p,).
        W: Weights of shape (p, q).
        b: Biases of shape (q,).
        activation: The name of h.

    Returns:
        Outputs of shape (n, q) or (q,), in the dtype of W.

    Examples:
        >>> fm.kernels.dense_forward([1, 1], [[2, -2], [3, -3]], [1, 1], "relu")
        array([6., 0.])
    """
    layer = _layer(W, b, activation, borrow=not hasattr(X, "tocsr"))  # sparse X needs W padded
    outputs = layer.predict(X, None, None)
    return evaluation.predict(layer, X, None, None) if outputs is None else outputs


def dense_backward(
    X: Any, W: Any, b: Any, activation: str, output_gradient: Any
) -> tuple[Array, Array, Array]:
    """The gradients by X, W and b, given the gradient by `dense_forward(X, W, b, activation)`.

    It repeats the forward pass to find the activation's slopes, so there is nothing to keep.

    Args:
        X: Inputs of shape (n, p) or (p,).
        W: Weights of shape (p, q).
        b: Biases of shape (q,).
        activation: The name of h.
        output_gradient: Shaped like the outputs.

    Returns:
        Three arrays, shaped like X, W and b.

    Examples:
        >>> fm.kernels.dense_backward([1, 1], [[2], [3]], [1], "relu", [10])[0]
        array([20., 30.])
    """
    layer = _layer(W, b, activation, borrow=True)
    by_inputs, (by_weights,), (by_bias,) = evaluation.backward(layer, X, output_gradient, None)
    return by_inputs, by_weights, by_bias
