"""`predictive(model)` for the named families: a mixture of the model over the posterior of its arguments."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from maxentdsl.arrays import Floats, Ints, consecutive
from maxentdsl.errors import Inaccurate, SpecError
from maxentdsl.numerics.quadrature.normal_averages import Normals
from maxentdsl.numerics.special import ndtr
from maxentdsl.problem.families import Family, Normal
from maxentdsl.records import record
from maxentdsl.semantics.evaluate.models.model import Model
from maxentdsl.semantics.evaluate.models.parametric import (
    Measure,
    Parametric,
    family_attribute,
    family_logp,
    inverted,
    measured,
)
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.posterior.expectations import Expectations
from maxentdsl.semantics.posterior.normals import is_normal
from maxentdsl.semantics.values.array import Array, Axes, Axis, Labels, check_cells, count, number, sizes
from maxentdsl.semantics.values.graph import Indices, Lazy, Value, dims_of, known_array
from maxentdsl.semantics.values.pointwise import add, compute, exp, log, multiply, operand, sqrt
from maxentdsl.semantics.values.text_keys import numeric
from maxentdsl.semantics.values.vectors import along, collect, dot, pick

ATTRIBUTES = ("mean", "sd", "cov", "p")
ROUGH, UNSETTLED = 1e-6, 1e-2  # errors of an average that get a warning, and a fault
FLOOR, LEFT_OUT = 0.2, 1e-3  # of a positive argument's estimate, and the most of its posterior that may lie below
MOST_ARGUMENTS = 2000  # random numbers in one model


def require_attribute(name: str, known: Sequence[str]) -> None:
    if name not in known:
        hint = f"It has {', '.join(f'`.{each}`' for each in known)}, and works in `logp` and `quantile`."
        raise SpecError(f"this predictive distribution has no `.{name}`", hint=hint)


def judged(result: Array, errors: Floats, scope: Scope) -> Array:
    """With a fault where an average has not settled, and a warning where it has few digits."""
    if (worst := errors[errors <= UNSETTLED].max(initial=0)) > ROUGH:
        texts = [f"`predictive` is an integral that is good to about {k} digits here" for k in range(7)]
        known = [k for k, text in enumerate(texts) if scope.context.warnings.pop(text, 0) is None]
        scope.context.warnings[texts[min([int(-math.log10(worst)), *known])]] = None
    fault = Inaccurate("the integral of this predictive distribution does not settle", hint="Ask for a `quantile`.")
    return result.flagged(errors.reshape(sizes(result.axes)) > UNSETTLED, lambda _: fault, tolerated=True)


def joint_covariance(values: Sequence[Value], axes: Axes, expectations: Expectations) -> Floats:
    """Of all the values' components, for each iteration."""

    def spread_out(value: Value) -> tuple[Value, Axes]:
        own: Axes = ()
        while dims_of(value):
            value, axis = along(value)
            own = (*own, axis)
        return value, own

    left, right = (list(map(spread_out, values)) for _ in range(2))
    if (size := sum(count(own) for _, own in left)) > MOST_ARGUMENTS:
        raise SpecError(f"this integrates over {size:,} numbers together, and the limit is {MOST_ARGUMENTS:,}")
    check_cells(count(axes) * size**2)
    return np.block(
        [
            [
                expectations.covariance(a, b).flat((*axes, *rows, *columns)).reshape(-1, count(rows), count(columns))
                for b, columns in right
            ]
            for a, rows in left
        ]
    )


def about(family: Family, centre: Floats) -> Floats:
    """The second moments about a point."""
    apart = family.mean - centre  # type: ignore[attr-defined]
    return np.asarray(family.cov + (apart[:, :, None] * apart[:, None, :] if family.rank else apart**2))


