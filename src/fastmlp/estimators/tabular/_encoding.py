"""Turns numbers and category codes into the engine's inputs."""

from collections.abc import Sized
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fastmlp._core.description import Table
from fastmlp._core.records import Array

from ._columns import Features
from ._rounding import coarsen

# Bounds the temporary arrays, and keeps them in cache.
CHUNK_ROWS = 4096
_SOFT_LIMIT = 3.0
_SIGN_OF_CODE = np.array([0, -1, 1], np.float32)


@dataclass(frozen=True)
class Encoding:
    """What was learned about the features. Those that never varied in training are left out.

    A row of inputs holds, in order: positions among the knots of numbers with more than two, codes
    of categories with more than two levels, scaled numbers, flags for missing numbers, and signs
    for the other categories. The first two kinds index the engine's tables.
    """

    numbers: list[int]
    medians: list[float]
    spreads: list[float]
    knots: list[list[float]]
    flagged: list[int]
    embedded: list[int]
    signed: list[int]

    @classmethod
    def learn(cls, features: Features, category_sizes: list[int], intervals: int) -> Self:
        encoding = cls([], [], [], [], [], [], [])
        for at, column in enumerate(features.numbers.T):
            known = np.sort(column[~np.isnan(column)])
            if 0 < len(known) < len(column):
                encoding.flagged.append(at)
            if len(known) and known[0] < known[-1]:
                low, median, high = np.quantile(known, [0.25, 0.5, 0.75]).tolist()
                ranks = np.linspace(0, len(known) - 1, intervals + 1).round().astype(np.intp)
                exact = np.unique(known[ranks])
                knots, spread = _coarse_knots(exact), high - low or float(exact[-1] - exact[0]) / 2
                encoding.numbers.append(at)
                encoding.medians.append(float(np.interp(median, exact, knots)))
                encoding.spreads.append(coarsen(spread, spread / 100))
                encoding.knots.append(knots)
        for at, codes in enumerate(features.codes.T):
            if codes.min() < codes.max():
                has_signs = category_sizes[at] <= len(_SIGN_OF_CODE)
                (encoding.signed if has_signs else encoding.embedded).append(at)
        return encoding

    def tables(self, category_sizes: list[int]) -> list[Table]:
        curves = [
            Table(len(knots), int(np.searchsorted(knots, self.medians[slot])))
            for slot, knots, _ in self._curves
        ]
        return curves + [Table(category_sizes[at]) for at in self.embedded]

    @property
    def n_inputs(self) -> int:
        parts: list[Sized] = [self._curves, self.embedded, self.numbers, self.flagged, self.signed]
        # A network needs an input, even if every column was constant.
        return max(sum(map(len, parts)), 1)

    def encode(self, features: Features) -> Array:
        inputs = np.zeros((len(features.numbers), self.n_inputs), np.float32)
        for start in range(0, len(inputs), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            columns = self._encode_columns(features.take(rows))
            inputs[rows, : len(columns)] = columns.T
        return inputs

    def _encode_columns(self, features: Features) -> Array:
        numbers, codes = features.numbers.T, features.codes.T
        medians, spreads = np.array([self.medians, self.spreads])[:, :, None]
        filled = numbers[self.numbers]
        np.copyto(filled, medians, where=np.isnan(filled))
        positions = np.empty((len(self._curves), filled.shape[1]))
        for row, (slot, knots, ranks) in zip(positions, self._curves, strict=True):
            row[:] = np.interp(filled[slot], knots, ranks)
        with np.errstate(over="ignore"):
            scaled = ((filled - medians) / spreads).clip(-1e9, 1e9).astype(np.float32)
        parts: list[Array] = [
            positions,
            codes[self.embedded],
            scaled / np.sqrt(1 + np.square(scaled / _SOFT_LIMIT)),
            np.isnan(numbers[self.flagged]),
            _SIGN_OF_CODE[codes[self.signed]],
        ]
        return np.concatenate(parts, dtype=np.float32)

    @cached_property
    def _curves(self) -> list[tuple[int, Array, Array]]:
        """For each number with a table: its place in ``numbers``, its knots and their ranks."""
        return [
            (slot, np.array(knots, float), np.arange(len(knots), dtype=float))
            for slot, knots in enumerate(self.knots)
            if len(knots) > 2
        ]


def _coarse_knots(knots: Array) -> list[float]:
    """Each moved by a small part of the way to its nearer neighbour."""
    gaps = np.diff(knots, prepend=-np.inf, append=np.inf)
    return list(map(coarsen, knots.tolist(), (np.minimum(gaps[:-1], gaps[1:]) / 30).tolist()))
