"""Fits one model to one table and measures it. Each library is imported only where it runs."""

import logging
import resource
import sys
import time
import timeit
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import fastmlp
from bench.tables.datasets import Split, Table
from fastmlp._core.platform.machine import default_threads

MANY_ROWS = 100_000
_BOOSTING_LEVELS = 255
_PROBE_EPOCHS = 3


class Outcome(NamedTuple):
    error: float
    """The RMSE over the test targets' standard deviation, or the share of wrong labels."""
    log_loss: float | None
    seconds: float
    threads: int
    peak_bytes: int
    prediction_seconds: dict[int, float]
    """By number of rows."""


class Model:
    """A library at its defaults. The time that `adapt` takes is not charged to it."""

    def adapt(self, split: Split) -> Split:
        return split

    def build(self, classifies: bool, split: Split) -> tuple[Any, int]:
        """Return an unfitted estimator and its number of threads."""
        raise NotImplementedError

    def time_prediction(self, estimator: Any, X: Any, rounds: int) -> float:
        calls = 10 if len(X) == 1 else 1
        return (
            min(timeit.repeat(partial(estimator.predict, X), number=calls, repeat=rounds)) / calls
        )


@dataclass(frozen=True)
class Ours(Model):
    """`changes` overrides fields of the recipe."""

    effort: float = 1.0
    changes: Mapping[str, Any] = field(default_factory=dict)

    def build(self, classifies: bool, split: Split) -> tuple[Any, int]:
        kind = fastmlp.TabularClassifier if classifies else fastmlp.TabularRegressor
        estimator = kind(effort=self.effort, progress=False, random_state=0)
        usual = estimator._choose_recipe
        estimator._choose_recipe = lambda *size: replace(usual(*size), **self.changes)
        return estimator, default_threads()


class Boosting(Model):
    """scikit-learn's HistGradientBoosting. Text of too many levels goes in as sorted ranks."""

    def adapt(self, split: Split) -> Split:
        def convert(column: Any, training: Any) -> Any:
            if training.dtype.kind in "biuf":
                return column
            levels = sorted(training.dropna().unique())
            labels = column.astype("category").cat.set_categories(levels)
            if len(levels) <= _BOOSTING_LEVELS:
                return labels
            return labels.cat.codes.where(labels.notna())

        return _convert_columns(split, convert)

    def build(self, classifies: bool, split: Split) -> tuple[Any, int]:
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        kind = HistGradientBoostingClassifier if classifies else HistGradientBoostingRegressor
        return kind(random_state=0), default_threads()


class RealMLP(Model):
    """pytabkit's RealMLP-TD on one thread or all, whichever is quicker. It needs numbers filled."""

    def adapt(self, split: Split) -> Split:
        def convert(column: Any, training: Any) -> Any:
            is_number = training.dtype.kind in "iuf"
            return column.fillna(training.median()) if is_number else column.astype("category")

        return _convert_columns(split, convert)

    def build(self, classifies: bool, split: Split) -> tuple[Any, int]:
        warnings.simplefilter("ignore")
        logging.disable(logging.INFO)
        from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

        kind = partial(
            RealMLP_TD_Classifier if classifies else RealMLP_TD_Regressor, random_state=0
        )

        def probe(threads: int, epochs: int = _PROBE_EPOCHS) -> float:
            return _time_fit(kind(n_threads=threads, n_epochs=epochs), split)

        probe(1, epochs=1)  # The first fit pays for imports.
        threads = min({1, default_threads()}, key=probe)
        return kind(n_threads=threads), threads

    def time_prediction(self, estimator: Any, X: Any, rounds: int) -> float:
        times = []
        for threads in {1, default_threads()}:
            estimator.n_threads_ = threads
            times.append(super().time_prediction(estimator, X, rounds))
        return min(times)


def measure(model: Model, table: Table, prediction_rounds: int = 0) -> Outcome:
    classifies = table.task == "classification"
    split = model.adapt(table.load())
    estimator, threads = model.build(classifies, split)
    seconds = _time_fit(estimator, split)
    error, log_loss = (_score_classes if classifies else _score_numbers)(estimator, split)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    prediction_seconds = {
        rows: model.time_prediction(
            estimator, split.X_test.sample(rows, replace=True, random_state=0), prediction_rounds
        )
        for rows in ((1, MANY_ROWS) if prediction_rounds else ())
    }
    return Outcome(error, log_loss, seconds, threads, peak, prediction_seconds)


def _convert_columns(split: Split, convert: Callable[[Any, Any], Any]) -> Split:
    """Apply `convert(column, the same column in training)` to both frames."""
    X_train, X_test = (
        X.assign(**{name: convert(X[name], split.X_train[name]) for name in X}).copy()
        for X in (split.X_train, split.X_test)
    )
    return split._replace(X_train=X_train, X_test=X_test)


def _time_fit(estimator: Any, split: Split) -> float:
    started = time.perf_counter()
    estimator.fit(split.X_train, split.y_train)
    return time.perf_counter() - started


def _score_numbers(estimator: Any, split: Split) -> tuple[float, None]:
    errors = np.ravel(estimator.predict(split.X_test)) - split.y_test
    return float(np.sqrt(np.mean(errors**2)) / split.y_test.std()), None


def _score_classes(estimator: Any, split: Split) -> tuple[float, float]:
    probabilities = estimator.predict_proba(split.X_test)
    is_truth = split.y_test[:, None] == estimator.classes_
    wrong = np.count_nonzero(estimator.classes_[probabilities.argmax(axis=1)] != split.y_test)
    of_truth = (probabilities * is_truth).sum(axis=1).clip(1e-15)
    # A perfect score counts as half a mistake, so that ratios stay finite.
    return float(max(wrong, 0.5) / len(of_truth)), float(-np.log(of_truth).mean())
