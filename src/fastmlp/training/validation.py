"""The judge that scores a network on held-out rows."""

from collections.abc import Callable

import numpy as np

from fastmlp._checks import settings
from fastmlp._core.records import Array, Data, Objective
from fastmlp._model.state import State
from fastmlp.training.data import class_count, labels_of, weighted_mean
from fastmlp.training.history import History

Metric = Callable[[Array, Array], float]


def _accuracy(y: Array, predicted: Array, state: State) -> Array:
    if class_count(state):
        return np.asarray(labels_of(y) == labels_of(predicted))
    return np.asarray(((y > 0.5) == (predicted > 0.5)).mean(axis=1))


# Each row's score. Only accuracy is better when higher.
_METRICS: dict[str, Callable[[Array, Array, State], Array]] = {
    "accuracy": _accuracy,
    "mae": lambda y, predicted, _: np.abs(predicted - y).mean(axis=1),
    "mse": lambda y, predicted, _: np.square(predicted - y).mean(axis=1),
}


def predict_rows(
    state: State, data: Data, threads: int | None
) -> tuple[Array, Array, Array | None]:
    """The targets, the predictions and the weights of the rows in use."""
    predicted = state.engine.predict(data.X, None, threads, data.rows)
    assert predicted is not None  # X has been checked
    rows = slice(None) if data.rows is None else data.rows
    return data.y[rows], predicted, None if data.weights is None else data.weights[rows]


class Validator:
    def __init__(
        self,
        state: State,
        data: Data,
        objective: Objective,
        metric: str | Metric = "loss",
        threads: int | None = None,
    ) -> None:
        if not callable(metric):
            settings.choice("metric", metric, ["loss", *_METRICS])
        if metric == "accuracy" and state.output not in ("sigmoid", "softmax"):
            raise ValueError("metric='accuracy' needs a sigmoid or softmax output")
        if metric in ("mae", "mse") and state.output == "softmax" and data.y.shape[1] == 1:
            raise ValueError(f"metric={metric!r} does not apply to class labels")
        self.state, self.data, self.metric, self.threads = state, data, metric, threads
        self.objective = weighted_mean(objective, data)

    def __call__(self, history: History) -> float:
        loss = self.state.engine.measure(self.data, self.objective, None, None, self.threads)
        history.validation_loss.append(loss)
        if self.metric == "loss":
            return loss
        score = self._score()
        history.validation_metric.append(score)
        return -score if self.metric == "accuracy" else score

    def _score(self) -> float:
        y, predicted, weights = predict_rows(self.state, self.data, self.threads)
        if callable(self.metric):
            y, predicted = (part[:, 0] if part.shape[1] == 1 else part for part in (y, predicted))
            return float(self.metric(y, predicted))
        scores = _METRICS[self.metric](y, predicted.astype(np.float64), self.state)
        return float(np.average(scores, weights=weights))
