"""The certificate: the user's own problem at the user's own answer, by what its blocks and costs say of themselves.

For any multipliers lambda, with theta = M' lambda, the objective less the dual bound is a sum of Fenchel-Young
residuals, none of them negative:

    KL(mu) + A(theta) - theta . mu      for each block,
    g(r) + g*(-lambda) + lambda . r     for each cost, at the rows r = M mu + offset.

Their absolute values are added, so that errors cannot cancel. This file imports no solver and no reduction.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field, replace

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.numerics.tolerances import EPSILON, NEGLIGIBLE_GAP, RARE, STILL, UNRESOLVED_TILT
from maxentdsl.problem.blocks.divergence import divergences, heated
from maxentdsl.problem.blocks.protocol import Audit, Block, BlockFit
from maxentdsl.problem.operators.design import pushed
from maxentdsl.problem.terms import Problem, Term, tilts
from maxentdsl.records import record

Rows = Mapping[Term, Floats]


@record
class Claim:
    """A solver's answer after every lift.

    A smooth cost's multipliers are its slope at the `expanded` rows. Where outcomes have been ruled out, the
    multipliers hold only among the rest, and those of the `witness` must bound the whole problem.
    """

    blocks: Mapping[Block, BlockFit]
    multipliers: Rows
    expanded: Rows
    witness: Rows = field(default_factory=dict)


@record
class Findings:
    """The answer as it was recomputed, and its errors, which are free of units."""

    blocks: Mapping[Block, BlockFit]
    values: Rows
    multipliers: Rows
    objective: float
    gap: float
    violation: float
    stationarity: float
    worst: str  # what has that violation

    def failure(self, tolerance: float) -> str | None:
        """Why the answer is not certified, if it is not. NaN fails."""
        if not self.violation <= tolerance:
            return f"{self.worst} is missed by {self.violation:.1e} of its scale"
        if not self.gap <= tolerance:
            return f"the duality gap is {self.gap:.1e}"
        if not self.stationarity <= tolerance:
            return f"the objective still slopes by {self.stationarity:.1e} along a Flat unknown"
        return None


@np.errstate(all="ignore")
def verify(problem: Problem, claim: Claim, tolerance: float) -> Findings:
    audits = {block: block.audit(claim.blocks[block]) for block in problem.blocks}
    for each in divergences(problem.blocks):
        audits[each] = each.audit(replace(claim.blocks[each], mean=np.array([audits[each.of].divergence])))
    means = {block: audit.mean for block, audit in audits.items()}
    rows = {term: term.rows(means) for term in problem.terms}
    doubts = {term: _rounding(term, means) for term in problem.terms}
    multipliers = {term: term.cost.dual(claim.expanded[term], claim.multipliers[term]) for term in problem.terms}
    costs = {t: t.cost.assess(rows[t], doubts[t], multipliers[t], claim.expanded[t]) for t in problem.terms}
    objective = sum(audit.divergence for audit in audits.values()) + sum(each.value for each in costs.values())
    size = max(1.0, abs(objective))
    negligible = NEGLIGIBLE_GAP * tolerance * size / max(len(audits), 1)

    thetas = _thetas(problem, multipliers)
    gap = sum(each.residual for each in costs.values()) + _flat_residual(thetas, means)
    for block, audit in _at_temperatures(audits, thetas).items():
        residual = audit.residual(thetas[block], negligible)
        if block.mean_only and residual > negligible:
            residual = min(residual, _nearly_flat(block, audit, thetas[block], multipliers, negligible))
        gap += residual
    if any(audit.unrestricted for audit in audits.values()):
        witness = multipliers | {term: claim.witness[term] for term in problem.bounded if term in claim.witness}
        far = _thetas(problem, witness)
        whole = sum(t.cost.assess(rows[t], doubts[t], witness[t], claim.expanded[t]).residual for t in problem.terms)
        for block, audit in _at_temperatures(audits, far).items():
            whole += (audit.unrestricted or audit.residual)(far[block], negligible)
        gap = float(np.maximum(gap, whole + _flat_residual(far, means)))

    errors = [(audit.error, f"the total probability of `{block.name}`") for block, audit in audits.items()]
    missed = {term: each.misses for term, each in costs.items() if each.misses is not None and each.misses.any()}
    sizes = _coordinate_sizes(problem, {block for term in missed for block in term.designs if block.mean_only})
    for term, misses in missed.items():
        relative = np.where(misses == 0, 0, misses / _scale(term, audits, sizes))
        relative = _given_conditions(problem, term, relative, means, tolerance)
        errors.append((float(relative.max()), f"`{term.origin.instance(int(relative.argmax()))}`"))
    violation, worst = max(errors, key=lambda each: np.nan_to_num(each[0], nan=np.inf), default=(0.0, ""))

    fits = {b: replace(claim.blocks[b], mean=audit.mean, divergence=audit.divergence) for b, audit in audits.items()}
    slopes = [_slope(block, thetas[block], multipliers, size) for block in problem.blocks if block.flat]
    gap = gap / size if np.isfinite(objective) else np.inf
    return Findings(fits, rows, multipliers, objective, gap, violation, float(np.max(slopes, initial=0)), worst)


def _given_conditions(
    problem: Problem, term: Term, misses: Floats, means: Mapping[Block, Floats], tolerance: float
) -> Floats:
    """A conditional row's miss carries its condition's probability p, and its scale only the root of p, or STILL."""
    shares: dict[str, float] = {}
    for event in (each for each in problem.events if each.origin.name == term.origin.name):
        chances = pushed(event.designs, means, event.offset)
        for k in np.flatnonzero((chances > 0) & (chances < RARE)).tolist():
            shares[event.origin.label(k)] = chances[k] / max(np.sqrt(chances[k]), STILL)
    misses = misses.copy()
    for row in np.flatnonzero(misses > tolerance * min(shares.values())).tolist() if shares else ():
        misses[row] /= shares.get(term.origin.label(row), 1)
    return misses


def _thetas(problem: Problem, multipliers: Rows) -> dict[Block, Floats]:
    return {block: np.zeros(block.size) for block in problem.blocks} | tilts(multipliers)


def _at_temperatures(audits: Mapping[Block, Audit], thetas: Mapping[Block, Floats]) -> dict[Block, Audit]:
    """A tilt t on a block's KL makes that count 1 - t times in the Lagrangian."""
    return {**audits, **{each.of: heated(audits[each.of], 1 - thetas[each][0]) for each in divergences(audits)}}


