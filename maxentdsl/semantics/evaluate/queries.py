"""The built-ins that ask about distributions: `E`, `P`, `Var`, `Cov`, `prior`, `entropy` and the like."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from maxentdsl.errors import SpecError
from maxentdsl.records import record
from maxentdsl.semantics.evaluate.evaluator import Entity, evaluate, known_number
from maxentdsl.semantics.evaluate.handles import members_of, variables_named
from maxentdsl.semantics.evaluate.models.model import Model
from maxentdsl.semantics.evaluate.models.parametric import Parametric
from maxentdsl.semantics.evaluate.models.predictive import Predictive
from maxentdsl.semantics.evaluate.models.predictive_softmax import PredictiveSoftmax
from maxentdsl.semantics.evaluate.models.softmax import Softmax
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.evaluate.spreads import FIX_MEAN, information_of, summarised, variance_of
from maxentdsl.semantics.posterior import summaries
from maxentdsl.semantics.posterior.beliefs import Fitted
from maxentdsl.semantics.posterior.rows import density_at
from maxentdsl.semantics.posterior.tracing import underived
from maxentdsl.semantics.tuples.splitting import narrowed
from maxentdsl.semantics.values.array import Array, Axis, Labels, number, vector
from maxentdsl.semantics.values.graph import (
    Lazy,
    NeedsSolution,
    Value,
    describe,
    dims_of,
    is_open,
    operation,
    postponed,
    specimen,
)
from maxentdsl.semantics.values.pointwise import add, choose, compute, divide, multiply, operand, subtract, truth
from maxentdsl.semantics.values.trace import plain
from maxentdsl.semantics.values.vectors import outer
from maxentdsl.semantics.variables.linearity import is_linear
from maxentdsl.semantics.variables.partitioned import require_whole
from maxentdsl.semantics.variables.unknowns import Unknown, conditional, expect, ratio_of
from maxentdsl.syntax import tree


@operation()
def condition_of(value: Value) -> Array:
    return truth(value)


@record
class Moment(Entity):
    """`E`, `P`, `Var` or `Cov`."""

    name: str

    @property
    def noun(self) -> str:
        return f"`{self.name}` with no brackets"

    def call(self, node: tree.Call, scope: Scope) -> Value:
        raise SpecError(f"`{self.name}` takes square brackets", hint=f"Write `{self.name}[...]`.")

    def index(self, node: tree.Index, scope: Scope) -> Value:
        if len(node.indices) != 1:
            raise SpecError(
                f"`{self.name}[...]` takes one expression", hint=f"For a vector write `{self.name}[[a, b]]`."
            )
        value, estimated = argument(node.indices[0], scope)
        if estimated:
            warn_of_estimate(self.name, node.indices[0], scope)
        given = condition(evaluate(node.given, scope)) if node.given else None
        if given and dims_of(given):
            raise SpecError(f"one condition is needed after `|`, and this is {describe(given)}")
        if not isinstance(value, Lazy) or not isinstance(value.specimen, Array):
            operand(specimen(value))
        return self.moment(value, given, scope)

    def moment(self, value: Value, given: Value | None, scope: Scope) -> Value:
        if self.name in ("E", "P"):
            return mean(condition(value) if self.name == "P" else value, given, scope)
        if scope.beliefs is None and self.name == "Var" and given is None and not is_open(value):
            return variance_of(value, priors=scope.context.priors)
        expectations = scope.solved(f"`{self.name}`" + " with a condition" * bool(given), FIX_MEAN)
        if given is None:
            return (
                postponed(expectations.variance, value) if self.name == "Var" else expectations.covariance_matrix(value)
            )
        centred = subtract(value, mean(value, given, scope))
        return mean((multiply if self.name == "Var" else outer)(centred, centred), given, scope)


def argument(node: tree.Expr, scope: Scope) -> tuple[Value, bool]:
    """Its value, and whether that is a constant which comes from a fitted model's attribute."""
    before = scope.context.attributes
    value = narrowed(evaluate(node, scope))
    return value, isinstance(value, Array) and scope.context.attributes > before


def warn_of_estimate(function: str, node: tree.Expr, scope: Scope) -> None:
    cause = f"line {node.span.line}: `{function}` is idle, since a model's attribute is a constant at the estimate"
    hint = "`predictive(model)` carries the unknowns' uncertainty, as does a formula in the unknowns themselves"
    scope.context.warnings[f"{cause}. {hint}"] = None


def condition(value: Value) -> Value:
    known = specimen(value)
    return value if isinstance(known, Array) and known.data.dtype == bool else condition_of(value)


def mean(value: Value, given: Value | None, scope: Scope) -> Value:
    plain = expect if scope.beliefs is None else scope.solved("`E`").estimate
    if isinstance(value, Lazy) and value.expected:
        if given is None and not value.random:  # such as `logp` of a model that is taken at the unknowns' means
            return value
        if given is None and is_linear(value):
            return value.rebuilt(
                [mean(each, None, scope) if isinstance(each, Lazy) else each for each in value.arguments]
            )
        plain = expect
    if given is None:
        return plain(value)
    top, bottom = plain(choose(given, value, number(0))), plain(given)
    if isinstance(bottom, Array) and (bottom.data == 0).any():
        scope.context.warnings["a condition after `|` has probability 0, so what is conditioned on it is nan"] = None
    return conditional(top, bottom) if isinstance(bottom, Lazy) and bottom.expected else divide(top, bottom)


