"""The primal-dual active-set method: guess which sides bind, solve those as equalities, and correct the guess.

It is exact, and quick from a good guess, but may cycle from a bad one. Of the binding sides that share a slack, one
leads: it carries the slack's cost, and the others are equalities to it. A linear slack is either 0 or `saturated`,
with its load at its price. A slack with a barrier is linearised afresh at each pass.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Floats, Mask
from maxentdsl.numerics.tolerances import AT_PRICE, SOLVE_ROUNDING
from maxentdsl.records import record
from maxentdsl.solve.qp.centring import centred
from maxentdsl.solve.qp.program import QP, Answer, NoAnswer
from maxentdsl.solve.qp.saddle import Saddle
from maxentdsl.solve.qp.sides import HARD, padded

PASSES = 10
INFLATED = 1e3  # how many times larger than they need be redundant multipliers may stay


@record
class Guess:
    duals: Floats  # the sides' multipliers
    equal: Floats  # the equalities'
    binding: Mask  # of the sides
    saturated: Mask  # of the slacks
    slacks: Floats  # where those with a barrier are linearised


def last_guess(qp: QP) -> Guess:
    """What the QP's last multipliers imply."""
    limits = qp.limits
    duals = limits.to_sides(qp.multipliers)
    load = limits.load(duals)
    slacks = limits.barrier / np.maximum(limits.price - load, AT_PRICE * limits.price + 1e-300)
    saturated = limits.kinked & (load >= limits.price * (1 - AT_PRICE))
    return Guess(duals, qp.multipliers[limits.equalities], duals > 0, saturated, slacks)


def settle(qp: QP, guess: Guess, passes: int = PASSES, singly: bool = False) -> Answer | NoAnswer:
    """`singly`, one side enters or leaves at each pass, as in Goldfarb and Idnani's method. That seldom cycles."""
    if not qp.limits.size and not qp.whitening.null.size:  # a plain Newton step
        step = -qp.whitening.expand(qp.whitening.whiten(qp.residual))
        return Answer(step, qp.multipliers) if np.isfinite(step).all() else NoAnswer("the step overflows")
    most = np.count_nonzero(guess.binding) + 4 * len(qp.residual) + 200
    for _ in range(passes):
        attempt = _Pass(qp, guess, singly)
        if np.count_nonzero(attempt.compliance == 0) > most:
            return NoAnswer("too many rows bind")
        result = attempt.run()
        if not isinstance(result, Guess):
            return result
        guess = result
    return NoAnswer("the active set does not settle")


