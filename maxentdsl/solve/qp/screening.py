"""A QP with far more hinges than variables, solved by way of a much smaller one.

The method of multipliers finds the sides that are near their bounds. Of the others, the satisfied ones are dropped and
the missed ones become a linear cost. That is exact when no side ends up across its bound from where it was put
(Portnoy and Koenker's preprocessing). From a warm start, the sides that are near already are tried first.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from maxentdsl.arrays import Floats, Ints
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.costs.penalties import Linear
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.problem.operators.stacked import Dense
from maxentdsl.solve.qp.active_set import last_guess, settle
from maxentdsl.solve.qp.centring import centred
from maxentdsl.solve.qp.program import QP, Answer, QPSolver
from maxentdsl.solve.qp.saddle import plus
from maxentdsl.solve.qp.sides import Limits

ROUNDS = 6
STEPS = 60
CALM = 0.4  # the share of the band that may change in a step after which the anchor moves


def _working_size(qp: QP) -> int:
    return 200 + 6 * len(qp.residual)


def is_tall(qp: QP) -> bool:
    limits = qp.limits
    plain = limits.kinked.all() and not (limits.shared or limits.matrices or len(limits.equalities))
    return bool(plain and len(limits.row) >= 5 * _working_size(qp))


def screen(qp: QP, solve_small: QPSolver) -> Answer | None:
    limits, size, step = qp.limits, _working_size(qp), np.zeros(len(qp.residual))
    price, surplus = np.append(limits.price, np.inf)[limits.slack], limits.surplus(qp.values)
    warm, near = bool(qp.multipliers.any()), 2 * len(step) + 10
    width = np.partition(np.abs(surplus), near)[near] if warm else 2 * np.abs(surplus).mean()
    rate = np.where(price < np.inf, price, limits.price.mean() if len(limits.price) else 1) / (2 * width or 1)
    duals = limits.to_sides(qp.multipliers)
    fullest = np.max(duals / price, where=price > 0, initial=0)  # a start's missed sides were at its own prices
    duals = np.where(price < np.inf, duals / fullest if fullest else price / 2, duals)
    working = np.zeros(len(price), dtype=bool)
    for trusting in [True] * warm + [False] * ROUNDS:
        if not trusting:
            step, duals, rate, surplus = _narrow(qp, step, duals, rate, size * 0.6)
            working |= (duals > 0) & (duals < price)
        working[np.argpartition(np.abs(surplus), size)[:size]] = True
        working |= (surplus < 0) & (price == np.inf)
        if np.count_nonzero(working) > len(price) / 2:
            break
        sides = np.concatenate([np.flatnonzero(working & own) for own in (price == np.inf, price < np.inf)])
        fixed = np.where(~working & (surplus < 0), price, 0)
        gradient = qp.residual + qp.matrix.rmatvec(qp.multipliers - limits.to_rows(fixed))
        small = _restricted(qp, sides, price[sides], gradient)
        guess = _narrow(small, step, duals[sides], rate[sides], len(step), exact=True)[1]
        answer = settle(small, last_guess(replace(small, multipliers=guess)))
        if not isinstance(answer, Answer) and not isinstance(answer := solve_small(small), Answer):
            if trusting:
                continue
            break
        surplus = limits.surplus(qp.values + qp.matrix.matvec(answer.step))
        crossed = ~working & np.where(fixed > 0, surplus > 0, surplus < 0)
        if not crossed.any():
            fixed[sides] = answer.multipliers
            return Answer(centred(qp, answer.step, fixed, surplus), limits.to_rows(fixed))
        working[np.flatnonzero(crossed)[:size]] = True
        size = min(2 * size, len(price) // 2)
    return None


def _restricted(qp: QP, sides: Ints, price: Floats, gradient: Floats) -> QP:
    """The QP with these sides alone, the hard ones first."""
    limits, hard = qp.limits, np.count_nonzero(price == np.inf)
    kinds = (hard, None), (len(sides) - hard, Linear(price[hard:]))
    return replace(
        qp,
        residual=gradient,
        matrix=Dense(limits.sign[sides, None] * qp.matrix.array(limits.row[sides])),
        values=limits.surplus(qp.values)[sides],
        limits=Limits([Bounds(np.zeros(count), np.full(count, np.inf), penalty) for count, penalty in kinds]),
        multipliers=np.zeros(len(sides)),
        magnitude=qp.magnitude[limits.row[sides]],
    )


def _narrow(
    qp: QP, step: Floats, anchor: Floats, rate: Floats, most: float, exact: bool = False
) -> tuple[Floats, Floats, Floats, Floats]:
    """The method of multipliers, by Newton steps, with duals = clip(anchor - rate * surplus, 0, price).

    The band is the sides whose duals are not clipped. Whenever it is calm the anchor moves and the rate grows, until
    it has at most `most` sides and, if `exact`, a move leaves it as it was. Returns the step, duals, rate and surplus.
    """
    limits, matrix = qp.limits, qp.matrix
    price, surplus = np.append(limits.price, np.inf)[limits.slack], limits.surplus(qp.values + matrix.matvec(step))
    damping = 1e-6 * qp.flat * np.where(matrix.column_norms > 0, matrix.column_norms**2, 1) / len(price)
    duals = _clipped(wanted := anchor - rate * surplus, price)
    anchored = None  # the band from which the anchor has just moved
    for _ in range(STEPS):
        band = np.flatnonzero(inside := duals == wanted)
        if len(band) > max(len(price) / 3, 10 * most):
            gram = matrix.gram(Curvature(np.bincount(limits.row[band], rate[band], limits.size).astype(float)))
        else:
            rows = matrix.array(limits.row[band]) * np.sqrt(rate[band, None])
            gram = rows.T @ rows
        smooth = qp.gradient + qp.curve(step)
        hessian = plus(plus(gram, qp.hessian), damping * rate.max())
        _, direction, failed = lapack.dposv(hessian, matrix.rmatvec(limits.to_rows(duals)) - smooth)
        if failed or not np.isfinite(direction).all():
            break
        move = limits.sign * matrix.matvec(direction)[limits.row]
        length = _length(smooth @ direction, direction @ qp.curve(direction), move, wanted, rate * move, price)
        step, surplus = step + length * direction, surplus + length * move
        duals = _clipped(wanted := anchor - rate * surplus, price)
        changes, before, anchored = np.count_nonzero(inside != (duals == wanted)), anchored, None
        if length == 1 and changes <= CALM * len(band):
            settled = not changes and before is not None and np.array_equal(band, before)
            if len(band) <= most and (settled or not exact):
                break
            anchor, anchored, rate = duals, band, (2 if exact else 3) * rate
            duals = _clipped(wanted := anchor - rate * surplus, price)
    return step, duals, rate, surplus


def _clipped(duals: Floats, price: Floats) -> Floats:
    """On a few hundred sides `np.clip` takes twice as long."""
    return np.minimum(np.maximum(duals, 0), price)


def _length(slope: float, curvature: float, move: Floats, wanted: Floats, fall: Floats, price: Floats) -> float:
    """A t <= 1 near the root of `slope + curvature t - move . clip(wanted - t fall, 0, price)`, which rises with t."""
    low, high, length, first = 0.0, 1.0, 1.0, move @ _clipped(wanted, price) - slope
    for _ in range(30):
        duals = _clipped(unclipped := wanted - length * fall, price)
        found = slope + curvature * length - move @ duals
        if abs(found) <= 0.1 * first or (length == 1 and found <= 0):
            break
        low, high = (length, high) if found < 0 else (low, length)
        length -= found / (curvature + (move * fall) @ (duals == unclipped))
        length = length if low < length < high else (low + high) / 2
    return float(length)
