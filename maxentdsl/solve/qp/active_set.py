"""The primal-dual active-set method: guess which sides bind, solve those as equalities, and correct the guess.

It is exact, and quick from a good guess, but may cycle from a bad one. Of the binding sides that share a slack, one
leads: it carries the slack's cost, and the others are equalities to it. A linear slack is either 0 or `saturated`,
with its load at its price. A slack with a barrier is linearised afresh at each pass.
"""

from __future__ import annotations

import numpy as np

from maxentdsl.arrays import Floats, Mask
from maxentdsl.records import record
from maxentdsl.solve.qp.centring import centred
from maxentdsl.solve.qp.program import QP, Answer, NoAnswer
from maxentdsl.solve.qp.saddle import Saddle
from maxentdsl.solve.qp.sides import HARD, padded

PASSES = 10
ROUNDING = 1e-13
SWOLLEN = 1e3  # how many times larger than they need be redundant multipliers may stay


@record
class Guess:
    forces: Floats  # the sides' multipliers
    free: Floats  # the equalities'
    binding: Mask  # of the sides
    saturated: Mask  # of the slacks
    slacks: Floats  # where those with a barrier are linearised


def last_guess(qp: QP) -> Guess:
    """What the QP's last multipliers imply."""
    limits = qp.limits
    forces = limits.to_sides(qp.multipliers)
    load = limits.load(forces)
    slacks = limits.barrier / np.maximum(limits.price - load, 1e-12 * limits.price + 1e-300)
    saturated = limits.kinked & (load >= limits.price * (1 - 1e-12))
    return Guess(forces, qp.multipliers[limits.equalities], forces > 0, saturated, slacks)


def settle(qp: QP, guess: Guess) -> Answer | NoAnswer:
    if not qp.limits.size and not qp.whitening.null.size:  # a plain Newton step
        step = -qp.whitening.expand(qp.whitening.whiten(qp.residual))
        return Answer(step, qp.multipliers) if np.isfinite(step).all() else NoAnswer("the step overflows")
    crowd = np.count_nonzero(guess.binding) + 4 * len(qp.residual) + 200
    for _ in range(PASSES):
        attempt = _Pass(qp, guess)
        if np.count_nonzero(attempt.compliance == 0) > crowd:
            return NoAnswer("too many rows bind")
        result = attempt.run()
        if not isinstance(result, Guess):
            return result
        guess = result
    return NoAnswer("the active set does not settle")


