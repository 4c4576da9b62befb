"""Rounds the statistics that a model keeps, so that none is a row's exact value."""

import math
from decimal import ROUND_HALF_EVEN, Context, Decimal


def coarsen(value: float, tolerance: float, rounding: str = ROUND_HALF_EVEN) -> float:
    """Round to the largest power of ten within the tolerance."""
    if not 0 < tolerance < math.inf:
        return value
    grid = Decimal(1).scaleb(math.floor(math.log10(tolerance)))
    return float(Decimal(repr(value)).quantize(grid, rounding, Context(prec=1000)))
