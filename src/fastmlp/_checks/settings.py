"""Checks on single settings. Arrays are checked in `arrays`."""

import math
import numbers
import operator
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from fastmlp._core.description import ACTIVATIONS, Stage, dense_stack
from fastmlp._core.platform import machine

# A padded stride must still fit BLAS's 32-bit integers.
LARGEST_LAYER = 2**31 - 1024


def count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


def number(name: str, value: Any, least: float = 0.0, below: float = math.inf) -> float:
    """A float with least ≤ value < below."""
    if type(value) is not float and (
        isinstance(value, bool) or not isinstance(value, numbers.Real)
    ):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not least <= float(value) < below:
        ceiling = "finite" if below == math.inf else f"below {below:g}"
        raise ValueError(f"{name} must be at least {least:g} and {ceiling}, not {value}")
    return float(value)


def positive(name: str, value: Any, below: float = math.inf) -> float:
    if isinstance(value, numbers.Real) and value <= 0:
        raise ValueError(f"{name} must be above 0, not {value}")
    return number(name, value, below=below)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(options)}; not {value!r}")
    return str(value)


def threads(value: Any) -> int | None:
    return None if value is None else count("threads", value)


def dtype(value: Any) -> np.dtype[Any]:
    found: np.dtype[Any] = np.dtype(value)
    if value is None or found.char not in "fd":
        raise ValueError(f"dtype must be float32 or float64, not {value!r}")
    return np.dtype(np.float32 if found.char == "f" else np.float64)


def _sizes(given: Any) -> tuple[int, ...]:
    if not isinstance(given, Iterable):
        raise TypeError(f"sizes must list each layer's width, as in [8, 32, 1]; not {given!r}")
    widths = tuple(count("a layer's size", width) for width in given)
    if len(widths) < 2:
        raise ValueError(f"sizes needs at least the inputs and the outputs, not {list(widths)}")
    return widths


def require_room(stages: Sequence[Stage], dtype: np.dtype[Any]) -> None:
    widths = [stages[0].inputs, *(stage.outputs for stage in stages)]
    if max(widths) > LARGEST_LAYER:
        raise ValueError(f"a layer of {max(widths):,} is too large; the limit is {LARGEST_LAYER:,}")
    dense = (stage for stage in stages if stage.kind == "dense")
    needed = dtype.itemsize * sum((stage.inputs + 1) * max(stage.outputs, 16) for stage in dense)
    if needed > machine.usable_memory():
        raise MemoryError(
            f"sizes {widths} need {needed / 2**30:,.1f} GiB for their weights, which is more "
            "memory than this machine or container has"
        )


def _activations(hidden: Any, last: Any, widths: Sequence[int]) -> tuple[str, ...]:
    """One name for each layer, the output's last."""
    depth = len(widths) - 2
    one_for_all = isinstance(hidden, str) or not isinstance(hidden, Iterable)
    names = [
        choice("activation", name, ACTIVATIONS) for name in ([hidden] if one_for_all else hidden)
    ]
    if one_for_all:
        names *= depth
    elif len(names) != depth:
        raise ValueError(f"activation has {len(names)} names, but there are {depth} hidden layers")
    return (*names, output(last, widths[-1]))


def output(name: Any, width: int) -> str:
    if choice("output", name, [*ACTIVATIONS, "softmax"]) == "softmax" and width == 1:
        raise ValueError("softmax of one output is always 1; use output='sigmoid' for two classes")
    return str(name)


def dense_stages(widths: Any, hidden: Any, last: Any) -> list[Stage]:
    """The stages that `MLP`'s arguments describe."""
    checked = _sizes(widths)
    return dense_stack(checked, _activations(hidden, last, checked))


def n_jobs(value: Any) -> int | None:
    """As a number of threads. Negative numbers count back from all usable cores, as in joblib."""
    if value is None:
        return None
    if isinstance(value, numbers.Integral) and int(value) < 0:
        return max(1, machine.default_threads() + 1 + int(value))
    return count("n_jobs", value)
