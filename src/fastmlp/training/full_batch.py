"""The loss of a whole data set as a function of one float64 vector, for the full-batch solvers."""

import math
from typing import NamedTuple, NoReturn

import numpy as np

from fastmlp._core.builds import build_for
from fastmlp._core.records import Array, Data, Objective
from fastmlp._model.state import State
from fastmlp.training.driver import DivergenceError


class Point(NamedTuple):
    parameters: Array
    loss: float
    """Infinite if it, or the gradient, overflowed."""
    gradient: Array


class FullBatch:
    """The objective, plus `offset` and ½ Σ decay · w²."""

    def __init__(
        self,
        state: State,
        data: Data,
        objective: Objective,
        decay: float | Array,
        threads: int | None,
        offset: float = 0.0,
    ) -> None:
        self.state, self.data, self.objective = state, data, objective
        self.decay, self.threads, self.offset = decay, threads, offset
        self._positions = state.flat_positions()
        self._decays = bool(np.any(decay))

    def read(self) -> Array:
        """The network's parameters."""
        return self.state.engine.parameters.take(self._positions).astype(np.float64, copy=False)

    def write(self, parameters: Array) -> None:
        self.state.engine.parameters[self._positions] = parameters

    def evaluate(self, parameters: Array) -> Point:
        """It leaves the network with these parameters. Overflow must be silenced."""
        self.write(parameters)
        found = np.empty(self.state.size, self.state.dtype)
        loss = self.state.engine.measure(self.data, self.objective, found, None, self.threads)
        gradient = found.astype(np.float64, copy=False)
        if self._decays:
            shrinkage = self.decay * parameters
            loss += float(np.einsum("i,i", shrinkage, parameters)) / 2
            gradient += shrinkage
        is_finite = math.isfinite(loss) and build_for(gradient.dtype).all_within(gradient, 1)
        return Point(parameters, loss + self.offset if is_finite else math.inf, gradient)

    def refuse_start(self) -> NoReturn:
        """Explain why the loss is not finite where the solver begins."""
        self.state.check_finite()
        raise DivergenceError
