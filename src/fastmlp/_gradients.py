"""Gradients as arrays for the caller, from a whole network's engine or a single layer's."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastmlp import _validation
from fastmlp._core.records import Array, Data, Objective
from fastmlp._state import flat_views

if TYPE_CHECKING:
    from fastmlp._core.engine import Engine


def differentiate(
    engine: "Engine",
    data: Data,
    objective: Objective,
    threads: int | None,
    input_gradient: Array | None = None,
) -> tuple[float, list[Array], list[Array]]:
    flat = (np.empty if data.size else np.zeros)(engine.n_parameters, engine.dtype)
    loss = engine.measure(data, objective, flat, input_gradient, threads) if data.size else 0.0
    gradients = flat_views(engine, flat)
    return loss, gradients[::2], gradients[1::2]


def backward(
    engine: "Engine", X: Any, output_gradient: Any, threads: int | None
) -> tuple[Array, list[Array], list[Array]]:
    sizes, dtype = engine.sizes, engine.dtype
    X = _validation.as_numbers("X", X)
    rows = _validation.finite_rows(X, sizes[0], dtype, threads)
    given = _validation.targets("output_gradient", output_gradient, rows.shape[0], sizes[-1:])
    data = Data(rows, _validation.finite("output_gradient", given, dtype, threads))
    input_gradient = np.empty(X.shape, dtype)
    objective = Objective("given", scale=data.size)  # the scale undoes the mean over rows
    _, weights, biases = differentiate(engine, data, objective, threads, input_gradient)
    return input_gradient, weights, biases
