"""A fitted model: the way from a raw table to predictions."""

from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import numpy as np

from fastmlp._core.records import Array
from fastmlp._state import State

from ._columns import Features, Schema
from ._encoding import CHUNK_ROWS, Encoding
from ._tasks import Classification, Regression

TaskT = TypeVar("TaskT", Classification, Regression)


@dataclass(frozen=True)
class Ensemble:
    """Networks whose outputs are averaged."""

    networks: list[State]

    def predict(self, inputs: Array, threads: int | None) -> Array:
        total = np.zeros((len(inputs), self.networks[0].sizes[-1]))
        for network in self.networks:
            total += network.engine.predict(inputs, None, threads)  # type: ignore[arg-type]
        return total / len(self.networks)

    def export(self) -> tuple[list[dict[str, Any]], dict[str, Array]]:
        """Each network's settings, and all their arrays under the names ``members.{i}.*``."""
        exported = [network.export(training_state=False) for network in self.networks]
        return [settings for settings, _ in exported], {
            f"members.{index}.{name}": array
            for index, (_, arrays) in enumerate(exported)
            for name, array in arrays.items()
        }

    @classmethod
    def restore(cls, settings: list[dict[str, Any]], arrays: dict[str, Array]) -> Self:
        own_arrays: list[dict[str, Array]] = [{} for _ in settings]
        for full_name, array in arrays.items():
            _, index, name = full_name.split(".", 2)
            own_arrays[int(index)][name] = array
        return cls(list(map(State.restore, settings, own_arrays)))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.restore, self.export()


@dataclass(frozen=True)
class Model(Generic[TaskT]):
    """It never changes, so a thread can go on predicting with it while another fits anew."""

    schema: Schema
    encoding: Encoding
    task: TaskT
    ensemble: Ensemble
    held_out_losses: list[float]

    def predict(self, X: Any, threads: int | None) -> Array:
        return self.predict_features(self.schema.read(X), threads)

    def predict_features(self, features: Features, threads: int | None) -> Array:
        outputs = np.empty((len(features.numbers), self.task.outputs))
        for start in range(0, len(outputs), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            inputs = self.encoding.encode(features.take(rows))
            outputs[rows] = self.ensemble.predict(inputs, threads)
        return self.task.decode(outputs)
