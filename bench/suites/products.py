"""BLAS against the loops, on whole products without zeros, and what the engine makes of them."""

from argparse import Namespace

from bench.harness import OURS, Case, Contender, Harness
from bench.problems import Problem
from bench.report import Ratio, Table
from fastmlp._core import builds

ROUNDS = 5
# Rows, and the side of a square layer.
SHAPES = [(32, 64), (128, 256), (256, 256), (1024, 128), (512, 512), (512, 1024), (4096, 1024)]


def run(harness: Harness, options: Namespace) -> list[Table]:
    rows = []
    for dtype in ("float32", "float64"):
        for height, side in SHAPES:
            name = f"{height:,} × {side:,} {dtype}"
            problem = Problem((side, side), "identity", "mse", height, height, dtype)
            ways = [
                Contender(way, "fastmlp.multiply", (problem, way), one_core=True)
                for way in (OURS, "loops", "BLAS")
            ]
            if harness.wants(name):
                result = harness.race(Case(name, ways))
                ratios = {way: Ratio(result[way] / result["loops"]) for way in ("BLAS", OURS)}
                rows.append({"Rows × side": name, "Loops": result["loops"], **ratios})
    note = f"Times over the loops', on one core. Large products: {builds.config()['products']}."
    return [Table("Products", rows, note)]
