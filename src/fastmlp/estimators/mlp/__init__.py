"""Estimators that take the place of scikit-learn's MLP. See docs/scikit-learn.md."""

from wrapt import register_post_import_hook

from . import _skl2onnx
from ._estimators import MLPClassifier, MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]

# skl2onnx knows estimators by their exact class and has no entry points. It is slow to import, so
# this waits until someone does, or acts now if they have.
register_post_import_hook(_skl2onnx.register, "skl2onnx")
