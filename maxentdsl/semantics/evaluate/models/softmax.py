"""`Softmax(score for y in DOMAIN)`: p(y) is proportional to exp(score), on a finite domain or an interval."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import Inaccurate, SpecError, did_you_mean
from maxentdsl.numerics.quadrature.crossings import crossings
from maxentdsl.records import record
from maxentdsl.semantics.evaluate.evaluator import evaluate, iterate, member
from maxentdsl.semantics.evaluate.models.model import Model
from maxentdsl.semantics.evaluate.models.parametric import at_means
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.values.array import Array, Axis, Labels, count, number, sizes, union
from maxentdsl.semantics.values.graph import Indices, Lazy, Value, describe, dims_of, lift
from maxentdsl.semantics.values.loops import Flat, Loop, gather
from maxentdsl.semantics.values.pointwise import (
    add,
    both,
    choose,
    compute,
    divide,
    equal,
    exp,
    log,
    multiply,
    operand,
    ordered,
    power,
    sqrt,
    subtract,
)
from maxentdsl.semantics.values.text_keys import numeric
from maxentdsl.semantics.values.trace import plain
from maxentdsl.semantics.values.vectors import inner
from maxentdsl.semantics.variables import kinks
from maxentdsl.semantics.variables.reductions import best, limit, logsumexp, summed
from maxentdsl.semantics.variables.sampling import Points
from maxentdsl.semantics.variables.unknowns import Interval, Space, Variable, auxiliary, draw
from maxentdsl.syntax import tree

FINEST = 6  # the most times that the panels of a quadrature rule are halved
AGREEMENT = 1e-8  # between the log normalisers of two resolutions
ATTRIBUTES = ("p", "mode", "mean", "sd", "cov")


@record
class Candidates:
    """A Softmax's outcomes along a flat loop, with their scores and the logs of their quadrature weights."""

    flat: Flat
    outcome: Value
    score: Value
    log_weight: Array

    def inside(self, value: Value) -> Value:
        """A value from outside the loop, seen from within it."""
        return lift(value, self.flat.loop.outer)

    def log_normaliser(self) -> Value:
        logs = add(self.score, self.log_weight)
        peak = limit(logs, self.flat, largest=True)
        peak = plain(peak) if isinstance(peak, Array) else peak  # it cancels
        total = summed(exp(subtract(logs, self.inside(peak))), self.flat)
        return add(peak, log(total))

    def probabilities(self) -> Value:
        return exp(subtract(add(self.score, self.log_weight), self.inside(self.log_normaliser())))