def _flat_residual(thetas: Mapping[Block, Floats], means: Mapping[Block, Floats]) -> float:
    """The Flat unknowns have one residual, which does not depend on the coordinates that they are given."""
    return abs(sum(float(theta @ means[block]) for block, theta in thetas.items() if block.flat))


def _nearly_flat(block: Block, audit: Audit, theta: Floats, multipliers: Rows, negligible: float) -> float:
    """A Normal mean's residual where its column is so large, beside its prior, that theta is mostly rounding.

    That part of theta - mean is the tilt of a column that differs in its last digits. It counts as a Flat one's does.
    """
    bound = UNRESOLVED_TILT * _tilt_terms(block, multipliers)
    unresolved = np.clip(theta - audit.mean, -bound, bound)
    return audit.residual(theta - unresolved, negligible) + abs(float(unresolved @ audit.mean))


def _tilt_terms(block: Block, multipliers: Rows, floor: float = 0.0) -> Floats:
    """The size of what each entry of theta sums, with `floor` shared among the multipliers."""
    designs = [(term.designs[block].absolute(), each) for term, each in multipliers.items() if block in term.designs]
    rows = max(sum(len(each) for _, each in designs), 1)
    return sum((design.rmatvec(np.abs(each) + floor / rows) for design, each in designs), np.zeros(block.size))


def _rounding(term: Term, means: Mapping[Block, Floats]) -> Floats:
    """Nothing keeps a Flat unknown small, so it could drift until rounding hides a miss. That rounding counts."""
    sizes = (design.absolute().matvec(np.abs(means[block])) for block, design in term.designs.items() if block.flat)
    return EPSILON * sum(sizes, np.zeros(term.size))


def _demand(term: Term) -> Floats:
    """How far the unknowns must move each row."""
    return np.abs(term.cost.desired(term.offset) - term.offset)


def _coordinate_sizes(problem: Problem, blocks: set[Block]) -> dict[Block, Floats]:
    """What each coordinate would need to be, in least squares, to meet the demands alone."""
    sizes = {}
    for block in blocks:
        designs = [(term, term.designs[block]) for term in problem.terms if block in term.designs]
        moments = sum(design.absolute().rmatvec(_demand(term)) for term, design in designs)
        squares = sum(design.squared().rmatvec(np.ones(term.size)) for term, design in designs)
        sizes[block] = moments / np.where(squares, squares, 1)
    return sizes


def _scale(term: Term, audits: Mapping[Block, Audit], sizes: Mapping[Block, Floats]) -> Floats:
    """What a hard row's miss is measured against: its features' spread, or the demand made of Normal and Flat means.

    A small share of the row's magnitude allows for rounding. It comes from the problem, never from those means.
    """
    demand = _demand(term)
    scale = STILL * (demand + np.abs(term.offset)) + demand * any(block.mean_only for block in term.designs)
    for block, design in term.designs.items():
        audit, absolute = audits[block], design.absolute()
        if audit.scales:
            scale += absolute.matvec(audit.scales() + STILL * np.abs(audit.mean))
        elif block in sizes:
            scale += np.minimum(absolute.matvec(np.ones(block.size)), 1) + STILL * absolute.matvec(sizes[block])
    units = term.cost.units(term.size)
    assert units is not None
    largest = np.zeros(term.size)
    np.maximum.at(largest, units, scale)  # a matrix has one scale
    return largest[units]


def _slope(block: Block, theta: Floats, multipliers: Rows, size: float) -> float:
    """A Flat block's tilt, over the terms that sum to it. The floor is for where all the multipliers vanish."""
    terms = _tilt_terms(block, multipliers, STILL * size)
    return float(np.where(theta == 0, 0, np.abs(theta) / terms).max(initial=0))
