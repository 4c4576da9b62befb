"""Class labels, and the weights that go with them."""

import reprlib
from decimal import Decimal
from typing import Any

import numpy as np

from fastmlp._checks import arrays, settings
from fastmlp._core.records import Array

_FLOAT64 = np.dtype(np.float64)


def is_null(value: Any) -> bool:
    """Whether this is None, NaN, NaT or pandas' NA."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, float | np.generic | Decimal) and bool(value != value)


def complete(y: Array) -> Array:
    """Return labels if none is missing, and all or none are text."""
    if y.dtype.kind == "f":
        arrays.finite("y", arrays.as_numbers("y", y), _FLOAT64, 1)
    elif y.dtype.kind in "mM" and np.isnat(y).any():
        raise ValueError(f"y has no label at row {np.argwhere(np.isnat(y))[0, 0]}")
    elif y.dtype.kind in "OT" and set(map(type, y.flat)) != {str}:
        for index, label in np.ndenumerate(y):
            if is_null(label):
                raise ValueError(f"y has no label at row {index[0]}, but {label!r}")
            if isinstance(label, str) != isinstance(y.flat[0], str):
                raise ValueError(
                    f"y mixes text with other labels at row {index[0]}; give it one type"
                )
    return y


def positions(y: Array, classes: Array) -> Array:
    """Where each of a vector of labels lies among the sorted classes."""
    try:
        found = classes.searchsorted(y)
        unknown = classes.take(found, mode="clip") != y
    except TypeError:  # labels that cannot be ordered among the classes
        unknown = ~np.isin(complete(y), classes)
    if np.count_nonzero(unknown):
        row = unknown.argmax()
        raise ValueError(
            f"y has the label {complete(y).item(row)!r} at row {row}, which is not among the "
            f"classes {reprlib.repr(classes.tolist())}"
        )
    return found


def class_weights(given: Any, classes: Array, codes: Array, weights: Array | None) -> Array:
    """One weight for each class, from "balanced" or from weights by label.

    `codes` has each row's position in `classes`, and `weights` its own weight.
    """
    if not isinstance(given, str):
        by_class = _weights_by_label(given, classes)
        return arrays.row_weights("class_weight", by_class, len(classes), _FLOAT64)
    settings.choice("class_weight", given, ["balanced"])
    totals = np.bincount(codes, weights, len(classes))
    even_share = totals.sum() / max(np.count_nonzero(totals), 1)
    return np.asarray(even_share / np.where(totals, totals, even_share or 1))


def _weights_by_label(class_weight: Any, classes: Array) -> list[float]:
    """One weight for each class from a mapping or a pandas Series, with 1 for those it omits."""
    if not hasattr(class_weight, "items"):
        raise TypeError(f"class_weight must map labels to weights, not be {class_weight!r}")
    given = dict(class_weight.items())
    # `tolist` would turn dates into objects of another type, or into bare integers.
    labels = list(classes) if classes.dtype.kind in "mM" else classes.tolist()
    # A fold may lack a class, so a spare key is a mistake only if some class has no weight.
    spare = [label for label in given if label not in labels]
    if spare and len(given) - len(spare) < len(labels):
        raise ValueError(f"class_weight names {spare}, but the classes are {labels}")
    weights = [1.0] * len(labels)
    for label, weight in given.items():
        if label not in spare:
            weights[labels.index(label)] = weight
    return weights
