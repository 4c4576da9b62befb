"""scikit-learn's MLP estimators, started from the common weights."""

import warnings
from functools import partial
from types import ModuleType
from typing import Any

from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning

from bench.contenders import repeatable
from bench.problems import Problem
from bench.worker import Trial
from fastmlp.reference import Array

warnings.simplefilter("ignore", ConvergenceWarning)


def estimator_for(problem: Problem, library: ModuleType = neural_network, **settings: Any) -> Any:
    kind = library.MLPClassifier if problem.loss == "cross_entropy" else library.MLPRegressor
    return kind(
        hidden_layer_sizes=problem.sizes[1:-1],
        activation=problem.activation,
        batch_size=problem.batch_size,
        learning_rate_init=problem.learning_rate,
        random_state=0,
        **settings,
    )


def data_for(problem: Problem) -> tuple[Any, Array]:
    X, y = problem.data()
    return X, y.squeeze()


def predictions(estimator: Any) -> Any:
    """Return the method that gives the network's output."""
    return getattr(estimator, "predict_proba", estimator.predict)


def _at_the_start(problem: Problem) -> Any:
    estimator = estimator_for(problem, alpha=0, max_iter=1, shuffle=False, warm_start=True)
    # Only a fit can teach the estimator its shape and its classes.
    estimator.fit(*data_for(problem.with_rows(problem.batch_size)))
    estimator.coefs_, estimator.intercepts_ = problem.parameters()
    return estimator


def train(problem: Problem) -> Trial:
    X, y = data_for(problem)
    estimator = _at_the_start(problem).fit(X, y)
    progress = problem.progress(X, estimator.coefs_, estimator.intercepts_)
    # Unlike fit, partial_fit keeps the optimizer from one epoch to the next.
    return Trial(partial(estimator.set_params(shuffle=True).partial_fit, X, y), progress)


def predict(problem: Problem) -> Trial:
    return repeatable(partial(predictions(_at_the_start(problem)), problem.inputs()))
