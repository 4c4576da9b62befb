"""The picture of accuracy against time."""

from collections.abc import Sequence
from pathlib import Path

from bench.chart import FASTER, SLOWER
from bench.harness import OURS
from bench.report import Row


def draw(rows: Sequence[Row], error_column: str, path: Path) -> None:
    """Draw a line through fastmlp's rows and a point for each peer."""
    from matplotlib.figure import Figure  # needed for nothing else, and slow to import

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    points = {row["Model"]: (row["Mean fit"], row[error_column]) for row in rows}
    ours = [point for name, point in points.items() if name.startswith(OURS)]
    axes.plot(*zip(*ours, strict=True), color=FASTER)
    for name, point in points.items():
        axes.plot(*point, "o", color=FASTER if name.startswith(OURS) else SLOWER)
        label = name if point not in ours[1:] else name.removeprefix(f"{OURS}, ")
        axes.annotate(label, point, (5, 6), textcoords="offset points", size=9)
    axes.set_xscale("log")
    axes.margins(x=0.2, y=0.12)
    axes.xaxis.set_major_formatter("{x:g} s")
    axes.set_xlabel("Mean time to fit a table")
    axes.set_ylabel(f"{error_column} (geometric mean)")
    axes.set_title("Accuracy against time; lower is better", loc="left", weight="bold")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130)
