"""Training and prediction on the five workloads, against every peer."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from bench import cases, chart
from bench.harness import OURS, Case, Harness
from bench.peak import measure_peak
from bench.problems import WORKLOADS
from bench.report import Row, Share, Table, at_least, geometric_mean
from fastmlp import _engine

ROUNDS = 5

# A target is the fastest peer's time over fastmlp's.
TRAINING_TARGETS = {"tiny": 4.5, "small": 3, "deep": 1.45, "image": 1.45, "wide": 1.35}
PREDICTION_TARGETS = {  # by the number of rows
    "tiny": {1: 10, 32: 4, 32_768: 1.8},
    "small": {1: 8, 32: 3.5, 32_768: 1.4},
    "deep": {1: 2, 32: 1.3, 32_768: 1.6},
    "image": {1: 1.5, 32: 1.15, 32_768: 1.25},
    "wide": {1: 1.1, 32: 1, 4_096: 1.15},
}
MEAN_TARGET = 2
FAMILIAR_PEERS = ["reference", "scikit-learn", "PyTorch"]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--chart", type=Path, help="also draw the ratios in this image file")


def _measure(harness: Harness, case: Case, target: float, flops: int, steps: int = 1) -> Row:
    result = harness.race(case)
    return {
        "Case": case.name,
        **result.against_fastest_peer(target, steps),
        **{f"vs {peer}": result.speedup(peer) for peer in FAMILIAR_PEERS},
        "GFLOP/s": round(flops / result[OURS] / 1e9, 1),
    }


def _table(title: str, rows: list[Row], peak: float) -> Table:
    if not rows:
        return Table(title)
    rows = [row | {"Of peak": Share(row["GFLOP/s"] / peak)} for row in rows]
    ratios = ["Ratio", *[f"vs {peer}" for peer in FAMILIAR_PEERS]]
    means = {column: geometric_mean(row[column] for row in rows) for column in ratios}
    rows.append({"Case": "geometric mean", **means, **at_least(means["Ratio"], MEAN_TARGET)})
    return Table(title, rows, f"Measured float32 peak on all threads: {peak:.0f} GFLOP/s.")


def run(harness: Harness, options: Namespace) -> list[Table]:
    training, prediction, peaks = [], [], []
    for name, workload in WORKLOADS.items():
        problem = workload.with_short_epoch()
        case = cases.training(f"train {name}", problem)
        if harness.wants(case.name):
            flops = problem.training_flops * problem.rows
            training.append(_measure(harness, case, TRAINING_TARGETS[name], flops, problem.steps))
        for rows, target in PREDICTION_TARGETS[name].items():
            case = cases.prediction(f"predict {name} × {rows:,}", workload.with_rows(rows))
            if harness.wants(case.name):
                prediction.append(_measure(harness, case, target, workload.prediction_flops * rows))
        # Like the times, the peak is the best of samples spread over the run.
        peaks.append(measure_peak("float32", _engine.config()["threads"]))

    tables = [
        _table("Training, per step", training, max(peaks)),
        _table("Prediction, per call", prediction, max(peaks)),
    ]
    if options.chart and (training or prediction):
        chart.draw([table for table in tables if table.rows], options.chart)
    return tables
