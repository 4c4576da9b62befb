"""Fits one model to one table and measures it. Each library is imported only where it runs."""

import logging
import resource
import sys
import time
import timeit
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import fastmlp
from bench.tables.datasets import Split, Table
from fastmlp._core.platform.machine import default_threads

MANY_ROWS = 100_000
_PROBE_EPOCHS = 3


class Outcome(NamedTuple):
    score: float
    """The RMSE over the test targets' standard deviation, or the log loss."""
    seconds: float
    peak_bytes: int
    prediction_seconds: dict[str, float]
    """By the form of the input."""


class Model:
    """A library at its defaults. The time that `adapt` takes is not charged to it."""

    def adapt(self, split: Split) -> Split:
        return split

    def build(self, classifies: bool, split: Split) -> Any:
        raise NotImplementedError

    def lone_row(self, frame: Any) -> Any:
        """A frame's row in the quickest form that a service could pass."""
        return frame


@dataclass(frozen=True)
class Ours(Model):
    """`without` names a design to leave out, or is "long" for no run longer than the plain."""

    effort: float = 1.0
    without: str = ""

    def build(self, classifies: bool, split: Split) -> Any:
        kind = fastmlp.TabularClassifier if classifies else fastmlp.TabularRegressor
        estimator = kind(effort=self.effort, progress=False, random_state=0)
        if self.without:
            usual = estimator._choose_recipe
            estimator._choose_recipe = lambda *size: self._reduce(usual(*size))
        return estimator

    def _reduce(self, recipe: Any) -> Any:
        designs = tuple(one for one in recipe.designs if one.name != self.without)
        return replace(
            recipe, designs=designs, longest=1 if self.without == "long" else recipe.longest
        )

    def lone_row(self, frame: Any) -> Any:
        return frame.to_dict("records")


class CatBoost(Model):
    """Text goes in as `cat_features`, with gaps filled by a word."""

    def adapt(self, split: Split) -> Split:
        def convert(column: Any, training: Any) -> Any:
            return column if _is_number(training) else _filled(column)

        return _convert_columns(split, convert)

    def build(self, classifies: bool, split: Split) -> Any:
        from catboost import CatBoostClassifier, CatBoostRegressor

        return (CatBoostClassifier if classifies else CatBoostRegressor)(
            cat_features=[
                at for at, (_, one) in enumerate(split.X_train.items()) if not _is_number(one)
            ],
            thread_count=default_threads(),
            verbose=False,
            allow_writing_files=False,
        )

    def lone_row(self, frame: Any) -> Any:
        """It takes no dict, so it gets the values as a list."""
        return list(frame.to_dict("records")[0].values())


class LightGBM(Model):
    """Text goes in as pandas categories."""

    def adapt(self, split: Split) -> Split:
        def convert(column: Any, training: Any) -> Any:
            if _is_number(training):
                return column
            return column.astype("category").cat.set_categories(sorted(training.dropna().unique()))

        X_train, y_train, X_test, y_test = _convert_columns(split, convert)
        names = [f"x{at}" for at in range(X_train.shape[1])]  # It refuses some characters.
        return Split(
            X_train.set_axis(names, axis=1), y_train, X_test.set_axis(names, axis=1), y_test
        )

    def build(self, classifies: bool, split: Split) -> Any:
        from lightgbm import LGBMClassifier, LGBMRegressor

        kind = LGBMClassifier if classifies else LGBMRegressor
        return kind(n_jobs=default_threads(), random_state=0, verbose=-1)


class RealMLP(Model):
    """pytabkit's RealMLP-TD, which is one network, on one thread or all, whichever is quicker.

    It needs every gap filled. For classes it has the settings that its authors advise for log loss.
    """

    def adapt(self, split: Split) -> Split:
        def convert(column: Any, training: Any) -> Any:
            if training.dtype.kind in "iuf":
                return column.fillna(training.median())
            return _filled(column).astype("category")

        return _convert_columns(split, convert)

    def build(self, classifies: bool, split: Split) -> Any:
        warnings.simplefilter("ignore")
        logging.disable(logging.INFO)
        from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

        for_classes = partial(RealMLP_TD_Classifier, val_metric_name="cross_entropy", use_ls=False)
        kind = partial(for_classes if classifies else RealMLP_TD_Regressor, random_state=0)

        def probe(threads: int, epochs: int = _PROBE_EPOCHS) -> float:
            return _time_fit(kind(n_threads=threads, n_epochs=epochs), split)

        probe(1, epochs=1)  # The first fit pays for imports.
        return kind(n_threads=min({1, default_threads()}, key=probe))


def measure(model: Model, table: Table, seed: int, prediction_rounds: int) -> Outcome:
    classifies = table.task == "classification"
    split = model.adapt(table.load(seed))
    estimator = model.build(classifies, split)
    seconds = _time_fit(estimator, split)
    score = (_log_loss if classifies else _relative_error)(estimator, split)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    times = {}
    if prediction_rounds:
        row, many = split.X_test[:1].copy(), split.X_test.sample(MANY_ROWS, replace=True)
        forms = {"dict": (model.lone_row(row), 50), "frame": (row, 50), "many": (many, 1)}
        for form, (X, calls) in forms.items():
            call = partial(estimator.predict, X)
            times[form] = min(timeit.repeat(call, number=calls, repeat=prediction_rounds)) / calls
    return Outcome(score, seconds, peak, times)


def _is_number(column: Any) -> bool:
    return column.dtype.kind in "biuf"


def _filled(column: Any) -> Any:
    return column.astype(object).fillna("missing").astype(str)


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


def _relative_error(estimator: Any, split: Split) -> float:
    errors = np.ravel(estimator.predict(split.X_test)) - split.y_test
    return float(np.sqrt(np.mean(errors**2)) / split.y_test.std())


def _log_loss(estimator: Any, split: Split) -> float:
    is_truth = split.y_test[:, None] == np.asarray(estimator.classes_)
    of_truth = (estimator.predict_proba(split.X_test) * is_truth).sum(axis=1)
    return float(-np.log(of_truth.clip(1e-15)).mean())
