"""Trains the members side by side, and keeps them as they were at their best round."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from threading import Event, Thread

import numpy as np

from fastmlp._core.records import Array, Data
from fastmlp._progress import Progress
from fastmlp._state import State

from ._encoding import CHUNK_ROWS
from ._folds import Fold
from ._member import Member
from ._recipe import Recipe
from ._tasks import Calibration, Task

_SHORTEST_TURN = 1e-6
# More held-out rows, or scores, would add time and memory but no precision.
_MOST_ROWS, _MOST_SCORES = 200_000, 10_000_000
_MOST_OF_THE_ROWS = 0.75


class Bagging:
    """A member for each fold. Without folds, all train on ``data`` and score ``validation``.

    One round is chosen for all members, by their pooled loss: a single fold is too noisy to choose.
    """

    def __init__(
        self,
        new_network: Callable[[], State],
        task: Task,
        recipe: Recipe,
        data: Data,
        folds: list[Fold],
        validation: Data | None,
        rng: np.random.Generator,
    ) -> None:
        self._task, self._recipe = task, recipe
        self._shares_rows = not folds
        scored = validation or data
        most = min(_MOST_ROWS, _MOST_SCORES // task.outputs)
        most = math.ceil(most / (len(folds) or recipe.members / 4))
        folds = folds or [Fold(np.arange(data.size), np.arange(scored.size))] * recipe.members
        self._held_out = [scored._replace(rows=_thin(fold.held_out, most)) for fold in folds]
        self._members = [
            Member(new_network, task, _for_share(recipe, len(rows) / data.size), part, own)
            for (rows, _), own in zip(folds, rng.spawn(len(folds)), strict=True)
            for part in [data._replace(rows=rows)]
        ]
        shares = np.array([len(fold.training) / data.size for fold in folds])
        self._relevance = None
        if shares.min() < _MOST_OF_THE_ROWS:
            # A fold that trained on more is more like the final networks, and in a series is later.
            self._relevance = (shares**2).repeat([min(len(one.held_out), most) for one in folds])
        self.losses: list[float] = []
        # Until a round ends, the best weights are the latest.
        self._best = Calibration(math.inf), self._averages()

    def train(self, threads: int, deadline: float, show_progress: bool | None) -> None:
        """Run the rounds, hurrying as needed to end by ``deadline`` on the monotonic clock."""
        self._run(self._recipe.rounds, True, threads, deadline, show_progress)

    def repeat(
        self, rehearsal: "Bagging", threads: int, deadline: float, show_progress: bool | None
    ) -> None:
        """Train up to another run's best round, and take its calibration."""
        self._run(int(np.argmin(rehearsal.losses)) + 1, False, threads, deadline, show_progress)
        self._best = rehearsal._best[0], self._averages()

    @property
    def was_hurried(self) -> bool:
        cut_short = len(self.losses) < self._recipe.rounds
        return cut_short or any(member.was_hurried for member in self._members)

    def beats_a_constant(self) -> bool:
        targets, weights = self._truth()
        constant = np.tile(self._task.constant_scores(targets, weights), (len(targets), 1))
        loss = self._task.calibrate(constant, targets, weights).loss
        return self._best[0].loss < loss - 0.01 * abs(loss)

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

    def _run(
        self, rounds: int, scores: bool, threads: int, deadline: float, show_progress: bool | None
    ) -> None:
        turns_per_round = math.ceil(len(self._members) / threads)
        progress = Progress(rounds, show_progress, unit="round")
        try:
            for rounds_left in range(rounds, 0, -1):
                seconds = (deadline - time.monotonic()) / (rounds_left * turns_per_round)
                turns = [
                    partial(_take_turn, member, rows if scores else None, seconds)
                    for member, rows in zip(self._members, self._held_out, strict=True)
                ]
                results = _in_threads(turns, threads)
                if scores:
                    self._end_round(results)
                progress.advance(**({"held_out_loss": self.losses[-1]} if scores else {}))
                if time.monotonic() >= deadline:
                    break
        finally:
            progress.close()

    def _truth(self) -> tuple[Array, Array | None]:
        """The targets and weights of the pooled held-out rows."""
        parts = self._held_out[:1] if self._shares_rows else self._held_out
        rows = np.concatenate([part.rows for part in parts if part.rows is not None])
        _, targets, weights, _ = parts[0]
        return targets[rows], None if weights is None else weights[rows]

    def _end_round(self, scores: list[Array]) -> None:
        pooled = np.mean(scores, axis=0) if self._shares_rows else np.concatenate(scores)
        targets, weights = self._truth()
        calibration = self._task.calibrate(pooled, targets, weights)
        if self._relevance is not None:  # Too few rows would count for a steady choice of round.
            weights = self._relevance * (1 if weights is None else weights)
            relevant = self._task.calibrate(pooled, targets, weights)
            calibration = relevant._replace(loss=calibration.loss)
        self.losses.append(calibration.loss)
        if calibration.loss < self._best[0].loss:
            self._best = calibration, [average.copy() for average in self._averages()]

    def _averages(self) -> list[Array]:
        return [member.average.engine.parameters for member in self._members]


def _thin(rows: Array, most: int) -> Array:
    """A fixed random sample, since a stride could fall in step with the table."""
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def _for_share(recipe: Recipe, share: float) -> Recipe:
    """A much smaller training set gets fewer steps, so that its rounds are as many epochs."""
    return (
        recipe
        if share >= _MOST_OF_THE_ROWS
        else replace(recipe, steps=math.ceil(share * recipe.steps))
    )


def _take_turn(member: Member, held_out: Data | None, seconds: float, cancelled: Event) -> Array:
    """Train a member for a round, and return its raw scores on any held-out rows."""
    member.train_round(max(seconds, _SHORTEST_TURN), cancelled)
    if held_out is None or held_out.rows is None:
        return np.empty(0)
    scores = np.empty((len(held_out.rows), member.average.sizes[-1]), np.float32)
    for start in range(0, len(scores), CHUNK_ROWS):
        if not cancelled.is_set():
            chunk = slice(start, start + CHUNK_ROWS)
            member.average.engine.predict(held_out.X, scores[chunk], 1, held_out.rows[chunk], True)
    return scores


def _in_threads(jobs: Sequence[Callable[[Event], Array]], threads: int) -> list[Array]:
    """Run jobs that heed a cancellation. An executor would refuse once the main thread ends."""
    cancelled, waiting = Event(), list(enumerate(jobs))
    finished: SimpleQueue[tuple[int, Array | Exception]] = SimpleQueue()

    def work(first: int) -> None:
        for at, job in waiting[first::threads]:
            try:
                finished.put((at, job(cancelled)))
            except Exception as error:
                finished.put((at, error))

    workers = [Thread(target=work, args=[first]) for first in range(min(threads, len(jobs)))]
    results = {}
    try:
        for worker in workers:
            worker.start()
        for at, result in (finished.get() for _ in jobs):
            if isinstance(result, Exception):
                raise result
            results[at] = result
    finally:
        cancelled.set()
        for worker in filter(Thread.is_alive, workers):
            worker.join()
    return [results[at] for at in range(len(jobs))]
