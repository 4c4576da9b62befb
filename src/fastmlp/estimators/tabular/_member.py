"""One network of the ensemble, and its training."""

import math
import time
from collections.abc import Callable
from threading import Event

import numpy as np

from fastmlp._core.records import TABLE_WIDTH, Array, Data, Table
from fastmlp._state import State
from fastmlp.optimizers import AdamW
from fastmlp.training import Trainer

from ._recipe import Recipe
from ._tasks import Task

# Steps between updates of the average and looks at the clock.
_BURST = 8


class Member:
    """Trains on ``data.rows``. Only ``average``, a moving average of the weights, predicts."""

    def __init__(
        self,
        new_network: Callable[[], State],
        task: Task,
        recipe: Recipe,
        data: Data,
        rng: np.random.Generator,
    ) -> None:
        assert data.rows is not None
        self._recipe, self._data, self._rows, self._rng = recipe, data, data.rows, rng
        self._queue = data.rows[:0]
        self._bursts = 0
        self._progress = 0.0
        self.was_hurried = False

        network, self.average = new_network(), new_network()
        _initialise(network, rng)
        self.average.engine.parameters[:] = network.engine.parameters
        self._trainer = Trainer(
            network,
            task.objective,
            AdamW(betas=(0.9, 0.95), weight_decay=recipe.weight_decay).rule,
            min(recipe.batch_size, data.size),
            dropout=recipe.dropout,
            threads=1,
            group_scales=np.array([_factors(name, recipe) for name in network.named_groups()]),
        )

    def train_round(self, seconds: float, cancelled: Event) -> None:
        """Train for a round. If that would outlast ``seconds``, skip ahead in the schedule."""
        steps, share = math.ceil(self._recipe.steps / self._recipe.rounds), 1 / self._recipe.rounds
        origin, started = self._progress, time.monotonic()
        done = 0
        while done < steps and not cancelled.is_set():
            count = min(_BURST, steps - done)
            midpoints = origin + share * (done + 0.5 + np.arange(count)) / steps
            batches = self._data._replace(rows=self._draw(count * self._trainer.batch_size))
            self._trainer.run_epoch(batches, self._recipe.rates(midpoints))
            due = int(steps * (time.monotonic() - started) / seconds)
            self.was_hurried |= due > done + count
            done = min(max(done + count, due), steps)
            self._update_average(origin + share * done / steps)

    def _draw(self, count: int) -> Array:
        """The next rows of an endless sequence of shuffled epochs."""
        while len(self._queue) < count:
            self._queue = np.concatenate([self._queue, self._rng.permutation(self._rows)])
        rows, self._queue = self._queue[:count], self._queue[count:]
        return rows

    def _update_average(self, progress: float) -> None:
        elapsed, self._progress = progress - self._progress, progress
        self._bursts += 1
        # A plain mean at first, so that the initial weights leave no trace.
        weight = max(elapsed / max(self._recipe.averaging, elapsed), 1 / self._bursts)
        average = self.average.engine.parameters
        average += weight * (self._trainer.state.engine.parameters - average)


def blank_network(n_inputs: int, tables: list[Table], task: Task, recipe: Recipe) -> State:
    if not recipe.learn_differences:
        tables = [table._replace(anchor=None) for table in tables]
    embedded = n_inputs + (TABLE_WIDTH - 1) * len(tables)
    sizes = [embedded, *[recipe.width] * recipe.depth, task.outputs]
    return State(sizes, "silu", task.activation, np.float32, 0, tables)


def _initialise(network: State, rng: np.random.Generator) -> None:
    """Biases and the last layer stay at zero."""
    groups = network.named_groups()
    network.engine.random_state = int(rng.integers(2**63))
    for layer in range(len(network.activations) - 1):
        weights = groups[f"weights.{layer}"]
        weights[:] = rng.normal(0, len(weights) ** -0.5, weights.shape)
    groups["scale"][:] = 1
    for index, table in enumerate(network.tables or ()):
        groups[f"tables.{index}"][:] = _initial_entries(table, rng).ravel()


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
    rate = {"scale": recipe.scale_rate, "tables": recipe.table_rate}.get(kind, 1.0)
    return rate, float(kind == "weights")
