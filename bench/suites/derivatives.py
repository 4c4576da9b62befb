"""Hessians, the gradient of a loss on derivatives, and BFGS, against jitted JAX."""

from argparse import Namespace
from collections.abc import Iterator

from bench.cases import LOOSE_TOLERANCE
from bench.harness import Case, Harness, line_up
from bench.problems import Problem
from bench.report import Table

ROUNDS = 3
TARGET, ITERATIONS = 2, 40


def _cases(dtype: str) -> Iterator[Case]:
    def race(task: str, sizes: tuple[int, ...], rows: int, *more: int) -> Case:
        problem = Problem(sizes, "tanh", "mse", rows, rows, dtype)
        name = f"{task.replace('_', ' ')} {'-'.join(map(str, sizes))} {dtype} × {rows:,}"
        contenders = line_up(task, problem, *more, peers=["JAX"])
        return Case(name, contenders, LOOSE_TOLERANCE if more else 1e-3)

    for sizes in [(4, 32, 32, 1), (10, 64, 64, 64, 3)]:
        yield from (race("hessian", sizes, rows) for rows in (1, 2000))
        yield from (race("derivative_gradient", sizes, rows) for rows in (64, 4000))
    if dtype == "float64":
        yield race("bfgs", (4, 16, 16, 1), 300, ITERATIONS)
        yield race("bfgs", (8, 48, 48, 1), 5000, ITERATIONS)


def run(harness: Harness, options: Namespace) -> list[Table]:
    # Apart, since JAX's precision is a setting of its whole process.
    rows = [
        row
        for dtype in ("float32", "float64")
        for row in harness.compare_all((case, TARGET) for case in _cases(dtype))
    ]
    return [Table("Per call", rows, f"A call of BFGS is {ITERATIONS} iterations.")]
