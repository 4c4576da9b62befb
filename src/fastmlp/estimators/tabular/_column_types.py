"""One column: how its kind is learned from training data, and how it is read from then on."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _cells, _formats, _levels
from ._cells import Kind
from ._frames import Coded, Instants, RawColumn, as_coded
from ._messages import tell
from ._wording import Wording

DATE_PARTS = ("seconds", "day of year", "day of week", "hour")

_CODE = re.compile(r"\s*(0\d+|\d{16,})\s*")
_FORMAT_SAMPLE = 1000


@dataclass(frozen=True)
class Column:
    """What was learned about one column. ``name`` is its position if the table had no names.

    Numbers or dates have ``codes`` too if words such as "<0.4" stood among them. ``gaps`` and
    ``rare`` are the shares of training rows that were missing, and that had a rare level.
    """

    name: str | int
    kind: Kind
    format: str = ""
    codes: _levels.Codes = field(default_factory=dict)
    gaps: float = 0.0
    rare: float = 0.0
    wording: Wording | None = None

    @cached_property
    def width(self) -> int:
        """How many numbers it gives."""
        if self.wording:
            return int(self.wording.weights.shape[1])
        return len(DATE_PARTS) if "date" in self.kind else int(self.kind in ("number", "duration"))

    @cached_property
    def missing_code(self) -> int:
        return self.codes.get(_levels.digest(""), _levels.NEW_GAP)

    @cached_property
    def _takes_plain_numbers(self) -> bool:
        return self.kind == "number" and self.format[1:] != "%"

    def read_numbers(self, raw: RawColumn) -> NDArray[np.float64]:
        """Floats, which are seconds for dates and durations, with NaN for a missing value.

        Text gives a row for each of its scores.
        """
        if self.wording:
            coded = as_coded(raw)
            return np.reshape(coded.map(self.wording.score, self.name), (-1, self.width))[
                coded.codes
            ].T
        if _typed_kind(raw) == self.kind and self.format[1:] != "%":
            values = raw.values - np.datetime64(0, "us") if isinstance(raw, Instants) else raw
            array = np.asarray(values)
            numbers = array / np.timedelta64(1, "s") if array.dtype.kind == "m" else array
            if not np.isinf(numbers).any():
                return np.asarray(numbers, np.float64)
        coded = as_coded(raw)
        return np.array(coded.map(self.number, self.name), np.float64)[coded.codes]

    def read_codes(self, raw: RawColumn) -> NDArray[np.int32]:
        coded = as_coded(raw)
        return np.array(coded.map(self.code, self.name), np.int32)[coded.codes]

    def number(self, value: Any) -> float:
        """One value's number. An error does not say where the value was."""
        if type(value) in (float, int) and self._takes_plain_numbers and abs(value) < 1e308:
            return float(value)
        kind, number = _formats.read(value, self.format)
        if math.isinf(number):
            raise ValueError("infinity cannot be used. Replace it with a finite number or NaN.")
        if kind == "number" and self.format[1:] == "%" and number and "%" not in str(value):
            raise ValueError("the column holds percentages, such as '5%'. Write this as one.")
        if kind in (self.kind, "empty"):
            return float(number)
        if "date" in kind and "date" in self.kind:
            raise ValueError("some of the column's dates have a time zone, and others have none.")
        if self.codes and isinstance(value, str):
            return math.nan
        spelling = f" in the format {self.format!r}" if self.format else ", plainly written"
        raise ValueError(f"at fit the column held {self.kind}s{spelling}. Convert this to one.")

    def code(self, value: Any) -> int:
        is_label = type(value) is str and self.kind == "category"
        if is_label and (code := self.codes.get(_levels.digest(value), 0)) > 0:
            return code  # Spelled as at fit, as most are.
        return _levels.find(self.codes, self.word(value))

    def word(self, value: Any) -> Any:
        """The value, unless the column takes it as a number, a date or a gap among those."""
        is_word = self.kind in ("category", "text") or (
            _formats.read(value, self.format).kind not in (self.kind, "empty")
        )
        return value if is_word else ""


def learn_column(name: str | int, raw: RawColumn, categorical: bool) -> Column:
    """Choose how to read a column from its training values, and tell of any doubtful choice."""
    if categorical or (isinstance(raw, Coded) and raw.declared_categorical):
        return _with_levels(Column(name, "category"), as_coded(raw))
    if isinstance(raw, Coded):
        return _learn_from_values(name, raw)
    values = raw.values if isinstance(raw, Instants) else raw
    gaps = float(np.isnan(values).mean())
    form = _formats.BOOLEAN if values.dtype == bool else ""
    return Column(name, _typed_kind(raw) if gaps < 1 else "empty", form, gaps=gaps)


