"""fastmlp against itself: threads, rival processes, fixed costs and growth with the rows."""

import itertools
import statistics
import subprocess
import sys
import tracemalloc
from argparse import Namespace
from collections.abc import Iterator, Sequence

from bench import cases
from bench.contenders.fastmlp import train
from bench.harness import OURS, Case, Contender, Harness, line_up
from bench.problems import WORKLOADS, Problem
from bench.report import Bytes, Ratio, Row, Seconds, Share, Table, at_least, at_most

ROUNDS = 7
LARGE_WORKLOADS = ["deep", "image", "wide"]
MIDDLING = {
    "one of 350": Problem((80, 350, 4), "relu", "cross_entropy", batch_size=100),
    "two of 250": Problem((40, 250, 250, 1), "relu", "mse", batch_size=100),
    "two of 480": Problem((200, 480, 480, 10), "relu", "cross_entropy", batch_size=96),
}
SHARED_TURN = 0.4  # seconds: many time slices, so that the scheduler's effect shows
IMPORT_TIMER = """
import time, scipy.linalg.cython_blas
start = time.perf_counter()
import fastmlp
print(time.perf_counter() - start)
"""


def _trainer(name: str, problem: Problem, threads: int | None = None) -> Contender:
    return Contender(name, "fastmlp.train", (problem.with_short_epoch(), threads))


def _threads(harness: Harness) -> Iterator[Row]:
    for name, problem in (WORKLOADS | MIDDLING).items():
        counts = {OURS: None, "two threads": 2, "one thread": 1}
        trainers = [_trainer(label, problem, threads) for label, threads in counts.items()]
        case = Case(f"threads {name}", trainers, tolerance=0)
        if harness.wants(case.name):
            result = harness.race(case)
            row = {"Case": case.name, "Default over one": result.speedup("one thread")}
            for state, apart in {"Cores near": False, "Cores apart": True}.items():
                gain = Ratio(result.median("one thread") / result.median("two threads", apart))
                row[state] = gain or ""
            has_target = gain and name in ("deep", "image", *MIDDLING)
            yield row | (at_least(gain, 1.7) if has_target else {})


def _slowest_at_once(harness: Harness, case: Case, contenders: Sequence[Contender]) -> float:
    """Return the worst mean time. The best sample would come from when the rival had finished."""
    workers = [harness.worker(contender) for contender in contenders]
    for worker in workers:
        worker.start("sample", case.name, SHARED_TURN)
    return max(statistics.fmean(worker.finish()) for worker in workers)


def _processes(harness: Harness) -> Iterator[Row]:
    for name in ["tiny", *LARGE_WORKLOADS]:
        pair = [_trainer(OURS, WORKLOADS[name]), _trainer("rival", WORKLOADS[name])]
        single = _trainer("one thread", WORKLOADS[name], threads=1)
        case = Case(f"processes {name}", [*pair, single], tolerance=0)
        if harness.wants(case.name):
            harness.prepare(case)
            alone, together = [], []
            for _ in range(harness.rounds):
                alone.append(_slowest_at_once(harness, case, [single]))
                together.append(_slowest_at_once(harness, case, pair))
            kept = Share(min(alone) / min(together))
            yield {"Case": case.name, "Of one thread's speed": kept, **at_least(kept, 0.85)}


def _one_row(harness: Harness) -> Iterator[Row]:
    tiny = WORKLOADS["tiny"]
    shapes = [(tiny.sizes[0],), (1, tiny.sizes[0])]
    forms = [
        Case(
            f"one row {'net(x)' if through_call else 'net.predict(x)'}, {shape} {dtype}",
            line_up("predict_row", tiny, through_call, shape, dtype),
        )
        for through_call, shape, dtype in itertools.product(
            [False, True], shapes, ["float32", "float64"]
        )
    ]
    forms = [case for case in forms if harness.wants(case.name)]
    for case, result in zip(forms, harness.race_together(forms), strict=True):
        yield {"Case": case.name, "Time": result[OURS]}


def _fixed_costs(harness: Harness) -> Iterator[Row]:
    case = cases.training("short fit, 150 rows", WORKLOADS["tiny"].with_rows(150), ["reference"])
    if harness.wants(case.name):
        seconds = harness.race(case)[OURS]
        yield {"Case": case.name, "Time": seconds, **at_most(seconds, 100e-6)}
    if harness.wants(name := "import, after SciPy's BLAS"):
        command = [sys.executable, "-c", IMPORT_TIMER]
        seconds = min(Seconds(subprocess.check_output(command)) for _ in range(harness.rounds))
        yield {"Case": name, "Time": seconds, **at_most(seconds, 30e-3)}


def _peak_memory(problem: Problem) -> int:
    """Return the most that one epoch holds, beyond the data and the network."""
    epoch = train(problem).call
    tracemalloc.start()
    epoch()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def _growth(harness: Harness) -> Iterator[Row]:
    for name, rows in {"tiny": 100_000, "small": 50_000, "image": 5_000}.items():
        if harness.wants(label := f"rows {name}, {rows:,} to {10 * rows:,}"):
            few, many = problems = [WORKLOADS[name].with_rows(n) for n in (rows, 10 * rows)]
            quick, slow = harness.race_together(
                [cases.training(f"{name} × {p.rows:,}", p, peers=()) for p in problems]
            )
            extra = _peak_memory(many) - _peak_memory(few)
            yield {
                "Case": label,
                "Time": Ratio(slow[OURS] / quick[OURS]),
                "Extra memory": Bytes(extra),
                "Bytes per extra row": round(extra / (many.rows - few.rows), 1),
            }


def run(harness: Harness, options: Namespace) -> list[Table]:
    return [
        Table("Two threads' training speed over one's, by medians", list(_threads(harness))),
        Table("The slower of two processes training at once", list(_processes(harness))),
        Table("Fixed costs on tiny", [*_one_row(harness), *_fixed_costs(harness)]),
        Table("An epoch on ten times the rows", list(_growth(harness))),
    ]
