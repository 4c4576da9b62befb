"""TabularClassifier and TabularRegressor against boosting and RealMLP-TD, on real tables.

Cases are named "suite <table>", "effort <value>", "flights", "kept-aside <table>",
"development <table>" and "without <part>".
"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, geometric_mean

from bench.harness import OURS, Harness
from bench.report import Ratio, Row, Seconds, Table, at_least, at_most
from bench.tables import chart, datasets
from bench.tables.models import Boosting, Model, Ours, Outcome, RealMLP, measure

ROUNDS = 2  # of prediction; each model is fitted once
BOOSTING, REALMLP = "boosting", "RealMLP-TD"
EFFORTS = (1 / 16, 1 / 4, 1, 4)
PREDICTED = ("ggplot2/diamonds", "modeldata/ames", "modeldata/mlc_churn")
ABLATIONS = {
    "embeddings of numbers": {"intervals": 1},
    "learning differences": {"learn_differences": False},
    "the higher rate on tables": {"table_rate": 1},
    "the learned scale": {"scale_rate": 0},
    "bagging": {"members": 1},
    "the choice of a round": {"rounds": 1},
    "weight averaging": {"averaging": 0},
    "dropout": {"dropout": 0},
}

Outcomes = dict[datasets.Table, Outcome]
Results = Mapping[str, Outcomes]  # by contender


class Score(float):
    def __str__(self) -> str:
        return f"{float(self):.3f}"


class Megabytes(float):
    def __str__(self) -> str:
        return f"{self / 1e6:,.0f} MB"


class Fitter(ExitStack):
    """Gives each library a process of its own, so that none inherits another's thread settings."""

    def __init__(self, prediction_rounds: int = 0) -> None:
        super().__init__()
        self._prediction_rounds = prediction_rounds
        self._processes: dict[type, ProcessPoolExecutor] = {}

    def compare(self, models: Mapping[str, Model], tables: Iterable[datasets.Table]) -> Results:
        results: dict[str, Outcomes] = {name: {} for name in models}
        for table in tables:
            rounds = self._prediction_rounds if table.name in PREDICTED else 0
            for name, model in models.items():
                outcome = self._process(model).submit(measure, model, table, rounds).result()
                results[name][table] = outcome
                line = f"{table.name}, {name}: {_scores(outcome)} in {Seconds(outcome.seconds)}"
                print(line, file=sys.stderr)
        return results

    def _process(self, model: Model) -> ProcessPoolExecutor:
        if type(model) not in self._processes:
            process = ProcessPoolExecutor(1, get_context("spawn"))
            self._processes[type(model)] = self.enter_context(process)
        return self._processes[type(model)]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--chart", type=Path, help="draw accuracy against time in this PNG file")
    parser.add_argument(
        "--realmlp",
        choices=["none", "suite", "all"],
        default="suite" if find_spec("pytabkit") else "none",
        help="where to run RealMLP-TD, which needs pytabkit and is slow (%(default)s)",
    )
    parser.add_argument("--development", action="store_true", help="add the development tables")
    parser.add_argument("--ablations", action="store_true", help="measure each part of the recipe")


def run(harness: Harness, options: Namespace) -> list[Table]:
    def wanted(part: str, tables: Iterable[datasets.Table]) -> list[datasets.Table]:
        return [table for table in tables if harness.wants(f"{part} {table.name}")]

    quick = {OURS: Ours(), BOOSTING: Boosting()}
    everyone = quick | {REALMLP: RealMLP()}
    efforts = [effort for effort in EFFORTS if harness.wants(f"effort {effort:g}")]
    parts = [part for part in ABLATIONS if options.ablations and harness.wants(f"without {part}")]
    # Efforts and ablations are measured against the defaults, so they need the suite too.
    tables = wanted("suite", datasets.SUITE) or (datasets.SUITE if efforts or parts else ())

    with Fitter(harness.rounds) as fitter:
        suite = fitter.compare(quick if options.realmlp == "none" else everyone, tables)
    with Fitter() as fitter:
        by_effort = {
            f"{OURS}, effort {effort:g}": (
                suite if effort == 1 else fitter.compare({OURS: Ours(effort)}, tables)
            )[OURS]
            for effort in efforts
        }
        ablated = fitter.compare({part: Ours(changes=ABLATIONS[part]) for part in parts}, tables)
        others = everyone if options.realmlp == "all" else quick
        further = wanted("development", datasets.DEVELOPMENT if options.development else ())
        development = fitter.compare(others, further)
        kept_aside = fitter.compare(others, wanted("kept-aside", datasets.KEPT_ASIDE))
    with Fitter() as fitter:  # New processes, whose peak memory is this table's alone.
        flights = fitter.compare(quick, [datasets.FLIGHTS] if harness.wants("flights") else [])

    return [
        *_accuracy("Suite", suite, has_targets=True),
        _prediction(suite),
        _trade_off(by_effort, suite, options.chart),
        _worth(ablated, suite[OURS]),
        *_accuracy("Development tables", development),
        *_accuracy("Tables kept aside", kept_aside),
        _flights(flights),
    ]


def _scores(outcome: Outcome) -> str:
    return " / ".join(str(Score(x)) for x in (outcome.error, outcome.log_loss) if x is not None)


