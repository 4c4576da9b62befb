"""Import of scikit-learn's fitted MLP estimators."""

from __future__ import annotations

from typing import Any

from fastmlp._extras import require
from fastmlp.network import MLP

_RENAMED = {"logistic": "sigmoid"}


def from_sklearn(estimator: Any) -> MLP:
    """Return a copy of the network inside a fitted ``MLPRegressor`` or ``MLPClassifier``.

    Its output, always with one column per unit, is the regressor's ``predict`` or the classifier's
    ``predict_proba``. A binary classifier has one unit: the probability of ``classes_[1]``.
    """
    if not hasattr(estimator, "hidden_layer_sizes"):
        raise TypeError(
            f"Expected an MLPClassifier or MLPRegressor, got {type(estimator).__name__}."
        )
    require("sklearn.utils.validation", "sklearn").check_is_fitted(estimator, "coefs_")
    return MLP.from_weights(
        estimator.coefs_,
        estimator.intercepts_,
        activation=_RENAMED.get(estimator.activation, estimator.activation),
        output=_RENAMED.get(estimator.out_activation_, estimator.out_activation_),
    )
