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

    Args:
        peak: The highest rate.
        warmup: The share of the run that leads up to it.
        final: The rate at the end.

    Returns:
        A function of progress, to pass as `lr`.

    Examples:
        >>> rate = fm.schedules.cosine(0.01, warmup=0.2)
        >>> [round(rate(progress), 4) for progress in (0.1, 0.2, 0.6, 1)]
        [0.005, 0.01, 0.005, 0.0]
    """
    return partial(
        _cosine, number("peak", peak), number("warmup", warmup, below=1), number("final", final)
    )


def step(initial: float, *, factor: float = 0.1, stages: int = 3) -> Schedule:
    """Cut the run into equal stages, and multiply the rate by `factor` after each.

    Args:
        initial: The rate of the first stage.
        factor: From each stage to the next.
        stages: How many there are.

    Returns:
        A function of progress, to pass as `lr`.

    Examples:
        >>> rate = fm.schedules.step(1, factor=0.5, stages=3)
        >>> [rate(progress) for progress in (0, 0.4, 0.8)]
        [1.0, 0.5, 0.25]
    """
    return partial(
        _step, number("initial", initial), number("factor", factor), count("stages", stages)
    )


def one_cycle(peak: float, *, rise: float = 0.3) -> Schedule:
    """Rise from peak / 25 for the `rise` share of the run, then fall to nearly 0, along cosines.

    Smith and Topin, "Super-Convergence", 2018.

    Args:
        peak: The highest rate.
        rise: The share of the run that leads up to it.

    Returns:
        A function of progress, to pass as `lr`.

    Examples:
        >>> rate = fm.schedules.one_cycle(0.01)
        >>> [round(rate(progress), 4) for progress in (0, 0.3, 1)]
        [0.0004, 0.01, 0.0]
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