def _ratios(measured: str, above: Outcomes, below: Outcomes) -> list[float]:
    pairs = [(getattr(above[table], measured), getattr(below[table], measured)) for table in above]
    return [first / second for first, second in pairs if first is not None]


def _mean_ratio(measured: str, above: Outcomes, below: Outcomes) -> Score | str:
    ratios = _ratios(measured, above, below)
    return Score(geometric_mean(ratios)) if ratios else ""


def _mean_fit(outcomes: Outcomes) -> Seconds:
    return Seconds(fmean(outcome.seconds for outcome in outcomes.values()))


def _accuracy(title: str, results: Results, has_targets: bool = False) -> Sequence[Table]:
    ours = results[OURS]
    if not ours:
        return []
    rows: list[Row] = [
        {"Table": table.name}
        | {name: _scores(outcomes[table]) for name, outcomes in results.items()}
        | {f"Fit, {name}": Seconds(outcomes[table].seconds) for name, outcomes in results.items()}
        | ({"Its threads": results[REALMLP][table].threads} if REALMLP in results else {})
        for table in ours
    ]
    rows.append({"Table": "mean"} | {f"Fit, {name}": _mean_fit(results[name]) for name in results})

    figures = {}
    for peer in list(results)[1:]:
        theirs = results[peer]
        figures |= {
            f"Error over {peer}'s": _mean_ratio("error", ours, theirs),
            f"Worst error over {peer}'s": Score(max(_ratios("error", ours, theirs))),
            f"Log loss over {peer}'s": _mean_ratio("log_loss", ours, theirs),
            f"Fitting speed over {peer}'s": Ratio(_mean_fit(theirs) / _mean_fit(ours)),
        }
    targets = {
        f"Error over {REALMLP}'s": (at_most, 0.97),
        f"Worst error over {REALMLP}'s": (at_most, 1.1),
        f"Log loss over {BOOSTING}'s": (at_most, 0.95),
        f"Fitting speed over {REALMLP}'s": (at_least, 15),
    }
    summary = []
    for name, value in figures.items():
        if value:
            summary.append({"Figure": name, "Measured": value})
            if has_targets and name in targets:
                bound, target = targets[name]
                summary[-1] |= bound(value, target)
    return [
        Table(title, rows, "RMSE over the targets' standard deviation, or error rate / log loss."),
        Table(f"{title}, overall", summary, "Geometric means of scores; totals of times."),
    ]


def _prediction(results: Results) -> Table:
    rows = []
    for table, outcome in results[OURS].items():
        for count in outcome.prediction_seconds:
            times = {
                name: Seconds(results[name][table].prediction_seconds[count]) for name in results
            }
            rows.append({"Table": table.name, "Rows": f"{count:,}", **times})
            if REALMLP in times:
                speedup = Ratio(times[REALMLP] / times[OURS])
                rows[-1] |= {f"vs {REALMLP}": speedup, **at_least(speedup, 3)}
    return Table("Prediction from a DataFrame", rows)


def _trade_off(by_effort: Results, suite: Results, picture: Path | None) -> Table:
    peers = {name: outcomes for name, outcomes in suite.items() if name != OURS}
    yardstick = REALMLP if REALMLP in peers else BOOSTING
    error = f"Error over {yardstick}'s"
    rows = [
        {
            "Model": name,
            "Mean fit": _mean_fit(outcomes),
            error: _mean_ratio("error", outcomes, peers[yardstick]),
            f"Log loss over {BOOSTING}'s": _mean_ratio("log_loss", outcomes, peers[BOOSTING]),
        }
        for name, outcomes in ({**by_effort, **peers} if by_effort else {}).items()
    ]
    if picture and rows:
        chart.draw(rows, error, picture)
    return Table("Accuracy against time", rows)


def _worth(ablated: Results, whole: Outcomes) -> Table:
    def of(task: str, outcomes: Outcomes) -> Outcomes:
        return {table: outcome for table, outcome in outcomes.items() if table.task == task}

    rows = [
        {
            "Without": part,
            "RMSE": _mean_ratio("error", of("regression", outcomes), whole),
            "Error rate": _mean_ratio("error", of("classification", outcomes), whole),
            "Log loss": _mean_ratio("log_loss", outcomes, whole),
        }
        for part, outcomes in ablated.items()
    ]
    return Table("The worth of each part", rows, "Geometric means over the whole recipe's scores.")


def _flights(results: Results) -> Table:
    if not results[OURS]:
        return Table("Flights")
    ours, theirs = (results[name][datasets.FLIGHTS] for name in (OURS, BOOSTING))
    figures = [
        ("Error", Score(ours.error), Score(theirs.error), theirs.error),
        ("Fit", Seconds(ours.seconds), Seconds(theirs.seconds), 60),
        ("Peak memory", Megabytes(ours.peak_bytes), Megabytes(theirs.peak_bytes), 1e9),
    ]
    rows = [
        {"Figure": name, OURS: mine, BOOSTING: other, **at_most(mine, target)}
        for name, mine, other, target in figures
    ]
    return Table("Flights", rows, "Memory is the whole process's, with the libraries and the data.")
