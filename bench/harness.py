"""Races between contenders, built to stay fair on a machine whose speed drifts.

Each contender lives in a process of its own. Once all the answers agree, the contenders take
short turns for several rounds, so that they meet the same conditions, and each keeps its best time.
The latency between the cores is measured around every turn, as a host may move them apart.
"""

import math
import re
import statistics
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from bench.machine import APART, measure_latency
from bench.report import Ratio, Row, Seconds, Share, at_least
from bench.worker import Worker

OURS = "fastmlp"
TURN = 0.03  # seconds, or two calls if they take longer

# Each library's module in bench.contenders.
MODULES = {
    OURS: "fastmlp",
    "JAX": "jax",
    "PyTorch": "torch",
    "ONNX Runtime": "onnxruntime",
    "scikit-learn": "sklearn",
    "NumPy": "numpy",
    "reference": "reference",
}


@dataclass(frozen=True, eq=False)
class Contender:
    """``task`` names a function in bench.contenders that turns ``arguments`` into a `Trial`."""

    name: str
    task: str
    arguments: tuple[Any, ...]
    one_core: bool = False

    def __str__(self) -> str:
        return f"{self.name} (one core)" if self.one_core else self.name


@dataclass(frozen=True)
class Case:
    """Contenders doing the same work. Each answer must be within ``tolerance`` of the last's."""

    name: str
    contenders: Sequence[Contender]
    tolerance: float = 1e-4


def line_up(task: str, *arguments: Any, peers: Iterable[str] = ()) -> list[Contender]:
    """Return fastmlp as it comes, then each peer both on all cores and on one."""
    entries = [(OURS, False), *[(peer, one_core) for peer in peers for one_core in (False, True)]]
    return [
        Contender(name, f"{MODULES[name]}.{task}", arguments, one_core)
        for name, one_core in entries
    ]


class Sample(NamedTuple):
    seconds: float
    latency: float
    """The mean of before and after its turn."""


class Result(dict[str, Seconds]):
    """The best time per call under each contender's name."""

    def __init__(self) -> None:
        self.samples: dict[Contender, list[Sample]] = {}

    def median(self, name: str, apart: bool | None = None) -> float:
        """Of all samples, or of those in one state of the cores; infinite if there are none."""
        groups = (
            [one.seconds for one in samples if apart in (None, one.latency > APART)]
            for contender, samples in self.samples.items()
            if contender.name == name
        )
        return min((statistics.median(group) for group in groups if group), default=math.inf)

    def by_state(self) -> Row:
        """The cells that show what the best times hide."""

        def ratio(apart: bool | None) -> Ratio | str:
            fastest = min(self.median(name, apart) for name in self if name != OURS)
            ours = self.median(OURS, apart)
            return Ratio(fastest / ours) if math.isfinite(fastest + ours) else ""

        states = [one.latency > APART for samples in self.samples.values() for one in samples]
        share = Share(statistics.fmean(states))
        return {"By medians": ratio(None), "Cores apart": share, "Then": ratio(True)}

    @property
    def fastest_peer(self) -> str:
        return min((name for name in self if name != OURS), key=self.__getitem__)

    def speedup(self, peer: str | None = None) -> Ratio:
        """Return the time of ``peer``, by default the fastest, over fastmlp's."""
        return Ratio(self[peer or self.fastest_peer] / self[OURS])

    def against_fastest_peer(self, target: float, steps: int = 1) -> Row:
        """Return the usual cells of a table, with the times divided among ``steps``."""
        return {
            OURS: Seconds(self[OURS] / steps),
            "Fastest peer": self.fastest_peer,
            "Its time": Seconds(self[self.fastest_peer] / steps),
            "Ratio": self.speedup(),
            **at_least(self.speedup(), target),
        }


class Harness:
    """Keeps the workers alive from one race to the next."""

    def __init__(self, rounds: int, pattern: str = "") -> None:
        self.rounds = rounds
        self.timings: dict[str, dict[str, float]] = {}  # by case, then by contender
        self.samples: dict[str, dict[str, list[Sample]]] = {}
        self._pattern = re.compile(pattern)
        self._workers: dict[str, Worker] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self._workers.values():
            worker.close()

    def wants(self, name: str) -> bool:
        return self._pattern.search(name) is not None

    def worker(self, contender: Contender) -> Worker:
        if str(contender) not in self._workers:
            self._workers[str(contender)] = Worker(contender.one_core)
        return self._workers[str(contender)]

    def prepare(self, case: Case) -> None:
        """Warm the contenders up and check their answers."""
        answers = [
            (each, self.worker(each).ask("prepare", case.name, each.task, each.arguments))
            for each in case.contenders
        ]
        oracle, expected = answers[-1]
        for contender, answer in answers:
            error = np.linalg.norm(np.ravel(answer) - np.ravel(expected))
            size = np.linalg.norm(expected)
            if not error <= case.tolerance * size:
                raise SystemExit(
                    f"{case.name}: the answer of {contender} is {error:.3g} away from that of "
                    f"{oracle}, whose norm is {size:.3g}."
                )

    def compare_all(self, targets: Iterable[tuple[Case, float]]) -> list[Row]:
        """Race each wanted case, and hold its ratio to its target."""
        wanted = [(case, target) for case, target in targets if self.wants(case.name)]
        results = self.race_together([case for case, _ in wanted])
        return [
            {"Case": case.name, **result.against_fastest_peer(target)}
            for (case, target), result in zip(wanted, results, strict=True)
        ]

    def race(self, case: Case) -> Result:
        return self.race_together([case])[0]

    def race_together(self, cases: Sequence[Case]) -> list[Result]:
        """Interleave several cases, so that a slow spell of the machine falls on none alone."""
        for case in cases:
            self.prepare(case)
        entries = [(case.name, contender) for case in cases for contender in case.contenders]
        results = {case.name: Result() for case in cases}
        latency = measure_latency()
        for _ in range(self.rounds):
            for name, contender in entries:
                times = self.worker(contender).ask("sample", name, TURN)
                before, latency = latency, measure_latency()
                samples = results[name].samples.setdefault(contender, [])
                samples += [Sample(seconds, (before + latency) / 2) for seconds in times[1:]]

        for name, contender in entries:
            self.worker(contender).ask("clear")
            result, samples = results[name], results[name].samples[contender]
            best = min(samples).seconds
            self.timings.setdefault(name, {})[str(contender)] = best
            self.samples.setdefault(name, {})[str(contender)] = samples
            result[contender.name] = Seconds(min(best, result.get(contender.name, math.inf)))
        for name, result in results.items():
            times = ", ".join(f"{contender} {seconds}" for contender, seconds in result.items())
            print(f"{name}: {times}", file=sys.stderr)
        return list(results.values())
