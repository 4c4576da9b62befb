"""Networks that predict as one."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from fastmlp._checks import arrays
from fastmlp._core.description import Description
from fastmlp._core.records import Array
from fastmlp._model import evaluation
from fastmlp._model.state import State


class Ensemble:
    """The mean of its networks' outputs, in one call to the engine. None of them trains again.

    `shares` weigh the networks, and sum to 1. By default they are equal.
    """

    def __init__(self, networks: Iterable[State], shares: Sequence[float] | None = None) -> None:
        self.networks = list(networks)
        self._engines = tuple(network.engine for network in self.networks)
        ends = {(engine.n_inputs, engine.n_outputs, engine.dtype) for engine in self._engines}
        if len(ends) != 1:
            raise ValueError("an ensemble's networks must have the same inputs, outputs and dtype")
        ((self.n_inputs, self.n_outputs, _),) = ends
        count = len(self.networks)
        self.shares = np.full(count, 1 / count) if shares is None else np.array(shares, np.float64)
        if self.shares.shape != (count,) or not np.isclose(np.abs(self.shares).sum(), 1):
            raise ValueError("an ensemble needs a share for each network, and they must sum to 1")
        self._predict = self.networks[0].build.predict_ensemble

    def predict(self, X: Any, threads: int | None = None) -> Array:
        """In float64: (n, p) → (n, q), or (p,) → (q,)."""
        outputs: Array | None = self._predict(self._engines, self.shares, X, threads)
        if outputs is None:
            dtype = self.networks[0].dtype
            X = arrays.inputs(arrays.as_numbers("X", X), self.n_inputs, dtype)
            outputs = self._predict(self._engines, self.shares, X, threads)
            if outputs is None:
                arrays.refuse_nonfinite(X, dtype)
        return outputs

    def differentiate(self, X: Any, order: int, threads: int | None) -> Array:
        """As `evaluation.derivatives`."""
        first, *others = self._engines
        total = evaluation.derivatives(first, X, order, threads)
        if others:
            total *= self.shares[0]
            for engine, share in zip(others, self.shares[1:], strict=True):
                total += share * evaluation.derivatives(engine, X, order, threads)
        return total

    def describe(self) -> list[Description]:
        return [network.describe() for network in self.networks]

    def export(self) -> tuple[list[dict[str, Any]], dict[str, Array]]:
        """Each network's fields, and all their arrays under the names ``members.{i}.*``."""
        exported = [network.export(training_state=False) for network in self.networks]
        return [fields for fields, _ in exported], {
            f"members.{index}.{name}": array
            for index, (_, tensors) in enumerate(exported)
            for name, array in tensors.items()
        }

    @classmethod
    def restore(
        cls,
        members: list[dict[str, Any]],
        tensors: dict[str, Array],
        shares: Sequence[float] | None = None,
    ) -> Self:
        own_tensors: list[dict[str, Array]] = [{} for _ in members]
        for full_name, array in tensors.items():
            if full_name.startswith("members."):
                _, index, name = full_name.split(".", 2)
                own_tensors[int(index)][name] = array
        return cls(map(State.restore, members, own_tensors), shares)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.networks, self.shares)
