"""How far each constraint on a table was from its target, before and after, in the prior's standard deviations."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.blocks.tabulated.block import Tabulated
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.operators.features import Features
from maxentdsl.problem.terms import Term
from maxentdsl.records import record
from maxentdsl.results.solved import SolvedSpec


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


@record
class Balance:
    """The largest standardised differences, of `count` in all."""

    names: list[str]
    before: Floats
    after: Floats
    count: int

    @staticmethod
    def of(solved: SolvedSpec, most: int) -> Balance | None:
        tables: dict[Block, Tabulated] = {
            block: block for block in solved.compiled.assembly.problem.blocks if isinstance(block, Tabulated)
        }
        bounds = {
            term: cost
            for term, cost in solved.compiled.assembly.problem.bounded.items()
            if cost.side == 1 and cost.groups is None
            if term.designs and all(block in tables for block in term.designs)
        }
        terms = list(bounds)
        if sum(term.size for term in terms) < 2:
            return None
        blocks = {block for term in terms for block in term.designs}
        priors: Priors = {block: PriorMoments(tables[block]) for block in blocks}
        before, after, rough = np.hstack(
            [misses(term, bounds[term], priors, solved.fit.values[term]) for term in terms]
        )
        shown = np.sort(np.argsort(-np.abs(before) / np.where(rough > 0, rough, np.inf), kind="stable")[:most])
        starts = np.cumsum([0, *(term.size for term in terms)])
        owners = np.searchsorted(starts, shown, side="right") - 1
        chosen = [(terms[owner], int(at - starts[owner])) for owner, at in zip(owners, shown, strict=True)]
        several = len({term.origin.name for term in terms}) > 1
        names = [
            term.origin.instance(row) if several else term.origin.label(row) or term.origin.name for term, row in chosen
        ]
        scales = np.array([deviation(term, row, priors) for term, row in chosen])
        return Balance(names, before[shown] / scales, after[shown] / scales, len(before))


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
