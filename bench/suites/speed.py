"""Training and prediction on the five workloads, against every peer."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from bench import cases, chart
from bench.harness import OURS, Case, Harness, Result
from bench.machine import measure_peak
from bench.problems import WORKLOADS
from bench.report import Row, Share, Table, at_least, geometric_mean
from fastmlp._core import builds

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
FAMILIAR_PEERS = ["reference", "scikit-learn", "PyTorch"]

Entry = tuple[Case, float, int, int]  # with its target, and the operations and steps of a call


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--chart", type=Path, help="also draw the ratios in this image file")


def _row(case: Case, result: Result, target: float, flops: int, steps: int) -> Row:
    return {
        "Case": case.name,
        **result.against_fastest_peer(target, steps),
        **result.by_state(),
        **{f"vs {peer}": result.speedup(peer) for peer in FAMILIAR_PEERS},
        "GFLOP/s": round(flops / result[OURS] / 1e9, 1),
    }


def _training() -> Iterator[Entry]:
    for name, workload in WORKLOADS.items():
        problem = workload.with_short_epoch()
        case = cases.training(f"train {name}", problem)
        yield case, TRAINING_TARGETS[name], problem.training_flops * problem.rows, problem.steps


def _prediction() -> Iterator[Entry]:
    for name, workload in WORKLOADS.items():
        for rows, target in PREDICTION_TARGETS[name].items():
            case = cases.prediction(f"predict {name} × {rows:,}", workload.with_rows(rows))
            yield case, target, workload.prediction_flops * rows, 1


def _measure(harness: Harness, entries: Iterable[Entry]) -> list[Row]:
    wanted = [entry for entry in entries if harness.wants(entry[0].name)]
    results = harness.race_together([case for case, *_ in wanted])
    return [
        _row(case, result, target, flops, steps)
        for (case, target, flops, steps), result in zip(wanted, results, strict=True)
    ]


def _table(title: str, rows: list[Row], peak: float, target: float) -> Table:
    if not rows:
        return Table(title)
    rows = [row | {"Of peak": Share(row["GFLOP/s"] / peak)} for row in rows]
    ratios = ["Ratio", "By medians", *[f"vs {peer}" for peer in FAMILIAR_PEERS]]
    means = {column: geometric_mean(row[column] for row in rows) for column in ratios}
    rows.append({"Case": "geometric mean", **means, **at_least(means["Ratio"], target)})
    return Table(title, rows, f"Measured float32 peak on all threads: {peak:.0f} GFLOP/s.")


def run(harness: Harness, options: Namespace) -> list[Table]:
    # Like the times, the peak is the best of samples spread over the run.
    peak = partial(measure_peak, builds.config()["threads"])
    peaks = [peak()]
    training = _measure(harness, _training())
    peaks.append(peak())
    prediction = _measure(harness, _prediction())
    peaks.append(peak())
    tables = [
        _table("Training, per step", training, max(peaks), 2),
        _table("Prediction, per call", prediction, max(peaks), 2.5),
    ]
    if options.chart and (training or prediction):
        chart.draw([table for table in tables if table.rows], options.chart)
    return tables
