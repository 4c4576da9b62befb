"""Estimators that take a raw table and need no tuning. See docs/tabular.md."""

from ._estimators import TabularClassifier, TabularRegressor

__all__ = ["TabularClassifier", "TabularRegressor"]
