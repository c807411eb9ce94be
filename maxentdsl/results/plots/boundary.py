"""A classifier's picture: its regions on the plane of two inputs, or else its cases along its score."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from maxentdsl.arrays import Floats, Ints, Mask
from maxentdsl.records import record
from maxentdsl.results.plots.canvas import BLUE, COLOURS, GREY, INK, Plot, label
from maxentdsl.results.plots.cases import Cases, Function, InputColumns, spans

SIDE = 90  # points of the grid
MARKERS = "os^DvP<X"


@record
class Classifier:
    """`score` is a number, whose sign decides between two classes, or a vector with an entry for each class."""

    name: str
    score_text: str
    cases: Cases
    score: Function
    classes: list[str]
    truth: Ints
    support: Mask | None = None
    margin: float = 0.0

    def plot(self) -> Plot:
        scores, inputs = self.cases.numbers(self.score), self.cases.inputs(self.score)
        sides = spans(inputs, SIDE, 0.06) if len(inputs.names) == 2 else None
        grid = self.cases.over(self.score, inputs, sides) if sides else None
        ringed = " Ringed points are support vectors: their multipliers are not 0." * (self.support is not None)
        if sides and grid is not None:
            caption = f"The line is where {self.score_text} is 0." if scores.ndim == 1 else "Each region is a class's."
            caption += f" Dashes are the margins, at ±{self.margin:g}." * bool(self.margin and scores.ndim == 1)
            title, draw = "Decision boundary", lambda axes: self.plane(axes, inputs, sides, grid)
        else:
            caption = "Each case stands at its own score, so it is on its true side of the line."
            if scores.ndim > 1:
                caption = (
                    "Each case stands at its own class's lead over the best other, so left of the line is an error."
                )
            title, draw = "Scores", lambda axes: self.along_score(axes, inputs, scores)
        return Plot(f"{title} of {self.name}", caption + ringed + self.cases.note, draw, 4.4)

    def plane(self, axes: Axes, inputs: InputColumns, sides: list[Floats], grid: Floats) -> None:
        leads = [-grid, grid] if grid.ndim == 2 else [lead(grid, k) for k in range(grid.shape[-1])]
        colours = [GREY, BLUE] if len(self.classes) == 1 else COLOURS
        for k, each in enumerate(leads):
            each = np.ma.masked_invalid(each)
            axes.contourf(*sides, each, [0, np.inf], colors=[colours[k % len(colours)]], alpha=0.11)
            if grid.ndim > 2 or k:
                axes.contour(*sides, each, [0], colors=INK, linewidths=1.3)
        if grid.ndim == 2 and self.margin:
            axes.contour(*sides, grid, [-self.margin, self.margin], colors=INK, linewidths=0.7, linestyles="dashed")
        self.points(axes, *inputs.values.T)
        axes.set(xlabel=label(inputs.names[0]), ylabel=label(inputs.names[1]))

    def along_score(self, axes: Axes, inputs: InputColumns, scores: Floats) -> None:
        name, margins = self.score_text, [-self.margin, self.margin]
        if scores.ndim > 1:
            leads = np.column_stack([lead(scores, k) for k in range(scores.shape[1])])
            scores, name, margins = leads[np.arange(len(scores)), self.truth], "lead of the true class", [self.margin]
        axes.axvline(0, color=INK, linewidth=1.3)
        for margin in filter(None, margins):
            axes.axvline(margin, color=INK, linewidth=0.7, linestyle="dashed")
        height, meaning = across(inputs, scores, self.cases)
        self.points(axes, scores, height)
        axes.set(xlabel=label(name), ylabel=label(meaning))

    def points(self, axes: Axes, x: Floats, y: Floats) -> None:
        size = 20 if len(x) < 300 else 11
        for k, name in enumerate(self.classes):
            look: dict[str, Any] = {"color": COLOURS[k % len(COLOURS)], "marker": MARKERS[k % len(MARKERS)]}
            named = label(name, 30) if len(self.classes) <= len(COLOURS) else None
            axes.scatter(x[self.truth == k], y[self.truth == k], size, **look, alpha=0.85, lw=0, label=named, zorder=3)
        if self.support is not None:
            ring: dict[str, Any] = {"facecolors": "none", "edgecolors": INK, "linewidths": 0.7}
            axes.scatter(x[self.support], y[self.support], 4 * size, **ring, label="support vector", zorder=2)


def lead(scores: Floats, k: int) -> Floats:
    return np.asarray(scores[..., k] - np.delete(scores, k, axis=-1).max(axis=-1))


def across(inputs: InputColumns, scores: Floats, cases: Cases) -> tuple[Floats, str]:
    """A second coordinate: the first principal component of the standardised inputs, with the score regressed out."""
    if len(inputs.names) == 1:
        return inputs.values[:, 0], inputs.names[0]
    table = np.nan_to_num(np.column_stack([scores, inputs.values]), posinf=0, neginf=0)
    table = (table - table.mean(axis=0)) / np.where(np.ptp(table, axis=0) > 0, table.std(axis=0), 1)
    rest = table[:, 1:] - np.outer(table[:, 0], table[:, 0] @ table[:, 1:]) / len(table)
    if not rest.any():
        return cases.chosen.astype(float) + 1, "case"
    left, sizes, right = np.linalg.svd(rest, full_matrices=False)
    return left[:, 0] * sizes[0] * (-1 if right[0].sum() < 0 else 1), "main other direction of the inputs"
