"""The seconds that a fit may take.

With a time limit they are the clock's. Without, they are an estimate of what the work would take on
two AVX-512 cores, so that a seed gives the same model however busy the machine is.
"""

import math
import time

from fastmlp._core import builds
from fastmlp.training.history import History
from fastmlp.training.progress import Progress

_MOST_SECONDS, _ROWS_FOR_MOST = 9.0, 50_000
_MOST_WITH_NARROWER_VECTORS = 5.8  # on which the work takes some 1.7 times as long


class Budget:
    def __init__(self, time_limit: float | None, show_progress: bool | None) -> None:
        self.started, self.is_timed = time.monotonic(), time_limit is not None
        self.total = time_limit or _MOST_SECONDS
        self._charged = 0.0
        self.progress = Progress(100, show_progress, unit="%")

    def suit(self, rows: int) -> None:
        if not self.is_timed:
            self.total *= min(rows / _ROWS_FOR_MOST, 1) ** 0.2
            if builds.instruction_set != "avx512":
                self.total = min(self.total, _MOST_WITH_NARROWER_VECTORS)

    @property
    def left(self) -> float:
        spent = time.monotonic() - self.started if self.is_timed else self._charged
        return max(self.total - spent, 0)

    def charge(self, estimate: float) -> None:
        self._charged += estimate

    def deadline(self, seconds: float) -> float:
        return time.monotonic() + seconds if self.is_timed else math.inf

    def show(self, history: History) -> None:
        done = int(100 * (1 - self.left / self.total))
        self.progress.advance(history, done - self.progress.done)


def soap_step_seconds(parameters: int, batch_size: int, passes: float) -> float:
    """On one core. `passes` counts the values and the derivatives of a row."""
    return 2e-5 + parameters * (6e-9 + 5e-11 * batch_size * passes)


def bfgs_iteration_seconds(parameters: int, rows: int, passes: float) -> float:
    return 1e-4 + parameters * (1.4e-10 * rows * passes + 7e-11 * parameters)
