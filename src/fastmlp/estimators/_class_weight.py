"""Class weights that are given by label."""

from typing import Any

from fastmlp._core.records import Array


def weights_by_class(class_weight: Any, classes: Array) -> list[float]:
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
