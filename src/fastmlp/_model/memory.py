"""What an optimizer remembers between calls: any named arrays, in one block."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastmlp._checks import arrays, settings
from fastmlp._core.description import name_groups
from fastmlp._core.records import Array, Placement
from fastmlp._model import blocks

if TYPE_CHECKING:
    from fastmlp._core.engine import Engine

# Update methods of one family remember the same things, so training can go on from one to another.
FAMILIES = {
    "plain": "sgd",
    "momentum": "sgd",
    "nesterov": "sgd",
    "adam": "adam",
    "rmsprop": "rmsprop",
    "soap": "soap",
    "bfgs": "bfgs",
}
_METHODS = {family: method for method, family in FAMILIES.items()}


class Memory(NamedTuple):
    family: str
    block: Array
    arrays: Callable[[], dict[str, Array]]
    """Gives views of the block, under the names that they have in a file."""


def blank(engine: "Engine", family: str) -> Memory:
    if family == "bfgs":
        shapes = _bfgs_shapes(engine.n_parameters)
        block = np.zeros(sum(map(math.prod, shapes.values())))
        return Memory(family, block, functools.partial(_consecutive_views, block, shapes))
    block, places = engine.new_memory(_METHODS[family])
    return Memory(family, block, functools.partial(_group_views, engine, block, places))


def restore(engine: "Engine", family: str, tensors: dict[str, Array], stored: int) -> Memory:
    """`stored` counts the numbers in the file."""
    settings.choice("optimizer", family, _METHODS)
    if family == "bfgs" and _bfgs_shapes(engine.n_parameters)["inverse_hessian"][0] > stored:
        raise ValueError("the matrix of BFGS is missing")
    memory = blank(engine, family)
    for name, part in memory.arrays().items():
        part[...] = arrays.shaped(name, tensors[name], part.shape)
    return memory


def _bfgs_shapes(size: int) -> dict[str, tuple[int, ...]]:
    from fastmlp._core import inverse_hessian  # on use, as it loads SciPy

    return inverse_hessian.stored_shapes(size)


def _consecutive_views(block: Array, shapes: dict[str, tuple[int, ...]]) -> dict[str, Array]:
    parts = np.split(block, np.cumsum([math.prod(shape) for shape in shapes.values()]))
    pairs = zip(shapes.items(), parts, strict=False)
    return {f"optimizer.{name}": part.reshape(shape) for (name, shape), part in pairs}


def _group_views(
    engine: "Engine", block: Array, places: list[tuple[int, str, Placement, bool]]
) -> dict[str, Array]:
    groups, views = list(name_groups(engine.stages).items()), {}
    for number, slot, place, has_own_shape in places:
        name, group = groups[number]
        shape = place[1:3] if has_own_shape else group.shape
        views[f"optimizer.{name}.{slot}"] = blocks.view(block, place, shape)
    return views
