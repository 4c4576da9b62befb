"""A fitted model: the way from a raw table to predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from fastmlp._core.records import Array
from fastmlp._model.ensemble import Ensemble

from ._columns import Features, Schema
from ._encoding import CHUNK_ROWS, Encoding
from ._tasks import Classification, Regression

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

        def predict_from(start: int) -> Array:
            inputs = self.encoding.encode(features.take(slice(start, start + CHUNK_ROWS)))
            return keep(self.task.decode(self.ensemble.predict(inputs, threads)))

        first: Array = predict_from(0)
        n_rows = len(features.numbers)
        results = np.empty((n_rows, *first.shape[1:]), first.dtype)
        for start in range(0, n_rows, CHUNK_ROWS):
            results[start : start + CHUNK_ROWS] = predict_from(start) if start else first
        return results
