"""The scikit-learn face of the tabular models."""

import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Generic, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fastmlp._checks import settings
from fastmlp._checks.labels import class_weights
from fastmlp._core.platform import machine
from fastmlp._core.records import Array
from fastmlp.io import archive

from . import _files, _folds, _migration, _recipe, _targets
from ._columns import Schema
from ._encoding import Encoding
from ._examples import Examples
from ._fitting import Fitting
from ._messages import tell
from ._model import Model, TaskT
from ._tasks import LOSSES, Classification, Regression
from ._texts import learn_texts

_Weighing = Callable[[Examples], Examples]


class _TabularEstimator(BaseEstimator, ABC, Generic[TaskT]):  # type: ignore[misc]
    _model: Model[TaskT]

    def __init__(
        self,
        *,
        effort: float,
        time_limit: float | None,
        categorical_features: Collection[str | int] | None,
        cv: Any,
        n_jobs: int | None,
        progress: bool | None,
        random_state: Any,
    ) -> None:
        self.effort = effort
        self.time_limit = time_limit
        self.categorical_features = categorical_features
        self.cv = cv
        self.n_jobs = n_jobs
        self.progress = progress
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        validation: Sequence[Any] | None = None,
    ) -> Self:
        """Learn from a table. After Ctrl-C, the estimator holds the best model so far.

        Args:
            X: A pandas or Polars frame, an array, a dict of columns or a list of rows.
            y: The labels or targets.
            sample_weight: A weight of 0 or more for each row.
            groups: A label for each row, such as its customer. A group is never split over folds.
            validation: `(X, y)` or `(X, y, sample_weight)`, on which to choose when to stop and
                to calibrate. Without it, cross-validation does both.

        Returns:
            The estimator.

        Examples:
            >>> table = {"area": np.arange(200.0), "town": ["Ayr", "Ely"] * 100}
            >>> fm.TabularRegressor().fit(table, table["area"]).column_kinds_
            {'area': 'number', 'town': 'category'}
        """
        started, limit = time.monotonic(), math.inf
        if self.time_limit is not None:
            limit = settings.positive("time_limit", self.time_limit)
        threads = self._threads() or machine.default_threads()
        fittings = self._prepare(X, y, sample_weight, groups, validation, limit, threads)

        def keep_best() -> None:
            model, *others = (fitting.finish() for fitting in fittings)
            self._adopt(replace(model, intervals=others[0] if others else None))

        # However long reading took, training gets some time.
        deadline = max(started + limit, time.monotonic() + limit / 3)
        try:
            for done, fitting in enumerate(fittings):
                now = time.monotonic()
                fitting.train(
                    threads, now + (deadline - now) / (len(fittings) - done), self.progress
                )
        except KeyboardInterrupt:
            keep_best()
            raise
        keep_best()
        if any(fitting.ran_out_of_time for fitting in fittings):
            tell(
                f"Within time_limit={limit:g} the model learned nothing: on held-out rows it is no "
                "better than a constant. Allow more time."
            )
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with its preprocessing, to a `path` that `fastmlp.load` opens.

        Examples:
            >>> table = {"area": np.arange(200.0), "town": ["Ayr", "Ely"] * 100}
            >>> fm.TabularRegressor().fit(table, table["area"]).save("rent.safetensors")
            >>> fm.load("rent.safetensors").n_features_in_
            2
        """
        fields, arrays = _files.export_model(self._fitted())
        fields["parameters"] = _files.export_parameters(self.get_params())
        classifies = is_classifier(self)
        kind: Any = TabularClassifier if classifies else TabularRegressor
        archive.write(path, kind.__name__, fields, arrays, kind.restore)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with its preprocessing, for ONNX Runtime. It needs the `onnx` extra.

        Each column is an input of shape (n,): strings for a category, and otherwise float64, with
        dates as seconds since 1970. "output" is as `predict_proba`, or a regressor's `predict`.

        Args:
            path: The file.

        Raises:
            ValueError: If a column is free text, or mixes numbers with words.

        Examples:
            >>> table = {"size": np.arange(40.0), "town": ["Ayr", "Ely"] * 20}
            >>> fm.TabularRegressor().fit(table, np.arange(40.0)).to_onnx("rent.onnx")
        """
        from ._onnx import to_onnx

        to_onnx(self._fitted(), path)

    @classmethod
    def restore(cls, file: archive.Archive) -> Self:
        """For `fastmlp.load`."""
        fields = _migration.from_version_1(file.settings) if file.version == 1 else file.settings
        estimator = cls(**_files.restore_parameters(fields["parameters"]))
        estimator._adopt(_files.restore_model(fields, file.arrays, is_classifier(estimator)))
        return estimator

    @property
    def n_features_in_(self) -> int:
        """How many columns the training table had."""
        return len(self._fitted().schema.columns)

    @property
    def column_kinds_(self) -> dict[str | int, str]:
        """How each column is read: number, category, text, date, zoned date, duration or empty."""
        return {column.name: column.kind for column in self._fitted().schema.columns}

    @property
    def held_out_losses_(self) -> list[float]:
        """The leading design's held-out loss after each round. The least marks the round kept."""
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
        return settings.n_jobs(self.n_jobs)

    def _choose_recipe(self, rows: int, task: TaskT) -> _recipe.Recipe:
        effort = settings.positive("effort", self.effort)
        return _recipe.choose_recipe(rows, task.outputs, is_classifier(self), effort)

    def _adopt(self, model: Model[TaskT]) -> None:
        self._model = model
        self.__dict__.pop("feature_names_in_", None)
        if model.schema.names:
            self.feature_names_in_ = np.array(model.schema.names, object)

    def _prepare(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        validation: Sequence[Any] | None,
        seconds: float,
        threads: int,
    ) -> list[Fitting]:
        """Check and read everything, and set up an ensemble for each task."""
        if self.cv is not None and validation is not None:
            raise ValueError("cv and validation both choose the held-out rows; give only one.")
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        categorical = () if self.categorical_features is None else self.categorical_features
        schema = Schema.learn(X, categorical)
        given = self._read(schema, X, y, sample_weight, groups, is_training=True)
        tasks = self._learn_tasks(given)
        weigh = self._weighing(given, tasks[0])
        training = weigh(given).that_count()

        most = _recipe.affordable_rows(len(schema.columns), seconds)
        if len(training.y) > most:
            sample = np.sort(rng.choice(len(training.y), int(most), replace=False))
            training = training.take(sample).that_count()
        schema, training = learn_texts(schema, X, training, tasks[0], rng)
        has_splitter = not (self.cv is None or isinstance(self.cv, Integral))
        if not has_splitter:
            training = training.without_copies(tasks[0])
        recipes = [self._choose_recipe(len(training.y), task) for task in tasks]
        signals = tasks[0].signals(training.y)
        encoding = Encoding.learn(training.features, schema.category_sizes, signals)

        fittings = []
        for task, recipe in zip(tasks, recipes, strict=True):
            recipe = _recipe.within_time(recipe, encoding.n_inputs, seconds / len(tasks), threads)
            folds = held_out = None
            if has_splitter:
                folds = _folds.split(self.cv, given, training.places, recipe.folds)
            elif self.cv is not None:
                recipe = replace(recipe, folds=settings.count("cv", self.cv, 2))
            elif validation is not None:
                held_out = self._read_validation(validation, y, schema, weigh, task)
            fittings.append(Fitting(schema, encoding, task, recipe, training, held_out, folds, rng))
        return fittings

    def _read_validation(
        self,
        validation: Sequence[Any],
        y: Any,
        schema: Schema,
        weigh: _Weighing,
        task: TaskT,
    ) -> Examples:
        if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
            raise ValueError("validation must be (X, y) or (X, y, sample_weight).")
        try:
            _targets.require_same_columns(validation[1], y)
            examples = weigh(self._read(schema, *validation)).that_count()
            task.encode(examples.y)  # It refuses unknown labels.
        except ValueError as error:
            raise ValueError(f"In the validation data: {error}") from None
        return examples

    def _read(
        self,
        schema: Schema,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        is_training: bool = False,
    ) -> Examples:
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        _targets.point_out_misalignment(X, y=y, sample_weight=sample_weight, groups=groups)
        features, y = schema.read(X, is_training), self._read_targets(y)
        if len(y) != len(features.numbers):
            raise ValueError(f"X has {len(features.numbers)} rows, but y has {len(y)}.")
        weights = _targets.read_weights("sample_weight", sample_weight, len(y))
        return Examples(
            features, y, weights, np.arange(len(y)), _targets.read_groups(groups, len(y))
        )

    def _weighing(self, training: Examples, task: TaskT) -> _Weighing:
        """A function that applies any weights that depend on the target."""
        return lambda rows: rows

    @abstractmethod
    def _read_targets(self, y: Any) -> Array: ...

    @abstractmethod
    def _learn_tasks(self, training: Examples) -> list[TaskT]:
        """The task of `predict`, and then that of the intervals if it is another."""


