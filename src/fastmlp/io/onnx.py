"""Export to ONNX, using only operators that ONNX Runtime implements in the network's dtype."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike
from scipy.special import erfcx

from fastmlp._checks.extras import require
from fastmlp._core.description import Description
from fastmlp.io._atomic import replacing

if TYPE_CHECKING:
    import onnx
else:
    onnx = require("onnx", "onnx")

# The onnx package defaults to versions newer than the runtime accepts.
_OPSET = 17
_IR_VERSION = 8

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


class _Graph:
    """A growing list of nodes. Calling it adds one and returns the name of its result."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def __call__(self, operator: str, *operands: str | float) -> str:
        inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
        result = f"{operator}_{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operator, inputs, [result]))
        return result

    def constant(self, value: ArrayLike, name: str | None = None) -> str:
        name = name or f"constant_{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(np.asarray(value, self.dtype), name))
        return name


def _activate(op: _Graph, name: str, A: str) -> str:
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


def _elu(op: _Graph, A: str, alpha: float) -> str:
    below_zero = op("Sub", op("Exp", op("Min", A, 0.0)), 1.0)
    return op("Add", op("Relu", A), op("Mul", below_zero, alpha))


def _normal_tail(op: _Graph, x: str) -> str:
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


def to_onnx(network: Description, path: str | os.PathLike[str]) -> None:
    """Write a network as an ONNX model that maps "input" (rows, p) to "output" (rows, q).

    Both have the network's dtype. If writing fails, a file already at ``path`` is left whole.
    """
    op, Z = _Graph(network.dtype), "input"
    for i, (stage, (W, b)) in enumerate(network.by_stage()):
        A = op("Gemm", Z, op.constant(W, f"weights_{i}"), op.constant(b, f"biases_{i}"))
        Z = _activate(op, stage.activation, A)
    op.nodes[-1].output[0] = "output"

    helper = onnx.helper
    element = helper.np_dtype_to_tensor_dtype(op.dtype)
    graph = helper.make_graph(
        op.nodes,
        "mlp",
        inputs=[
            helper.make_tensor_value_info("input", element, ["rows", network.stages[0].inputs])
        ],
        outputs=[
            helper.make_tensor_value_info("output", element, ["rows", network.stages[-1].outputs])
        ],
        initializer=op.constants,
    )
    model = helper.make_model(
        graph,
        producer_name="fastmlp",
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )
    with replacing(Path(path)) as temporary:
        temporary.write_bytes(model.SerializeToString())
