"""fastmlp through its public interface, with default settings and every input check on."""

from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import scipy.linalg

import fastmlp as fm
from bench.contenders import repeatable
from bench.problems import Problem
from bench.worker import Trial
from fastmlp._core import builds


def network(problem: Problem) -> fm.MLP:
    weights, biases = problem.parameters()
    return fm.MLP.from_weights(
        weights, biases, activation=problem.activation, output=problem.output
    )


def _settings(problem: Problem) -> dict[str, Any]:
    loss = fm.Quantile(problem.quantiles) if problem.loss == "quantile" else problem.loss
    return {"optimizer": fm.Adam(lr=problem.learning_rate), "loss": loss}


def train(problem: Problem, threads: int | None = None) -> Trial:
    net, (X, y) = network(problem), problem.data()
    epoch = partial(
        net.fit,
        X,
        y,
        epochs=1,
        batch_size=problem.batch_size,
        dropout=problem.dropout,
        threads=threads,
        **_settings(problem),
    )
    epoch(shuffle=False)
    return Trial(epoch, problem.progress(X, net.weights, net.biases))


def multiply(problem: Problem, way: str) -> Trial:
    """One whole product: by the loops alone, by BLAS alone, or as the engine likes."""
    X, ((W,), _) = problem.inputs(), problem.parameters()
    if way == "BLAS":
        gemm = scipy.linalg.get_blas_funcs("gemm", [W])
        return repeatable(lambda: gemm(1, W.T, X.T).T)
    speed = "slower" if way == "loops" else builds.blas_speed(W.dtype)
    with mock.patch.object(builds, "blas_speed", return_value=speed):
        net = fm.MLP.from_weights([W], [np.zeros_like(W[0])])
    return repeatable(partial(net.predict, X))


def step(problem: Problem) -> Trial:
    net, (X, y) = network(problem), problem.data()
    update = partial(net.step, X, y, **_settings(problem))
    update()
    return Trial(update, problem.progress(X, net.weights, net.biases))


def predict(problem: Problem) -> Trial:
    return repeatable(partial(network(problem).predict, problem.inputs()))


def predict_row(problem: Problem, through_call: bool, shape: tuple[int, ...], dtype: str) -> Trial:
    net, row = network(problem), problem.inputs().reshape(shape).astype(dtype)
    return repeatable(partial(net if through_call else net.predict, row))


def jacobian(problem: Problem) -> Trial:
    return repeatable(partial(network(problem).jacobian, problem.inputs()))


def hessian(problem: Problem) -> Trial:
    return repeatable(partial(network(problem).hessian, problem.inputs()))


def derivative_gradient(problem: Problem) -> Trial:
    net, (X, y) = network(problem), problem.data()
    call = partial(net.loss_and_gradients, X, y, jacobians=problem.jacobians())
    return Trial(call, call()[1][0])


def bfgs(problem: Problem, iterations: int) -> Trial:
    """From the same start each time. The answer is what has been learned."""
    X, y = problem.data()

    def fit() -> fm.MLP:
        net = network(problem)
        net.fit(X, y, optimizer=fm.BFGS(), epochs=iterations)
        return net

    return Trial(fit, fit().predict(X))