class TabularClassifier(ClassifierMixin, _TabularEstimator[Classification]):  # type: ignore[misc]
    """Predicts classes, with calibrated probabilities, from a table as it comes.

    Args:
        effort: Trades time for accuracy; the time of a fit is roughly proportional to it.
        time_limit: Seconds within which to fit. Training is shortened to suit.
        class_weight: A weight for each label, or "balanced" to make the classes count equally.
            The probabilities then describe the weighted classes.
        categorical_features: Names or positions of columns that hold labels, whatever their type.
        cv: A scikit-learn splitter, or a number, for the folds that choose when to stop and
            calibrate. Use `TimeSeriesSplit()` for rows in order of time.
        n_jobs: How many threads to use; by default, one for each core. The model is the same.
        progress: Show a progress bar: always, never, or (None) on a terminal after a second.
        random_state: A seed or a `RandomState`, for a repeatable fit.

    Examples:
        >>> table = {"area": np.arange(200.0), "town": ["Ayr", "Ely"] * 100}
        >>> model = fm.TabularClassifier(random_state=0).fit(table, ["cheap", "dear"] * 100)
        >>> model.classes_.tolist()
        ['cheap', 'dear']
    """

    def __init__(
        self,
        *,
        effort: float = 1.0,
        time_limit: float | None = None,
        class_weight: Mapping[Any, float] | Literal["balanced"] | None = None,
        categorical_features: Collection[str | int] | None = None,
        cv: Any = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            effort=effort,
            time_limit=time_limit,
            categorical_features=categorical_features,
            cv=cv,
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
        """The likeliest label of each row of `X`.

        Examples:
            >>> table = {"area": np.arange(200.0), "town": ["Ayr", "Ely"] * 100}
            >>> model = fm.TabularClassifier(random_state=0).fit(table, ["cheap", "dear"] * 100)
            >>> model.predict([{"area": 50, "town": "Ely"}]).tolist()
            ['dear']
        """
        model = self._fitted()
        likeliest = model.predict(X, self._threads(), lambda chances: chances.argmax(axis=1))
        return np.asarray(model.task.classes[likeliest])

    def predict_proba(self, X: Any) -> Array:
        """Probabilities for `X`, of shape (rows, classes).

        Examples:
            >>> table = {"area": np.arange(200.0), "town": ["Ayr", "Ely"] * 100}
            >>> model = fm.TabularClassifier(random_state=0).fit(table, ["cheap", "dear"] * 100)
            >>> model.predict_proba([{"area": 50, "town": "Ely"}]).round(1).tolist()
            [[0.0, 1.0]]
        """
        return self._fitted().predict(X, self._threads())

    def _read_targets(self, y: Any) -> Array:
        return _targets.read_labels(y)

    def _learn_tasks(self, training: Examples) -> list[Classification]:
        return [Classification(_targets.distinct_labels(training.y))]

    def _weighing(self, training: Examples, task: Classification) -> _Weighing:
        if self.class_weight is None:
            return super()._weighing(training, task)
        codes = task.codes(training.y)
        by_class = class_weights(self.class_weight, task.classes, codes, training.weights)
        return lambda rows: rows._replace(weights=rows.weights * by_class[task.codes(rows.y)])


class TabularRegressor(RegressorMixin, _TabularEstimator[Regression]):  # type: ignore[misc]
    """Predicts one or several numbers, or their quantiles, from a table as it comes.

    Args:
        effort: Trades time for accuracy; the time of a fit is roughly proportional to it.
        time_limit: Seconds within which to fit. Training is shortened to suit.
        loss: What `predict` estimates: the mean by "squared_error", the median by
            "absolute_error", or the mean of counts by "poisson".
        quantiles: Levels between 0 and 1 for `predict_quantiles`.
        categorical_features: Names or positions of columns that hold labels, whatever their type.
        cv: A scikit-learn splitter, or a number, for the folds that choose when to stop and
            calibrate. Use `TimeSeriesSplit()` for rows in order of time.
        n_jobs: How many threads to use; by default, one for each core. The model is the same.
        progress: Show a progress bar: always, never, or (None) on a terminal after a second.
        random_state: A seed or a `RandomState`, for a repeatable fit.

    Examples:
        >>> table = {"area": np.arange(200.0), "town": ["Ayr", "Ely"] * 100}
        >>> model = fm.TabularRegressor(random_state=0).fit(table, [400, 900] * 100)
        >>> model.score(table, [400, 900] * 100) > 0.99
        True
    """

    def __init__(
        self,
        *,
        effort: float = 1.0,
        time_limit: float | None = None,
        loss: Literal["squared_error", "absolute_error", "poisson"] = "squared_error",
        quantiles: Sequence[float] | None = None,
        categorical_features: Collection[str | int] | None = None,
        cv: Any = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            effort=effort,
            time_limit=time_limit,
            categorical_features=categorical_features,
            cv=cv,
            n_jobs=n_jobs,
            progress=progress,
            random_state=random_state,
        )
        self.loss = loss
        self.quantiles = quantiles

    def predict(self, X: Any) -> Array:
        """Predictions for `X`, shaped like the training targets, and within their range.

        Examples:
            >>> table = {"area": np.arange(200.0), "town": ["Ayr", "Ely"] * 100}
            >>> model = fm.TabularRegressor(random_state=0).fit(table, [400, 900] * 100)
            >>> model.predict([{"area": 50, "town": "Ely"}]).round(-2).tolist()
            [900.0]
        """
        model = self._fitted()
        task, values = model.task, model.predict(X, self._threads())
        points = values[:, :, task.central]
        return points[:, 0] if task.flat else points

    def predict_quantiles(self, X: Any) -> Array:
        """As `predict` for `X`, with a last axis that follows `quantiles`. They never cross.

        Examples:
            >>> table = {"area": np.arange(200.0), "town": ["Ayr", "Ely"] * 100}
            >>> model = fm.TabularRegressor(quantiles=[0.05, 0.95]).fit(table, table["area"])
            >>> model.predict_quantiles([{"area": 50, "town": "Ely"}]).shape
            (1, 2)
        """
        fitted = self._fitted()
        model = fitted.intervals or fitted
        task = model.task
        if not task.quantiles:
            raise ValueError("Fit with quantiles first, as in quantiles=[0.05, 0.95].")
        values = model.predict(X, self._threads())[:, :, task.asked]
        return values[:, 0] if task.flat else values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _read_targets(self, y: Any) -> Array:
        return _targets.read_numbers(y)

    def _learn_tasks(self, training: Examples) -> list[Regression]:
        loss = settings.choice("loss", self.loss, LOSSES)
        levels = [] if self.quantiles is None else np.ravel(self.quantiles).tolist()
        quantiles = [settings.positive("a quantile", level, below=1) for level in levels]
        _, y, _, places, _ = training.that_count()
        if loss == "absolute_error":
            return [Regression.learn(y, loss, quantiles)]
        if loss == "poisson" and y.min() < 0:
            row = places[np.argwhere(y < 0)[0, 0]]
            raise ValueError(f"y is negative at row {row}, which loss='poisson' does not allow.")
        _targets.point_out_wild_values(y, places)
        intervals = [Regression.learn(y, "absolute_error", quantiles)] if quantiles else []
        return [Regression.learn(y, loss, []), *intervals]
