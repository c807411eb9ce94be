"""A guess at the active set of a QP with far more hinges than variables, from much smaller QPs.

A smoothed problem, or for hard sides a sample of them, gives a rough step.
The sides near their bounds there form a working set; of the others, the satisfied ones are dropped and the missed
ones are summed into one hinge. That is a relaxation, and it is exact when no side ends up across its bound from
where it was put (Portnoy and Koenker's preprocessing).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Floats, Ints, Mask
from maxentdsl.numerics.rank import Whitening
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.costs.penalties import Linear
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.problem.operators.stacked import Dense
from maxentdsl.solve.qp.active_set import Guess
from maxentdsl.solve.qp.program import QP, Answer, QPSolver
from maxentdsl.solve.qp.saddle import plus
from maxentdsl.solve.qp.sides import HARD, Limits, padded

ROUNDS = 12


def screen(qp: QP, solve_small: QPSolver) -> Guess | None:
    limits = qp.limits
    count = len(limits.row)
    size = 200 + 6 * len(qp.residual)
    if count < 5 * size or limits.shared or limits.matrices or len(limits.equalities) or not limits.kinked.all():
        return None
    soft, price = limits.slack != HARD, padded(limits.price)[limits.slack]
    working = np.zeros(count, dtype=bool)
    if soft.all():
        near = _smoothed(qp, price, size)
    else:
        working[np.random.default_rng(0).choice(count, size, replace=False)] = True
        if (found := _relaxed(qp, working, price * count / size, np.zeros(count), solve_small)) is None:
            return None
        near = limits.room(qp.values + qp.matrix.matvec(found[0]))
        working &= ~soft
    for _ in range(ROUNDS):
        working[np.argpartition(np.where(soft, np.abs(near), near), size)[:size]] = True
        missed = soft & ~working & (near < 0)
        if (found := _relaxed(qp, working, price, price * missed, solve_small)) is None:
            return None
        step, forces = found
        room = limits.room(qp.values + qp.matrix.matvec(step))
        wrong = ~working & np.where(missed, room > 0, room < 0)
        if not wrong.any():
            saturated = limits.load(forces) >= limits.price * (1 - 1e-12)
            return Guess(forces, np.zeros(0), forces > 0, saturated, np.zeros(len(saturated)))
        if wrong.sum() < size or not soft.any():
            near = room
            working |= wrong & soft
        else:  # the step has run into the space that the dropped sides left open
            near, size = 0.7 * near + 0.3 * room, min(2 * size, count // 2)
    return None


def _smoothed(qp: QP, price: Floats, size: int) -> Floats:
    """The sides' rooms after Newton steps on hinges that are rounded over an ever narrower band, down to `size`."""
    limits, slope = qp.limits, qp.gradient
    room = limits.room(qp.values)
    width = 2 * float(np.abs(room).mean()) or 1.0
    for _ in range(60):
        band = np.flatnonzero(np.abs(room) < width)
        rows = Dense(qp.matrix.array(limits.row[band])) if 3 * len(band) < len(room) else None
        weights = np.where(np.abs(room) < width, price / (2 * width), 0)
        if rows:
            gram = rows.gram(Curvature(weights[band]))
        else:
            gram = qp.matrix.gram(Curvature(np.abs(limits.to_rows(limits.sign * weights))))
        if not np.isfinite(gram).all():
            break
        whitening = Whitening(plus(gram, qp.hessian), qp.flat)
        gradient = slope - qp.matrix.rmatvec(limits.to_rows(price * np.clip(0.5 - room / (2 * width), 0, 1)))
        step = -whitening.expand(whitening.whiten(gradient))
        move, curved, length = limits.sign * qp.matrix.matvec(step)[limits.row], qp.curve(step), 1.0
        while length > 1e-3:
            forces = price * np.clip(0.5 - (room + length * move) / (2 * width), 0, 1)
            if (slope + length * curved) @ step - forces @ move < -0.3 * gradient @ step:
                break
            length /= 2
        room, slope = room + length * move, slope + length * curved
        if length == 1 and np.abs(move[band]).sum() <= 0.5 * width * len(band):
            if len(band) <= size / 2:
                break
            width /= 2.5
    return room


def _relaxed(qp: QP, working: Mask, price: Floats, summed: Floats, solve: QPSolver) -> tuple[Floats, Floats] | None:
    """The step and the sides' multipliers, with the working sides and one hinge on a weighted sum of others."""
    limits = qp.limits
    hard, soft = np.flatnonzero(working & (price == 0)), np.flatnonzero(working & (price > 0))
    sides: Ints = np.concatenate([hard, soft])
    room, magnitude, total = limits.room(qp.values), qp.magnitude[limits.row], summed.sum() or 1.0
    last = qp.matrix.rmatvec(limits.to_rows(summed)) / total
    prices = np.append(price[soft], total)
    bounds = [
        Bounds(np.zeros(size), np.full(size, np.inf), penalty)
        for size, penalty in ((len(hard), None), (len(prices), Linear(prices)))
    ]
    answer = solve(
        replace(
            qp,
            residual=qp.gradient,
            matrix=Dense(np.vstack([limits.sign[sides, None] * qp.matrix.array(limits.row[sides]), last])),
            values=np.append(room[sides], summed @ room / total if summed.any() else 1.0),
            limits=Limits(bounds),
            multipliers=np.zeros(len(sides) + 1),
            magnitude=np.append(magnitude[sides], summed @ magnitude / total),
        )
    )
    if not isinstance(answer, Answer):
        return None
    forces = summed.copy()
    forces[sides] = answer.multipliers[:-1]
    return answer.step, forces
