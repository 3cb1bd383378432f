"""Draws the comparisons as one bar each."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

_GOAL = 2


def draw(rows: list[dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(8, 0.9 + 0.25 * len(rows)), layout="constrained")
    axes = figure.subplots()
    ratios = [row["ratio"] for row in rows]
    colours = ["#2a7f62" if ratio >= _GOAL else "#d08c1d" if ratio >= 1 else "#b5413b" for ratio in ratios]
    names = [f"{row['interface']}: {row['workload']}" for row in rows]
    bars = axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
    for bar, row in zip(bars, rows, strict=True):
        place = (max(row["ratio"], 1) * 1.04, bar.get_y() + bar.get_height() / 2)
        axes.text(*place, f"{row['ratio']:.1f}x {row['peer']}", va="center", fontsize=8)
    axes.set(xscale="log", xlim=(min(*ratios, 1) * 0.9, max(ratios) * 3.5), ylim=(len(rows) - 0.4, -0.6))
    ticks = [
        tick for tick in (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64) if min(*ratios, 1) <= tick <= 2 * max(ratios)
    ]
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("The best peer's time over ours. Further right is better.")
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata={"Date": None})
