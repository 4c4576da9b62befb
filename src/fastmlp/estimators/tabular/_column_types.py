"""The types of column: how each is recognised in training data, and how each is read."""

import math
import re
import reprlib
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC
from functools import cached_property
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _cells
from ._frames import Coded, Instants, RawColumn

Kind = Literal["number", "date", "zoned date", "duration", "category", "empty"]
T = TypeVar("T")

# The code of a missing, rare or unseen category.
UNKNOWN = 0
# Bounds the schema and the embedding that is built on it.
MAX_LEVELS = 4096
# Up to this many distinct values make a plausible set of labels, whatever they look like.
FEW_LEVELS = 32

_AMBIGUOUS = -1
_ZERO_PADDED_OR_LONG = re.compile(r"\s*(0\d+|\d{16,})\s*")
_FORMATTED_NUMBER = re.compile(r"[-+(]?[$€£¥]?\s?-?\d+([,.'\s]\d{3})*([,.]\d+)?\s?[%$€£]?\)?")
_LOCAL_DATE = re.compile(
    r"\d\d?[-/. ](\d\d?|[A-Z][a-z]{2,8})[-/. ](\d{4}|\d\d)\b.*|\d{4}/\d\d?/\d\d?\b.*"
    r"|[A-Z][a-z]{2,8} \d\d?, \d{4}\b.*"
)
_QUANTITY = re.compile(r"-?\d+([.,]\d+)? [^\d\s]{1,5}|[A-Z]{3} -?\d+[.,]\d+|-?\d+ days? .*")
# Common categories that pandas.read_csv turns into NaN by default.
_READ_AS_NULL = frozenset(["None", "NA", "N/A", "n/a", "null", "NULL"])


@dataclass(frozen=True)
class Column:
    """What was learned about one column. ``name`` is its position if the table had no names."""

    name: str | int
    kind: Kind
    levels: tuple[str, ...] = ()

    def read(self, raw: RawColumn) -> NDArray[Any]:
        """Codes for categories; otherwise floats, which are seconds for dates and durations."""
        quick = self._read_typed_array(raw)
        if quick is not None:
            return quick
        coded = _as_coded(raw)
        dtype = np.int32 if self.kind == "category" else np.float64
        return np.array(_map_values(self.read_cell, coded, self.name), dtype)[coded.codes]

    def read_cell(self, value: Any) -> float:
        """As ``read``, for one value. An error does not say where the value was."""
        if self.kind == "number":
            return _cells.read_number(value)
        if self.kind == "category":
            return self._code(value)
        if self.kind == "duration":
            return _cells.read_duration(value)
        return _cells.read_instant(value, has_zone=self.kind == "zoned date")

    def _read_typed_array(self, raw: RawColumn) -> NDArray[Any] | None:
        """Convert in bulk if the type is right and nothing needs reporting."""
        if isinstance(raw, Instants):
            if self.kind != ("zoned date" if raw.has_zone else "date"):
                return None
            elapsed = raw.values.astype("datetime64[us]") - np.datetime64(0, "us")
            return np.asarray(elapsed / np.timedelta64(1, "s"))
        if isinstance(raw, Coded):
            return None
        if raw.dtype.kind == "m":
            return np.asarray(raw / np.timedelta64(1, "s")) if self.kind == "duration" else None
        if self.kind != "number":
            return None
        numbers = raw.astype(np.float64, copy=False)
        return None if np.isinf(numbers).any() else numbers

    def _code(self, value: Any) -> int:
        label = _cells.read_label(value)
        is_text = isinstance(value, str)
        code = self._code_of_label.get(label, UNKNOWN)
        if not label and self._words_for_null:
            warnings.warn(
                f"Column {self.name!r} has missing values, and also the category "
                f"{self._words_for_null[0]!r}. If pandas.read_csv made one into the other, pass it "
                "keep_default_na=False.",
                stacklevel=1,
            )
        spelled = None if is_text and code != UNKNOWN else _cells.spelled_value(label)
        if spelled is None:
            return code
        codes = self._code_of_value
        code = codes.get(spelled) or codes.get(_in_float32(spelled), UNKNOWN)
        if is_text:
            return UNKNOWN if code == _AMBIGUOUS else code
        if code == _AMBIGUOUS:
            spellings = [level for level in self.levels if _cells.spelled_value(level) == spelled]
            raise ValueError(f"it could be any of the categories {spellings}. Pass it as text.")
        if code == UNKNOWN and isinstance(value, float) and 2**53 < abs(value) < math.inf:
            raise ValueError("a float this large has lost its last digits. Pass it as text.")
        if code == UNKNOWN and self._local_spellings:
            raise ValueError(
                f"the categories are text such as {self._local_spellings[0]!r}, and there is no "
                "telling which one this is. Pass it as text."
            )
        return code

    @cached_property
    def _code_of_label(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels, start=1)}

    @cached_property
    def _code_of_value(self) -> dict[Any, int]:
        """Lets 7, 7.0 and "7.0" find the level "007", unless "07" is a level too. So do dates."""
        values = {code: _cells.spelled_value(level) for level, code in self._code_of_label.items()}
        exact = _codes_by_value(values)
        return _codes_by_value({code: _in_float32(value) for code, value in values.items()}) | exact

    @cached_property
    def _local_spellings(self) -> list[str]:
        """The levels that are numbers or dates in some local format, if most of them are such."""
        local = [
            level
            for level in self.levels
            if _cells.spelled_value(level) is None
            and (_FORMATTED_NUMBER.fullmatch(level) or _LOCAL_DATE.fullmatch(level))
        ]
        return local if 2 * len(local) >= len(self.levels) else []

    @cached_property
    def _words_for_null(self) -> list[str]:
        return [level for level in self.levels if level in _READ_AS_NULL]


