"""How far a prediction may be from the truth.

Within the data, the variance follows the leverage of a network's last hidden layer, as in linear
regression, scaled to cover held-out errors. Beyond the data's range, it also grows with distance.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import linalg
from scipy.linalg.blas import dgemm

from fastmlp._checks import arrays
from fastmlp._core.description import Description, chain, dense
from fastmlp._core.records import Array
from fastmlp._model import evaluation
from fastmlp._model.state import State

from ._members import Member
from ._problem import FLOAT64, Problem
from ._units import Units

_COVERED = 0.95  # by two standard deviations
_COVERED_IN_FOLDS = 0.935  # Each has one network, which errs more than the mean of them all.
_MOST_ROWS = 20_000
_RIDGE = 1e-8
_FLOORS = (0.1, 0.3, 1, 3, 10, 100)  # in units of the mean leverage


@dataclass(frozen=True)
class Spread:
    whitener: State
    """From raw inputs to features whose squares add up to the leverage."""
    floor: float
    outputs: Units
    by_output: Array
    """The factor on each one's deviation, its typical deviation, and that of its values."""
    bounds: Array
    """Of each input: the middle of its range, and half its width."""

    @classmethod
    def learn(cls, problem: Problem, member: Member, rows: Array, predicted: Array) -> Self:
        """From the raw predictions of held-out rows."""
        X, known = problem.runs.X, member.rows[:: math.ceil(len(member.rows) / _MOST_ROWS)]
        whitener = _whitener(problem, member.network, X[known])
        leverage = np.square(evaluation.predict(whitener.engine, X[rows], None, None)).sum(axis=1)
        # As if each row that helped to make the whitener had not.
        leverage /= np.where(np.isin(rows, known), np.maximum(1 - leverage, 0.01), 1)
        widths = abs(problem.outputs.widths(predicted))
        errors = abs(predicted - problem.runs.y[rows]) / np.where(widths, widths, np.inf)

        def cost(floor: float) -> float:
            """The negative log-likelihood under Laplace's distribution, which outliers spare."""
            shape = np.sqrt(floor + leverage)[:, None]
            return float(
                np.log((errors / shape).mean(axis=0) + 1e-300).mean() + np.log(shape).mean()
            )

        floor = min(np.multiply(_FLOORS, leverage.mean()), key=cost)
        shape = np.sqrt(floor + leverage)[:, None]
        covered = _COVERED_IN_FOLDS if len(rows) == len(X) else _COVERED
        level = min(covered * (1 + 1 / len(rows)), 1)
        factors = np.quantile(errors / shape, level, axis=0) / 2
        typical = (factors * shape * widths).mean(axis=0)
        lows, highs = X.min(axis=0) / 2, X.max(axis=0) / 2
        by_output = np.array([factors, typical, problem.deviations])
        bounds = np.array([lows + highs, highs - lows], float)
        return cls(whitener, float(floor), problem.outputs, by_output, bounds)

    def deviations(self, X: Any, predicted: Array, threads: int | None) -> Array:
        X = arrays.as_numbers("X", X)
        features = evaluation.predict(self.whitener.engine, X, None, threads)
        (factors, typical, of_values), (middles, halves) = self.by_output, self.bounds
        with np.errstate(all="ignore"):
            leverage = np.square(features).sum(axis=-1, keepdims=True)
            inside = factors * np.sqrt(self.floor + leverage) * abs(self.outputs.widths(predicted))
            # An input that never varied has no scale but its own size.
            scales = np.where(halves, halves, np.where(middles, abs(middles), 1))
            beyond = ((abs(X - middles) - halves) / scales - 0.05).clip(0)
            distance = np.sqrt(np.square(beyond).sum(axis=-1, keepdims=True))
            return np.asarray(inside + distance * (5 * typical + 0.05 * distance * of_values))

    def export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        fields, tensors = self.whitener.export(training_state=False)
        own = {
            "outputs": np.array(self.outputs),
            "by_output": self.by_output,
            "bounds": self.bounds,
        }
        named = {f"spread.{name}": array for name, array in (tensors | own).items()}
        return fields | {"floor": self.floor}, named

    @classmethod
    def restore(cls, fields: dict[str, Any], tensors: dict[str, Array], p: int, q: int) -> Self:
        own = {name.removeprefix("spread."): array for name, array in tensors.items()}
        shapes = {"outputs": (len(Units._fields), q), "by_output": (3, q), "bounds": (2, p)}
        outputs, *others = (arrays.shaped(name, own[name], shape) for name, shape in shapes.items())
        whitener = State.restore(fields, own)
        if whitener.engine.n_inputs != p:
            raise ValueError("its uncertainty does not fit its inputs")
        return cls(whitener, float(fields["floor"]), Units(*outputs), *others)


def _whitener(problem: Problem, network: State, X: Array) -> State:
    stages, parameters = network.describe()
    hidden = chain([problem.inputs.into_network(), Description(stages[:-1], parameters[:-2])])
    features = evaluation.predict(State.from_description(hidden, FLOAT64).engine, X, None, None)
    features = np.column_stack([features, np.ones(len(X))])
    variances, vectors = linalg.eigh(dgemm(1, features, features, trans_a=True))
    both = vectors / np.sqrt(variances.clip(0) + _RIDGE * variances[-1])
    last = Description([dense(len(both) - 1, len(both), "identity")], [both[:-1], both[-1]])
    return State.from_description(chain([hidden, last]), FLOAT64)
