"""A distribution as weights that add up to a total: `Total` and `weight`."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Ints
from maxentdsl.errors import SpecError
from maxentdsl.records import record
from maxentdsl.semantics.evaluate import queries
from maxentdsl.semantics.evaluate.evaluator import evaluate
from maxentdsl.semantics.evaluate.handles import Handle, members_of
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.layout.joints import Joint
from maxentdsl.semantics.posterior import tracing
from maxentdsl.semantics.posterior.beliefs import Beliefs
from maxentdsl.semantics.posterior.rows import is_outcome
from maxentdsl.semantics.values.array import Array, Axis, number, take
from maxentdsl.semantics.values.frames import stacked
from maxentdsl.semantics.values.graph import Lazy, Value, lift
from maxentdsl.semantics.values.pointwise import choose, divide, exp, multiply, operand
from maxentdsl.semantics.values.text_keys import listing
from maxentdsl.semantics.values.trace import changing_as
from maxentdsl.semantics.variables.linearity import meeting
from maxentdsl.semantics.variables.reductions import total
from maxentdsl.semantics.variables.unknowns import Finite, Unknown, Variable, ratio_of, unknowns_in
from maxentdsl.syntax import tree

LARGEST_LOG = 600  # of a total of weights


def prior_total(variable: Variable, priors: Beliefs) -> Array:
    """The sum of the prior's weights, or the number of outcomes if no float holds it."""
    law, domain = priors.law(variable), variable.unknown.domain
    assert isinstance(domain, Finite)
    if abs(log_total := float(law.state["log_prior_total"])) >= LARGEST_LOG:
        return number(domain.length[variable.member])
    found = number(
        math.exp(log_total) if law.joint.priors or variable.unknown.multiplicities else domain.length[variable.member]
    )

    def summed() -> Array:
        joint = Joint((variable,))
        return operand(tracing.over_outcomes(total, exp(tracing.log_weights(joint)), joint.points.axis))

    return changing_as(found, summed) if priors.traced and not law.joint.partitions else found


def prior_totals(unknown: Unknown, member: Array, priors: Beliefs) -> Array:
    if not isinstance(unknown.domain, Finite):
        raise SpecError(f"`{unknown.name}` has no weights, since it has no finite domain such as a table")
    members, which = np.unique(member.data, return_inverse=True)
    axis = Axis(max(len(members), 1))
    sums = stacked([prior_total(Variable(unknown, each), priors) for each in members.tolist() or [0]], axis)
    return take(sums, {axis: Array(which.reshape(member.data.shape), member.axes)})


def total_of(unknown: Unknown, member: Array, priors: Beliefs) -> Array:
    """N, for some members."""
    return take(unknown.total, {unknown.axis: member}) if unknown.total else prior_totals(unknown, member, priors)


in_total = replace(multiply, path=f"{__name__}:in_total")  # a product that says where it comes from


@record
class Total(queries.Moment):
    """`Total[e | c]` is the total over the rows where c holds."""

    def moment(self, value: Value, given: Value | None, scope: Scope) -> Value:
        value = choose(given, value, number(0)) if given else value
        unknown, member = self.counted(value, scope)
        return in_total(total_of(unknown, member, scope.context.priors), queries.mean(value, None, scope))

    @staticmethod
    def counted(value: Value, scope: Scope) -> tuple[Unknown, Array]:
        """The one variable whose weights the expression adds up. For a constant it is the spec's only one."""
        declared = [each.unknown for _, each in scope.context.declared.values() if isinstance(each, Handle)]
        found = [each for each in (unknowns_in(value) if isinstance(value, Lazy) else declared) if each.kind.tabulated]
        hint = "Take a `Total` of each variable by itself, as in `Total[a.y] - Total[b.y]`."
        if len(found) != 1 or (not isinstance(value, Lazy) and found[0].keys):
            names = f"this has {listing([f'`{each.name}`' for each in found])}" if found else "this has none"
            raise SpecError(f"`Total` needs one `random` variable, and {names}", hint=hint if found else None)
        (unknown,) = found
        if not unknown.keys or not isinstance(value, Lazy):
            return unknown, Array(np.asarray(0))
        members: Ints = meeting(value) - unknown.first
        own = (members >= 0) & (members < unknown.axis.size)
        if (own.sum(1) > 1).any():
            raise SpecError(f"`Total` needs one member of `{unknown.name}`, and this has several", hint=hint)
        return unknown, Array((members * own).sum(1).reshape([axis.size for axis in value.axes]), value.axes)


def weight(scope: Scope, unknown: tree.Expr, at: tree.Expr | None = None) -> Value:
    variable, priors = evaluate(unknown, scope), scope.context.priors
    family, member = members_of(variable, "weight")
    if member is None or not isinstance(variable, Lazy):
        raise SpecError(f"`weight` needs one variable, and this is the whole family `{family.name}`")
    whole = total_of(family, member, priors)
    if at is None and scope.beliefs is None:
        scale = divide(whole, prior_totals(family, member, priors)) if family.total else number(1)
        return ratio_of(variable, multiply(scale, prior_weight(family, member)))
    point = variable if at is None else evaluate(at, scope)
    value = multiply(whole, queries.density_of(scope, "weight", family, member, point))
    return value if at is None else choose(is_outcome(member, point, family=family), value, number(0))


def prior_weight(unknown: Unknown, member: Array) -> Value:
    """Of the members' outcomes, as a graph."""
    weights: Value = number(1)
    for density in unknown.densities:
        position = np.full(unknown.axis.size, -1)
        position[density.members] = np.arange(len(density.members))
        at = replace(member, data=np.asarray(position[member.data]))
        own = exp(lift(density.log, {density.axis: replace(at, data=np.asarray(np.maximum(at.data, 0)))}))
        weights = own if (at.data >= 0).all() else choose(replace(at, data=at.data >= 0), own, weights)
    return weights
