"""The loop over mini-batch epochs that is behind every level of the interface.

The caller holds `state.writing()`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastmlp._core.records import Array, Data, Objective, Rule
from fastmlp._state import State
from fastmlp.schedules import Schedule

EndEpoch = Callable[[float], bool]
"""Given an epoch's loss, says whether to stop."""

_FIRST_ROWS = np.arange(4, dtype=np.intp)


class DivergenceError(ValueError):
    """The loss or the weights overflowed."""

    def __str__(self) -> str:
        return (
            "training diverged: the loss or the weights overflowed. Lower the learning rate, or "
            "scale the inputs and targets. The network keeps its last finite weights."
        )


@dataclass
class Trainer:
    """Runs epochs of mini-batches."""

    state: State
    objective: Objective
    rule: Rule
    batch_size: int
    shuffle: bool = False
    dropout: float = 0.0
    threads: int | None = None
    group_scales: Array | None = None
    """Factors on the rate and the weight decay of each group: float64 of shape (groups, 2)."""

    def run(self, data: Data, epochs: int, lr: float | Schedule, end_epoch: EndEpoch) -> None:
        steps = -(-data.size // self.batch_size)
        for epoch in range(epochs):
            rates = _rates(lr, epoch * steps, steps, epochs * steps) if callable(lr) else lr
            if end_epoch(self.run_epoch(data, rates)):
                return

    def run_epoch(self, data: Data, rates: float | Array) -> float:
        """Return the epoch's loss. After divergence, go back to the weights that it began with."""
        state, engine = self.state, self.state.engine
        moments, before = state.moments_for(self.rule), engine.parameters.copy()
        shuffled = np.empty(data.size, np.intp) if self.shuffle else None
        loss = engine.train(
            data, self.objective, self.rule, moments, rates, self.group_scales,
            min(self.batch_size, data.size), shuffled, self.dropout, self.threads,
        )  # fmt: skip
        # No batch has tried the last update, so a few rows do.
        rows = _FIRST_ROWS[: data.size] if data.rows is None else data.rows[: len(_FIRST_ROWS)]
        few = Data(data.X, data.y, data.weights, rows)
        if math.isfinite(loss + engine.measure(few, self.objective, None, None, self.threads)):
            return loss
        engine.parameters[:] = before
        state.forget_moments()
        state.check_finite()
        raise DivergenceError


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
    earlier = state.moments, state.family, engine.steps
    moments, steps = state.moments_for(rule), engine.steps
    loss = engine.train(
        data, objective, rule, moments, rate, None, data.size, None, dropout, threads
    )
    if engine.steps == steps:
        state.moments, state.family, engine.steps = earlier
    elif math.isnan(loss):
        state.forget_moments()
    if math.isnan(loss):
        state.check_finite()
        raise DivergenceError
    return loss
