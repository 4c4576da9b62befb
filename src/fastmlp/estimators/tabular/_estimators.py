"""The scikit-learn face of the tabular models."""

import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, Generic, Literal, NamedTuple, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fastmlp import _machine, _settings
from fastmlp._core.records import Array, Data
from fastmlp.estimators._class_weight import weights_by_class
from fastmlp.io import archive

from . import _files, _targets
from ._bagging import Bagging
from ._columns import Features, Schema
from ._encoding import Encoding
from ._member import blank_network
from ._model import Ensemble, Model, TaskT
from ._recipe import Recipe, choose_recipe
from ._tasks import Classification, Regression


class _Examples(NamedTuple):
    features: Features
    y: Array
    weights: Array

    def that_count(self) -> "_Examples":
        """Without the rows of no weight, and with a mean weight of 1."""
        kept = self.weights > 0
        if not kept.any():
            raise ValueError("There are no rows, or all their weights are zero.")
        rows = slice(None) if kept.all() else kept
        weights = self.weights[rows] / self.weights.max()
        return _Examples(self.features.take(rows), self.y[rows], weights / weights.mean())

    def encode(self, encoding: Encoding, task: Classification | Regression) -> Data:
        weights = None if (self.weights == 1).all() else self.weights
        return Data(encoding.encode(self.features), task.encode(self.y), weights)


_Weighing = Callable[[_Examples], _Examples]


class _TabularEstimator(BaseEstimator, ABC, Generic[TaskT]):  # type: ignore[misc]
    _model: Model[TaskT]

    def __init__(
        self,
        *,
        effort: float,
        time_limit: float | None,
        categorical_features: Collection[str | int] | None,
        n_jobs: int | None,
        progress: bool | None,
        random_state: Any,
    ) -> None:
        self.effort = effort
        self.time_limit = time_limit
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        self.progress = progress
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, validation: Sequence[Any] | None = None
    ) -> Self:
        """Learn from a table. After Ctrl-C, the estimator holds the best model so far.

        Args:
            X: A pandas or Polars frame, an array, a dict of columns or a list of rows.
            y: The labels or targets.
            sample_weight: A weight of 0 or more for each row.
            validation: `(X, y)` or `(X, y, sample_weight)`, on which to choose when to stop and
                to calibrate. Without it, cross-validation does both.
        """
        deadline = math.inf
        if self.time_limit is not None:
            deadline = time.monotonic() + _settings.positive("time_limit", self.time_limit)
        threads = self._threads() or _machine.default_threads()
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))

        categorical = () if self.categorical_features is None else self.categorical_features
        schema = Schema.learn(X, categorical)
        given = self._read(schema, X, y, sample_weight)
        task = self._learn_task(given)
        weigh = self._weighing(given, task)
        training = weigh(given).that_count()
        recipe: Recipe = self._choose_recipe(len(training.y), task)
        encoding = Encoding.learn(training.features, schema.category_sizes, recipe.intervals)

        held_out = None
        if validation is not None:
            if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
                raise ValueError("validation must be (X, y) or (X, y, sample_weight).")
            try:
                _targets.require_same_columns(validation[1], y)
                examples = weigh(self._read(schema, *validation))
                held_out = examples.that_count().encode(encoding, task)
            except ValueError as error:
                raise ValueError(f"In the validation data: {error}") from None

        tables = encoding.tables(schema.category_sizes)
        new_network = partial(blank_network, encoding.n_inputs, tables, task, recipe)
        bagging = Bagging(new_network, task, recipe, training.encode(encoding, task), held_out, rng)

        def keep_best() -> None:
            self._model = Model(schema, encoding, task, Ensemble(bagging.finish()), bagging.losses)

        try:
            bagging.train(threads, deadline, self.progress)
        except KeyboardInterrupt:
            keep_best()
            raise
        keep_best()
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with its preprocessing, to a file that `fastmlp.load` opens."""
        settings, arrays = _files.export_model(self._fitted())
        settings["parameters"] = _files.export_parameters(self.get_params())
        kind = "TabularClassifier" if is_classifier(self) else "TabularRegressor"
        archive.write(path, kind, settings, arrays)

    @classmethod
    def _restore(cls, settings: dict[str, Any], arrays: dict[str, Array]) -> Self:
        estimator = cls(**_files.restore_parameters(settings["parameters"]))
        estimator._model = _files.restore_model(settings, arrays, is_classifier(estimator))
        return estimator

    @property
    def n_features_in_(self) -> int:
        """How many columns the training table had."""
        return len(self._fitted().schema.columns)

    @property
    def feature_names_in_(self) -> Array:
        """The training table's column names, if it had any."""
        names = self._fitted().schema.names
        if names is None:
            raise AttributeError("The training table had no column names.")
        return np.array(names, object)

    @property
    def column_kinds_(self) -> dict[str | int, str]:
        """How each column is read: number, category, date, zoned date, duration or empty."""
        return {column.name: column.kind for column in self._fitted().schema.columns}

    @property
    def held_out_losses_(self) -> list[float]:
        """The held-out loss after each round of training. The least marks the round kept."""
        return list(self._fitted().held_out_losses)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _fitted(self) -> Model[TaskT]:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)  # Too slow to call for every prediction.
        return self._model

    def _threads(self) -> int | None:
        return None if self.n_jobs is None else _settings.threads(effective_n_jobs(self.n_jobs))

    def _choose_recipe(self, rows: int, task: TaskT) -> Recipe:
        effort = _settings.positive("effort", self.effort)
        return choose_recipe(rows, task.outputs, is_classifier(self), effort)

    def _read(self, schema: Schema, X: Any, y: Any, sample_weight: Any = None) -> _Examples:
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        features, y = schema.read(X), self._read_targets(y)
        if len(y) != len(features.numbers):
            raise ValueError(f"X has {len(features.numbers)} rows, but y has {len(y)}.")
        return _Examples(features, y, _targets.read_weights("sample_weight", sample_weight, len(y)))

    def _weighing(self, training: _Examples, task: TaskT) -> _Weighing:
        """A function that applies any weights that depend on the target."""
        return lambda rows: rows

    @abstractmethod
    def _read_targets(self, y: Any) -> Array: ...

    @abstractmethod
    def _learn_task(self, training: _Examples) -> TaskT: ...


