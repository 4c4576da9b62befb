"""Fits of a simulator's runs. Each answers with its error on new runs, and is not timed again."""

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import fastmlp as fm
from bench.surrogates.simulators import Array, Simulator, relative_error
from bench.worker import Trial

_TEST_ROWS = 5000


def _answer(simulator: Simulator, predict: Callable[[Array], Any], started: float) -> Trial:
    seconds = time.perf_counter() - started
    X, y = simulator.sample(_TEST_ROWS, seed=1)
    return Trial(lambda: None, (relative_error(np.asarray(predict(X)), y), seconds))


class _Standard:
    """The runs as the peers get them, with every column standardised."""

    def __init__(self, simulator: Simulator, rows: int) -> None:
        self.simulator, (self.raw_X, self.raw_y) = simulator, simulator.sample(rows, seed=0)
        self.X = self._inputs(self.raw_X)
        self.y = (self.raw_y - self.raw_y.mean(axis=0)) / self.raw_y.std(axis=0)

    def _inputs(self, X: Array) -> Array:
        return (X - self.raw_X.mean(axis=0)) / self.raw_X.std(axis=0)

    def answer(self, predict: Callable[[Array], Any], started: float) -> Trial:
        def in_raw_units(X: Array) -> Array:
            standard = np.reshape(predict(self._inputs(X)), (len(X), -1))
            return standard * self.raw_y.std(axis=0) + self.raw_y.mean(axis=0)

        return _answer(self.simulator, in_raw_units, started)


def ours(simulator: Simulator, rows: int, seconds: float | None, derivatives: bool) -> Trial:
    X, y = simulator.sample(rows, seed=0)
    model = fm.Surrogate(time_limit=seconds, seed=0, progress=False)
    jacobians = simulator.jacobians(X) if derivatives else None
    started = time.perf_counter()
    return _answer(simulator, model.fit(X, y, jacobians), started)


def in_jax(simulator: Simulator, rows: int, seconds: float, optimizer: str, rate: float) -> Trial:
    from bench.contenders import jax_surrogate

    runs = _Standard(simulator, rows)
    run = jax_surrogate.Run(runs.X, runs.y, optimizer)
    started = time.perf_counter()
    run.train(seconds, rate)
    return runs.answer(run.predict, started)


def gaussian_process(simulator: Simulator, rows: int) -> Trial:
    """With a length scale for each input."""
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

    runs, started = _Standard(simulator, rows), time.perf_counter()
    kernel = ConstantKernel() * RBF(np.ones(runs.X.shape[1])) + WhiteKernel(1e-4, (1e-10, 1))
    model = GaussianProcessRegressor(kernel, n_restarts_optimizer=1, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        return runs.answer(model.fit(runs.X, runs.y).predict, started)


def jenn(simulator: Simulator, rows: int) -> Trial:
    """Given the derivatives."""
    from jenn import NeuralNet

    runs, started = _Standard(simulator, rows), time.perf_counter()
    slopes = simulator.jacobians(runs.raw_X) * runs.raw_X.std(0) / runs.raw_y.std(0)[:, None]
    model = NeuralNet([runs.X.shape[1], 20, 20, runs.y.shape[1]])
    slopes = slopes.transpose(1, 2, 0)
    model.fit(runs.X.T, runs.y.T, slopes, alpha=0.01, max_iter=6000, random_state=0)
    return runs.answer(lambda X: model.predict(X.T).T, started)


def soap_steps(library: str, steps: int) -> Trial:
    """So many steps of SOAP on the peers' network. The answer is only that it learns."""
    from bench.surrogates.simulators import SUITE

    runs = _Standard(SUITE[0], 256 * steps)
    X, y = runs.X.astype(np.float32), runs.y.astype(np.float32)
    if library == "JAX":
        from bench.contenders import jax_surrogate

        run = jax_surrogate.Run(X, y, "SOAP")
        predict, call = run.predict, lambda: run.advance(np.full(steps, 3e-3, np.float32))
    else:
        net = fm.MLP([X.shape[1], 64, 64, 64, 1], "silu", seed=0)
        predict, call = net, lambda: net.fit(X, y, epochs=1, batch_size=256, optimizer=fm.SOAP())
    call()
    return Trial(call, predict(X[:256]))
