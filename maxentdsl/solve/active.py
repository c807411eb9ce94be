"""The primal-dual active-set method: guess which sides bind, solve those as equalities, and correct the guess.

It is exact, and quick from a good guess, but may cycle from a bad one. Of the binding sides that share a slack, one
leads: it carries the slack's cost, and the others are equalities to it. A linear slack is either 0 or `saturated`,
with its load at its price. A slack with a barrier is linearised afresh at each pass.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from maxentdsl.arrays import Floats, Ints, Mask
from maxentdsl.solve.limits import HARD, Limits, padded
from maxentdsl.solve.qp import QP, Answer, NoAnswer
from maxentdsl.solve.rank import of_rows, orthonormal
from maxentdsl.solve.saddle import Saddle

PASSES = 10
ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class Guess:
    multipliers: Floats
    binding: Mask  # of the sides
    saturated: Mask  # of the slacks
    slacks: Floats


def last_guess(qp: QP) -> Guess:
    """What the QP's last multipliers imply."""
    limits = qp.limits
    forces = limits.to_sides(qp.multipliers)
    load = limits.load(forces)
    slacks = limits.barrier / np.maximum(limits.price - load, 1e-12 * limits.price + 1e-300)
    return Guess(qp.multipliers, forces > 0, limits.kinked & (load >= limits.price * (1 - 1e-12)), slacks)


def settle(qp: QP, guess: Guess) -> Answer | NoAnswer:
    limits = qp.limits
    forces, free = limits.to_sides(guess.multipliers), guess.multipliers[limits.equalities]
    binding, saturated, slacks = guess.binding & (forces > 0), guess.saturated, guess.slacks
    smooth, barred = ~limits.kinked, limits.barrier > 0
    for _ in range(PASSES):
        forces = np.where(binding, forces, 0)
        leaders = _leaders(limits, binding, forces)
        saturated = saturated & (leaders >= 0)
        _saturate(limits, forces, leaders, saturated)
        # Each smooth slack is `slacks + give * (load - slope)`.
        at = np.where(barred, slacks, 1)
        slope = np.where(barred, limits.price - limits.barrier / at, 0)
        give = smooth / np.where(smooth, limits.stiffness + limits.barrier / at**2, 1)
        origin = np.where(barred, slacks, 0) - give * slope

        leader = np.append(leaders, -1)[limits.slack]
        follows = (leader >= 0) & (leader != np.arange(len(leader)))
        sides = np.flatnonzero(binding & (follows | ~np.append(saturated, False)[limits.slack]))
        follows, leader, owner = follows[sides], leader[sides], limits.slack[sides]
        compliance = np.where(follows, 0, padded(give)[owner])
        if np.count_nonzero(compliance == 0) > 4 * len(qp.residual) + 200:
            return NoAnswer("too many rows bind")
        room = limits.room(qp.values)
        given = np.where(follows, -room[leader], padded(origin + give * limits.load(forces))[owner])
        missed = qp.values[limits.equalities] - limits.targets + limits.compliance * free
        miss = np.concatenate([limits.sign[sides] * (room[sides] + given), missed])
        rows = np.concatenate([limits.row[sides], limits.equalities])
        minus = np.concatenate([np.where(follows, limits.row[leader], -1), np.full(len(missed), -1)])
        saddle = Saddle(qp, qp.hessian, rows, np.concatenate([compliance, limits.compliance]), minus)

        multipliers = _multipliers(limits, forces, free)
        residual = qp.residual - qp.matrix.rmatvec(multipliers - qp.multipliers)
        if (ray := saddle.unmet(miss)) is not None:
            farkas = None if len(sides) else np.bincount(rows, ray, limits.size).astype(float)
            return NoAnswer("the binding rows contradict each other", farkas=farkas)
        if saddle.free.size:
            pull = qp.pull + qp.matrix.absolute.rmatvec(np.abs(multipliers))
            if (ray := saddle.unopposed(residual, pull)) is not None:
                return NoAnswer("nothing opposes the force on a Flat unknown", descent=ray)
        step, delta = saddle.solve(residual, miss)
        if not (np.isfinite(step).all() and np.isfinite(delta).all()):
            return NoAnswer("the step overflows")
        free = free + delta[len(sides) :]
        if not len(forces) and not limits.matrices:
            return Answer(step, _multipliers(limits, forces, free))
        forces[sides] += limits.sign[sides] * delta[: len(sides)]
        np.subtract.at(forces, leader[follows], delta[: len(sides)][follows])

        values = qp.values + qp.matrix.matvec(step)
        noise = ROUNDING * (qp.magnitude + qp.matrix.absolute.matvec(np.abs(step)))
        room, load = limits.room(values), limits.load(forces)
        tangent = origin + give * load
        rest = limits.barrier / np.where(barred, limits.price, 1)
        found = np.where(saturated, -padded(room)[leaders], np.where(leaders >= 0, tangent, rest))
        entering = ~binding & (room + padded(found)[limits.slack] < -noise[limits.row])
        leaving = binding & (forces < 0)
        filling = limits.kinked & ~saturated & (load > limits.price * (1 + ROUNDING))
        emptying = saturated & (found < -padded(noise[limits.row])[leaders])
        bent = barred & (leaders >= 0) & (np.abs(tangent - slacks) > 1e-7 * slacks)
        if not (entering.any() or leaving.any() or filling.any() or emptying.any() or bent.any()):
            for batch in limits.matrices:
                least = np.linalg.eigvalsh(batch.of(values))[:, 0] + padded(found)[batch.slack]
                if (least < -batch.of(noise).max(axis=(1, 2))).any():
                    return NoAnswer("a matrix constraint binds")
            return Answer(_centred(qp, step, forces, room), _multipliers(limits, forces, free))
        binding, saturated = (binding | entering) & ~leaving, (saturated | filling) & ~emptying
        # The tangent lies below the slack, so each of these two moves falls short.
        lower = limits.barrier / np.where(barred, limits.price - np.clip(load, 0, np.maximum(slope, 0)), 1)
        slacks = np.where(load > slope, np.maximum(tangent, rest), lower)
    return NoAnswer("the active set does not settle")


