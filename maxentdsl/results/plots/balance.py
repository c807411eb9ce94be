"""The standardised differences, before and after."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from maxentdsl.results.plots.canvas import BLUE, GREY, INK, ORANGE, Plot, label
from maxentdsl.results.solved import SolvedSpec

MOST_ROWS = 30


def balance(solved: SolvedSpec) -> Iterator[Plot]:
    if not (found := solved.balance.largest(MOST_ROWS)):
        return
    (names, before, after), count = found, solved.balance.count

    def draw(axes: Axes) -> None:
        rows = np.arange(len(names))
        axes.axvline(0, color=INK, linewidth=0.8, zorder=1)
        axes.hlines(rows, before, after, color=GREY, linewidth=1.2, zorder=1)
        axes.scatter(before, rows, 42, facecolors="white", edgecolors=ORANGE, linewidths=1.6, label="before")
        axes.scatter(after, rows, 30, color=BLUE, label="after")
        axes.set_yticks(rows, [label(name, 34) for name in names])
        axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel="miss, in standard deviations")
        axes.tick_params(axis="y", length=0, labelcolor=INK)
        axes.spines.left.set_visible(False)
        axes.grid(axis="x")

    caption = "How far each value lies outside its target, over the standard deviation of its feature under the prior."
    more = f" These are the {len(names)} largest of {count:,}." * (len(names) < count)
    yield Plot("Balance", caption + more, draw, max(4.0, 1.1 + 0.22 * len(names)))
