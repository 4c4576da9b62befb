"""Every number that shapes a fit, chosen from the task and the size of the table."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastmlp._core.records import Array

ROUNDS = 16
"""How many times a run is scored on held-out rows."""
PATIENCE = 4
AVERAGING = 0.07
"""The share of a run that the moving average of the weights remembers."""
CLEAR_GAIN = 0.975
"""A design has to bring the held-out loss down to this share to earn a longer successor."""
GREAT_GAIN, OVERDRAFT = 0.55, 3
"""One that brings it down to this share earns it at up to so many times the budget."""
LEAST_SHARE = 0.08

_WARM_UP, _COOL_DOWN = 0.05, 0.4
# Tiny tables would otherwise get a handful of updates.
_FEWEST_STEPS = 128
_MOST_FOLDS = 16  # for one design. More networks would only slow prediction down.
_MOST_ROWS_VISITED = 4e6  # by a run at the default effort
# Cautious figures for one core, by which a time limit is shared out.
_CELLS_PREPARED_PER_SECOND = 5e6
_MULTIPLY_ADDS_PER_SECOND = 1e10


@dataclass(frozen=True)
class Design:
    """One kind of network, and how it trains. Its `length` is in units of the recipe's steps."""

    name: str
    length: float
    rate: float
    table_rate: float
    scale_rate: float
    dropout: float
    depth: int = 3
    width: int = 64
    activation: str = "silu"
    weight_decay: float = 0.1
    table_decay: float = 0.1
    uses_soap: bool = False
    on_log_scale: bool = False

    @property
    def cost(self) -> float:
        """Roughly its time, where a run of three layers of 64 units for the recipe's steps is 1."""
        per_step = 0.2 + 0.2 * self.width / 64 + 0.3 * (self.depth - 1) * (self.width / 64) ** 2
        return self.length * per_step * (1.5 if self.uses_soap else 1)


@dataclass(frozen=True)
class Recipe:
    """The settings of one fit. The first of `designs` is the plain one."""

    designs: tuple[Design, ...]
    steps: int
    batch_size: int
    folds: int
    folds_per_wave: int
    waves: int
    """The most that one design takes part in."""
    budget: float
    """The summed `Design.cost` of all networks, beyond which no wave begins."""
    longest: float
    """The limit on a design's length."""

    def steps_of(self, design: Design) -> int:
        return max(round(design.length * self.steps), _FEWEST_STEPS)

    def successors(self, design: Design) -> list[Design]:
        """What to try on a table that rewards fitting closely: longer runs with less noise."""
        is_first = not design.name.startswith("long")
        length = min(design.length * (2.5 if is_first else 2), self.longest)
        longer = replace(
            design,
            name="long" if is_first else f"{design.name}+",
            length=length,
            width=design.width if is_first else design.width * 3 // 2,
            table_rate=min(design.table_rate, 0.016),
            scale_rate=min(design.scale_rate, 0.06),
            dropout=design.dropout * (0.6 if design.dropout > 0.02 else 0),
            weight_decay=design.weight_decay / (1 if is_first else 2),
            table_decay=design.table_decay / 2,
            uses_soap=False,
        )
        with_soap = replace(
            longer,
            name=f"{longer.name} with SOAP",
            length=0.6 * length,
            rate=0.008,
            table_rate=0.024,
            dropout=max(longer.dropout, 0.01 * is_first),
            uses_soap=True,
        )
        return [longer, with_soap]


def choose_recipe(rows: int, outputs: int, classifies: bool, effort: float) -> Recipe:
    """Less effort shortens the runs too. More buys further designs and networks."""
    width = 64 if outputs <= 10 and rows < 50_000 else 128
    if classifies:
        plain = Design("plain", 1, 0.01, 0.03, 0.2, 0.15, width=width)
    else:
        plain = Design("plain", 1, 0.004, 0.032, 0.16, 0.01, width=width)
    shallow = Design("shallow", 0.7, 0.01, 0.03, 0.15, 0.1, 1, width, "relu", table_decay=0.3)
    selu = replace(plain, name="selu", activation="selu", length=0.6, rate=0.004)
    designs = [plain, shallow, replace(selu, dropout=max(plain.dropout, 0.03))]
    if effort >= 2:
        designs += [
            replace(plain, name="deep", depth=5, width=width * 3 // 4),
            replace(plain, name="selective", length=0.6, scale_rate=0.6, table_decay=0.3),
            replace(plain, name="wide", width=2 * width, depth=2, rate=0.6 * plain.rate),
            replace(plain, name="soap", length=0.7, rate=0.008, uses_soap=True),
        ]
    if rows >= 60_000:  # Plenty of rows do the work of dropout.
        designs = [replace(one, rate=0.75 * one.rate, dropout=one.dropout / 4) for one in designs]

    batch_size, visited = 128 if rows < 20_000 else 256, _rows_to_visit(rows)
    shortening = math.sqrt(min(effort, 1))
    usual_budget = float(np.interp(rows, [1000, 3000, 10_000, 15_000], [12, 9, 8, 5]))
    per_wave = 4 if rows < 1000 else 2 if rows < 12_000 else 1
    return Recipe(
        tuple(designs),
        steps=max(round(shortening * visited / batch_size), _FEWEST_STEPS),
        batch_size=batch_size,
        folds=8 if rows < 12_000 else 12 if rows < 60_000 else 20,
        folds_per_wave=per_wave,
        waves=math.ceil(min(6 * max(effort, 1), _MOST_FOLDS) / per_wave),
        budget=usual_budget * effort / shortening * designs[0].cost,
        longest=max(_MOST_ROWS_VISITED * math.sqrt(max(effort, 1)) / visited, 1),
    )


def rates(progress: Array) -> Array:
    """The factor on the learning rates at each share of a run: up, flat, then down to zero."""
    return np.asarray(np.minimum(progress / _WARM_UP, (1 - progress) / _COOL_DOWN).clip(0, 1))


def affordable_rows(columns: int, seconds: float) -> float:
    """How many rows can be prepared in a third of the time. More could not be trained on."""
    return max(seconds / 3 * _CELLS_PREPARED_PER_SECOND / (columns + 10), 10_000)


def within_time(recipe: Recipe, inputs: int, seconds: float, threads: int) -> Recipe:
    """Only the plain design if time is short: a few trained networks beat many untrained."""
    plain = recipe.designs[0]
    weights = (3 * inputs + plain.depth * plain.width) * plain.width
    steps = threads * seconds * _MULTIPLY_ADDS_PER_SECOND / (3 * weights * recipe.batch_size)
    networks = steps / min(recipe.steps, 8 * _FEWEST_STEPS)
    if networks >= len(recipe.designs) * recipe.folds_per_wave:
        return recipe
    return replace(recipe, designs=(plain,), folds_per_wave=min(threads, recipe.folds))


def _rows_to_visit(rows: int) -> int:
    """48 epochs of a small table, 16 of a middling one and 2 of a huge one, without jumps."""
    return max(min(48 * rows, 153_600), min(16 * rows, 1_500_000), 2 * rows)
