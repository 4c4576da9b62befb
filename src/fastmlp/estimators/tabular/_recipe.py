"""Every number that shapes a fit, chosen from the task and the size of the table."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastmlp._core.records import Array

_WARM_UP, _COOL_DOWN = 0.05, 0.4
# Tiny tables would otherwise get a handful of updates.
_FEWEST_STEPS = 128
# Cautious figures for one core, by which a time limit is shared out.
_CELLS_PREPARED_PER_SECOND = 5e6
_MULTIPLY_ADDS_PER_SECOND = 1e10


@dataclass(frozen=True)
class Recipe:
    """The settings of one fit. docs/tabular.md gives the measured worth of each part."""

    steps: int
    rate: float
    dropout: float
    width: int = 64
    depth: int = 3
    batch_size: int = 128
    members: int = 8
    folds: int = 8
    rounds: int = 16
    """How many times the members are scored on held-out rows."""
    intervals: int = 48
    """The most pieces in a number's piecewise-linear embedding."""
    learn_differences: bool = True
    """Whether the optimizer moves a number's slopes rather than its values at the knots."""
    table_rate: float = 8.0
    scale_rate: float = 25.0
    weight_decay: float = 0.02
    averaging: float = 0.1
    """The share of the run that the moving average of the weights remembers."""

    def rates(self, progress: Array) -> Array:
        """The learning rate at each share of the run: up, flat, then down to zero."""
        ramp = np.minimum(progress / _WARM_UP, (1 - progress) / _COOL_DOWN)
        return np.asarray(self.rate * ramp.clip(0, 1))


def choose_recipe(rows: int, outputs: int, classifies: bool, effort: float) -> Recipe:
    rate, dropout = (0.006, 0.2) if classifies else (0.004, 0.03)
    recipe = Recipe(_FEWEST_STEPS, rate, dropout, width=64 if outputs <= 10 else 128)
    if rows >= 20_000:
        recipe = replace(recipe, width=128, batch_size=256)
    if rows >= 60_000:  # Plenty of rows do the work of dropout and of further members.
        recipe = replace(recipe, members=4, folds=20, rate=0.75 * rate, dropout=dropout / 4)

    # Effort is shared evenly between more members and longer runs.
    growth = math.sqrt(effort)
    steps = round(growth * _rows_to_visit(rows) / recipe.batch_size)
    members = round(growth * recipe.members)
    return replace(recipe, steps=max(steps, _FEWEST_STEPS), members=max(members, 1))


def affordable_rows(columns: int, seconds: float) -> float:
    """How many rows can be prepared in a third of the time. More could not be trained on."""
    return max(seconds / 3 * _CELLS_PREPARED_PER_SECOND / (columns + 10), 10_000)


def within_time(recipe: Recipe, inputs: int, seconds: float, threads: int) -> Recipe:
    """Fewer members and rounds if time is short: a few trained networks beat many untrained."""
    weights = (3 * inputs + recipe.depth * recipe.width) * recipe.width
    steps = seconds * _MULTIPLY_ADDS_PER_SECOND / (3 * weights * recipe.batch_size)
    turns = steps / min(recipe.steps, 8 * _FEWEST_STEPS)
    if turns * threads >= recipe.members:
        return recipe
    members = min(max(int(turns), 1) * threads, recipe.members)
    return replace(recipe, members=members, rounds=recipe.rounds if turns >= 1 else 4)


def _rows_to_visit(rows: int) -> int:
    """48 epochs of a small table, 16 of a middling one and 4 of a huge one, without jumps."""
    return max(min(48 * rows, 153_600), min(16 * rows, 1_500_000), 4 * rows)
