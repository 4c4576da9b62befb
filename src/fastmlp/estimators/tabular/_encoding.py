"""Turns numbers and category codes into the engine's inputs."""

from collections.abc import Sized
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fastmlp._core.description import Table
from fastmlp._core.records import Array

from . import _knots
from ._columns import Features
from ._rounding import coarsen

# Bounds the temporary arrays, and keeps them in cache.
CHUNK_ROWS = 4096
_INTERVALS = 48  # The most pieces in a number's curve.
_SOFT_LIMIT = 3.0
_SIGN_OF_CODE = np.array([0, -1, 1], np.float32)

# A number with a table: its place in ``Encoding.numbers``, its points and their ranks.
_Ranked = tuple[int, Array, Array]


@dataclass(frozen=True)
class Encoding:
    """What was learned about the features. Those that never varied in training are left out.

    A row of inputs holds, in order: positions among the knots of numbers with more than two, codes
    of exact values, codes of categories with more than two levels, scaled numbers, flags for
    missing numbers, and signs for the other categories. The first three kinds index the engine's tables.
    """

    numbers: list[int]
    medians: list[float]
    spreads: list[float]
    knots: list[list[float]]
    exact_values: list[list[float]]
    flagged: list[int]
    embedded: list[int]
    signed: list[int]

    @classmethod
    def learn(cls, features: Features, category_sizes: list[int], signals: Array) -> Self:
        encoding = cls([], [], [], [], [], [], [], [])
        for at, column in enumerate(features.numbers.T):
            is_known = ~np.isnan(column)
            if 0 < is_known.sum() < len(column):
                encoding.flagged.append(at)
            encoding._add_number(at, column[is_known], signals[is_known])
        for at, codes in enumerate(features.codes.T):
            if codes.min() < codes.max():
                has_signs = category_sizes[at] <= len(_SIGN_OF_CODE)
                (encoding.signed if has_signs else encoding.embedded).append(at)
        return encoding

    def _add_number(self, at: int, known: Array, signals: Array) -> None:
        values, counts = np.unique(known, return_counts=True)
        if len(values) < 2:
            return
        low, median, high = np.quantile(known, [0.25, 0.5, 0.75]).tolist()
        exact = _knots.choose_knots(values, counts, _INTERVALS)
        knots, spread = _knots.coarse_knots(exact), high - low or float(exact[-1] - exact[0]) / 2
        self.numbers.append(at)
        self.medians.append(float(np.interp(median, exact, knots)))
        self.spreads.append(coarsen(spread, spread / 100))
        self.knots.append(knots)
        self.exact_values.append(_knots.exact_values(known, values, counts, signals))

    def tables(self, category_sizes: list[int]) -> list[Table]:
        curves = [
            Table(len(knots), int(np.searchsorted(knots, self.medians[slot])))
            for slot, knots, _ in self._curves
        ]
        exact = [Table(len(values) - 1) for _, values, _ in self._exact]
        return curves + exact + [Table(category_sizes[at]) for at in self.embedded]

    @property
    def n_inputs(self) -> int:
        parts: list[Sized] = [self._curves, self._exact, self.embedded]
        parts += [self.numbers, self.flagged, self.signed]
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
        used, flagged, embedded, signed = self._indices
        medians, spreads = self._statistics
        filled = numbers[used]
        exact = [
            _knots.exact_codes(np.interp(filled[slot], values, ranks), len(values))[None]
            for slot, values, ranks in self._exact
        ]
        np.copyto(filled, medians, where=np.isnan(filled))
        positions = np.empty((len(self._curves), filled.shape[1]))
        for row, (slot, knots, ranks) in enumerate(self._curves):
            positions[row] = np.interp(filled[slot], knots, ranks)
        with np.errstate(over="ignore"):
            scaled = ((filled - medians) / spreads).clip(-1e9, 1e9).astype(np.float32)
        parts: list[Array] = [
            positions,
            *exact,
            codes[embedded],
            scaled / np.sqrt(1 + np.square(scaled / _SOFT_LIMIT)),
            np.isnan(numbers[flagged]),
            _SIGN_OF_CODE[codes[signed]],
        ]
        return np.concatenate(parts, dtype=np.float32)

    # The fields as arrays, since converting them would be much of the cost of one row.

    @cached_property
    def _indices(self) -> list[Array]:
        fields = self.numbers, self.flagged, self.embedded, self.signed
        return [np.array(field, np.intp) for field in fields]

    @cached_property
    def _statistics(self) -> list[Array]:
        return [np.array(field)[:, None] for field in (self.medians, self.spreads)]

    @cached_property
    def _curves(self) -> list[_Ranked]:
        return _ranked(self.knots)

    @cached_property
    def _exact(self) -> list[_Ranked]:
        return _ranked(self.exact_values)


def _ranked(points: list[list[float]]) -> list[_Ranked]:
    return [
        (slot, np.array(own, float), np.arange(len(own), dtype=float))
        for slot, own in enumerate(points)
        if len(own) > 2
    ]
