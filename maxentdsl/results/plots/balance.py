"""How far each constraint on a table was from its target, before and after, in the prior's standard deviations."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks import Block
from maxentdsl.problem.tabulated import Tabulated
from maxentdsl.problem.terms import Bounds, Term
from maxentdsl.results.plots.canvas import BLUE, GREY, INK, ORANGE, Plot, label
from maxentdsl.results.solved import Solved

MOST_ROWS = 30


def balance(solved: Solved) -> Iterator[Plot]:
    terms = [
        term
        for term in solved.compiled.assembly.problem.terms
        if isinstance(term.cost, Bounds) and term.cost.side == 1 and term.cost.groups is None
        if term.designs and all(isinstance(block, Tabulated) for block in term.designs)
    ]
    if sum(term.size for term in terms) < 2:
        return
    priors = {block: prior_moments(block) for block in {block for term in terms for block in term.designs}}
    before, after = np.hstack([misses(term, priors, solved.fit.values[term]) for term in terms])
    starts = np.cumsum([0, *(term.size for term in terms)])
    shown = np.sort(np.argsort(-np.abs(before), kind="stable")[:MOST_ROWS])
    owners = np.searchsorted(starts, shown, side="right") - 1
    several = len({term.origin.name for term in terms}) > 1
    names = [
        origin.instance(row) if several else origin.label(row) or origin.name
        for owner, at in zip(owners, shown, strict=True)
        for origin, row in [(terms[owner].origin, int(at - starts[owner]))]
    ]

    def draw(axes: Axes) -> None:
        rows = np.arange(len(shown))
        axes.axvline(0, color=INK, linewidth=0.8, zorder=1)
        axes.hlines(rows, before[shown], after[shown], color=GREY, linewidth=1.2, zorder=1)
        axes.scatter(before[shown], rows, 42, facecolors="white", edgecolors=ORANGE, linewidths=1.6, label="before")
        axes.scatter(after[shown], rows, 30, color=BLUE, label="after")
        axes.set_yticks(rows, [label(name, 34) for name in names])
        axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel="miss, in standard deviations")
        axes.tick_params(axis="y", length=0, labelcolor=INK)
        axes.spines.left.set_visible(False)
        axes.grid(axis="x")

    caption = "How far each value lies outside its target, over the standard deviation of its feature under the prior."
    more = f" These are the {len(shown)} largest of {len(before):,}." * (len(shown) < len(before))
    yield Plot("Balance", caption + more, draw, max(4.0, 1.1 + 0.22 * len(shown)))


def prior_moments(block: Block) -> tuple[Floats, Floats]:
    """The mean, and a factor of the covariance."""
    assert isinstance(block, Tabulated)
    free, zero = block.without(block.bound_names), np.zeros(block.size)
    return free.tilt(zero).mean, free.factor(zero)


def misses(term: Term, priors: dict[Block, tuple[Floats, Floats]], after: Floats) -> Floats:
    assert isinstance(term.cost, Bounds)
    before, variance = term.offset, np.zeros(term.size)
    for block, design in term.designs.items():
        mean, factor = priors[block]
        before = before + design.matvec(mean)
        variance += np.square(design.through(factor.T).array()).sum(axis=1)
    values = np.array([before, after])
    varies = variance > (1e-12 * before) ** 2
    scales = np.where(varies, np.sqrt(variance), np.inf)
    return np.asarray((values - np.clip(values, term.cost.lower, term.cost.upper)) / scales)
