"""Views of the engine's padded blocks, and of vectors of all the parameters."""

import math
from collections.abc import Iterable

from fastmlp._core.description import Stage
from fastmlp._core.records import Array, Placement


def view(block: Array, place: Placement, shape: tuple[int, ...]) -> Array:
    start, rows, columns, stride = place
    if rows == 1:  # which may hold a matrix, row after row
        return block[start : start + columns].reshape(shape)
    return block[start : start + rows * stride].reshape(rows, stride)[:, :columns]


def split(stages: Iterable[Stage], flat: Array) -> list[Array]:
    """The trainable groups within a vector of all their parameters, or of their gradients."""
    views, start = [], 0
    for stage in stages:
        for group in stage.groups:
            if group.trains:
                stop = start + math.prod(group.shape)
                views.append(flat[start:stop].reshape(group.shape))
                start = stop
    return views
