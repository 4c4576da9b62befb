"""Chooses the networks and the optimizers that make the most of a budget.

With few runs, several small networks each hold out a fold. With more, a short trial shows what
limits the error: the optimizer on an easy function, the data on a hard or noisy one, or capacity.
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

_FEW_RUNS = 1000
_FOLDS = 6
_MOST_HELD_OUT = 4000
_MOST_MEMBERS = 4
_LARGEST_FOR_BFGS = 2500  # parameters
_EASY_LOSS = 1.5e-3**2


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

    def _enlist(self, hidden: Sequence[int], rows: Array, held_out: Array) -> Member:
        self.members.append(self.workshop.new_member(hidden, rows, held_out))
        return self.members[-1]

    def _cross_validate(self) -> None:
        workshop, budget = self.workshop, self.budget
        hidden = self._hidden(16, 4)
        folds = np.array_split(self.order, min(_FOLDS, len(self.order)))
        splits = [(np.setdiff1d(self.order, fold), np.sort(fold)) for fold in folds]
        members = [self._enlist(hidden, *split) for split in splits]
        is_small = members[0].network.size <= _LARGEST_FOR_BFGS
        share, most_steps = (0.1, 1500) if is_small else (1, 20_000)
        workshop.descend(members, share * budget.left, 64, 0.02, 0.01, most_steps)
        if is_small:
            for done, member in enumerate(members):
                workshop.polish(member, budget.left / (len(members) - done))

    def _try_then_commit(self) -> None:
        workshop, budget = self.workshop, self.budget
        count = min(len(self.order) // 10, _MOST_HELD_OUT)
        split = np.sort(self.order[count:]), np.sort(self.order[:count])
        small = self._enlist(self._hidden(16, 4), *split)
        large = self._enlist(self._hidden(32, 5), *split)
        history, (_, last) = workshop.descend([small, large], 0.12 * budget.left, 256, 0.015)
        if self._has_arrived:
            return
        unseen = workshop.loss(last, large.held_out)
        seen = workshop.loss(last, large.rows[:: math.ceil(len(large.rows) / _MOST_HELD_OUT)])
        if unseen < _EASY_LOSS and small.network.size <= _LARGEST_FOR_BFGS:
            self._polish(small)
        elif unseen > 1.15 * seen:
            self._bag(split, history.best_epoch or 0, last.engine.steps)
        else:
            self._grow(split)

    def _polish(self, member: Member) -> None:
        enough = max(5 * member.network.size, int(2000 * self.budget.left))
        if len(member.rows) > enough:
            member.rows = np.sort(self.workshop.rng.choice(member.rows, enough, replace=False))
        self.workshop.polish(member, self.budget.left)

    def _bag(self, split: tuple[Array, Array], best_round: int, steps: int) -> None:
        members = [self._enlist(self._hidden(32, 5), *split) for _ in range(_MOST_MEMBERS)]
        self.workshop.descend(members, self.budget.left, 128, 0.02, 0.003)

    def _grow(self, split: tuple[Array, Array]) -> None:
        members = [self._enlist(self._hidden(32, 6), *split) for _ in range(2)]
        self.workshop.descend(members, self.budget.left, 256, 0.01)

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
        judged = members if self.has_folds else self._select()
        self._has_arrived = self.problem.error(*self._predict_held_out(judged)) <= self.tolerance
        return self._has_arrived
