"""Generators over `tuples`: the reductions that need no list of them, and the Softmax that is a random field."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Ints, Mask, Sparse
from maxentdsl.errors import SpecError, did_you_mean
from maxentdsl.records import record
from maxentdsl.semantics.evaluate.evaluator import Entity, evaluate, plain_indices
from maxentdsl.semantics.evaluate.models.model import Model
from maxentdsl.semantics.evaluate.models.parametric import at_means
from maxentdsl.semantics.evaluate.models.softmax import ATTRIBUTES, Softmax, estimate
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.tuples import reductions
from maxentdsl.semantics.tuples.domain import OpenTuple, Tuples
from maxentdsl.semantics.tuples.scores import Scores, factorised
from maxentdsl.semantics.values import vectors
from maxentdsl.semantics.values.array import Array, Axes, Labels, enumerated, number, sizes, union
from maxentdsl.semantics.values.graph import (
    Indices,
    Lazy,
    Value,
    applies,
    describe,
    dims_of,
    known_array,
    specimen,
    walk,
)
from maxentdsl.semantics.values.loops import loop_labels
from maxentdsl.semantics.values.pointwise import add, both, choose, negate, operand, subtract
from maxentdsl.semantics.values.ragged import Ragged
from maxentdsl.semantics.values.text_keys import distinct_rows, join, ramps
from maxentdsl.syntax import tree


def scores_of(node: tree.Comprehension, domain: Tuples, scope: Scope, *, negated: bool = False) -> Scores:
    """A `where` gives the score -inf, and is cut at each `and` as the score is at its sums."""
    clause = node.clauses[0]
    variable = OpenTuple(clause.variable.name, domain)
    scope = scope.within({}, {variable.name: variable.value()})
    score = evaluate(node.element, scope)
    if dims_of(score) or not isinstance(specimen(score), Array):
        raise SpecError(f"a score over tuples must be a number, and this is {describe(score)}", node.element.span)
    score = negate(score) if negated else score
    if clause.where:
        test = evaluate(clause.where, scope)
        if dims_of(test) or not isinstance(specimen(test), Array):
            raise SpecError(f"`where` needs one condition, and this is {describe(test)}", clause.where.span)
        if isinstance(test, Lazy) and (test.random or test.expected):
            known_array(test, "the `where` of tuples")
        parts = walk(test, lambda each: each.arguments if each.operation is both and _all_wait(each) else ())
        for part in (each for each in parts if not (applies(each, both) and _all_wait(each))):
            penalty = choose(part, number(0), number(-np.inf))
            if isinstance(penalty, Lazy):
                penalty.span = clause.where.span
            score = add(score, penalty)
    return factorised(score, variable, node.span)


def _all_wait(node: Lazy) -> bool:
    """A known side of an `and` may guard the other, so they stay together."""
    return all(isinstance(each, Lazy) for each in node.arguments)


def _applied(operation: Callable[..., Value], scores: Scores) -> Value:
    return operation(scores.slot, *scores.tables, structure=scores.structure)


OVER_TUPLES: dict[str, Callable[[tree.Comprehension, Tuples, Scope], Value]] = {
    "max": lambda *generator: _applied(reductions.best_score, scores_of(*generator)),
    "min": lambda *generator: negate(_applied(reductions.best_score, scores_of(*generator, negated=True))),
    "argmax": lambda *generator: reductions.best_tuple(scores_of(*generator)),
    "logsumexp": lambda *generator: _applied(reductions.log_partition, scores_of(*generator)),
}


def softmax(scope: Scope, scores: tree.Expr) -> Softmax:
    model = Softmax.of(scope, scores)
    over_tuples = not model.domain and isinstance(evaluate(model.node.clauses[0].collection, scope), Tuples)
    return RandomField(model.node, scope, None) if over_tuples else model


@record
class Sightings:
    """Observed lists, one in each iteration, matched with the values of a Softmax's tuples.

    A list that is not among the tuples has a wrong length, or an entry with no match.
    """

    rows: Ints
    lengths: Ints
    entries: Array  # of all the lists, end to end
    owners: Ints  # of the entries
    matches: Ints  # how often each entry stands among its row's values
    counts: Sparse  # how often each list takes each cell
    marks: Array  # the faults of each list

    def fits(self, scores: Scores) -> Mask:
        strays = np.bincount(self.owners, self.matches == 0, len(self.rows))
        return np.asarray((self.lengths == scores.structure.lengths[self.rows]) & (strays == 0))


def sightings(scores: Scores, value: Value, axes: Axes) -> Sightings:
    structure, pool = scores.structure, value.pool if isinstance(value, Ragged) else value
    if len(dims_of(pool)) != 1:
        raise SpecError(f"an outcome of this Softmax is a list, and this is {describe(pool)}")
    known_array(pool, "an observation")
    lists = value if isinstance(value, Ragged) else Ragged.of(value)
    rows, lengths, (owners, places) = scores.slot.flat(axes), lists.length.flat(axes), lists.places(axes)
    entries = operand(lists.pool).arranged(lambda data: data[places], (), (Labels(len(places)),))
    marks = enumerated(axes).inheriting(scores.slot, lists.length)
    if entries.faults:
        codes = np.zeros(len(rows), np.int64)
        np.maximum.at(codes, owners, np.abs(entries.faults.codes))
        marks = marks.inheriting(replace(marks, faults=replace(entries.faults, codes=codes.reshape(sizes(axes)))))

    widths = structure.graph.sizes[structure.firsts]
    first, domain_of = distinct_rows([structure.offsets, widths], len(widths))
    domains, at = ramps(structure.offsets[first], widths[first])
    domains, at = (each[at < structure.pool.shape[0]] for each in (domains, at))
    values = Array(structure.pool.data[at], levels=structure.pool.levels)
    seen, found = join(
        [(Array(entries.data, levels=entries.levels), values), (Array(domain_of[rows[owners]]), Array(domains))]
    )

    graph = structure.graph.selected(rows)
    positions, chosen = np.arange(len(owners)) - (np.cumsum(lengths) - lengths)[owners], np.zeros(len(graph.sizes), int)
    inside = positions[seen] < structure.lengths[rows[owners[seen]]]
    seen, found = seen[inside], found[inside]
    variables = np.searchsorted(graph.owners, owners[seen]) + positions[seen]
    chosen[variables] = at[found] - structure.offsets[rows[owners[seen]]]
    matches = np.bincount(seen, minlength=len(owners))
    return Sightings(rows, lengths, entries, owners, matches, graph.taken_at(chosen), marks)


@record
class RandomField(Softmax):
    """A Softmax over tuples. What it shares with others, such as `.p`, lists them."""

    def scores(self) -> Scores:
        domain = evaluate(self.node.clauses[0].collection, self.scope)
        assert isinstance(domain, Tuples)
        return scores_of(self.node, domain, self.scope)

    def fitted_scores(self, scope: Scope) -> Scores:
        scores = self.scores()
        return replace(scores, tables=[estimate(table, scope) for table in scores.tables])

    def waiting_logp(self, value: Value, scores: Scores, scope: Scope) -> Value:
        clause, axes = self.node.clauses[0], union(scores.slot.axes, value.axes)
        seen, inside = sightings(scores, value, axes), self.scope.within({}, {clause.variable.name: value})
        allowed: Value = replace(seen.marks, data=seen.fits(scores).reshape(sizes(axes)))
        allowed = both(allowed, evaluate(clause.where, inside)) if clause.where else allowed
        score = choose(allowed, at_means(self.score_in(inside), scope), number(-np.inf))
        scores = replace(scores, tables=[at_means(table, scope) for table in scores.tables])
        return subtract(score, _applied(reductions.log_partition, scores))

    def predictive(self) -> Model:
        raise SpecError("a Softmax over tuples has no `predictive`", hint="Its `.marginals` are those at the estimate.")

    def quantile(self, level: Array, scope: Scope) -> Value:
        raise SpecError("a quantile needs a Softmax whose outcomes are numbers")

    def logp(self, value: Value, scope: Scope) -> Value:
        scores = self.scores()
        if scope.beliefs is None and any(isinstance(table, Lazy) for table in scores.tables):
            return self.waiting_logp(value, scores, scope)
        scores = self.fitted_scores(scope)
        axes = union(scores.slot.axes, value.axes)
        seen, cells = sightings(scores, value, axes), reductions.known_cells(scores, "the score of `logp`")
        score = np.where(seen.fits(scores), seen.counts @ cells.scores, -np.inf)
        return subtract(
            replace(seen.marks, data=score.reshape(sizes(axes))), _applied(reductions.log_partition, scores)
        )

    def attribute(self, name: str, scope: Scope) -> Value:
        if name == "mode":
            return reductions.best_tuple(self.fitted_scores(scope))
        if name == "marginals":
            return marginals(self.fitted_scores(scope))
        if name not in ATTRIBUTES:
            raise SpecError(f"this Softmax has no `.{name}`", hint=did_you_mean(name, [*ATTRIBUTES, "marginals"]))
        return super().attribute(name, scope)


def marginals(scores: Scores) -> Value:
    """A matrix by entry and value, if all the rows have the same values."""
    structure, (cells, totals, probabilities) = scores.structure, reductions.marginals(scores)
    graph, pool = structure.graph, structure.pool
    labels, real = loop_labels(pool), structure.lengths[graph.owners] > 0
    if (graph.sizes[real] == labels.size).all():
        table = np.zeros((len(real), labels.size))
        table[real] = probabilities[np.repeat(real, graph.sizes)].reshape(real.sum(), labels.size)
        return reductions.by_entry(scores, cells, totals, Array(table, (), (Labels(len(real)), labels)))
    places = ramps(structure.offsets[graph.owners], graph.sizes)[1]
    names = Labels(len(places), lambda: Array(pool.data.take(places, mode="clip"), levels=pool.levels), labels.keyed)
    variables = reductions.variables_of(scores, cells, totals, Array(np.arange(len(real)), (), (Labels(len(real)),)))
    return Marginals(variables, Array(probabilities, (), (names,)), graph.sizes)


@record
class Marginals(Entity):
    """Of tuples whose values differ between iterations."""

    variables: Ragged
    probabilities: Array
    sizes: Ints

    noun = "a list of marginals, which needs an index"

    @property
    def axes(self) -> Axes:
        return self.variables.axes

    def taken(self, indices: Indices) -> Marginals:
        return replace(self, variables=self.variables.taken(indices))

    def index(self, node: tree.Index, scope: Scope) -> Value:
        position, *rest = (known_array(each, "an index") for each in plain_indices(node, scope))
        at, starts = self.variables.position(position), np.cumsum(self.sizes) - self.sizes
        start, length = Array(np.asarray(starts[at.data]), at.axes), replace(at, data=np.asarray(self.sizes[at.data]))
        found = Ragged(self.probabilities, start, length)
        return vectors.index(vectors.pick(found.pool, found.position(rest[0])), rest[1:]) if rest else found
