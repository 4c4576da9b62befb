"""A network as a sequence of stages: what the engine runs, files hold and exports translate."""

import collections
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmlp._core.records import Array

ACTIVATIONS = (
    "identity", "relu", "sigmoid", "tanh", "leaky_relu", "elu", "selu",
    "gelu", "silu", "mish", "softplus", "sin", "exp",
)  # fmt: skip
"""Those that act on each value alone. The last stage may also have softmax."""

TABLE_WIDTH = 4
"""How many numbers an embedding gives for one input."""

CURVES = ("line", "asinh", "sinh", "exp")
"""What a transform may apply to a column. Its group `curves` holds positions in this."""


class Group(NamedTuple):
    """One array of a stage's parameters."""

    role: str
    shape: tuple[int, ...]
    anchor: int | None = None
    """For a number's table, the entry from which the optimizer's differences run outwards."""

    @property
    def trains(self) -> bool:
        return self.role in ("weights", "biases", "scales", "tables")


class Stage(NamedTuple):
    kind: str
    inputs: int
    outputs: int
    groups: tuple[Group, ...]
    activation: str = "identity"


class Table(NamedTuple):
    """The embedding of one input."""

    entries: int
    anchor: int | None = None


@functools.lru_cache(maxsize=256)  # `kernels` asks on every call
def dense(inputs: int, outputs: int, activation: str) -> Stage:
    """activation(x · weights + biases)."""
    groups = Group("weights", (inputs, outputs)), Group("biases", (outputs,))
    return Stage("dense", inputs, outputs, groups, activation)


def dense_stack(sizes: Sequence[int], activations: Sequence[str]) -> list[Stage]:
    return list(map(dense, sizes, sizes[1:], activations))


def embedding(inputs: int, tables: Iterable[Table]) -> Stage:
    """The first inputs are positions at which to interpolate their tables; the rest pass."""
    groups = tuple(Group("tables", (entries, TABLE_WIDTH), anchor) for entries, anchor in tables)
    return Stage("embedding", inputs, inputs + (TABLE_WIDTH - 1) * len(groups), groups)


def scale(size: int) -> Stage:
    """x ⊙ scales."""
    return Stage("scale", size, size, (Group("scales", (size,)),))


def transform(size: int) -> Stage:
    """curve((x − centre) · rate) · gain + offset, for each column. It never trains."""
    roles = "curves", "centres", "rates", "gains", "offsets"
    return Stage("transform", size, size, tuple(Group(role, (size,)) for role in roles))


def name_groups(stages: Iterable[Stage]) -> dict[str, Group]:
    """In order, each under its role and its number among that role's, as `weights.2`."""
    seen: dict[str, int] = collections.defaultdict(int)
    named = {}
    for stage in stages:
        for group in stage.groups:
            named[f"{group.role}.{seen[group.role]}"] = group
            seen[group.role] += 1
    return named


class Description(NamedTuple):
    """Stages, with the values of their groups in order."""

    stages: Sequence[Stage]
    arrays: Sequence[Array]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.arrays[0].dtype

    def by_stage(self) -> Iterator[tuple[Stage, list[Array]]]:
        arrays = iter(self.arrays)
        for stage in self.stages:
            yield stage, [next(arrays) for _ in stage.groups]


def chain(descriptions: Iterable[Description]) -> Description:
    """One after another."""
    parts = list(descriptions)
    stages = [stage for part in parts for stage in part.stages]
    return Description(stages, [array for part in parts for array in part.arrays])
