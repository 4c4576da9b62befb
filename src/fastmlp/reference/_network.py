"""Layers and networks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmlp.reference._activations import ACTIVATIONS, Array, second_derivative


class Layer(NamedTuple):
    """What the forward pass through one layer leaves for the backward pass."""

    X: Array
    W: Array
    A: Array
    Z: Array
    activation: str

    def through_activation(self, dZ: Array) -> Array:
        return ACTIVATIONS[self.activation].backward(self.A, self.Z, dZ)


def _layer(X: Array, W: Array, b: Array, activation: str) -> Layer:
    X = np.asarray(X, dtype=W.dtype)
    A = X @ W
    A += b
    return Layer(X, W, A, ACTIVATIONS[activation].forward(A), activation)


def forward_pass(
    weights: Sequence[Array], biases: Sequence[Array], activations: Sequence[str], X: Array
) -> list[Layer]:
    layers = []
    for W, b, activation in zip(weights, biases, activations, strict=True):
        layers.append(_layer(X, W, b, activation))
        X = layers[-1].Z
    return layers


def backward_pass(layers: Sequence[Layer], dA: Array) -> tuple[Array, list[Array], list[Array]]:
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
    layers = forward_pass(weights, biases, activations, X)
    dA = layers[-1].through_activation(np.asarray(output_gradient, dtype=weights[0].dtype))
    dA, weight_gradients, bias_gradients = backward_pass(layers, dA)
    return dA @ weights[0].T, weight_gradients, bias_gradients


def jacobian(
    weights: Sequence[Array], biases: Sequence[Array], activations: Sequence[str], X: Array
) -> Array:
    """Return the derivatives of the outputs by the inputs, shaped (rows, outputs, inputs)."""
    layers = forward_pass(weights, biases, activations, X)
    rows, outputs = layers[-1].Z.shape
    # One backward pass per output, stacked along a leading axis.
    seeds = np.eye(outputs, dtype=weights[0].dtype)[:, np.newaxis, :]
    gradient = np.broadcast_to(seeds, (outputs, rows, outputs))
    for layer in reversed(layers):
        gradient = layer.through_activation(gradient) @ layer.W.T
    return gradient.transpose(1, 0, 2)


def hessian(
    weights: Sequence[Array], biases: Sequence[Array], activations: Sequence[str], X: Array
) -> Array:
    """Return the second derivatives, shaped (rows, outputs, inputs, inputs)."""
    inputs = len(weights[0])
    # The derivatives of each layer by one input and by two, along leading axes.
    first = np.eye(inputs, dtype=weights[0].dtype)[:, np.newaxis, :]
    second = np.zeros((inputs, inputs, 1, inputs), weights[0].dtype)
    for layer in forward_pass(weights, biases, activations, X):
        first = first @ layer.W
        bend = second_derivative(layer.activation, layer.A, layer.Z, first[:, None], first[None])
        second = layer.through_activation(second @ layer.W) + bend
        first = layer.through_activation(first)
    return np.broadcast_to(second, (inputs, inputs, *layer.Z.shape)).transpose(2, 3, 0, 1)
