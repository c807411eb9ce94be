"""Proofs that a problem has no solution. A solver only proposes rays; they are checked here against the problem.

Infeasible: multipliers y of hard rows such that y . (rows - bounds) < 0 for all the moments that the blocks can have.
Unbounded: a direction of the means that no hard row stops, along which the cost falls for ever.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Floats, Sparse
from maxentdsl.numerics.rank import Whitening
from maxentdsl.numerics.tolerances import CANCELLED, RAY_MARGIN, ROUNDING, SOLVE_ROUNDING
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.costs.likelihood import Likelihood
from maxentdsl.problem.costs.penalties import Linear, Quadratic
from maxentdsl.problem.costs.protocol import Reward
from maxentdsl.problem.operators.design import Design
from maxentdsl.problem.terms import Problem, Term
from maxentdsl.solve.newton.system import System
from maxentdsl.solve.outcome import Divergent, Refuted
from maxentdsl.solve.qp.interior_point import solve_qp
from maxentdsl.solve.qp.program import QP, Answer
from maxentdsl.solve.qp.sides import Limits

FAR = 1e100  # where nothing is left of a cost but its final slope
DISCOUNT = 1e-4  # off the price of a slack with a barrier, so that a search finds rays on which the price is just met


def refute(system: System, multipliers: Floats) -> Refuted | None:
    limits = system.limits
    ray = np.where(limits.hard & np.isfinite(multipliers), multipliers, 0)
    ray[limits.scalar & np.isinf(np.where(ray > 0, limits.lower, limits.upper))] = 0
    for batch in limits.matrices:
        sizes, axes = np.linalg.eigh(batch.of(ray))
        ray[batch.rows] = ((axes * np.maximum(sizes, 0)[:, None]) @ axes.mT).ravel()
    if not ray.any():
        return None
    ray /= np.abs(ray).max()
    tilts, sizes = system.matrix.rmatvec(ray), system.matrix.absolute.rmatvec(np.abs(ray))
    dropped = ROUNDING * system.matrix.column_norms * system.mean_only if system.change else 0  # see Change.of_rows
    unbalanced = np.abs(tilts) > CANCELLED * sizes + dropped
    if (unbalanced & system.mean_only).any():
        return None
    tilts[np.abs(tilts) <= SOLVE_ROUNDING * sizes] = 0
    bound = np.where(limits.scalar & (ray != 0), np.where(ray > 0, limits.lower, limits.upper), 0)
    reaches = [block.support(tilts[system.columns[block]]) for block in system.curved]
    best = float(ray @ (system.offset - bound)) + sum(reaches)
    size = float(np.abs(ray) @ (np.abs(system.offset) + np.abs(bound))) + sum(map(abs, reaches))
    strict = any(unbalanced[system.columns[block]].any() for block in system.curved if not block.attains_support)
    if best < (np.nextafter(ROUNDING * size, np.inf) if strict else -RAY_MARGIN * size):
        return Refuted({term: part for term, part in system.by_term(ray).items() if part.any()})
    return None


def least_miss(qp: QP) -> Floats | None:
    """The multipliers that minimise the hard rows' squared misses: a Farkas ray, if the QP has one."""
    limits, size = qp.limits, len(qp.residual)
    if not limits.hard.any():
        return None
    units = 1 / np.maximum(qp.matrix.column_norms / np.sqrt(limits.size), 1)
    scales = qp.magnitude + qp.matrix.absolute.matvec(units) / np.sqrt(max(size, 1))
    scales[scales == 0] = 1
    elastic = [
        Bounds(each.lower, each.upper, Quadratic(scales[rows].reshape(-1, each.side**2).max(axis=1)), side=each.side)
        if each.penalty is None
        else Bounds(np.full(len(each.lower), -np.inf), np.full(len(each.lower), np.inf))
        for each, rows in zip(limits.bounds, limits.slices, strict=True)
    ]
    nothing = np.zeros(size)
    qp = replace(
        qp, limits=Limits(elastic), multipliers=np.zeros(limits.size), whitening=Whitening(nothing, nothing == 0)
    )
    answer = solve_qp(replace(qp, residual=nothing, position=nothing, gradient_magnitude=1e-3 / units))
    return answer.multipliers if isinstance(answer, Answer) else None


def diverge(system: System, direction: Floats) -> Divergent | None:
    """Checks a direction of the means. Its entries are dropped where a prior holds the mean back."""
    direction = direction * ~(system.normal | system.kernel)
    for block in system.curved:
        direction[system.columns[block]] = block.may_run_away(direction[system.columns[block]])[0]
    effect = np.abs(direction) * np.where(system.norms > 0, system.norms, 1)
    if not 0 < effect.max(initial=0) < np.inf:
        return None
    ray = np.where(effect > CANCELLED * effect.max(), direction / effect.max(), 0)

    slope, size = -float(system.reward @ ray), float(np.abs(system.reward) @ np.abs(ray))
    slope += sum(block.may_run_away(ray[system.columns[block]])[1] for block in system.curved)
    moves, sizes = system.matrix.matvec(ray), system.matrix.absolute.matvec(np.abs(ray))
    easing = False  # whether some cost only tends to its final slope, so that a total slope of 0 is still downhill
    for bounds, rows in zip(system.limits.bounds, system.limits.slices, strict=True):
        misses = _beyond_rounding(_through_zero(bounds), moves[rows], sizes[rows])
        if misses.any():
            if bounds.penalty is None or bounds.penalty.coefficients()[1].any():
                return None
            (price, _, barrier), worst = bounds.penalty.coefficients(), bounds.worst(misses)
            slope += float(price @ worst)
            easing |= bool(barrier @ worst > 0)
    rising = []
    for each in system.observed:
        moves, sizes = each.matrix.matvec(ray), each.matrix.absolute.matvec(np.abs(ray))
        if (gains := _gains(each.cost, moves, sizes)) is None:
            if slope >= 0:
                return None
            slope += _final_slope(each.cost, np.where(np.abs(moves) > CANCELLED * sizes, moves, 0))
            easing = True
        elif gains:
            rising.append(each.term.origin.name)

    moved = {block: part for block, part in system.by_block(_lifted(system, ray)).items() if part.any()}
    names = _listed([name for block, part in moved.items() for name in block.names(np.flatnonzero(part))])
    if slope < (CANCELLED if easing else -CANCELLED) * size:
        cause = f"the reward grows without limit along {names}, faster than any prior or constraint holds it back"
    elif not slope <= CANCELLED * size:
        return None
    elif rising:
        cause = (
            f"the likelihood of {' and '.join(rising[:4])} has no maximum: it rises without end along {names}, "
            "because some observations can be fitted perfectly (separable classes, or a sample with no spread). "
            "A Normal prior in place of Flat gives a finite answer"
        )
    elif ray[~system.mean_only].any():
        cause = f"the entropy of {names} has no maximum: nothing limits its variance. Bound it, or give it a prior"
    else:
        return None
    return Divergent(cause, moved)


