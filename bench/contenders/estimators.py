"""A scikit-learn user's code, run unchanged on the estimators of the module named ``library``."""

from functools import partial
from importlib import import_module
from typing import Any

from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV

from bench.contenders import repeatable
from bench.contenders.sklearn import data_for, estimator_for, predictions
from bench.problems import PROBE_ROWS, Problem
from bench.worker import Trial


def _classifier(library: str, **settings: Any) -> Any:
    return import_module(library).MLPClassifier(random_state=0, **settings)


def _digits() -> tuple[Any, Any]:
    X, y = load_digits(return_X_y=True)
    return X / 16, y


def _fitting(estimator: Any, X: Any, y: Any) -> Trial:
    return Trial(partial(estimator.fit, X, y), predictions(estimator.fit(X, y))(X[:PROBE_ROWS]))


def fit_digits(library: str, settings: dict[str, Any]) -> Trial:
    return _fitting(_classifier(library, **settings), *_digits())


def fit_workload(library: str, problem: Problem, epochs: int) -> Trial:
    estimator = estimator_for(problem, import_module(library), max_iter=epochs)
    return _fitting(estimator, *data_for(problem))


def predict_row(library: str, method: str) -> Trial:
    X, y = _digits()
    return repeatable(partial(getattr(_classifier(library, max_iter=10).fit(X, y), method), X[1:2]))


def partial_fit(library: str, rows: int) -> Trial:
    X, y = (array[:rows] for array in _digits())
    estimator = _classifier(library).partial_fit(X, y, classes=range(10))
    return Trial(partial(estimator.partial_fit, X, y), estimator.predict_proba(X))


def grid_search(library: str, jobs: int) -> Trial:
    grid = {"hidden_layer_sizes": [(50,), (100,)], "alpha": [1e-4, 1e-2]}
    search = GridSearchCV(_classifier(library), grid, cv=3, n_jobs=jobs, refit=False)
    fit = partial(search.fit, *_digits())
    return Trial(fit, fit().cv_results_["mean_test_score"])
