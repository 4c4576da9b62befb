"""Everything that a network remembers: its parameters, its optimizer's memory, its randomness."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastmlp._checks import arrays, settings
from fastmlp._core import builds
from fastmlp._core.description import Description, Stage, name_groups
from fastmlp._core.records import Array
from fastmlp._model import blocks, memory, records
from fastmlp._model.memory import Memory

if TYPE_CHECKING:
    from fastmlp._core.engine import Engine


class State:
    """An engine, with views of its groups by name.

    The engine pads its blocks to suit the instruction set, so only such views leave the process.
    """

    def __init__(self, stages: Iterable[Stage], dtype: np.dtype[Any], seed: int = 0) -> None:
        self.stages, self.dtype = tuple(stages), dtype
        self.n_inputs, self.n_outputs = self.stages[0].inputs, self.stages[-1].outputs
        self.output = self.stages[-1].activation
        settings.require_room(self.stages, dtype)
        self.build = builds.build_for(dtype)
        self.engine: Engine = self.build.Engine(self.stages, builds.blas_speed(dtype))
        self.reading, self.writing = self.engine.claims.reading, self.engine.claims.writing
        self.described_groups = name_groups(self.stages)
        self.groups = self.views_of(self.engine.parameters)
        self.size: int = self.engine.n_parameters
        self.seed = self.engine.random_state = seed
        self.memory: Memory | None = None

    @classmethod
    def from_description(cls, description: Description, dtype: Any = None, seed: int = 0) -> Self:
        dtype = settings.dtype(description.dtype if dtype is None else dtype)
        state = cls(description.stages, dtype, seed)
        for (name, group), values in zip(state.lend().items(), description.arrays, strict=True):
            group[...] = arrays.shaped(name, values, group.shape)
        return state

    def describe(self) -> Description:
        """With copies of the parameters, which must be finite."""
        with self.reading():
            self.check_finite()
            return Description(self.stages, [group.copy() for group in self.groups.values()])

    def views_of(self, block: Array) -> dict[str, Array]:
        """The groups within a block that is laid out like the parameters."""
        places = zip(self.described_groups.items(), self.engine.layout, strict=True)
        return {name: blocks.view(block, place, group.shape) for (name, group), place in places}

    def lend(self) -> dict[str, Array]:
        """Views to which anything may be written. The engine distrusts them while they last."""
        return self.views_of(np.asarray(self.engine.claims.lend(self.engine.parameters)))

    def get_flat(self) -> Array:
        """The trainable groups as one vector, each row by row."""
        flat = np.empty(self.size, self.dtype)
        for group, part in self._pair_up(flat):
            part[...] = group
        return flat

    def set_flat(self, flat: Array) -> None:
        for group, part in self._pair_up(flat):
            group[...] = part

    def _pair_up(self, flat: Array) -> Iterable[tuple[Array, Array]]:
        trainable = (self.groups[name] for name, it in self.described_groups.items() if it.trains)
        return zip(trainable, self.engine.split(flat), strict=True)

    def flat_positions(self) -> Array:
        """Where each entry of that vector lies in the block of parameters."""
        views = self.views_of(np.arange(len(self.engine.parameters)))
        return np.concatenate(
            [views[name].ravel() for name, group in self.described_groups.items() if group.trains]
        )

    def check_finite(self) -> None:
        """Name any NaN or infinity that was written into the parameters."""
        for name, group in self.groups.items():
            arrays.finite(name, group, self.dtype, 1)

    def memory_for(self, family: str) -> Memory:
        """What the optimizer remembers so far, or a fresh start if that was another kind's."""
        if self.memory is None or self.memory.family != family:
            self.memory, self.engine.steps = memory.blank(self.engine, family), 0
        return self.memory

    def forget_optimizer(self) -> None:
        self.memory, self.engine.steps = None, 0

    def export(self, training_state: bool) -> tuple[dict[str, Any], dict[str, Array]]:
        """Fields that JSON can hold, and contiguous arrays; see docs/format.md."""
        fields: dict[str, Any] = {"stages": list(map(records.stage_to_json, self.stages))}
        with self.reading():
            tensors = {name: group.copy() for name, group in self.groups.items()}
            if training_state:
                fields["training"] = {
                    "seed": self.seed,
                    "random_state": self.engine.random_state,
                    "optimizer": self.memory and self.memory.family,
                    "steps": self.engine.steps,
                }
                if self.memory:
                    tensors |= {name: part.copy() for name, part in self.memory.arrays().items()}
        return fields, tensors

    @classmethod
    def restore(cls, fields: dict[str, Any], tensors: dict[str, Array]) -> Self:
        """The inverse of `export`. The arrays alone decide how much memory is taken."""
        stages = records.stages_from_json(fields["stages"])
        named = name_groups(stages)
        roles = {group.role for group in named.values()}
        for name in tensors.keys() - named:
            if name.partition(".")[0] in roles:
                raise ValueError(f"the array {name!r:.60} belongs to none of the network's stages")
        groups = [arrays.shaped(name, tensors[name], group.shape) for name, group in named.items()]
        state = cls.from_description(Description(stages, groups))
        if training := fields.get("training"):
            state.seed = settings.count("seed", training["seed"], 0)
            state.engine.random_state = training["random_state"]
            if training["optimizer"] is not None:
                stored = sum(math.prod(tensor.shape) for tensor in tensors.values())
                state.memory = memory.restore(state.engine, training["optimizer"], tensors, stored)
            state.engine.steps = settings.count("steps", training["steps"], 0)
        return state

    # Not `__reduce__`, in which skops accepts no function but the class itself.

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Array]]:
        return self.export(training_state=True)

    def __setstate__(self, exported: tuple[dict[str, Any], dict[str, Array]]) -> None:
        vars(self).update(vars(self.restore(*exported)))
