"""Time to accuracy: `Surrogate` against Adam and SOAP in JAX, a Gaussian process and JENN."""

import statistics
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.harness import OURS, Case, Contender, Harness
from bench.report import Ratio, Row, Seconds, Table, at_most
from bench.surrogates import chart
from bench.surrogates.simulators import DEVELOPMENT, KEPT_ASIDE, SUITE, Simulator

ROUNDS = 5
GROUPS = {"suite": SUITE, "development": DEVELOPMENT, "aside": KEPT_ASIDE}
RATES = {"Adam": (0.003, 0.01), "SOAP": (0.01, 0.03)}
SHARES = {"a tenth": 0.1, "a quarter": 0.25, "equal": 1}
FEW_ROWS, TIMED_STEPS = 300, 200


class Error(float):
    def __str__(self) -> str:
        return f"{float(self):.1e}".replace("e-0", "e-")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--seconds", type=float, default=8, help="for each JAX run (%(default)s)")
    parser.add_argument("--chart", type=Path, help="also draw the suite's error against time")


class _Race:
    def __init__(self, harness: Harness, seconds: float) -> None:
        self.harness, self.seconds = harness, seconds
        self.jax_likes_one_core = False
        self.curves: dict[str, dict[float, list[float]]] = {}

    def _fit(self, library: str, task: str, *arguments: Any) -> tuple[Error, Seconds]:
        one_core = library == "JAX" and self.jax_likes_one_core
        worker = self.harness.worker(Contender(library, task, arguments, one_core))
        error, seconds = worker.ask("prepare", task, f"surrogates.{task}", arguments)
        worker.ask("clear")
        return Error(error), Seconds(seconds)

    def step(self) -> Table:
        """It also shows on how many cores JAX is quicker."""
        contenders = [
            Contender(library, "surrogates.soap_steps", (library, TIMED_STEPS), one_core)
            for library, one_core in [(OURS, False), ("JAX", False), ("JAX", True)]
        ]
        result = self.harness.race(Case("SOAP step", contenders, tolerance=0.1))
        times = self.harness.timings["SOAP step"]
        self.jax_likes_one_core = times["JAX (one core)"] < times["JAX"]
        row = {"Case": "3 × 64, batch 256", **result.against_fastest_peer(2.5, TIMED_STEPS)}
        return Table("A step of SOAP", [row])

    def many_rows(self, simulator: Simulator, rows: int, for_chart: bool) -> Row:
        row: Row = {"Simulator": simulator.name, "Runs": f"{rows:,}"}
        points = []
        for name, rates in RATES.items():
            row[name], rate = min(
                (self._fit("JAX", "in_jax", simulator, rows, self.seconds, name, rate)[0], rate)
                for rate in rates
            )
            points.append((f"{name} in JAX", self.seconds, row[name]))
            for seconds in [self.seconds / 10, self.seconds / 4] * for_chart:
                error = self._fit("JAX", "in_jax", simulator, rows, seconds, name, rate)[0]
                points.append((f"{name} in JAX", seconds, error))
        for name, share in (({"chart": 0.025} if for_chart else {}) | SHARES).items():
            row[name], taken = self._fit(OURS, "ours", simulator, rows, share * self.seconds, False)
            if taken > 1.05 * share * self.seconds + 0.01:
                print(f"{simulator.name}: {taken} overran {name} of the time", file=sys.stderr)
            points.append(("Surrogate", share * self.seconds, row[name]))
        for name, seconds, error in points * for_chart:
            self.curves.setdefault(name, {}).setdefault(seconds, []).append(error)
        print(row, file=sys.stderr)
        return {column: row[column] for column in ["Simulator", "Runs", *RATES, *SHARES]}

    def few_rows(self, simulator: Simulator) -> Row:
        fits = {
            "Gaussian process": self._fit("peers", "gaussian_process", simulator, FEW_ROWS),
            "JENN": self._fit("peers", "jenn", simulator, FEW_ROWS),
            "Values": self._fit(OURS, "ours", simulator, FEW_ROWS, None, False),
            "With derivatives": self._fit(OURS, "ours", simulator, FEW_ROWS, None, True),
        }
        errors = {name: error for name, (error, _) in fits.items()}
        return {"Simulator": simulator.name, **errors, "Its time": fits["With derivatives"][1]}


def _verdict(figure: str, rows: list[Row], ours: str, peers: Sequence[str], target: float) -> Row:
    ratios = [row[ours] / min(row[peer] for peer in peers) for row in rows]
    mean = Ratio(statistics.geometric_mean(ratios))
    return {"Error": figure, "Measured": mean, "Worst": Ratio(max(ratios)), **at_most(mean, target)}


def run(harness: Harness, options: Namespace) -> list[Table]:
    race = _Race(harness, options.seconds)
    tables = [race.step()]
    for group in options.groups:
        simulators = [one for one in GROUPS[group] if harness.wants(one.name)]
        if not simulators:
            continue
        for_chart = bool(options.chart) and group == "suite"
        many = [race.many_rows(one, n, for_chart) for n in (4000, 50_000) for one in simulators]
        few = list(map(race.few_rows, simulators))
        rivals = ["Gaussian process", "JENN"]
        verdicts = [
            _verdict("In a tenth of the time, over Adam's", many, "a tenth", ["Adam"], 1),
            _verdict("In a quarter of the time, over SOAP's", many, "a quarter", ["SOAP"], 1),
            _verdict("In equal time, over the better one's", many, "equal", list(RATES), 0.4),
            _verdict("300 runs, over the Gaussian process's", few, "Values", rivals[:1], 0.8),
            _verdict(
                "With derivatives, over the better peer's", few, "With derivatives", rivals, 0.2
            ),
        ]
        tables += [
            Table(f"{group}: JAX in {options.seconds:g} s, and Surrogate in a share of that", many),
            Table(f"{group}: {FEW_ROWS} runs", few),
            Table(f"{group}: geometric means", verdicts),
        ]
    if race.curves:
        chart.draw(race.curves, options.chart)
    return tables
