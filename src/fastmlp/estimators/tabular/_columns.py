"""Turns a table, as it comes, into numbers and category codes by a schema learned at fit."""

import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import NDArray

from ._column_types import Column, Kind, learn_column
from ._frames import Frame, open_frame

DATE_PARTS = ("seconds", "day of year", "day of week", "hour")

# Up to this many rows, reading cell by cell is quicker than setting up each column.
_FEW_ROWS = 16
_DATE_KINDS = ("date", "zoned date")


class Features(NamedTuple):
    """A table as two new column-major matrices.

    ``numbers`` has NaN for a missing value. In ``codes``, 0 is a missing, rare or unseen category,
    and the known levels count from 1.
    """

    numbers: NDArray[np.float64]
    codes: NDArray[np.int32]

    def take(self, rows: slice | NDArray[np.bool_]) -> "Features":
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
        _refuse_repeats(names)
        forced = _positions_of(categorical, names)
        doubts: list[str] = []
        columns = tuple(
            learn_column(name, frame.column(at), at in forced, doubts.append)
            for at, name in enumerate(names)
        )
        for doubt in doubts:
            warnings.warn(doubt, UserWarning, stacklevel=3)
        return cls(columns)

    def read(self, X: Any) -> Features:
        """Read ``X``: by name, ignoring other columns, if both tables have names; else in order."""
        frame = open_frame(X)
        positions = self._find_columns(frame)
        if frame.rows is not None and 0 < frame.n_rows <= _FEW_ROWS and self._rows_are_exact:
            # A bad cell falls through to the column reader, which says where it is.
            with suppress(TypeError, ValueError):
                return self._read_rows(frame.rows(), positions)
        return self._read_columns(frame, positions)

    @cached_property
    def names(self) -> list[str] | None:
        """The training table's column names, if it had any."""
        if isinstance(self.columns[0].name, int):
            return None
        return [str(column.name) for column in self.columns]

    @cached_property
    def number_names(self) -> list[str]:
        """One name per column of ``Features.numbers``: the plain numbers, then dates' parts."""
        plain = [str(self.columns[at].name) for at in self._plain]
        dates = [self.columns[at].name for at in self._dates]
        return plain + [f"{name} ({part})" for name in dates for part in DATE_PARTS]

    @cached_property
    def category_names(self) -> list[str]:
        """One name per column of ``Features.codes``."""
        return [str(self.columns[at].name) for at in self._categories]

    @cached_property
    def category_sizes(self) -> list[int]:
        """How many codes each column of ``Features.codes`` has, 0 included."""
        return [len(self.columns[at].levels) + 1 for at in self._categories]

    def to_json(self) -> list[dict[str, Any]]:
        """The schema as plain data for ``json.dumps``."""
        return [
            {"name": column.name, "kind": column.kind, "levels": list(column.levels)}
            for column in self.columns
        ]

    @classmethod
    def from_json(cls, data: Any) -> Self:
        """The inverse of ``to_json``; anything else raises ``ValueError``."""
        if not (isinstance(data, list) and data and all(map(_describes_column, data))):
            raise ValueError("The saved description of the table's columns is damaged.")
        return cls(tuple(Column(one["name"], one["kind"], tuple(one["levels"])) for one in data))

    @cached_property
    def _plain(self) -> list[int]:
        return self._of_kinds("number", "duration")

    @cached_property
    def _dates(self) -> list[int]:
        return self._of_kinds(*_DATE_KINDS)

    @cached_property
    def _categories(self) -> list[int]:
        return self._of_kinds("category")

    @cached_property
    def _rows_are_exact(self) -> bool:
        # Python's timedelta would round nanoseconds away.
        return not self._of_kinds("duration")

    def _of_kinds(self, *kinds: str) -> list[int]:
        return [at for at, column in enumerate(self.columns) if column.kind in kinds]

    def _find_columns(self, frame: Frame) -> Sequence[int]:
        if frame.names is None or self.names is None or frame.names == self.names:
            if frame.n_columns != len(self.columns):
                raise ValueError(
                    f"X has {frame.n_columns} features, but fastmlp is expecting "
                    f"{len(self.columns)} features as input."
                )
            if frame.names is None and self.names is not None:
                message = "X has no column names, so its columns are taken in the order of the fit."
                warnings.warn(message, UserWarning, stacklevel=5)
            return range(frame.n_columns)
        position_of = {name: at for at, name in enumerate(frame.names)}
        needed = (str(column.name) for column in self.columns if column.kind != "empty")
        if absent := [name for name in needed if name not in position_of]:
            raise ValueError(f"X lacks columns that were there at fit: {absent}.")
        if len(position_of) < frame.n_columns:
            _refuse_repeats([name for name in frame.names if name in self.names])
        return [position_of.get(name, -1) for name in self.names]  # An empty column is never read.

    def _read_rows(self, rows: Sequence[Sequence[Any]], positions: Sequence[int]) -> Features:
        def read(group: list[int], dtype: type) -> NDArray[Any]:
            cells = [
                [self.columns[at].read_cell(row[positions[at]]) for at in group] for row in rows
            ]
            return np.array(cells, dtype, order="F")

        numbers = read(self._plain, np.float64)
        if self._dates:
            parts = [_date_parts(seconds).T for seconds in read(self._dates, np.float64).T]
            numbers = np.asfortranarray(np.hstack([numbers, *parts]))
        return Features(numbers, read(self._categories, np.int32))

    def _read_columns(self, frame: Frame, positions: Sequence[int]) -> Features:
        def read(at: int) -> NDArray[Any]:
            return self.columns[at].read(frame.column(positions[at]))

        numbers = np.empty((len(self.number_names), frame.n_rows), np.float64)
        codes = np.empty((len(self._categories), frame.n_rows), np.int32)
        if frame.n_rows:
            for slot, at in enumerate(self._plain):
                numbers[slot] = read(at)
            for slot, at in enumerate(self._dates):
                start = len(self._plain) + slot * len(DATE_PARTS)
                numbers[start : start + len(DATE_PARTS)] = _date_parts(read(at))
            for slot, at in enumerate(self._categories):
                codes[slot] = read(at)
        return Features(numbers.T, codes.T)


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


def _positions_of(chosen: Collection[str | int], names: Sequence[str | int]) -> set[int]:
    """The columns meant by names, positions or a mask."""
    chosen = [chosen] if isinstance(chosen, str) else list(chosen)
    if chosen and all(isinstance(one, bool | np.bool_) for one in chosen):
        if len(chosen) != len(names):
            raise ValueError(f"The categorical mask has {len(chosen)} entries, not {len(names)}.")
        return {at for at, is_chosen in enumerate(chosen) if is_chosen}
    position_of = {name: at for at, name in enumerate(names)}
    if unknown := [one for one in chosen if one not in names and one not in range(len(names))]:
        raise ValueError(f"X lacks the categorical columns {unknown}.")
    for one in chosen:
        if not isinstance(one, str) and position_of.get(str(one), one) != one:
            raise ValueError(
                f"The categorical column {one} could be a position or a name. Name it as text."
            )
    return {position_of[one] if isinstance(one, str) else one for one in chosen}


def _refuse_repeats(names: Sequence[str | int]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"X has several columns of the same name: {repeated}.")


def _describes_column(data: Any) -> bool:
    return (
        isinstance(data, dict)
        and isinstance(data.get("name"), str | int)
        and data.get("kind") in get_args(Kind)
        and isinstance(data.get("levels"), list)
        and all(isinstance(level, str) for level in data["levels"])
    )
