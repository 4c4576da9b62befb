"""Reads one Python value as a number, an instant, a duration or a category label.

A reader's error gives advice to the user; the caller adds the row and the column.
"""

import math
import re
import unicodedata
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any, Literal
from uuid import UUID

import numpy as np

CellKind = Literal["missing", "number", "text", "date", "zoned date", "duration"]

_NUMBER_TYPES = (float, int, np.bool_, Decimal, Real)
_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_WORD_VALUES = {"true": 1, "false": 0, "inf": math.inf, "-inf": -math.inf}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:.*)?", re.ASCII)
_TIME_OF_DAY = re.compile(r"([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?", re.ASCII)
# These mean "missing" only among numbers and dates: as a category, NA may be Namibia.
_MISSING_WORDS = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?"])
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)


def is_null(value: Any) -> bool:
    """Whether this is None, NaN, NaT or pandas' NA."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, float | np.generic | Decimal) and bool(value != value)


def is_missing(value: Any) -> bool:
    """Whether this is null, or a word that files use for a missing number or date."""
    return value.strip().lower() in _MISSING_WORDS if isinstance(value, str) else is_null(value)


def kind_of(value: Any) -> CellKind:
    """The most specific reading of a value. Text is a number or a date if plainly written so."""
    if is_missing(value):
        return "missing"
    # Before numbers, because NumPy counts timedelta64 as an integer.
    if isinstance(value, timedelta | np.timedelta64 | time):
        return "duration"
    if exact_number(value) is not None:
        return "number"
    moment = _as_datetime(value)
    if moment is not None:
        return "date" if moment.tzinfo is None else "zoned date"
    if isinstance(value, str | bytes | Enum | UUID):
        return "text"
    raise _unusable(value)


def exact_number(value: Any) -> int | float | None:
    """The number that a value is or plainly spells, if any. Long integers keep every digit."""
    if isinstance(value, str):
        text = value.strip()
        # Longer runs of digits are beyond float64, so they can only be labels.
        if len(text) > 300 or not _PLAIN_NUMBER.fullmatch(text):
            return _WORD_VALUES.get(text.lower())
        value = Decimal(text)
    if not isinstance(value, _NUMBER_TYPES) or isinstance(value, np.timedelta64):
        return None
    number: Any = value
    try:
        rounded = float(number)
    except OverflowError:
        return math.inf
    return int(number) if rounded.is_integer() else rounded


def read_number(value: Any) -> float:
    """A finite float, or NaN for a missing value."""
    number = value if type(value) is float else exact_number(value)
    if number is None:
        if is_missing(value):
            return math.nan
        raise ValueError(
            "the column holds numbers, and this is not one. Numbers in text must be written "
            "like -1234.5, with no units or thousands separators."
        )
    if math.isinf(number):
        raise ValueError("infinity cannot be used. Replace it with a finite number or NaN.")
    return float(number)


def read_instant(value: Any, has_zone: bool) -> float:
    """Seconds since 1970, or NaN for a missing value."""
    if is_missing(value):
        return math.nan
    moment = _as_datetime(value)
    if moment is None:
        raise ValueError(
            "the column holds dates, and this is not one. Dates in text must be written like "
            "2024-12-31 or 2024-12-31 23:59."
        )
    if (moment.tzinfo is not None) != has_zone:
        raise ValueError(
            f"the column's dates have {'a' if has_zone else 'no'} time zone, unlike this one."
        )
    # datetime's own subtraction, since pandas' overflows far from 1970.
    elapsed = datetime.__sub__(moment, _UTC_EPOCH if has_zone else _EPOCH)
    return (elapsed // timedelta(microseconds=1)) / 1e6


def read_duration(value: Any) -> float:
    """Seconds, counted from midnight for a time of day, or NaN for a missing value."""
    if is_missing(value):
        return math.nan
    if isinstance(value, time):
        return value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
    if hasattr(value, "to_timedelta64"):  # Keeps pandas' nanoseconds.
        value = value.to_timedelta64()
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    if isinstance(value, timedelta):
        return value.total_seconds()
    raise ValueError("the column holds durations, and this is not one. Convert it to a timedelta.")


def read_label(value: Any) -> str:
    """A category's name, the same for 1, 1.0, True and "1", and empty for a missing value."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())
    if is_null(value):
        return ""
    if isinstance(value, bytes):
        return read_label(value.decode(errors="backslashreplace"))
    number = exact_number(value)
    if number is not None:
        return str(number)
    if isinstance(value, list | tuple | set | Mapping | np.ndarray | complex):
        raise _unusable(value)
    return str(_as_datetime(value) or value)


def spelled_value(label: str) -> float | datetime | time | None:
    """The number, date or time of day that a label plainly spells, if any."""
    number = exact_number(label)
    if number is not None:
        return number
    if _TIME_OF_DAY.fullmatch(label):
        return time.fromisoformat(label)
    return _as_datetime(label)


def _as_datetime(value: Any) -> datetime | None:
    if isinstance(value, str):
        text = value.strip()
        try:
            return datetime.fromisoformat(text) if _ISO_DATE.fullmatch(text) else None
        except ValueError:
            return None
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    value = getattr(value, "start_time", value)  # A pandas Period.
    if isinstance(value, datetime):
        return value
    return datetime.combine(value, time()) if isinstance(value, date) else None


def _unusable(value: Any) -> Exception:
    if isinstance(value, complex):
        return ValueError("Complex data not supported. Split it into real columns.")
    return TypeError(
        f"a {type(value).__name__} cannot be used. Each value of the argument must be a string, "
        "a number, a boolean, a date or a duration; convert or drop the column."
    )
