"""The loop behind every fit. A solver makes epochs, and a monitor follows them.

`MLP`, the estimators and `Surrogate` differ only in the policies that they give these two. Whoever
trains a network that other threads can reach holds its `writing()`.
"""

from collections.abc import Callable
from typing import Protocol

from fastmlp.training.history import History, StopReason
from fastmlp.training.monitor import Monitor

EndEpoch = Callable[[float], bool]
"""Given an epoch's loss, says whether to stop."""


class Solver(Protocol):
    def run(self, end_epoch: EndEpoch) -> StopReason:
        """Train until `end_epoch` says to stop, or for the reason that is returned."""


class DivergenceError(ValueError):
    """The loss or the weights overflowed."""

    def __str__(self) -> str:
        return (
            "training diverged: the loss or the weights overflowed. Lower the learning rate, or "
            "scale the inputs and targets. The network keeps its last finite weights."
        )


def train(solver: Solver, monitor: Monitor) -> History:
    """However the run ends, the best weights are restored."""
    try:
        reason = solver.run(monitor.end_epoch)
    finally:
        monitor.close()
    monitor.history.stop_reason = monitor.history.stop_reason or reason
    return monitor.history
