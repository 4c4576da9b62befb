"""Full-batch training with SciPy's L-BFGS-B. The caller holds `state.writing()`."""

import math
import threading
from typing import Any

import numpy as np

from fastmlp import _machine
from fastmlp._core.records import Array, Data, Objective
from fastmlp._state import State
from fastmlp.training import DivergenceError, EndEpoch


class _SerialBlas:
    """While any thread has this open, SciPy's BLAS starts no threads of its own.

    L-BFGS-B's algebra is too small to gain from them, and they spin on the cores that the engine
    needs. The limit is process-wide, so the last to leave restores it.
    """

    def __init__(self) -> None:
        self.lock, self.holders, self.earlier = threading.Lock(), 0, 1

    def __enter__(self) -> None:
        with self.lock:
            if not self.holders and (blas := _machine.blas()):
                self.earlier = blas.get_num_threads()
                blas.set_num_threads(1)
            self.holders += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.holders -= 1
            if not self.holders and (blas := _machine.blas()):
                blas.set_num_threads(self.earlier)


_serial_blas = _SerialBlas()


def run_lbfgs(
    state: State,
    data: Data,
    objective: Objective,
    decay: float | Array,
    options: Any,
    end_epoch: EndEpoch,
    threads: int | None,
    offset: float = 0.0,
) -> Any:
    """Minimise the loss plus ½ Σ decay · w² with SciPy, given its options; return its result.

    `offset` is added to the loss. It matters because SciPy stops on a small relative gain.
    """
    from scipy.optimize import minimize

    threads = threads or _machine.default_threads()  # now, as the default follows the BLAS's count
    engine, gradient = state.engine, np.zeros(state.size, state.dtype)
    accepted = state.flatten(engine.parameters).astype(np.float64)
    last_finite: list[Any] = []
    state.forget_moments()

    def loss_and_gradient(flat: Array) -> tuple[float, Array]:
        with np.errstate(over="ignore"):
            state.fill(engine.parameters, flat)
        loss = engine.measure(data, objective, gradient, None, threads)
        pull = decay * flat
        slope = gradient + pull
        if math.isfinite(loss) and np.isfinite(slope).all():
            last_finite[:] = loss + offset + float((pull * flat).sum()) / 2, slope
            return last_finite[0], slope
        if not last_finite:
            state.check_finite()
            raise DivergenceError
        # The line search overshot. A steep rise that slopes the other way sends it back.
        return last_finite[0] + 10 * (abs(last_finite[0]) + 1), -last_finite[1]

    def end_iteration(intermediate_result: Any) -> None:
        accepted[:] = intermediate_result.x
        state.fill(engine.parameters, accepted)
        before = engine.parameters.copy()
        stop = end_epoch(float(intermediate_result.fun))
        if not np.array_equal(before, engine.parameters):
            raise ValueError("a callback changed the parameters, which L-BFGS cannot follow")
        if stop:
            raise StopIteration

    try:
        with _serial_blas:
            return minimize(
                loss_and_gradient,
                accepted.copy(),
                jac=True,
                method="L-BFGS-B",
                callback=end_iteration,
                options=options,
            )
    finally:
        state.fill(engine.parameters, accepted)  # not a trial point of the line search
