"""Checks on the targets and weights that come with a table."""

from typing import Any

import numpy as np
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from fastmlp._checks import arrays
from fastmlp._checks.labels import complete, is_null
from fastmlp._core.records import Array

from ._cells import exact_number
from ._frames import as_coded, open_frame
from ._messages import tell

_FLOAT64 = np.dtype(np.float64)
# How many times farther out than all the rest a target must lie to be called wild.
_WILD = 20


def read_labels(y: Any) -> Array:
    if np.ma.isMaskedArray(y):
        y = y.tolist()  # Masked entries become None.
    # A list goes through objects, or one string would turn a NaN into the label "nan".
    given = np.array(y, object) if isinstance(y, list | tuple) else np.asarray(y)
    labels = complete(column_or_1d(given, warn=True))
    if labels.dtype.kind in "OT" and len(labels):
        labels = labels.astype(object) if isinstance(labels[0], str) else np.array(labels.tolist())
    if labels.dtype.kind not in "biuU" and len(labels):
        kind = _type_of(labels)
        if kind not in ("binary", "multiclass"):
            raise ValueError(
                f"Unknown label type: {kind}. Labels are text, whole numbers or booleans. "
                "Convert other labels with .astype(str), or predict a quantity with "
                "TabularRegressor."
            )
    return labels


def distinct_labels(labels: Array) -> Array:
    """The sorted classes, unless there are so many that they must be amounts or identifiers."""
    is_text = labels.dtype.kind in "OU"
    classes = np.unique(np.array(list(set(labels)), object) if labels.dtype == object else labels)
    least_rows_each = 2 if is_text or len(classes) <= 2000 else 20
    if len(classes) > 200 and len(labels) < least_rows_each * len(classes):
        raise ValueError(
            f"y has {len(classes):,} distinct labels in {len(labels):,} rows, too many to learn as "
            "classes. To predict a quantity, use TabularRegressor."
        )
    return classes


def _type_of(labels: Array) -> str:
    """scikit-learn's verdict, on one label that shows the type: a fraction, if there is any."""
    telling = (labels != labels.round()).argmax() if labels.dtype.kind == "f" else 0
    return str(type_of_target(labels[telling : telling + 1], "y"))


def read_numbers(y: Any) -> Array:
    if not np.ma.isMaskedArray(y) and np.asarray(y).dtype.kind in "OUT":
        # Text that is no number stays, to be refused with its row.
        y = np.frompyfunc(_number_if_any, 1, 1)(np.asarray(y, object))
    numbers = arrays.as_numbers("y", y).astype(np.float64, copy=False)
    if numbers.ndim not in (1, 2) or 0 in numbers.shape[1:]:
        raise ValueError(
            f"y has shape {numbers.shape}, but should have (rows,) or (rows, targets)."
        )
    return arrays.finite("y", numbers, _FLOAT64, 1)


def _number_if_any(value: Any) -> Any:
    number = exact_number(value)
    return value if number is None else number


def point_out_wild_values(y: Array, places: Array) -> None:
    """Tell of a few targets that lie so far from the rest that a mean would follow only them."""
    for column in y.reshape(len(y), -1).T:
        distances = np.abs(column - np.median(column))
        ranked = np.sort(distances[distances > 0])[::-1] / (distances.max() or 1)
        few = ranked[: max(len(ranked) // 50, 1) + 1]
        cliffs = np.flatnonzero(few[:-1] > _WILD * few[1:]) + 1
        if len(ranked) > 10 and any(
            np.square(ranked[:count]).sum() > np.square(ranked[count:]).sum() for count in cliffs
        ):
            row = distances.argmax()
            tell(
                f"y has {column[row]:.12g} in row {places[row]}, so far from the other values that "
                "it will dominate the fit. Correct it, or use loss='absolute_error'."
            )


def point_out_misalignment(X: Any, **others: Any) -> None:
    """Rows are paired by position, which is wrong if pandas labels them in another order."""
    for name, other in others.items():
        if not (hasattr(X, "iloc") and hasattr(other, "iloc")) or X.index.equals(other.index):
            continue
        if X.index.isin(other.index).all() and other.index.isin(X.index).all():
            tell(
                f"{name} has the index of X in another order, but rows are paired by position. "
                f"Pass {name}.loc[X.index] to pair them by index, or else {name}.to_numpy()."
            )


def read_groups(groups: Any, count: int) -> Array | None:
    """Integers that are equal where the groups are."""
    if groups is None:
        return None
    if np.shape(groups) != (count,):
        raise ValueError(f"X has {count} rows, but groups has shape {np.shape(groups)}.")
    coded = as_coded(open_frame({"groups": groups}).column(0))
    if gaps := [at for at, value in enumerate(coded.values) if is_null(value) or value == ""]:
        raise ValueError(f"groups has no value at row {np.isin(coded.codes, gaps).argmax()}.")
    return coded.codes


def require_same_columns(y: Any, training_y: Any) -> None:
    """Targets go by position, so two frames of them must agree."""
    names, expected = (list(getattr(targets, "columns", ())) for targets in (y, training_y))
    if len(names) > 1 and expected and names != expected:
        raise ValueError(f"y has the columns {names}, but should have {expected}.")


def read_weights(name: str, weights: Any, count: int) -> Array:
    if weights is None:
        return np.ones(count)
    return arrays.row_weights(name, weights, count, _FLOAT64)
