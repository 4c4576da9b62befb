"""The solver that each public optimizer stands for. BFGS's is imported on use, for SciPy."""

from typing import Any

from fastmlp._core.records import Data, Objective
from fastmlp._model.state import State
from fastmlp.optimizers import BFGS, LBFGS, Optimizer
from fastmlp.training.descent import Descent, Learner, scheduled
from fastmlp.training.driver import Solver
from fastmlp.training.full_batch import FullBatch
from fastmlp.training.lbfgs import LimitedMemoryBFGS


def check(optimizer: Any, state: State, dropout: float) -> None:
    if isinstance(optimizer, Optimizer):
        return
    if not isinstance(optimizer, BFGS | LBFGS):
        raise TypeError(f"optimizer must be an object such as Adam(), not {optimizer!r}")
    if dropout:
        name = type(optimizer).__name__
        raise ValueError(f"{name} needs the same loss at every evaluation, so no dropout")
    if isinstance(optimizer, BFGS):
        from fastmlp.training.bfgs import require_room

        require_room(state.size)


def for_optimizer(
    optimizer: Optimizer | BFGS | LBFGS,
    state: State,
    data: Data,
    objective: Objective,
    epochs: int,
    batch_size: int,
    shuffle: bool,
    dropout: float,
    threads: int | None,
) -> Solver:
    if isinstance(optimizer, Optimizer):
        learner = Learner(state, objective, optimizer.rule, batch_size, shuffle, dropout)
        return Descent([learner], scheduled(data, epochs, batch_size, optimizer.lr), threads)
    problem = FullBatch(state, data, objective, optimizer.weight_decay, threads)
    if isinstance(optimizer, BFGS):
        from fastmlp.training.bfgs import SelfScaledBFGS

        return SelfScaledBFGS(problem, epochs, optimizer.tolerance)
    return LimitedMemoryBFGS(problem, optimizer.scipy_options(epochs))
