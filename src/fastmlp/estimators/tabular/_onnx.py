"""A whole tabular model as an ONNX graph: columns, encoding, networks and the way back."""

import os
from typing import Any

import numpy as np

from fastmlp._core.features import MATCH, SOFT_LIMIT
from fastmlp._core.records import Array
from fastmlp.io.onnx import add_ensemble
from fastmlp.io.onnx_graph import Graph, Output

from . import _levels
from ._column_types import Column
from ._columns import Schema
from ._encoding import Encoding
from ._model import Model
from ._tasks import Classification, Regression

# What `str` makes of booleans and of missing values.
_USUAL_WORDS = ("True", "False", "true", "false", "None", "nan", "NaN", "<NA>", "NaT", "null", "")
_DAY = 86_400
_DAYS_BEFORE_1970 = 719_162  # from Monday, 1 January of the year 1


def to_onnx(model: Model[Any], path: str | os.PathLike[str]) -> None:
    op = Graph(np.float64)
    inputs = _encode(op, model.encoding, *_read(op, model.schema))

    def run(part: Model[Any]) -> str:
        return add_ensemble(op, part.ensemble.describe(), inputs, part.ensemble.shares.tolist())

    if isinstance(model.task, Classification):
        op.write(path, output=_probabilities(op, model.task, run(model)))
        return
    values = _values(op, model.task, run(model))
    outputs = {"output": _choose(op, model.task, values, np.array(model.task.central))}
    if model.intervals:
        values = _values(op, model.intervals.task, run(model.intervals))
    task = (model.intervals or model).task
    if task.quantiles:
        outputs["quantiles"] = _choose(op, task, values, np.array(task.asked))
    op.write(path, **outputs)


def _read(op: Graph, schema: Schema) -> tuple[list[str], list[str]]:
    """The columns of `Features`' two matrices."""
    given = {}
    for column in schema.columns:
        if column.kind == "text":
            raise ValueError(
                f"ONNX cannot express the column {column.name!r}, which is read as free text. "
                "Fit without it, or list it in categorical_features."
            )
        if column.width and column.codes:
            raise ValueError(
                f"ONNX cannot express the column {column.name!r}, which mixes {column.kind}s with "
                "words. Fit with the words corrected, or in a column of their own."
            )
        is_string = column.kind == "category" or column.rare > 0
        name = column.name if isinstance(column.name, str) else f"x{column.name}"
        given[column.name] = op.input(name, object if is_string else np.float64)
    numbers = []
    for column in schema.numeric.values():
        value = given[column.name]
        numbers += _date_parts(op, value) if "date" in column.kind else [value]
    return numbers, [_code(op, column, given[column.name]) for column in schema.coded]


def _date_parts(op: Graph, seconds: str) -> list[str]:
    missing = op("IsNaN", seconds)
    since_year_1 = op("Add", op("Where", missing, 0.0, seconds), _DAYS_BEFORE_1970 * _DAY)
    days = op("Div", op.cast(since_year_1, np.int64), np.array(_DAY))
    day = days
    # Of four centuries, and of four years, the last has one day more.
    for cycle, quarter in ((146_097, 36_524), (1461, 365)):
        day = op("Mod", day, np.array(cycle))
        whole = op("Min", op("Div", day, np.array(quarter)), np.array(3))
        day = op("Sub", day, op("Mul", whole, np.array(quarter)))
    midnight = op("Mul", op("Sub", op.cast(days, op.dtype), _DAYS_BEFORE_1970), _DAY)
    hour = op("Div", op("Sub", seconds, midnight), 3600)
    counts = [op.cast(count, op.dtype) for count in (day, op("Mod", days, np.array(7)))]
    return [seconds, *(op("Where", missing, seconds, count) for count in counts), hour]


def _code(op: Graph, column: Column, text: str) -> str:
    """Looks levels up by their digests, so that this file holds none in clear either."""
    codes = column.codes | {_levels.digest(word): column.code(word) for word in _USUAL_WORDS}
    high, low = (
        op.cast(op("MurmurHash3", text, domain="com.microsoft", seed=seed, positive=0), np.int64)
        for seed in (0, 1)
    )
    # The operator's halves are signed. A bit less of the upper one keeps the sum from overflowing.
    halves = np.frombuffer(bytes.fromhex("".join(codes)), ">i4").reshape(-1, 2).astype(np.int64)
    return op(
        "LabelEncoder",
        op("Add", op("Mul", high, np.array(2**31)), low),
        domain="ai.onnx.ml",
        keys_int64s=(halves @ [2**31, 1]).tolist(),
        values_int64s=[max(code, _levels.UNKNOWN) for code in codes.values()],
        default_int64=_levels.UNKNOWN,
    )


