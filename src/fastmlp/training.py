"""The training loops behind every level of the interface: mini-batch epochs, and L-BFGS.

The caller holds `state.writing()`.
"""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastmlp import _machine
from fastmlp._core.records import Array, Data, Objective, Rule
from fastmlp._state import State
from fastmlp.schedules import Schedule

EndEpoch = Callable[[float], bool]
"""Given an epoch's loss, says whether to stop."""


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
    _checkpoint: Array | None = field(default=None, init=False)

    def run(self, data: Data, epochs: int, lr: float | Schedule, end_epoch: EndEpoch) -> None:
        steps = -(-data.size // self.batch_size)
        for epoch in range(epochs):
            rates = _rates(lr, epoch * steps, steps, epochs * steps) if callable(lr) else lr
            if end_epoch(self.run_epoch(data, rates)):
                return

    def run_epoch(self, data: Data, rates: float | Array) -> float:
        """Return the epoch's loss. After divergence, go back to weights whose loss was finite."""
        state, engine = self.state, self.state.engine
        moments = state.moments_for(self.rule)
        before, steps = engine.parameters.copy(), engine.steps
        shuffled = np.empty(data.size, np.intp) if self.shuffle else None
        loss = engine.train(
            data, self.objective, self.rule, moments, rates, self.group_scales,
            min(self.batch_size, data.size), shuffled, self.dropout, self.threads,
        )  # fmt: skip
        if engine.steps > steps:  # so the first batch's loss was finite
            self._checkpoint = before
        if math.isnan(loss):
            if self._checkpoint is not None:
                engine.parameters[:] = self._checkpoint
                state.forget_moments()
            raise DivergenceError
        return loss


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
    engine, moments = state.engine, state.moments_for(rule)
    steps = engine.steps
    loss = engine.train(
        data, objective, rule, moments, rate, None, data.size, None, dropout, threads
    )
    if math.isnan(loss):
        if engine.steps > steps:
            state.forget_moments()
        raise DivergenceError
    return loss


class _SerialBlas:
    """While any thread has this open, SciPy's BLAS starts no threads of its own.

    L-BFGS-B's algebra is too small to gain from them, and they spin on the cores that the engine
    needs. The limit is process-wide, so the last to leave restores it.
    """

    def __init__(self) -> None:
        self.lock, self.holders, self.earlier = threading.Lock(), 0, 1

    def __enter__(self) -> None:
        with self.lock:
            if not self.holders and (blas := _machine.blas()):
                self.earlier = blas.get_num_threads()
                blas.set_num_threads(1)
            self.holders += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.holders -= 1
            if not self.holders and (blas := _machine.blas()):
                blas.set_num_threads(self.earlier)


_serial_blas = _SerialBlas()


def run_lbfgs(
    state: State,
    data: Data,
    objective: Objective,
    decay: float | Array,
    options: Any,
    end_epoch: EndEpoch,
    threads: int | None,
    offset: float = 0.0,
) -> Any:
    """Minimise the loss plus ½ Σ decay · w² with SciPy, given its options; return its result.

    `offset` is added to the loss. It matters because SciPy stops on a small relative gain.
    """
    from scipy.optimize import minimize

    threads = threads or _machine.default_threads()  # now, as the default follows the BLAS's count
    engine, gradient = state.engine, state.engine.new_block()
    accepted = state.flatten(engine.parameters).astype(np.float64)

    def loss_and_gradient(flat: Array) -> tuple[float, Array]:
        with np.errstate(over="ignore"):
            state.fill(engine.parameters, flat)
        loss = engine.measure(data, objective, gradient, None, threads)
        pull = decay * flat
        slope = state.flatten(gradient) + pull
        if not (math.isfinite(loss) and np.isfinite(slope).all()):
            raise DivergenceError
        return loss + offset + float((pull * flat).sum()) / 2, slope

    def end_iteration(intermediate_result: Any) -> None:
        accepted[:] = intermediate_result.x
        state.fill(engine.parameters, accepted)
        if end_epoch(float(intermediate_result.fun)):
            raise StopIteration

    try:
        with _serial_blas:
            return minimize(
                loss_and_gradient,
                accepted.copy(),
                jac=True,
                method="L-BFGS-B",
                callback=end_iteration,
                options=options,
            )
    finally:
        state.fill(engine.parameters, accepted)  # not a trial point of the line search