class _Pass:
    """The equalities that a guess implies. Each slack that is not saturated is `origin + relaxation * load`."""

    def __init__(self, qp: QP, guess: Guess, singly: bool) -> None:
        self.qp, self.guess, self.singly, limits = qp, guess, singly, qp.limits
        self.duals = np.where(guess.binding, guess.duals, 0)
        self.leaders = limits.leaders(guess.binding, self.duals)
        self.saturated = guess.saturated & (self.leaders >= 0)
        leading = self.leaders[self.saturated]
        self.duals[leading] = 0
        self.duals[leading] = (limits.price - limits.load(self.duals))[self.saturated]

        barred = limits.barrier > 0
        at = np.where(barred, guess.slacks, 1)
        self.slope = barred * (limits.price - limits.barrier / at)
        self.relaxation = ~limits.kinked / np.where(limits.kinked, 1, limits.stiffness + limits.barrier / at**2)
        self.origin = barred * at - self.relaxation * self.slope

        leader = np.append(self.leaders, -1)[limits.slack]
        follows = (leader >= 0) & (leader != np.arange(len(leader)))
        self.sides = np.flatnonzero(guess.binding & (follows | ~np.append(self.saturated, False)[limits.slack]))
        self.follows, self.leader, self.owner = follows[self.sides], leader[self.sides], limits.slack[self.sides]
        self.compliance = np.where(self.follows, 0, padded(self.relaxation)[self.owner])

    def run(self) -> Answer | NoAnswer | Guess:
        qp, limits, sides, equal = self.qp, self.qp.limits, self.sides, self.guess.equal
        surplus, load, sign = limits.surplus(qp.values), limits.load(self.duals), limits.sign[sides]
        given = np.where(self.follows, -surplus[self.leader], padded(self.origin + self.relaxation * load)[self.owner])
        missed = qp.values[limits.equalities] - limits.targets + limits.compliance * equal
        miss = np.concatenate([sign * (surplus[sides] + given), missed])
        rows = np.concatenate([limits.row[sides], limits.equalities])
        minus = np.concatenate([np.where(self.follows, limits.row[self.leader], -1), np.full(len(equal), -1)])
        saddle = Saddle(qp, qp.hessian, rows, np.concatenate([self.compliance, limits.compliance]), minus)

        multipliers = limits.to_rows(self.duals, equal)
        change = multipliers - qp.multipliers
        residual = qp.residual - qp.matrix.rmatvec(change) if change.any() else qp.residual
        if (ray := saddle.farkas(miss)) is not None:
            if self.singly and (falling := sign * ray[: len(sides)] < 0).any():
                first = sides[falling][np.argmin(self.duals[sides[falling]] / np.abs(ray[: len(sides)][falling]))]
                return replace(self.guess, binding=self.guess.binding & (np.arange(len(self.duals)) != first))
            farkas = None if len(sides) else limits.to_rows(0 * surplus, ray)
            return NoAnswer("the binding rows contradict each other", farkas=farkas)
        if saddle.free.size:
            magnitude = qp.gradient_magnitude + qp.matrix.absolute.rmatvec(np.abs(multipliers))
            if (ray := saddle.descent(residual, magnitude)) is not None:
                return NoAnswer("the cost falls without limit along a Flat unknown", descent=ray)
        step, delta = saddle.solve(residual, miss)
        if not (np.isfinite(step).all() and np.isfinite(delta).all()):
            return NoAnswer("the step overflows")
        excess, inflated = self._excess(saddle, delta, load)
        delta -= excess
        duals, equal = self.duals.copy(), equal + delta[len(sides) :]
        if not len(duals) and not limits.matrices and not inflated:
            return Answer(centred(self.qp, step, duals, np.zeros(0)), limits.to_rows(duals, equal))
        duals[sides] += sign * delta[: len(sides)]
        np.subtract.at(duals, self.leader[self.follows], delta[: len(sides)][self.follows])
        return self._checked(step, duals, equal, rough=inflated)

    def _excess(self, saddle: Saddle, delta: Floats, load: Floats) -> tuple[Floats | float, bool]:
        """What to take from the multipliers to make them the smallest that work, and whether that is most of them."""
        limits, single = self.qp.limits, self.follows | (self.owner == HARD)
        if not len(saddle.rank.others):
            return 0.0, False
        current = limits.sign[self.sides] * np.where(single, self.duals[self.sides], padded(load)[self.owner])
        found = np.concatenate([current, self.guess.equal]) + delta
        excess = saddle.redundant(found)
        smallest = limits.sign[self.sides] * (found - excess)[: len(self.sides)]
        allowed = (smallest >= 0) & (single | (self.compliance > 0) | (smallest <= padded(limits.price)[self.owner]))
        inflated = bool(np.abs(found).max() > INFLATED * np.abs(found - excess).max())
        return (excess if inflated or (allowed.all() and not self.follows.any()) else 0.0), inflated

    def _checked(self, step: Floats, duals: Floats, equal: Floats, rough: bool) -> Answer | NoAnswer | Guess:
        """The answer if it bears the guess out, or else a better guess."""
        qp, limits, binding, saturated = self.qp, self.qp.limits, self.guess.binding, self.saturated
        values = qp.values + qp.matrix.matvec(step)
        noise = SOLVE_ROUNDING * (qp.magnitude + qp.matrix.absolute.matvec(np.abs(step)))
        surplus, load, led = limits.surplus(values), limits.load(duals), self.leaders >= 0
        tangent = self.origin + self.relaxation * load
        slacks = np.where(saturated, -padded(surplus)[self.leaders], np.where(led, tangent, limits.unloaded))
        entering = ~binding & (surplus + padded(slacks)[limits.slack] < -noise[limits.row])
        leaving = binding & (duals < 0)
        if self.singly:
            entering = _worst(entering & ~leaving.any(), (surplus + padded(slacks)[limits.slack]) / noise[limits.row])
            leaving = _worst(leaving, self.duals / (self.duals - duals))
        saturating = limits.kinked & ~saturated & (load > limits.price * (1 + SOLVE_ROUNDING))
        releasing = saturated & (slacks < -padded(noise[limits.row])[self.leaders])
        stale = (limits.barrier > 0) & led & (np.abs(tangent - self.guess.slacks) > 1e-7 * self.guess.slacks)
        if rough or entering.any() or leaving.any() or saturating.any() or releasing.any() or stale.any():
            # A slack is convex in its load, so neither way to choose the next point of linearisation overshoots.
            spare = np.where(limits.barrier > 0, limits.price - np.clip(load, 0, np.maximum(self.slope, 0)), 1)
            points = np.where(load > self.slope, np.maximum(tangent, limits.unloaded), limits.barrier / spare)
            return Guess(duals, equal, (binding | entering) & ~leaving, (saturated | saturating) & ~releasing, points)
        for batch in limits.matrices:
            least = np.linalg.eigvalsh(batch.of(values))[:, 0] + padded(slacks)[batch.slack]
            if (least < -batch.of(noise).max(axis=(1, 2))).any():
                return NoAnswer("a matrix constraint binds")
        return Answer(centred(qp, step, duals, surplus), limits.to_rows(duals, equal))


def _worst(chosen: Mask, values: Floats) -> Mask:
    """The one with the least value, if any is chosen."""
    return chosen & (np.arange(len(chosen)) == np.where(chosen, values, np.inf).argmin()) if chosen.any() else chosen
