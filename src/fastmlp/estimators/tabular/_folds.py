"""Which rows each network trains on, and which it is scored on."""

import math
from collections.abc import Iterator
from itertools import cycle, islice, repeat
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.model_selection import check_cv

from fastmlp._core.records import Array

from ._examples import Examples
from ._recipe import Recipe
from ._tasks import Task

# More held-out rows, or scores, would add time and memory but no precision.
_MOST_ROWS, _MOST_SCORES = 50_000, 2_000_000
_MOST_OF_THE_ROWS = 0.75


class Fold(NamedTuple):
    training: Array
    held_out: Array


class Hand(NamedTuple):
    """The folds of one wave. With `shares_rows`, they all hold out the same."""

    folds: list[Fold]
    shares_rows: bool
    rows: Array
    """All that are held out."""
    relevance: Array
    """Of each of those. A fold that trained on more is more like the final networks."""
    shares_of_steps: list[float]
    """A much smaller training set gets fewer, so that its rounds are as many epochs."""

    @classmethod
    def of(cls, folds: list[Fold], n_rows: int, outputs: int = 1, shared: bool = False) -> Self:
        most = math.ceil(min(_MOST_ROWS, _MOST_SCORES / outputs) / len(folds))
        folds = [fold._replace(held_out=_thin(fold.held_out, most)) for fold in folds]
        sizes = np.array([len(fold.training) / n_rows for fold in folds])
        scored = [fold.held_out for fold in (folds[:1] if shared else folds)]
        relevance = np.repeat(sizes[: len(scored)] ** 2, list(map(len, scored)))
        steps = np.where(sizes < _MOST_OF_THE_ROWS, sizes, 1).tolist()
        return cls(folds, shared, np.concatenate(scored), relevance, steps)


def hands(
    training: Examples,
    validation: Examples | None,
    given: list[Fold] | None,
    task: Task,
    recipe: Recipe,
    rng: np.random.Generator,
) -> Iterator[Hand]:
    """Without end. If no row can be spared, the training rows themselves are scored."""
    n_rows, count = len(training.y), recipe.folds_per_wave
    folds: Iterator[Fold] = iter(())
    if given:
        folds, count = cycle(given), count if cover(given, n_rows) else len(given)
    elif not validation:
        folds = deal(training, task, recipe.folds, rng)
    while some := list(islice(folds, count)):
        yield Hand.of(some, n_rows, task.outputs)
    whole = Fold(np.arange(n_rows), np.arange(len((validation or training).y)))
    yield from repeat(Hand.of([whole] * count, n_rows, task.outputs, shared=True))


def deal(examples: Examples, task: Task, count: int, rng: np.random.Generator) -> Iterator[Fold]:
    """`count` folds with every group whole, again and again. None if no row can be spared."""
    everything = np.arange(len(examples.y))
    groups = everything if examples.groups is None else examples.groups
    _, firsts, groups = np.unique(groups, return_index=True, return_inverse=True)
    targets = task.encode(examples.y)
    spare = task.can_hold_out(targets, groups)
    for chosen in _deal(targets[firsts, 0], spare, count, rng) if spare.any() else ():
        held = np.isin(groups, chosen)
        yield Fold(everything[~held], everything[held])


def split(cv: Any, given: Examples, kept: Array, most: int) -> list[Fold]:
    """Up to ``most`` of a splitter's folds of the given rows, as positions among those kept."""
    position = np.full(len(given.y), -1)
    position[kept] = np.arange(len(kept))
    splits = check_cv(cv).split(given.features.numbers, given.y, given.groups)
    folds = []
    for parts in splits:
        fold = Fold(*(rows[rows >= 0] for rows in (position[part] for part in parts)))
        if len(fold.training) and len(fold.held_out):
            folds.append(fold)
        if len(folds) > most:  # The last are the latest, in a time series.
            del folds[0]
    if not folds:
        raise ValueError("cv gave no split with both training and held-out rows.")
    return folds


def cover(folds: list[Fold], n_rows: int) -> bool:
    """Whether every row is trained on."""
    return bool(np.isin(np.arange(n_rows), np.concatenate([one.training for one in folds])).all())


def _deal(target: Array, spare: Array, folds: int, rng: np.random.Generator) -> Iterator[Array]:
    """Sets of spare groups, each spanning the target's range; dealt afresh when they run out."""
    while True:
        groups = rng.permutation(np.flatnonzero(spare))
        # Ranks are blurred, or distinct targets would be dealt the same way every time.
        ranks = target[groups].argsort(kind="stable").argsort() + rng.uniform(0, 2, len(groups))
        groups = groups[ranks.argsort()]
        yield from (groups[first::folds] for first in range(min(folds, len(groups))))


def _thin(rows: Array, most: int) -> Array:
    """A fixed random sample, since a stride could fall in step with the table."""
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
