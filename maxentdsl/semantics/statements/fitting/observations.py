"""The `observe` statement, and its lowering to rows with a likelihood."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Mask
from maxentdsl.errors import DataError, Span, SpecError
from maxentdsl.problem.costs.likelihood import Likelihood
from maxentdsl.problem.families import Family, SoftmaxLikelihood
from maxentdsl.problem.families.random_field import FieldLikelihood
from maxentdsl.problem.terms import Origin
from maxentdsl.records import record
from maxentdsl.semantics.affine.linearise import Lineariser, Place
from maxentdsl.semantics.affine.rows import Rows
from maxentdsl.semantics.affine.sufficient_statistics import NormalSample, restated
from maxentdsl.semantics.evaluate.evaluator import evaluate, iterate, known_number
from maxentdsl.semantics.evaluate.models.argument_rows import argument_rows, interleaved
from maxentdsl.semantics.evaluate.models.model import Batch
from maxentdsl.semantics.evaluate.models.parametric import Parametric
from maxentdsl.semantics.evaluate.models.random_fields import RandomField, sightings
from maxentdsl.semantics.evaluate.models.softmax import Candidates, Softmax
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.kinds.conjugate import UnknownModel
from maxentdsl.semantics.layout.assembly import Draft
from maxentdsl.semantics.statements.fitting.rewards import lower_reward
from maxentdsl.semantics.values.array import Array, Axis, count, number, unravel
from maxentdsl.semantics.values.frames import Row, identities
from maxentdsl.semantics.values.graph import Lazy, Value, describe, dims_of, known_array, lift
from maxentdsl.semantics.values.loops import Loop
from maxentdsl.semantics.values.multiplicities import is_sample
from maxentdsl.semantics.values.pointwise import add, multiply, operand
from maxentdsl.semantics.values.ragged import Ragged
from maxentdsl.semantics.values.text_keys import join, numeric, quoted
from maxentdsl.semantics.values.vectors import pick
from maxentdsl.semantics.variables.unknowns import expect
from maxentdsl.syntax import tree


@record
class Observation:
    """An `observe` statement as evaluated."""

    span: Span
    loop: Loop
    value: Value
    model: Parametric | Softmax | UnknownModel
    weight: Array
    position: int

    @property
    def origin(self) -> Origin:
        return Origin(f"the `observe` on line {self.span.line}", observes=True)

    def require(self, holds: Mask, cause: str, values: Floats | None = None) -> None:
        """`holds` has an equal number of elements for each iteration; `{}` in the cause is the value at fault."""
        if not holds.all():
            at = int(holds.argmin())
            place = self.loop.place(at * count(self.loop.axes) // holds.size)
            if values is not None:
                shown = ", ".join(map(quoted, np.ravel(values[at])[:12].tolist()))
                cause = cause.format(f"[{shown}]" if np.ndim(values[at]) else shown)
            raise DataError(f"{place}: {cause}" if place else cause)

    def weights(self) -> Floats:
        weights = self.weight.flat(self.loop.axes)
        self.require((weights >= 0) & (weights < np.inf), "the weight is {}, and must be 0 or more", weights)
        return weights

    def lowered(self, linearise: Lineariser, resolution: int) -> Draft:
        model, axes = self.model, self.loop.axes
        if isinstance(model, RandomField):
            return lower_field(self, model, linearise)
        if isinstance(model, Softmax):
            return lower_softmax(self, model, linearise, resolution)
        y, weights = numeric(known_array(self.value, "an observation")).checked(), self.weights()
        if isinstance(model, Parametric):
            return lower_parametric(self, model, y, weights, linearise)
        # Rewarding E[logp] is Bayes' rule: KL(P || prior) - E[logp] is least at the posterior.
        reward = expect(multiply(self.weight, model.logp(y, None)))
        points = y.flat(axes).reshape(len(weights), math.prod(y.shape))
        self.require(~model.family.outside(points), support_fault(model.family), y.flat(axes))
        return lower_reward(reward, self.origin, self.span, linearise, self.loop)


def observation_of(statement: tree.Observe, scope: Scope) -> Observation:
    loop, scope = iterate(statement.clauses, scope)
    loop.settled("an `observe`")
    value, model = evaluate(statement.value, scope), evaluate(statement.model, scope)
    if not isinstance(model, Parametric | Softmax | UnknownModel):
        raise SpecError(f"a model is needed after `~`, and this is {describe(model)}", statement.model.span)
    weight = known_number(statement.weight, scope, "a weight") if statement.weight else number(1)
    if isinstance(value, Ragged) and not (value.varies and isinstance(model, RandomField)):
        value = value.array()
    if isinstance(model, Parametric) and not model.rank and is_sample(value):  # each component is a row's observation
        zeros = Array(np.zeros([dim.size for dim in dims_of(value)]), (), dims_of(value))
        loop, _, value = loop.over(value)
        at = loop.places[-1][1]
        arguments = {name: pick(add(zeros, v), at) if dims_of(v) else v for name, v in model.arguments.items()}
        model = replace(model, arguments=arguments)
    if counts := scope.context.multiplicities.at(loop.places):
        weight = operand(multiply(weight, counts))
    return Observation(statement.span, loop, value, model, weight, scope.position)


def support_fault(family: type[Family]) -> str:
    return f"{{}} is outside the support of {family.__name__}, which needs {family.support.text}"


def lower_parametric(
    observation: Observation, model: Parametric, y: Array, weights: Floats, linearise: Lineariser
) -> Draft:
    family, axes = model.family, observation.loop.axes
    affines = {name: linearise(v, Place.MODEL) for name, v in model.arguments.items() if isinstance(v, Lazy)}
    if not affines:
        raise SpecError("this model has no unknowns, so observing it fits nothing")
    if len(y.dims) != 1 if model.rank else not y.dims and any(map(dims_of, model.arguments.values())):
        raise SpecError(f"an outcome of this {family.__name__} is a vector, and this is {describe(y)}")
    arrays = [affines[name].ids if name in affines else operand(v) for name, v in model.arguments.items()]
    batch = Batch.of([y, *arrays], model.rank, axes)
    size = batch.template.checked().data.size
    weights = np.repeat(weights, size // max(len(weights), 1))
    observed, *others = batch.columns
    observation.require(~family.outside(observed) | (weights == 0), support_fault(family), observed)
    kept: Ints | slice = slice(None) if weights.all() else np.flatnonzero(weights)
    observed, weights = observed[kept], weights[kept]
    columns = {name: column[kept] for name, column in zip(model.arguments, others, strict=True)}
    if not len(weights):
        return Draft(observation.origin, observation.span, Rows.of_atoms(np.zeros(0, int)), None)
    constants = {name: column for name, column in columns.items() if name not in affines}
    names = family.likelihood(tuple(affines), {k: v[:1] for k, v in constants.items()}, observed[:1], weights[:1])[1]
    if names == ("precision",) and observed.ndim == 2 and np.isfinite(mean := constants["mean"]).all():
        # About a known mean the information is 0, and in that form the observations can be pooled.
        observed, names = (observed.T - mean.T).T, ("information", "precision")
        columns["information"] = np.zeros(observed.shape)
    sources, ids = argument_rows(names, columns, affines, observed)
    for name in names:
        if not (finite := sources[name].finite).all():
            sound = np.ones(size, bool)
            sound[kept] = finite[ids[name]].reshape(len(weights), -1).all(1)
            observation.require(sound, "an argument of the model is not a finite number")

    places: Ints | None = np.arange(size)[kept] * count(axes) // size
    if names == ("information", "precision"):
        given = NormalSample(observed, weights, sources["information"][ids["information"].ravel()], ids["precision"])
        sample = restated(given, sources["precision"], linearise.atoms)
        places = places if sample.precision is given.precision else None
        observed, weights, constants, sources["information"] = sample.y, sample.weights, {}, sample.information
        ids = {"information": np.arange(observed.size).reshape(observed.shape), "precision": sample.precision}
    rows = interleaved(sources, ids)
    width = len(rows) // len(weights)

    def cost(at: Ints) -> Likelihood:
        own = slice(None) if len(at) == len(rows) else at[::width] // width
        fixed = {name: column[own] for name, column in constants.items()}
        return family.likelihood(tuple(affines), fixed, observed[own], weights[own])[0]

    def label(row: int) -> str:
        return "" if places is None else observation.loop.place(int(places[row // width]))

    origin = replace(observation.origin, label=label)
    return Draft(origin, observation.span, rows, cost, np.repeat(np.arange(len(weights)), width))


def lower_softmax(observation: Observation, model: Softmax, linearise: Lineariser, resolution: int) -> Draft:
    axes, weights = observation.loop.axes, observation.weights()
    each = Axis(len(weights))
    to_each = unravel(axes, each.positions)
    if isinstance(observation.value, Lazy):
        known_array(observation.value, "an observation")
    value = lift(observation.value, to_each)
    if model.domain:
        y = numeric(known_array(value, "an observation")).checked().on((each,))
        if y.dims:
            raise SpecError(f"an outcome of this Softmax is a number, and this is {describe(y)}")
        allowed = operand(model.allows(observation.value)).checked().flat(axes) & np.isfinite(y.data)
        observation.require(allowed, "{} is outside the Softmax's interval", y.data)
        model.scope.context.observed_ranges[model.node] = (y.data.min(initial=np.inf), y.data.max(initial=-np.inf))
    found = model.candidates(resolution, absorb=True)
    if not isinstance(found.score, Lazy):
        raise SpecError("this model has no unknowns, so observing it fits nothing")
    axis, groups, slot = found.flat.segments.axis, found.flat.segments.owners, found.flat.slot.flat(axes)
    scores = linearise(found.score, Place.MODEL)
    rows, log_base = scores.at(scores.ids.on((axis,)).checked()), found.log_weight.flat((axis,))
    if model.domain:
        # The observed scores enter linearly, so each group needs only their weighted mean, as one more row.
        seen = linearise(model.score_at(observation.value), Place.MODEL)
        totals = np.bincount(slot, weights, len(found.flat.segments.counts))
        shares = sparse.csr_array(
            (weights / np.where(totals, totals, 1)[slot], (slot, each.positions.data)), (len(totals), each.size)
        )
        at_data = seen.at(seen.ids.on(axes).checked())
        rows = Rows.stack([rows, Rows(shares @ at_data.matrix, shares @ at_data.constant)])
        groups, log_base = np.append(groups, np.arange(len(totals))), np.append(log_base, np.full(len(totals), -np.inf))
        counts = np.append(np.zeros(axis.size), totals)
    else:
        counts = np.bincount(chosen(observation, found, value, Array(slot, (each,))), weights, axis.size)
    useful = (np.bincount(groups, counts)[groups] > 0) & ((log_base > -np.inf) | (counts > 0))
    order = np.flatnonzero(useful)[np.argsort(groups[useful], kind="stable")]
    rows, groups, log_base, counts = rows[order], groups[order], log_base[order], counts[order]
    if not rows.finite.all():
        raise SpecError("a score of this Softmax is not a finite number")

    def cost(at: Ints) -> Likelihood:
        return SoftmaxLikelihood(
            np.cumsum(np.diff(groups[at], prepend=groups[at[0]]) > 0), log_base[at], counts[at].astype(float)
        )

    return Draft(observation.origin, observation.span, rows, cost, groups)


def lower_field(observation: Observation, model: RandomField, linearise: Lineariser) -> Draft:
    axes, weights, scores = observation.loop.axes, observation.weights(), model.scores()
    if not any(isinstance(table, Lazy) for table in scores.tables):
        raise SpecError("this model has no unknowns, so observing it fits nothing")
    cells, slot = linearise.cells(scores, Place.MODEL)
    seen = sightings(replace(scores, slot=slot), observation.value, axes)
    seen.marks.checked()
    lengths = np.c_[seen.lengths, scores.structure.lengths[seen.rows]]
    if (wrong := lengths[:, 0] != lengths[:, 1]).any():
        cause = "this list has the length {}, and the Softmax's tuples have {}".format(*lengths[wrong.argmax()])
        observation.require(~wrong, cause)
    for holds, cause in ((seen.matches > 0, "is not"), (seen.matches < 2, "stands more than once")):
        if not holds.all():
            at = int(holds.argmin())
            cause = f"{quoted(seen.entries.scalars().tolist()[at])} {cause} among the values of the Softmax's tuples"
            observation.require(np.arange(len(weights)) != seen.owners[at], cause)
    possible = cells.constant > -np.inf
    ruled_out = (seen.counts @ ~possible > 0) & (weights > 0)
    observation.require(~ruled_out, "this list is ruled out, by the Softmax's `where` or by a score of -inf")
    if not weights.any():
        return Draft(observation.origin, observation.span, Rows.of_atoms(np.zeros(0, int)), None)
    graph = scores.structure.graph
    used, row = np.unique(seen.rows[weights > 0], return_inverse=True)
    pooling = sparse.csr_array((weights[weights > 0], (row, np.flatnonzero(weights))), (len(used), len(weights)))
    graph = graph if len(used) == graph.rows else graph.selected(used)
    cost = FieldLikelihood(graph, pooling.sum(axis=1), pooling @ seen.counts, possible)
    rows = Rows(cells.matrix, np.where(possible, cells.constant, 0))
    return Draft(observation.origin, observation.span, rows, lambda _: cost, np.zeros(len(rows), int))


def chosen(observation: Observation, found: Candidates, value: Value, slot: Array) -> Ints:
    """The candidate that each observation is."""
    axis, each, outcome = found.flat.segments.axis, slot.axes[0], found.outcome
    if isinstance(value, Row) and isinstance(outcome, Row):
        pairs = identities(value, outcome)
    elif isinstance(value, Array) and isinstance(outcome, Array) and value.shape == outcome.shape:
        pairs = [(value, outcome)]
        while pairs[0][0].dims:
            size = pairs[0][0].shape[0]
            pairs = [
                (operand(pick(a, Array(np.asarray(k)))), operand(pick(b, Array(np.asarray(k)))))
                for a, b in pairs
                for k in range(size)
            ]
    else:
        raise SpecError(f"an outcome of this Softmax is {describe(outcome)}, and this is {describe(value)}")
    keys = [(seen.checked().on((each,)), candidate.checked().on((axis,))) for seen, candidate in pairs]
    observed, candidate = join([(slot, Array(found.flat.segments.owners, (axis,))), *keys])
    matches = np.bincount(observed, minlength=each.size)
    shown = value.on((each,)).scalars() if isinstance(value, Array) else None
    subject = "this row" if shown is None else "{}"
    observation.require(matches > 0, f"{subject} is not among the Softmax's outcomes", shown)
    observation.require(matches < 2, f"{subject} stands more than once among the Softmax's outcomes", shown)
    return candidate
