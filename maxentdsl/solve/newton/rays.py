"""Proofs that a problem has no solution. A solver only proposes rays; they are checked here against the problem.

Infeasible: multipliers y of hard rows such that y . (rows - bounds) < 0 for all the moments that the blocks can have.
Unbounded: a direction of the means that no hard row stops, along which the cost falls for ever.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Floats, Sparse
from maxentdsl.numerics.rank import Whitening
from maxentdsl.problem.blocks.conjugate.base import Conjugate
from maxentdsl.problem.blocks.gaussian import Gaussian
from maxentdsl.problem.blocks.protocol import Curved
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.costs.likelihood import Likelihood
from maxentdsl.problem.costs.penalties import Linear, Quadratic
from maxentdsl.problem.costs.protocol import Reward
from maxentdsl.problem.operators.design import Design
from maxentdsl.problem.terms import Problem, Term
from maxentdsl.solve.newton.model import Model
from maxentdsl.solve.newton.system import System
from maxentdsl.solve.outcome import Divergent, Point, Refuted
from maxentdsl.solve.qp.interior_point import solve_qp
from maxentdsl.solve.qp.program import QP, Answer
from maxentdsl.solve.qp.sides import Limits

CANCELLED = 1e-9  # a sum this small beside its terms counts as 0
MARGIN = 1e-11  # by how much, relative to its terms, a Farkas ray must fail
ROUNDING = 4e-15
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
    force, pull = system.matrix.rmatvec(ray), system.matrix.absolute.rmatvec(np.abs(ray))
    unbalanced = np.abs(force) > CANCELLED * pull
    if any(unbalanced[columns].any() for block, columns in system.columns.items() if not isinstance(block, Curved)):
        return None
    force[np.abs(force) <= 1e-13 * pull] = 0
    bound = np.where(limits.scalar & (ray != 0), np.where(ray > 0, limits.lower, limits.upper), 0)
    reaches = [block.support(force[system.columns[block]]) for block in system.curved]
    best = float(ray @ (system.offset - bound)) + sum(reaches)
    size = float(np.abs(ray) @ (np.abs(system.offset) + np.abs(bound))) + sum(map(abs, reaches))
    # A closed-form block's statistics are at their greatest only on a set of no volume, where a density has no mass.
    densities = (block for block in system.curved if isinstance(block, Gaussian | Conjugate))
    dense = any(unbalanced[system.columns[block]].any() for block in densities)
    if best < (np.nextafter(ROUNDING * size, np.inf) if dense else -MARGIN * size):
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
    answer = solve_qp(replace(qp, residual=nothing, position=nothing, pull=1e-3 / units))
    return answer.multipliers if isinstance(answer, Answer) else None


def diverge(system: System, direction: Floats) -> Divergent | None:
    """Checks a direction of the means. Its entries are dropped where a prior holds the mean back."""
    movable = system.flat.copy()
    gaussians = [block for block in system.curved if isinstance(block, Gaussian)]
    for block in gaussians:
        movable[system.columns[block]][block.dimension :] = True
    effect = np.abs(direction) * movable * np.where(system.norms > 0, system.norms, 1)
    if not 0 < effect.max(initial=0) < np.inf:
        return None
    ray = np.where(effect > CANCELLED * effect.max(), direction / effect.max(), 0)

    slope, size = -float(system.reward @ ray), float(np.abs(system.reward) @ np.abs(ray))
    slope += sum(_spreading_cost(block, ray[system.columns[block]]) for block in gaussians)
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

    moved = {block: part for block, part in system.by_block(ray).items() if part.any()}
    names = _listed([block.name for block in moved])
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
    elif any(isinstance(block, Curved) for block in moved):
        cause = f"the entropy of {names} has no maximum: nothing limits its variance. Bound it, or give it a prior"
    else:
        return None
    return Divergent(cause, moved)


def _gains(cost: Likelihood, moves: Floats, sizes: Floats) -> bool | None:
    """Whether the cost falls for ever as its rows move so, or stays level. None if it comes to rise."""
    level, gaining, side = cost.recession()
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
    blocks = tuple(block for block, columns in system.columns.items() if system.flat[columns].any())
    terms = []
    for term in system.problem.terms:
        designs = {block: design for block, design in term.designs.items() if block in blocks}
        if not designs:
            continue
        term = replace(term, designs=designs, offset=np.zeros(term.size))
        if isinstance(term.cost, Likelihood):
            level, gaining, side = term.cost.recession()
            terms += [_combined(term, level, _cone(level.shape[0], 0.0, 1))]
            terms += [_combined(term, gaining, _cone(gaining.shape[0], np.inf, side))]
            traces = np.tile(np.eye(side).ravel(), gaining.shape[0] // side**2)
            terms += [_combined(term, gaining.multiply(traces[:, None] / max(len(traces), 1)).tocsr(), Reward())]
        else:
            terms.append(replace(term, cost=_through_zero(term.cost)) if isinstance(term.cost, Bounds) else term)
    if not any(isinstance(term.cost, Reward) for term in terms):
        return None
    cone = System(Problem(blocks, tuple(terms)))
    qp = Model(cone, cone.begin(Point()), {}).qp(deadline)
    metric = np.where(cone.norms > 0, cone.norms, 1) ** 2
    answer = solve_qp(replace(qp, whitening=Whitening(metric, ~qp.flat)))
    if not isinstance(answer, Answer):
        return None
    direction = np.zeros(system.size)
    direction[system.flat] = answer.step
    return direction


def _spreading_cost(block: Gaussian, ray: Floats) -> float:
    """The final slope of KL as the second moments grow along a ray. Where it is 0, KL falls like a logarithm."""
    growth = np.zeros((block.dimension,) * 2)
    growth[np.triu_indices(block.dimension)] = ray[block.dimension :]
    growth += np.triu(growth, 1).T
    if np.linalg.eigvalsh(growth)[0] < -10 * CANCELLED * np.abs(growth).max():
        return np.inf
    return 0.0 if block.prior is None else float(np.trace(np.linalg.solve(block.prior[1], growth))) / 2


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
