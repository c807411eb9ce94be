"""How far a point is from optimal, measured from the point alone, whichever solver made it.

Each cost g with rows r and multipliers lambda has a Fenchel-Young residual g(r) + g*(-lambda) + lambda . r >= 0, and
likewise each block. They sum to the duality gap. A small gap can still hide a wrong distribution, so the next Newton
step must vanish too.
"""

from __future__ import annotations

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks.protocol import Block, Curved
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.terms import Problem
from maxentdsl.solve.newton.matrix_free import WideModel
from maxentdsl.solve.newton.model import Model, Step
from maxentdsl.solve.newton.system import System
from maxentdsl.solve.outcome import Certificate, Point
from maxentdsl.solve.qp.interior_point import solve_qp
from maxentdsl.solve.qp.program import Answer
from maxentdsl.solve.qp.sides import Limits

ROUNDING = 4e-15  # of a sum, relative to the size of its terms
STILL = 1e-6  # the scale of a row that cannot move, relative to its magnitude
MAGNIFIED = 1e4  # times the step, when asking which outcomes it lowers
FAILED = Certificate(np.nan, np.inf, np.inf, np.inf, np.inf)


def certify(problem: Problem, point: Point, kind: type[Model] = Model) -> Certificate:
    system = System(problem)
    with np.errstate(all="ignore"):
        model = kind.at(system, system.begin(point))
        if isinstance(model, WideModel):
            step = model.newton_step(np.inf)
            return measure(model, step) if isinstance(step, Step) else FAILED
        answer = solve_qp(model.qp())
        return measure(model, model.step(answer)) if isinstance(answer, Answer) else FAILED


def measure(model: Model, step: Step) -> Certificate:
    """The certificate of a model's iterate, given the Newton step from it."""
    system, iterate = model.system, model.iterate
    if not iterate.consistent:
        return FAILED
    objective = sum(divergences(model).values()) + sum(iterate.costs) - float(system.reward @ iterate.means)
    objective -= sum(float(term.offset.sum()) for term in system.rewards)

    cost, gap, misses = assess_rows(system.limits, model.values, iterate.multipliers, ROUNDING * model.magnitude)
    objective += cost
    missed = misses > 0
    violation = float((misses[missed] / _scales(model, step)[missed]).max()) if missed.any() else 0.0

    imbalance = np.sign(model.imbalance) * np.maximum(np.abs(model.imbalance) - 10 * ROUNDING * model.pull, 0)
    gap += float(imbalance**2 @ system.normal / 2 + np.abs(imbalance * iterate.means) @ system.flat)
    gap += sum(model.energy(block, imbalance[system.columns[block]]) for block in system.curved) / 2

    # Far along a ray, a reward and the cost that it pays for cancel, and their rounding hides that the sum still falls.
    gap += np.finfo(float).eps * float(np.abs(system.reward * iterate.means) @ system.flat)

    size = max(1.0, abs(objective))
    drift = [
        np.abs(move).max(initial=0) / (1 + np.abs(eta).max(initial=0))
        for move, eta in zip(step.etas, iterate.etas, strict=True)
    ]
    if system.flat.any():
        drift.append((np.abs(imbalance) / (model.pull + STILL * size / model.units))[system.flat].max())
    decrement = float(np.sqrt(step.curved + step.rest / size))
    return Certificate(objective, violation, gap / size, decrement, float(np.max(drift, initial=0)))


def assess_rows(limits: Limits, values: Floats, multipliers: Floats, noise: Floats) -> tuple[float, float, Floats]:
    """The Bounds rows' cost, the sum of their absolute residuals, and each hard row's miss."""
    total, gap, misses = 0.0, 0.0, np.zeros(limits.size)
    for bounds, rows in zip(limits.bounds, limits.slices, strict=True):
        cost, residual, misses[rows] = _assess(bounds, values[rows], multipliers[rows], noise[rows])
        total, gap = total + cost, gap + residual
    # The hard equalities are one constraint, with one residual, however their rows are combined.
    exact = limits.hard & (limits.lower == limits.upper)
    return total, gap + abs(float(multipliers[exact] @ (values - limits.lower)[exact])), misses


def divergences(model: Model) -> dict[Block, float]:
    """Each block's KL."""
    iterate = model.iterate
    found: dict[Block, float] = {}
    for block, columns in model.system.columns.items():
        mean = iterate.means[columns]
        if isinstance(block, Curved):
            found[block] = float(iterate.thetas[block] @ mean) - iterate.log_partitions[block]
        else:
            found[block] = float(mean**2 @ model.system.normal[columns]) / 2
    return found


def _assess(bounds: Bounds, values: Floats, multipliers: Floats, noise: Floats) -> tuple[float, float, Floats]:
    """The cost, the sum of absolute residuals but for hard equalities, and each row's miss if it is hard."""
    misses = bounds.misses(values)
    if bounds.side == 1:
        room = values - np.where(multipliers > 0, bounds.lower, np.where(multipliers < 0, bounds.upper, values))
        leans, loads = multipliers * np.where(np.abs(room) <= noise, 0, room), np.abs(multipliers)
    else:
        entries = bounds.side**2
        noise = noise.reshape(-1, entries).sum(axis=1)
        leans = (multipliers * values).reshape(-1, entries).sum(axis=1)
        loads = multipliers.reshape(-1, entries)[:, :: bounds.side + 1].sum(axis=1)
        leans[bounds.misses(multipliers) > 1e-12 * np.abs(loads)] = np.inf
    misses[misses <= noise] = 0
    if bounds.penalty is None:
        inequal = (bounds.lower != bounds.upper)[:: bounds.side**2]
        return 0.0, float(np.abs(leans[inequal]).sum()), np.repeat(misses, bounds.side**2)
    if bounds.groups is not None:
        leans, loads = (np.bincount(bounds.groups, each).astype(float) for each in (leans, loads))
    costs = bounds.penalty.value(bounds.worst(misses))
    residuals = costs + bounds.penalty.conjugate(loads) + leans
    return float(costs.sum()), float(np.abs(residuals).sum()), np.zeros(len(values))


def _scales(model: Model, step: Step) -> Floats:
    """Each row's spread under the Curved blocks, plus the size of what it takes from the others.

    A far outlier of negligible mass can make up all of a spread, so those that the step still lowers do not count.
    """
    system, faces = model.system, {}
    for block, theta in model.iterate.thetas.items():
        change = MAGNIFIED * (step.thetas[block] - theta)
        if face := block.face(theta, change, model.energy(block, change)):
            faces[block] = face
    scales = model.spreads(faces) + STILL * model.magnitude
    if (system.flat | system.normal).any():
        scales += system.matrix.absolute.matvec(model.units * (system.flat | system.normal))
    for batch in system.limits.matrices:
        scales[batch.rows] = np.repeat(batch.of(scales).max(axis=(1, 2)), batch.side**2)
    return np.asarray(scales)
