"""Numbers and dates in local spellings. A column's format is chosen once, at fit.

A format is empty for plain values, ``BOOLEAN``, a ``strptime`` pattern, or a decimal mark followed
by any unit, as in ",kg".
"""

import itertools
import re
from collections import Counter
from contextlib import suppress
from datetime import datetime
from typing import Any

from dateutil import parser

from . import _cells
from ._cells import Cell

BOOLEAN = "boolean"
TRUTH = dict.fromkeys(["1", "true", "t", "yes", "y"], 1)
TRUTH |= dict.fromkeys(["0", "false", "f", "no", "n"], 0)

# Only money has its unit in front: "shop 12" is a label.
_AMOUNT = re.compile(
    r"(?P<sign>[-+(]?)(?P<money>[a-z]{0,3}[$¢-¥₠-₿]|[a-z]{3} (?=.*[.,]))? ?(?P<inner>-?)"
    r"(?P<digits>\d(?:[\d.,' ]*\d)?) ?(?P<unit>[^\d\s().,+-][^\d()]{0,11}?[23]?)?(?P<end>[-)]?)"
)
_DIGITS = {
    mark: re.compile(rf"(\d+|[1-9]\d{{0,2}}([{group}' ]\d{{2,3}})*[{group}' ]\d{{3}})(\{mark}\d+)?")
    for mark, group in (".,", ",.")
}
_DIRECTIVES = ("%Y", "%m", "%d", "%y", "%b", "%B", "%a", "%A", "%p")
_TOKEN = re.compile(
    r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?|(?:Z|[-+]\d\d:\d\d|(?<= )[-+]\d{4})$|\d+|[A-Za-z]+|."
)
# Less than this is not surely a date or a time: 10-12 may be a range of ages.
_DEFINITE = re.compile(r"(?=.*%[mbB])((?=.*%Y)|(?=.*%d)(?=.*%y))[^\d.,]\D*|%I[:%MS]* ?%p")
_IMPLAUSIBLE = re.compile(r"%d.*%d|%[mbB].*%[mbB]|%[yY].*%[yY]|%[yY].?%d.?%m|%[dmb].?%[yY].?%[dmb]")


def read(value: Any, form: str) -> Cell:
    """A value as the format spells it, or else as what it plainly is."""
    return (_spelled(value, form) if form and isinstance(value, str) else None) or _cells.read(
        value
    )


def best_formats(texts: list[str]) -> list[str]:
    """The formats that read most of the texts: several if they fit equally, yet disagree."""
    odd = [text for text in texts if len(text) < 60 and _cells.read(text).kind == "category"]
    odd = [text for text in odd if re.search(r"\d", text)]
    if not odd:
        return []
    forms = {form for text in odd[:: len(odd) // 8 + 1] for form in _date_formats(text)}
    fits = {
        form: [_spelled(text, form) for text in texts]
        for form in sorted(forms | _amount_formats(texts), key=_preference, reverse=True)
    }
    most = max((sum(map(bool, cells)) for cells in fits.values()), default=0)
    readings: dict[tuple[Cell | None, ...], str] = {}
    for form, cells in fits.items():
        if sum(map(bool, cells)) == most > 0:
            readings.setdefault(tuple(cells), form)
    return list(readings.values())


def _preference(form: str) -> tuple[bool, str]:
    """A tie goes to the decimal point, and to the month before the day before the year."""
    return not form.startswith("%y"), form


def _spelled(text: str, form: str) -> Cell | None:
    if form == BOOLEAN:
        return Cell("number", TRUTH[word]) if (word := _cells.fold(text)) in TRUTH else None
    if form[0] not in _DIGITS:
        with suppress(ValueError):
            moment = datetime.strptime(text.strip().replace(" UTC", "Z"), form)
            return _cells.read(moment if "%y" in form.lower() else moment.time())
        return None
    amount = _amount(text)
    if not amount or _unit(amount) not in ("", form[1:]):
        return None
    if not _DIGITS[form[0]].fullmatch(amount["digits"]):
        return None
    size = float(re.sub(rf"[^\d{form[0]}]", "", amount["digits"]).replace(",", "."))
    negative = (amount["sign"] + amount["inner"] + amount["end"]) in ("-", "()")
    return Cell("number", -size if negative else size)


def _amount(text: str) -> re.Match[str] | None:
    return _AMOUNT.fullmatch(_cells.fold(text).replace("−", "-"))


def _unit(amount: re.Match[str]) -> str:
    return (amount["money"] or "").strip() + (amount["unit"] or "")


def _amount_formats(texts: list[str]) -> set[str]:
    units = Counter(_unit(amount) for amount in map(_amount, texts) if amount)
    # A unit that only some values have changes their meaning, as in 900 and 1.2k.
    unit = next((unit for unit, count in units.items() if count >= 0.9 * units.total()), "")
    return {mark + unit for mark in _DIGITS}


def _date_formats(text: str) -> set[str]:
    """The patterns that spell this text as dateutil understands it, in any order of its parts."""
    text, forms = text.strip().replace(" UTC", "Z"), set[str]()
    may_start_with_year = bool(re.match(r"\d\d\W\d\d\W", text))
    for dayfirst, yearfirst in ((False, False), (True, False), (False, may_start_with_year)):
        with suppress(ValueError, ArithmeticError):
            moment = parser.parse(text, dayfirst=dayfirst, yearfirst=yearfirst, ignoretz=True)
            choices = [_directives(token, moment) for token in _TOKEN.findall(text)]
            forms |= set(map("".join, itertools.product(*choices)))
    forms = {form.replace("%H", "%I") if "%p" in form else form for form in forms}
    return {form for form in forms if _DEFINITE.fullmatch(form) and not _IMPLAUSIBLE.search(form)}


def _directives(token: str, moment: datetime) -> list[str]:
    if re.fullmatch(r"Z|[-+].+", token):
        return ["%z"]
    if len(token) > 1 and ":" in token:
        return ["%H:%M" + ":%S" * (token.count(":") > 1) + ".%f" * ("." in token)]
    spellings = token.lower(), token.zfill(2)
    found = [one for one in _DIRECTIVES if moment.strftime(one).lower() in spellings]
    return found or [token.replace("%", "%%")]