class _Pass:
    """The equalities that a guess implies. Each slack that is not saturated is `origin + give * load`."""

    def __init__(self, qp: QP, guess: Guess) -> None:
        self.qp, self.guess, limits = qp, guess, qp.limits
        self.forces = np.where(guess.binding, guess.forces, 0)
        self.leaders = limits.leaders(guess.binding, self.forces)
        self.saturated = guess.saturated & (self.leaders >= 0)
        topping = self.leaders[self.saturated]
        self.forces[topping] = 0
        self.forces[topping] = (limits.price - limits.load(self.forces))[self.saturated]

        barred = limits.barrier > 0
        at = np.where(barred, guess.slacks, 1)
        self.slope = barred * (limits.price - limits.barrier / at)
        self.give = ~limits.kinked / np.where(limits.kinked, 1, limits.stiffness + limits.barrier / at**2)
        self.origin = barred * at - self.give * self.slope

        leader = np.append(self.leaders, -1)[limits.slack]
        follows = (leader >= 0) & (leader != np.arange(len(leader)))
        self.sides = np.flatnonzero(guess.binding & (follows | ~np.append(self.saturated, False)[limits.slack]))
        self.follows, self.leader, self.owner = follows[self.sides], leader[self.sides], limits.slack[self.sides]
        self.compliance = np.where(self.follows, 0, padded(self.give)[self.owner])

    def run(self) -> Answer | NoAnswer | Guess:
        qp, limits, sides, free = self.qp, self.qp.limits, self.sides, self.guess.free
        room, load, sign = limits.room(qp.values), limits.load(self.forces), limits.sign[sides]
        given = np.where(self.follows, -room[self.leader], padded(self.origin + self.give * load)[self.owner])
        missed = qp.values[limits.equalities] - limits.targets + limits.compliance * free
        miss = np.concatenate([sign * (room[sides] + given), missed])
        rows = np.concatenate([limits.row[sides], limits.equalities])
        minus = np.concatenate([np.where(self.follows, limits.row[self.leader], -1), np.full(len(free), -1)])
        saddle = Saddle(qp, qp.hessian, rows, np.concatenate([self.compliance, limits.compliance]), minus)

        multipliers = limits.to_rows(self.forces, free)
        residual = qp.residual - qp.matrix.rmatvec(multipliers - qp.multipliers)
        if (ray := saddle.unmet(miss)) is not None:
            farkas = None if len(sides) else limits.to_rows(0 * room, ray)
            return NoAnswer("the binding rows contradict each other", farkas=farkas)
        if saddle.free.size:
            pull = qp.pull + qp.matrix.absolute.rmatvec(np.abs(multipliers))
            if (ray := saddle.unopposed(residual, pull)) is not None:
                return NoAnswer("nothing opposes the force on a Flat unknown", descent=ray)
        step, delta = saddle.solve(residual, miss)
        if not (np.isfinite(step).all() and np.isfinite(delta).all()):
            return NoAnswer("the step overflows")
        excess, swollen = self._excess(saddle, delta, load)
        delta -= excess
        forces, free = self.forces.copy(), free + delta[len(sides) :]
        if not len(forces) and not limits.matrices and not swollen:
            return Answer(centred(self.qp, step, forces, np.zeros(0)), limits.to_rows(forces, free))
        forces[sides] += sign * delta[: len(sides)]
        np.subtract.at(forces, self.leader[self.follows], delta[: len(sides)][self.follows])
        return self._checked(step, forces, free, rough=swollen)

    def _excess(self, saddle: Saddle, delta: Floats, load: Floats) -> tuple[Floats | float, bool]:
        """What to take from the multipliers to make them the smallest that work, and whether that is most of them."""
        limits, single = self.qp.limits, self.follows | (self.owner == HARD)
        if not len(saddle.rank.others):
            return 0.0, False
        carried = limits.sign[self.sides] * np.where(single, self.forces[self.sides], padded(load)[self.owner])
        found = np.concatenate([carried, self.guess.free]) + delta
        excess = saddle.redundant(found)
        borne = limits.sign[self.sides] * (found - excess)[: len(self.sides)]
        bearable = (borne >= 0) & (single | (self.compliance > 0) | (borne <= padded(limits.price)[self.owner]))
        swollen = bool(np.abs(found).max() > SWOLLEN * np.abs(found - excess).max())
        return (excess if swollen or (bearable.all() and not self.follows.any()) else 0.0), swollen

    def _checked(self, step: Floats, forces: Floats, free: Floats, rough: bool) -> Answer | NoAnswer | Guess:
        """The answer if it bears the guess out, or else a better guess."""
        qp, limits, binding, saturated = self.qp, self.qp.limits, self.guess.binding, self.saturated
        values = qp.values + qp.matrix.matvec(step)
        noise = ROUNDING * (qp.magnitude + qp.matrix.absolute.matvec(np.abs(step)))
        room, load, led = limits.room(values), limits.load(forces), self.leaders >= 0
        tangent = self.origin + self.give * load
        slacks = np.where(saturated, -padded(room)[self.leaders], np.where(led, tangent, limits.rest))
        entering = ~binding & (room + padded(slacks)[limits.slack] < -noise[limits.row])
        leaving = binding & (forces < 0)
        filling = limits.kinked & ~saturated & (load > limits.price * (1 + ROUNDING))
        emptying = saturated & (slacks < -padded(noise[limits.row])[self.leaders])
        bent = (limits.barrier > 0) & led & (np.abs(tangent - self.guess.slacks) > 1e-7 * self.guess.slacks)
        if rough or entering.any() or leaving.any() or filling.any() or emptying.any() or bent.any():
            # The tangent lies below the slack, so each of these two moves falls short.
            spare = np.where(limits.barrier > 0, limits.price - np.clip(load, 0, np.maximum(self.slope, 0)), 1)
            points = np.where(load > self.slope, np.maximum(tangent, limits.rest), limits.barrier / spare)
            return Guess(forces, free, (binding | entering) & ~leaving, (saturated | filling) & ~emptying, points)
        for batch in limits.matrices:
            least = np.linalg.eigvalsh(batch.of(values))[:, 0] + padded(slacks)[batch.slack]
            if (least < -batch.of(noise).max(axis=(1, 2))).any():
                return NoAnswer("a matrix constraint binds")
        return Answer(centred(qp, step, forces, room), limits.to_rows(forces, free))