@record
class Softmax(Model):
    node: tree.Comprehension
    scope: Scope
    domain: Interval | None  # None if it is finite

    @staticmethod
    def of(scope: Scope, scores: tree.Expr) -> Softmax:
        if not isinstance(scores, tree.Comprehension) or len(scores.clauses) != 1:
            raise SpecError("`Softmax` takes a score and one `for`", hint="Write `Softmax(score for y in DOMAIN)`.")
        domain = evaluate(scores.clauses[0].collection, scope)
        if isinstance(domain, Space) and not domain.dims:
            domain = Interval(number(-np.inf), number(np.inf))
        if isinstance(domain, Interval) and domain.integer:
            raise SpecError("the domain of a `Softmax` must be finite or an interval", hint="Give the range an end.")
        return Softmax(scores, scope, domain if isinstance(domain, Interval) else None)

    def taken(self, indices: Indices) -> Softmax:
        return type(self)(self.node, self.scope.within(indices), self.domain and self.domain.taken(indices))

    def score_at(self, outcome: Value) -> Value:
        clause = self.node.clauses[0]
        return self.score_in(self.scope.within({}, {clause.variable.name: outcome}))

    def score_in(self, scope: Scope) -> Value:
        score = evaluate(self.node.element, scope)
        if dims_of(score):
            raise SpecError(
                f"a Softmax's score must be a number, and this is {describe(score)}", self.node.element.span
            )
        return score

    def allows(self, outcome: Value) -> Value:
        """Whether a point is in the interval and passes the `where`."""
        assert self.domain is not None
        clause = self.node.clauses[0]
        inside = member(outcome, self.domain)
        scope = self.scope.within({}, {clause.variable.name: outcome})
        return both(inside, evaluate(clause.where, scope)) if clause.where else inside

    def candidates(self, resolution: int, *, absorb: bool = False) -> Candidates:
        """If `absorb`, each iteration outside the loop that has other scores gets a segment of its own."""
        if self.domain is None:
            loop, scope = iterate(self.node.clauses, self.scope)
            outcome, log_weight = scope.lookup(self.node.clauses[0].variable.name), number(0)
            score = self.score_in(scope)
            if isinstance(loop.mask, Array):  # a known `where` has a mask only to pass on its faults
                score = choose(loop.mask, score, score)
        else:
            outcome, log_weight, axis = self.nodes(resolution)
            loop, score = Loop((axis,), places=((Labels(axis.size), axis.positions),)), self.score_at(outcome)
            if self.node.clauses[0].where:
                log_weight = operand(choose(self.allows(outcome), log_weight, number(-np.inf)))
        if isinstance(loop.mask, Lazy) or absorb or loop.scattered:
            loop.settled("a Softmax")
        flat = loop.flattened(union(score.axes, outcome.axes, log_weight.axes) if absorb else ())
        return Candidates(flat, flat.lift(outcome), flat.lift(score), operand(flat.lift(log_weight)))

    def nodes(self, resolution: int) -> tuple[Array, Array, Axis]:
        """Gauss-Legendre panels in u, where y = low + u * width: even ones, split at kinks, graded to the ends."""
        assert self.domain is not None
        seen = self.scope.context.observed_ranges.get(self.node, (0.0, 0.0))
        lower, upper, reach = self.domain.lower, self.domain.upper, max(seen[1] - seen[0], 0) or 1.0
        low = compute(lambda a, b: np.where(np.isfinite(a), a, np.minimum(seen[0], b) - reach), lower, upper)
        high = compute(lambda a, b: np.where(np.isfinite(b), b, np.maximum(seen[1], a) + reach), lower, upper)
        width, panels = operand(subtract(high, low)), 32 << resolution
        near, far = 4.0 ** -np.arange(1, 1 + 12 * resolution) / panels, 1.3 ** np.arange(10 + 15 * resolution) / 8
        below, above = (near if np.isfinite(end.data).any() else -far for end in (lower, upper))
        edges = np.unique(np.concatenate([np.linspace(0, 1, panels + 1), below, 1 - above[np.abs(above) > 1e-13]]))
        edges = np.unique(np.append(edges, self.kinks(edges, low, width)))
        places, weights = np.polynomial.legendre.leggauss(10)
        half, axis = np.diff(edges)[:, None] / 2, Axis(len(places) * (len(edges) - 1))
        u, weight = (Array(each.ravel(), (axis,)) for each in (edges[:-1, None] + half * (1 + places), half * weights))
        return operand(add(low, multiply(u, width))), compute(np.log, multiply(weight, width)), axis

    def kinks(self, edges: Floats, low: Array, width: Array) -> Floats:
        unknown = auxiliary("y", self.node.span, rank=0)
        outcome = add(low, multiply(draw(Array(np.asarray(0)), unknown=unknown), width))
        nodes = [self.score_at(outcome)] + [self.allows(outcome)] * bool(self.node.clauses[0].where)
        switches = kinks.switches(nodes)

        def values(_: Ints, places: Floats) -> Floats:
            return kinks.evaluated(switches, Points.at([Variable(unknown, 0)], places[None], finite=False))

        places = edges[:-1, None] + np.diff(edges)[:, None] * np.linspace(0, 1, 9)
        return crossings(values, np.zeros(len(places), int), places)[1] if switches else np.zeros(0)

    def estimated(self, resolution: int, scope: Scope) -> Candidates:
        found = self.candidates(resolution)
        return replace(found, score=estimate(found.score, scope))

    def disagreement(self, resolution: int, scope: Scope) -> float:
        """How far the log normaliser moves on the next finer and wider rule."""
        logs = [self.estimated(each, scope).log_normaliser() for each in (resolution, resolution + 1)]
        moved = operand(subtract(*logs))
        moves = np.abs(moved.data[moved.codes == 0])
        return float(np.nan_to_num(moves, nan=np.inf).max(initial=0))

    def settled(self, scope: Scope) -> Candidates:
        """The candidates at the unknowns' means."""
        return self.estimated(self.fine_enough(scope) + 1, scope)

    def fine_enough(self, scope: Scope) -> int:
        for resolution in range(self.scope.context.resolution, FINEST + 1):
            if self.domain is None or self.disagreement(resolution, scope) <= AGREEMENT:
                return resolution
        raise Inaccurate("the normaliser of this Softmax does not settle: its integral may diverge", self.node.span)

    def logp(self, value: Value, scope: Scope) -> Value:
        if scope.beliefs is None and self.domain is None and isinstance((found := self.candidates(0)).score, Lazy):
            score, matches = at_means(found.score, scope), same_outcome(found.outcome, found.inside(value))
            listed = summed(choose(matches, number(1), number(0)), found.flat)
            copies = choose(equal(listed, number(0)), number(1), listed)  # an outcome may be listed more than once
            chosen = divide(summed(choose(matches, score, number(0)), found.flat), copies)
            absent = choose(equal(listed, number(0)), number(-np.inf), number(0))
            return subtract(add(chosen, absent), logsumexp(score, found.flat))
        found = self.settled(scope)
        if self.domain is None:
            matches = same_outcome(found.outcome, found.inside(value))
            score = limit(choose(matches, found.score, number(-np.inf)), found.flat, largest=True)
        else:
            score = choose(self.allows(value), estimate(self.score_at(value), scope), number(-np.inf))
        return subtract(score, found.log_normaliser())

    def attribute(self, name: str, scope: Scope) -> Value:
        if name not in ATTRIBUTES or (name == "p" and self.domain):
            hint = "Its density is `exp(logp(model, y))`." if name == "p" else did_you_mean(name, ATTRIBUTES)
            raise SpecError(f"this Softmax has no `.{name}`", hint=hint)
        found = self.settled(scope)
        flat, probabilities = found.flat, found.probabilities()
        if name == "p":
            return gather(probabilities, flat.loop)
        if name == "mode":
            return self.mode(found, scope)
        mean = summed(multiply(probabilities, found.outcome), flat)
        if name == "mean":
            return mean
        variance = summed(multiply(probabilities, power(subtract(found.outcome, found.inside(mean)), number(2))), flat)
        return variance if name == "cov" else sqrt(variance)

    def quantile(self, level: Array, scope: Scope) -> Value:
        """On an interval each node stands for a stretch as long as its weight, with its mass spread evenly."""
        found = self.settled(scope)
        axis, starts, owners = found.flat.segments.axis, found.flat.segments.starts, found.flat.segments.owners
        parts = [numeric(operand(each)) for each in (found.outcome, found.probabilities(), exp(found.log_weight))]
        if parts[0].dims:
            raise SpecError("a quantile needs a Softmax whose outcomes are numbers")
        axes = union(*(tuple(each for each in part.axes if each is not axis) for part in parts))
        values, masses, widths = (part.on((*axes, axis)).data.reshape(count(axes), axis.size) for part in parts)
        order = np.lexsort((values, np.broadcast_to(owners, values.shape)))
        values, masses, widths = (np.take_along_axis(each, order, 1) for each in (values, masses, widths))
        # Each segment's last step takes its total off again, so that rounding does not grow with the segments before.
        steps, firsts = np.nan_to_num(masses), np.unique(starts[owners])
        steps[:, np.roll(firsts - 1, -1)] -= np.add.reduceat(steps, firsts, 1)
        before = np.cumsum(steps, 1) - steps
        before -= before[:, starts[owners]]

        def each(data: Floats) -> Array:
            return Array(data.reshape(*sizes(axes), axis.size), (*axes, axis)).inheriting(*parts)

        share = compute(lambda q, b, m: (q * (1 - 1e-12) - b) / m, found.inside(level), each(before), each(masses))
        width = each(widths * bool(self.domain))
        reached = compute(
            lambda s, y, w: np.where((s > 0) & (s < np.inf), y + (s.clip(0, 1) - 0.5) * w, -np.inf),
            share,
            each(values),
            width,
        )
        return limit(reached, found.flat, largest=True)

    def mode(self, found: Candidates, scope: Scope) -> Value:
        flat = found.flat
        score = choose(ordered(found.log_weight, number(-np.inf), operator=">"), found.score, number(-np.inf))
        place = operand(best(score, flat.slot, segments=flat.segments, labels=Labels(flat.segments.axis.size)))
        at = replace(place, data=np.asarray(np.maximum(place.data.astype(int) - 1, 0)))
        outcome = lift(found.outcome, {flat.segments.axis: at})
        if self.domain is None:
            return outcome.inheriting(at) if isinstance(outcome, Array) else outcome
        peak, step = (
            operand(outcome),
            multiply(number(4), compute(np.exp, lift(found.log_weight, {flat.segments.axis: at}))),
        )
        for _ in range(12):  # closes in on the peak between the best node's neighbours
            axis = Axis(17)
            trial = add(peak, multiply(step, Array(np.linspace(-1, 1, axis.size), (axis,))))
            score = operand(choose(self.allows(trial), estimate(self.score_at(trial), scope), number(-np.inf)))
            others = tuple(each for each in score.axes if each is not axis)
            peak = operand(lift(trial, {axis: Array(np.asarray(score.on((*others, axis)).data.argmax(-1)), others)}))
            step = divide(step, number(8))
        return peak.inheriting(at)


def estimate(score: Value, scope: Scope) -> Value:
    return scope.solved("a fitted Softmax").estimate(score) if isinstance(score, Lazy) else score


def same_outcome(left: Value, right: Value) -> Value:
    same = equal(left, right)
    if not dims_of(same):
        return same
    ones = Array(np.ones(dims_of(same)[0].size), (), dims_of(same))
    return equal(inner(same, ones), number(ones.data.size))
