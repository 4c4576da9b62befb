"""The MLP estimators' parameters: what they may be, and what they mean to the engine."""

import operator
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils._param_validation import Interval, Options, StrOptions

from fastmlp import losses
from fastmlp._checks import settings
from fastmlp._core.description import ACTIVATIONS
from fastmlp._core.records import Rule

REGRESSION_LOSSES = {
    "squared_error": losses.MSE(),
    "poisson": losses.Poisson(),
    "absolute_error": losses.MAE(),
    "huber": losses.Huber(),
    "quantile": losses.Quantile(),
}

_COUNT = Interval(Integral, 1, None, closed="left")
_NONNEGATIVE = Interval(Real, 0, None, closed="left")
_POSITIVE = Interval(Real, 0, None, closed="neither")
_FRACTION = Interval(Real, 0, 1, closed="left")

_CONSTRAINTS: dict[str, list[Any]] = {
    "hidden_layer_sizes": ["array-like", _COUNT],
    "activation": [StrOptions({"logistic", *ACTIVATIONS})],
    "solver": [StrOptions({"adam", "sgd", "lbfgs"})],
    "alpha": [_NONNEGATIVE],
    "batch_size": [StrOptions({"auto"}), _COUNT],
    "learning_rate": [StrOptions({"constant", "invscaling", "adaptive"})],
    "learning_rate_init": [_POSITIVE],
    "power_t": [_NONNEGATIVE],
    "max_iter": [_COUNT],
    "shuffle": ["boolean"],
    "random_state": ["random_state"],
    "tol": [_NONNEGATIVE],
    "verbose": ["verbose"],
    "warm_start": ["boolean"],
    "momentum": [Interval(Real, 0, 1, closed="both")],
    "nesterovs_momentum": ["boolean"],
    "early_stopping": ["boolean"],
    "validation_fraction": [_FRACTION],
    "beta_1": [_FRACTION],
    "beta_2": [_FRACTION],
    "epsilon": [_POSITIVE],
    "n_iter_no_change": [_COUNT, Options(Real, {np.inf})],
    "max_fun": [_COUNT],
    "dropout": [_FRACTION],
    "dtype": [str, type, np.dtype, None],
    "n_jobs": [_COUNT, Interval(Integral, None, -1, closed="right"), None],
}
CLASSIFIER_CONSTRAINTS = _CONSTRAINTS | {"class_weight": [dict, StrOptions({"balanced"}), None]}
REGRESSOR_CONSTRAINTS = _CONSTRAINTS | {
    "loss": [
        StrOptions(set(REGRESSION_LOSSES)),
        *(type(loss) for loss in REGRESSION_LOSSES.values()),
    ]
}

_parameters_of = operator.attrgetter(*_CONSTRAINTS, "loss", "class_weight")


class Settings(NamedTuple):
    """Checked parameters in the engine's terms."""

    hidden_sizes: tuple[int, ...]
    activation: str
    dtype: np.dtype[Any] | None
    rule: Rule
    parameters: tuple[Any, ...]
    """The objects that were checked."""

    def still_describe(self, estimator: Any) -> bool:
        """Whether no parameter has been replaced, which is far quicker to see than to check."""
        return all(map(operator.is_, self.parameters, _parameters_of(estimator)))


def read_settings(estimator: Any) -> Settings:
    estimator._validate_params()
    if estimator.solver == "lbfgs" and estimator.dropout:
        raise ValueError("solver='lbfgs' needs the same loss at every evaluation, so no dropout")
    sizes = estimator.hidden_layer_sizes
    sizes = [sizes] if isinstance(sizes, Integral) else sizes
    return Settings(
        tuple(settings.count("each of hidden_layer_sizes", size) for size in sizes),
        "sigmoid" if estimator.activation == "logistic" else estimator.activation,
        None if estimator.dtype is None else settings.dtype(estimator.dtype),
        _rule(estimator),
        _parameters_of(estimator),
    )


def _rule(estimator: Any) -> Rule:
    if estimator.solver == "adam":
        return Rule("adam", estimator.beta_1, estimator.beta_2, estimator.epsilon, textbook=True)
    method = "nesterov" if estimator.nesterovs_momentum else "momentum"
    return Rule(method, estimator.momentum, textbook=True)
