"""The networks of one design, which train a few folds at a time."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from fastmlp._core.description import Stage, chain
from fastmlp._core.records import Array, Data
from fastmlp._model.state import State
from fastmlp.training import driver
from fastmlp.training.descent import Descent, paced
from fastmlp.training.history import History
from fastmlp.training.monitor import Monitor
from fastmlp.training.progress import Progress

from . import _recipe
from ._folds import Hand
from ._log_scale import LogScale
from ._member import new_member
from ._recipe import Design, Recipe
from ._tasks import Calibration, Task


class Bag:
    """`scored` is what the held-out rows are taken from. Both have the units of `log_scale`."""

    def __init__(
        self, design: Design, task: Task, data: Data, scored: Data, log_scale: LogScale | None
    ) -> None:
        self.design, self.task, self.log_scale = design, task, log_scale
        self.data, self.scored = data, scored
        self.squads: list[Squad] = []

    @property
    def losses(self) -> list[float]:
        """By round, over all squads, as far as they all went."""
        return [
            sum(own) / len(own) for own in zip(*(one.losses for one in self.squads), strict=False)
        ]

    def truth(self, hands: Sequence[Hand]) -> tuple[Array, Array | None]:
        """The targets and weights of held-out rows."""
        rows = np.concatenate([hand.rows for hand in hands])
        _, targets, weights, *_ = self.scored
        return targets[rows], None if weights is None else weights[rows]

    def calibration(self) -> Calibration:
        if not self.squads[0].losses:
            return Calibration(math.inf)
        hands = [squad.hand for squad in self.squads]
        scores, (targets, weights) = self._scores(len(hands)), self.truth(hands)
        relevance = np.concatenate([hand.relevance for hand in hands])
        weights = relevance if weights is None else relevance * weights
        if self.log_scale and not self.log_scale.task.levels:
            return Calibration(math.nan, shift=self.log_scale.for_means(scores, targets, weights))
        return self.task.calibrate(scores, targets, weights)

    def held_out_scores(self, squads: int) -> Array:
        """Those of the first squads, calibrated and in the task's own units."""
        _, factor, shift = self.calibration()
        scores: Any = self._scores(squads) * factor + shift
        if self.log_scale:
            back = State.from_description(self.log_scale.back())
            scores = back.engine.predict(scores.astype(np.float32), None, 1, None, True)
        return np.asarray(scores)

    def finish(self, networks: list[State]) -> list[State]:
        """Fold the calibration into the networks' last layers, and undo any logarithm."""
        _, factor, shift = self.calibration()
        for network in networks:
            *_, weights, biases = network.groups.values()
            weights *= factor
            biases *= factor
            biases += shift
        if not self.log_scale:
            return networks
        back = self.log_scale.back()
        return [State.from_description(chain([one.describe(), back])) for one in networks]

    def _scores(self, squads: int) -> Array:
        return np.concatenate([squad.scores for squad in self.squads[:squads]])


class Squad:
    """A network for each fold of a hand. All are kept as they were after one and the same round.

    One fold is too noisy to choose that round, so the bag's earlier squads have a say.
    """

    scores: Array
    """For the hand's held-out rows, after that round."""

    def __init__(
        self, bag: Bag, hand: Hand, embedding: Stage, recipe: Recipe, rng: np.random.Generator
    ) -> None:
        self.bag, self.hand = bag, hand
        design = bag.design
        batch_size = max(recipe.batch_size, 256 * design.uses_soap)
        members = [
            new_member(embedding, bag.task, design, batch_size, own)
            for own in rng.spawn(len(hand.folds))
        ]
        self.learners, self.networks = map(list, zip(*members, strict=True))
        steps = recipe.steps_of(design) * recipe.batch_size / batch_size
        self.steps = [math.ceil(steps * share) for share in hand.shares_of_steps]
        self.losses: list[float] = []
        self._earlier, self._earlier_squads = bag.losses, len(bag.squads)
        self.rounds = len(self._earlier) or _recipe.ROUNDS
        blocks = [network.engine.parameters for network in self.networks]
        self.monitor = Monitor(blocks, self._judge if len(hand.rows) else None, _recipe.PATIENCE)
        self.threads = 1

    @property
    def is_done(self) -> bool:
        history = self.monitor.history
        return history.stop_reason is not None or len(history.loss) == self.rounds

    @property
    def cost(self) -> float:
        rounds = len(self.monitor.history.loss) / _recipe.ROUNDS
        return self.bag.design.cost * len(self.networks) * rounds

    def _judge(self, history: History) -> float:
        bag, done = self.bag, len(self.losses)
        each: list[Any] = [
            network.engine.predict(bag.scored.X, None, self.threads, fold.held_out, True)
            for network, fold in zip(self.networks, self.hand.folds, strict=True)
        ]
        scores = np.mean(each, axis=0) if self.hand.shares_rows else np.concatenate(each)
        loss = bag.task.calibrate(scores, *bag.truth([self.hand])).loss
        cost = loss + sum(self._earlier[done : done + 1]) * self._earlier_squads
        if cost < self.monitor.best_cost or not done:
            self.scores = scores
        self.losses.append(loss)
        return cost


def train_wave(squads: list[Squad], threads: int, deadline: float, progress: Progress) -> None:
    """Side by side, each until it stops improving, and hurrying to end by `deadline`."""
    # Fold by fold, so that each thread's range of networks has a like mix of designs.
    places = [(squad, at) for at in range(len(squads[0].networks)) for squad in squads]
    parts = [one.bag.data._replace(rows=one.hand.folds[at].training) for one, at in places]
    steps = [squad.steps[at] for squad, at in places]
    rounds = paced(
        parts, steps, _recipe.rates, _recipe.ROUNDS, _recipe.AVERAGING, deadline, threads
    )
    plan = (
        [None if squad.is_done else epoch for (squad, _), epoch in zip(places, epochs, strict=True)]
        for epochs in islice(rounds, max(squad.rounds for squad in squads))
    )

    def end_round(history: History) -> bool:
        for squad in squads:
            if not squad.is_done:
                squad.threads = threads
                squad.monitor.end_epoch(history.loss[-1])
        progress.advance(history)
        return all(squad.is_done for squad in squads)

    learners = [squad.learners[at] for squad, at in places]
    try:
        driver.train(Descent(learners, plan, threads), Monitor(callbacks=[end_round]))
    finally:
        for squad in squads:
            squad.monitor.close()