def _lifted(system: System, ray: Floats) -> Floats:
    """In the problem's own coordinates, with zeros where only rounding is left."""
    if not system.change:
        return ray
    lifted = system.lift(ray)
    return np.where(np.abs(lifted) > CANCELLED * (np.abs(system.change.matrix) @ np.abs(ray)), lifted, 0)


def _gains(cost: Likelihood, moves: Floats, sizes: Floats) -> bool | None:
    """Whether the cost falls for ever as its rows move so, or stays level. None if it comes to rise."""
    level, gaining, side = cost.recession_at(moves)
    gains, noise = gaining @ moves, abs(gaining) @ sizes
    if (np.abs(level @ moves) > CANCELLED * (abs(level) @ sizes)).any():
        return None
    if _beyond_rounding(_cone(len(gains), np.inf, side), gains, noise).any():
        return None
    return bool((np.abs(gains) > 1e3 * CANCELLED * noise).any())


def _final_slope(cost: Likelihood, moves: Floats) -> float:
    """The limit of a rising cost's slope as its rows move so; huge or not finite if it grows faster than linearly."""
    with np.errstate(all="ignore"):
        distance = FAR / np.abs(moves).max()
        return float(cost.value(cost.start() + distance * moves) / distance) if distance < np.inf else np.inf


def steepest_ray(system: System, deadline: float) -> Floats | None:
    """The best direction of the Flat unknowns for `diverge`: the projection of the gains on the recession cone."""
    blocks, problem = tuple(block for block in system.columns if block.flat), system.problem
    flat_terms = {
        term: replace(term, designs=designs, offset=np.zeros(term.size))
        for term in problem.terms
        if (designs := {block: design for block, design in term.designs.items() if block.flat})
    }
    terms = [flat_terms[term] for term in problem.rewards if term in flat_terms]
    terms += [
        replace(flat_terms[t], cost=_through_zero(cost)) for t, cost in problem.bounded.items() if t in flat_terms
    ]
    for term, cost in ((flat_terms[t], cost) for t, cost in problem.observed.items() if t in flat_terms):
        level, gaining, side = cost.recession()
        traces = np.tile(np.eye(side).ravel(), gaining.shape[0] // side**2)
        terms += [_combined(term, level, _cone(level.shape[0], 0.0, 1))]
        terms += [_combined(term, gaining, _cone(gaining.shape[0], np.inf, side))]
        terms += [_combined(term, gaining.multiply(traces[:, None] / max(len(traces), 1)).tocsr(), Reward())]
    cone = System(Problem(blocks, tuple(terms)))
    if not cone.reward.any():
        return None
    metric, zeros, nowhere = np.where(cone.norms > 0, cone.norms, 1) ** 2, np.zeros(cone.size), cone.offset
    whitening = Whitening(metric, ~cone.flat)
    answer = solve_qp(
        QP(whitening, -cone.reward, cone.matrix, nowhere, cone.limits, nowhere, zeros, nowhere, zeros, deadline)
    )
    if not isinstance(answer, Answer):
        return None
    direction = np.zeros(system.size)
    direction[system.flat] = cone.lift(answer.step)
    return system.change.lower(direction) if system.change else direction


def _combined(term: Term, mix: Sparse, cost: Bounds | Reward) -> Term:
    designs = {block: Design(mix @ design.mix, design.basis) for block, design in term.designs.items()}
    return Term(term.origin, designs, np.zeros(mix.shape[0]), cost)


def _cone(size: int, upper: float, side: int) -> Bounds:
    return Bounds(np.zeros(size), np.full(size, upper), side=side)


def _through_zero(bounds: Bounds) -> Bounds:
    """The cost as seen from far away: the bounds are at 0, and a slack is linear or forbidden."""
    lower, upper = (np.where(np.isfinite(each), 0, each) for each in (bounds.lower, bounds.upper))
    penalty = None
    if bounds.penalty is not None:
        price, stiffness, barrier = bounds.penalty.coefficients()
        penalty = None if stiffness.any() else Linear(price * (1 - DISCOUNT * (barrier > 0)))
    return replace(bounds, lower=lower, upper=upper, penalty=penalty)


def _beyond_rounding(bounds: Bounds, moves: Floats, sizes: Floats) -> Floats:
    misses = bounds.misses(moves)
    return np.where(misses > CANCELLED * sizes.reshape(len(misses), bounds.side**2).max(axis=1), misses, 0)


def _listed(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(f"`{name}`" for name in names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
