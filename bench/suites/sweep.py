"""Training and prediction on seeded random networks, worst ratio first."""

import itertools
import math
import random
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from bench import cases
from bench.harness import OURS, Case, Harness
from bench.machine import measure_peak
from bench.problems import ACTIVATIONS, LOSSES, Problem
from bench.report import Row, Share, Table, at_least, geometric_mean
from fastmlp._core import builds

ROUNDS = 3
MEAN_TARGET, MIDDLING_TARGET, WORST_TARGET = 2, 1.75, 1.1
DTYPES = ("float32", "float64")

# scikit-learn lacks most of the activations and losses.
TRAINING_PEERS = ("JAX", "PyTorch", "reference")
PREDICTION_PEERS = ("ONNX Runtime", "JAX", "PyTorch", "NumPy")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--networks", type=int, default=40)
    parser.add_argument(
        "--middling",
        action="store_true",
        help="keep only float32 networks of 20,000 to 200,000 parameters",
    )


def random_problems(seed: int) -> Iterator[Problem]:
    """Draw sizes log-uniformly. Activations and losses take turns, so that all of them appear."""
    rng = random.Random(seed)
    activations = rng.sample(ACTIVATIONS, len(ACTIVATIONS))
    losses = rng.sample(LOSSES, len(LOSSES))

    def size(low: int, high: int) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    for i in itertools.count():
        loss = losses[i % len(losses)]
        hidden = [size(3, 1500) for _ in range(rng.randint(0, 7))]
        activation = activations[i % len(activations)]
        if activation == "exp":
            del hidden[3:]  # a taller tower of exponentials overflows
        outputs = size(2 if loss == "cross_entropy" else 1, 1000)
        yield Problem(
            (size(1, 2000), *hidden, outputs),
            activation,
            loss,
            batch_size=size(1, 8192),
            dtype=rng.choice(DTYPES),
        )


def _is_middling(problem: Problem) -> bool:
    parameters = sum((m + 1) * n for m, n in itertools.pairwise(problem.sizes))
    return problem.dtype == "float32" and 20_000 <= parameters <= 200_000


def _measure(harness: Harness, entries: list[tuple[Case, Problem, int]], peak: float) -> list[Row]:
    """Each entry has the operations of a row, counted as in float32."""
    rows: list[Row] = []
    for dtype in DTYPES:  # apart, since JAX's precision is a setting of its whole process
        wanted = [one for one in entries if one[1].dtype == dtype and harness.wants(one[0].name)]
        results = harness.race_together([case for case, *_ in wanted])
        rows += [
            {"Case": case.name, **result.against_fastest_peer(WORST_TARGET, problem.steps)}
            | result.by_state()
            | {"Of peak": Share(flops * problem.rows / result[OURS] / 1e9 / peak)}
            for (case, problem, flops), result in zip(wanted, results, strict=True)
        ]
    return rows


def _table(title: str, rows: list[Row], target: float) -> Table:
    if rows:
        rows = sorted(rows, key=lambda row: row["Ratio"])
        mean = geometric_mean(row["Ratio"] for row in rows)
        medians = {"By medians": geometric_mean(row["By medians"] for row in rows)}
        rows.append({"Case": "geometric mean", "Ratio": mean, **at_least(mean, target)} | medians)
    return Table(title, rows)


def run(harness: Harness, options: Namespace) -> list[Table]:
    training, prediction = [], []
    drawn = filter(_is_middling if options.middling else None, random_problems(options.seed))
    for i, problem in enumerate(itertools.islice(drawn, options.networks)):
        name = f"{i:02}: {problem}, batch {problem.batch_size}"
        cost = 2 if problem.dtype == "float64" else 1
        epoch = problem.with_short_epoch(flops=1e9, fewest_steps=2, most_steps=64)
        case = cases.training(f"train {name}", epoch, TRAINING_PEERS)
        training.append((case, epoch, cost * problem.training_flops))
        batch = problem.with_rows(problem.batch_size)
        case = cases.prediction(f"predict {name}", batch, PREDICTION_PEERS)
        prediction.append((case, batch, cost * problem.prediction_flops))
    peak = measure_peak(builds.config()["threads"])
    target = MIDDLING_TARGET if options.middling else MEAN_TARGET
    return [
        _table("Training, per step", _measure(harness, training, peak), target),
        _table("Prediction, per batch", _measure(harness, prediction, peak), MEAN_TARGET),
    ]
