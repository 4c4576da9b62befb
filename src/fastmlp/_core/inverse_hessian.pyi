from collections.abc import Callable

from fastmlp._core.records import Array

def stored_shapes(size: int) -> dict[str, tuple[int, ...]]: ...

class InverseHessian:
    def __init__(
        self,
        panels: Array,
        factor: Array,
        rank: Array,
        pending: Array,
        last: Array,
        threads: int | None,
    ) -> None: ...
    def restart(self, gradient: Array) -> None: ...
    def aim(self, gradient: Array) -> None: ...
    def update(
        self,
        length: float,
        gradient: Array,
        scaling: Callable[[float, float, int], tuple[float, float]],
    ) -> bool: ...
