"""Distributions of a named family, as values."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.errors import SpecError, Unbounded
from maxentdsl.numerics.quantiles import quantiles
from maxentdsl.numerics.special import ndtri
from maxentdsl.problem.families import Family, Normal, Support
from maxentdsl.records import record
from maxentdsl.semantics.evaluate.evaluator import Entity, evaluate
from maxentdsl.semantics.evaluate.models.argument_rows import log_densities
from maxentdsl.semantics.evaluate.models.model import Batch, Model
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.values.array import Array, Axes, Labels, count, union
from maxentdsl.semantics.values.graph import (
    FIRST,
    Indices,
    Lazy,
    Value,
    applies,
    describe,
    dims_of,
    lift,
    operation,
    specimen,
    walk,
)
from maxentdsl.semantics.values.pointwise import add, choose, compute, meet, multiply, operand
from maxentdsl.semantics.values.text_keys import numeric
from maxentdsl.semantics.values.vectors import dot, inner
from maxentdsl.semantics.variables.unknowns import expect
from maxentdsl.syntax import tree

Measure = Callable[[Family, Floats], Floats]  # of some distributions, each with a point


@record
class FamilyName(Entity):
    family: type[Family]

    @property
    def noun(self) -> str:
        return f"the family `{self.family.__name__}`, with no arguments"

    def call(self, node: tree.Call, scope: Scope) -> Value:
        family = self.family
        given = dict(zip(family.usual, node.arguments, strict=False))
        if len(node.arguments) > len(given) or any(key.name in given for key, _ in node.keywords):
            raise SpecError(f"this call does not fit `{family.__name__}({', '.join(family.usual)})`")
        given |= {key.name: value for key, value in node.keywords}
        arguments = {name: evaluate(each, scope) for name, each in given.items()}
        arguments = {name: v if isinstance(v, Lazy) else numeric(operand(v)) for name, v in arguments.items()}
        for name, value in arguments.items():
            refuse_scalar_terms(value, name)
        shapes = {name: operand(specimen(value)).shape for name, value in arguments.items()}
        return Parametric(family, family.event_rank(shapes), arguments)


def refuse_scalar_terms(argument: Value, name: str) -> None:
    """A number added to a matrix goes to every entry, where the writer nearly always means the diagonal."""

    def terms(node: Lazy) -> list[Value]:
        return [each for each in node.arguments if node.operation in (add, multiply) and len(dims_of(each)) == 2]

    for node in walk(argument, terms) if len(dims_of(argument)) == 2 else ():
        if applies(node, add) and len(terms(node)) < len(node.arguments):
            hint = f"Multiply the number by `eye({dims_of(node)[0].size})`."
            raise SpecError(f"a number is added to every entry of the matrix `{name}`", node.span, hint)


@operation(accepts=FIRST, smooth=True)
def family_logp(
    value: Value, *arguments: Value, family: type[Family], rank: int, names: tuple[str, ...], linearised: object = None
) -> Value:
    if rank and len(dims_of(value)) != 1:
        raise SpecError(f"an outcome of this {family.__name__} is a vector, and this is {describe(value)}")
    batch = Batch.of([numeric(operand(each)) for each in (value, *arguments)], rank)
    y, *columns = batch.columns
    model = family.of(dict(zip(names, columns, strict=True)))
    logs = batch.result(model.logp(y), model)
    size = math.prod(logs.shape)
    flat = logs.arranged(lambda data: data.reshape(*data.shape[: len(logs.axes)], size), logs.axes, (Labels(size),))
    return inner(flat, Array(np.ones(size), (), flat.dims))


def at_means(value: Value, scope: Scope) -> Value:
    """What a model takes for an argument with unknowns."""
    if not isinstance(value, Lazy):
        return value
    if scope.beliefs is not None:
        return scope.solved("`logp`").estimate(value)
    return expect(value) if value.random else value


@operation(smooth=True)
def family_attribute(*arguments: Array, family: type[Family], rank: int, names: tuple[str, ...], name: str) -> Array:
    batch = Batch.of(list(arguments), rank)
    model = family.of(dict(zip(names, batch.columns, strict=True)))
    return batch.result(model.attribute(name), model)


@record
class Parametric(Model):
    family: type[Family]
    rank: int  # of an outcome: 0 if components are independent
    arguments: Mapping[str, Value]

    @property
    def axes(self) -> Axes:
        return union(*(value.axes for value in self.arguments.values()))

    @property
    def traits(self) -> dict[str, Any]:
        """The options from which an operation rebuilds the family."""
        return {"family": self.family, "rank": self.rank, "names": tuple(self.arguments)}

    def taken(self, indices: Indices) -> Parametric:
        return replace(self, arguments={name: lift(value, indices) for name, value in self.arguments.items()})

    def estimate(self, scope: Scope, what: str) -> list[Array]:
        """The arguments at the unknowns' means."""
        values = self.arguments.values()
        return [scope.solved(what).mean(value) if isinstance(value, Lazy) else operand(value) for value in values]

    def logp(self, value: Value, scope: Scope) -> Value:
        arguments = [at_means(each, scope) for each in self.arguments.values()]
        return family_logp(value, *arguments, **self.traits, linearised=log_densities)

    def attribute(self, name: str, scope: Scope) -> Value:
        result = family_attribute(*self.estimate(scope, f"`.{name}`"), **self.traits, name=name)
        precision = self.arguments.get("precision")
        if isinstance(precision, Lazy) and scope.beliefs is scope.context.fitted and name != "precision":
            warn_if_barely_positive(precision, self.rank, scope)
        return result

    def quantile(self, level: Array, scope: Scope) -> Value:
        arguments = self.estimate(scope, "`quantile`")
        centre, spread = (operand(self.attribute(name, scope)) for name in ("mean", "sd"))
        if issubclass(self.family, Normal):
            return add(centre, multiply(spread, compute(ndtri, level)))
        measure = partial(measured, model=self, measure=lambda family, y: family.cdf(y))
        return inverted(lambda y: operand(measure(y, *arguments)), level, centre, spread, self.family.support)


