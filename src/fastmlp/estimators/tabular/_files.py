"""Fitted models and their parameters as JSON and arrays. See docs/tabular-format.md."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from fastmlp._core.records import Array

from ._columns import Features, Schema
from ._encoding import Encoding
from ._model import Ensemble, Model
from ._tasks import Classification, Regression, Task


def export_model(model: Model[Any]) -> tuple[dict[str, Any], dict[str, Array]]:
    members, arrays = model.ensemble.export()
    settings = {
        "columns": model.schema.to_json(),
        "encoding": asdict(model.encoding),
        "members": members,
        "held_out_losses": model.held_out_losses,
    }
    if isinstance(model.task, Classification):
        return settings | {"classes": _export_labels(model.task.classes)}, arrays
    return settings | {"targets": asdict(model.task)}, arrays


def restore_model(
    settings: dict[str, Any], arrays: dict[str, Array], classifies: bool
) -> Model[Any]:
    schema = Schema.from_json(settings["columns"])
    encoding = Encoding(**settings["encoding"])
    ensemble = Ensemble.restore(settings["members"], arrays)
    task: Any = (
        Classification(_restore_labels(**settings["classes"]))
        if classifies
        else Regression(**settings["targets"])
    )
    _check_sizes(ensemble, encoding, task)
    model = Model(schema, encoding, task, ensemble, list(map(float, settings["held_out_losses"])))

    # A row of missing values visits every part, so that any other misfit shows now.
    numbers = np.full((1, len(schema.number_names)), np.nan)
    codes = np.zeros((1, len(schema.category_names)), np.int32)
    with np.errstate(all="ignore"):
        if not np.isfinite(model.predict_features(Features(numbers, codes), 1)).all():
            raise ValueError("its predictions are not finite")
    return model


def export_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    return {name: _as_json(value) for name, value in parameters.items()}


def restore_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    if isinstance(pairs := parameters.get("class_weight"), list):
        return parameters | {"class_weight": dict(pairs)}
    return parameters


def _check_sizes(ensemble: Ensemble, encoding: Encoding, task: Task) -> None:
    ends = {(network.engine.sizes[0], network.sizes[-1]) for network in ensemble.networks}
    if ends != {(encoding.n_inputs, task.outputs)}:
        raise ValueError("its networks do not fit its columns and targets")


def _as_json(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64):
        return str(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):  # As pairs, since JSON's keys can only be text.
        return _as_json(value.items())
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_as_json(item) for item in value]
    return None if isinstance(value, np.random.RandomState) else value


def _export_labels(labels: Array) -> dict[str, Any]:
    kind = labels.dtype.kind
    values = labels.astype(np.int64) if kind in "mM" else labels
    return {
        "dtype": {"U": "str", "T": "object"}.get(kind, labels.dtype.name),
        "values": _as_json(values),
    }


def _restore_labels(dtype: str, values: list[Any]) -> Array:
    # A dtype with a size of its own could ask for any amount of memory.
    if dtype != "str" and np.dtype(dtype).kind not in "biufmMO":
        raise ValueError(f"its labels have the unknown type {dtype!r:.40}")
    return np.array(values, dtype).reshape(len(values))
