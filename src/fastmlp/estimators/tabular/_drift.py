"""Tells when a table gives the model far less than the training table did."""

import reprlib
from collections.abc import Callable, Sequence
from math import isnan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from . import _levels
from ._column_types import Column
from ._frames import RawColumn, as_coded
from ._messages import tell

_BEYOND_CHANCE = 1e-6
# Common categories that pandas.read_csv turns into NaN by default.
_READ_AS_NULL = ("None", "NA", "N/A", "n/a", "null", "NULL")


class Blanks(NamedTuple):
    """The rows in which a column says nothing, because they are unseen or else missing."""

    column: Column
    rows: NDArray[np.bool_]
    unseen: bool


def find(
    numeric: dict[int, Column], numbers: NDArray[Any], coded: list[Column], codes: NDArray[Any]
) -> list[Blanks]:
    """The blanks in a table that was read into one row of an array for each column."""
    if codes.shape[1] == 1 and _is_usual(numeric, numbers.ravel().tolist(), codes.ravel().tolist()):
        return []  # This spares a lone row most of its cost.
    gaps = np.isnan(numbers)
    slots = [slot for slot in gaps.any(axis=1).nonzero()[0] if slot in numeric]
    blanks = [Blanks(numeric[slot], gaps[slot], False) for slot in slots]
    missing = np.array([one.missing_code if one.kind == "category" else -1 for one in coded])
    for unseen, rows in ((True, codes == _levels.UNKNOWN), (False, codes == missing[:, None])):
        found = [at for at in rows.any(axis=1).nonzero()[0] if coded[at].kind != "text"]
        blanks += [Blanks(coded[at], rows[at], unseen) for at in found]
    return blanks


def report(
    blanks: list[Blanks], columns: Sequence[Column], raw: Callable[[str | int], RawColumn]
) -> None:
    """Name each column, or else the first row, that is far more often blank than at fit."""
    unheard_of = []
    for column, rows, unseen in blanks:
        count, first = int(rows.sum()), int(rows.argmax())
        usual = column.rare if unseen else column.gaps
        # A tenth is enough if unseen, as when one common level has a new spelling.
        many = 2 * count > len(rows) or (unseen and count >= max(10, len(rows) / 10))
        surprising = many and bdtrc(count - 1, len(rows), usual) < _BEYOND_CHANCE
        if surprising or (unseen and column.kind != "category"):
            coded = as_coded(raw(column.name))
            example = reprlib.repr(coded.values[coded.codes[first]])
            cause = "values unseen at fit" if unseen else "missing values, unlike at fit,"
            tell(
                f"Column {column.name!r} has {cause} in {count:,} of {len(rows):,} rows, such as "
                f"{example} in row {first}. Their predictions get nothing from it."
            )
        elif not usual:
            unheard_of.append((column.name, rows))
        if not unseen and (words := _words_for_null(column)):
            tell(
                f"Column {column.name!r} has missing values, and at fit had the category "
                f"{words[0]!r}. If pandas.read_csv made one into the other, pass it "
                "keep_default_na=False."
            )
    if len(unheard_of) < 2:
        return
    per_row = np.sum([rows for _, rows in unheard_of], axis=0)
    if per_row.max() > max(sum(column.kind != "empty" for column in columns) / 2, 1):
        row = int(per_row.argmax())
        names = [name for name, rows in unheard_of if rows[row]]
        tell(f"Row {row} of X has little to predict from: {names} are missing or unseen at fit.")


def _is_usual(numeric: dict[int, Column], numbers: list[float], codes: list[int]) -> bool:
    """Whether a row has known levels, and gaps only where the fit had some."""
    new_gaps = [at for at, column in numeric.items() if not column.gaps and isnan(numbers[at])]
    return not new_gaps and min(codes, default=1) > _levels.UNKNOWN


def _words_for_null(column: Column) -> list[str]:
    if column.missing_code != _levels.NEW_GAP:
        return []
    return [word for word in _READ_AS_NULL if _levels.digest(word) in column.codes]
