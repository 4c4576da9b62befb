"""One network of the ensemble: its stages, its initial weights and its optimizer."""

import math

import numpy as np

from fastmlp._core.description import TABLE_WIDTH, Stage, Table, dense_stack, scale
from fastmlp._core.records import Array
from fastmlp._model.state import State
from fastmlp.optimizers import SOAP, AdamW
from fastmlp.training.descent import Learner

from ._recipe import Design
from ._tasks import Task

_FLOAT32 = np.dtype(np.float32)
# The design's own rates and decays are factors on these.
_ADAM = AdamW(betas=(0.9, 0.95), weight_decay=1).rule
_SOAP = SOAP(betas=(0.9, 0.99), weight_decay=1, refresh=20).rule


def new_member(
    embedding: Stage, task: Task, design: Design, batch_size: int, rng: np.random.Generator
) -> tuple[Learner, State]:
    """A learner, and the moving average of its weights, which is what predicts."""
    sizes = [embedding.outputs, *[design.width] * design.depth, task.outputs]
    dense = dense_stack(sizes, [design.activation] * design.depth + [task.activation])
    network = State(
        [embedding, scale(embedding.outputs), *dense], _FLOAT32, int(rng.integers(2**63))
    )
    _initialise(network, rng)
    average = State(network.stages, _FLOAT32)
    average.engine.parameters[:] = network.engine.parameters
    factors = {
        "tables": (design.table_rate, design.table_decay),
        "scales": (design.scale_rate, 0),
        "weights": (design.rate, design.weight_decay),
        "biases": (design.rate, 0),
    }
    learner = Learner(
        network,
        task.objective,
        _SOAP if design.uses_soap else _ADAM,
        batch_size,
        dropout=design.dropout,
        group_scales=np.array([factors[one.role] for one in network.described_groups.values()]),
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
        return 0.04 * noise
    walk = np.cumsum(noise, axis=0)
    return np.asarray(0.12 / math.sqrt(table.entries) * (walk - walk[table.anchor]))
