"""The engine's two ways to multiply, against each other: BLAS tiles and the register-tile loop."""

from argparse import Namespace

from bench.harness import Case, Contender, Harness
from bench.problems import WORKLOADS
from bench.report import Ratio, Seconds, Table
from fastmlp import _engine

ROUNDS = 4


def run(harness: Harness, options: Namespace) -> list[Table]:
    rows = []
    for name in ["small", "deep", "image", "wide"]:
        problem = WORKLOADS[name].with_short_epoch()
        ways = [Contender(way, "fastmlp.train_by", (problem, way)) for way in ("loop", "BLAS")]
        if harness.wants(name):
            result = harness.race(Case(name, ways, tolerance=0.05))
            steps = {way: Seconds(seconds / problem.steps) for way, seconds in result.items()}
            rows.append(
                {"Case": name, **steps, "BLAS over loop": Ratio(steps["BLAS"] / steps["loop"])}
            )
    return [Table("Training, per step", rows, f"Chosen here: {_engine.config()['products']}.")]
