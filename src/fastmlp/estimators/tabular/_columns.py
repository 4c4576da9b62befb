"""Turns a table, as it comes, into numbers and category codes by a schema learned at fit."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from . import _drift, _headers
from ._column_types import DATE_PARTS, Column, learn_column
from ._frames import Frame, open_frame
from ._levels import UNKNOWN

# Up to this many rows, reading cell by cell is quicker than setting up each column.
_FEW_ROWS = 16


class Features(NamedTuple):
    """A table as two new matrices: plain numbers, dates' parts and texts' scores; and codes.

    A missing number is NaN. The code 0 is a rare or unseen category, and levels count from 1.
    """

    numbers: NDArray[np.float64]
    codes: NDArray[np.int32]

    def take(self, rows: slice | NDArray[Any]) -> "Features":
        return Features(self.numbers[rows], self.codes[rows])


@dataclass(frozen=True)
class Schema:
    """The columns of a training table, and how to read them in any later table."""

    columns: tuple[Column, ...]

    @classmethod
    def learn(cls, X: Any, categorical: Collection[str | int] = ()) -> Self:
        """Learn from ``X``. ``categorical`` names or numbers columns to take as labels."""
        frame = open_frame(X)
        shape = (frame.n_rows, frame.n_columns)
        if 0 in shape:
            lacking = "sample" if frame.n_rows == 0 else "feature"
            raise ValueError(
                f"X has 0 {lacking}(s) (shape={shape}) while a minimum of 1 is required."
            )
        names: Sequence[str | int] = frame.names or range(frame.n_columns)
        _headers.refuse_repeats(names)
        forced = _headers.positions_of(categorical, names)
        learned = (
            learn_column(one, frame.column(at), at in forced) for at, one in enumerate(names)
        )
        return cls(tuple(learned))

    def read(self, X: Any, is_training: bool = False) -> Features:
        """Read ``X``: by name, ignoring other columns, if both tables have names; else in order."""
        frame = open_frame(X)
        is_as_at_fit = frame.names is not None and frame.names == self.names
        place = self._places if is_as_at_fit else _headers.find_columns(self.columns, frame)
        numbers, codes = self._read_rows(frame, place) or self._read_columns(frame, place)
        if not is_training:
            blanks = _drift.find(self.numeric, numbers, self.coded, codes)
            _drift.report(blanks, self.columns, lambda name: frame.column(place[name]))
        for slot in self._dates:
            numbers[slot : slot + len(DATE_PARTS)] = _date_parts(numbers[slot])
        return Features(numbers.T, np.maximum(codes, UNKNOWN, out=codes).T)

    @cached_property
    def names(self) -> list[str] | None:
        """The training table's column names, if it had any."""
        return [one.name for one in self.columns if isinstance(one.name, str)] or None

    @cached_property
    def numeric(self) -> dict[int, Column]:
        """The columns of numbers, dates and text, by where they start in ``Features.numbers``."""
        columns = [column for column in self.columns if column.width]
        columns.sort(key=lambda one: (one.kind == "text", "date" in one.kind))
        starts = accumulate((column.width for column in columns), initial=0)
        return dict(zip(starts, columns, strict=False))

    @cached_property
    def n_numbers(self) -> int:
        return sum(column.width for column in self.columns)

    @cached_property
    def coded(self) -> list[Column]:
        """One for each column of ``Features.codes``."""
        return [column for column in self.columns if column.codes]

    @cached_property
    def category_sizes(self) -> list[int]:
        """How many codes each column of ``Features.codes`` has, 0 included."""
        return [max(column.codes.values()) + 1 for column in self.coded]

    def _blank_features(self, n_rows: int) -> Features:
        numbers = np.zeros((self.n_numbers, n_rows))
        return Features(numbers, np.empty((len(self.coded), n_rows), np.int32))

    def _read_rows(self, frame: Frame, place: dict[str | int, int]) -> Features | None:
        """As ``_read_columns``, which is left to say where a bad cell is."""
        # Python's timedelta would round nanoseconds away.
        if frame.rows and frame.n_rows <= _FEW_ROWS and not self._has_durations:
            numbers, codes = features = self._blank_features(frame.n_rows)
            with suppress(TypeError, ValueError):
                for at, row in enumerate(frame.rows()):
                    cells: Any = numbers[:, at].data  # quicker to write to than an array
                    for slot, column in self.numeric.items():
                        value = row[place[column.name]]
                        if column.wording:
                            numbers[slot : slot + column.width, at] = column.wording.score(value)
                        else:
                            cells[slot] = column.number(value)
                    codes[:, at] = [column.code(row[place[column.name]]) for column in self.coded]
                return features
        return None

    def _read_columns(self, frame: Frame, place: dict[str | int, int]) -> Features:
        """Transposed features, in which dates have only their seconds and new gaps stand out."""
        numbers, codes = features = self._blank_features(frame.n_rows)
        for slot, column in self.numeric.items():
            raw = frame.column(place[column.name])
            numbers[slot : slot + column.width] = column.read_numbers(raw)
        for slot, column in enumerate(self.coded):
            codes[slot] = column.read_codes(frame.column(place[column.name]))
        return features

    @cached_property
    def _places(self) -> dict[str | int, int]:
        return {column.name: at for at, column in enumerate(self.columns)}

    @cached_property
    def _dates(self) -> list[int]:
        return [slot for slot, column in self.numeric.items() if "date" in column.kind]

    @cached_property
    def _has_durations(self) -> bool:
        return any(column.kind == "duration" for column in self.columns)


def _date_parts(seconds: NDArray[np.float64]) -> NDArray[np.float64]:
    """One row per entry of ``DATE_PARTS``, counted from 0, in UTC for dates with a zone."""
    missing = np.isnan(seconds)
    known = np.where(missing, 0, seconds)
    days = np.floor(known / 86_400).astype(np.int64)
    new_year = days.astype("datetime64[D]").astype("datetime64[Y]").astype("datetime64[D]")
    weekday = (days + 3) % 7  # 1970 began on a Thursday.
    hour = (known - days * 86_400) / 3600
    parts = np.array([known, days - new_year.astype(np.int64), weekday, hour])
    parts[:, missing] = np.nan
    return parts
