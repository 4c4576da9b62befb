"""Which rows each network trains on, and which it is scored on."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from fastmlp._core.records import Array

from ._examples import Examples
from ._recipe import Recipe
from ._tasks import Task


class Fold(NamedTuple):
    training: Array
    held_out: Array


def deal(examples: Examples, task: Task, recipe: Recipe, rng: np.random.Generator) -> list[Fold]:
    """A fold for each member, with every group whole. None if no row can be spared."""
    everything = np.arange(len(examples.y))
    groups = everything if examples.groups is None else examples.groups
    _, firsts, groups = np.unique(groups, return_index=True, return_inverse=True)
    targets = task.encode(examples.y)
    spare = task.can_hold_out(targets, groups)
    if not spare.any():
        return []
    hands = islice(_deal(targets[firsts, 0], spare, recipe.folds, rng), recipe.members)
    masks = (np.isin(groups, hand) for hand in hands)
    return [Fold(everything[~held], everything[held]) for held in masks]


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
    """Hands of spare groups, each spanning the target's range; dealt afresh when they run out."""
    while True:
        groups = rng.permutation(np.flatnonzero(spare))
        # Ranks are blurred, or distinct targets would be dealt the same way every time.
        ranks = target[groups].argsort(kind="stable").argsort() + rng.uniform(0, 2, len(groups))
        groups = groups[ranks.argsort()]
        yield from (groups[first::folds] for first in range(min(folds, len(groups))))
