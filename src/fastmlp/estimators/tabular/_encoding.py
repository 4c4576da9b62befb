"""Turns numbers and category codes into the engine's inputs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fastmlp._core.description import Table
from fastmlp._core.features import Reading, encode
from fastmlp._core.records import Array

from . import _knots
from ._columns import Features
from ._rounding import coarsen

_CACHED_ROWS = 512
_ROWS_PER_INTERVAL, _INTERVALS = 24, (48, 128)  # of a number's curve
_CODES_WITH_SIGNS = 3


@dataclass(frozen=True)
class Encoding:
    """What was learned about the features. Those that never varied in training are left out.

    A row of inputs holds, in order: positions among the knots of numbers with more than two, codes
    of exact values, codes of categories with more than two levels, scaled numbers, flags for
    missing numbers, and signs for the other categories. The first three index the engine's tables.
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
                has_signs = category_sizes[at] <= _CODES_WITH_SIGNS
                (encoding.signed if has_signs else encoding.embedded).append(at)
        return encoding

    def _add_number(self, at: int, known: Array, signals: Array) -> None:
        values, counts = np.unique(known, return_counts=True)
        if len(values) < 2:
            return
        low, median, high = np.quantile(known, [0.25, 0.5, 0.75]).tolist()
        intervals = int(np.clip(len(known) // _ROWS_PER_INTERVAL, *_INTERVALS))
        exact = _knots.choose_knots(values, counts, intervals)
        knots, spread = _knots.coarse_knots(exact), high - low or float(exact[-1] - exact[0]) / 2
        self.numbers.append(at)
        self.medians.append(float(np.interp(median, exact, knots)))
        self.spreads.append(coarsen(spread, spread / 100))
        self.knots.append(knots)
        self.exact_values.append(_knots.exact_values(known, values, counts, signals))

    @property
    def curves(self) -> dict[int, list[float]]:
        """The knots of the numbers that have a curve, by their place in `numbers`."""
        return {slot: knots for slot, knots in enumerate(self.knots) if len(knots) > 2}

    @property
    def exact(self) -> dict[int, list[float]]:
        return {slot: values for slot, values in enumerate(self.exact_values) if len(values) > 2}

    def tables(self, category_sizes: list[int]) -> list[Table]:
        curves = [
            Table(len(knots), int(np.searchsorted(knots, self.medians[slot])))
            for slot, knots in self.curves.items()
        ]
        exact = [Table(len(values) - 1) for values in self.exact.values()]
        return curves + exact + [Table(category_sizes[at]) for at in self.embedded]

    @property
    def n_inputs(self) -> int:
        # A network needs an input, even if every column was constant.
        return max(len(self._plan[0]), 1)

    def encode(self, features: Features) -> Array:
        numbers, codes = features
        inputs = np.zeros((len(numbers), self.n_inputs), np.float32)
        for start in range(0, len(inputs), _CACHED_ROWS):
            rows = slice(start, start + _CACHED_ROWS)
            encode(numbers[rows], codes[rows], *self._plan, inputs[rows])
        return inputs

    @cached_property
    def _plan(self) -> tuple[Array, Array]:
        """As `features.encode` takes it."""
        plan, constants = [], list[float]()

        def add(reading: Reading, column: int, median: float = 0, *others: float) -> None:
            plan.append([reading, column, len(constants), len(constants) + 1 + len(others)])
            constants.extend([median, *others])

        for reading, tables in ((Reading.POSITION, self.curves), (Reading.EXACT_VALUE, self.exact)):
            for slot, points in tables.items():
                add(reading, self.numbers[slot], self.medians[slot], *points)
        for at in self.embedded:
            add(Reading.CODE, at)
        for at, median, spread in zip(self.numbers, self.medians, self.spreads, strict=True):
            add(Reading.SCALED, at, median, spread)
        for reading, columns in ((Reading.FLAG, self.flagged), (Reading.SIGN, self.signed)):
            for at in columns:
                add(reading, at)
        return np.array(plan, np.intp).reshape(-1, 4), np.array(constants, float)
