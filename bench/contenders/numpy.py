"""NumPy tuned for prediction: buffers allocated once and, where it can be, all work in place."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bench.contenders import repeatable
from bench.problems import Problem
from bench.worker import Trial
from fastmlp import reference
from fastmlp.reference import Array


def _softmax(A: Array) -> Array:
    A -= np.maximum.reduce(A, axis=1, keepdims=True)
    np.exp(A, A)
    A /= np.add.reduce(A, axis=1, keepdims=True)
    return A


def _activation(name: str, A: Array) -> Callable[[], Array]:
    match name:
        case "identity":
            return lambda: A
        case "relu":
            return partial(np.maximum, A, np.zeros((), A.dtype), out=A)
        case "tanh" | "sin" | "exp":
            return partial(getattr(np, name), A, A)
        case "softmax":
            return partial(_softmax, A)
    return partial(reference.activate, name, A)


def predict(problem: Problem) -> Trial:
    X, layers = problem.inputs(), []
    for W, b, name in zip(*problem.parameters(), problem.activations, strict=True):
        A = np.empty((problem.rows, len(b)), problem.dtype)
        layers.append((W, b[np.newaxis], A, _activation(name, A)))

    def forward() -> Array:
        Z = X
        for W, b, A, activate in layers:
            Z.dot(W, A)
            A += b
            Z = activate()
        return Z

    return repeatable(forward)