def _typed_kind(raw: RawColumn) -> Kind:
    if isinstance(raw, Instants):
        return "zoned date" if raw.has_zone else "date"
    if isinstance(raw, Coded):
        return "category"
    return "duration" if raw.dtype.kind == "m" else "number"


def _learn_from_values(name: str | int, coded: Coded) -> Column:
    texts = [value for value in coded.values if isinstance(value, str)]
    form, *rivals = _formats.best_formats(texts[:: len(texts) // _FORMAT_SAMPLE + 1]) or [""]
    cells = coded.map(lambda value: _formats.read(value, form), name)
    rows = Counter[Kind]()
    commonest_word = 0
    for cell, count in zip(cells, coded.counts(), strict=True):
        rows[cell.kind] += count
        commonest_word = max(commonest_word, count * (cell.kind == "category"))
    gaps, words = rows.pop("empty", 0), rows.pop("category", 0)
    if not rows and not words:
        return Column(name, "empty")
    present = [value for value in coded.values if not _cells.is_missing(value)]
    all_text = all(isinstance(value, str) for value in present)
    if len(rows) > 1 and not words and not all_text:
        raise ValueError(f"Column {name!r} of X mixes {' and '.join(sorted(rows))} values.")

    kind, count = rows.most_common(1)[0] if rows else ("category", 0)
    whole = kind == "number" and all_text and not form and not any("." in text for text in present)
    # One word may stand for most rows, as "none found" does. Postcodes are not amounts.
    if count <= words - commonest_word or (whole and any(map(_CODE.fullmatch, present))):
        return _with_levels(Column(name, "category"), coded)
    if any(str(value).strip().lower() in ("true", "false") for value in present[:2]):
        form = form or _formats.BOOLEAN
    elif whole and not words and len(present) == sum(bool(text.strip()) for text in texts):
        tell(
            f"Column {name!r} holds whole numbers as text, and is read as numbers. If they are "
            "labels, list it in categorical_features."
        )
    if rivals:
        doubt = "its decimal mark" if kind == "number" else "the order of day and month or year"
        tell(
            f"Column {name!r}, with values such as {present[0]!r}, leaves {doubt} open. It is read "
            f"as {form!r}; if {rivals[0]!r} is meant, convert it first."
        )
    column = Column(name, kind, form, gaps=1 - count / len(coded.codes))
    return column if count + gaps == len(coded.codes) else _with_levels(column, coded)


def _with_levels(column: Column, coded: Coded) -> Column:
    labels = coded.map(lambda value: _cells.label(column.word(value)), column.name)
    counts = Counter[str]()
    for label, count in zip(labels, coded.counts(), strict=True):
        counts[label] += count
    levels = _levels.gather(counts)
    chosen = _levels.choose(levels)
    learnable = {label for level in chosen if levels[level] > 1 for label in level} | {""}
    lost = [at for at, label in enumerate(labels) if label not in learnable]
    n_lost = sum(counts[label] for label in counts.keys() - learnable)
    n_rows, n_gaps = len(coded.codes), counts[""]
    if column.kind != "category":
        column = replace(column, codes=_levels.index(chosen))
        coded.map(column.number, column.name)  # An error comes before any warning.
        if 2 * n_lost >= n_rows - n_gaps:
            tell(
                f"{coded.locate(lost, column.name)}, which holds {column.kind}s. Values not "
                f"written like the rest ({n_lost:,} in all) count as missing. Correct them."
            )
        return column
    if n_lost >= 10 and 2 * n_lost > n_rows - n_gaps and _hide_amounts([labels[at] for at in lost]):
        tell(
            f"{coded.locate(lost, column.name)}. {n_lost:,} of its {n_rows - n_gaps:,} values are "
            "as rare as this one, and as text their digits teach next to nothing. Convert numbers "
            "or dates, drop identifiers, and if these are whole lines, check the file's separator."
        )
    rare = max(n_lost, sum(count for count in levels.values() if count <= 3)) / n_rows
    column = replace(column, gaps=n_gaps / n_rows, rare=rare)
    if not any(level[0] for level in chosen):
        return replace(column, kind="empty")
    return replace(column, codes=_levels.index(chosen))


def _hide_amounts(texts: list[str]) -> bool:
    """Unlike names and prose, these may be numbers or dates that no format could read."""
    sample = texts[:: len(texts) // _FORMAT_SAMPLE + 1]
    terse = [text for text in sample if text.count(" ") < 6]
    return sum(bool(re.search(r"\d", text)) for text in terse) > 0.8 * len(sample)
