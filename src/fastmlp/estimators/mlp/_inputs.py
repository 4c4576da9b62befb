"""Reads what scikit-learn's users pass. Plain arrays skip its checks, which cost 60 µs a call.

Values are checked later by `fastmlp._checks.arrays`, which can say where a bad one is.
"""

import numbers
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from fastmlp._checks import arrays
from fastmlp._core.records import Array


def feature_names(X: Any) -> Array | None:
    if type(X) is np.ndarray:
        return None
    blank = BaseEstimator()  # so that the real one is unchanged if the fit is refused
    validate_data(blank, X, skip_check_array=True, ensure_2d=False)
    return getattr(blank, "feature_names_in_", None)


def features(X: Any) -> Any:
    """A dense or sparse matrix with at least one column."""
    is_plain = type(X) is np.ndarray or issparse(X)
    if is_plain and X.ndim == 2 and X.shape[1] and X.dtype.kind in "fiub":
        return X
    array = _as_array("X", X, dtype="numeric")
    dtypes = X.dtypes if hasattr(X, "iloc") else [getattr(X, "dtype", None)]
    if any(getattr(dtype, "kind", None) == "O" for dtype in dtypes):
        arrays.as_numbers("X", X)  # refuses text, which check_array reads as numbers
    return array


def features_as_fitted(estimator: Any, X: Any) -> Any:
    """Like `features`, with the columns that the estimator has seen."""
    if type(X) is not np.ndarray or hasattr(estimator, "feature_names_in_"):
        validate_data(estimator, X, reset=False, skip_check_array=True, ensure_2d=False)
    X = features(X)
    if X.shape[1] != estimator.n_features_in_:
        raise ValueError(  # in the words that the estimator checks demand
            f"X has {X.shape[1]} features, but {type(estimator).__name__} is expecting "
            f"{estimator.n_features_in_} features as input"
        )
    return X


def targets(y: Any) -> Array:
    """A vector, or a dense matrix of several columns, of any dtype."""
    if y is None:
        raise ValueError("fitting requires y to be passed, but the target y is None")
    if type(y) is not np.ndarray or not 1 <= y.ndim <= 2:
        y = _as_array("y", y, dtype=None, ensure_2d=False)
    if not y.ndim:
        raise TypeError(f"y must have an entry for each row, but is the single value {y}")
    if y.ndim == 2 and y.shape[1] == 1:
        y = column_or_1d(y, warn=True)
    return np.asarray(y)


def weights(sample_weight: Any, rows: int) -> Any:
    """One number stands for that weight on every row."""
    if sample_weight is not None and isinstance(sample_weight, numbers.Real):
        return np.full(rows, sample_weight)
    return sample_weight


def _as_array(name: str, given: Any, **options: Any) -> Array:
    # check_array would drop a mask, trust a sparse matrix's indices and fail on some tensors.
    is_masked = isinstance(given, np.ndarray) and np.ma.is_masked(given)
    if is_masked or issparse(given) or hasattr(type(given), "requires_grad"):
        given = arrays.as_numbers(name, given)
    return np.asarray(
        check_array(
            given, ensure_all_finite=False, ensure_min_samples=0, input_name=name, **options
        )
    )
