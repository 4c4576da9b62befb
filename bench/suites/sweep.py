"""Training and prediction on seeded random networks, worst ratio first."""

import math
import random
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from bench import cases
from bench.harness import Case, Harness
from bench.problems import ACTIVATIONS, LOSSES, Problem
from bench.report import Row, Table, at_least, geometric_mean

ROUNDS = 3
MEAN_TARGET, WORST_TARGET = 2, 1.1
DTYPES = ("float32", "float64")

# scikit-learn lacks most of the activations and losses.
TRAINING_PEERS = ("JAX", "PyTorch", "reference")
PREDICTION_PEERS = ("ONNX Runtime", "JAX", "PyTorch", "NumPy")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--networks", type=int, default=40)


def random_problems(seed: int, count: int) -> Iterator[Problem]:
    """Draw sizes log-uniformly. Activations and losses take turns, so that all of them appear."""
    rng = random.Random(seed)
    activations = rng.sample(ACTIVATIONS, len(ACTIVATIONS))
    losses = rng.sample(LOSSES, len(LOSSES))

    def size(low: int, high: int) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    for i in range(count):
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


def _measure(harness: Harness, entries: list[tuple[Case, Problem]]) -> list[Row]:
    rows: list[Row] = []
    for dtype in DTYPES:  # apart, since JAX's precision is a setting of its whole process
        wanted = [(c, p) for c, p in entries if p.dtype == dtype and harness.wants(c.name)]
        results = harness.race_together([case for case, _ in wanted])
        rows += [
            {"Case": case.name, **result.against_fastest_peer(WORST_TARGET, problem.steps)}
            | result.by_state()
            for (case, problem), result in zip(wanted, results, strict=True)
        ]
    return rows


def _table(title: str, rows: list[Row]) -> Table:
    if rows:
        rows = sorted(rows, key=lambda row: row["Ratio"])
        mean = geometric_mean(row["Ratio"] for row in rows)
        medians = {"By medians": geometric_mean(row["By medians"] for row in rows)}
        rows.append(
            {"Case": "geometric mean", "Ratio": mean, **at_least(mean, MEAN_TARGET)} | medians
        )
    return Table(title, rows)


def run(harness: Harness, options: Namespace) -> list[Table]:
    training, prediction = [], []
    for i, problem in enumerate(random_problems(options.seed, options.networks)):
        name = f"{i:02}: {problem}, batch {problem.batch_size}"
        epoch = problem.with_short_epoch(flops=1e9, fewest_steps=2, most_steps=64)
        training.append((cases.training(f"train {name}", epoch, TRAINING_PEERS), epoch))
        batch = problem.with_rows(problem.batch_size)
        prediction.append((cases.prediction(f"predict {name}", batch, PREDICTION_PEERS), batch))
    return [
        _table("Training, per step", _measure(harness, training)),
        _table("Prediction, per batch", _measure(harness, prediction)),
    ]
