"""Import of scikit-learn's fitted MLP estimators."""

from __future__ import annotations

from typing import Any

from fastmlp._checks.arrays import sizes_of
from fastmlp._checks.extras import require
from fastmlp._core.description import Description, dense_stack

_RENAMED = {"logistic": "sigmoid"}


def from_sklearn(estimator: Any) -> Description:
    """Describe the network inside a fitted ``MLPRegressor`` or ``MLPClassifier``.

    Its output, always with one column per unit, is the regressor's ``predict`` or the classifier's
    ``predict_proba``. A binary classifier has one unit: the probability of ``classes_[1]``.
    """
    if not hasattr(estimator, "hidden_layer_sizes"):
        raise TypeError(
            f"Expected an MLPClassifier or MLPRegressor, got {type(estimator).__name__}."
        )
    require("sklearn.utils.validation", "sklearn").check_is_fitted(estimator, "coefs_")
    weights, biases = estimator.coefs_, estimator.intercepts_
    names = [estimator.activation] * (len(weights) - 1) + [estimator.out_activation_]
    stages = dense_stack(sizes_of(list(weights)), [_RENAMED.get(name, name) for name in names])
    return Description(
        stages, [part for pair in zip(weights, biases, strict=True) for part in pair]
    )
