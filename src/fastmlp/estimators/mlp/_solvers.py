"""scikit-learn's objective, rate policies and stopping rules, as policies of the one driver.

The solvers read an estimator's parameters and keep its record of progress up to date, so that it
is whole however they end. The caller holds `state.writing()`.
"""

import functools
import math
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy
from sklearn.exceptions import ConvergenceWarning

from fastmlp._core.records import Data, Objective, Rule
from fastmlp._model.state import State
from fastmlp.estimators.mlp._random import Draws
from fastmlp.estimators.mlp._targets import Targets
from fastmlp.losses import Loss
from fastmlp.training import driver
from fastmlp.training.data import weighted_mean
from fastmlp.training.descent import Descent, Epoch, Learner
from fastmlp.training.full_batch import FullBatch
from fastmlp.training.history import History
from fastmlp.training.lbfgs import LimitedMemoryBFGS
from fastmlp.training.monitor import Monitor
from fastmlp.training.validation import predict_rows

LONGEST_CURVE = 1000
"""Beyond so many entries in `loss_curve_`, `partial_fit` drops one for each that it adds."""

_AUTOMATIC_BATCH = 200
_LOWEST_ADAPTIVE_RATE = 1e-6
_CALLER = 4  # the stack level of the line that called `fit`


class Task(NamedTuple):
    """What one call trains, and on what. All of it has been checked."""

    state: State
    targets: Targets
    loss: Loss
    data: Data
    held_out: Data | None
    draws: Draws
    threads: int | None


@functools.lru_cache(maxsize=64)
def _objective(loss: Loss, outputs: int, alpha: float = 0.0) -> Objective:
    """The sum over the outputs, with squared errors halved."""
    scale = 0.5 if loss.name == "mse" else 1.0
    return loss.objective(outputs)._replace(scale=scale, penalty=alpha, divide_by_weights=True)


def _mean_objective(task: Task, data: Data, alpha: float = 0.0) -> Objective:
    """Divided by the mean weight of all rows, not of each batch."""
    plain = _objective(task.loss, task.targets.outputs, alpha)
    weighted = weighted_mean(plain, data)
    return weighted._replace(penalty=alpha * weighted.scale / plain.scale, divide_by_weights=False)


def _deviance_offset(data: Data, batch_size: int) -> float:
    """What turns the engine's Poisson loss into half the deviance, which is 0 at a perfect fit."""
    rows = slice(None) if data.rows is None else data.rows
    y = data.y[rows].astype(np.float64)
    offsets = (xlogy(y, y) - y).sum(axis=1)
    if data.weights is None:
        return float(offsets.mean())
    weights, starts = data.weights[rows], np.arange(0, len(y), batch_size)
    sums, totals = np.add.reduceat(weights * offsets, starts), np.add.reduceat(weights, starts)
    means = sums / np.where(totals, totals, 1)
    return float(np.average(means, weights=np.diff(starts, append=len(y))))


def _report(estimator: Any, loss: float) -> None:
    estimator.n_iter_ += 1
    estimator.loss_ = loss
    if estimator.verbose:
        print(f"Iteration {estimator.n_iter_}, loss = {loss:.8f}")


def run_lbfgs(estimator: Any, task: Task) -> None:
    state, data = task.state, task.data
    objective = _mean_objective(task, data, float(estimator.alpha))
    penalty = objective.penalty / data.size
    decay = np.concatenate(
        [np.full(part.size, penalty * (part.ndim == 2)) for part in state.groups.values()]
    )
    offset = _deviance_offset(data, data.size) if objective.loss == "poisson" else 0.0
    options = {"maxiter": estimator.max_iter, "maxfun": estimator.max_fun, "gtol": estimator.tol}

    problem = FullBatch(state, data, objective, decay, task.threads, offset)
    solver = LimitedMemoryBFGS(problem, options)
    driver.train(solver, Monitor(callbacks=[lambda history: _report(estimator, history.loss[-1])]))
    result = solver.result
    estimator.loss_ = float(result.fun)
    if not result.success:
        warnings.warn(
            f"L-BFGS stopped after {result.nit} iterations without converging ({result.message}). "
            "Raise max_iter or max_fun, or scale the data.",
            ConvergenceWarning,
            stacklevel=_CALLER,
        )


