"""How much each design counts in the ensemble."""

import numpy as np
from scipy.optimize import minimize

from fastmlp._core.platform.blas_threads import SerialBlas
from fastmlp._core.records import Array

from ._recipe import LEAST_SHARE
from ._tasks import Task

# It takes about so many rows of evidence to move the shares far from equal.
_PRIOR_ROWS = 30


def best_shares(task: Task, outcomes: list[Array], targets: Array, weights: Array | None) -> Array:
    """The mix of the designs' held-out outcomes with the least loss. Slight shares become 0."""
    equal = np.full(len(outcomes), 1 / len(outcomes))

    def loss(shares: Array) -> float:
        mixed = sum(share * outcome for share, outcome in zip(shares, outcomes, strict=True))
        return task.loss_of(np.asarray(mixed), targets, weights)

    unit = min(map(loss, np.eye(len(outcomes))))
    if len(outcomes) == 1 or not unit > 0:
        return equal

    def cost(shares: Array) -> float:
        return float(
            loss(shares) / unit + _PRIOR_ROWS / len(targets) * np.square(shares - equal).sum()
        )

    whole = {"type": "eq", "fun": lambda shares: shares.sum() - 1}
    with SerialBlas():  # Or the last bits would depend on what other threads are doing.
        shares = minimize(cost, equal, bounds=[(0, 1)] * len(equal), constraints=whole).x  # type: ignore[call-overload]
    shares[shares < min(LEAST_SHARE, equal[0] / 2)] = 0
    return np.asarray(shares / shares.sum())
