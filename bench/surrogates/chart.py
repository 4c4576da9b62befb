"""The picture of error against time."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

COLOURS = {"Surrogate": "#1d3f5e", "SOAP in JAX": "#d1603d", "Adam in JAX": "#9a9a9a"}


def draw(curves: Mapping[str, Mapping[float, Sequence[float]]], path: Path) -> None:
    """A line for each model, through the geometric mean of its errors at each time."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, errors in curves.items():
        times = sorted(errors)
        means = [statistics.geometric_mean(errors[seconds]) for seconds in times]
        axes.loglog(times, means, marker="o", color=COLOURS[name], linewidth=2)
        label = "fastmlp.Surrogate" if name == "Surrogate" else name
        axes.text(1.12 * times[-1], means[-1], label, color=COLOURS[name], va="center")
    ticks = sorted(curves["Surrogate"])
    axes.set_xticks(ticks, [f"{seconds:g} s" for seconds in ticks])
    axes.set_xticks([], minor=True)
    axes.set(xlim=(0.8 * ticks[0], 3.5 * ticks[-1]), xlabel="Time to fit")
    axes.set_ylabel("Error over the outputs' deviation")
    axes.set_title("Four simulators, at 4,000 and 50,000 runs", loc="left", weight="bold")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    figure.savefig(path, dpi=130)
