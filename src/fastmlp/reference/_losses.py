"""Losses, and their gradients."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmlp.reference._activations import Array, second_derivative, softplus
from fastmlp.reference._network import Layer, backward_pass, forward_pass


def _cross_entropy(output: Layer, y: Array, smoothing: float) -> tuple[Array, Array]:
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


def row_losses(
    output: Layer,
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
            losses, dA = softplus(A) - y * A, Z - y
        case "poisson":
            losses, dA = Z - y * A, Z - y
        case _:
            losses, dZ = _residual_loss(loss, Z - y, delta, quantiles)
            dA = output.through_activation(dZ)
    return losses.mean(axis=1), dA / Z.shape[1]


def batch_loss_and_gradients(
    layers: Sequence[Layer], y: Array, loss: str, row_weights: Array | None, **options: Any
) -> tuple[float, list[Array], list[Array]]:
    """Return ``mean(row_weights * row losses)`` and its gradients."""
    losses, dA = row_losses(layers[-1], y, loss, **options)
    if row_weights is not None:
        losses *= row_weights
        dA *= row_weights[:, np.newaxis]
    dA /= len(dA)
    _, weight_gradients, bias_gradients = backward_pass(layers, dA)
    return float(losses.mean()), weight_gradients, bias_gradients


def with_mean_one(sample_weight: Array | None, like: Array) -> Array | None:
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
    return batch_loss_and_gradients(
        forward_pass(weights, biases, activations, X),
        y,
        loss,
        with_mean_one(sample_weight, like=weights[0]),
        delta=delta,
        quantiles=quantiles,
        label_smoothing=label_smoothing,
    )


def jacobian_loss_and_gradients(
    weights: Sequence[Array],
    biases: Sequence[Array],
    activations: Sequence[str],
    X: Array,
    jacobians: Array,
    sample_weight: Array | None = None,
) -> tuple[float, list[Array], list[Array]]:
    """Return what ``jacobians=`` adds to a loss and its gradients: their mean squared error.

    A NaN among them counts as no error.
    """
    layers = forward_pass(weights, biases, activations, X)
    rows, _, inputs = jacobians.shape
    # Each layer's derivatives by the inputs, shaped (inputs, rows, units).
    tangents = [np.broadcast_to(np.eye(inputs)[:, np.newaxis, :], (inputs, rows, inputs))]
    for layer in layers:
        tangents.append(layer.through_activation(tangents[-1] @ layer.W))
    errors = np.nan_to_num(tangents.pop() - jacobians.transpose(2, 0, 1))
    row_weights = with_mean_one(sample_weight, like=weights[0])
    weighted = errors if row_weights is None else errors * row_weights[:, np.newaxis]

    by_tangent, dZ = 2 * weighted / errors.size, np.zeros_like(layers[-1].Z)
    weight_gradients, bias_gradients = [], []
    for layer, tangent in zip(layers[::-1], tangents[::-1], strict=True):
        units = np.eye(layer.W.shape[1])[:, np.newaxis, np.newaxis, :]
        bends = second_derivative(layer.activation, layer.A, layer.Z, tangent @ layer.W, units)
        dA = layer.through_activation(dZ) + np.einsum("uirk,irk->ru", bends, by_tangent)
        by_tangent = layer.through_activation(by_tangent)
        weight_gradients.append(layer.X.T @ dA + np.einsum("irm,irn->mn", tangent, by_tangent))
        bias_gradients.append(dA.sum(axis=0))
        by_tangent, dZ = by_tangent @ layer.W.T, dA @ layer.W.T
    return float((weighted * errors).mean()), weight_gradients[::-1], bias_gradients[::-1]
