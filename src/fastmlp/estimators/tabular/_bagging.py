"""Trains the members side by side, and keeps them as they were at their best round."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastmlp._core.description import Stage
from fastmlp._core.records import Array, Data
from fastmlp._model.state import State
from fastmlp.training import driver
from fastmlp.training.descent import Descent, Epoch, paced
from fastmlp.training.history import History
from fastmlp.training.monitor import Monitor
from fastmlp.training.progress import Progress

from ._folds import Fold
from ._member import new_member
from ._recipe import Recipe
from ._tasks import Calibration, Task

# More held-out rows, or scores, would add time and memory but no precision.
_MOST_ROWS, _MOST_SCORES = 200_000, 10_000_000
_MOST_OF_THE_ROWS = 0.75


class Bagging:
    """A member for each fold. Without folds, all train on ``data`` and score ``validation``.

    One round is chosen for all members, by their pooled loss: a single fold is too noisy to choose.
    """

    def __init__(
        self,
        stages: list[Stage],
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
        self._parts = [data._replace(rows=fold.training) for fold in folds]
        members = [new_member(stages, task, recipe, own) for own in rng.spawn(len(folds))]
        self._learners, self._networks = map(list, zip(*members, strict=True))
        shares = np.array([len(fold.training) / data.size for fold in folds])
        self._relevance = None
        if shares.min() < _MOST_OF_THE_ROWS:
            # A fold that trained on more is more like the final networks, and in a series is later.
            self._relevance = (shares**2).repeat([min(len(one.held_out), most) for one in folds])
        # A much smaller training set gets fewer steps, so that its rounds are as many epochs.
        self._steps = np.ceil(np.where(shares < _MOST_OF_THE_ROWS, shares, 1) * recipe.steps)
        self._calibrations: list[Calibration] = []
        self._calibration = Calibration(math.inf)  # of the best round

    @property
    def losses(self) -> list[float]:
        return [calibration.loss for calibration in self._calibrations]

    def train(self, threads: int, deadline: float, show_progress: bool | None) -> None:
        """Run the rounds, hurrying as needed to end by ``deadline`` on the monotonic clock."""
        self._threads = threads
        blocks = [network.engine.parameters for network in self._networks]
        progress = Progress(self._recipe.rounds, show_progress, unit="round")
        solver = Descent(self._learners, self._plan(deadline), threads)
        driver.train(solver, Monitor(blocks, self._judge, progress=progress))

    def repeat(
        self, rehearsal: "Bagging", threads: int, deadline: float, show_progress: bool | None
    ) -> None:
        """Train up to another run's best round, and take its calibration."""
        self._threads, self._calibration = threads, rehearsal._calibration
        rounds = int(np.argmin(rehearsal.losses)) + 1
        solver = Descent(self._learners, itertools.islice(self._plan(deadline), rounds), threads)
        driver.train(solver, Monitor(progress=Progress(rounds, show_progress, unit="round")))

    @property
    def was_hurried(self) -> bool:
        return bool((self._steps > [one.state.engine.steps for one in self._learners]).any())

    def beats_a_constant(self) -> bool:
        targets, weights = self._truth()
        constant = np.tile(self._task.constant_scores(targets, weights), (len(targets), 1))
        loss = self._task.calibrate(constant, targets, weights).loss
        return self._calibration.loss < loss - 0.01 * abs(loss)

    def finish(self) -> list[State]:
        """The networks of the best round, with the calibration folded into their last layers."""
        for network in self._networks:
            *_, weights, biases = network.groups.values()
            weights *= self._calibration.factor
            biases *= self._calibration.factor
            biases += self._calibration.shift
        return self._networks

    def _plan(self, deadline: float) -> Iterator[list[Epoch]]:
        recipe, steps = self._recipe, self._steps.tolist()
        return paced(
            self._parts,
            steps,
            recipe.rates,
            recipe.rounds,
            recipe.averaging,
            deadline,
            self._threads,
        )

    def _truth(self) -> tuple[Array, Array | None]:
        """The targets and weights of the pooled held-out rows."""
        parts = self._held_out[:1] if self._shares_rows else self._held_out
        rows = np.concatenate([part.rows for part in parts if part.rows is not None])
        _, targets, weights, *_ = parts[0]
        return targets[rows], None if weights is None else weights[rows]

    def _judge(self, history: History) -> float:
        scores: list[Any] = [
            network.engine.predict(held_out.X, None, self._threads, held_out.rows, True)
            for network, held_out in zip(self._networks, self._held_out, strict=True)
        ]
        pooled = np.mean(scores, axis=0) if self._shares_rows else np.concatenate(scores)
        targets, weights = self._truth()
        calibration = self._task.calibrate(pooled, targets, weights)
        if self._relevance is not None:  # Too few rows would count for a steady choice of round.
            weights = self._relevance * (1 if weights is None else weights)
            relevant = self._task.calibrate(pooled, targets, weights)
            calibration = relevant._replace(loss=calibration.loss)
        self._calibrations.append(calibration)
        if calibration.loss < self._calibration.loss:
            self._calibration = calibration
        history.validation_loss.append(calibration.loss)
        return calibration.loss


def _thin(rows: Array, most: int) -> Array:
    """A fixed random sample, since a stride could fall in step with the table."""
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
