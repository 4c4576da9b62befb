"""Replacements for scikit-learn's `MLPClassifier` and `MLPRegressor`."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.sparse import issparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from fastmlp._core.records import Array
from fastmlp.estimators.mlp._base import BaseMLP, Model
from fastmlp.estimators.mlp._settings import (
    CLASSIFIER_CONSTRAINTS,
    REGRESSION_LOSSES,
    REGRESSOR_CONSTRAINTS,
)
from fastmlp.estimators.mlp._targets import Labels, Values, distinct, labels_for
from fastmlp.losses import Loss

__all__ = ["MLPClassifier", "MLPRegressor"]


class MLPClassifier(ClassifierMixin, BaseMLP):  # type: ignore[misc]
    """A multilayer perceptron for binary, multiclass and multilabel targets.

    The parameters up to `max_fun` are scikit-learn's, with the same meanings and defaults.
    The manual lists every difference.

    Args:
        hidden_layer_sizes: The units in each hidden layer.
        activation: relu, logistic, tanh, identity, or any other that `MLP` takes.
        solver: adam, sgd or lbfgs.
        alpha: The strength of the L2 penalty on the weights, divided by each batch's size.
        batch_size: Rows for each update; "auto" is 200.
        learning_rate: For sgd: constant; invscaling, which divides the rate by the rows seen to
            the `power_t`; or adaptive, which divides it by 5 whenever progress stalls.
        learning_rate_init: The rate, or the first one.
        max_iter: The most epochs, or iterations of lbfgs.
        shuffle: Whether each epoch takes the rows in a new order.
        random_state: Fixes the first weights, the validation split, the shuffling and the dropout.
        tol: Progress has stalled after more than `n_iter_no_change` epochs that gain less than
            this. For lbfgs, the gradient at which to stop.
        verbose: Whether to print each epoch's loss.
        warm_start: Whether `fit` goes on from the present weights.
        momentum: For sgd, in Nesterov's form if `nesterovs_momentum`.
        early_stopping: Whether to judge progress by the score on `validation_fraction` of the
            rows, and end with the best weights.
        beta_1: For adam, as are `beta_2` and `epsilon`.
        max_fun: The most evaluations of the loss by lbfgs.
        dropout: The share of hidden units that each training row goes without.
        dtype: float32 or float64. By default float32 if X is, and otherwise float64.
        n_jobs: The most threads. By default all usable cores, when that pays.
        class_weight: "balanced", or a dict from label to weight.

    Attributes:
        network_: The underlying `MLP`.
        coefs_: With `intercepts_`, live views of its parameters.
        classes_: The labels, in the order of `predict_proba`'s columns.
        loss_curve_: Each epoch's loss. `loss_` is the last, and `best_loss_` the least.
        validation_scores_: Each epoch's score under early stopping, with `best_validation_score_`.
        n_iter_: The epochs or iterations of the last call. `t_` counts all rows seen.

    Examples:
        >>> model = fm.MLPClassifier(solver="lbfgs", random_state=0)
        >>> model = model.fit([[0, 0], [0, 1], [1, 0], [1, 1]], ["no", "yes", "yes", "no"])
        >>> model.score([[0, 1], [1, 1]], ["yes", "no"])
        1.0
    """

    _parameter_constraints = CLASSIFIER_CONSTRAINTS
    loss = "log_loss"

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = None,
        tol: float = 0.0001,
        verbose: bool | int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        dropout: float = 0.0,
        dtype: DTypeLike | None = None,
        n_jobs: int | None = None,
        class_weight: dict[Any, float] | str | None = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.solver = solver
        self.alpha = alpha
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.learning_rate_init = learning_rate_init
        self.power_t = power_t
        self.max_iter = max_iter
        self.shuffle = shuffle
        self.random_state = random_state
        self.tol = tol
        self.verbose = verbose
        self.warm_start = warm_start
        self.momentum = momentum
        self.nesterovs_momentum = nesterovs_momentum
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon
        self.n_iter_no_change = n_iter_no_change
        self.max_fun = max_fun
        self.dropout = dropout
        self.dtype = dtype
        self.n_jobs = n_jobs
        self.class_weight = class_weight

    @available_if(lambda self: self.solver != "lbfgs")  # type: ignore[untyped-decorator]
    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Train for one epoch on these rows alone.

        Args:
            X: Rows of features, dense or sparse.
            y: Their labels.
            sample_weight: A weight for each row.
            classes: All the labels that will ever come. The first call needs them.

        Returns:
            The estimator.

        Examples:
            >>> fm.MLPClassifier().partial_fit([[0.5, 1]], ["yes"], classes=["no", "yes"]).t_
            1
        """
        return self._train(X, y, sample_weight, True, classes)

    def predict(self, X: Any) -> Any:
        """The likeliest class of each row of `X`, or for multilabel targets its indicators.

        Examples:
            >>> model = fm.MLPClassifier(solver="lbfgs", random_state=0)
            >>> model = model.fit([[0, 0], [0, 1], [1, 0], [1, 1]], ["no", "yes", "yes", "no"])
            >>> model.predict([[0, 1]]).tolist()
            ['yes']
        """
        labels, outputs = self._outputs(X)
        return labels.decode(outputs)

    def predict_proba(self, X: Any) -> Array:
        """The probabilities for `X`, with one column for each of `classes_`.

        Examples:
            >>> model = fm.MLPClassifier(solver="lbfgs", random_state=0)
            >>> model = model.fit([[0, 0], [0, 1], [1, 0], [1, 1]], ["no", "yes", "yes", "no"])
            >>> model.predict_proba([[0, 1]]).round(1).tolist()
            [[0.0, 1.0]]
        """
        labels, outputs = self._outputs(X)
        probabilities: Array = labels.probabilities(outputs)
        return probabilities

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithms of `predict_proba` for `X`.

        Examples:
            >>> model = fm.MLPClassifier(solver="lbfgs", random_state=0)
            >>> model = model.fit([[0, 0], [0, 1], [1, 0], [1, 1]], ["no", "yes", "yes", "no"])
            >>> model.predict_log_proba([[0, 1]]).shape
            (1, 2)
        """
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))

    def _learn_targets(self, y: Array, given: Any, classes: Any, incremental: bool) -> Labels:
        if incremental and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        return labels_for(y, classes, issparse(given))

    def _loss_for(self, targets: Labels) -> Loss:
        return targets.loss

    def _check_targets(self, targets: Labels, y: Array, classes: Any, incremental: bool) -> None:
        if not incremental and y.ndim == 1:
            classes = y
        known = targets.classes
        if classes is None or np.array_equal(classes, known):
            return
        if not np.array_equal(found := distinct(classes), known):
            call = "partial_fit" if incremental else "warm_start"
            raise ValueError(f"{call} needs the same classes as before, {known}, not {found}")

    def _adopt(self, model: Model) -> None:
        self.classes_ = model.targets.classes
        super()._adopt(model)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class MLPRegressor(RegressorMixin, BaseMLP):  # type: ignore[misc]
    """A multilayer perceptron for one or more numeric targets.

    It has the parameters and attributes of `MLPClassifier`, without those about classes.

    Args:
        loss: squared_error, poisson, absolute_error, huber or quantile (the median); or an object
            such as `Huber(delta=2)` or `Quantile([0.05, 0.95])`.

    Examples:
        >>> model = fm.MLPRegressor(solver="lbfgs", random_state=0).fit([[0], [1]], [2, 5])
        >>> model.network_.sizes
        (1, 100, 1)
    """

    _parameter_constraints = REGRESSOR_CONSTRAINTS
    class_weight = None

    def __init__(
        self,
        loss: str | Loss = "squared_error",
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = None,
        tol: float = 0.0001,
        verbose: bool | int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        dropout: float = 0.0,
        dtype: DTypeLike | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.loss = loss
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.solver = solver
        self.alpha = alpha
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.learning_rate_init = learning_rate_init
        self.power_t = power_t
        self.max_iter = max_iter
        self.shuffle = shuffle
        self.random_state = random_state
        self.tol = tol
        self.verbose = verbose
        self.warm_start = warm_start
        self.momentum = momentum
        self.nesterovs_momentum = nesterovs_momentum
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon
        self.n_iter_no_change = n_iter_no_change
        self.max_fun = max_fun
        self.dropout = dropout
        self.dtype = dtype
        self.n_jobs = n_jobs

    def partial_fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train for one epoch on these rows, or with lbfgs until it stops.

        Args:
            X: Rows of features, dense or sparse.
            y: Their targets.
            sample_weight: A weight for each row.

        Returns:
            The estimator.

        Examples:
            >>> fm.MLPRegressor().partial_fit([[0.5, 1]], [3.0]).t_
            1
        """
        return self._train(X, y, sample_weight, True)

    def predict(self, X: Any) -> Array:
        """Predictions for `X`, of shape (rows,), or (rows, outputs) for several.

        Examples:
            >>> model = fm.MLPRegressor(solver="lbfgs", random_state=0).fit([[0], [1]], [2, 5])
            >>> model.predict([[0], [1]]).round().tolist()
            [2.0, 5.0]
        """
        values, outputs = self._outputs(X)
        predictions: Array = values.decode(outputs)
        return predictions

    def _learn_targets(self, y: Array, given: Any, classes: Any, incremental: bool) -> Values:
        if y.ndim == 2:
            return Values(y.shape[1])
        return Values(np.size(getattr(self.loss, "quantiles", 0.5)))

    def _loss_for(self, targets: Values) -> Loss:
        return REGRESSION_LOSSES[self.loss] if isinstance(self.loss, str) else self.loss
