"""Everything that a network remembers: its parameters, its optimizer's moments, its randomness."""

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastmlp import _engine, _settings, _validation
from fastmlp._core.records import TABLE_WIDTH, Array, Rule, Table

if TYPE_CHECKING:
    from fastmlp._core.engine import Engine

# Update methods whose moments mean the same, so that training can go on from one to another.
_FAMILIES = {
    "plain": "sgd",
    "momentum": "sgd",
    "nesterov": "sgd",
    "adam": "adam",
    "rmsprop": "rmsprop",
}


class State:
    """An engine with views of its memory.

    The engine pads its blocks to suit the instruction set. Whatever leaves the process goes through
    `flatten`, which gives each group row by row: a layer's weights, then its biases.

    With `tables`, an embedding and a scale come before the dense layers, and their groups after
    those of the dense layers. `sizes` are the dense layers'; `engine.sizes[0]` counts the inputs.
    """

    def __init__(
        self,
        sizes: Any,
        activation: Any,
        output: Any,
        dtype: Any,
        seed: int,
        tables: Sequence[Table] | None = None,
    ) -> None:
        self.dtype = _settings.dtype(dtype)
        self.sizes = _settings.sizes(sizes, self.dtype.itemsize)
        self.activations = _settings.activations(activation, output, self.sizes)
        self.tables = None if tables is None else _settings.tables(tables, self.sizes[0])
        self.build = _engine.build_for(self.dtype)
        self.engine: Engine = self.build.Engine(
            self.sizes, self.activations, _engine.blas_is_fast(), self.tables
        )
        self.reading, self.writing = self.engine.claims.reading, self.engine.claims.writing
        self.groups = group_views(self.engine, self.engine.parameters)
        self.size: int = self.engine.n_parameters
        self.seed = self.engine.random_state = seed
        self.family: str | None = None
        self.moments: Array = self.engine.new_block(0)

    def flatten(self, block: Array) -> Array:
        flat = np.empty(self.size, self.dtype)
        for group, part in self._pair_up(block, flat):
            part[...] = group
        return flat

    def fill(self, block: Array, flat: Array) -> None:
        for group, part in self._pair_up(block, flat):
            group[...] = part

    def _pair_up(self, block: Array, flat: Array) -> list[tuple[Array, Array]]:
        groups = self.groups if block is self.engine.parameters else group_views(self.engine, block)
        return list(zip(groups, flat_views(self.engine, flat), strict=True))

    def moments_for(self, rule: Rule) -> Array:
        """The moments so far, or fresh ones if they were another kind of optimizer's."""
        family = _FAMILIES[rule.method]
        if family != self.family:
            self.moments, self.family, self.engine.steps = self.engine.new_block(2), family, 0
        return self.moments

    def check_finite(self) -> None:
        """Name any NaN or infinity that was written into the parameters."""
        for name, group in self.named_groups().items():
            _validation.finite(name, group, self.dtype, 1)

    def forget_moments(self) -> None:
        self.moments, self.family, self.engine.steps = self.engine.new_block(0), None, 0

    def export(self, training_state: bool) -> tuple[dict[str, Any], dict[str, Array]]:
        """Settings that JSON can hold, and contiguous arrays; see docs/format.md."""
        settings: dict[str, Any] = {"activations": list(self.activations)}
        if self.tables is not None:
            settings["anchors"] = [table.anchor for table in self.tables]
        with self.reading():
            arrays = {name: group.copy() for name, group in self.named_groups().items()}
            if training_state:
                settings["training"] = {
                    "seed": self.seed,
                    "random_state": self.engine.random_state,
                    "optimizer": self.family,
                    "steps": self.engine.steps,
                }
                arrays |= {name: self.flatten(block) for name, block in self._named_moments()}
        return settings, arrays

    @classmethod
    def restore(cls, settings: dict[str, Any], arrays: dict[str, Array]) -> Self:
        """The inverse of `export`. The arrays alone decide how much memory is taken."""
        *hidden, output = settings["activations"]
        weights = [arrays[f"weights.{index}"] for index in range(len(hidden) + 1)]
        tables = None
        if "anchors" in settings:
            tables = [
                Table(arrays[f"tables.{index}"].size // TABLE_WIDTH, anchor)
                for index, anchor in enumerate(settings["anchors"])
            ]
        state = cls(sizes_of(weights), hidden, output, weights[0].dtype, 0, tables)
        for name, group in state.named_groups().items():
            group[...] = _validation.shaped(name, arrays[name], group.shape)
        if training := settings.get("training"):
            state.seed = _settings.count("seed", training["seed"], 0)
            state.engine.random_state = training["random_state"]
            state.engine.steps = _settings.count("steps", training["steps"], 0)
            if training["optimizer"] is not None:
                state.family = _settings.choice(
                    "optimizer", training["optimizer"], _FAMILIES.values()
                )
                state.moments = state.engine.new_block(2)
        for name, block in state._named_moments():
            state.fill(block, _validation.shaped(name, arrays[name], (state.size,)))
        return state

    def named_groups(self) -> dict[str, Array]:
        layers = range(len(self.activations))
        names = [f"{kind}.{index}" for index in layers for kind in ("weights", "biases")]
        if self.tables is not None:
            names += ["scale", *(f"tables.{index}" for index in range(len(self.tables)))]
        return dict(zip(names, self.groups, strict=True))

    def _named_moments(self) -> list[tuple[str, Array]]:
        names = {None: [], "sgd": ["moments.first"]}.get(
            self.family, ["moments.first", "moments.second"]
        )
        return list(zip(names, self.moments.reshape(2, -1), strict=False))


def group_views(engine: "Engine", block: Array) -> list[Array]:
    """The groups within a block that is laid out like the parameters, without their padding."""
    return [
        block[start : start + shape[0] * stride].reshape(-1, stride)[:, : shape[1]]
        if len(shape) == 2
        else block[start : start + shape[0]]
        for start, shape, stride in engine.layout
    ]


def flat_views(engine: "Engine", flat: Array) -> list[Array]:
    """The groups within a vector of all the parameters, or of their gradients."""
    views, start = [], 0
    for _, shape, _ in engine.layout:
        stop = start + math.prod(shape)
        views.append(flat[start:stop].reshape(shape))
        start = stop
    return views


def sizes_of(weights: list[Array]) -> list[int]:
    """The layer sizes of a chain of weight matrices."""
    if not weights or any(matrix.ndim != 2 for matrix in weights):
        raise ValueError("weights must be a list of matrices, each of shape (inputs, outputs)")
    for index, (before, after) in enumerate(itertools.pairwise(weights)):
        if before.shape[1] != len(after):
            raise ValueError(
                f"weights[{index}] has {before.shape[1]} outputs, but weights[{index + 1}] has "
                f"{len(after)} inputs; each has shape (inputs, outputs)"
            )
    return [len(weights[0]), *(matrix.shape[1] for matrix in weights)]
