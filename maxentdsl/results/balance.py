"""How far each constraint on a table was from its target, before and after, in the prior's standard deviations."""

from __future__ import annotations

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks.tabulated.outcomes import Outcomes
from maxentdsl.problem.fit import Fit
from maxentdsl.problem.terms import Term
from maxentdsl.semantics.layout.assembly import Assembly


class PriorMoments:
    """The moments of a table's features under its prior."""

    def __init__(self, outcomes: Outcomes) -> None:
        features, masses = outcomes.features, np.exp(outcomes.log_prior - outcomes.log_prior.max())
        self.features, self.masses = features, masses / masses.sum()
        self.means = features.sums(self.masses)
        squares = np.einsum("ij,ij,j->i", features.dense, features.dense, self.masses)
        if features.sparse is not None:
            squares = np.append(squares, features.sparse.tocsr().power(2) @ self.masses)
        self.deviations: Floats = np.sqrt(np.maximum(squares - self.means**2, 0))

    def variance(self, direction: Floats) -> float:
        return float(np.square(self.features.scores(direction) - direction @ self.means) @ self.masses)


class Balance:
    """The `count` standardised differences of the constraints on tables in memory."""

    def __init__(self, assembly: Assembly, fit: Fit) -> None:
        tables = {
            joint.block: joint.table[0]
            for variable, joint in assembly.layout.joints.items()
            if joint.finite and not joint.partitions and variable.unknown not in assembly.layout.families
        }
        self.fit, self.bounds = fit, assembly.problem.bounded
        self.terms = [
            term
            for term, cost in self.bounds.items()
            if cost.side == 1 and cost.groups is None
            if term.designs and all(block in tables for block in term.designs)
        ]
        self.count = sum(term.size for term in self.terms)
        blocks = {block for term in self.terms for block in term.designs} if self.count > 1 else ()
        self.priors = {block: PriorMoments(tables[block]) for block in blocks}

    def largest(self, most: int) -> tuple[list[str], Floats, Floats] | None:
        """Their names, and their values before and after. A single difference is not worth showing."""
        if not self.priors:
            return None
        terms = self.terms
        before, after, rough = np.hstack(list(map(self.misses, terms)))
        shown = np.sort(np.argsort(-np.abs(before) / np.where(rough > 0, rough, np.inf), kind="stable")[:most])
        starts = np.cumsum([0, *(term.size for term in terms)])
        owners = np.searchsorted(starts, shown, side="right") - 1
        chosen = [(terms[owner], int(at - starts[owner])) for owner, at in zip(owners, shown, strict=True)]
        several = len({term.origin.name for term in terms}) > 1
        names = [
            term.origin.instance(row) if several else term.origin.label(row) or term.origin.name for term, row in chosen
        ]
        scales = np.array([self.deviation(term, row) for term, row in chosen])
        return names, before[shown] / scales, after[shown] / scales

    def misses(self, term: Term) -> Floats:
        """Before and after, and a rough scale to rank them by, which leaves out the covariances: there are too many."""
        before, rough = term.offset, np.zeros(term.size)
        for block, design in term.designs.items():
            before = before + design.matvec(self.priors[block].means)
            rough += design.absolute().matvec(self.priors[block].deviations)
        values, bounds = np.array([before, self.fit.values[term]]), self.bounds[term]
        return np.vstack([values - np.clip(values, bounds.lower, bounds.upper), rough])

    def deviation(self, term: Term, row: int) -> float:
        """A row's standard deviation under the priors; inf for a row that cannot vary."""
        variance = size = 0.0
        for block, design in term.designs.items():
            direction, prior = design.take(np.array([row])).array()[0], self.priors[block]
            variance += prior.variance(direction)
            size += np.abs(direction) @ np.abs(prior.means)
        return float(np.sqrt(variance)) if variance > (1e-12 * size) ** 2 else np.inf