def _multipliers(limits: Limits, forces: Floats, free: Floats) -> Floats:
    multipliers = limits.to_rows(forces)
    multipliers[limits.equalities] = free
    return multipliers


def _leaders(limits: Limits, binding: Mask, forces: Floats) -> Ints:
    """For each slack, its binding side with the largest multiplier, or -1."""
    sides = np.flatnonzero(binding & (limits.slack != HARD))
    if limits.shared:
        sides = sides[np.argsort(forces[sides])]
    leaders = np.full(len(limits.price), -1)
    np.put(leaders, limits.slack[sides], sides)
    return leaders


def _saturate(limits: Limits, forces: Floats, leaders: Ints, saturated: Mask) -> None:
    """Let the leaders bring the saturated loads to their prices."""
    forces[leaders[saturated]] = 0
    forces[leaders[saturated]] = (limits.price - limits.load(forces))[saturated]


def _centred(qp: QP, step: Floats, forces: Floats, room: Floats) -> Floats:
    """The step to the middle of each interval of Flat unknowns over which these multipliers stay optimal.

    Where an interval has no middle, to its point nearest to 0.
    """
    limits = qp.limits
    if not qp.flat.any() or limits.matrices:
        return step
    directions = qp.whitening.null
    if not directions.size:
        return step
    moves = np.stack([qp.matrix.matvec(direction) for direction in directions.T], axis=1)
    sizes = np.stack([qp.matrix.absolute.matvec(np.abs(direction)) for direction in directions.T], axis=1)
    binding = forces > 1e-10 * np.maximum(padded(limits.price)[limits.slack], 1e-3 * forces.max(initial=0))
    saturated = limits.kinked & (limits.load(forces) >= limits.price * (1 - 1e-10))
    leader = np.append(np.where(saturated, _leaders(limits, binding, forces), -1), -1)[limits.slack]
    leads = leader == np.arange(len(leader))

    # What must stay >= 0: each side's room with its slack, and in a saturated leader's place the slack itself.
    rates = limits.sign[:, None] * moves[limits.row]
    rates = np.where(leads[:, None], 0, rates) - np.where(leader[:, None] >= 0, rates[leader], 0)
    rest = padded(limits.barrier / np.where(limits.barrier > 0, limits.price, 1))[limits.slack]
    spare = np.where(leads, 0, room + rest) - np.where(leader >= 0, room[leader], 0)
    pinned = binding & ~leads
    scale = sizes.max(axis=0, initial=0) + 1e-300
    pins = np.concatenate([rates[pinned], moves[limits.equalities]]) / scale
    loose = of_rows(pins.T)[0].null() / scale[:, None]
    if not loose.size:
        return step
    basis = orthonormal(directions @ loose)
    mixtures = np.linalg.lstsq(directions, basis)[0]
    for direction, mixture in zip(basis.T, mixtures.T, strict=True):
        rate = rates @ mixture
        rate[pinned | (np.abs(rate) <= 1e-10 * (sizes[limits.row] @ np.abs(mixture)))] = 0
        reach = np.maximum(spare, 0) / np.where(rate == 0, 1, np.abs(rate))
        low, high = -reach[rate > 0].min(initial=np.inf), reach[rate < 0].min(initial=np.inf)
        shift = (low + high) / 2 if high - low < np.inf else np.clip(-(qp.position + step) @ direction, low, high)
        step, spare = step + shift * direction, spare + shift * rate
    return step
