"""Mini-batch training, of one network on all threads or of several side by side."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastmlp._core.records import Array, Data, Objective, Rule
from fastmlp._model.memory import FAMILIES
from fastmlp._model.state import State
from fastmlp.schedules import Schedule
from fastmlp.training.driver import DivergenceError, EndEpoch
from fastmlp.training.history import StopReason

if TYPE_CHECKING:
    from fastmlp._core.engine import Training

_FIRST_ROWS = np.arange(4, dtype=np.intp)
_SHORTEST_TURN = 1e-6


class Epoch(NamedTuple):
    """The rows of one epoch, and its rate or each batch's."""

    data: Data
    rates: float | Array
    average_rate: float = 0.0
    """The share of the way to the weights that their moving average goes in a step."""
    seconds: float | None = None
    """If given, one batch is drawn for each rate, and rates are skipped so as to end in time.

    The data must have `rows` of its own, which are shuffled in place.
    """


@dataclass
class Learner:
    """A network, and what stays the same from one of its epochs to the next."""

    state: State
    objective: Objective
    rule: Rule
    batch_size: int
    shuffle: bool = False
    dropout: float = 0.0
    group_scales: Array | None = None
    """Factors on the rate and the weight decay of each group: float64 of shape (groups, 2)."""
    average: Array | None = None
    """A block like the parameters', in which to keep their moving average."""

    def prepare(self, epoch: Epoch) -> "Training":
        state, (data, rates, average_rate, seconds) = self.state, epoch
        memory = state.memory_for(FAMILIES[self.rule.method]).block
        shuffled = np.empty(data.size, np.intp) if self.shuffle else None
        training: Training = state.build.Training(
            state.engine, data, self.objective, self.rule, memory, rates,
            min(self.batch_size, data.size), shuffled, self.dropout, self.group_scales,
            self.average, average_rate,
        )  # fmt: skip
        if seconds is not None:
            training.draw(np.size(rates), seconds)
        return training

    def check(self, loss: float, data: Data, before: Array, threads: int | None) -> None:
        """After divergence, go back to the weights that the epoch began with."""
        engine = self.state.engine
        # No batch has tried the last update, so a few rows do.
        rows = _FIRST_ROWS[: data.size] if data.rows is None else data.rows[: len(_FIRST_ROWS)]
        few = Data(data.X, data.y, data.weights, rows)
        if not math.isfinite(loss + engine.measure(few, self.objective, None, None, threads)):
            engine.parameters[:] = before
            self.state.forget_optimizer()
            self.state.check_finite()
            raise DivergenceError


class Descent(NamedTuple):
    """The solver. `plan` yields an epoch or None for each learner, as often as it likes."""

    learners: Sequence[Learner]
    plan: Iterable[Sequence[Epoch | None]]
    threads: int | None

    def run(self, end_epoch: EndEpoch) -> StopReason:
        for epochs in self.plan:
            learners = list(compress(self.learners, epochs))
            if end_epoch(self._run_epochs(learners, list(filter(None, epochs)))):
                break
        return "epochs"

    def _run_epochs(self, learners: list[Learner], epochs: list[Epoch]) -> float:
        threads = self.threads
        befores = [learner.state.engine.parameters.copy() for learner in learners]
        trainings = list(map(Learner.prepare, learners, epochs))
        if len(trainings) == 1:
            losses = [trainings[0].run(threads)]
        else:
            losses = learners[0].state.build.run_side_by_side(trainings, threads)
        for index, learner in enumerate(learners):
            learner.check(losses[index], epochs[index].data, befores[index], threads)
        return sum(losses) / len(losses)


def scheduled(
    data: Data, epochs: int, batch_size: int, lr: float | Schedule
) -> Iterator[tuple[Epoch]]:
    """The plan of one learner that sees the same rows so many times."""
    steps = -(-data.size // batch_size)
    for epoch in range(epochs):
        rates = _rates(lr, epoch * steps, steps, epochs * steps) if callable(lr) else lr
        yield (Epoch(data, rates),)


def paced(
    parts: Sequence[Data],
    steps: Sequence[int],
    rates: Callable[[Array], Array],
    rounds: int,
    averaging: float,
    deadline: float,
    threads: int,
) -> Iterator[list[Epoch]]:
    """The plan of learners that each take so many steps in rounds, or fewer to meet a deadline.

    `rates` maps shares of the run to rates, and `averaging` is the share that a moving average
    remembers. The deadline is on the monotonic clock.
    """
    parts = [
        data._replace(rows=np.arange(data.size) if data.rows is None else data.rows.copy())
        for data in parts
    ]
    counts, turns = [math.ceil(own / rounds) for own in steps], math.ceil(len(parts) / threads)
    overhead = 0.0  # of judging a round, and of the last batch that runs over
    for done in range(rounds):
        started = time.monotonic()
        allowed = (deadline - started) / (rounds - done)
        if done and allowed <= 0:
            return
        seconds = max(allowed - overhead, allowed / 2, _SHORTEST_TURN)
        yield [
            Epoch(
                data,
                rates((done + (np.arange(count) + 0.5) / count) / rounds),
                1 / (averaging * count * rounds),
                seconds / turns,
            )
            for data, count in zip(parts, counts, strict=True)
        ]
        overhead = max(time.monotonic() - started - seconds, 0.0)


def _rates(schedule: Schedule, first: int, count: int, total: int) -> Array:
    rates = np.fromiter((schedule(step / total) for step in range(first, first + count)), float)
    wrong = ~np.isfinite(rates) | (rates < 0)
    if wrong.any():
        step = wrong.argmax()
        raise ValueError(
            f"the schedule gave the rate {rates[step]} at progress {(first + step) / total:g}; "
            "it must be finite and at least 0"
        )
    return rates


def take_step(
    state: State,
    data: Data,
    objective: Objective,
    rule: Rule,
    rate: float,
    dropout: float,
    threads: int | None,
) -> float:
    """One update on all of `data`. It needs no checkpoint, as no overflow is ever stored."""
    engine = state.engine
    earlier = state.memory, engine.steps
    memory, steps = state.memory_for(FAMILIES[rule.method]).block, engine.steps
    loss: float = state.build.Training(
        engine, data, objective, rule, memory, rate, data.size, None, dropout
    ).run(threads)
    if engine.steps == steps:
        state.memory, engine.steps = earlier
    elif math.isnan(loss):
        state.forget_optimizer()
    if math.isnan(loss):
        state.check_finite()
        raise DivergenceError
    return loss
