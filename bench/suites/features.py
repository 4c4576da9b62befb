"""Other activations and losses, dropout, single steps, Jacobians and sparse input."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace

from bench import cases
from bench.harness import OURS, Case, Harness, line_up
from bench.problems import ACTIVATIONS, LOSSES, WORKLOADS, Problem, SparseProblem
from bench.report import Ratio, Row, Seconds, Table, at_most

ROUNDS = 4
PLAIN = WORKLOADS["deep"].with_short_epoch()
TINY = WORKLOADS["tiny"]
SPARSE = SparseProblem((20_000, 128, 10), "relu", "cross_entropy", batch_size=200, rows=4_000)
OUTPUTS_FOR_LOSS = {"quantile": 3, "cross_entropy": 10}


def _variants() -> Iterator[tuple[str, Problem]]:
    for activation in ACTIVATIONS:
        if activation != PLAIN.activation:
            yield activation, replace(PLAIN, activation=activation)
    for loss in LOSSES:
        if loss != PLAIN.loss:
            sizes = (*PLAIN.sizes[:-1], OUTPUTS_FOR_LOSS.get(loss, 1))
            yield loss, replace(PLAIN, loss=loss, sizes=sizes)
    yield "dropout", replace(PLAIN, dropout=0.1)
    yield "gelu, huber and dropout", replace(PLAIN, activation="gelu", loss="huber", dropout=0.1)


def _cost_of_variants(harness: Harness) -> Iterator[Row]:
    plain = cases.training("deep", PLAIN, peers=())
    for name, problem in _variants():
        tolerance = cases.LOOSE_TOLERANCE if problem.dropout else cases.TRAINING_TOLERANCE
        case = cases.training(f"deep with {name}", problem, ["JAX"], tolerance)
        if harness.wants(case.name):
            result, baseline = harness.race_together([case, plain])
            cost = Ratio(result[OURS] / baseline[OURS])
            yield {
                "Case": case.name,
                OURS: Seconds(result[OURS] / problem.steps),
                "Over plain ReLU": cost,
                **at_most(cost, 1.25),
                "vs JAX": result.speedup(),
                "Beats JAX": result.speedup() > 1,
            }


def _jacobian(rows: int) -> Case:
    contenders = line_up("jacobian", TINY.with_rows(rows), peers=["JAX"])
    return Case(f"jacobian tiny × {rows:,}", contenders)


def run(harness: Harness, options: Namespace) -> list[Table]:
    steppers = line_up("step", TINY.with_rows(TINY.batch_size), peers=["PyTorch"])
    targets = [
        (Case("step tiny", steppers, cases.TRAINING_TOLERANCE), 20),
        (_jacobian(10_000), 2),
        (_jacobian(1), 4),
        (cases.training("sparse epoch", SPARSE, ["scikit-learn"]), 4),
    ]
    return [
        Table("Variants of deep, per training step", list(_cost_of_variants(harness))),
        Table("Other calls", harness.compare_all(targets)),
    ]