def under_prior(scope: Scope, expression: tree.Expr) -> Value:
    value = evaluate(expression, replace(scope, beliefs=scope.context.priors))
    if isinstance(value, Lazy) and value.random:
        raise SpecError("`prior(...)` needs an expectation, and this is random", hint="Write `prior(E[...])`.")
    return value


def summary(name: str, function: summaries.Summary) -> Callable[[Scope, tree.Expr], Value]:
    def of(scope: Scope, unknown: tree.Expr) -> Value:
        family, sets, which = variables_named(evaluate(unknown, scope), name)
        if scope.beliefs is None and name != "ess":
            return information_of(which, word=name, family=family, sets=sets, priors=scope.context.priors)
        values = summarised(function, family, sets, scope.solved(f"`{name}`").beliefs, scope.context.priors)
        return replace(which, data=np.asarray(values[which.data]))

    return of


def density(scope: Scope, name: str, unknown: tree.Expr, at: tree.Expr | None) -> Value:
    variable = narrowed(evaluate(unknown, scope))
    family, member = members_of(variable, name)
    if member is None or not isinstance(variable, Lazy):
        raise SpecError(f"`{name}` needs one variable, and this is {describe(variable)}")
    if at is None and scope.beliefs is None:
        return ratio_of(variable)
    return density_of(scope, name, family, member, variable if at is None else evaluate(at, scope))


def density_of(scope: Scope, name: str, family: Unknown, member: Array, point: Value) -> Value:
    beliefs, priors = scope.solved(f"`{name}`").beliefs, scope.context.priors if name == "ratio" else None
    return density_at(member, point, family=family, beliefs=beliefs, priors=priors)


def pdf(scope: Scope, unknown: tree.Expr, at: tree.Expr) -> Value:
    return density(scope, "pdf", unknown, at)


def ratio(scope: Scope, unknown: tree.Expr, at: tree.Expr | None = None) -> Value:
    return density(scope, "ratio", unknown, at)


def with_error(scope: Scope, name: str, expression: tree.Expr, cluster: tree.Expr | None) -> tuple[Array, Array, float]:
    """An estimate, its standard error and the degrees of freedom. A random expression stands for its mean."""
    value, clusters = evaluate(expression, scope), evaluate(cluster, scope) if cluster else None
    require_whole(value, f"`{name}`")
    if scope.beliefs is None or (sampling := scope.context.sampling) is None:
        raise NeedsSolution(f"`{name}` depends on the solution, so only a report can use it")
    estimate = scope.solved(f"`{name}`").mean(value)
    return estimate, *sampling.error(estimate, expression.span, clusters)


def se(scope: Scope, expression: tree.Expr, cluster: tree.Expr | None = None) -> Value:
    return with_error(scope, "se", expression, cluster)[1]


def ci(scope: Scope, expression: tree.Expr, level: tree.Expr | None = None, cluster: tree.Expr | None = None) -> Value:
    """The two ends; for a vector, a row of them for each component."""
    from scipy.special import stdtrit

    share = known_number(level, scope, "the level of `ci`") if level else number(0.95)
    if not ((share.data > 0) & (share.data < 1)).all():
        raise SpecError("the level of `ci` must be between 0 and 1", hint="For 95%, write 0.95.")
    estimate, error, freedom = with_error(scope, "ci", expression, cluster)
    reach = multiply(error, compute(lambda each: stdtrit(max(freedom, 1), (1 + each) / 2), share))
    ends = Axis(2)
    both = operand(add(estimate, multiply(reach, Array(np.array([-1.0, 1.0]), (ends,)))))
    others, labels = (
        tuple(axis for axis in both.axes if axis is not ends),
        Labels(2, lambda: vector(["lower", "upper"])),
    )
    both = both.on((*others, ends))
    return plain(both).arranged(lambda data: np.moveaxis(data, len(others), -1), others, (*both.dims, labels))


def solved(scope: Scope, expression: tree.Expr) -> Value:
    stages = scope.context.stages
    return stages.solved(expression, scope) if stages else evaluate(expression, scope)


def multiplier(scope: Scope, constraint: tree.Expr) -> Value:
    if not isinstance(constraint, tree.Name | tree.Text):
        raise SpecError("`multiplier` takes the name of a constraint")
    name = constraint.name if isinstance(constraint, tree.Name) else constraint.value
    if scope.context.fitted is None:
        raise NeedsSolution("`multiplier` depends on the solution, so only a report can use it")
    if name not in scope.context.multipliers:
        raise SpecError(f"`{name}` bounds a ratio, so it has no multiplier")
    return underived(scope.context.multipliers[name], scope.context.fitted)


def evidence(scope: Scope) -> Value:
    if not isinstance(beliefs := scope.solved("`evidence`").beliefs, Fitted):
        raise SpecError("`evidence` is already an average over the priors, so it cannot stand in `prior(...)`")
    return number(beliefs.evidence())


def model_of(node: tree.Expr, function: str, scope: Scope) -> Model:
    if not isinstance(model := evaluate(node, scope), Model):
        raise SpecError(f"`{function}` needs a model, and this is {describe(model)}", node.span)
    return model


def logp(scope: Scope, model: tree.Expr, y: tree.Expr) -> Value:
    return model_of(model, "logp", scope).logp(evaluate(y, scope), scope)


def predictive(scope: Scope, model: tree.Expr) -> Value:
    found = model_of(model, "predictive", scope)
    scope.solved("`predictive`")
    if isinstance(found, Parametric):
        return Predictive.of(found)
    return PredictiveSoftmax(found.node, found.scope, found.domain) if type(found) is Softmax else found.predictive()
