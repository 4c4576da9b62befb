"""Rows with their targets and weights, and the merging of rows that are copies."""

from typing import NamedTuple

import numpy as np

from fastmlp._core.records import Array, Data

from ._columns import Features
from ._encoding import Encoding
from ._tasks import Task

# Fewer distinct rows, or values of a number, are the cells of a design rather than cases.
_FEW = 32
# A row is a copy if chance would repeat it at most this share as often.
_BY_CHANCE = 0.1
# Copying makes at least this many sets of a size. Fewer are common cases, like all zeros.
_ALIKE_SETS = 5


class Examples(NamedTuple):
    """``places`` are the rows' positions in the caller's table, and ``groups`` are integers."""

    features: Features
    y: Array
    weights: Array
    places: Array
    groups: Array | None = None

    def take(self, rows: Array) -> "Examples":
        groups = None if self.groups is None else self.groups[rows]
        return Examples(
            self.features.take(rows), self.y[rows], self.weights[rows], self.places[rows], groups
        )

    def that_count(self) -> "Examples":
        """Without the rows of no weight, and with a mean weight of 1."""
        kept = self.weights > 0
        if not kept.any():
            raise ValueError("There are no rows, or all their weights are zero.")
        examples = self if kept.all() else self.take(kept)
        weights = examples.weights / examples.weights.max()
        return examples._replace(weights=weights / weights.mean())

    def without_copies(self, task: Task) -> "Examples":
        """With each set of copies as one heavier row, which no fold can then split.

        Rows that are equal by chance, as in a table of a few categories, are separate evidence.
        """
        columns = [*self.features.numbers.T, *self.features.codes.T]
        columns += [] if self.groups is None else [self.groups]
        if not columns:
            return self
        inputs = fingerprints(columns)
        ordered = np.sort(inputs)
        if not _FEW < 1 + np.count_nonzero(np.diff(ordered)) < len(inputs):
            return self
        targets = list(task.encode(self.y).T)
        _, firsts, sets, sizes = np.unique(fingerprints(targets, inputs), True, True, True)
        repeated = np.flatnonzero(sizes[sets] > 1)
        if not len(repeated):
            return self

        size = sizes[sets[repeated]]
        shares = [_shares(column, repeated) for column in columns]
        expected = len(inputs) * np.prod([share for share, _ in shares], axis=0)
        is_measured = any(count > _FEW for _, count in shares[: self.features.numbers.shape[1]])
        if is_measured:
            expected *= _shares(targets[0], repeated)[0]
        is_copy = expected <= _BY_CHANCE * size
        largest = max(0.01 * len(inputs), 2 * np.sort(sizes)[-_ALIKE_SETS])
        is_copy &= size <= largest
        if not is_measured:  # Equal inputs with other targets show that repeats are natural.
            is_copy &= np.rint(len(inputs) * _shares(inputs, repeated)[0]) == size
        original = np.arange(len(inputs))
        original[repeated[is_copy]] = firsts[sets[repeated[is_copy]]]
        return self._replace(weights=np.bincount(original, self.weights, len(inputs))).that_count()

    def encode(self, encoding: Encoding, task: Task) -> Data:
        weights = None if (self.weights == 1).all() else self.weights
        return Data(encoding.encode(self.features), task.encode(self.y), weights)


def fingerprints(columns: list[Array], start: Array | None = None) -> Array:
    """A 64-bit hash of each row."""
    hashes = np.zeros(len(columns[0]), np.uint64) if start is None else start.copy()
    for column in columns:
        hashes ^= column.astype(np.float64).view(np.uint64)
        for _ in range(2):
            hashes ^= hashes >> np.uint64(32)
            hashes *= np.uint64(0x9E3779B97F4A7C15)
    return hashes


def _shares(column: Array, rows: Array) -> tuple[Array, int]:
    """The share of the column that equals each of these rows, and its number of distinct values."""
    distinct, counts = np.unique(column, return_counts=True)
    return counts[np.searchsorted(distinct, column[rows])] / len(column), len(distinct)
