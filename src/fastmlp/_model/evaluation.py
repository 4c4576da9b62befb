"""Results as arrays for the caller, from a whole network's engine or a single layer's.

The engine declines arguments that are not ready to use. These convert them, or say what is wrong.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastmlp._checks import arrays, settings
from fastmlp._core.records import Array, Data, Objective

if TYPE_CHECKING:
    from fastmlp._core.engine import Engine


def predict(engine: "Engine", X: Any, out: Any, threads: Any, raw: bool = False) -> Array:
    X = arrays.inputs(X, engine.n_inputs, engine.dtype)
    if out is not None:
        arrays.check_out(out, (*X.shape[:-1], engine.n_outputs), engine.dtype, X)
    outputs = engine.predict(X, out, settings.threads(threads), None, raw)
    if outputs is None:
        arrays.refuse_nonfinite(X, engine.dtype)
    return outputs


def derivatives(engine: "Engine", X: Any, order: int, threads: Any) -> Array:
    """Jacobians for an order of 1, and Hessians for 2."""
    found = engine.differentiate(X, order, threads)
    if found is not None:
        return found
    X = arrays.inputs(arrays.as_numbers("X", X), engine.n_inputs, engine.dtype)
    found = engine.differentiate(X, order, settings.threads(threads))
    if found is None:
        arrays.refuse_nonfinite(X, engine.dtype)
    return found


def gradients(
    engine: "Engine",
    data: Data,
    objective: Objective,
    threads: int | None,
    input_gradient: Array | None = None,
) -> tuple[float, list[Array], list[Array]]:
    """The loss, and its gradients by the weights and by the biases of a stack of dense stages."""
    flat = (np.empty if data.size else np.zeros)(engine.n_parameters, engine.dtype)
    loss = engine.measure(data, objective, flat, input_gradient, threads) if data.size else 0.0
    by_group = engine.split(flat)
    return loss, by_group[::2], by_group[1::2]


def backward(
    engine: "Engine", X: Any, output_gradient: Any, threads: int | None
) -> tuple[Array, list[Array], list[Array]]:
    dtype = engine.dtype
    X = arrays.as_numbers("X", X)
    rows = arrays.finite_rows(X, engine.n_inputs, dtype, threads)
    given = arrays.targets("output_gradient", output_gradient, rows.shape[0], (engine.n_outputs,))
    data = Data(rows, arrays.finite("output_gradient", given, dtype, threads))
    input_gradient = np.empty(X.shape, dtype)
    objective = Objective("given", scale=data.size)  # the scale undoes the mean over rows
    _, weights, biases = gradients(engine, data, objective, threads, input_gradient)
    return input_gradient, weights, biases
