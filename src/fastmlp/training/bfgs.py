"""Full-batch training with self-scaled BFGS (Oren and Luenberger, 1974; Al-Baali, 1998)."""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import ddot as dot
from scipy.linalg.blas import idamax

from fastmlp._core import inverse_hessian
from fastmlp._core.platform import machine
from fastmlp._core.platform.blas_threads import SerialBlas
from fastmlp._core.records import Array
from fastmlp.training.driver import EndEpoch
from fastmlp.training.full_batch import FullBatch, Point
from fastmlp.training.history import StopReason

MOST_PARAMETERS = 20_000
_SUFFICIENT_DECREASE, _CURVATURE = 1e-4, 0.9  # Wolfe's conditions
_MOST_TRIALS = 40


def require_room(parameters: int) -> None:
    size = 8 * inverse_hessian.stored_shapes(parameters)["inverse_hessian"][0]
    if parameters > MOST_PARAMETERS or 2 * size > machine.usable_memory():
        raise ValueError(
            f"this network is too large for BFGS, whose matrix would take {size / 2**30:,.1f} GiB "
            f"for {parameters:,} parameters. The limit is {MOST_PARAMETERS:,} parameters, and half "
            "the memory. Use SOAP or LBFGS"
        )


def bfgs_scaling(b: float, h: float, size: int) -> tuple[float, float]:
    """τ and φ, from b = sᵀH⁻¹s / sᵀy, h = yᵀHy / sᵀy and the number of parameters."""
    return min(1, 1 / b), 1


def broyden_scaling(b: float, h: float, size: int) -> tuple[float, float]:
    """Al-Baali's choice within Broyden's family, as in Urbán, Stefanou and Pons (2025)."""
    a = max(b * h - 1, 1e-12)
    low = max(min(1, h * (1 - math.sqrt(a / (1 + a)))), 1e-12)
    theta = max((low - 1) / a, min(1 / low, 1 / b - 1))
    sigma = max(1 + theta * a, low)
    root, shrink = sigma ** (1 / (1 - size)), min(1, 1 / b)
    tau = min(shrink * root, sigma) if theta <= 0 else shrink * min(root, 1 / theta)
    return tau, (1 - theta) / sigma


class SelfScaledBFGS:
    """The solver."""

    def __init__(
        self,
        problem: FullBatch,
        iterations: int,
        tolerance: float,
        scaling: Callable[[float, float, int], tuple[float, float]] = bfgs_scaling,
    ) -> None:
        self.problem, self.iterations, self.tolerance = problem, iterations, tolerance
        self.scaling = scaling

    def run(self, end_epoch: EndEpoch) -> StopReason:
        if self.iterations == 0:
            return "epochs"
        problem = self.problem
        parts = list(problem.state.memory_for("bfgs").arrays().values())
        self.H = inverse_hessian.InverseHessian(parts, problem.threads)
        self.gradient, self.direction = parts[-1]
        point = None
        with SerialBlas():
            for _ in range(self.iterations):
                with np.errstate(over="ignore", invalid="ignore"):
                    parameters = problem.read()
                    if point is None or parameters.tobytes() != point.parameters.tobytes():
                        point = self._begin(parameters)
                    if abs(point.gradient[idamax(point.gradient)]) <= self.tolerance:
                        return "tolerance"
                    point = self._iterate(point)
                if point is None:
                    return "stalled"
                if end_epoch(point.loss):
                    break
        return "epochs"

    def _begin(self, parameters: Array) -> Point:
        """Go on from a call or a callback that may have changed the weights or the data."""
        point = self.problem.evaluate(parameters)
        if math.isinf(point.loss):
            self.problem.refuse_start()
        if not self.problem.state.engine.steps:
            self._restart(point)
        elif not np.array_equal(point.gradient, self.gradient):
            self.H.aim(point.gradient)
        return point

    def _restart(self, point: Point) -> None:
        """From steepest descent, with a first step of at most unit length."""
        self.problem.state.engine.steps = 0
        self.H.restart(point.gradient)

    def _iterate(self, point: Point) -> Point | None:
        """The next point, or None if not even steepest descent finds a lower one."""
        engine, reached = self.problem.state.engine, point
        try:
            found = self._search(point)
            if found is None and engine.steps:
                self._restart(point)
                found = self._search(point)
            if found is None:
                return None
            length, reached = found
            reached.parameters[:] = self.problem.read()  # rounded to the dtype
            if not self.H.update(length, reached.gradient, self.scaling):
                self._restart(reached)
            engine.steps += 1
            return reached
        finally:
            if reached is point:
                self.problem.write(point.parameters)  # not a trial point

    def _search(self, start: Point) -> tuple[float, Point] | None:
        """A step length that meets the weak Wolfe conditions, and its point."""
        direction = self.direction
        slope = dot(start.gradient, direction)
        if not slope < 0:
            return None
        length = 1.0 if self.problem.state.engine.steps else min(1, 1 / math.sqrt(-slope))
        low, high = (0.0, start.loss, slope), None
        for _ in range(_MOST_TRIALS):
            trial = self.problem.evaluate(start.parameters + length * direction)
            here = (length, trial.loss, dot(trial.gradient, direction))
            if not trial.loss < start.loss + _SUFFICIENT_DECREASE * length * slope:
                high = here
            elif here[2] < _CURVATURE * slope:
                low = here
            else:
                return length, trial
            length = 3 * length if high is None else _interpolate(*low, *high)
        return None


def _interpolate(a: float, fa: float, da: float, b: float, fb: float, db: float) -> float:
    """Where the cubic with these values and slopes at a and b is least, well inside the two."""
    theta = da + db - 3 * (fb - fa) / (b - a)
    square = theta * theta - da * db
    if not 0 < square < math.inf:
        return a + (b - a) * (0.5 if math.isfinite(fb) else 0.1)
    root = math.sqrt(square)
    share = 1 - (db + root - theta) / (db - da + 2 * root or 1)
    return a + (b - a) * min(max(share, 0.1), 0.9)
