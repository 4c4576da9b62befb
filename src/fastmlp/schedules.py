"""Learning-rate schedules, to pass as an optimizer's `lr`.

A schedule is any function from progress to a rate. Progress is the share of a `fit` call's steps
that are already done: 0 at the first, and just under 1 at the last.

    Adam(lr=schedules.cosine(3e-3, warmup=0.05))
    Adam(lr=lambda progress: 3e-3 * (1 - progress))
"""

import math
from collections.abc import Callable
from functools import partial

from fastmlp._checks.settings import count, number, positive

__all__ = ["Schedule", "cosine", "one_cycle", "step"]

Schedule = Callable[[float], float]


def cosine(peak: float, *, warmup: float = 0.0, final: float = 0.0) -> Schedule:
    """Rise linearly for the `warmup` share of the run, then fall along a cosine to `final`.

    Loshchilov and Hutter, "SGDR", 2017.
    """
    return partial(
        _cosine, number("peak", peak), number("warmup", warmup, below=1), number("final", final)
    )


def step(initial: float, *, factor: float = 0.1, stages: int = 3) -> Schedule:
    """Cut the run into equal stages, and multiply the rate by `factor` after each."""
    return partial(
        _step, number("initial", initial), number("factor", factor), count("stages", stages)
    )


def one_cycle(peak: float, *, rise: float = 0.3) -> Schedule:
    """Rise from peak / 25 for the `rise` share of the run, then fall to nearly 0, along cosines.

    Smith and Topin, "Super-Convergence", 2018.
    """
    return partial(_one_cycle, number("peak", peak), positive("rise", rise, below=1))


def _ease(start: float, end: float, share: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * share)) / 2


def _cosine(peak: float, warmup: float, final: float, progress: float) -> float:
    if progress < warmup:
        return peak * progress / warmup
    return _ease(peak, final, (progress - warmup) / (1 - warmup))


def _step(initial: float, factor: float, stages: int, progress: float) -> float:
    # The nudge keeps a step that falls exactly on a boundary from rounding to the stage before.
    return initial * factor ** int(progress * stages + 1e-12)


def _one_cycle(peak: float, rise: float, progress: float) -> float:
    if progress < rise:
        return _ease(peak / 25, peak, progress / rise)
    return _ease(peak, peak / 250_000, (progress - rise) / (1 - rise))
