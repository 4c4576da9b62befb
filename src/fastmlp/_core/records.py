"""The plain records in which Python tells the engine what to do."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

Placement = tuple[int, int, int, int]
"""A matrix's offset, rows, columns and stride within a block."""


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
    jacobians: Array | None = None
    """Derivatives to fit too: C-contiguous (rows, outputs, inputs), of the engine's dtype."""

    @property
    def size(self) -> int:
        return len(self.y if self.rows is None else self.rows)


class Objective(NamedTuple):
    """What is minimised; see the struct of this name in loss.pxd."""

    loss: str
    scale: float
    delta: float = 0.0
    smoothing: float = 0.0
    quantiles: tuple[float, ...] = ()
    penalty: float = 0.0
    divide_by_weights: bool = False
    jacobian_weight: float = 0.0


class Rule(NamedTuple):
    """How a gradient becomes an update; see the struct of this name in update.pxd."""

    method: str
    beta1: float = 0.0
    beta2: float = 0.0
    eps: float = 0.0
    weight_decay: float = 0.0
    decoupled: bool = False
    clip_norm: float = 0.0
    textbook: bool = False
    refresh: int = 1
