"""The two ways to train a surrogate's networks: SOAP side by side, and BFGS one at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fastmlp._core.description import dense_stack
from fastmlp._core.records import Array, Data
from fastmlp._model import initial
from fastmlp._model.state import State
from fastmlp.optimizers import SOAP
from fastmlp.training import driver
from fastmlp.training.bfgs import SelfScaledBFGS, broyden_scaling
from fastmlp.training.data import weighted_mean
from fastmlp.training.descent import Descent, Learner, paced
from fastmlp.training.full_batch import FullBatch
from fastmlp.training.history import History, StopReason
from fastmlp.training.monitor import Monitor

from ._budget import Budget, bfgs_iteration_seconds, soap_step_seconds
from ._problem import FLOAT64, Problem

_FLOAT32 = np.dtype(np.float32)
_ROUNDS, _WARM_UP, _AVERAGING = 20, 0.03, 0.02
# Under a time limit, SOAP plans this many times the estimated steps and skips those it cannot take.
_SPARE_STEPS = 5
_ITERATIONS_PER_STAGE = 40
_DECAY_PER_ERROR = 0.2


@dataclass
class Member:
    """A network in standard units, with the rows that it learns from and those it never sees."""

    network: State
    rows: Array
    held_out: Array


@dataclass
class Workshop:
    """What the members of one fit share."""

    problem: Problem
    budget: Budget
    threads: int
    rng: np.random.Generator
    is_good_enough: Callable[[Sequence[Member]], bool]

    @property
    def passes(self) -> float:
        problem = self.problem
        directions = min(problem.n_inputs, problem.n_outputs)
        return 1 if problem.data.jacobians is None else 1.3 + 1.3 * directions

    def new_member(self, hidden: Sequence[int], rows: Array, held_out: Array) -> Member:
        sizes = [self.problem.n_inputs, *hidden, self.problem.n_outputs]
        stages = dense_stack(sizes, ["silu"] * len(hidden) + ["identity"])
        network = State(stages, _FLOAT32, int(self.rng.integers(2**63)))
        initial.initialize(network, self.rng)
        network.groups[f"weights.{len(hidden)}"] *= 0.1
        return Member(network, rows, held_out)

    def loss(self, network: State, rows: Array) -> float:
        """Of the values alone."""
        data = self.problem.data._replace(rows=rows, jacobians=None)
        objective = weighted_mean(self.problem.objective, data)
        return network.engine.measure(data, objective, None, None, self.threads)

    def _monitor(
        self, members: Sequence[Member], *callbacks: Callable[[History], object]
    ) -> Monitor:
        def judge(history: History) -> float:
            losses = [self.loss(member.network, member.held_out) for member in members]
            history.validation_loss.append(math.exp(np.log(np.add(losses, 1e-300)).mean()))
            return history.validation_loss[-1]

        def is_done(history: History) -> bool:
            is_best = history.best_epoch == len(history.loss) - 1  # and so what will be kept
            return is_best and self.is_good_enough(members)

        calls = [self.budget.show, *callbacks, is_done]
        return Monitor([one.network.engine.parameters for one in members], judge, callbacks=calls)

    def descend(
        self,
        members: Sequence[Member],
        seconds: float,
        batch_size: int,
        rate: float,
        weight_decay: float = 0.0,
        most_steps: float = math.inf,
    ) -> None:
        """Each member becomes the moving average of a copy that SOAP trains."""
        problem, budget = self.problem, self.budget
        batch_size = min(batch_size, *(len(member.rows) for member in members))
        costs = [soap_step_seconds(one.network.size, batch_size, self.passes) for one in members]
        step_cost = max(sum(costs) / 2, *costs)
        steps = seconds / step_cost * (_SPARE_STEPS if budget.is_timed else 1)
        steps = max(math.ceil(min(steps, most_steps)), _ROUNDS)
        rule = SOAP(betas=(0.95, 0.97), eps=1e-14, refresh=30, weight_decay=weight_decay).rule
        learners = [
            Learner(
                State.from_description(member.network.describe(), seed=member.network.seed),
                problem.objective,
                rule,
                batch_size,
                average=member.network.engine.parameters,
            )
            for member in members
        ]
        data = problem.data
        data = data._replace(jacobians=None if data.jacobians is None else _single(data.jacobians))

        def rates(progress: Array) -> Array:
            return np.asarray(
                rate * np.minimum(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
            )

        parts = [data._replace(rows=member.rows) for member in members]
        deadline = budget.deadline(seconds)
        plan = paced(
            parts, [steps] * len(parts), rates, _ROUNDS, _AVERAGING, deadline, self.threads
        )
        monitor = self._monitor(members, lambda _: budget.charge(step_cost * steps / _ROUNDS))
        driver.train(Descent(learners, plan, self.threads), monitor)

    def polish(self, member: Member, seconds: float) -> None:
        """In float64, until the time is up or the held-out loss has long stopped falling."""
        network = member.network = State.from_description(member.network.describe(), FLOAT64)
        data = self.problem.data._replace(rows=member.rows)

        def has_stalled(history: History) -> bool:
            return len(history.loss) > 1.5 * (history.best_epoch or 0) + 10

        monitor = self._monitor([member], has_stalled)
        monitor.keep(self.loss(member.network, member.held_out))
        driver.train(_Continuation(self, network, data, monitor, seconds), monitor)
        network.forget_optimizer()


@dataclass
class _Continuation:
    """BFGS in stages, under a weight decay that follows the held-out loss down.

    That is a fixed prior on the weights, where what the network cannot yet explain counts as noise.
    """

    workshop: Workshop
    network: State
    data: Data
    monitor: Monitor
    seconds: float

    def run(self, end_epoch: driver.EndEpoch) -> StopReason:
        workshop, budget, data = self.workshop, self.workshop.budget, self.data
        objective = weighted_mean(workshop.problem.objective, data)
        cost = bfgs_iteration_seconds(self.network.size, data.size, workshop.passes)
        reserve, losses = max(budget.left - self.seconds, 0), []

        def end_iteration(loss: float) -> bool:
            losses.append(loss)
            budget.charge(cost)
            return budget.left <= reserve

        while budget.left > reserve:
            decay = _DECAY_PER_ERROR * self.monitor.best_cost * objective.scale / data.size
            problem = FullBatch(self.network, data, objective, decay, workshop.threads)
            solver = SelfScaledBFGS(problem, _ITERATIONS_PER_STAGE, 0, broyden_scaling)
            reason = solver.run(end_iteration)
            if not losses or end_epoch(losses[-1]) or reason != "epochs":
                return reason
        return "epochs"


def _single(values: Array) -> Array:
    return values.clip(-1e18, 1e18).astype(_FLOAT32)
