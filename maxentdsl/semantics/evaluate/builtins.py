"""The names that every spec starts with."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from maxentdsl.errors import SpecError
from maxentdsl.problem.families import FAMILIES
from maxentdsl.problem.kernels import KERNELS
from maxentdsl.records import record
from maxentdsl.semantics.evaluate import outcomes, queries, weights
from maxentdsl.semantics.evaluate.evaluator import Entity, evaluate, iterate, scalar
from maxentdsl.semantics.evaluate.functions import Builtin
from maxentdsl.semantics.evaluate.handles import shaped_like
from maxentdsl.semantics.evaluate.kernels import kernel_function
from maxentdsl.semantics.evaluate.models.model import Model
from maxentdsl.semantics.evaluate.models.parametric import FamilyName
from maxentdsl.semantics.evaluate.models.random_fields import OVER_TUPLES, softmax
from maxentdsl.semantics.evaluate.onehot_sums import onehot_sum
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.posterior import summaries
from maxentdsl.semantics.tuples.domain import Trees, Tuples
from maxentdsl.semantics.values import limits, pointwise, vectors
from maxentdsl.semantics.values.array import Array, Labels, number, vector
from maxentdsl.semantics.values.frames import Frame, Row, column_names, rownum
from maxentdsl.semantics.values.graph import (
    Elementwise,
    Lazy,
    Scattered,
    Value,
    describe,
    dims_of,
    known_array,
    specimen,
)
from maxentdsl.semantics.values.loops import Flat, Loop, labels_of
from maxentdsl.semantics.values.pointwise import compute, maximum, minimum, operand
from maxentdsl.semantics.values.ragged import Ragged, levels
from maxentdsl.semantics.values.text_keys import numeric
from maxentdsl.semantics.variables import reductions
from maxentdsl.semantics.variables.unknowns import Interval, Space
from maxentdsl.syntax import tree


def items_of(collection: Value) -> tuple[Value, Loop]:
    if isinstance(collection, Lazy) and collection.random and not dims_of(collection):
        hint = "For a random expression use `E[...]`, `Var[...]` or `quantile`."
        raise SpecError("a collection is needed here, and this is one random value", hint=hint)
    collection = collection.array() if isinstance(collection, Tuples) else collection
    loop, _, item = Loop().over(collection)
    if loop.scattered:
        return item, loop
    own = labels_of(collection.pool if isinstance(collection, Ragged) else collection)
    return item, replace(loop, places=((own, loop.places[0][1]),))


def counted(flat: Flat, scope: Scope) -> Flat:
    return replace(flat, weights=scope.context.multiplicities.at(flat.loop.places))


def reduction(name: str) -> Callable[..., Value]:
    def reduce(scope: Scope, collection: tree.Expr) -> Value:
        if name in ("sum", "mean") and (sums := onehot_sum(collection, scope, average=name == "mean")):
            return sums
        if isinstance(collection, tree.Comprehension):
            first = evaluate(collection.clauses[0].collection, scope)
            if isinstance(first, Tuples) and name in OVER_TUPLES and len(collection.clauses) == 1:
                return OVER_TUPLES[name](collection, first, scope)
            loop, inner = iterate(collection.clauses, scope, first)
            item = evaluate(collection.element, inner)
        else:
            item, loop = items_of(evaluate(collection, scope))
        flat = loop.flattened()
        flat = counted(flat, scope) if name in ("sum", "mean", "var", "sd", "count") else flat
        return reductions.REDUCTIONS[name](flat.lift(item), flat)

    def reduce_or_compare(scope: Scope, first: tree.Expr, *more: tree.Expr) -> Value:
        if not more:
            return reduce(scope, first)
        return (maximum if name == "max" else minimum)(*(evaluate(each, scope) for each in (first, *more)))

    return reduce_or_compare if name in ("min", "max") else reduce


def quantile(scope: Scope, values: tree.Expr, q: tree.Expr) -> Value:
    level = numeric(known_array(evaluate(q, scope), "a quantile's level")).checked()
    if not ((level.data >= 0) & (level.data <= 1)).all():
        raise SpecError("a quantile's level must be between 0 and 1", q.span)
    value, estimated = queries.argument(values, scope)
    if isinstance(model := value, Model):
        if not ((level.data > 0) & (level.data < 1)).all():
            raise SpecError("the level of a model's quantile must be strictly between 0 and 1", q.span)
        if not level.dims:
            return model.quantile(level, scope)
        each, axis = vectors.along(level)
        return vectors.collect(model.quantile(operand(each), scope), axis=axis, labels=level.dims[0])
    if estimated and not dims_of(value):
        queries.warn_of_estimate("quantile", values, scope)
        return compute(lambda constant, _: constant, value, level)
    if isinstance(value, Lazy) and value.random:
        hint = "Constrain a probability instead: `P[x <= v] == q`."
        return scope.solved("`quantile`", hint).quantile(value, level)
    if level.dims and len(dims_of(value)) <= 1:
        each, axis = vectors.along(level)
        return vectors.collect(reductions.quantile(*items_of(value), operand(each)), axis=axis, labels=level.dims[0])
    return reductions.quantile(*items_of(value), scalar(level, "a quantile's level"))


def dot(scope: Scope, a: tree.Expr, b: tree.Expr) -> Value:
    sides = evaluate(a, scope), evaluate(b, scope)
    vectors_both = all(isinstance(each, Ragged) or dims_of(each) for each in sides)
    left, right = (
        each.array() if isinstance(each, Ragged) and not (vectors_both and each.irregular(sides)) else each
        for each in sides
    )
    if isinstance(left, Elementwise) or isinstance(right, Elementwise):
        item, loop = items_of(pointwise.multiply(left, right))
        return reductions.summed(item, counted(loop.flattened(), scope))
    if dims_of(right):
        left = shaped_like(left, dims_of(right)[0], scope)
    if dims_of(left):
        right = shaped_like(right, dims_of(left)[-1], scope)
    for summed in (*dims_of(left)[-1:], *dims_of(right)[:1]):  # a sample's rows count as they do in `sum`
        if summed.lineage and summed.lineage.sampled and dims_of(left) and dims_of(right):
            row, axis = vectors.along(right)
            if counts := scope.context.multiplicities.at([(summed, axis.positions)] * (axis.size == summed.size)):
                right = vectors.collect(pointwise.multiply(counts, row), axis=axis, labels=dims_of(right)[0])
                break
    return vectors.dot(left, right)


def size(value: Value, role: str, limit: int) -> int:
    array = scalar(value, role)
    if array.data.size != 1 and (not array.data.size or np.ptp(array.data)):
        raise SpecError(f"{role} must be the same in every iteration")
    found = float(array.data.flat[0])
    if not (found >= 1 and found == np.floor(found)):
        raise SpecError(f"{role} must be a whole number of 1 or more")
    limits.check(found, limit, "components")
    return int(found)


def linspace(a: Value, b: Value, n: Value) -> Value:
    shares = vector(np.linspace(0, 1, size(n, "the number of points", limits.RANGE)))
    ends = [scalar(end, "an end of `linspace`", guarded=True) for end in (a, b)]
    if not ends[0].axes and not ends[1].axes:
        with np.errstate(all="ignore"):
            return vector(np.linspace(ends[0].data, ends[1].data, shares.data.size))
    return compute(lambda low, high, share: low * (1 - share) + high * share, *ends, shares)


def labels(value: Value) -> Value:
    if isinstance(value, Ragged):
        names = labels(value.pool)
        return names if isinstance(value.pool, Frame) else Ragged(names, value.start, value.length)
    known = specimen(value.item if isinstance(value, Scattered) else value)
    if isinstance(known, Row | Frame):
        return column_names(known)
    if not dims_of(value):
        raise SpecError(f"`labels` needs a vector, a row or a table, and this is {describe(value)}")
    return dims_of(value)[0].values


def interval(a: Value, b: Value) -> Value:
    return Interval(scalar(a, "an end of an interval"), scalar(b, "an end of an interval"))


@record
class Reals(Space, Entity):
    """`reals`, and `reals(d)`."""

    def call(self, node: tree.Call, scope: Scope) -> Value:
        return Builtin("reals", lambda d: Space((Labels(size(d, "a dimension", limits.COORDINATES)),))).call(
            node, scope
        )


PLAIN: dict[str, Callable[..., Value]] = {
    **pointwise.FUNCTIONS,
    **{name: kernel_function(make) for name, make in KERNELS.items()},
    "missing": pointwise.missing,
    "outer": vectors.outer,
    "trace": vectors.trace,
    "eigmin": vectors.eigmin,
    "eye": lambda d: vector(np.eye(size(d, "a dimension", limits.DIMENSION))),
    "matrix": vectors.matrix,
    "onehot": vectors.onehot,
    "levels": levels,
    "labels": labels,
    "linspace": linspace,
    "rownum": rownum,
    "interval": interval,
    "tuples": Tuples.of,
    "trees": Trees.of,
    "symmetric": lambda d: Space((Labels(size(d, "a dimension", math.isqrt(limits.DIMENSION))),) * 2),
}
SPECIAL: dict[str, Callable[..., Value]] = {
    **{name: reduction(name) for name in reductions.REDUCTIONS},
    "quantile": quantile,
    "dot": dot,
    "Softmax": softmax,
    "mode": outcomes.mode,
    "draws": outcomes.draws,
    "prior": queries.under_prior,
    "entropy": queries.summary("entropy", summaries.entropy),
    "kl": queries.summary("kl", summaries.divergence),
    "ess": queries.summary("ess", summaries.effective_size),
    "pdf": queries.pdf,
    "ratio": queries.ratio,
    "weight": weights.weight,
    "se": queries.se,
    "ci": queries.ci,
    "solved": queries.solved,
    "multiplier": queries.multiplier,
    "logp": queries.logp,
    "evidence": queries.evidence,
    "predictive": queries.predictive,
}
BUILTINS: dict[str, Value] = {
    **{name: Builtin(name, function) for name, function in PLAIN.items()},
    **{name: Builtin(name, function, special=True) for name, function in SPECIAL.items()},
    **{name: FamilyName(family) for name, family in FAMILIES.items()},
    **{name: queries.Moment(name) for name in ("E", "P", "Var", "Cov")},
    "Total": weights.Total("Total"),
    "true": Array(np.asarray(True)),
    "false": Array(np.asarray(False)),
    "pi": number(math.pi),
    "inf": number(math.inf),
    "reals": Reals(),
}
