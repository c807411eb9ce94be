"""Distributions of a named family, as values."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import DataError, SpecError, Unbounded
from maxentdsl.numerics.quantiles import quantiles
from maxentdsl.numerics.special import ndtri
from maxentdsl.problem.curves.surprise import Surprise
from maxentdsl.problem.families import Family, Normal, Support
from maxentdsl.records import record
from maxentdsl.semantics.affine.atoms import Convex
from maxentdsl.semantics.affine.epigraphs import same
from maxentdsl.semantics.affine.linearise import Lineariser, Place
from maxentdsl.semantics.affine.rows import Affine, Rows
from maxentdsl.semantics.evaluate.evaluator import Entity, evaluate
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.values.array import Array, Axes, Labels, count, enumerated, union
from maxentdsl.semantics.values.graph import (
    FIRST,
    Indices,
    Lazy,
    Value,
    applies,
    describe,
    dims_of,
    known_array,
    lift,
    operation,
    specimen,
    walk,
)
from maxentdsl.semantics.values.pointwise import add, by_label, choose, compute, meet, multiply, operand
from maxentdsl.semantics.values.text_keys import numeric
from maxentdsl.semantics.values.vectors import dot, inner
from maxentdsl.semantics.variables.unknowns import expect
from maxentdsl.syntax import tree

WRONG_SIDE = (
    "`logp` is concave in the unknowns, so it must be rewarded, or on the larger side of an inequality",
    "For a ratio of models, give them `Conjugate` priors and write `E[logp(...)]`.",
)
Measure = Callable[[Family, Floats], Floats]  # of some distributions, each with a point


class Model(Entity):
    noun = "a distribution"

    @abstractmethod
    def logp(self, value: Value, scope: Scope) -> Value: ...

    def quantile(self, level: Array, scope: Scope) -> Value:
        """Of each component. The level is one number, strictly between 0 and 1."""
        raise SpecError(f"{self.noun} has no quantiles", hint="Write `quantile(predictive(model), q)`.")

    def predictive(self) -> Model:
        return self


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


@record
class Batch:
    """Arrays laid out as a family wants them: a row for each distribution. `template` has an element for each."""

    template: Array
    arrays: list[Array]
    rank: int

    @staticmethod
    def of(arrays: list[Array], rank: int, axes: Axes = ()) -> Batch:
        axes = union(axes, *(array.axes for array in arrays))
        if rank == 0:  # components are independent distributions
            met = [array.on(axes) for array in meet(arrays)]
            return Batch(enumerated(axes, met[0].dims).inheriting(*arrays), met, rank)
        labels = max((array.dims[0] for array in arrays if array.dims), key=lambda each: each.keyed)
        for array in arrays:
            if set(array.shape) - {labels.size}:
                raise SpecError(f"this distribution has {labels.size} components, so it does not fit {describe(array)}")
        arrays = [by_label(array, 0, labels) if len(array.dims) == 1 else array for array in arrays]
        return Batch(enumerated(axes).inheriting(*arrays), [array.on(axes) for array in arrays], rank)

    @property
    def columns(self) -> list[Floats]:
        size = self.template.data.size
        return [array.data.reshape(size, *array.shape * self.rank) for array in self.arrays]

    def result(self, data: Floats, model: Family) -> Array:
        """A value for each distribution, with a fault where its parameters are invalid."""
        labels = [array.dims[0] for array in self.arrays if array.dims and self.rank]
        dims = self.template.dims + tuple(max(labels, key=lambda each: each.make is not None) for _ in data.shape[1:])
        shaped = Array(data.reshape(self.template.data.shape + data.shape[1:]), self.template.axes, dims)
        mask, cause = model.invalid
        hint = "No value is clipped. Use an input nearer to the data, or a stronger prior."

        def error(_: int) -> SpecError:
            return SpecError(
                f"the model is not a distribution here: {cause}", hint=hint if "precision" in cause else None
            )

        invalid = np.broadcast_to(mask, len(data)).reshape(self.template.data.shape)
        return shaped.inheriting(self.template).flagged(invalid, error, tolerated=True)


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


def log_densities(node: Lazy, linearise: Lineariser) -> Affine:
    """A node of `family_logp`, as placeholders."""
    (value, *given), family, rank = node.arguments, node.options["family"], node.options["rank"]
    arguments = dict(zip(node.options["names"], given, strict=True))
    affines = {
        name: linearise(each.arguments[0] if applies(each, expect) else each, Place.MODEL)
        for name, each in arguments.items()
        if isinstance(each, Lazy)
    }
    arrays = [affines[name].ids if name in affines else operand(each) for name, each in arguments.items()]
    batch = Batch.of([numeric(known_array(value, "the outcome in `logp`")), *arrays], rank, node.axes)
    y, *others = batch.columns
    columns, outside = dict(zip(arguments, others, strict=True)), family.outside(y)

    def error(at: int) -> DataError:
        shown = np.array2string(y[at], separator=", ", threshold=12)
        return DataError(f"{shown} is outside the support of {family.__name__}, which needs {family.support.text}")

    template = batch.template.flagged(outside.reshape(batch.template.data.shape), error)
    sound = np.flatnonzero(template.codes == 0) if template.faults else np.arange(len(y))
    rows, width = Rows.constants(np.zeros(count(node.axes))), len(y) // max(count(node.axes), 1)
    if len(sound):
        y, columns = y[sound], {name: column[sound] for name, column in columns.items()}
        constants = {name: column for name, column in columns.items() if name not in affines}
        names = family.likelihood(tuple(affines), constants, y, np.ones(len(y)))[1]
        sources, ids = argument_rows(names, columns, affines, y)
        function = Surprise(family, tuple(affines), constants, {name: each.shape[1:] for name, each in ids.items()}, y)
        start = linearise.atoms.add(Convex(function, interleaved(sources, ids), node.span, -1, *WRONG_SIDE))
        entries = np.ones(len(sound)), (sound // width, start + np.arange(len(sound)))
        rows = Rows(sparse.csr_array(entries, shape=(len(rows), linearise.atoms.size)), rows.constant)
    marks = inner(template, replace(template, faults=None)) if len(template.dims) == 1 else template
    if dims_of(marks):
        raise SpecError("`logp` with unknowns takes a number or a vector")
    return Affine.shaped(operand(marks), rows)


def argument_rows(
    names: Sequence[str], columns: Mapping[str, Floats], affines: Mapping[str, Affine], observed: Floats
) -> tuple[dict[str, Rows], dict[str, Ints]]:
    """Each argument as some row numbers into its source."""
    sources, ids = {}, {}
    for name in names:
        column = columns[name]
        column = np.broadcast_to(column[:, None], observed.shape) if column.ndim < observed.ndim else column
        if name in affines:
            sources[name], ids[name] = affines[name].rows, column.astype(int, copy=False)
        else:
            sources[name], ids[name] = Rows.constants(column.ravel()), np.arange(column.size).reshape(column.shape)
    return sources, ids


def interleaved(sources: Mapping[str, Rows], ids: Mapping[str, Ints]) -> Rows:
    """Each observation's rows of every argument in turn."""
    parts: list[Rows] = []
    layout = []
    for name, own in ids.items():
        part = sources[name][own.ravel()]
        if own.ndim == 3 and not same(part, sources[name][own.mT.ravel()]):
            raise SpecError(f"the `{name}` matrix is not symmetric", hint="Declare its unknown on `symmetric(d)`.")
        layout.append(sum(len(each) for each in parts) + np.arange(own.size).reshape(len(own), -1))
        parts.append(part)
    return Rows.stack(parts)[np.hstack(layout).ravel()] if len(parts) > 1 else parts[0]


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

    def taken(self, indices: Indices) -> Parametric:
        return replace(self, arguments={name: lift(value, indices) for name, value in self.arguments.items()})

    def estimate(self, scope: Scope, what: str) -> list[Array]:
        """The arguments at the unknowns' means."""
        values = self.arguments.values()
        return [scope.solved(what).mean(value) if isinstance(value, Lazy) else operand(value) for value in values]

    def logp(self, value: Value, scope: Scope) -> Value:
        arguments = [at_means(each, scope) for each in self.arguments.values()]
        options = {"family": self.family, "rank": self.rank, "names": tuple(self.arguments)}
        return family_logp(value, *arguments, **options, linearised=log_densities)

    def attribute(self, name: str, scope: Scope) -> Value:
        arguments, names = self.estimate(scope, f"`.{name}`"), tuple(self.arguments)
        result = family_attribute(*arguments, family=self.family, rank=self.rank, names=names, name=name)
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
