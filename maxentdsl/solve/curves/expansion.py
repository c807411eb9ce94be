"""A problem's curves at one point, and the two problems without curves that stand for it there.

In the *tangent problem* every curve is replaced by its tangent. Its rows at the point are the true ones, so it is
what `verify` checks. If all the curves are convex it is a relaxation, and its dual bound holds for the true problem.

The *model* also has each convex curve's distance above its tangent, weighted as the curve is in the Lagrangian. So a
convex curve in a reward is there exactly, and one in a constraint gives Robinson's linearly constrained Lagrangian.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.costs.penalties import Linear
from maxentdsl.problem.costs.protocol import Assessment, Reward
from maxentdsl.problem.curves.curve import Curve
from maxentdsl.problem.curves.protocol import Tangent
from maxentdsl.problem.fit import Fit
from maxentdsl.problem.operators.design import Design, pulled
from maxentdsl.problem.terms import Origin, Problem, Term, bounds_of
from maxentdsl.records import record

SLIGHT = 1e-14  # of a curve's largest weight: an output with less is left out of the model
Vectors = dict[Block, Floats]


@record
class Weighted(Reward):
    """g(r) = -weights . r."""

    weights: Floats

    def assess(self, rows: Floats, doubt: Floats, multipliers: Floats, expanded: Floats) -> Assessment:
        return Assessment(-float(self.weights @ rows), float(np.linalg.norm(self.weights * doubt)))

    def dual(self, expanded: Floats, proposed: Floats) -> Floats:
        return self.weights


@record
class StandIn:
    problem: Problem
    terms: Mapping[Term, Term]  # its own, by those of the true problem


@record
class Expansion:
    problem: Problem
    means: Mapping[Block, Floats]  # of the curves too
    tangents: Mapping[Curve, Tangent]

    @staticmethod
    def at(problem: Problem, moments: Mapping[Block, Floats]) -> Expansion:
        means, tangents = dict(moments), {}
        for curve in problem.curves:
            tangents[curve] = curve.function.at(curve.inputs.pushed(means, curve.offset))
            means[curve] = means[curve.bound or curve] = tangents[curve].values
        return Expansion(problem, means, tangents)

    @property
    def finite(self) -> bool:
        return all(np.isfinite(each.values).all() for each in self.tangents.values())

    @cached_property
    def _bent(self) -> list[Term]:
        return [term for term in self.problem.bounded if self.problem.bends(term)]

    def straight(self, designs: Mapping[Block, Design], offset: Floats) -> tuple[dict[Block, Design], Floats]:
        """Rows with each curve replaced by its tangent."""
        own = {block: design for block, design in designs.items() if block not in self.tangents}
        for curve, tangent in self.tangents.items():
            if curve in designs:
                inner, constant = self.straight(curve.designs, curve.offset)
                mix = sparse.csr_array(designs[curve].mix @ tangent.jacobian)
                offset = offset + designs[curve].matvec(tangent.values) + mix @ (constant - tangent.inputs)
                for block, design in inner.items():
                    matrix = Design(sparse.csr_array(mix @ design.mix), design.basis).sparse()
                    own[block] = Design(own[block].sparse() + matrix if block in own else matrix)
        return own, offset

    def straightened(self, term: Term) -> Term:
        designs, offset = self.straight(term.designs, term.offset)
        return replace(term, designs=designs, offset=offset)

    def _stand_in(self, added: list[Term], price: float | None = None) -> StandIn:
        terms = {term: term for term in self.problem.terms}
        terms |= {term: replace(term, designs=self._of_blocks(term.designs)) for term in self.problem.rewards}
        for term in self._bent:
            terms[term], bounds = self.straightened(term), bounds_of(term)
            if price and bounds.hard:
                penalty = Linear(np.full(term.size // bounds.side**2, price))
                terms[term] = replace(terms[term], cost=replace(bounds, penalty=penalty))
        return StandIn(Problem(self.problem.blocks, (*terms.values(), *added), self.problem.events), terms)

    def _of_blocks(self, designs: Mapping[Block, Design]) -> dict[Block, Design]:
        return {block: design for block, design in designs.items() if block not in self.tangents}

    def _gains(self, weight: float = 1.0) -> Vectors:
        """The rewards' derivatives in the curves that they read."""
        gains: Vectors = {}
        for term in self.problem.rewards:
            designs = {block: design for block, design in term.designs.items() if block in self.tangents}
            pulled(designs, np.full(term.size, weight), gains)
        return gains

    def _backwards(self) -> Iterator[tuple[Curve, Tangent]]:
        return ((curve, self.tangents[curve]) for curve in reversed(self.problem.curves) if not curve.bound)

    def tangent_problem(self) -> StandIn:
        gains, added = self._gains(), []
        for curve, tangent in self._backwards():
            if curve in gains:
                weights, own = tangent.pull(gains[curve]), self._of_blocks(curve.designs)
                pulled({block: each for block, each in curve.designs.items() if block not in own}, weights, gains)
                constant = gains[curve] @ tangent.values - weights @ tangent.inputs
                added.append(Term(Origin(curve.name), own, curve.offset, Weighted(weights)))
                added.append(Term(Origin(curve.name), {}, np.array([constant]), Reward()))
        return self._stand_in(added)

    def model(self, loads: Mapping[Term, Floats], caution: float = 0.0, price: float | None = None) -> StandIn:
        """In the Lagrangian the constraints' rows have the weights `loads`, and the rewards 1 + `caution`.

        With a `price`, hard constraints on curves become elastic, at that cost for each unit of miss.
        """
        gains, lagrangian, added = self._gains(), dict[Block, Floats](), []
        if smooth := any(curve.convex for curve, _ in self._backwards()):
            lagrangian = self._gains(1 + caution)
            for term, weights in loads.items():
                pulled(term.designs, weights, lagrangian)
        for curve, tangent in self._backwards():
            gain, load = (each.pop(curve, np.zeros(curve.size)) for each in (gains, lagrangian))
            linear: Floats | float = 0.0
            if curve.convex and load.any():
                weights = np.where(load < SLIGHT * load.min(), -load, 0)
                found = curve.function.weighted(tangent, weights)
                designs, offset = self.straight(curve.designs, curve.offset)
                term = Term(Origin(curve.name), designs, offset, found.cost)
                added.append(term if len(found.rows) == term.size else _without_empty_designs(term.take(found.rows)))
                gain, linear = gain - load, found.linear
            curve.inputs.pulled((tangent.pull(gain) if gain.any() else 0 * curve.offset) - linear, gains)
            if smooth and len(inner := curve.designs.keys() & self.tangents.keys()):
                pulled({block: curve.designs[block] for block in inner}, tangent.pull(load), lagrangian)
        ones = sparse.csr_array(np.ones((1, 1)))
        rows = {block: Design(ones, gain[None]) for block, gain in gains.items() if gain.any()}
        return self._stand_in([*added, Term(Origin("the tangent of the rewards"), rows, np.zeros(1), Reward())], price)


def _without_empty_designs(term: Term) -> Term:
    return replace(term, designs={block: design for block, design in term.designs.items() if design.mix.nnz})


def straightened(problem: Problem, fit: Fit) -> tuple[Problem, Fit]:
    """At a solution, a problem without curves that has the curvature of the convex ones in rewards."""
    if not problem.curves:
        return problem, fit
    expansion = Expansion.at(problem, {block: each.mean for block, each in fit.blocks.items()})
    model = expansion.model({})
    values = {term: term.rows(expansion.means) for term in model.problem.terms}
    multipliers = {term: np.zeros(term.size) for term in values}
    multipliers |= {own: fit.multipliers[term] for term, own in model.terms.items()}
    return model.problem, replace(fit, values=values, multipliers=multipliers)
