"""Export to ONNX, using only operators that ONNX Runtime implements in the network's dtype."""

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import erfcx

from fastmlp._core.description import CURVES, Description, Stage
from fastmlp._core.records import Array
from fastmlp.io.onnx_graph import Graph, Output

# The operators' default attributes are fastmlp's constants.
_OPERATORS = {
    "identity": "Identity",
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "sin": "Sin",
    "exp": "Exp",
    "softmax": "Softmax",
}
_FLOAT32_OPERATORS = {
    "leaky_relu": "LeakyRelu",
    "elu": "Elu",
    "selu": "Selu",
    "softplus": "Softplus",
}
_LEAKY_SLOPE = 0.01
_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


def to_onnx(
    networks: Sequence[Description], path: str | os.PathLike[str], is_flat: bool = False
) -> None:
    """Write their mean as a model from "input" (rows, p) to "output" (rows, q), or flat (rows,).

    Both have the networks' dtype.
    """
    stages, op = networks[0].stages, Graph(networks[0].dtype)
    Z = add_ensemble(op, networks, op.input("input", op.dtype, [stages[0].inputs]))
    if is_flat:
        Z = op("Reshape", Z, np.array([-1]))
    op.write(path, output=Output(Z, op.dtype, [] if is_flat else [stages[-1].outputs]))


def add_ensemble(
    op: Graph, networks: Sequence[Description], X: str, shares: Sequence[float] = ()
) -> str:
    """The mean of networks that run in their own dtype. X and the result have the graph's."""
    inner = op.in_dtype(networks[0].dtype)

    def cast(Z: str, dtype: np.dtype[Any]) -> str:
        return Z if inner.dtype == op.dtype else op.cast(Z, dtype)

    X = cast(X, inner.dtype)
    outputs = [cast(add_network(inner, network, X), op.dtype) for network in networks]
    if len(outputs) == 1:
        return outputs[0]
    shares = shares or [1 / len(outputs)] * len(outputs)
    return op("Sum", *(op("Mul", *pair) for pair in zip(outputs, shares, strict=True)))


def add_network(op: Graph, network: Description, Z: str) -> str:
    """A network that runs in the graph's dtype."""
    for stage, arrays in network.by_stage():
        match stage.kind:
            case "dense":
                Z = _activate(op, stage.activation, op("Gemm", Z, *arrays))
            case "embedding":
                Z = _embed(op, stage, arrays, Z)
            case "scale":
                Z = op("Mul", Z, *arrays)
            case _:
                Z = _transform(op, arrays, Z)
    return Z


def _embed(op: Graph, stage: Stage, tables: list[Array], Z: str) -> str:
    """All the tables lie in one, so that two look-ups serve every column."""
    if not tables:
        return Z

    def columns(start: int, stop: int) -> str:
        return op("Slice", Z, np.array([start]), np.array([stop]), np.array([1]))

    entries, lengths = op.constant(np.concatenate(tables)), np.array([len(one) for one in tables])
    starts = np.cumsum(lengths) - lengths
    positions = op("Min", op("Relu", columns(0, len(tables))), lengths - 1.0)
    below = op.cast(op("Min", positions, lengths - 2.0), np.int64)
    after = op("Unsqueeze", op("Sub", positions, op.cast(below, op.dtype)), np.array([2]))
    lower, upper = (op("Gather", entries, op("Add", below, starts + step)) for step in (0, 1))
    mixed = op("Add", op("Mul", lower, op("Sub", 1.0, after)), op("Mul", upper, after))
    embedded = op("Flatten", mixed)
    if len(tables) == stage.inputs:
        return embedded
    return op("Concat", embedded, columns(len(tables), stage.inputs), axis=1)


def _transform(op: Graph, constants: list[Array], Z: str) -> str:
    curves, centres, rates, gains, offsets = constants
    bent = scaled = op("Mul", op("Sub", Z, centres), rates)
    # The runtime's own Asinh and Sinh have no float64 kernels.
    for name, curve in {"asinh": _asinh, "sinh": _sinh, "exp": _exp}.items():
        if (chosen := curves == CURVES.index(name)).any():
            bent = op("Where", chosen, curve(op, scaled), bent)
    return op("Add", op("Mul", bent, gains), offsets)


def _asinh(op: Graph, x: str) -> str:
    size = op("Abs", x)
    root = op("Sqrt", op("Add", op("Mul", x, x), 1.0))
    hypotenuse = op("Where", op("Less", size, 2.0**30), root, size)
    return op("Mul", op("Sign", x), op("Log", op("Add", size, hypotenuse)))


def _sinh(op: Graph, x: str) -> str:
    return op("Mul", op("Sub", _exp(op, x), _exp(op, op("Neg", x))), 0.5)


def _exp(op: Graph, x: str) -> str:
    return op("Exp", x)


def _activate(op: Graph, name: str, A: str) -> str:
    single = op.dtype == np.float32
    if name in _OPERATORS:
        return op(_OPERATORS[name], A)
    if single and name in _FLOAT32_OPERATORS:
        return op(_FLOAT32_OPERATORS[name], A)
    match name:
        case "leaky_relu":
            return op("Max", A, op("Mul", A, _LEAKY_SLOPE))
        case "elu":
            return _elu(op, A, alpha=1.0)
        case "selu":
            return op("Mul", _elu(op, A, _SELU_ALPHA), _SELU_SCALE)
        case "softplus":
            excess = op("Log", op("Add", op("Exp", op("Neg", op("Abs", A))), 1.0))
            return op("Add", op("Relu", A), excess)
        case "mish":
            return op("Mul", A, op("Tanh", _activate(op, "softplus", A)))
        case "silu" if single:
            return op("Mul", A, op("Sigmoid", A))
        case "silu":
            # The runtime would fuse the form above into an operator that has no float64 kernel.
            return op("Div", A, op("Add", op("Exp", op("Neg", A)), 1.0))
        case "gelu" if single:
            twice_gate = op("Add", op("Erf", op("Div", A, math.sqrt(2))), 1.0)
            return op("Mul", op("Mul", A, twice_gate), 0.5)
        case "gelu":
            size = op("Abs", A)
            return op("Sub", op("Relu", A), op("Mul", size, _normal_tail(op, size)))
    raise ValueError(f"The activation {name!r} cannot be exported to ONNX.")


def _elu(op: Graph, A: str, alpha: float) -> str:
    below_zero = op("Sub", op("Exp", op("Min", A, 0.0)), 1.0)
    return op("Add", op("Relu", A), op("Mul", below_zero, alpha))


def _normal_tail(op: Graph, x: str) -> str:
    """Return P(N(0, 1) > x) for x ≥ 0, to float64 precision, without the float32-only Erf.

    The tail is exp(-x²/2) times a slowly varying factor. Mapping x to u = (x - c) / (x + c) in
    [-1, 1) makes that factor so smooth that one polynomial covers the whole half-line.
    """
    centre, degree = 5.0, 20

    def factor(u: Any) -> Any:
        return erfcx(centre * (1 + u) / (1 - u) / math.sqrt(2)) / 2

    *lower, highest = map(float, chebyshev.cheb2poly(chebyshev.chebinterpolate(factor, degree)))
    u = op("Div", op("Sub", x, centre), op("Add", x, centre))
    polynomial = op.constant(highest)
    for coefficient in reversed(lower):
        polynomial = op("Add", op("Mul", polynomial, u), coefficient)
    return op("Mul", polynomial, op("Exp", op("Mul", op("Mul", x, x), -0.5)))
