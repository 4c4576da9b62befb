"""The draws from `random_state`, made in scikit-learn's order so that a seed means the same."""

import functools
import math
import threading
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.utils import check_random_state

from fastmlp._core.records import Array, Data
from fastmlp._model.state import State

_MOST_ROWS_REMEMBERED = 4096
_per_thread = threading.local()


class Draws:
    """The random numbers of one call to `fit` or `partial_fit`."""

    def __init__(self, random_state: Any) -> None:
        self.random_state = random_state
        self._generator: np.random.RandomState | None = None

    @property
    def generator(self) -> np.random.RandomState:
        if self._generator is None:
            is_seed = isinstance(self.random_state, Integral)
            self._generator = (_seeded if is_seed else check_random_state)(self.random_state)
        return self._generator

    def initialize(self, state: State, activation: str, has_dropout: bool) -> None:
        """Uniform weights and biases, within the limits of Glorot and Bengio (2010)."""
        groups = list(state.groups.values())
        for weights, biases in zip(groups[::2], groups[1::2], strict=True):
            limit = math.sqrt((2 if activation == "sigmoid" else 6) / sum(weights.shape))
            for group in (weights, biases):
                group[...] = self.generator.uniform(-limit, limit, group.shape)
        if has_dropout:
            state.seed = state.engine.random_state = self.generator.randint(2**31 - 1)

    def hold_out(self, data: Data, share: float, strata: Array | None) -> tuple[Data, Data]:
        """The training and the validation rows. Neither part is a copy."""
        held = math.ceil(share * data.size)
        if held < 2:
            raise ValueError(
                f"The validation set is too small: validation_fraction={share} holds out {held} of "
                f"{data.size} rows, and early stopping needs 2"
            )
        if strata is not None:
            classes, counts = np.unique(strata, return_counts=True)
            if counts.min() < 2:
                raise ValueError(
                    f"class {classes.item(counts.argmin())!r} is too small for early stopping: its "
                    "one row cannot be in both the training and the validation set"
                )
        rows = np.arange(data.size, dtype=np.intp)
        kept, held_out = train_test_split(
            rows, test_size=share, stratify=strata, random_state=self.generator
        )
        return data._replace(rows=kept), data._replace(rows=held_out)

    def shuffle(self, data: Data) -> Data:
        X, y, weights, rows, _ = data
        if rows is not None:
            self.generator.shuffle(rows)
        else:
            rows = self.generator.permutation(np.arange(len(y), dtype=np.intp))
        return Data(X, y, weights, rows)

    def shuffle_once(self, data: Data) -> Data:
        """Like `shuffle`, as the last draw. If it is also a seed's first, it can be remembered."""
        X, y, weights, *_ = data
        seed = self.random_state
        if type(seed) is int and self._generator is None and len(y) <= _MOST_ROWS_REMEMBERED:
            return Data(X, y, weights, _first_permutation(seed, len(y)))
        return self.shuffle(data)


def _seeded(seed: int) -> np.random.RandomState:
    """This thread's generator, since a new one costs twenty times as much as reseeding."""
    if not hasattr(_per_thread, "generator"):
        _per_thread.generator = np.random.RandomState()
    generator: np.random.RandomState = _per_thread.generator
    generator.seed(seed)
    return generator


@functools.lru_cache(maxsize=32)
def _first_permutation(seed: int, count: int) -> Array:
    rows = _seeded(seed).permutation(np.arange(count, dtype=np.intp))
    rows.flags.writeable = False
    return rows
