"""Trains the members side by side, and keeps them as they were at their best round."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from threading import Event

import numpy as np

from fastmlp._core.records import Array, Data
from fastmlp._progress import Progress
from fastmlp._state import State

from ._member import Member
from ._recipe import Recipe
from ._tasks import Calibration, Task

_SHORTEST_TURN = 1e-6


class Bagging:
    """Each member holds out a fold of ``data``, unless there is ``validation`` data.

    One round is chosen for all members, by their pooled loss: a single fold is too noisy to choose.
    """

    def __init__(
        self,
        new_network: Callable[[], State],
        task: Task,
        recipe: Recipe,
        data: Data,
        validation: Data | None,
        rng: np.random.Generator,
    ) -> None:
        self._task, self._recipe = task, recipe
        spare = task.can_hold_out(data.y)
        if validation is None and spare.any():
            folds = list(
                islice(_deal_folds(data.y[:, 0], spare, recipe.folds, rng), recipe.members)
            )
            self._held_out = [data._replace(rows=fold) for fold in folds]
        else:
            folds = [np.empty(0, np.intp)] * recipe.members
            self._held_out = [validation or data] * recipe.members
        everything = np.arange(data.size)
        self._members = [
            Member(new_network, task, recipe, data._replace(rows=np.delete(everything, fold)), own)
            for fold, own in zip(folds, rng.spawn(recipe.members), strict=True)
        ]
        self.losses: list[float] = []
        # Until a round ends, the best weights are the latest.
        self._best = Calibration(math.inf), self._averages()

    def train(self, threads: int, deadline: float, show_progress: bool | None) -> None:
        """Run the rounds, hurrying as needed to end by ``deadline`` on the monotonic clock."""
        turns_per_round = math.ceil(len(self._members) / threads)
        progress = Progress(self._recipe.rounds, show_progress, unit="round")
        pool, cancelled = ThreadPoolExecutor(threads), Event()
        try:
            for rounds_left in range(self._recipe.rounds, 0, -1):
                seconds = (deadline - time.monotonic()) / (rounds_left * turns_per_round)
                take_turn = partial(_take_turn, max(seconds, _SHORTEST_TURN), cancelled)
                self._end_round(list(pool.map(take_turn, self._members, self._held_out)))
                progress.advance(held_out_loss=self.losses[-1])
                if time.monotonic() >= deadline:
                    break
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)
            progress.close()

    def finish(self) -> list[State]:
        """The networks of the best round, with the calibration folded into their last layers."""
        calibration, snapshots = self._best
        networks = [member.average for member in self._members]
        for network, snapshot in zip(networks, snapshots, strict=True):
            network.engine.parameters[:] = snapshot
            groups, last = network.named_groups(), len(network.activations) - 1
            groups[f"weights.{last}"] *= calibration.factor
            groups[f"biases.{last}"] *= calibration.factor
            groups[f"biases.{last}"] += calibration.shift
        return networks

    def _end_round(self, scores: list[Array]) -> None:
        _, targets, weights, fold = self._held_out[0]
        if fold is None:  # Every member scored the same rows.
            calibration = self._task.calibrate(np.mean(scores, axis=0), targets, weights)
        else:
            rows = np.concatenate([part.rows for part in self._held_out if part.rows is not None])
            weights = None if weights is None else weights[rows]
            calibration = self._task.calibrate(np.concatenate(scores), targets[rows], weights)
        self.losses.append(calibration.loss)
        if calibration.loss < self._best[0].loss:
            self._best = calibration, [average.copy() for average in self._averages()]

    def _averages(self) -> list[Array]:
        return [member.average.engine.parameters for member in self._members]


def _take_turn(seconds: float, cancelled: Event, member: Member, held_out: Data) -> Array:
    """Train a member for a round, and return its raw scores on its held-out rows."""
    member.train_round(seconds, cancelled)
    scores = member.average.engine.predict(held_out.X, None, 1, held_out.rows, True)
    assert scores is not None  # Encoded inputs are finite.
    return scores


def _deal_folds(
    target: Array, spare: Array, folds: int, rng: np.random.Generator
) -> Iterator[Array]:
    """Folds of the spare rows, each spanning the target's range; dealt afresh when they run out."""
    while True:
        rows = rng.permutation(np.flatnonzero(spare))
        # Ranks are blurred, or distinct targets would be dealt the same way every time.
        ranks = target[rows].argsort(kind="stable").argsort() + rng.uniform(0, 2, len(rows))
        rows = rows[ranks.argsort()]
        yield from (np.sort(rows[first::folds]) for first in range(min(folds, len(rows))))
