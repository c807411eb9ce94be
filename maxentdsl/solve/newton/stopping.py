"""When Newton's method stops. The answer must then pass `verify`, which knows nothing of the steps.

The duality gap is the sum of the blocks' and the costs' Fenchel-Young residuals. A small gap can still hide a wrong
distribution, so the next Newton step must vanish too.
"""

from __future__ import annotations

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.numerics.tolerances import EPSILON, ROUNDING, STILL, UNRESOLVED_TILT
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.solve.newton.model import LocalModel, Step, StepSolver
from maxentdsl.solve.outcome import Certificate, Point

MAGNIFIED = 1e4  # times the step, when asking which outcomes it lowers
FAILED = Certificate(np.nan, np.inf, np.inf, np.inf, np.inf)


def measure_at(solver: StepSolver, point: Point) -> Certificate:
    model = solver.model(solver.system.begin(point))
    step = solver.solve(model)
    return measure(solver, model, step) if isinstance(step, Step) else FAILED


def measure(solver: StepSolver, model: LocalModel, step: Step) -> Certificate:
    """The errors of a model's iterate, given the Newton step from it. Those at the level of rounding count as none."""
    system, iterate, limits = model.system, model.iterate, model.system.limits
    if not iterate.consistent:
        return FAILED
    objective = sum(divergences(model).values()) + sum(iterate.costs) - float(system.reward @ iterate.means)
    objective -= sum(float(term.offset.sum()) for term in system.problem.rewards)

    values, noise = model.values, ROUNDING * model.magnitude
    for bound in (limits.lower, limits.upper):
        values = np.where(np.abs(values - bound) <= noise, bound, values)
    gap, misses = 0.0, np.zeros(limits.size)
    for bounds, rows in zip(limits.bounds, limits.slices, strict=True):
        found = bounds.assess(values[rows], 0 * noise[rows], iterate.multipliers[rows], values[rows])
        objective, gap = objective + found.value, gap + found.residual
        misses[rows] = 0 if found.misses is None else found.misses
    missed = misses > 0
    violation = float((misses[missed] / _scales(solver, model, step)[missed]).max()) if missed.any() else 0.0

    residual = model.dual_residual
    unresolved = np.where(system.normal, UNRESOLVED_TILT / 10, 10 * ROUNDING) * model.tilt_magnitude
    residual = np.sign(residual) * np.maximum(np.abs(residual) - unresolved, 0)
    gap += float(residual**2 @ system.normal / 2 + np.abs(residual * iterate.means) @ system.flat)
    gap += sum(model.energy(block, residual[system.columns[block]]) for block in system.curved) / 2
    # Far along a ray, a reward and the cost that it pays for cancel, and their rounding hides that the sum still falls.
    gap += EPSILON * float(np.abs(system.reward * iterate.means) @ system.flat)

    size = max(1.0, abs(objective))
    drift = [
        np.abs(move).max(initial=0) / (1 + np.abs(eta).max(initial=0))
        for move, eta in zip(step.etas, iterate.etas, strict=True)
    ]
    if system.flat.any():
        drift.append((np.abs(residual) / (model.tilt_magnitude + STILL * size / model.units))[system.flat].max())
    decrement = float(np.sqrt(step.curved + step.rest / size))
    return Certificate(objective, violation, gap / size, decrement, float(np.max(drift, initial=0)))


def divergences(model: LocalModel) -> dict[Block, float]:
    """Each block's KL."""
    system, iterate = model.system, model.iterate
    means = system.lift(iterate.means)
    products = system.by_block(means * np.where(system.normal, means, model.slopes))
    found = {block: float(each.sum()) / 2 for block, each in products.items()}
    found.update((block, 2 * found[block] - value) for block, value in iterate.log_partitions.items())
    return found


def _scales(solver: StepSolver, model: LocalModel, step: Step) -> Floats:
    """Each row's spread under the Curved blocks, plus the size of what it takes from the others.

    A far outlier of negligible mass can make up all of a spread, so those that the step still lowers do not count.
    """
    system, faces = model.system, {}
    for block, theta in model.iterate.thetas.items():
        change = MAGNIFIED * (step.thetas[block] - theta)
        if face := block.face(theta, change, model.energy(block, change)):
            faces[block] = solver.hessian(face, theta)
    scales = model.spreads(faces) + STILL * model.magnitude
    if system.mean_only.any():
        scales += system.matrix.absolute.matvec(model.units * system.mean_only)
    for batch in system.limits.matrices:
        scales[batch.rows] = np.repeat(batch.of(scales).max(axis=(1, 2)), batch.side**2)
    return np.asarray(scales)
