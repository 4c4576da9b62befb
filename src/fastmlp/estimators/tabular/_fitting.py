"""The search for an ensemble: which designs train next, and when that ends.

A first wave tries a few designs on the same folds. Where the closest fit wins clearly, longer runs
follow. The rest of the budget goes to further folds, for the designs that earn a share.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastmlp._core.description import embedding
from fastmlp._core.records import Array
from fastmlp._model.ensemble import Ensemble
from fastmlp._model.state import State
from fastmlp.training.progress import Progress

from . import _folds
from ._bagging import Bag, Squad, train_wave
from ._columns import Schema
from ._encoding import Encoding
from ._examples import Examples
from ._folds import Fold, Hand
from ._levels import UNKNOWN
from ._log_scale import LogScale
from ._model import Model
from ._recipe import CLEAR_GAIN, GREAT_GAIN, OVERDRAFT, Design, Recipe
from ._shares import best_shares
from ._tasks import Task

# With fewer rare rows than this, their shared code says more about them than about new levels.
_ENOUGH_RARE_ROWS = 10


class Fitting:
    """One ensemble in the making. ``folds`` are the caller's own, if any."""

    def __init__(
        self,
        schema: Schema,
        encoding: Encoding,
        task: Task,
        recipe: Recipe,
        training: Examples,
        validation: Examples | None,
        folds: list[Fold] | None,
        rng: np.random.Generator,
    ) -> None:
        self._schema, self._encoding, self._task = schema, encoding, task
        self._recipe, self._rng, self._codes = recipe, rng, training.features.codes
        self._embedding = embedding(encoding.n_inputs, encoding.tables(schema.category_sizes))
        data = training.encode(encoding, task)
        scored = validation.encode(encoding, task) if validation else data
        self._plain = Bag(recipe.designs[0], task, data, scored, None)
        self._logs = None
        if scale := LogScale.learn(task, training.y):
            data = data._replace(y=scale.encode(training.y))
            scored = scored._replace(y=scale.encode(validation.y)) if validation else data
            self._logs = data, scored, scale

        # A time series' folds never train on its latest rows, so they only rehearse.
        self._rehearses = folds is not None and not _folds.cover(folds, data.size)
        self._deal = _folds.hands(training, validation, folds, task, recipe, rng)
        self._hands: list[Hand] = []
        self._bags: list[Bag] = []
        self._finals: list[Squad] = []
        self._spent = 0.0

    def train(self, threads: int, deadline: float, show_progress: bool | None) -> None:
        started = time.monotonic()
        searched = (started + deadline) / 2 if self._rehearses else deadline
        progress = Progress(None, show_progress, unit="round")
        try:
            for bags in self._waves():
                cost = sum(bag.design.cost for bag in bags) * len(self._hand(0).folds)
                now = time.monotonic()
                if self._spent and now + (now - started) * cost / self._spent > searched:
                    continue
                self._run(bags, threads, searched, progress)
            if self._rehearses:
                self._train_on_all_rows(threads, deadline, progress)
        finally:
            progress.close()

    @property
    def ran_out_of_time(self) -> bool:
        """Whether a deadline left the networks no better than a constant."""
        first = self._bags[0].squads[0]
        planned = first.steps[0] * len(first.losses) / first.rounds
        if first.is_done and first.learners[0].state.engine.steps >= planned:
            return False
        task, (targets, weights) = self._task, self._plain.truth([first.hand])
        constant = np.tile(task.constant_scores(targets, weights), (len(targets), 1))
        loss = task.calibrate(constant, targets, weights).loss
        return min(self._losses(self._bags)) > 0.99 * loss

    def finish(self) -> Model[Any]:
        """The best model so far."""
        if not self._bags:  # Ctrl-C came before the first round was over.
            self._plain.squads.append(self._new_squad(self._plain, self._hand(0)))
            self._bags.append(self._plain)
        chosen, networks, shares = self._chosen(), [], []
        for bag, share in chosen.items():
            squads = [one for one in self._finals if one.bag is bag] or bag.squads
            own = bag.finish([network for squad in squads for network in squad.networks])
            networks += own
            shares += [share / len(own)] * len(own)
        self._make_unseen_neutral(networks)
        task: Any = self._task
        losses = max(chosen, key=chosen.__getitem__).losses
        return Model(self._schema, self._encoding, task, Ensemble(networks, shares), losses)

    def _waves(self) -> Iterator[list[Bag]]:
        recipe, designs = self._recipe, list(self._recipe.designs)
        if self._logs and self._logs[2].task.levels:  # Quantiles are the same on any scale.
            designs = [replace(design, on_log_scale=True) for design in designs]
        elif self._logs and len(designs) > 1:
            designs.insert(1, replace(designs[0], on_log_scale=True, length=0.8))
        latest = list(map(self._new_bag, designs))
        yield latest

        closest = [bag for bag in latest if bag.design.name == "plain"]
        rivals = [bag for bag in latest if bag.design.name in ("shallow", "selu")]
        while closest[0].squads and rivals:
            losses = dict(zip(self._bags, self._losses(self._bags), strict=True))
            best = min(closest, key=losses.__getitem__)
            rival = min(map(losses.__getitem__, rivals))
            budget = recipe.budget * (OVERDRAFT if losses[best] < GREAT_GAIN * rival else 1)
            if self._spent >= budget or not losses[best] < CLEAR_GAIN * rival:
                break
            parent = best if best.design.name == "plain" else closest[0]
            rivals, closest = closest, list(map(self._new_bag, recipe.successors(parent.design)))
            yield closest

        for _ in range(0 if self._rehearses else recipe.waves - 1):
            bags = list(self._chosen())
            if self._spent + sum(bag.squads[-1].cost for bag in bags) / 2 > recipe.budget:
                return
            yield bags

    def _new_bag(self, design: Design) -> Bag:
        if self._logs and design.on_log_scale:
            return Bag(design, self._task, *self._logs)
        return Bag(design, self._task, self._plain.data, self._plain.scored, None)

    def _hand(self, number: int) -> Hand:
        while len(self._hands) <= number:
            self._hands.append(next(self._deal))
        return self._hands[number]

    def _new_squad(self, bag: Bag, hand: Hand) -> Squad:
        return Squad(bag, hand, self._embedding, self._recipe, self._rng)

    def _run(self, bags: list[Bag], threads: int, deadline: float, progress: Progress) -> None:
        squads = [self._new_squad(bag, self._hand(len(bag.squads))) for bag in bags]
        try:
            train_wave(squads, threads, deadline, progress)
        finally:
            for squad in squads:
                # A design that was cut short is weighed like any other, but must not be diluted.
                if squad.losses and (squad.is_done or not squad.bag.squads):
                    self._bags += [] if squad.bag.squads else [squad.bag]
                    squad.bag.squads.append(squad)
                self._spent += squad.cost

    def _train_on_all_rows(self, threads: int, deadline: float, progress: Progress) -> None:
        """Up to the round that was best in the rehearsal."""
        everything = Fold(np.arange(self._plain.data.size), np.arange(0))
        hand = Hand.of([everything] * max(self._recipe.folds_per_wave, 2), len(everything.training))
        squads = [self._new_squad(bag, hand) for bag in self._chosen()]
        for squad in squads:
            squad.rounds = int(np.argmin(squad.bag.losses)) + 1
        train_wave(squads, threads, deadline, progress)
        self._finals = squads

    def _evidence(self, bags: Sequence[Bag]) -> tuple[list[Array], Array, Array | None]:
        """The designs' outcomes on the rows that they all held out, with targets and weights."""
        count = min(len(bag.squads) for bag in bags)
        targets, weights = self._plain.truth(self._hands[:count])
        outcomes = [self._task.outcomes(bag.held_out_scores(count), targets) for bag in bags]
        return outcomes, targets, weights

    def _losses(self, bags: Sequence[Bag]) -> list[float]:
        outcomes, targets, weights = self._evidence(bags)
        return [self._task.loss_of(outcome, targets, weights) for outcome in outcomes]

    def _chosen(self) -> dict[Bag, float]:
        """The designs that count, with their shares. One that was left out stays out."""
        most = max(len(bag.squads) for bag in self._bags)
        bags = [bag for bag in self._bags if len(bag.squads) == most]
        shares = best_shares(self._task, *self._evidence(bags)).tolist() if len(bags) > 1 else [1]
        return {bag: share for bag, share in zip(bags, shares, strict=True) if share}

    def _make_unseen_neutral(self, networks: list[State]) -> None:
        """Put the code of unseen levels at the mean of the known ones, unless rare rows set it."""
        embedded = self._encoding.embedded
        groups = [network.groups for network in networks]
        for table, at in enumerate(embedded, start=len(self._embedding.groups) - len(embedded)):
            rows: Array = np.bincount(self._codes[:, at], minlength=self._schema.category_sizes[at])
            if rows[UNKNOWN] < _ENOUGH_RARE_ROWS:
                rows[[UNKNOWN, max(self._schema.coded[at].missing_code, UNKNOWN)]] = 0
                for own in groups:
                    entries = own[f"tables.{table}"]
                    entries[UNKNOWN] = rows @ entries / max(rows.sum(), 1)
