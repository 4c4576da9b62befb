"""TabularClassifier and TabularRegressor against CatBoost and LightGBM, on real tables.

Cases are named "tuned <table>", "aside <table>", "large <table>" and "million".
"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean

from bench.harness import OURS, Harness
from bench.report import Ratio, Row, Seconds, Share, Table, at_least, at_most
from bench.tables import chart, datasets
from bench.tables.models import CatBoost, LightGBM, Model, Ours, Outcome, RealMLP, measure

ROUNDS = 3  # of prediction; each model is fitted once
YARDSTICK = "CatBoost"
PREDICTED = ("ggplot2/diamonds", "modeldata/ames", "modeldata/lending_club", "adult")
FORMS = {"dict": "One row as a dict", "frame": "One row as a frame", "many": "100,000 rows"}

Results = Mapping[str, dict[datasets.Table, Outcome]]  # by contender


class Score(float):
    def __str__(self) -> str:
        return f"{float(self):.3f}"


class Megabytes(float):
    def __str__(self) -> str:
        return f"{self / 1e6:,.0f} MB"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--large", type=Path, help="the folder of the large tables")
    parser.add_argument("--seed", type=int, default=0, help="of the split")
    parser.add_argument(
        "--efforts", type=float, nargs="*", default=[], help="to add to the default"
    )
    parser.add_argument(
        "--without", nargs="*", default=[], choices=["shallow", "selu", "long"], help="ablations"
    )
    parser.add_argument(
        "--realmlp", action="store_true", help="add it; needs pytabkit, and is slow"
    )
    parser.add_argument("--chart", type=Path, help="draw accuracy against time in this PNG file")


def run(harness: Harness, options: Namespace) -> list[Table]:
    models: dict[str, Model] = {OURS: Ours(), YARDSTICK: CatBoost(), "LightGBM": LightGBM()}
    models |= {"RealMLP-TD": RealMLP()} if options.realmlp else {}
    models |= {f"{OURS}, effort {effort:g}": Ours(effort) for effort in options.efforts}
    models |= {f"without {part}": Ours(without=part) for part in options.without}
    groups = {"tuned": datasets.TUNED, "aside": datasets.KEPT_ASIDE}
    groups |= {"large": datasets.large(options.large)} if options.large else {}

    tables, predictions, summaries = [], [], {}
    for group, members in groups.items():
        if wanted := [table for table in members if harness.wants(f"{group} {table.name}")]:
            results = _compare(models, wanted, options.seed, harness.rounds)
            summaries[group] = _summary(results)
            tables += [
                Table(f"Tables: {group}", _details(results), "Each score, with its time to fit."),
                Table(f"Geometric means: {group}", summaries[group]),
                Table(f"Targets: {group}", _verdicts(results)),
            ]
            predictions += _predictions(results)
    if options.chart:
        chart.draw(summaries, options.chart)
    return [*tables, Table("Prediction", predictions), _million(harness)]


def _compare(
    models: Mapping[str, Model], tables: Iterable[datasets.Table], seed: int, rounds: int
) -> Results:
    """Each library has a process of its own, so that none inherits another's thread settings."""
    results: Results = {name: {} for name in models}
    with ExitStack() as stack:
        processes = {
            kind: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            for kind in set(map(type, models.values()))
        }
        for table in tables:
            for name, model in models.items():
                is_timed = table.name in PREDICTED and name in (OURS, YARDSTICK)
                job = processes[type(model)].submit(measure, model, table, seed, rounds * is_timed)
                results[name][table] = job.result()
                print(f"{table.name}, {name}: {_cell(job.result())}", file=sys.stderr)
    return results


def _cell(outcome: Outcome) -> str:
    return f"{Score(outcome.score)} in {Seconds(outcome.seconds)}"


def _ratios(results: Results, name: str, measured: str, below: str = YARDSTICK) -> list[float]:
    return [
        getattr(outcome, measured) / getattr(results[below][table], measured)
        for table, outcome in results[name].items()
    ]


def _details(results: Results) -> list[Row]:
    return [
        {"Table": table.name} | {name: _cell(results[name][table]) for name in results}
        for table in results[OURS]
    ]


def _summary(results: Results) -> list[Row]:
    return [
        {
            "Model": name,
            "Fit": Seconds(geometric_mean(outcome.seconds for outcome in outcomes.values())),
            "Score over CatBoost's": Score(geometric_mean(_ratios(results, name, "score"))),
            "Over the default's": Score(geometric_mean(_ratios(results, name, "score", OURS))),
            "Wins": f"{sum(one < 1 for one in _ratios(results, name, 'score'))} of {len(outcomes)}",
        }
        for name, outcomes in results.items()
    ]


def _verdicts(results: Results) -> list[Row]:
    scores = _ratios(results, OURS, "score")
    speed = Ratio(1 / geometric_mean(_ratios(results, OURS, "seconds")))
    figures = [
        ("Wins", Share(sum(score < 1 for score in scores) / len(scores)), at_least, 0.75),
        ("Worst score over CatBoost's", Score(max(scores)), at_most, 1.03),
        ("Fitting speed over CatBoost's", speed, at_least, 3),
    ]
    if (effortful := f"{OURS}, effort 8") in results:
        gain = Score(geometric_mean(_ratios(results, effortful, "score", OURS)))
        figures.append(("Effort 8 over the default", gain, at_most, 0.98))
    return [
        {"Figure": name, "Measured": value, **bound(value, target)}
        for name, value, bound, target in figures
    ]


def _predictions(results: Results) -> list[Row]:
    rows = []
    for table, outcome in results[OURS].items():
        for form, ours in outcome.prediction_seconds.items():
            theirs = results[YARDSTICK][table].prediction_seconds[form]
            ratio = Ratio(theirs / ours)
            times = {OURS: Seconds(ours), YARDSTICK: Seconds(theirs), "Ratio": ratio}
            verdict = at_least(ratio, 3) if form != "many" else {}
            rows.append({"Table": table.name, "Input": FORMS[form], **times, **verdict})
    return rows


def _million(harness: Harness) -> Table:
    if not harness.wants("million"):
        return Table("A million rows")
    (outcome,) = _compare({OURS: Ours()}, [datasets.MILLION], 0, 0)[OURS].values()
    figures = {
        "Fit": (Seconds(outcome.seconds), 60),
        "Peak memory": (Megabytes(outcome.peak_bytes), 1e9),
    }
    rows = [
        {"Figure": name, OURS: value, **at_most(value, target)}
        for name, (value, target) in figures.items()
    ]
    note = f"The score is {Score(outcome.score)}. Memory is the whole process's, with the data."
    return Table("A million rows", rows, note)
