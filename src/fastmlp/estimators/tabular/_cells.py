"""Reads one Python value as what it plainly is: a number, an instant, a duration or a label."""

import math
import re
import unicodedata
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any, Literal, NamedTuple
from uuid import UUID

import numpy as np

from fastmlp._checks.labels import is_null

Kind = Literal["number", "date", "zoned date", "duration", "category", "text", "empty"]

_NUMBER_TYPES = (float, int, np.bool_, Decimal, Real)
_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_WORD_VALUES = {"true": 1, "false": 0, "inf": math.inf, "-inf": -math.inf}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:.*)?", re.ASCII)
_CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
# These mean "missing" only among numbers and dates: as a category, NA may be Namibia.
_MISSING_WORDS = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?", "-", "."}
_EPOCH = datetime(1970, 1, 1)


class Cell(NamedTuple):
    """What a value means. Dates are seconds since 1970, and durations are seconds."""

    kind: Kind
    number: float = math.nan


def read(value: Any) -> Cell:
    """The most specific reading of a value. Text is a number or a date if plainly written so."""
    if is_missing(value):
        return Cell("empty")
    if (number := exact_number(value)) is not None:
        return Cell("number", number)
    if (moment := _as_datetime(value)) is not None:
        epoch = _EPOCH if moment.tzinfo is None else _EPOCH.replace(tzinfo=UTC)
        # datetime's own subtraction, since pandas' overflows far from 1970.
        elapsed = datetime.__sub__(moment, epoch) // timedelta(microseconds=1)
        return Cell("date" if moment.tzinfo is None else "zoned date", elapsed / 1e6)
    if (seconds := _as_seconds(value)) is not None:
        return Cell("duration", seconds)
    if isinstance(value, str | bytes | Enum | UUID):
        return Cell("category")
    raise _unusable(value)


def is_missing(value: Any) -> bool:
    """Whether this is null, or a word that files use for a missing number or date."""
    return value.strip().lower() in _MISSING_WORDS if isinstance(value, str) else is_null(value)


def exact_number(value: Any) -> int | float | None:
    """The number that a value is or plainly spells, if any. Long integers keep every digit."""
    if isinstance(value, str):
        text = value.strip().replace("−", "-")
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


def label(value: Any) -> str:
    """A category's name, the same for 1, 1.0, True and "1", and empty for a missing value."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())
    if is_null(value):
        return ""
    if isinstance(value, bytes):
        return label(value.decode(errors="backslashreplace"))
    if isinstance(value, list | tuple | set | Mapping | np.ndarray | complex):
        raise _unusable(value)
    number = exact_number(value)
    return str(_as_datetime(value) or value) if number is None else str(number)


def fold(text: str) -> str:
    """Text without its differences of letter case, spacing, invisible marks and Unicode form."""
    if text.isascii():
        return " ".join(text.lower().split())
    visible = re.sub("[\ufeff\u200b\u200e\u200f\xad]", "", unicodedata.normalize("NFKC", text))
    return " ".join(visible.casefold().replace("\u2019", "'").split())


def _as_datetime(value: Any) -> datetime | None:
    if isinstance(value, str):
        text = value.strip().replace(" UTC", "Z")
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


def _as_seconds(value: Any) -> float | None:
    if isinstance(value, time):
        value = value.replace(tzinfo=None).isoformat()
    if isinstance(value, str) and (clock := _CLOCK.fullmatch(value.strip())):
        days, hours, minutes, seconds = map(float, clock.groups("0"))
        return 86_400 * days + 3600 * hours + 60 * minutes + seconds
    if hasattr(value, "to_timedelta64"):  # Keeps pandas' nanoseconds.
        value = value.to_timedelta64()
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    return value.total_seconds() if isinstance(value, timedelta) else None


def _unusable(value: Any) -> Exception:
    if isinstance(value, complex):
        return ValueError("Complex data not supported. Split it into real columns.")
    return TypeError(
        f"a {type(value).__name__} cannot be used. Each value of the argument must be a string, "
        "a number, a boolean, a date or a duration; convert or drop the column."
    )
