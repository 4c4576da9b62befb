"""What happens between epochs: validation, early stopping, callbacks and the progress bar."""

import math
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from fastmlp import _data, _settings
from fastmlp._core.records import Array, Data, Objective
from fastmlp._progress import Progress
from fastmlp._state import State
from fastmlp.history import History

Metric = Callable[[Array, Array], float]


def _accuracy(y: Array, predicted: Array, state: State) -> Array:
    if _data.class_count(state):
        return np.asarray(_data.labels_of(y) == _data.labels_of(predicted))
    return np.asarray(((y > 0.5) == (predicted > 0.5)).mean(axis=1))


# Each row's score. Only accuracy is better when higher.
_METRICS: dict[str, Callable[[Array, Array, State], Array]] = {
    "accuracy": _accuracy,
    "mae": lambda y, predicted, _: np.abs(predicted - y).mean(axis=1),
    "mse": lambda y, predicted, _: np.square(predicted - y).mean(axis=1),
}


class Validator:
    """Scores the network on held-out data, and keeps its best parameters."""

    def __init__(
        self,
        state: State,
        data: Data,
        objective: Objective,
        metric: str | Metric = "loss",
        patience: int | None = None,
        threads: int | None = None,
    ) -> None:
        if not callable(metric):
            _settings.choice("metric", metric, ["loss", *_METRICS])
        output = state.activations[-1]
        if metric == "accuracy" and output not in ("sigmoid", "softmax"):
            raise ValueError("metric='accuracy' needs a sigmoid or softmax output")
        if metric in ("mae", "mse") and output == "softmax" and data.y.shape[1] == 1:
            raise ValueError(f"metric={metric!r} does not apply to class labels")
        self.state, self.data, self.metric, self.threads = state, data, metric, threads
        self.objective = _data.weighted_mean(objective, data)
        self.patience = math.inf if patience is None else _settings.count("patience", patience)
        self.best_cost = math.inf
        self.best_parameters: Array | None = None

    def judge(self, history: History) -> bool:
        """Add the present scores to the history, and return whether patience has run out."""
        engine = self.state.engine
        cost = engine.measure(self.data, self.objective, None, None, self.threads)
        history.validation_loss.append(cost)
        if self.metric != "loss":
            score = self._score()
            history.validation_metric.append(score)
            cost = -score if self.metric == "accuracy" else score
        epoch = len(history.validation_loss) - 1
        if cost < self.best_cost:
            self.best_cost, self.best_parameters = cost, engine.parameters.copy()
            history.best_epoch = epoch
        return epoch - (-1 if history.best_epoch is None else history.best_epoch) >= self.patience

    def _score(self) -> float:
        X, y, weights, rows = self.data
        predicted = self.state.engine.predict(X, None, self.threads, rows)
        assert predicted is not None  # X has been checked
        if rows is not None:
            y, weights = y[rows], None if weights is None else weights[rows]
        if callable(self.metric):
            y, predicted = (part[:, 0] if part.shape[1] == 1 else part for part in (y, predicted))
            return float(self.metric(y, predicted))
        scores = _METRICS[self.metric](y, predicted.astype(np.float64), self.state)
        return float(np.average(scores, weights=weights))

    def restore_best(self) -> None:
        if self.best_parameters is not None:
            self.state.engine.parameters[:] = self.best_parameters


class Monitor:
    """Follows a run. However the run ends, leaving the monitor restores the best parameters."""

    def __init__(
        self,
        epochs: int,
        validator: Validator | None = None,
        callbacks: Sequence[Callable[[History], object]] = (),
        progress: bool | None = None,
    ) -> None:
        self.validator, self.callbacks = validator, callbacks
        self.history = History()
        self.progress = Progress(epochs, progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.validator:
            self.validator.restore_best()
        self.progress.close()

    def end_epoch(self, loss: float) -> bool:
        """Record an epoch, and return whether to stop."""
        history = self.history
        history.loss.append(loss)
        if self.validator:
            stop = self.validator.judge(history)
            self.progress.advance(loss=loss, validation=history.validation_loss[-1])
        else:
            stop = False
            self.progress.advance(loss=loss)
        for callback in self.callbacks:
            answer = callback(history)
            stop |= answer is True or answer is np.True_
        return stop
