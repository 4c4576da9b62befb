"""One row at a time from Numba and from the exported C, against forward passes written by hand."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from bench.harness import OURS, Case, Contender, Harness
from bench.problems import WORKLOADS
from bench.report import Row, Seconds, Table, at_least
from bench.surrogates import simulators
from fastmlp import MLP, Surrogate
from fastmlp.reference import Array

ROUNDS = 7
ROWS = 2000
# Simulators, and numbers of runs that lead to different networks.
FITS = [("borehole", 200), ("borehole", 5000), ("pendulum", 5000), ("arm", 20_000)]
# Each way of calling: the name of its contenders, their further arguments, and the ratio to reach.
WAYS = {"Numba": ("numba", (), 3), "GCC": ("c", ("gcc",), 2), "Clang": ("c", ("clang",), 2)}


def models(harness: Harness) -> Iterator[tuple[str, Any, Array]]:
    if harness.wants("tiny"):
        tiny = WORKLOADS["tiny"].with_rows(ROWS)
        yield "tiny", MLP.from_weights(*tiny.parameters(), tiny.activation), tiny.inputs()
    by_name = {simulator.name: simulator for simulator in simulators.SUITE}
    for name, runs in FITS:
        if harness.wants(title := f"{name}, {runs:,} runs"):
            model = Surrogate(seed=0, progress=False).fit(*by_name[name].sample(runs, seed=0))
            yield title, model, by_name[name].sample(ROWS, seed=1)[0]


def shape_of(model: Any) -> str:
    states = [model.state] if isinstance(model, MLP) else model._fit.ensemble.networks
    dense = [stage for stage in states[0].stages if stage.kind == "dense"]
    sizes = "-".join(map(str, [dense[0].inputs, *(stage.outputs for stage in dense)]))
    return f"{len(states)} × {sizes} {states[0].dtype}"


def race(harness: Harness, name: str, way: str, model: Any, X: Array) -> Row:
    language, more, target = WAYS[way]
    tasks = [
        (OURS, f"{language}_export", more),
        ("sums of rows", f"{language}_by_hand", (*more, False)),
        ("dot products", f"{language}_by_hand", (*more, True)),
        ("predict", "predict", ()),
    ]
    contenders = [
        Contender(who, f"compiled.{task}", (model, X, *rest), one_core=True)
        for who, task, rest in tasks
    ]
    result = harness.race(Case(f"{name} from {way}", contenders))
    del result["predict"]  # it only vouches for the answers
    return {
        OURS: Seconds(result[OURS] / ROWS),
        "By hand": Seconds(result[result.fastest_peer] / ROWS),
        "Ratio": result.speedup(),
        **at_least(result.speedup(), target),
    }


def run(harness: Harness, options: Namespace) -> list[Table]:
    rows = [
        {"Model": name, "Networks": shape_of(model), "From": way}
        | race(harness, name, way, model, X)
        for name, model, X in models(harness)
        for way in WAYS
    ]
    note = "The time for a row, on one core. By hand is the quicker of two orders of the loops."
    return [Table("One row from compiled code", rows, note)]
