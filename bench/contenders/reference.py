"""`fastmlp.reference`: plain NumPy."""

from functools import partial

import numpy as np

from bench.contenders import repeatable
from bench.problems import Problem
from bench.worker import Trial
from fastmlp import reference


def train(problem: Problem) -> Trial:
    (weights, biases), (X, y) = problem.parameters(), problem.data()
    epoch = partial(
        reference.fit,
        weights,
        biases,
        problem.activations,
        X,
        y,
        epochs=1,
        batch_size=problem.batch_size,
        optimizer=reference.Adam(lr=problem.learning_rate),
        loss=problem.loss,
        quantiles=problem.quantiles if problem.loss == "quantile" else None,
    )
    epoch()
    return Trial(partial(epoch, rng=np.random.default_rng(0)), problem.progress(X, weights, biases))


def predict(problem: Problem) -> Trial:
    network = (*problem.parameters(), problem.activations)
    return repeatable(partial(reference.predict, *network, problem.inputs()))