@record
class Predictive(Model):
    """Arguments that are jointly Normal have a rule of their own. Any others are left to `E`."""

    model: Parametric

    noun = "a predictive distribution"

    @staticmethod
    def of(model: Parametric) -> Model:
        random = {name: value for name, value in model.arguments.items() if isinstance(value, Lazy)}
        located = set(random) <= {"mean", "information"} and all(map(is_normal, random.values()))
        return model if not random else WiderNormal(model) if model.family is Normal and located else Predictive(model)

    @property
    def axes(self) -> Axes:
        return self.model.axes

    def taken(self, indices: Indices) -> Predictive:
        return replace(self, model=self.model.taken(indices))

    @cached_property
    def dims(self) -> tuple[Labels, ...]:
        """Of an outcome whose components are independent, given the arguments."""
        return () if self.model.rank else max(map(dims_of, self.model.arguments.values()), key=len)

    def by_component(self, function: Callable[[Predictive], Value]) -> Value:
        axis = Axis(self.dims[0].size)
        own = {k: pick(v, axis.positions) if dims_of(v) else v for k, v in self.model.arguments.items()}
        return collect(
            function(replace(self, model=replace(self.model, arguments=own))), axis=axis, labels=self.dims[0]
        )

    def attribute(self, name: str, scope: Scope) -> Value:
        require_attribute(name, [each for each in ATTRIBUTES if each in self.model.family.attributes])
        if self.dims:
            return self.by_component(lambda each: each.attribute(name, scope))
        origin = operand(multiply(number(0), self.at_estimate("mean", scope)))
        mean = self.average(lambda family, _: family.attribute("mean"), origin, scope, moment=True)
        if name in ("mean", "p"):
            return mean
        cov = self.average(about, mean, scope, moment=True)
        return cov if name == "cov" else sqrt(diagonal(cov) if self.model.rank else cov)

    def at_estimate(self, name: str, scope: Scope) -> Array:
        return operand(family_attribute(*self.model.estimate(scope, "`predictive`"), **self.model.traits, name=name))

    def logp(self, value: Value, scope: Scope) -> Value:
        model, point = self.model, numeric(known_array(value, "an outcome of `predictive`"))
        plain = operand(model.logp(point, scope))
        if not self.is_normal:
            logs = family_logp(point, *model.arguments.values(), **model.traits)
            return log(scope.solved("`predictive`").mean(exp(logs)))
        return self.by_rule(lambda family, y: family.logp(y), point, plain, scope, log=True)

    @property
    def is_normal(self) -> bool:
        return all(is_normal(each) for each in self.model.arguments.values())

    def quantile(self, level: Array, scope: Scope) -> Value:
        if self.dims:
            return self.by_component(lambda each: each.quantile(level, scope))
        centre, spread = (self.at_estimate(name, scope) for name in ("mean", "sd"))
        below = partial(self.average, lambda family, y: family.cdf(y), scope=scope)
        return inverted(below, level, centre, spread, self.model.family.support)

    def average(self, measure: Measure, point: Array, scope: Scope, moment: bool = False) -> Array:
        model = self.model
        if not self.is_normal:
            each = measured(point, *model.arguments.values(), model=model, measure=measure)
            return scope.solved("`predictive`").mean(each)
        plain = operand(measured(point, *model.estimate(scope, "`predictive`"), model=model, measure=measure))
        return self.by_rule(measure, point, plain, scope, moment=moment)

    def by_rule(
        self, measure: Measure, point: Array, plain: Array, scope: Scope, log: bool = False, moment: bool = False
    ) -> Array:
        """`plain` is the measure at the estimate, which has the result's shape and its faults."""
        model, axes = self.model, plain.axes
        means = dict(zip(model.arguments, model.estimate(scope, "`predictive`"), strict=True))
        random = [name for name, each in model.arguments.items() if isinstance(each, Lazy)]
        cov = joint_covariance([model.arguments[name] for name in random], self.axes, scope.solved("`predictive`"))
        idle = (plain.codes > 0) | np.isnan(plain.data)
        sound = np.flatnonzero(~idle.reshape(count(axes), math.prod(plain.shape)).any(1))
        if not len(sound):
            return plain
        which = Array(np.arange(len(cov)).reshape(sizes(self.axes)), self.axes).flat(axes)[sound]
        columns, points = {name: each.flat(axes)[sound] for name, each in means.items()}, point.flat(axes)[sound]
        widths = [math.prod(means[name].shape) for name in random]
        positive = [model.family.must_be_positive(name) and len(means[name].dims) < 2 for name in random]
        centre = np.hstack([columns[name].reshape(len(sound), -1) for name in random])
        normals = Normals(centre, cov[which], np.repeat(positive, widths))

        def integrand(at: Floats, rows: Ints) -> Floats:
            given = {name: column[rows] for name, column in columns.items() if name not in random}
            given |= {
                k: at[:, own].reshape(-1, *means[k].shape) for k, own in zip(random, consecutive(widths), strict=True)
            }
            if model.rank:
                family = model.family.of(given)
                return np.where(family.invalid.mask, np.nan, measure(family, points[rows]).T).T
            y, *others = (each.ravel() for each in np.broadcast_arrays(points[rows].T, *(v.T for v in given.values())))
            family = model.family.of(dict(zip(given, others, strict=True)))
            return np.asarray(np.where(family.invalid.mask, np.nan, measure(family, y)).reshape(-1, len(rows)).sum(0))

        data = plain.data.reshape(count(axes), *plain.shape).copy()
        errors, poles = np.zeros(len(data)), np.zeros(len(data), bool)
        cut = normals.has_pole(integrand) if moment else poles[sound]
        floors = FLOOR * centre * normals.near * cut[:, None]
        poles[sound] = ((floors > 0) & (ndtr((floors - centre) / normals.sd) > LEFT_OUT)).any(1)
        name = next((name for name, own in zip(random, positive, strict=True) if own), None)
        if (cut & ~poles[sound]).any():
            text = f"a moment of `predictive` leaves out the posterior of `{name}` below a fifth of its estimate"
            scope.context.warnings[f"{text} (under 0.1%), where it would diverge"] = None
        if len(own := np.flatnonzero(~poles[sound])):
            kept = Normals((centre - floors)[own], normals.cov[own], normals.positive)
            data[sound[own]], errors[sound[own]] = kept.average(
                lambda at, rows: integrand(at + floors[own[rows]], own[rows]), log=log
            )
        cause = f"this moment does not exist, since the posterior of `{name}` reaches 0"
        fault = SpecError(cause, hint="Ask for a `quantile` of the predictive distribution.")
        result = Array(data.reshape(plain.data.shape), axes, plain.dims).inheriting(plain)
        return judged(result.flagged(poles.reshape(sizes(axes)), lambda _: fault, tolerated=True), errors, scope)


