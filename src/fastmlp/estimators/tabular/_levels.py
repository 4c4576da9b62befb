"""The levels of a category, and the spellings that find them. Only their digests are kept."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from sklearn.utils import murmurhash3_32

from . import _cells
from ._formats import TRUTH

# The code of a rare or unseen value, and that of a gap where the fit had none.
UNKNOWN, NEW_GAP = 0, -1
# Bounds the schema and the embedding that is built on it.
MAX_LEVELS = 4096
# Among more levels than this, one that is seen once can only be memorised.
_FEW_LEVELS = 32
_AMBIGUOUS = -1

# From the digest of a spelling to its level's code. Codes count from 1.
Codes = dict[str, int]


def gather(counts: Counter[str]) -> dict[tuple[str, ...], int]:
    """The spellings of each level, and its number of rows."""
    alike = defaultdict(list)
    for label in counts:
        alike[_cells.fold(label)].append(label)
    levels = {}
    for folded, labels in alike.items():
        # In symbols such as mW and MW, or AaBb and AABB, case is meaning.
        is_symbol = len(folded) < 3 or any(re.search("[a-z][A-Z]", label) for label in labels)
        for level in [(label,) for label in labels] if is_symbol else [tuple(labels)]:
            levels[level] = sum(counts[label] for label in level)
    return levels


def choose(levels: dict[tuple[str, ...], int]) -> list[tuple[str, ...]]:
    """The levels that are worth a code, in an order that their spelling does not change."""
    least = 1 if len(levels) <= _FEW_LEVELS else 2
    common = [level for level, count in levels.items() if count >= least]
    common.sort(key=lambda level: (_cells.is_missing(level[0]), _cells.fold(level[0]), level))
    frequent = set(sorted(common, key=lambda level: -levels[level])[:MAX_LEVELS])
    return [level for level in common if level in frequent]


def index(levels: Sequence[Sequence[str]]) -> Codes:
    words = {_cells.fold(level[0]) for level in levels} - {""}
    # Beside M, F is not false.
    is_boolean = words <= TRUTH.keys() or {TRUTH.get(word) for word in words - {"0", "1"}} >= {0, 1}
    codes: Codes = {}
    for code, level in enumerate(levels, start=1):
        for key in (key for label in level for key in (label, *_loose_keys(label, is_boolean))):
            codes[digest(key)] = code if codes.get(digest(key), code) == code else _AMBIGUOUS
    return codes


def find(codes: Codes, value: Any) -> int:
    """The code of the level that is spelled like this, or else of the only one that fits."""
    label, is_text = _cells.label(value), isinstance(value, str)
    exact = codes.get(digest(label))
    if exact and is_text:
        return exact
    if not exact and _cells.is_missing(label):
        return codes.get(digest(""), NEW_GAP)
    code = next(filter(None, (codes.get(digest(key)) for key in _loose_keys(label))), UNKNOWN)
    if code == _AMBIGUOUS and not is_text:
        raise ValueError("it could be any of several categories. Pass it as text, as at fit.")
    if code == UNKNOWN and isinstance(value, float) and 2**53 < abs(value) < math.inf:
        raise ValueError("a float this large has lost its last digits. Pass it as text.")
    return max(code, UNKNOWN)


@lru_cache(maxsize=1024)
def digest(text: str) -> str:
    """64 bits of MurmurHash3, which ONNX Runtime can compute too."""
    data = text.encode(errors="surrogatepass")
    return f"{murmurhash3_32(data, 0, True):08x}{murmurhash3_32(data, 1, True):08x}"


def _loose_keys(label: str, is_boolean: bool = True) -> Iterator[str]:
    """From the closest match to the loosest. These let 7.0 find "007", and "AYR" find "Ayr"."""
    kind, number = _cells.read(label)
    if not math.isnan(number):
        yield f"\0{kind} {number}"
        if kind == "number" and isinstance(number, float) and abs(number) < 1e38:
            yield f"\0float32 {float(np.float32(number))}"
    yield f"\0text {(folded := _cells.fold(label))}"
    if is_boolean and folded in TRUTH:
        yield f"\0truth {TRUTH[folded]}"
