"""The picture of accuracy against time."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from bench.chart import FASTER, SLOWER
from bench.harness import OURS
from bench.report import Row

TITLES = {"tuned": "Small tables, tuned on", "aside": "Small, kept aside", "large": "Large"}


def draw(groups: Mapping[str, Sequence[Row]], path: Path) -> None:
    """For each group of tables, a line through fastmlp's efforts and a point for each peer."""
    from matplotlib.figure import Figure  # needed for nothing else, and slow to import

    figure = Figure(figsize=(3.2 * len(groups), 3.4), layout="constrained")
    panels = figure.subplots(1, len(groups), sharey=True, squeeze=False)[0]
    for axes, (group, rows) in zip(panels, groups.items(), strict=True):
        points = {row["Model"]: (row["Fit"], row["Score over CatBoost's"]) for row in rows}
        ours = sorted(point for name, point in points.items() if name.startswith(OURS))
        axes.plot(*zip(*ours, strict=True), color=FASTER)
        for name, point in points.items():
            if not name.startswith("without"):
                axes.plot(*point, "o", color=FASTER if name.startswith(OURS) else SLOWER)
                label = name.removeprefix(f"{OURS}, ")
                lift = 7 if label == name else -14
                axes.annotate(label, point, (0, lift), textcoords="offset points", ha="center")
        axes.set(xscale="log", xlabel="Time to fit")
        axes.margins(x=0.2, y=0.15)
        axes.xaxis.set_major_formatter("{x:g} s")
        axes.set_title(TITLES[group], loc="left", weight="bold", size=11)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Error over CatBoost's; lower is better")
    figure.savefig(path, dpi=110)