class WiderNormal(Predictive):
    """A Normal of known spread about a Normal mean is Normal, with the sum of the two covariances."""

    def exact(self, scope: Scope, jointly: bool) -> Parametric:
        model, expectations = self.model, scope.solved("`predictive`")
        mean, own = (self.at_estimate(name, scope) for name in ("mean", "cov"))
        location = model.arguments.get("mean") or (dot if model.rank else multiply)(own, model.arguments["information"])
        if not (model.rank or jointly):
            return Parametric(Normal, 0, {"mean": mean, "sd": sqrt(add(own, expectations.variance(location)))})
        location = add(location, compute(np.zeros_like, mean))
        return Parametric(
            Normal, 1, {"mean": mean, "cov": add(as_matrix(own), expectations.covariance_matrix(location))}
        )

    def attribute(self, name: str, scope: Scope) -> Value:
        return self.exact(scope, jointly=False).attribute(name, scope)

    def quantile(self, level: Array, scope: Scope) -> Value:
        return self.exact(scope, jointly=False).quantile(level, scope)

    def logp(self, value: Value, scope: Scope) -> Value:
        """The components of one outcome share the unknowns, and so are correlated."""
        if dims_of(value) and not self.model.rank and (len(dims_of(value)) == 2 or not self.dims):
            zeros = Array(np.zeros([dim.size for dim in dims_of(value)]), (), dims_of(value))
            wide = {name: in_a_row(add(zeros, each)) for name, each in self.model.arguments.items()}
            return WiderNormal(replace(self.model, arguments=wide)).logp(in_a_row(value), scope)
        return self.exact(scope, jointly=len(self.dims) == 1).logp(value, scope)


def in_a_row(value: Value) -> Value:
    """A matrix's rows, one after the other."""
    if len(dims := dims_of(value)) < 2:
        return value
    axis = Axis(dims[0].size * dims[1].size)
    row, column = (Array(each, (axis,)) for each in np.divmod(axis.positions.data, dims[1].size))
    return collect(pick(pick(value, row), column), axis=axis, labels=Labels(axis.size))


def diagonal(matrix: Array) -> Array:
    data = np.diagonal(matrix.data, axis1=-2, axis2=-1)
    return Array(data, matrix.axes, matrix.dims[:1]).inheriting(matrix)


def as_matrix(spread: Array) -> Array:
    if len(spread.dims) == 2:
        return spread
    return Array(spread.data[..., None] * np.eye(spread.shape[0]), spread.axes, spread.dims * 2).inheriting(spread)
