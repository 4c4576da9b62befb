"""Full-batch training with SciPy's L-BFGS-B."""

import math
from typing import Any

import numpy as np

from fastmlp._core.platform.blas_threads import SerialBlas
from fastmlp._core.records import Array
from fastmlp.training.driver import EndEpoch
from fastmlp.training.full_batch import FullBatch, Point
from fastmlp.training.history import StopReason


class LimitedMemoryBFGS:
    """The solver. It takes SciPy's options, and leaves SciPy's `result`."""

    result: Any

    def __init__(self, problem: FullBatch, options: Any) -> None:
        self.problem, self.options = problem, options
        self._accepted = problem.read()
        self._last_finite: Point | None = None

    def run(self, end_epoch: EndEpoch) -> StopReason:
        from scipy.optimize import minimize

        problem = self.problem
        if not self.options["maxiter"]:
            return "epochs"
        problem.state.forget_optimizer()

        def end_iteration(intermediate_result: Any) -> None:
            self._accepted[:] = intermediate_result.x
            problem.write(self._accepted)
            before = problem.read()
            stop = end_epoch(float(intermediate_result.fun))
            if not np.array_equal(before, problem.read()):
                raise ValueError("a callback changed the parameters, which L-BFGS cannot follow")
            if stop:
                raise StopIteration

        try:
            # Its algebra is too small for threads, which would spin on the cores that we need.
            with SerialBlas():
                self.result = minimize(
                    self._loss_and_gradient,
                    self._accepted.copy(),
                    jac=True,
                    method="L-BFGS-B",
                    callback=end_iteration,
                    options=self.options,
                )
        finally:
            problem.write(self._accepted)  # not a trial point of the line search
        if np.abs(self.result.jac).max() <= self.options["gtol"]:
            return "tolerance"
        return "epochs" if self.result.status == 1 else "stalled"

    def _loss_and_gradient(self, parameters: Array) -> tuple[float, Array]:
        with np.errstate(over="ignore", invalid="ignore"):
            point = self.problem.evaluate(parameters)
        if math.isfinite(point.loss):
            self._last_finite = point
            return point.loss, point.gradient
        if self._last_finite is None:
            self.problem.refuse_start()
        # The line search overshot. A steep rise that slopes the other way sends it back.
        _, loss, gradient = self._last_finite
        return loss + 10 * (abs(loss) + 1), -gradient
