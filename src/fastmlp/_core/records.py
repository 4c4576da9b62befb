"""The plain records in which Python tells the engine what to do."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

TABLE_WIDTH = 4
"""How many numbers an embedding gives for one input."""


class SparseRows(NamedTuple):
    """Checked compressed sparse rows: values of the engine's dtype, and sorted indices."""

    shape: tuple[int, int]
    values: Array
    indices: Array
    row_starts: Array


class Data(NamedTuple):
    """Checked inputs with their targets, both two-dimensional."""

    X: Array | SparseRows
    y: Array
    weights: NDArray[np.float64] | None = None
    rows: NDArray[np.intp] | None = None
    """The rows to use, in order; None for all."""

    @property
    def size(self) -> int:
        return len(self.y if self.rows is None else self.rows)


class Table(NamedTuple):
    """The embedding of one input; see embedding.pxd."""

    entries: int
    anchor: int | None = None
    """For a number, the entry from which the optimizer's differences run outwards."""


class Objective(NamedTuple):
    """What is minimised; see the struct of this name in loss.pxd."""

    loss: str
    scale: float
    delta: float = 0.0
    smoothing: float = 0.0
    quantiles: tuple[float, ...] = ()
    penalty: float = 0.0
    divide_by_weights: bool = False


class Rule(NamedTuple):
    """How a gradient becomes an update; see the struct of this name in update.pxd."""

    method: str
    momentum: float = 0.0
    memory: float = 0.0
    eps: float = 0.0
    weight_decay: float = 0.0
    decoupled: bool = False
    clip_norm: float = 0.0
    textbook: bool = False
