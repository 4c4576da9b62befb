"""Fitted models and their parameters as JSON and arrays. See docs/tabular-format.md."""

import inspect
from collections.abc import Iterable
from dataclasses import asdict, fields, replace
from datetime import date, timedelta
from numbers import Real
from typing import Any, get_args

import numpy as np
from sklearn import model_selection

from fastmlp._core.records import Array
from fastmlp._model.ensemble import Ensemble

from ._cells import Kind
from ._column_types import Column
from ._columns import Features, Schema
from ._encoding import Encoding
from ._levels import MAX_LEVELS
from ._messages import tell
from ._model import Model
from ._tasks import Classification, Regression, Task
from ._wording import BUCKETS, Unit, Wording

_INTERVALS = "intervals."
_SPLITTERS = {
    name: getattr(model_selection, name)
    for name in dir(model_selection)
    if name.endswith(("KFold", "ShuffleSplit", "SeriesSplit", "Out")) and "Repeated" not in name
    if not name.startswith("Base")
}


def export_model(model: Model[Any]) -> tuple[dict[str, Any], dict[str, Array]]:
    settings, arrays = _export_ensemble(model)
    settings["columns"], wordings = export_columns(model.schema)
    settings["encoding"] = asdict(model.encoding)
    arrays |= wordings
    if model.intervals:
        settings["intervals"], more = _export_ensemble(model.intervals)
        arrays |= {_INTERVALS + name: array for name, array in more.items()}
    return settings, arrays


def restore_model(
    settings: dict[str, Any], arrays: dict[str, Array], classifies: bool
) -> Model[Any]:
    schema = restore_columns(settings["columns"], arrays)
    encoding = Encoding(**settings["encoding"])

    def restore(part: dict[str, Any], prefix: str) -> Model[Any]:
        own = {
            name.removeprefix(prefix): array
            for name, array in arrays.items()
            if name.startswith(prefix + "members.")
        }
        task: Any = (
            Classification(_restore_labels(**part["classes"]))
            if classifies
            else Regression(**part["targets"])
        )
        ensemble = Ensemble.restore(part["members"], own, part["shares"])
        _check_sizes(ensemble, encoding, task)
        model = Model(schema, encoding, task, ensemble, list(map(float, part["held_out_losses"])))
        _check_predictions(model)
        return model

    intervals = restore(settings["intervals"], _INTERVALS) if "intervals" in settings else None
    return replace(restore(settings, ""), intervals=intervals)


def export_columns(schema: Schema) -> tuple[list[dict[str, Any]], dict[str, Array]]:
    described, arrays = [], {}
    for at, column in enumerate(schema.columns):
        described.append({field.name: getattr(column, field.name) for field in fields(column)})
        if column.wording:
            described[at]["wording"] = column.wording.unit
            arrays[f"wordings.{at}"] = column.wording.weights
    return described, arrays


def restore_columns(data: Any, arrays: dict[str, Array]) -> Schema:
    if not (isinstance(data, list) and data and all(map(_describes_column, data))):
        raise ValueError("the description of its columns is damaged")
    columns = []
    for at, column in enumerate(data):
        unit = column.get("wording")
        wording = unit and _restore_wording(unit, arrays[f"wordings.{at}"])
        columns.append(Column(**column | {"wording": wording}))
    return Schema(tuple(columns))


def export_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    writers = {"cv": _export_splitter, "class_weight": _export_class_weight}
    return {name: writers.get(name, _as_json)(value) for name, value in parameters.items()}


def restore_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    restored = dict(parameters)
    if isinstance(pairs := parameters.get("class_weight"), list):
        restored["class_weight"] = {_restore_label(label): weight for label, weight in pairs}
    if isinstance(cv := parameters.get("cv"), dict):
        restored["cv"] = _SPLITTERS[cv["splitter"]](**cv["arguments"])
    return restored


def _export_ensemble(model: Model[Any]) -> tuple[dict[str, Any], dict[str, Array]]:
    members, arrays = model.ensemble.export()
    shares = model.ensemble.shares.tolist()
    settings = {"members": members, "shares": shares, "held_out_losses": model.held_out_losses}
    if isinstance(model.task, Classification):
        return settings | {"classes": _export_labels(model.task.classes)}, arrays
    return settings | {"targets": asdict(model.task)}, arrays


def _export_class_weight(weights: Any) -> Any:
    """As pairs, since JSON's keys can only be text."""
    return _as_json(weights.items() if hasattr(weights, "items") else weights)


def _export_splitter(cv: Any) -> Any:
    if cv is None or isinstance(cv, Real):
        return _as_json(cv)
    if type(cv) not in _SPLITTERS.values():
        tell("A file cannot hold this cv. The loaded model predicts alike, but has cv=None.")
        return None
    names = inspect.signature(type(cv)).parameters
    arguments = {name: _as_json(getattr(cv, name)) for name in names}
    return {"splitter": type(cv).__name__, "arguments": arguments}


def _describes_column(data: Any) -> bool:
    types: dict[str, Any] = {
        "name": str | int,
        "format": str,
        "codes": dict,
        "gaps": float,
        "rare": float,
    }
    return (
        isinstance(data, dict)
        and all(isinstance(data.get(key), kind) for key, kind in types.items())
        and data.get("kind") in get_args(Kind)
        and (data["kind"] == "text") == bool(data.get("wording"))
        and all(code in range(-1, MAX_LEVELS + 1) for code in data["codes"].values())
    )


def _restore_wording(unit: Any, weights: Array) -> Wording:
    if unit not in get_args(Unit) or weights.shape[:-1] != (BUCKETS,) or not weights.size:
        raise ValueError("the description of a text column is damaged")
    return Wording(unit, weights)


def _check_predictions(model: Model[Any]) -> None:
    """A row of missing values visits every part, so that any misfit shows now."""
    numbers = np.full((1, model.schema.n_numbers), np.nan)
    codes = np.zeros((1, len(model.schema.coded)), np.int32)
    with np.errstate(all="ignore"):
        if not np.isfinite(model.predict_features(Features(numbers, codes), 1)).all():
            raise ValueError("its predictions are not finite")


def _check_sizes(ensemble: Ensemble, encoding: Encoding, task: Task) -> None:
    if not all(spread > 0 for spread in encoding.spreads):
        raise ValueError("a number's spread is not positive")
    if (ensemble.n_inputs, ensemble.n_outputs) != (encoding.n_inputs, task.outputs):
        raise ValueError("its networks do not fit its columns and targets")


def _as_json(value: Any) -> Any:
    if isinstance(value, np.datetime64 | date):
        return {"datetime64": str(np.datetime64(value))}
    if isinstance(value, np.timedelta64 | timedelta):
        return {"nanoseconds": int(np.timedelta64(value, "ns").astype(np.int64))}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_as_json(item) for item in value]
    return None if isinstance(value, np.random.RandomState) else value


def _restore_label(label: Any) -> Any:
    match label:
        case {"datetime64": text}:
            return np.datetime64(text)
        case {"nanoseconds": count}:
            return np.timedelta64(count, "ns")
    return label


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
    if not values:
        raise ValueError("it has no labels")
    return np.array(values, dtype).reshape(len(values))