class TabularClassifier(ClassifierMixin, _TabularEstimator[Classification]):  # type: ignore[misc]
    """Predicts classes, with calibrated probabilities, from a table as it comes.

    Args:
        effort: Trades time for accuracy; the time of a fit is roughly proportional to it.
        time_limit: Seconds within which to fit. Training is shortened to suit.
        class_weight: A weight for each label, or "balanced" to make the classes count equally.
            The probabilities then describe the weighted classes.
        categorical_features: Names or positions of columns that hold labels, whatever their type.
        n_jobs: How many threads to use; by default, one for each core. The model is the same.
        progress: Show a progress bar: always, never, or (None) on a terminal after a second.
        random_state: A seed or a `RandomState`, for a repeatable fit.
    """

    def __init__(
        self,
        *,
        effort: float = 1.0,
        time_limit: float | None = None,
        class_weight: Mapping[Any, float] | Literal["balanced"] | None = None,
        categorical_features: Collection[str | int] | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            effort=effort,
            time_limit=time_limit,
            categorical_features=categorical_features,
            n_jobs=n_jobs,
            progress=progress,
            random_state=random_state,
        )
        self.class_weight = class_weight

    @property
    def classes_(self) -> Array:
        """The labels, in the order of `predict_proba`'s columns."""
        return self._fitted().task.classes

    def predict(self, X: Any) -> Array:
        """The likeliest label of each row."""
        model = self._fitted()
        return np.asarray(model.task.classes[model.predict(X, self._threads()).argmax(axis=1)])

    def predict_proba(self, X: Any) -> Array:
        """Probabilities of shape (rows, classes)."""
        return self._fitted().predict(X, self._threads())

    def _read_targets(self, y: Any) -> Array:
        return _targets.read_labels(y)

    def _learn_task(self, training: _Examples) -> Classification:
        return Classification(np.unique(training.y))

    def _weighing(self, training: _Examples, task: Classification) -> _Weighing:
        if self.class_weight is None:
            return super()._weighing(training, task)
        if isinstance(self.class_weight, str):
            _settings.choice("class_weight", self.class_weight, ["balanced"])
            totals = np.bincount(task.codes(training.y), training.weights)
            by_class = 1 / np.where(totals > 0, totals, np.inf)
        else:
            by_class = np.array(weights_by_class(self.class_weight, task.classes))
        by_class = _targets.read_weights("class_weight", by_class, len(task.classes))
        return lambda rows: rows._replace(weights=rows.weights * by_class[task.codes(rows.y)])


class TabularRegressor(RegressorMixin, _TabularEstimator[Regression]):  # type: ignore[misc]
    """Predicts one or several numbers, or their quantiles, from a table as it comes.

    Args:
        effort: Trades time for accuracy; the time of a fit is roughly proportional to it.
        time_limit: Seconds within which to fit. Training is shortened to suit.
        quantiles: Levels between 0 and 1 for `predict_quantiles`. `predict` then gives the median
            instead of the mean.
        categorical_features: Names or positions of columns that hold labels, whatever their type.
        n_jobs: How many threads to use; by default, one for each core. The model is the same.
        progress: Show a progress bar: always, never, or (None) on a terminal after a second.
        random_state: A seed or a `RandomState`, for a repeatable fit.
    """

    def __init__(
        self,
        *,
        effort: float = 1.0,
        time_limit: float | None = None,
        quantiles: Sequence[float] | None = None,
        categorical_features: Collection[str | int] | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            effort=effort,
            time_limit=time_limit,
            categorical_features=categorical_features,
            n_jobs=n_jobs,
            progress=progress,
            random_state=random_state,
        )
        self.quantiles = quantiles

    def predict(self, X: Any) -> Array:
        """Predictions shaped like the training targets, and within their range."""
        model = self._fitted()
        task, values = model.task, model.predict(X, self._threads())
        points = values[:, :, task.levels.index(0.5) if task.quantiles else 0]
        return points[:, 0] if task.flat else points

    def predict_quantiles(self, X: Any) -> Array:
        """As `predict`, with a last axis that follows `quantiles`. They never cross."""
        model = self._fitted()
        task = model.task
        if not task.quantiles:
            raise ValueError("Fit with quantiles first, as in quantiles=[0.05, 0.95].")
        asked = [task.levels.index(level) for level in task.quantiles]
        values = model.predict(X, self._threads())[:, :, asked]
        return values[:, 0] if task.flat else values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _read_targets(self, y: Any) -> Array:
        return _targets.read_numbers(y)

    def _learn_task(self, training: _Examples) -> Regression:
        levels = [] if self.quantiles is None else np.ravel(self.quantiles).tolist()
        quantiles = [_settings.positive("a quantile", level, below=1) for level in levels]
        return Regression.learn(training.that_count().y, quantiles)
