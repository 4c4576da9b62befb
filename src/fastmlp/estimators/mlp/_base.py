"""What `MLPClassifier` and `MLPRegressor` share: the way from a call's arguments to a solver."""

import abc
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from fastmlp._checks.settings import dense_stages, n_jobs
from fastmlp._core.records import Array, Data
from fastmlp._model.state import State
from fastmlp.estimators.mlp import _inputs as inputs
from fastmlp.estimators.mlp._random import Draws
from fastmlp.estimators.mlp._settings import Settings, read_settings
from fastmlp.estimators.mlp._sklearn import to_sklearn
from fastmlp.estimators.mlp._solvers import Policy, Task, run_lbfgs
from fastmlp.estimators.mlp._targets import Targets
from fastmlp.losses import Loss
from fastmlp.network import MLP
from fastmlp.training import data as datasets

_OPTIONAL_ATTRIBUTES = (
    *("feature_names_in_", "loss_", "loss_curve_", "best_loss_"),
    *("validation_scores_", "best_validation_score_"),
)


class Model(NamedTuple):
    """All that a prediction reads. A fit replaces it in one step, for other threads' sake."""

    network: MLP
    targets: Any
    feature_names: Array | None


class BaseMLP(BaseEstimator, metaclass=abc.ABCMeta):  # type: ignore[misc]
    # The parameters that the solvers read.
    solver: str
    alpha: float
    batch_size: int | str
    learning_rate: str
    learning_rate_init: float
    max_iter: int
    tol: float
    n_iter_no_change: float
    dropout: float

    # The record of progress, which they write.
    n_iter_: int
    t_: int
    loss_: float
    loss_curve_: list[float]
    best_loss_: float | None
    validation_scores_: list[float] | None
    best_validation_score_: float | None
    _no_improvement_count: int
    _rate_factor: float

    _model: Model | None = None
    _settings: Settings | None = None

    @abc.abstractmethod
    def _learn_targets(self, y: Array, given: Any, classes: Any, incremental: bool) -> Targets:
        """The targets of a new network. `given` is y as the caller passed it."""

    @abc.abstractmethod
    def _loss_for(self, targets: Any) -> Loss: ...

    def _check_targets(self, targets: Any, y: Array, classes: Any, incremental: bool) -> None:
        """Refuse targets with which an existing network cannot go on."""

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Train a new network, or with `warm_start` the present one.

        Args:
            X: Dense or sparse inputs of shape (rows, features).
            y: Targets of shape (rows,) or (rows, outputs).
            sample_weight: One weight of 0 or more for each row.
            X_val: With `y_val` and optionally `sample_weight_val`, the data that `early_stopping`
                scores in place of a share of X.

        Raises:
            ValueError: For bad input, before anything changes; or if training diverges.

        Examples:
            >>> fm.MLPRegressor(solver="lbfgs").fit([[0, 1], [1, 0]], [2, 5]).n_features_in_
            2
        """
        validation = (X_val, y_val, sample_weight_val)
        is_given = any(part is not None for part in validation)
        return self._train(X, y, sample_weight, validation=validation if is_given else None)

    def _train(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        incremental: bool = False,
        classes: Any = None,
        validation: tuple[Any, Any, Any] | None = None,
    ) -> Self:
        model = self._model if incremental or self.warm_start else None
        settings = self._check_settings(model, incremental, validation)
        draws, is_new = Draws(self.random_state), model is None
        given, y = y, inputs.targets(y)
        if model is None:
            names, X = inputs.feature_names(X), inputs.features(X)
            if not (X.shape[0] and y.size):
                raise ValueError(f"X has shape {X.shape} and y {y.shape}; neither may be empty")
            targets = self._learn_targets(y, given, classes, incremental)
            model = Model(self._new_network(settings, X, targets, draws), targets, names)
        else:
            X = inputs.features_as_fitted(self, X)
            self._check_targets(model.targets, y, classes, incremental)
        task = self._prepare(model, X, y, sample_weight, validation, draws, incremental)

        with task.state.writing():  # all is checked, so the estimator may change
            if is_new:
                self._adopt(model)
            self._settings, self.n_iter_ = settings, 0
            if self.solver == "lbfgs":
                run_lbfgs(self, task)
            elif incremental:
                Policy(self, task, settings.rule).run_once()
            else:
                Policy(self, task, settings.rule).run()
        return self

    def _check_settings(self, model: Model | None, incremental: bool, validation: Any) -> Settings:
        settings = self._settings
        # Checked afresh for a new network, as a list of sizes may have changed in place.
        if model is None or settings is None or not settings.still_describe(self):
            settings = read_settings(self)
            if model is not None:
                self._check_architecture(settings, model)
        if incremental and self._stops_early:
            raise ValueError("partial_fit does not support early_stopping=True; switch it off")
        if incremental and self.class_weight == "balanced":
            raise ValueError("one batch cannot tell class_weight='balanced'; give the weights")
        if validation and not self._stops_early:
            raise ValueError("X_val and y_val need early_stopping=True, with solver adam or sgd")
        if validation and (validation[0] is None or validation[1] is None):
            raise ValueError("a validation set needs both X_val and y_val")
        return settings

    @property
    def _stops_early(self) -> bool:
        return bool(self.early_stopping and self.solver != "lbfgs")

    def _check_architecture(self, settings: Settings, model: Model) -> None:
        network = model.network
        if (
            network.sizes[1:-1] != settings.hidden_sizes
            or any(name != settings.activation for name in network.activations)
            or network.output != (self._loss_for(model.targets).output or "identity")
        ):
            raise ValueError(
                f"hidden_layer_sizes, activation or loss no longer suit the fitted {network}; "
                "to start afresh, call fit with warm_start=False"
            )

    def _new_network(self, settings: Settings, X: Any, targets: Targets, draws: Draws) -> MLP:
        dtype = settings.dtype
        if dtype is None:
            dtype = np.dtype(np.float32 if X.dtype.char == "f" else np.float64)
        sizes = (X.shape[1], *settings.hidden_sizes, targets.outputs)
        output = self._loss_for(targets).output or "identity"
        state = State(dense_stages(sizes, settings.activation, output), dtype)
        draws.initialize(state, settings.activation, self.dropout > 0)
        return MLP.from_state(state)

    def _prepare(
        self,
        model: Model,
        X: Any,
        y: Array,
        sample_weight: Any,
        validation: tuple[Any, Any, Any] | None,
        draws: Draws,
        incremental: bool,
    ) -> Task:
        state, targets = model.network.state, model.targets
        loss, threads = self._loss_for(targets), n_jobs(self.n_jobs)
        sample_weight = inputs.weights(sample_weight, len(y))
        data = datasets.prepare(state, loss, X, targets.encode(y), sample_weight, threads)
        by_class = targets.class_weights(self.class_weight, data) if self.class_weight else None
        encoded = _encode_validation(model, *validation) if validation else None
        data, held_out = datasets.split(state, loss, data, by_class, encoded, threads)
        if not incremental:
            if self._stops_early and not held_out:
                strata = targets.strata(data.y)
                data, held_out = draws.hold_out(data, self.validation_fraction, strata)
            _require_weight("training", data)
            _require_weight("validation", held_out)
        return Task(state, targets, loss, data, held_out, draws, threads)

    def _adopt(self, model: Model) -> None:
        network = model.network
        for name in _OPTIONAL_ATTRIBUTES:
            self.__dict__.pop(name, None)
        if model.feature_names is not None:
            self.feature_names_in_ = model.feature_names
        self.n_features_in_, self.n_outputs_ = network.sizes[0], network.sizes[-1]
        self.n_layers_ = len(network.sizes)
        self.out_activation_ = "logistic" if network.output == "sigmoid" else network.output
        self.t_, self._rate_factor, self._model = 0, 1.0, model

    def _outputs(self, X: Any) -> tuple[Any, Array]:
        """The targets, and the network's outputs for them to decode."""
        network, targets, feature_names = self._model or self._fitted_model()
        threads = self.n_jobs
        state, outputs = network.state, None
        if type(X) is np.ndarray and X.ndim == 2 and feature_names is None:
            outputs = state.engine.predict(X, None, threads)  # None unless all is in order
        if outputs is None:
            outputs = network.predict(inputs.features_as_fitted(self, X), None, n_jobs(threads))
        if not state.build.all_within(outputs, 1):
            state.check_finite()
            if (undefined := np.isnan(outputs).any(axis=1)).any():  # which would pass for class 0
                raise ValueError(f"the network overflows at row {undefined.argmax()} of X")
        return targets, outputs

    def _fitted_model(self) -> Model:
        if self._model is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first.")
        return self._model

    @property
    def network_(self) -> MLP:
        """The underlying network itself, not a copy."""
        return self._fitted_model().network

    @property
    def coefs_(self) -> list[Array]:
        """Live views of each layer's weights. Assigning copies into them."""
        return self.network_.weights

    @coefs_.setter
    def coefs_(self, weights: Iterable[ArrayLike]) -> None:
        self.network_.weights[:] = [np.asarray(matrix) for matrix in weights]

    @property
    def intercepts_(self) -> list[Array]:
        """Live views of each layer's biases, like `coefs_`."""
        return self.network_.biases

    @intercepts_.setter
    def intercepts_(self, biases: Iterable[ArrayLike]) -> None:
        self.network_.biases[:] = [np.asarray(vector) for vector in biases]

    def to_sklearn(self) -> Any:
        """Copy the fitted model into scikit-learn's estimator, which then needs no fastmlp.

        Returns:
            An estimator that predicts the same. Settings that scikit-learn lacks, such as
            `dropout` or a Huber loss, are left out, which matters only if it trains on.

        Raises:
            ValueError: If scikit-learn lacks the activation.

        Examples:
            >>> ours = fm.MLPClassifier(solver="lbfgs", random_state=0).fit([[0], [1]], ["a", "b"])
            >>> ours.to_sklearn().predict([[1]]).tolist()
            ['b']
        """
        network, targets, _ = self._fitted_model()
        return to_sklearn(self, network.state.describe(), targets)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _encode_validation(model: Model, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    names, expected = inputs.feature_names(X), model.feature_names
    if names is not None and expected is not None and not np.array_equal(names, expected):
        raise ValueError(f"X_val has the columns {names}, but X has {expected}")
    try:
        y = model.targets.encode(inputs.targets(y))
        return inputs.features(X), y, inputs.weights(sample_weight, len(y))
    except ValueError as error:
        raise ValueError(f"in the validation data, {error}") from None


def _require_weight(part: str, data: Data | None) -> None:
    if data is None or data.weights is None:
        return
    if not (data.weights if data.rows is None else data.weights[data.rows]).any():
        raise ValueError(f"the weights of all {part} rows are zero")
