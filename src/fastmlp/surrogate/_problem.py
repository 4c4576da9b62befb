"""A simulator's runs as a network should see them, and a network as the user should."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import linalg
from scipy.linalg.blas import dgemm

from fastmlp._checks import arrays
from fastmlp._core.description import Description, chain, dense
from fastmlp._core.records import Array, Data, Objective
from fastmlp._model.state import State

from ._logarithms import choose_units
from ._units import Units

FLOAT64 = np.dtype(np.float64)
FEWEST_RUNS = 5
# More outputs than this are learned as their leading principal components.
_MOST_PLAIN_OUTPUTS, _MOST_COMPONENTS = 32, 128
_LOST_VARIANCE = 1e-11
_SAMPLE_SIZE = 2_000_000  # numbers, from which the units and the components are chosen
_CHUNK_SIZE = 1 << 18


class Runs(NamedTuple):
    """Checked, in raw units, and without those of no weight."""

    X: Array
    y: Array
    jacobians: Array | None
    weights: Array | None
    is_flat: bool
    """Whether y was a vector."""

    @classmethod
    def read(cls, X: Any, y: Any, jacobians: Any, weights: Any) -> Self:
        X, y = arrays.as_numbers("X", X), arrays.as_numbers("y", y)
        if X.ndim != 2 or not X.shape[1]:
            raise ValueError(
                f"X has shape {X.shape}, but should have (runs, inputs); for one input, use "
                "X.reshape(-1, 1)"
            )
        if y.ndim not in (1, 2) or 0 in y.shape[1:]:
            raise ValueError(f"y has shape {y.shape}, but should have (runs,) or (runs, outputs)")
        if len(y) != len(X):
            raise ValueError(f"X has {len(X)} rows, but y has {len(y)}")
        is_flat, y = y.ndim == 1, y[:, None] if y.ndim == 1 else y
        X, y = arrays.finite("X", X, FLOAT64, None), arrays.finite("y", y, FLOAT64, None)
        if jacobians is not None:
            jacobians = arrays.jacobians(jacobians, (*y.shape, X.shape[1]), FLOAT64)
        if weights is not None:
            weights = arrays.row_weights("sample_weight", weights, len(X), FLOAT64)
            if not (kept := weights > 0).all():
                X, y, weights = X[kept], y[kept], weights[kept]
                jacobians = None if jacobians is None else jacobians[kept]
        if len(X) < FEWEST_RUNS:
            raise ValueError(
                f"there are {len(X)} runs with any weight, and a surrogate needs {FEWEST_RUNS} to "
                "learn from some and measure its error on others"
            )
        if weights is not None:
            weights = weights / weights.max()
            weights /= weights.mean()
        return cls(X, y, jacobians, weights, is_flat)


class Problem:
    """`data` holds the runs in standard units."""

    def __init__(self, runs: Runs, rng: np.random.Generator) -> None:
        self.runs = runs
        rows, (p, q) = len(runs.X), (runs.X.shape[1], runs.y.shape[1])
        sample = np.sort(rng.choice(rows, min(rows, _SAMPLE_SIZE // (p + q) + 1, 20_000), False))
        X, y = (_with_extremes(columns, sample) for columns in runs[:2])
        self.inputs, self.outputs = choose_units(X, y, q > _MOST_PLAIN_OUTPUTS, rng)
        plain = Units.linear(y)
        self.deviations = abs(plain.widths(y[:1])[0])
        """Of the raw outputs."""
        self.components: Array | None = None
        # A derivative that is not known would spoil those of every component.
        if q > _MOST_PLAIN_OUTPUTS and (
            runs.jacobians is None or not np.isnan(runs.jacobians).any()
        ):
            self.components = _principal_components(self.outputs.encode(y))
        self.n_inputs = p
        self.n_outputs = q if self.components is None else self.components.shape[1]
        self.data = self._encode()
        self.objective = Objective("mse", 1 / q, jacobian_weight=1 / p)

    def _encode(self) -> Data:
        runs, rows = self.runs, len(self.runs.X)
        X, y = np.empty((rows, self.n_inputs)), np.empty((rows, self.n_outputs))
        J = None if runs.jacobians is None else np.empty((rows, self.n_outputs, self.n_inputs))
        height = max(1, _CHUNK_SIZE // (self.n_inputs + runs.y.shape[1]))
        for top in range(0, rows, height):
            part = slice(top, top + height)
            raw_X, raw_y = (np.asarray(columns[part], float) for columns in runs[:2])
            X[part], y[part] = self.inputs.encode(raw_X), self._project(self.outputs.encode(raw_y))
            if J is not None and runs.jacobians is not None:
                down = self.outputs.widths(raw_y)[:, :, None]
                slopes = runs.jacobians[part] * self.inputs.widths(raw_X)[:, None]
                slopes = np.divide(slopes, down, out=np.zeros_like(slopes), where=down != 0)
                J[part] = self._project(slopes.swapaxes(1, 2)).swapaxes(1, 2)
        return Data(X, y, runs.weights, None, J)

    def _project(self, z: Array) -> Array:
        if self.components is None:
            return z
        projected = dgemm(1, self.components, z.reshape(-1, z.shape[-1]).T, trans_a=True).T
        return np.asarray(projected.reshape(*z.shape[:-1], -1))

    def in_raw_units(self, network: State) -> State:
        """A float64 network from raw inputs to raw outputs."""
        stages, (*hidden, W, b) = network.describe()
        if self.components is not None:
            both = dgemm(1, np.vstack([W, b]), self.components, trans_b=True)
            W, b = both[:-1], both[-1]
        inner = Description([*stages[:-1], dense(*W.shape, "identity")], [*hidden, W, b])
        whole = chain([self.inputs.into_network(), inner, self.outputs.out_of_network()])
        return State.from_description(whole, FLOAT64)

    def error(self, rows: Array, predicted: Array) -> float:
        """The root mean square error in raw units, over each output's standard deviation."""
        varies = self.deviations > 0
        with np.errstate(over="ignore"):
            errors = (predicted - self.runs.y[rows])[:, varies] / self.deviations[varies]
            squares = np.square(errors).sum(axis=1) / max(varies.sum(), 1)
        weights = None if self.runs.weights is None else self.runs.weights[rows]
        return float(np.sqrt(np.average(squares, weights=weights)))


def _with_extremes(columns: Array, sample: Array) -> Array:
    """Some rows, with each column's true range, so that the units hold for all the others."""
    part = columns[sample].astype(float, order="C")
    if len(sample) < len(columns):
        each = np.arange(columns.shape[1])
        highest, lowest = part.argmax(axis=0), part.argmin(axis=0)
        lowest[lowest == highest] = 1  # of a column that is constant within the sample
        part[highest, each], part[lowest, each] = columns.max(axis=0), columns.min(axis=0)
    return part


def _principal_components(z: Array) -> Array:
    """As columns: enough to lose next to nothing, within the limit."""
    few_rows = len(z) < z.shape[1]
    variances, vectors = linalg.eigh(dgemm(1, z, z, trans_a=not few_rows, trans_b=few_rows))
    variances, vectors = variances[::-1], vectors[:, ::-1]
    left_over = np.cumsum(variances[::-1])[::-1]
    matter = left_over > _LOST_VARIANCE * left_over[0]
    count = int(np.clip(matter.sum(), 1, _MOST_COMPONENTS))
    if not few_rows:
        return np.asarray(vectors[:, :count])
    return np.asarray(linalg.qr(dgemm(1, z, vectors[:, :count], trans_a=True), mode="economic")[0])
