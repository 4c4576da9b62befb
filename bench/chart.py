"""The picture of the speed suite's ratios."""

from collections.abc import Sequence
from pathlib import Path

from bench.report import Table

FASTER, SLOWER, MEAN = "#3b82c4", "#d1603d", "#1d3f5e"


def draw(tables: Sequence[Table], path: Path) -> None:
    """Draw a panel per table and a bar per row, leftwards where fastmlp loses."""
    from matplotlib.figure import Figure  # needed for nothing else, and slow to import

    heights = [len(table.rows) for table in tables]
    figure = Figure(figsize=(8, 1.5 + 0.26 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(tables), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, table in zip(panels, tables, strict=True):
        for row in table.rows:
            ratio, peer = row["Ratio"], row.get("Fastest peer", "")
            colour = SLOWER if ratio < 1 else FASTER if peer else MEAN
            axes.barh(row["Case"], ratio - 1, left=1, color=colour)
            axes.text(max(ratio, 1), row["Case"], f"  {ratio}  {peer}", va="center", size=9)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_title(table.title, loc="left", weight="bold")
        axes.set_ylim(len(table.rows) - 0.5, -0.5)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(left=False)

    ratios = [1, *[row["Ratio"] for table in tables for row in table.rows]]
    bottom = panels[-1]
    bottom.set_xscale("log", base=2)
    bottom.set_xlim(0.9 * min(ratios), 2.5 * max(ratios))
    bottom.xaxis.set_major_formatter("{x:g}×")
    bottom.set_xlabel("The fastest peer's time over fastmlp's")
    figure.savefig(path, dpi=130)
