"""MLPClassifier and MLPRegressor against scikit-learn's, with the same settings and dtype."""

from argparse import Namespace
from typing import Any

from bench.cases import TRAINING_TOLERANCE
from bench.harness import OURS, Case, Contender, Harness
from bench.problems import WORKLOADS
from bench.report import Table

ROUNDS = 3
EPOCHS = 2
WORKLOAD_TARGETS = {"tiny": 20, "small": 8, "deep": 3, "image": 3, "wide": 2}


def _case(name: str, task: str, *arguments: Any, also_on_one_core: bool = True) -> Case:
    task, theirs = f"estimators.{task}", ("sklearn.neural_network", *arguments)
    contenders = [
        Contender(OURS, task, ("fastmlp", *arguments)),
        Contender("scikit-learn", task, theirs),
    ]
    if also_on_one_core:
        contenders.append(Contender("scikit-learn", task, theirs, one_core=True))
    return Case(name, contenders, TRAINING_TOLERANCE)


def run(harness: Harness, options: Namespace) -> list[Table]:
    targets = [
        (_case("fit digits, defaults", "fit_digits", {}), 5),
        (_case("fit digits, L-BFGS", "fit_digits", {"solver": "lbfgs"}), 2),
        *[
            (_case(f"fit {name}", "fit_workload", WORKLOADS[name].with_short_epoch(), EPOCHS), goal)
            for name, goal in WORKLOAD_TARGETS.items()
        ],
        (_case("predict, one row", "predict_row", "predict"), 20),
        (_case("predict_proba, one row", "predict_row", "predict_proba"), 20),
        (_case("partial_fit, 32 rows", "partial_fit", 32), 20),
        (_case("grid search, n_jobs=2", "grid_search", 2, also_on_one_core=False), 4),
    ]
    return [Table("Estimators, per call", harness.compare_all(targets))]
