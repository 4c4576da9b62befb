"""Finds the columns whose wording predicts the target, and adds their scores to the examples."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastmlp._core.platform.blas_threads import SerialBlas
from fastmlp._core.records import Array

from ._column_types import Column
from ._columns import Schema
from ._examples import Examples, fingerprints
from ._frames import Coded, as_coded, open_frame
from ._tasks import Task
from ._wording import Wording

# With a smaller share of rare values, a column's levels say nearly all that it has to say.
_RARE_ENOUGH = 0.03
_FOLDS = 5
# Bounds the memory for tokens.
_MOST_ROWS = 50_000


def learn_texts(
    schema: Schema, X: Any, examples: Examples, task: Task, rng: np.random.Generator
) -> tuple[Schema, Examples]:
    """Others, such as identifiers, stay as they were."""
    frame, columns = open_frame(X), list(schema.columns)
    scores = []
    for at, column in enumerate(schema.columns):
        if column.kind in ("category", "empty") and column.rare >= _RARE_ENOUGH:
            values, codes, _ = as_coded(frame.column(at))
            coded = Coded(values, codes[examples.places])
            if learned := _learn_text(column, coded, examples, task, rng):
                columns[at] = learned[0]
                scores.append(learned[1])
    if not scores:
        return schema, examples
    numbers = np.concatenate([examples.features.numbers.T, *scores]).T
    features = examples.features._replace(numbers=numbers)
    return Schema(tuple(columns)), examples._replace(features=features)


def _learn_text(
    column: Column, coded: Coded, examples: Examples, task: Task, rng: np.random.Generator
) -> tuple[Column, Array] | None:
    """The column as text, and a row for each of its scores."""
    sample, rest = map(np.sort, np.split(rng.permutation(len(coded.codes)), [_MOST_ROWS]))
    values, codes, _ = coded.take(sample)
    features, y, weights, _, groups = examples.take(sample)
    if groups is None:  # Copies of a row share a fold.
        groups = fingerprints([codes, *features.numbers.T, *features.codes.T])
    distinct, group_of_row = np.unique(groups, return_inverse=True)
    folds = rng.permutation(len(distinct))[group_of_row] % _FOLDS
    with SerialBlas():  # for the same bits at any thread count
        learned = Wording.learn(values, codes, task.signals(y), weights, folds)
    if learned is None:
        return None
    wording, held_out = learned
    column = replace(column, kind="text", wording=wording)
    scores = np.empty((column.width, len(coded.codes)))
    scores[:, sample], scores[:, rest] = held_out.T, column.read_numbers(coded.take(rest))
    return column, scores
