"""The kinds of target: how each becomes the engine's y, and how outputs become predictions."""

import abc
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import is_multilabel, unique_labels

from fastmlp import losses
from fastmlp._checks.labels import class_weights, complete, positions
from fastmlp._core.records import Array, Data


class Targets(abc.ABC):
    outputs: int
    """How many the network has."""

    @abc.abstractmethod
    def encode(self, y: Array) -> Array: ...

    @abc.abstractmethod
    def decode(self, outputs: Array) -> Any: ...

    @abc.abstractmethod
    def score(self, encoded: Array, outputs: Array, weights: Array | None) -> float:
        """What the estimator's `score` would give, without its checks."""

    def strata(self, encoded: Array) -> Array | None:
        """The groups that a validation split must keep in proportion, if any."""
        return None


class Values(Targets):
    """Numbers to predict."""

    def __init__(self, outputs: int) -> None:
        self.outputs = outputs

    def encode(self, y: Array) -> Array:
        return y[:, None] if y.ndim == 1 else y

    def decode(self, outputs: Array) -> Array:
        return outputs.ravel() if self.outputs == 1 else outputs

    def score(self, encoded: Array, outputs: Array, weights: Array | None) -> float:
        y = encoded.astype(np.float64)
        with np.errstate(all="ignore"):
            error = np.average((y - outputs) ** 2, 0, weights)
            variance = np.average((y - np.average(y, 0, weights)) ** 2, 0, weights)
            return float(np.where(variance, 1 - error / variance, error == 0).mean())


class Labels(Targets):
    """Targets of a classifier, by default with one output for each class."""

    loss: losses.Loss = losses.BinaryCrossEntropy()

    def __init__(self, classes: Array) -> None:
        self.classes, self.outputs = classes, len(classes)

    def probabilities(self, outputs: Array) -> Array:
        return outputs

    def class_weights(self, given: Any, data: Data) -> Array:
        raise ValueError("class_weight needs one label for each row; use sample_weight instead")


class Multilabel(Labels):
    """Any number of classes for each row, as a matrix of indicators."""

    def __init__(self, classes: Array, is_sparse: bool) -> None:
        super().__init__(classes)
        self.is_sparse = is_sparse

    def encode(self, y: Array) -> Array:
        if y.shape[1:] != (self.outputs,) or not is_multilabel(complete(y)):
            raise ValueError(
                f"y has shape {y.shape}, and should be a matrix of 0 and 1 with {self.outputs} "
                "columns: each output can have two classes only"
            )
        return np.asarray(y != 0)

    def decode(self, outputs: Array) -> Any:
        indicators = (outputs > 0.5).astype(int)
        return sparse.csr_matrix(indicators) if self.is_sparse else indicators

    def score(self, encoded: Array, outputs: Array, weights: Array | None) -> float:
        return float(np.average(((outputs > 0.5) == encoded).all(axis=1), weights=weights))


class Multiclass(Labels):
    """One class for each row, encoded as its place in `classes`."""

    loss: losses.Loss = losses.CrossEntropy()

    def indices(self, outputs: Array) -> Array:
        return np.asarray(outputs.argmax(1))

    def encode(self, y: Array) -> Array:
        if y.ndim != 1:
            raise ValueError(f"y has shape {y.shape}, but should have one label for each row")
        return positions(y, self.classes)[:, None]

    def decode(self, outputs: Array) -> Array:
        return self.classes[self.indices(outputs)]

    def score(self, encoded: Array, outputs: Array, weights: Array | None) -> float:
        return float(np.average(self.indices(outputs) == encoded[:, 0], weights=weights))

    def class_weights(self, given: Any, data: Data) -> Array:
        weights = class_weights(given, self.classes, data.y[:, 0], data.weights)
        return np.resize(weights, max(len(weights), 2))  # the network of one class has two


class Binary(Multiclass):
    """Two classes share one output: the probability of the second."""

    loss = losses.BinaryCrossEntropy()

    def __init__(self, classes: Array) -> None:
        self.classes, self.outputs = classes, 1

    def indices(self, outputs: Array) -> Array:
        return (outputs.ravel() > 0.5).astype(np.intp)

    def probabilities(self, outputs: Array) -> Array:
        return np.concatenate((1.0 - outputs, outputs), 1)

    def strata(self, encoded: Array) -> Array:
        return np.asarray(self.classes[encoded[:, 0]])


class OneClass(Binary):
    """The only class is certain, whatever the network says."""

    def indices(self, outputs: Array) -> Array:
        return np.zeros(len(outputs), np.intp)

    def probabilities(self, outputs: Array) -> Array:
        return np.ones_like(outputs)


def labels_for(y: Array, classes: Any, is_sparse: bool) -> Labels:
    """The kind of labels that y holds, with its own classes unless some are declared."""
    if y.ndim == 2:
        declared = np.arange(y.shape[1]) if classes is None else distinct(classes)
        return Multilabel(declared, is_sparse)
    found = distinct(y if classes is None else classes)
    return {1: OneClass, 2: Binary}.get(len(found), Multiclass)(found)


def distinct(labels: Any) -> Array:
    """The sorted classes. Fractions, and text mixed with numbers, are refused."""
    labels = np.asarray(labels)
    if labels.ndim == 1 and labels.dtype.kind in "iubU":
        return np.unique(labels)
    return np.asarray(unique_labels(complete(labels)))
