"""A fitted model: the way from a raw table to predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from fastmlp._core.records import Array
from fastmlp._model.ensemble import Ensemble

from ._columns import Features, Schema
from ._encoding import Encoding
from ._tasks import Classification, Regression

# Bounds the temporary arrays.
_CHUNK_ROWS = 4096

TaskT = TypeVar("TaskT", Classification, Regression)
_Reduction = Callable[[Array], Array]


@dataclass(frozen=True)
class Model(Generic[TaskT]):
    """It never changes, so a thread can go on predicting with it while another fits anew."""

    schema: Schema
    encoding: Encoding
    task: TaskT
    ensemble: Ensemble
    held_out_losses: list[float]
    intervals: "Model[Regression] | None" = None
    """Gives the quantiles, if this model's own loss does not."""

    def predict(self, X: Any, threads: int | None, keep: _Reduction = np.asarray) -> Array:
        return self.predict_features(self.schema.read(X), threads, keep)

    def predict_features(
        self, features: Features, threads: int | None, keep: _Reduction = np.asarray
    ) -> Array:
        """What ``keep`` makes of the task's values. Only a chunk of those exists at a time."""

        def predict(chunk: Features) -> Array:
            outputs = self.ensemble.predict(self.encoding.encode(chunk), threads)
            return keep(self.task.decode(outputs))

        n_rows = len(features.numbers)
        if n_rows <= _CHUNK_ROWS:
            return predict(features)
        empty: Array = predict(features.take(slice(0)))
        results = np.empty((n_rows, *empty.shape[1:]), empty.dtype)
        for start in range(0, n_rows, _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            results[rows] = predict(features.take(rows))
        return results