class Policy:
    """The rows and rate of each epoch of SGD or Adam, and when to stop."""

    def __init__(self, estimator: Any, task: Task, rule: Rule) -> None:
        self.estimator, self.task = estimator, task
        self.schedule = estimator.learning_rate if estimator.solver == "sgd" else "constant"
        rows, asked = task.data.size, estimator.batch_size
        batch_size = min(rows, _AUTOMATIC_BATCH if isinstance(asked, str) else int(asked))
        if not isinstance(asked, str) and asked > rows:
            message = f"batch_size={asked} exceeds the {rows} training rows, and is clipped to them"
            warnings.warn(message, stacklevel=_CALLER)
        objective = _objective(task.loss, task.targets.outputs, float(estimator.alpha))
        if batch_size == 1 and task.data.weights is not None:
            # Dividing each batch by its weight would cancel the weights.
            if rows > 1 and task.data.weights.any():
                objective = _mean_objective(task, task.data, objective.penalty)
            objective = objective._replace(divide_by_weights=False)
        self.learner = Learner(task.state, objective, rule, batch_size, False, estimator.dropout)
        self.data = task.data  # in the present epoch's order
        judge = self._judge if task.held_out else None
        self.monitor = Monitor([task.state.engine.parameters], judge, callbacks=[self._record])
        self._open_record()

    def _open_record(self) -> None:
        """Start what is missing, as the solver or early stopping may have changed since."""
        estimator = self.estimator
        if not hasattr(estimator, "loss_curve_"):
            estimator.loss_curve_, estimator.best_loss_ = [], math.inf
            estimator.validation_scores_ = estimator.best_validation_score_ = None
            estimator._no_improvement_count = 0
        if self.task.held_out and estimator.best_loss_ is not None:
            estimator.validation_scores_, estimator.best_validation_score_ = [], -math.inf
            estimator.best_loss_, estimator._no_improvement_count = None, 0
        elif self.task.held_out:  # the last fit ended on its best weights
            self.monitor.keep(-estimator.best_validation_score_)
        elif estimator.best_loss_ is None:
            estimator.best_loss_, estimator._no_improvement_count = math.inf, 0
        if self.schedule == "constant":
            estimator._rate_factor = 1.0

    def run(self) -> None:
        """Train with a fresh optimizer until progress stalls, or for `max_iter` epochs."""
        estimator = self.estimator
        self.task.state.forget_optimizer()
        estimator._rate_factor = 1.0
        if self._train(self._epochs()).stop_reason != "epochs":
            return
        warnings.warn(
            f"Training reached max_iter={estimator.max_iter} epochs without converging.",
            ConvergenceWarning,
            stacklevel=_CALLER,
        )

    def run_once(self) -> None:
        """Go on for one epoch."""
        estimator, data = self.estimator, self.task.data
        if data.weights is not None and not data.weights.any():
            return  # its loss of zero would pass for the best
        self.data = self.task.draws.shuffle_once(data) if estimator.shuffle else data
        self._train([(Epoch(self.data, self._rate),)])
        if len(estimator.loss_curve_) > LONGEST_CURVE:
            del estimator.loss_curve_[0]

    @property
    def _rate(self) -> float:
        # Kept as a factor, so that a new learning_rate_init takes effect under every policy.
        return float(self.estimator.learning_rate_init) * float(self.estimator._rate_factor)

    def _train(self, plan: Iterable[tuple[Epoch]]) -> History:
        return driver.train(Descent([self.learner], plan, self.task.threads), self.monitor)

    def _epochs(self) -> Iterator[tuple[Epoch]]:
        for _ in range(self.estimator.max_iter):
            if self.estimator.shuffle:
                self.data = self.task.draws.shuffle(self.data)
            yield (Epoch(self.data, self._rate),)

    def _record(self, history: History) -> bool:
        """Bring the estimator's attributes up to date, and return whether to stop."""
        estimator, learner, data, loss = self.estimator, self.learner, self.data, history.loss[-1]
        if learner.objective.loss == "poisson":
            pooled = learner.batch_size if learner.objective.divide_by_weights else data.size
            loss += _deviance_offset(data, pooled)
        estimator.t_ += data.size
        estimator.loss_curve_.append(loss)
        _report(estimator, loss)
        if self.schedule == "invscaling":
            estimator._rate_factor = float(estimator.t_ + 1) ** -float(estimator.power_t)

        scores = history.validation_metric
        improved = self._record_score(scores[-1]) if scores else self._record_loss(loss)
        estimator._no_improvement_count = 0 if improved else estimator._no_improvement_count + 1
        return (
            bool(estimator._no_improvement_count > estimator.n_iter_no_change) and self._give_up()
        )

    def _record_loss(self, loss: float) -> bool:
        best = self.estimator.best_loss_
        self.estimator.best_loss_ = min(best, loss)
        return bool(loss <= best - self.estimator.tol)

    def _record_score(self, score: float) -> bool:
        estimator = self.estimator
        best = estimator.best_validation_score_
        estimator.validation_scores_.append(score)
        estimator.best_validation_score_ = max(best, score)
        if estimator.verbose:
            print(f"Validation score: {score:f}")
        return bool(score >= best + estimator.tol)

    def _judge(self, history: History) -> float:
        task, held_out = self.task, self.task.held_out
        assert held_out is not None
        if task.loss.name in ("mae", "huber", "quantile"):  # R² would favour the mean
            objective = _mean_objective(task, held_out)
            score = -task.state.engine.measure(held_out, objective, None, None, task.threads)
        else:
            score = task.targets.score(*predict_rows(task.state, held_out, task.threads))
        history.validation_metric.append(score)
        return -score

    def _give_up(self) -> bool:
        """After a stall, lower an adaptive rate if it can go lower, or else stop."""
        estimator = self.estimator
        goes_on = self.schedule == "adaptive" and self._rate > _LOWEST_ADAPTIVE_RATE
        if goes_on:
            estimator._rate_factor /= 5
            estimator._no_improvement_count = 0
        if estimator.verbose:
            print(
                f"No gain of tol={estimator.tol:g} in over {estimator.n_iter_no_change} epochs.",
                f"The learning rate is now {self._rate:g}." if goes_on else "Stopping.",
            )
        return not goes_on
