"""Estimators that take the place of scikit-learn's MLP. See docs/scikit-learn.md."""

from ._estimators import MLPClassifier, MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