def _encode(op: Graph, encoding: Encoding, numbers: list[str], codes: list[str]) -> str:
    """As `Encoding.encode`."""

    def stack(columns: list[str], chosen: list[int]) -> str:
        return op("Concat", *(op("Unsqueeze", columns[at], np.array([1])) for at in chosen), axis=1)

    parts = []
    if encoding.numbers:
        given, medians = stack(numbers, encoding.numbers), np.array(encoding.medians)
        missing = op("IsNaN", given)
        filled = op("Where", missing, medians, given)
    if encoding.curves:
        parts.append(_positions(op, filled, encoding.curves))
    if encoding.exact:
        positions = _positions(op, op("Where", missing, -np.inf, given), encoding.exact)
        nearest = op.cast(op.cast(op("Add", positions, 0.5), np.int64), op.dtype)
        guards = np.array([len(values) - 1.0 for values in encoding.exact.values()])
        is_near = op("Less", op("Abs", op("Sub", positions, nearest)), MATCH)
        parts.append(op("Where", op("And", is_near, op("Less", nearest, guards)), nearest, 0.0))
    if encoding.embedded:
        parts.append(op.cast(stack(codes, encoding.embedded), op.dtype))
    if encoding.numbers:
        z = _clip(op, op("Div", op("Sub", filled, medians), np.array(encoding.spreads)), -1e9, 1e9)
        excess = op("Div", op("Mul", z, z), SOFT_LIMIT**2)
        parts.append(op("Div", z, op("Sqrt", op("Add", excess, 1.0))))
    if encoding.flagged:
        parts.append(op.cast(op("IsNaN", stack(numbers, encoding.flagged)), op.dtype))
    if encoding.signed:
        parts.append(op("Gather", np.array([0.0, -1.0, 1.0]), stack(codes, encoding.signed)))
    if not parts:
        raise ValueError("No column varied at fit, so there is nothing to export.")
    return op("Concat", *parts, axis=1)


def _positions(op: Graph, numbers: str, tables: dict[int, list[float]]) -> str:
    """`np.interp` from each table's points to their ranks, by one binary search for them all."""
    slots, points = zip(*tables.items(), strict=True)
    x = op("Gather", numbers, np.array(slots), axis=1)
    knots, lengths = op.constant(np.concatenate(points)), np.array([len(own) for own in points])
    firsts = np.cumsum(lengths) - lengths
    below = op.constant(firsts)
    for power in reversed(range(int(lengths.max()).bit_length())):
        tried = op("Min", op("Add", below, np.array(2**power)), firsts + lengths - 2)
        below = op("Where", op("Less", x, op("Gather", knots, tried)), below, tried)
    lower, upper = (op("Gather", knots, op("Add", below, np.array(step))) for step in (0, 1))
    share = _clip(op, op("Div", op("Sub", x, lower), op("Sub", upper, lower)), 0.0, 1.0)
    return op("Add", op.cast(op("Sub", below, firsts), op.dtype), share)


def _clip(op: Graph, x: str, low: float | Array, high: float | Array) -> str:
    return op("Min", op("Max", x, low), high)


def _probabilities(op: Graph, task: Classification, outputs: str) -> Output:
    count = len(task.classes)
    kept = op("Gather", outputs, np.arange(count), axis=1)
    return Output(op("Div", kept, op("ReduceSum", kept, np.array([1]))), op.dtype, [count])


def _values(op: Graph, task: Regression, outputs: str) -> str:
    """As `Regression.decode`."""
    levels = task.outputs // len(task.means)
    standard = op("Reshape", outputs, np.array([0, len(task.means), levels]))
    if levels > 1:
        standard = op("TopK", standard, np.array([levels]), largest=0)
    means, deviations, lows, highs = task.statistics
    return _clip(op, op("Add", op("Mul", standard, deviations), means), lows, highs)


def _choose(op: Graph, task: Regression, values: str, levels: Array) -> Output:
    chosen = op("Gather", values, levels, axis=2)
    if task.flat:
        return Output(op("Gather", chosen, np.array(0), axis=1), op.dtype, levels.shape)
    return Output(chosen, op.dtype, [len(task.means), *levels.shape])
