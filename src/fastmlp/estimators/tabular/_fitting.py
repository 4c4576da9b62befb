"""The steps from examples to a model: folds, training, and any second pass over all rows."""

import time
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np

from fastmlp._core.records import Array, Data
from fastmlp._model.ensemble import Ensemble
from fastmlp._model.state import State

from . import _folds
from ._bagging import Bagging
from ._columns import Schema
from ._encoding import Encoding
from ._examples import Examples
from ._folds import Fold
from ._levels import UNKNOWN
from ._member import member_stages
from ._model import Model
from ._recipe import Recipe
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
        validation: Data | None,
        folds: list[Fold] | None,
        rng: np.random.Generator,
    ) -> None:
        self._schema, self._encoding, self._task = schema, encoding, task
        self._codes = training.features.codes
        tables = encoding.tables(schema.category_sizes)
        stages = member_stages(encoding.n_inputs, tables, task, recipe)
        data = training.encode(encoding, task)
        self._new_bagging = partial(Bagging, stages, task, recipe, data, rng=rng)

        # A time series' folds never train on its latest rows, so they only rehearse.
        self._rehearses = folds is not None and not _folds.cover(folds, data.size)
        if folds is None:
            folds = [] if validation else _folds.deal(training, task, recipe, rng)
        elif not self._rehearses:
            folds = list(islice(cycle(folds), recipe.members))
        self._bagging = self._scored = self._new_bagging(folds, validation)

    def train(self, threads: int, deadline: float, show_progress: bool | None) -> None:
        if self._rehearses:
            self._scored.train(threads, (time.monotonic() + deadline) / 2, show_progress)
            final = self._new_bagging([], None)
            final.repeat(self._scored, threads, deadline, show_progress)
            self._bagging = final
        else:
            self._bagging.train(threads, deadline, show_progress)

    @property
    def ran_out_of_time(self) -> bool:
        """Whether a deadline left the networks no better than a constant."""
        return self._scored.was_hurried and not self._scored.beats_a_constant()

    def finish(self) -> Model[Any]:
        """The best model so far."""
        networks = self._bagging.finish()
        self._make_unseen_neutral(networks)
        task: Any = self._task
        return Model(self._schema, self._encoding, task, Ensemble(networks), self._scored.losses)

    def _make_unseen_neutral(self, networks: list[State]) -> None:
        """Put the code of unseen levels at the mean of the known ones, unless rare rows set it."""
        embedded = self._encoding.embedded
        groups = [network.groups for network in networks]
        for table, at in enumerate(
            embedded, start=len(networks[0].stages[0].groups) - len(embedded)
        ):
            rows: Array = np.bincount(self._codes[:, at], minlength=self._schema.category_sizes[at])
            if rows[UNKNOWN] < _ENOUGH_RARE_ROWS:
                rows[[UNKNOWN, max(self._schema.coded[at].missing_code, UNKNOWN)]] = 0
                for own in groups:
                    entries = own[f"tables.{table}"]
                    entries[UNKNOWN] = rows @ entries / max(rows.sum(), 1)
