"""The two kinds of case that most suites are made of."""

from collections.abc import Iterable

from bench.harness import Case, line_up
from bench.problems import Problem

# The reference comes last, which makes it the oracle.
TRAINING_PEERS = ("JAX", "PyTorch", "scikit-learn", "reference")
PREDICTION_PEERS = ("ONNX Runtime", "NumPy", *TRAINING_PEERS)

# Rounding errors grow along a training run. Skipping the work would be an error of 1.
TRAINING_TOLERANCE = 0.05
# For runs that part ways: other dropout masks, or hundreds of steps at a high rate.
LOOSE_TOLERANCE = 0.5


def training(
    name: str,
    problem: Problem,
    peers: Iterable[str] = TRAINING_PEERS,
    tolerance: float = TRAINING_TOLERANCE,
) -> Case:
    """One shuffled epoch of Adam per call."""
    return Case(name, line_up("train", problem, peers=peers), tolerance)


def prediction(name: str, problem: Problem, peers: Iterable[str] = PREDICTION_PEERS) -> Case:
    """All the problem's rows per call, NumPy array in and NumPy array out."""
    return Case(name, line_up("predict", problem, peers=peers))
