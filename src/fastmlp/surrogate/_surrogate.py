"""The face of the surrogate."""

import os
import warnings
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from fastmlp._checks import arrays, settings
from fastmlp._checks.extras import require
from fastmlp._core.platform import machine
from fastmlp._core.platform.blas_threads import SerialBlas
from fastmlp._core.records import Array
from fastmlp._model.ensemble import Ensemble

from ._budget import Budget
from ._problem import Problem, Runs
from ._search import Search
from ._spread import Spread

_PLOTTED_POINTS = 2000


class _Fit(NamedTuple):
    """It never changes, so a thread can go on predicting with it while another fits anew."""

    ensemble: Ensemble
    is_flat: bool
    error: float
    checks: Array
    """True and predicted values of held-out runs, shaped (2, runs, outputs)."""
    spread: Spread | None


class Surrogate:
    """Learns a simulator from its runs, in raw units and with nothing to tune.

    It chooses the scaling, logarithms, networks and optimizers itself. Results are float64.

    Args:
        time_limit: Seconds to spend. By default a few, and about ten on 50,000 runs or more.
        tolerance: Stop as soon as `error_` is this small.
        uncertainty: Also learn what `predict(X, return_std=True)` needs.
        seed: Without a time limit, it gives the same model at any thread count.
        threads: At most so many. By default all usable cores.
        progress: Whether to show a bar. By default only for long fits that a person watches.

    Examples:
        >>> X = np.random.default_rng(0).uniform([1, 1e3], [2, 1e6], (200, 2))
        >>> model = fm.Surrogate(tolerance=1e-3, seed=0).fit(X, X[:, 0] * np.sqrt(X[:, 1]))
        >>> round(model([1.5, 1e4]))
        150
    """

    _fit: _Fit | None = None

    def __init__(
        self,
        time_limit: float | None = None,
        tolerance: float | None = None,
        uncertainty: bool = False,
        seed: int | np.random.Generator | None = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.time_limit, self.tolerance, self.uncertainty = time_limit, tolerance, uncertainty
        self.seed, self.threads, self.progress = seed, settings.threads(threads), progress
        self._check_limits()

    def _check_limits(self) -> None:
        for name in ("time_limit", "tolerance"):
            if (value := getattr(self, name)) is not None:
                setattr(self, name, settings.positive(name, value))

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        jacobians: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn afresh. After Ctrl-C, the surrogate holds the best model so far.

        Args:
            X: The inputs of each run, of shape (n, p).
            y: Its outputs, of shape (n, q) or (n,).
            jacobians: Their derivatives, of shape (n, q, p), or (n, p) for one output. NaN marks
                one that is not known.
            sample_weight: How much each run counts, 0 or more.

        Returns:
            The surrogate.

        Examples:
            >>> X = np.linspace(0, 3, 20)[:, None]
            >>> model = fm.Surrogate(tolerance=1e-3, seed=0).fit(X, np.sin(X), jacobians=np.cos(X))
            >>> model([1.5]).round(2)
            array([1.])
        """
        self._check_limits()
        threads = settings.threads(self.threads) or machine.default_threads()
        budget, rng = Budget(self.time_limit, self.progress), np.random.default_rng(self.seed)
        try:
            with SerialBlas():
                problem = Problem(Runs.read(X, y, jacobians, sample_weight), rng)
                budget.suit(len(problem.runs.X))
                search = Search(problem, budget, self.tolerance, threads, rng)
                try:
                    search.run()
                except KeyboardInterrupt:
                    if search.members:
                        self._fit = self._conclude(search)
                    raise
                self._fit = self._conclude(search)
        finally:
            budget.progress.close()
        if self.tolerance is not None and self.error_ > self.tolerance:
            warnings.warn(
                f"The held-out error is {self.error_:.2g}, above tolerance={self.tolerance:g}. "
                "A longer time_limit or more runs may reach it, unless the outputs are noisy.",
                stacklevel=2,
            )
        return self

    def _conclude(self, search: Search) -> _Fit:
        problem, (members, rows, predicted) = search.problem, search.best()
        shown = slice(max(_PLOTTED_POINTS // predicted.shape[1], 20))
        return _Fit(
            Ensemble(problem.in_raw_units(member.network) for member in members),
            problem.runs.is_flat,
            problem.error(rows, predicted),
            np.array([problem.runs.y[rows[shown]], predicted[shown]], float),
            Spread.learn(problem, members[0], rows, predicted) if self.uncertainty else None,
        )

    def _fitted(self) -> _Fit:
        if self._fit is None:
            raise NotFittedError("this Surrogate is not fitted yet; call fit first")
        return self._fit

    @property
    def error_(self) -> float:
        """The root mean square error on held-out runs, over each output's standard deviation."""
        return self._fitted().error

    def __call__(self, X: Any) -> Any:
        fit = self._fit or self._fitted()
        values = fit.ensemble.predict(X, self.threads)
        if not fit.is_flat:
            return values
        return values[0] if values.ndim == 1 else values[:, 0]

    @overload
    def predict(self, X: Any, return_std: Literal[False] = False) -> Any: ...
    @overload
    def predict(self, X: Any, return_std: Literal[True]) -> tuple[Any, Any]: ...
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The outputs, as from calling the surrogate: (n, p) → (n, q), or (p,) → (q,).

        After a `y` of shape (n,), this and the derivatives have no q axis.

        Args:
            X: Inputs in raw units.
            return_std: Also return each value's standard deviation. It needs `uncertainty=True`.

        Returns:
            The values, or with `return_std` a pair of them and their deviations.

        Examples:
            >>> X = np.linspace(1, 3, 100)[:, None]
            >>> model = fm.Surrogate(tolerance=3e-4, seed=0, uncertainty=True).fit(X, X[:, 0] ** 2)
            >>> values, deviations = model.predict([[2], [9]], return_std=True)
            >>> round(values[0]), (deviations < 0.01).tolist()
            (4, [True, False])
        """
        if not return_std:
            return self(X)
        fit = self._fitted()
        if fit.spread is None:
            raise ValueError("return_std needs a fit with Surrogate(uncertainty=True)")
        values = fit.ensemble.predict(X, self.threads)
        both = np.array([values, fit.spread.deviations(X, values, self.threads)])
        return tuple(both[..., 0] if fit.is_flat else both)

    def jacobian(self, X: Any) -> Array:
        """The derivatives by the raw inputs: (n, p) → (n, q, p), or (p,) → (q, p).

        Args:
            X: Inputs in raw units.

        Returns:
            For each row, a matrix with a row for each output.

        Examples:
            >>> X = np.linspace(1, 3, 100)[:, None]
            >>> model = fm.Surrogate(tolerance=3e-4, seed=0).fit(X, X[:, 0] ** 2)
            >>> model.jacobian([2]).round(1)
            array([4.])
        """
        fit = self._fitted()
        found = fit.ensemble.differentiate(X, 1, self.threads)
        return found[..., 0, :] if fit.is_flat else found

    def hessian(self, X: Any) -> Array:
        """The second derivatives: (n, p) → (n, q, p, p), or (p,) → (q, p, p).

        Args:
            X: Inputs in raw units.

        Returns:
            For each row and output, a symmetric matrix.

        Examples:
            >>> X = np.linspace(1, 3, 100)[:, None]
            >>> model = fm.Surrogate(tolerance=3e-4, seed=0).fit(X, X[:, 0] ** 2)
            >>> model.hessian([2]).round()
            array([[2.]])
        """
        fit = self._fitted()
        found = fit.ensemble.differentiate(X, 2, self.threads)
        return found[..., 0, :, :] if fit.is_flat else found

    def plot(self, ax: Any = None) -> Any:
        """Draw predicted against true values of held-out runs. It needs the `plot` extra.

        Several outputs are each drawn in units of their standard deviation.

        Args:
            ax: matplotlib axes; new ones by default.

        Returns:
            The axes.

        Examples:
            >>> X = np.linspace(1, 3, 100)[:, None]
            >>> model = fm.Surrogate(tolerance=3e-4, seed=0).fit(X, X[:, 0] ** 2)
            >>> model.plot().get_ylabel()
            'predicted'
        """
        fit = self._fitted()
        if ax is None:
            ax = require("matplotlib.pyplot", "plot").subplots()[1]
        checks, unit = fit.checks, ""
        if checks.shape[2] > 1:
            deviations, unit = checks[0].std(axis=0), " (standardised)"
            checks = (checks - checks[0].mean(axis=0)) / np.where(deviations, deviations, 1)
        ax.plot(*checks, linestyle="", marker=".", markersize=4, alpha=0.6)
        ends = checks.min(), checks.max()
        ax.plot(ends, ends, color="gray", linewidth=0.8, zorder=0)
        scale = "log" if 0 < 1000 * ends[0] < np.quantile(checks, 0.9) else "linear"
        ax.set(xlabel=f"true{unit}", ylabel=f"predicted{unit}", xscale=scale, yscale=scale)
        ax.set_title(f"Held-out runs: error {fit.error:.2g}")
        return ax

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `fastmlp.load`, replacing any old one only once it is whole.

        Args:
            path: Where to write.

        Examples:
            >>> X = np.linspace(1, 3, 100)[:, None]
            >>> model = fm.Surrogate(tolerance=3e-4, seed=0).fit(X, X[:, 0] ** 2)
            >>> model.save("square.safetensors")
            >>> round(fm.load("square.safetensors")([2]))
            4
        """
        from fastmlp.io import archive

        fit = self._fitted()
        members, tensors = fit.ensemble.export()
        seed = int(self.seed) if isinstance(self.seed, int | np.integer) else None
        limits = [self.time_limit, self.tolerance]
        fields = {
            "parameters": [*limits, bool(self.uncertainty), seed, self.threads, self.progress],
            "members": members,
            "flat": fit.is_flat,
            "error": fit.error,
        }
        if fit.spread:
            fields["spread"], more = fit.spread.export()
            tensors |= more
        archive.write(path, "Surrogate", fields, tensors | {"checks": fit.checks})

    def to_numba(self) -> Callable[[Array, Array], None]:
        """A snapshot of the surrogate for `numba.njit` code. It needs the `numba` extra.

        Returns:
            `f(x, out)`, which writes one row's outputs without the GIL or any allocation. After a
            `y` of shape (n,), `out` has one element.

        Examples:
            >>> X = np.linspace(1, 3, 50)[:, None]
            >>> f, out = fm.Surrogate(tolerance=1e-3).fit(X, X**2).to_numba(), np.empty(1)
            >>> f(np.array([2.0]), out)
            >>> round(out[0])
            4
        """
        from fastmlp._model.snapshot import Snapshot
        from fastmlp.io.numba import to_numba

        return to_numba(Snapshot(self._fitted().ensemble.describe()))

    def to_c(self, path: str | os.PathLike[str], name: str = "model") -> None:
        """Write one C99 file with `NAME_predict(x, out)` and `NAME_jacobian(x, out)` for one row.

        Args:
            path: The file, which needs only libm. Its numbers are doubles in raw units.
            name: A C identifier, with which every name in the file starts.

        Examples:
            >>> X = np.linspace(1, 3, 50)[:, None]
            >>> fm.Surrogate(tolerance=1e-3).fit(X, X**2).to_c("square.c", name="square")
        """
        from fastmlp.io.c import to_c

        to_c(self._fitted().ensemble.describe(), path, name)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX model from "input" to "output", in float64 and with `predict`'s shapes.

        Args:
            path: The file. Writing it needs the `onnx` extra.

        Examples:
            >>> X = np.linspace(1, 3, 50)[:, None]
            >>> fm.Surrogate(tolerance=1e-3).fit(X, X**2).to_onnx("square.onnx")
        """
        from fastmlp.io.onnx import to_onnx

        fit = self._fitted()
        to_onnx(fit.ensemble.describe(), path, fit.is_flat)

    @classmethod
    def restore(cls, fields: dict[str, Any], tensors: dict[str, Array]) -> Self:
        """For `fastmlp.load`."""
        model, ensemble = cls(*fields["parameters"]), Ensemble.restore(fields["members"], tensors)
        p, q = ensemble.n_inputs, ensemble.n_outputs
        checks = arrays.shaped("checks", tensors["checks"], (2, tensors["checks"].shape[1], q))
        spread = Spread.restore(fields["spread"], tensors, p, q) if "spread" in fields else None
        model._fit = _Fit(ensemble, bool(fields["flat"]), float(fields["error"]), checks, spread)
        return model

    def __repr__(self) -> str:
        names = "time_limit", "tolerance", "uncertainty", "seed", "threads", "progress"
        given = {name: getattr(self, name) for name in names}
        shown = (
            f"{name}={value!r}"
            for name, value in given.items()
            if value is not None and value is not False
        )
        return f"{type(self).__name__}({', '.join(shown)})"


class NotFittedError(ValueError, AttributeError):
    """As scikit-learn's, so that `hasattr(model, "error_")` tells whether it is fitted."""
