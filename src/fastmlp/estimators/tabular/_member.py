"""One network of the ensemble: its stages, its initial weights and its optimizer."""

import math

import numpy as np

from fastmlp._core.description import (
    TABLE_WIDTH,
    Stage,
    Table,
    dense_stack,
    embedding,
    scale,
)
from fastmlp._core.records import Array
from fastmlp._model.state import State
from fastmlp.optimizers import AdamW
from fastmlp.training.descent import Learner

from ._recipe import Recipe
from ._tasks import Task

_FLOAT32 = np.dtype(np.float32)


def member_stages(n_inputs: int, tables: list[Table], task: Task, recipe: Recipe) -> list[Stage]:
    if not recipe.learn_differences:
        tables = [table._replace(anchor=None) for table in tables]
    first = embedding(n_inputs, tables)
    sizes = [first.outputs, *[recipe.width] * recipe.depth, task.outputs]
    return [
        first,
        scale(first.outputs),
        *dense_stack(sizes, ["silu"] * recipe.depth + [task.activation]),
    ]


def new_member(
    stages: list[Stage], task: Task, recipe: Recipe, rng: np.random.Generator
) -> tuple[Learner, State]:
    """A learner, and the moving average of its weights, which is what predicts."""
    network = State(stages, _FLOAT32, int(rng.integers(2**63)))
    _initialise(network, rng)
    average = State.from_description(network.describe())
    learner = Learner(
        network,
        task.objective,
        AdamW(betas=(0.9, 0.95), weight_decay=recipe.weight_decay).rule,
        recipe.batch_size,
        dropout=recipe.dropout,
        group_scales=np.array([_factors(name, recipe) for name in network.groups]),
        average=average.engine.parameters,
    )
    return learner, average


def _initialise(network: State, rng: np.random.Generator) -> None:
    """Biases and the last layer stay at zero."""
    for (role, shape, anchor), values in list(
        zip(network.described_groups.values(), network.groups.values(), strict=True)
    )[:-2]:
        if role == "weights":
            values[:] = rng.normal(0, shape[0] ** -0.5, shape)
        elif role == "tables":
            values[:] = _initial_entries(Table(shape[0], anchor), rng)
        elif role == "scales":
            values[:] = 1


def _initial_entries(table: Table, rng: np.random.Generator) -> Array:
    noise = rng.normal(size=(table.entries, TABLE_WIDTH))
    if table.anchor is None:
        noise[0] = 0  # An unseen category says nothing.
        return 0.1 * noise
    walk = np.cumsum(noise, axis=0)
    return np.asarray(0.3 / math.sqrt(table.entries) * (walk - walk[table.anchor]))


def _factors(group: str, recipe: Recipe) -> tuple[float, float]:
    """A parameter group's factors on the learning rate and on the weight decay."""
    kind = group.partition(".")[0]
    rate = {"scales": recipe.scale_rate, "tables": recipe.table_rate}.get(kind, 1.0)
    return rate, float(kind == "weights")
