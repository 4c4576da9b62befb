"""Chooses the networks and the optimizers that make the most of a budget.

With few runs, several small networks each hold out a fold. With more, a short trial shows what
limits the error. If it is the optimizer or the data, small networks go on with BFGS. If it is
capacity, deeper ones go on with SOAP.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmlp._core.records import Array
from fastmlp._model.ensemble import Ensemble

from ._budget import Budget
from ._members import Member, Workshop
from ._problem import Problem

_FEW_RUNS, _PLENTY_OF_RUNS = 1000, 15_000
_SCARCE_RUNS = 4000  # with fewer, the weights decay faster
_FOLDS = 6
_MOST_HELD_OUT = 4000
_MOST_MEMBERS = 4
_LARGEST_FOR_BFGS = 3000  # parameters
_ROWS_PER_SECOND = 2000
_LONG_SECONDS = 20  # from which wider networks pay
# After the trial: a loss from which BFGS gains decades, and a ratio that calls for capacity.
_EASY_LOSS, _CAPACITY_GAP = 2e-3**2, 16
_OVERFITTING = 5  # the held-out loss over the training loss
_FEW_OUTPUTS = 4  # More, as of a trajectory, tell more in each run and ask more of a network.


class Search:
    """However it ends, `best` gives what it has found so far."""

    def __init__(
        self,
        problem: Problem,
        budget: Budget,
        tolerance: float | None,
        threads: int,
        rng: np.random.Generator,
    ) -> None:
        self.problem, self.budget, self.tolerance = problem, budget, tolerance
        self.workshop = Workshop(problem, budget, threads, rng, self._is_good_enough)
        self.order = rng.permutation(len(problem.runs.X))
        self.has_folds = len(self.order) < _FEW_RUNS
        self.scarcity = max(_SCARCE_RUNS / len(self.order), 1) ** 2
        self.has_many_outputs = problem.n_outputs > _FEW_OUTPUTS
        self.members: list[Member] = []
        self._has_arrived = False

    def run(self) -> None:
        if self.has_folds:
            self._cross_validate()
        else:
            self._try_then_commit()

    def best(self) -> tuple[list[Member], Array, Array]:
        """The members to average, rows that they held out, and the raw predictions for those."""
        members = self.members if self.has_folds else self._select()
        return members, *self._predict_held_out(members)

    def _hidden(self, width: int, depth: int) -> list[int]:
        """The outer layers widen, so as not to squeeze many inputs or outputs."""
        first, last = (
            max(width, min(8 * math.ceil(size / 6), 160))
            for size in (self.problem.n_inputs, self.problem.n_outputs)
        )
        middle = max(width, 8 * math.ceil(max(first, last) / 16))
        return [first, *[middle] * (depth - 2), last]

    def _deep(self, width: int, depth: int) -> list[int]:
        """For SOAP alone, which can afford several units for each output."""
        *inner, last = self._hidden(width, depth)
        return [*inner, max(last, min(8 * math.ceil(self.problem.n_outputs / 2), 2 * width))]

    def _enlist(self, hidden: Sequence[int], rows: Array, held_out: Array) -> Member:
        self.members.append(self.workshop.new_member(hidden, rows, held_out))
        return self.members[-1]

    def _cross_validate(self) -> None:
        workshop, budget = self.workshop, self.budget
        folds = np.array_split(self.order, min(_FOLDS, len(self.order)))
        splits = [(np.setdiff1d(self.order, fold), np.sort(fold)) for fold in folds]
        is_rich = self.has_many_outputs and 2 * len(self.order) >= _FEW_RUNS
        hidden = self._deep(24, 5) if is_rich else self._hidden(16, 3)
        members = [self._enlist(hidden, *split) for split in splits]
        if is_rich or members[0].network.size > _LARGEST_FOR_BFGS:
            workshop.descend(members, budget.left, 64, 0.02, 0.02, most_steps=20_000)
            return
        # From few values a very smooth start is best, if BFGS has the time to add the detail.
        decay = max(min(200 / len(self.order), budget.left / 5, 0.6), 0.2)
        decay = decay if self.problem.data.jacobians is None else 0.2
        workshop.descend(members, 0.15 * budget.left, 64, 0.02, decay, most_steps=1500)
        for done, member in enumerate(members):
            if not self._has_arrived:
                workshop.polish(member, budget.left / (len(members) - done))

    def _try_then_commit(self) -> None:
        workshop, budget = self.workshop, self.budget
        count = min(len(self.order) // 10, _MOST_HELD_OUT)
        split = rows, held_out = np.sort(self.order[count:]), np.sort(self.order[:count])
        hidden = self._hidden(24 if budget.left > _LONG_SECONDS else 16, 4)
        small, large = self._enlist(hidden, *split), self._enlist(self._hidden(32, 5), *split)
        decay = 0.005 * self.scarcity
        workshop.descend([small, large], 0.14 * budget.left, 256, 0.015, decay, most_steps=20_000)
        if self._has_arrived:
            return
        of_small, of_large = (workshop.loss(one.network, held_out) for one in (small, large))
        simplicity = min(_FEW_OUTPUTS / self.problem.n_outputs, 1) ** 2
        is_easy = min(of_small, of_large) < _EASY_LOSS * simplicity
        lacks_data = len(rows) < _PLENTY_OF_RUNS and of_small < _CAPACITY_GAP * of_large
        if lacks_data and self.has_many_outputs:
            lacks_data = of_large > _OVERFITTING * workshop.loss(large.network, rows)
        if small.network.size > _LARGEST_FOR_BFGS or not (is_easy or lacks_data):
            self._grow(rows, held_out)
            return
        # BFGS's passes over the rows pay only up to a point.
        enough = max(5 * small.network.size, int(_ROWS_PER_SECOND * budget.left))
        if is_easy and len(rows) > enough:
            small.rows = np.sort(workshop.rng.choice(rows, enough, replace=False))
        workshop.polish(small, budget.left / (1 if is_easy else 2))
        # Where that converged, the errors of further networks average out.
        for _ in range(_MOST_MEMBERS - 1):
            if self._has_arrived or budget.left < 0.2 * budget.total:
                return
            member = self._enlist(hidden, *split)
            workshop.descend([member], 0.15 * budget.left, 128, 0.02, 4 * decay, most_steps=8000)
            workshop.polish(member, budget.left)

    def _grow(self, rows: Array, held_out: Array) -> None:
        has_plenty = len(rows) >= _PLENTY_OF_RUNS
        hidden = self._deep(48 if has_plenty and self.budget.left > _LONG_SECONDS else 32, 6)
        members = [self._enlist(hidden, rows, held_out) for _ in range(2)]
        decay = 0 if has_plenty else 0.01 * math.sqrt(self.scarcity)
        self.workshop.descend(members, self.budget.left, 256, 0.01, decay)

    def _select(self) -> list[Member]:
        """The few best, as many as help."""
        workshop, held_out = self.workshop, self.members[0].held_out
        ranked = sorted(self.members, key=lambda member: workshop.loss(member.network, held_out))
        X, y, weights, *_ = self.problem.data
        outputs: Any = [
            one.network.engine.predict(X, None, 1, held_out) for one in ranked[:_MOST_MEMBERS]
        ]
        means = (
            np.cumsum(outputs, axis=0, dtype=np.float64)
            / np.arange(1, len(outputs) + 1)[:, None, None]
        )
        squares = np.square(means - y[held_out]).sum(axis=2)
        losses = np.average(squares, axis=1, weights=None if weights is None else weights[held_out])
        return ranked[: 1 + np.argmin(losses * 1.02 ** np.arange(len(losses)))]

    def _predict_held_out(self, members: Sequence[Member]) -> tuple[Array, Array]:
        groups = [[member] for member in members] if self.has_folds else [members]
        predictions = [
            Ensemble(self.problem.in_raw_units(member.network) for member in group).predict(
                self.problem.runs.X[group[0].held_out], self.workshop.threads
            )
            for group in groups
        ]
        return np.concatenate([group[0].held_out for group in groups]), np.concatenate(predictions)

    def _is_good_enough(self, members: Sequence[Member]) -> bool:
        if self.tolerance is None:
            return False
        self._has_arrived = self.problem.error(*self.best()[1:]) <= self.tolerance
        if self._has_arrived or not self.has_folds:
            return self._has_arrived
        # One fold's network can stop well below the tolerance, and leave its time to the others.
        return self.problem.error(*self._predict_held_out(members)) <= self.tolerance / 2
