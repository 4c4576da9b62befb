"""Build an ONNX model one operator at a time."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from fastmlp._checks.extras import require
from fastmlp._core.records import Array
from fastmlp.io._atomic import replacing

if TYPE_CHECKING:
    import onnx
else:
    onnx = require("onnx", "onnx")

# The onnx package defaults to versions newer than the runtime accepts.
_OPSETS = {"": 17, "ai.onnx.ml": 3, "com.microsoft": 1}
_IR_VERSION = 8

Operand = str | float | Array
"""A value's name, or a constant. Numbers and arrays of floats take on the graph's dtype."""


class Node(NamedTuple):
    operator: str
    operands: list[str]
    result: str
    domain: str
    attributes: dict[str, Any]


class Output(NamedTuple):
    result: str
    dtype: DTypeLike
    row_shape: Sequence[int]


class Graph:
    """A growing list of nodes. Calling it adds one and returns the name of its result."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}
        self._inputs: dict[str, onnx.ValueInfoProto] = {}

    def __call__(
        self, operator: str, *operands: Operand, domain: str = "", **attributes: Any
    ) -> str:
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        result = f"{operator}_{len(self.nodes)}"
        self.nodes.append(Node(operator, names, result, domain, attributes))
        return result

    def in_dtype(self, dtype: DTypeLike) -> Self:
        """The same graph, for adding a part whose constants have another dtype."""
        view = copy.copy(self)
        view.dtype = np.dtype(dtype)
        return view

    def constant(self, value: float | Array) -> str:
        name = f"constant_{len(self.constants)}"
        keeps_dtype = isinstance(value, np.ndarray) and value.dtype.kind != "f"
        self.constants[name] = np.asarray(value, None if keeps_dtype else self.dtype)
        return name

    def cast(self, x: str, dtype: DTypeLike) -> str:
        return self("Cast", x, to=element_type(dtype))

    def input(self, name: str, dtype: DTypeLike, row_shape: Sequence[int] = ()) -> str:
        """Declare an input under the user's name, and return ours for it. Text is `object`."""
        ours = f"input_{len(self._inputs)}"
        self._inputs[ours] = _declare(name, dtype, row_shape)
        return ours

    def write(self, path: str | os.PathLike[str], **outputs: Output) -> None:
        """Write the model, with some nodes' results under these names."""
        names = {ours: declared.name for ours, declared in self._inputs.items()}
        for name in {"", *outputs}.intersection(names.values()):
            raise ValueError(f"ONNX cannot have an input named {name!r}: it is empty or taken")
        names |= {output.result: name for name, output in outputs.items()}
        taken = set(names.values())

        def final(name: str) -> str:
            if name in names:
                return names[name]
            while name in taken:
                name += "_"
            return name

        helper = onnx.helper
        nodes = []
        for operator, given, made, domain, more in self.nodes:
            results = [made, f"{made}_indices"] if operator == "TopK" else [made]
            ends = [*map(final, given)], [*map(final, results)]
            nodes.append(helper.make_node(operator, *ends, domain=domain, **more))
        graph = helper.make_graph(
            nodes,
            "mlp",
            list(self._inputs.values()),
            [_declare(name, dtype, shape) for name, (_, dtype, shape) in outputs.items()],
            [onnx.numpy_helper.from_array(x, final(name)) for name, x in self.constants.items()],
        )
        domains = sorted({"", *(node.domain for node in self.nodes)})
        model = helper.make_model(
            graph,
            producer_name="fastmlp",
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains],
        )
        with replacing(path) as draft:
            draft.write_bytes(model.SerializeToString())


def element_type(dtype: DTypeLike) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declare(name: str, dtype: DTypeLike, row_shape: Sequence[int]) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, element_type(dtype), ["rows", *row_shape])
