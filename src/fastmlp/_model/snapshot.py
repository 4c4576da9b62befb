"""Private copies of networks, behind a C function of one row."""

from collections.abc import Sequence
from typing import Any

from fastmlp._core.description import Description
from fastmlp._model.ensemble import Ensemble
from fastmlp._model.state import State


class Snapshot:
    """The mean of some networks as they are now. Nothing else can reach their parameters."""

    def __init__(self, networks: Sequence[Description]) -> None:
        self._ensemble = ensemble = Ensemble(map(State.from_description, networks))
        first = ensemble.networks[0]
        self.dtype = first.dtype
        self.n_inputs, self.n_outputs = ensemble.n_inputs, ensemble.n_outputs
        self.row = first.build.RowFunction(tuple(each.engine for each in ensemble.networks))

    def __reduce__(self) -> tuple[Any, ...]:
        """Addresses mean nothing to another process, so it builds its own."""
        return type(self), (self._ensemble.describe(),)
