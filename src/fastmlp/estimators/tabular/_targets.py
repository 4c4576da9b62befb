"""Checks on the targets and weights that come with a table."""

from typing import Any

import numpy as np
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from fastmlp import _validation
from fastmlp._core.records import Array

from ._cells import is_null

_FLOAT64 = np.dtype(np.float64)


def read_labels(y: Any) -> Array:
    if np.ma.isMaskedArray(y):
        y = y.tolist()  # Masked entries become None.
    # A list goes through objects, or one string would turn a NaN into the label "nan".
    given = np.array(y, object) if isinstance(y, list | tuple) else np.asarray(y)
    labels: Array = column_or_1d(given, warn=True)
    if labels.dtype.kind in "OT":
        values = labels.tolist()
        if any(map(is_null, set(values))):
            raise ValueError(f"y has no label at row {list(map(is_null, values)).index(True)}.")
        are_text = {isinstance(value, str) for value in values}
        if len(are_text) > 1:
            raise ValueError("y mixes text with other labels; give it one type.")
        labels = labels.astype(object) if True in are_text else np.array(values)
    if labels.dtype.kind == "f":
        _validation.finite("y", labels, _FLOAT64, 1)
    elif labels.dtype.kind in "mM" and np.isnat(labels).any():
        raise ValueError(f"y has no label at row {np.isnat(labels).argmax()}.")
    if labels.dtype.kind not in "biuU" and len(labels):
        kind = type_of_target(np.unique(labels)[:1] if labels.dtype == object else labels, "y")
        if kind not in ("binary", "multiclass"):
            raise ValueError(
                f"Unknown label type: {kind}. Labels are text, whole numbers or booleans. "
                "Convert other labels with .astype(str), or predict a quantity with "
                "TabularRegressor."
            )
    return labels


def read_numbers(y: Any) -> Array:
    numbers = _validation.as_numbers("y", y).astype(np.float64, copy=False)
    if numbers.ndim not in (1, 2) or 0 in numbers.shape[1:]:
        raise ValueError(
            f"y has shape {numbers.shape}, but should have (rows,) or (rows, targets)."
        )
    return _validation.finite("y", numbers, _FLOAT64, 1)


def require_same_columns(y: Any, training_y: Any) -> None:
    """Targets go by position, so two frames of them must agree."""
    names, expected = (list(getattr(targets, "columns", ())) for targets in (y, training_y))
    if len(names) > 1 and expected and names != expected:
        raise ValueError(f"y has the columns {names}, but should have {expected}.")


def read_weights(name: str, weights: Any, count: int) -> Array:
    if weights is None:
        return np.ones(count)
    return _validation.row_weights(name, weights, count, _FLOAT64)