def _codes_by_value(values: dict[int, Any]) -> dict[Any, int]:
    codes: dict[Any, int] = {}
    for code, value in values.items():
        codes[value] = _AMBIGUOUS if value in codes else code
    return codes


def _in_float32(value: Any) -> Any:
    """A fraction as a float32 column would hold it; anything else as it is."""
    return float(np.float32(value)) if isinstance(value, float) else value


def learn_column(
    name: str | int, raw: RawColumn, categorical: bool, warn: Callable[[str], None]
) -> Column:
    """Choose a column's type from its training values; ``warn`` hears of any doubtful choice."""
    if categorical or (isinstance(raw, Coded) and raw.declared_categorical):
        return _learn_levels(name, _as_coded(raw))
    if isinstance(raw, Coded):
        kind = _kind_of_values(name, raw, warn)
        return _learn_levels(name, raw) if kind == "category" else Column(name, kind)
    if np.isnan(raw.values if isinstance(raw, Instants) else raw).all():
        return Column(name, "empty")
    if isinstance(raw, Instants):
        return Column(name, "zoned date" if raw.has_zone else "date")
    return Column(name, "duration" if raw.dtype.kind == "m" else "number")


def _kind_of_values(name: str | int, coded: Coded, warn: Callable[[str], None]) -> Kind:
    kinds = _map_values(_cells.kind_of, coded, name)
    present = [value for value, kind in zip(coded.values, kinds, strict=True) if kind != "missing"]
    found = {kind for kind in kinds if kind != "missing"}
    texts = [value.strip() for value in present if isinstance(value, str)]
    many = len(present) > FEW_LEVELS
    all_text, has_fractions = len(texts) == len(present), any("." in text for text in texts)
    if not found:
        return "empty"
    if not has_fractions and any(map(_ZERO_PADDED_OR_LONG.fullmatch, texts)):
        return "category"  # Postcodes and account numbers.
    if found == {"number"}:
        if has_fractions or not all_text:
            return "number"
        if many:
            warn(
                f"Column {name!r} holds whole numbers as text, and is read as numbers. If they "
                "are labels, give the column a categorical type."
            )
        return "number" if many else "category"
    if len(found) == 1 and (only := next(iter(found))) != "text":
        return only
    if "text" not in found and not all_text:
        raise ValueError(
            f"Column {name!r} of X mixes {' and '.join(sorted(found))} values; give it one type."
        )
    if many:
        _refuse_damaged_values(name, coded, kinds, len(present))
        for pattern, meaning in ((_LOCAL_DATE, "dates in a local format"), (_QUANTITY, "amounts")):
            if texts and all(map(pattern.fullmatch, texts)):
                warn(
                    f"Column {name!r} looks like {meaning}, such as {texts[0]!r}, and is read as "
                    "categories. Convert it to make use of their order."
                )
    return "category"


def _refuse_damaged_values(
    name: str | int, coded: Coded, kinds: list[_cells.CellKind], n_present: int
) -> None:
    """Refuse numbers or dates that some odd spellings would demote to unordered labels."""
    odd = [position for position, kind in enumerate(kinds) if kind == "text"]
    formatted = _count_matches(_FORMATTED_NUMBER, (coded.values[position] for position in odd))
    n_dates = kinds.count("date") + kinds.count("zoned date")
    n_numbers = kinds.count("number") + formatted
    if odd and max(n_numbers, n_dates) >= 0.9 * n_present:
        meaning = "numbers, like -1234.5" if n_numbers > n_dates else "dates, like 2024-12-31"
        raise ValueError(
            f"{_locate(coded, odd[0], name)}: the column looks like {meaning}, but this is not "
            "written as one. Convert the column, or give it a categorical type if it holds labels."
        )


def _count_matches(pattern: re.Pattern[str], values: Iterable[Any]) -> int:
    return sum(pattern.fullmatch(str(value).strip()) is not None for value in values)


def _learn_levels(name: str | int, coded: Coded) -> Column:
    labels = _map_values(_cells.read_label, coded, name)
    counts: Counter[str] = Counter()
    for label, count in zip(labels, np.bincount(coded.codes).tolist(), strict=False):
        if label and count:
            counts[label] += count
    # Among many levels, one that is seen once can only be memorised.
    least = 1 if len(counts) <= FEW_LEVELS else 2
    common = [label for label, count in counts.items() if count >= least]
    common.sort(key=lambda label: (-counts[label], label))
    levels = tuple(sorted(common[:MAX_LEVELS]))
    return Column(name, "category", levels) if levels else Column(name, "empty")


def _as_coded(raw: RawColumn) -> Coded:
    if isinstance(raw, Coded):
        return raw
    distinct, codes = np.unique(
        raw.values if isinstance(raw, Instants) else raw, return_inverse=True
    )
    if isinstance(raw, Instants) and raw.has_zone:
        moments = distinct.astype("datetime64[us]").tolist()
        return Coded([moment and moment.replace(tzinfo=UTC) for moment in moments], codes)
    return Coded(list(distinct) if distinct.dtype.kind in "mM" else distinct.tolist(), codes)


def _map_values(reader: Callable[[Any], T], coded: Coded, name: str | int) -> list[T]:
    results = []
    for position, value in enumerate(coded.values):
        try:
            results.append(reader(value))
        except (TypeError, ValueError) as error:
            if (coded.codes == position).any():
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"{_locate(coded, position, name)}: {error}") from None
            results.append(reader(None))  # A declared category that no row uses.
    return results


def _locate(coded: Coded, position: int, name: str | int) -> str:
    row = np.argmax(coded.codes == position)
    return f"X has {reprlib.repr(coded.values[position])} in row {row}, column {name!r}"
