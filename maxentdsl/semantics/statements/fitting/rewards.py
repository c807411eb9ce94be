"""The `reward` statement."""

from __future__ import annotations

from maxentdsl.errors import Span, SpecError
from maxentdsl.problem.costs.protocol import Reward
from maxentdsl.problem.terms import Origin
from maxentdsl.records import record
from maxentdsl.semantics.affine.linearise import Lineariser, Place
from maxentdsl.semantics.evaluate.evaluator import evaluate
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.layout.assembly import Draft
from maxentdsl.semantics.statements.fitting.convexity import explained
from maxentdsl.semantics.statements.fitting.curves import Bender
from maxentdsl.semantics.values.graph import Lazy, Value, describe, dims_of
from maxentdsl.semantics.values.loops import Loop
from maxentdsl.syntax import tree


@record
class Rewarded:
    span: Span
    value: Value

    def lowered(self, linearise: Lineariser, resolution: int) -> Draft:
        return lower_reward(self.value, Origin(f"the `reward` on line {self.span.line}"), self.span, linearise)


def reward_of(statement: tree.Reward, scope: Scope) -> Rewarded:
    value = evaluate(statement.value, scope)
    if not isinstance(value, Lazy):
        raise SpecError("this reward has no expectation in it, so it changes nothing")
    return Rewarded(statement.span, value)


def lower_reward(value: Value, origin: Origin, span: Span, linearise: Lineariser, loop: Loop | None = None) -> Draft:
    if dims_of(value):
        raise SpecError(f"a reward must be a number, and this is {describe(value)}")
    with explained(value):
        affine = linearise(value, Place.CONSTRAINT)
    rows = affine.at(affine.ids.on(loop.axes if loop else ()).checked())
    if not rows.finite.all():
        raise SpecError("this is not a finite number")
    return Draft(origin, span, Bender(linearise, origin.name, span).whole(rows), lambda _: Reward())
