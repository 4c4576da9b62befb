"""One fused layer, for people with a loop of their own.

X is (n, p) or (p,), W is (p, q) and b is (q,). Results have the dtype of W. X is checked as in
`MLP.predict`; a NaN in W or b comes out as NaN, though a term whose other factor is zero may be
skipped.
"""

from typing import TYPE_CHECKING, Any

from fastmlp import _activations, _engine, _gradients, _settings, _validation
from fastmlp._core.records import Array

if TYPE_CHECKING:
    from fastmlp._core.engine import Engine

__all__ = ["dense_backward", "dense_forward"]


def _layer(W: Any, b: Any, activation: str, borrow: bool) -> "Engine":
    W = _validation.as_numbers("W", W)
    if W.ndim != 2 or not W.size:
        raise ValueError(f"W has shape {W.shape}, but should have (inputs, outputs)")
    b = _validation.shaped("b", b, W.shape[1:])
    _settings.choice("activation", activation, _activations.OUTPUT)
    build = _engine.build_for(_validation.natural_dtype(W))
    layer: Engine = build.single_layer(W, b, activation, _engine.blas_is_fast(), borrow)
    return layer


def dense_forward(X: Any, W: Any, b: Any, activation: str = "identity") -> Array:
    """h(X·W + b), with the bias and the activation applied while each tile is in cache."""
    layer = _layer(W, b, activation, borrow=not hasattr(X, "tocsr"))  # sparse X needs W padded
    outputs = layer.predict(X, None, None)
    return _validation.retry_prediction(layer, X, None, None) if outputs is None else outputs


def dense_backward(
    X: Any, W: Any, b: Any, activation: str, output_gradient: Any
) -> tuple[Array, Array, Array]:
    """The gradients by X, W and b, given the gradient by `dense_forward(X, W, b, activation)`.

    It repeats the forward pass to find the activation's slopes, so there is nothing to keep.
    """
    layer = _layer(W, b, activation, borrow=True)
    by_inputs, (by_weights,), (by_bias,) = _gradients.backward(layer, X, output_gradient, None)
    return by_inputs, by_weights, by_bias
