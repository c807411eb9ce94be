"""How much of a Newton step to take.

The step d is optimal for a model that is exact but for the smooth parts, so the objective changes by at most
D(t) - t d'Hd, where D is those parts' Bregman divergence. A length t is accepted if D(t) <= (1 - sigma) t d'Hd.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from maxentdsl.numerics.tolerances import ROUNDING
from maxentdsl.solve.newton.model import LocalModel, Step
from maxentdsl.solve.newton.system import Iterate

SIGMA = 0.2
FLATTENING = 0.55  # a whole step that gains this share of d'Hd, where a quadratic would gain half, is too short
LONGER = (1.4, 2.0, 2.8, 4.0)
GROWTH = 30.0  # the factor by which one step may raise the scores


def search(model: LocalModel, step: Step) -> tuple[Iterate, float] | None:
    """The next iterate and the step's length, unless no length will do."""
    length = refused = _longest(model, step)
    cut = 0.5
    while (reached := _attempt(model, step, length)) is None:
        refused, length = length, length * cut
        cut = max(cut**2, 1e-30) if length < 0.2 else cut  # where the curvature is tiny, a step may be 1e100 too long
        if length < 1e-300:
            return None
    while refused > 2 * length:
        middle = np.sqrt(refused) * np.sqrt(length)
        if (further := _attempt(model, step, middle)) is None:
            refused = middle
        else:
            reached, length = further, middle
    system = model.system
    if length == 1 and not reached.consistent:
        return system.made_consistent(reached), length
    free = length == 1 and system.observed and not (system.curved or system.limits.size or system.kernel.any())
    return _further(model, step, reached) if free else reached, length


def _further(model: LocalModel, step: Step, reached: Iterate) -> Iterate:
    """Far from its optimum a likelihood may flatten out along the step, and then a longer one gains more."""
    system, old = model.system, model.iterate

    def cost(iterate: Iterate) -> float:
        return sum(iterate.costs) + float(iterate.means @ (iterate.means * system.normal / 2 - system.reward))

    if not 1e-6 * abs(cost(old)) < FLATTENING * step.rest < cost(old) - cost(reached):
        return reached
    for length in LONGER:
        etas = [eta + length * move for eta, move in zip(old.etas, step.etas, strict=True)]
        costs = [each.cost.value(eta) for each, eta in zip(system.observed, etas, strict=True)]
        further = replace(reached, means=old.means + length * step.means, etas=etas, costs=costs)
        if not cost(further) < cost(reached):
            break
        reached = further
    return reached


def _longest(model: LocalModel, step: Step) -> float:
    """Thetas may grow only so fast. Where A is nearly linear, a leap would pass the test and lose all their digits."""
    length = 1.0
    for block, theta in model.iterate.thetas.items():
        sizes = model.sizes[model.system.columns[block]]
        allowed, wanted = GROWTH * (GROWTH + np.abs(theta) @ sizes), np.abs(step.thetas[block] - theta) @ sizes
        length = min(length, float(allowed / max(wanted, allowed)))
    return length


def _attempt(model: LocalModel, step: Step, length: float) -> Iterate | None:
    system, old = model.system, model.iterate
    means = old.means + length * step.means
    divergence = float((length * step.means) ** 2 @ system.normal) / 2
    thetas, log_partitions = {}, {}
    for block, theta in old.thetas.items():
        columns, before = system.columns[block], old.log_partitions[block]
        thetas[block] = step.thetas[block] if length == 1 else theta + length * (step.thetas[block] - theta)
        tilt = block.tilt(thetas[block])
        if not (np.isfinite(tilt.value) and np.isfinite(tilt.mean).all()):
            return None
        log_partitions[block], means[columns] = tilt.value, tilt.mean
        divergence += tilt.value - before - float((thetas[block] - theta) @ old.means[columns])
        divergence -= 3 * ROUNDING * (1 + abs(before) + float(np.abs(theta) @ model.sizes[columns]))
    etas = [eta + length * move for eta, move in zip(old.etas, step.etas, strict=True)]
    costs = [each.cost.value(eta) for each, eta in zip(system.observed, etas, strict=True)]
    for k, (slope, curvature) in enumerate(model.derivatives):
        divergence += costs[k] - old.costs[k] - length * float(slope @ step.etas[k])
        divergence -= (
            3 * ROUNDING * (len(slope) + abs(old.costs[k]) + abs(float(old.etas[k] @ curvature.times(old.etas[k]))))
        )
    if not -np.inf < divergence <= (1 - SIGMA) * length * (step.curved + step.rest):
        return None
    multipliers = step.multipliers if length == 1 else old.multipliers + length * (step.multipliers - old.multipliers)
    consistent = old.consistent and not (thetas and etas)
    return Iterate(means, multipliers, thetas, log_partitions, etas, costs, consistent)