@operation(smooth=True)
def measured(point: Array, *arguments: Array, model: Parametric, measure: Measure) -> Array:
    batch = Batch.of([numeric(each) for each in (point, *arguments)], model.rank)
    y, *columns = batch.columns
    family = model.family.of(dict(zip(model.arguments, columns, strict=True)))
    with np.errstate(all="ignore"):
        return batch.result(measure(family, y), family)


def inverted(below: Callable[[Array], Array], level: Array, centre: Array, spread: Array, support: Support) -> Array:
    """The least y at which the distribution function `below` reaches the level, for all the elements at once."""
    centre, spread, level = meet([centre, spread, level])
    shape = count(centre.axes), math.prod(centre.shape)
    sound = ((centre.codes == 0) & np.isfinite(centre.data)).reshape(shape)
    result = Array(np.zeros(centre.data.shape), centre.axes, centre.dims).inheriting(centre)

    def distribution(points: Floats) -> Floats:
        nonlocal result
        found = below(Array(points.reshape(centre.data.shape), centre.axes, centre.dims))
        asked = ~np.isnan(points).reshape(centre.data.shape)
        result = operand(choose(Array(asked, centre.axes, centre.dims), found, result))
        return np.asarray(found.data, float).reshape(shape)

    start, step, wanted = (np.asarray(each.data, float).reshape(shape) for each in (centre, spread, level))
    ends = support.lower, support.upper
    points = quantiles(distribution, wanted, np.where(sound, start, np.nan), step, ends, integer=support.integer)
    return Array(points.reshape(centre.data.shape), centre.axes, centre.dims).inheriting(centre, result)


def warn_if_barely_positive(precision: Lazy, rank: int, scope: Scope) -> None:
    """The mean is information over precision, so it means little where the precision is below its own sd."""
    expectations = scope.solved("a precision")
    least = expectations.mean(precision)
    along_least: Value = precision
    if rank:
        values, vectors = np.linalg.eigh(np.nan_to_num(least.data))
        direction = Array(vectors[..., 0], least.axes, least.dims[:1])
        least, along_least = (
            Array(values[..., 0], least.axes).inheriting(least),
            dot(dot(precision, direction), direction),
        )
    try:
        value, variance = meet([least, expectations.variance(along_least)])
    except (SpecError, Unbounded):  # nothing observes it, or not enough to give it a variance
        return
    doubtful = (value.data > 0) & (value.data**2 < variance.data) & (value.codes == 0)
    if doubtful.any():
        where = f"at {doubtful.sum():,} of {doubtful.size:,} inputs" if count(value.axes) > 1 else "at a reported input"
        line = f"line {precision.span.line}: " if precision.span else ""
        text = f"{line}the precision is barely positive (below its own standard deviation) {where}"
        scope.context.warnings[f"{text}; the mean and spread there are unreliable"] = None
