"""What happens between epochs: judging, the best weights, callbacks and the progress bar."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fastmlp._core.records import Array
from fastmlp.training.history import History
from fastmlp.training.progress import Progress

Judge = Callable[[History], float]
"""Scores the present weights, adds that to the history, and returns a cost to minimise."""


class Monitor:
    """Follows a run, and keeps copies of `blocks` as they were when the judge liked them best.

    A callback stops the run by returning True.
    """

    def __init__(
        self,
        blocks: Sequence[Array] = (),
        judge: Judge | None = None,
        patience: float = math.inf,
        callbacks: Sequence[Callable[[History], object]] = (),
        progress: Progress | None = None,
    ) -> None:
        self.blocks, self.judge, self.patience = blocks, judge, patience
        self.callbacks, self.progress = callbacks, progress
        self.history = History()
        self.best_cost = math.inf
        self._best: list[Array] = []

    def keep(self, cost: float) -> None:
        """Take the present weights for the best so far."""
        self.best_cost, self._best = cost, [block.copy() for block in self.blocks]

    def end_epoch(self, loss: float) -> bool:
        """Record an epoch, and return whether to stop."""
        history, epoch = self.history, len(self.history.loss)
        history.loss.append(loss)
        if self.judge:
            if (cost := self.judge(history)) < self.best_cost:
                self.keep(cost)
                history.best_epoch = epoch
            if epoch - (-1 if history.best_epoch is None else history.best_epoch) >= self.patience:
                history.stop_reason = "patience"
        if self.progress:
            self.progress.advance(history)
        for callback in self.callbacks:
            answer = callback(history)
            if answer is True or answer is np.True_:
                history.stop_reason = "callback"
        return history.stop_reason is not None

    def close(self) -> None:
        for block, best in zip(self.blocks, self._best, strict=False):
            block[:] = best
        if self.progress:
            self.progress.close()
