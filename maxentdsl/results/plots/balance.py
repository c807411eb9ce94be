"""How far each constraint on a table was from its target, before and after, in the prior's standard deviations."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np
from matplotlib.axes import Axes

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.blocks.tabulated.block import Tabulated
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.operators.features import Features
from maxentdsl.problem.terms import Term
from maxentdsl.results.plots.canvas import BLUE, GREY, INK, ORANGE, Plot, label
from maxentdsl.results.solved import SolvedSpec

MOST_ROWS = 30


class PriorMoments:
    """The moments of a table's features under its prior."""

    def __init__(self, block: Tabulated) -> None:
        logs = block.shards.map(lambda outcomes: outcomes.log_prior)
        peak = max(each.max(initial=-np.inf) for each in logs)
        masses = [np.exp(each - peak) for each in logs]
        total = sum(each.sum() for each in masses)
        features = block.shards.map(lambda outcomes: outcomes.features)
        self.parts = [(each, mass / total) for each, mass in zip(features, masses, strict=True)]
        self.means: Floats = np.sum([each.sums(mass) for each, mass in self.parts], axis=0)
        squares = np.sum([mean_squares(each, mass) for each, mass in self.parts], axis=0)
        self.deviations: Floats = np.sqrt(np.maximum(squares - self.means**2, 0))

    def variance(self, direction: Floats) -> float:
        mean = direction @ self.means
        return float(sum(np.square(each.scores(direction) - mean) @ mass for each, mass in self.parts))


Priors: TypeAlias = Mapping[Block, PriorMoments]


def mean_squares(features: Features, masses: Floats) -> Floats:
    dense: Floats = np.einsum("ij,ij,j->i", features.dense, features.dense, masses)
    return dense if features.sparse is None else np.append(dense, features.sparse.tocsr().power(2) @ masses)


def balance(solved: SolvedSpec) -> Iterator[Plot]:
    tables = {joint.block: joint.tabulated for joint in solved.compiled.assembly.layout.joints.values() if joint.finite}
    bounds = {
        term: term.cost
        for term in solved.compiled.assembly.problem.terms
        if isinstance(term.cost, Bounds) and term.cost.side == 1 and term.cost.groups is None
        if term.designs and all(block in tables for block in term.designs)
    }
    terms = list(bounds)
    if sum(term.size for term in terms) < 2:
        return
    blocks = {block for term in terms for block in term.designs}
    priors: Priors = {block: PriorMoments(tables[block]) for block in blocks}
    before, after, rough = np.hstack([misses(term, bounds[term], priors, solved.fit.values[term]) for term in terms])
    shown = np.sort(np.argsort(-np.abs(before) / np.where(rough > 0, rough, np.inf), kind="stable")[:MOST_ROWS])
    starts = np.cumsum([0, *(term.size for term in terms)])
    owners = np.searchsorted(starts, shown, side="right") - 1
    chosen = [(terms[owner], int(at - starts[owner])) for owner, at in zip(owners, shown, strict=True)]
    several = len({term.origin.name for term in terms}) > 1
    names = [
        term.origin.instance(row) if several else term.origin.label(row) or term.origin.name for term, row in chosen
    ]
    scales = np.array([deviation(term, row, priors) for term, row in chosen])
    old, new = before[shown] / scales, after[shown] / scales

    def draw(axes: Axes) -> None:
        rows = np.arange(len(shown))
        axes.axvline(0, color=INK, linewidth=0.8, zorder=1)
        axes.hlines(rows, old, new, color=GREY, linewidth=1.2, zorder=1)
        axes.scatter(old, rows, 42, facecolors="white", edgecolors=ORANGE, linewidths=1.6, label="before")
        axes.scatter(new, rows, 30, color=BLUE, label="after")
        axes.set_yticks(rows, [label(name, 34) for name in names])
        axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel="miss, in standard deviations")
        axes.tick_params(axis="y", length=0, labelcolor=INK)
        axes.spines.left.set_visible(False)
        axes.grid(axis="x")

    caption = "How far each value lies outside its target, over the standard deviation of its feature under the prior."
    more = f" These are the {len(shown)} largest of {len(before):,}." * (len(shown) < len(before))
    yield Plot("Balance", caption + more, draw, max(4.0, 1.1 + 0.22 * len(shown)))


def misses(term: Term, bounds: Bounds, priors: Priors, after: Floats) -> Floats:
    """Before and after, and a rough scale to rank them by, which leaves out the covariances: they can be too many."""
    before, rough = term.offset, np.zeros(term.size)
    for block, design in term.designs.items():
        before = before + design.matvec(priors[block].means)
        rough += design.absolute().matvec(priors[block].deviations)
    values = np.array([before, after])
    return np.vstack([values - np.clip(values, bounds.lower, bounds.upper), rough])


def deviation(term: Term, row: int, priors: Priors) -> float:
    """inf for a row that cannot vary."""
    variance = size = 0.0
    for block, design in term.designs.items():
        direction, prior = design.take(np.array([row])).array()[0], priors[block]
        variance += prior.variance(direction)
        size += np.abs(direction) @ np.abs(prior.means)
    return float(np.sqrt(variance)) if variance > (1e-12 * size) ** 2 else np.inf
