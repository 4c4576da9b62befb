"""The Fashion-MNIST example: its accuracy, and its speed against the peers."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from bench import cases
from bench.harness import OURS, Harness
from bench.problems import FashionProblem
from bench.report import Seconds, Share, Table, at_least
from examples import fashion_mnist

ROUNDS = 4
TARGETS = {"scikit-learn": 3, "PyTorch": 2, "JAX": 1, "reference": 1}
ROWS = 60_000 - 60_000 % fashion_mnist.BATCH_SIZE  # JAX's scan needs whole batches


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--folder", type=Path, default=fashion_mnist.DEBIAN_FOLDER)


def run(harness: Harness, options: Namespace) -> list[Table]:
    quality, speed = Table("The example"), Table(f"One epoch of {ROWS:,} images")
    if harness.wants(name := f"accuracy after {fashion_mnist.EPOCHS} epochs"):
        accuracy, seconds = fashion_mnist.train_and_test(options.folder)
        cells = {"Case": name, "Time": Seconds(seconds), "Test accuracy": Share(accuracy)}
        quality.rows.append(cells | at_least(Share(accuracy), 0.875))

    problem = FashionProblem(
        fashion_mnist.SIZES,
        "relu",
        "cross_entropy",
        fashion_mnist.BATCH_SIZE,
        ROWS,
        folder=options.folder,
    )
    case = cases.training("speed", problem, TARGETS, cases.LOOSE_TOLERANCE)
    if harness.wants(case.name):
        result = harness.race(case)
        speed.rows.append({"Library": OURS, "Time": result[OURS]})
        for peer, target in TARGETS.items():
            cells = {"Library": peer, "Time": result[peer], "Ratio": result.speedup(peer)}
            speed.rows.append(cells | at_least(result.speedup(peer), target))
    return [quality, speed]
