"""Text as a few scores: a linear model of its hashed words or fragments. No text is kept."""

import gc
import math
import string
import zlib
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse
from sklearn.linear_model import ridge_regression

from fastmlp._core.records import Array

from ._cells import fold, label

Unit = Literal["words", "fragments"]

BUCKETS = 2**16
_MOST_CHARACTERS = 2000
_LONGEST_NAME = 40  # Longer texts, on average, are prose.
_PUNCTUATION_TO_SPACES = bytes.maketrans(string.punctuation.encode(), b" " * 32)
# A token in fewer rows could only be memorised.
_FEWEST_ROWS = 3
_PENALTY = 3.0
_STANDARD_ERRORS = 4.0


@dataclass(frozen=True, eq=False)
class Wording:
    """``weights`` is float32, with a row for each bucket and a column for each score."""

    unit: Unit
    weights: Array

    def score(self, value: Any) -> Array:
        """The weights of its tokens, summed over the root of their number. NaN if it has none."""
        buckets = _buckets(value, self.unit)
        total = self.weights.take(buckets, axis=0).sum(axis=0, dtype=np.float64)
        return np.asarray(total / (math.sqrt(len(buckets)) or math.nan))

    @classmethod
    def learn(
        cls, values: Sequence[Any], codes: Array, signals: Array, weights: Array, folds: Array
    ) -> tuple[Self, Array] | None:
        """Regress ``signals`` on ``values[codes]``. None if the text does not predict them.

        Also returns each row's scores by a model that saw none of its fold. Those are as good as
        new rows' will be, so the networks learn how far to trust them.
        """
        unit = _choose_unit(values)
        tokens = _token_matrix([array("H", _buckets(value, unit)) for value in values])[codes]
        is_blank = np.diff(tokens.indptr) == 0
        frequencies = np.bincount(tokens.indices, minlength=BUCKETS)
        common = np.flatnonzero(frequencies >= _FEWEST_ROWS)
        if not len(common) or folds.min() == folds.max():
            return None
        rarity = 1 + np.log(len(codes) / frequencies[common])
        rarity /= np.sqrt(np.average(rarity**2, weights=frequencies[common]))
        tf_idf = tokens[:, common] @ sparse.diags_array(rarity)
        del tokens

        scores, models = np.empty(signals.shape), []
        for held in (folds == one for one in np.unique(folds)):
            model = ridge_regression(
                tf_idf[~held], signals[~held], _PENALTY, sample_weight=weights[~held], tol=0.01
            )
            gc.collect(1)  # The solver leaves its copies of the matrix in a cycle.
            models.append(model.reshape(-1, len(common)).T)
            scores[held] = tf_idf[held] @ models[-1]
        if not _agree(scores, signals, weights):
            return None
        scores[is_blank] = np.nan
        by_bucket = np.zeros((BUCKETS, signals.shape[1]), np.float32)
        by_bucket[common] = rarity[:, None] * np.mean(models, axis=0)
        return cls(unit, by_bucket), scores


def _choose_unit(values: Sequence[Any]) -> Unit:
    """Words for prose. Fragments withstand typing errors, and suit scripts without spaces."""
    texts = [label(value) for value in values[:: len(values) // 200 + 1]]
    characters, spaces = sum(map(len, texts)), sum(text.count(" ") for text in texts)
    is_prose = _LONGEST_NAME * len(texts) < characters < 15 * spaces
    return "words" if is_prose else "fragments"


def _buckets(value: Any, unit: Unit) -> list[int]:
    text = fold(label(value)[:_MOST_CHARACTERS])
    tokens = text.encode(errors="replace").translate(_PUNCTUATION_TO_SPACES).split()
    if unit == "fragments" and text:
        spaced = f" {text} "
        tokens += [spaced[at : at + 3].encode(errors="replace") for at in range(len(text))]
    return sorted({checksum % BUCKETS for checksum in map(zlib.crc32, tokens)})


def _token_matrix(rows: Sequence[Sequence[int]]) -> Any:
    """Sparse rows of unit length."""
    counts = np.array(list(map(len, rows)))
    buckets = np.fromiter(chain.from_iterable(rows), np.int32)
    entries = np.repeat(counts.clip(1) ** -0.5, counts)
    starts = np.r_[0, counts.cumsum()].astype(np.int32)  # or the buckets would widen too
    return sparse.csr_array((entries, buckets, starts), (len(rows), BUCKETS))


def _agree(scores: Array, signals: Array, weights: Array) -> bool:
    """Whether the scores go with the signals by more than chance."""
    products = weights * ((scores - scores.mean(axis=0)) * signals).sum(axis=1)
    return bool(products.sum() > _STANDARD_ERRORS * np.linalg.norm(products - products.mean()))
