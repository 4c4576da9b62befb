"""Networks and seeded data, described briefly enough for each worker to rebuild its own copy."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy.sparse

from examples import fashion_mnist
from fastmlp import reference
from fastmlp.reference import Array

ACTIVATIONS = [
    *["identity", "relu", "sigmoid", "tanh", "leaky_relu", "elu", "selu"],
    *["gelu", "silu", "mish", "softplus", "sin", "exp"],
]
LOSSES = ["mse", "mae", "huber", "quantile", "poisson", "binary_cross_entropy", "cross_entropy"]
OUTPUT_FOR_LOSS = {"cross_entropy": "softmax", "binary_cross_entropy": "sigmoid", "poisson": "exp"}
PROBE_ROWS = 64


@dataclass(frozen=True)
class Problem:
    """A network and ``rows`` of data, to predict at once or to train on in batches with Adam."""

    sizes: tuple[int, ...]
    activation: str
    loss: str
    batch_size: int
    rows: int = 1
    dtype: str = "float32"
    dropout: float = 0.0

    def __str__(self) -> str:
        return f"{'-'.join(map(str, self.sizes))} {self.activation} {self.loss} {self.dtype}"

    @property
    def output(self) -> str:
        return OUTPUT_FOR_LOSS.get(self.loss, "identity")

    @property
    def activations(self) -> list[str]:
        return [*[self.activation] * (len(self.sizes) - 2), self.output]

    @property
    def quantiles(self) -> list[float]:
        outputs = self.sizes[-1]
        return [(i + 0.5) / outputs for i in range(outputs)]

    @property
    def learning_rate(self) -> float:
        # Time does not depend on the rate, and a low one keeps wide exp layers from diverging.
        return min(1e-3, 0.05 / max(self.sizes))

    @property
    def steps(self) -> int:
        return math.ceil(self.rows / self.batch_size)

    @property
    def prediction_flops(self) -> int:
        """Operations per row in the matrix products."""
        return 2 * sum(inputs * outputs for inputs, outputs in itertools.pairwise(self.sizes))

    @property
    def training_flops(self) -> int:
        """Operations per row: three products a layer, less the first layer's input gradient."""
        return 3 * self.prediction_flops - 2 * self.sizes[0] * self.sizes[1]

    def with_rows(self, rows: int) -> Self:
        return replace(self, rows=rows)

    def with_short_epoch(
        self, flops: float = 4e9, fewest_steps: int = 8, most_steps: int = 256
    ) -> Self:
        """Take enough whole batches to dwarf the cost of a call, yet fit in a short turn."""
        steps = int(flops / (self.training_flops * self.batch_size))
        return self.with_rows(self.batch_size * min(max(steps, fewest_steps), most_steps))

    def parameters(self) -> tuple[list[Array], list[Array]]:
        """Return a fresh copy of the weights and biases that every contender starts from."""
        rng = np.random.default_rng(0)
        gain = 0.25 if self.activation == "exp" else 1.0
        weights = [
            rng.standard_normal((inputs, outputs), self.dtype) * (gain / math.sqrt(inputs))
            for inputs, outputs in itertools.pairwise(self.sizes)
        ]
        return weights, [0.1 * rng.standard_normal(size, self.dtype) for size in self.sizes[1:]]

    def inputs(self) -> Any:
        return np.random.default_rng(1).standard_normal((self.rows, self.sizes[0]), self.dtype)

    def data(self) -> tuple[Any, Array]:
        """Return the inputs, and targets that can be learned from them."""
        X, outputs = self.inputs(), self.sizes[-1]
        signal = X[:, np.arange(outputs) % self.sizes[0]]
        match self.loss:
            case "cross_entropy":
                ranks = signal[:, 0].argsort().argsort()
                return X, ranks * outputs // self.rows
            case "binary_cross_entropy":
                signal = signal > 0
            case "poisson":
                signal = np.floor(2 * np.abs(signal))
            case "quantile":
                signal = signal[:, :1]
        return X, np.ascontiguousarray(signal, dtype=self.dtype)

    def jacobians(self) -> Array:
        shape = self.rows, self.sizes[-1], self.sizes[0]
        return np.random.default_rng(2).standard_normal(shape, self.dtype)

    def progress(self, X: Any, weights: Sequence[Any], biases: Sequence[Any]) -> Array:
        """Return how training has moved a few predictions: a fingerprint of the work done."""
        probe = X[:PROBE_ROWS].toarray() if scipy.sparse.issparse(X) else X[:PROBE_ROWS]

        def predict(weights: Sequence[Any], biases: Sequence[Any]) -> Array:
            exact = [np.asarray(W, np.float64) for W in weights]
            return reference.predict(exact, list(map(np.asarray, biases)), self.activations, probe)

        return predict(weights, biases) - predict(*self.parameters())


@dataclass(frozen=True)
class SparseProblem(Problem):
    density: float = 0.005

    def data(self) -> tuple[Any, Array]:
        rng = np.random.default_rng(1)
        shape = (self.rows, self.sizes[0])
        X = scipy.sparse.random_array(shape, density=self.density, dtype=self.dtype, rng=rng)
        return X.tocsr(), np.arange(self.rows) % self.sizes[-1]


@dataclass(frozen=True)
class FashionProblem(Problem):
    folder: Path = fashion_mnist.DEBIAN_FOLDER

    @property
    def learning_rate(self) -> float:
        return fashion_mnist.LEARNING_RATE

    def data(self) -> tuple[Any, Array]:
        X, y = fashion_mnist.load(self.folder, "train")
        return X[: self.rows], y[: self.rows].astype(np.intp)


WORKLOADS = {
    "tiny": Problem((8, 32, 32, 1), "tanh", "mse", batch_size=32),
    "small": Problem((54, 100, 7), "relu", "cross_entropy", batch_size=200),
    "deep": Problem((64, 256, 256, 256, 1), "relu", "mse", batch_size=256),
    "image": Problem((784, 256, 128, 10), "relu", "cross_entropy", batch_size=128),
    "wide": Problem((1024, 1024, 1024, 10), "relu", "cross_entropy", batch_size=512),
}
