"""From a spec's statements to a problem: declare in order, evaluate what is fitted, then lower it.

Shapes, joints and a GP's inputs are known only after the last statement, so nothing is lowered before then.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import field, replace
from typing import Any

from maxentdsl.errors import DataError, Span, SpecError, did_you_mean, located
from maxentdsl.problem.costs.penalties import PENALTIES, Exponential
from maxentdsl.records import record
from maxentdsl.semantics.affine.linearise import KindChanged, Lineariser
from maxentdsl.semantics.evaluate.builtins import BUILTINS
from maxentdsl.semantics.evaluate.evaluator import evaluate, iterate, known_number
from maxentdsl.semantics.evaluate.functions import Defined, Reported, python_function
from maxentdsl.semantics.evaluate.handles import Handle
from maxentdsl.semantics.evaluate.models import Parametric
from maxentdsl.semantics.evaluate.names import Names, constraint_name
from maxentdsl.semantics.evaluate.scope import Context, Scope
from maxentdsl.semantics.evaluate.softmax import Softmax
from maxentdsl.semantics.layout.assembly import Assembly, Draft, assemble
from maxentdsl.semantics.statements.constraints import Lowered, Relation, lower_constraint
from maxentdsl.semantics.statements.declarations import declare_prior, declare_random
from maxentdsl.semantics.statements.observations import Observation, lower_observation, lower_reward
from maxentdsl.semantics.values.array import Array, number, text
from maxentdsl.semantics.values.frames import Frame, Source
from maxentdsl.semantics.values.graph import Lazy, NeedsSolution, Value, describe, known_array, undistributed
from maxentdsl.semantics.values.outline import Outline, Outlined
from maxentdsl.semantics.values.ragged import Ragged
from maxentdsl.semantics.variables.partitioned import Partitioned, partitions_of
from maxentdsl.semantics.variables.unknowns import Kind, Unknown
from maxentdsl.syntax import parse_expression, spec_source, tree
from maxentdsl.tables import Table


@record
class Inputs:
    """What the caller adds to a spec. `table` opens the table of a `data` name, given the path that the spec wrote."""

    table: Callable[[str, str | None], Table]
    supplied: Sequence[str] = ()  # the `data` names that the caller overrides
    params: Mapping[str, Array] = field(default_factory=dict)
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)


@record
class Rewarded:
    span: Span
    value: Value


Fitting = Relation | Observation | Rewarded


@record
class Spec:
    """A spec whose statements have been evaluated."""

    statements: Sequence[tree.Statement]
    names: Names
    context: Context
    sources: Mapping[str, Source]  # by `data` name
    unknowns: Sequence[Unknown]
    fitting: Sequence[Fitting]

    def declared(self, kind: type[Any]) -> dict[str, Any]:
        return {name: value for name, (_, value) in self.context.declared.items() if isinstance(value, kind)}

    def definitions(self, kind: str) -> dict[str, Defined]:
        return {name: value for name, value in self.declared(Defined).items() if value.definition.kind == kind}


@record
class Compiled:
    spec: Spec
    resolution: int
    assembly: Assembly
    constraints: Sequence[Lowered]

    @property
    def in_parts(self) -> bool:
        """Whether some distribution is on the rows of a partitioned table."""
        return any(map(partitions_of, self.assembly.layout.joints))

    @property
    def warnings(self) -> list[str]:
        found = [text for source in self.spec.sources.values() for text in source.warnings]
        return [*found, *self.spec.context.warnings, *(text for each in self.constraints for text in each.warnings)]


@contextmanager
def statement_at(span: Span | None) -> Iterator[None]:
    try:
        with located(span):
            yield
    except RecursionError:
        raise SpecError("this is nested too deeply, once its features are written out", span) from None
    except MemoryError:
        raise SpecError("this needs more memory than there is", span) from None


def setting(name: str, written: str) -> Array:
    """A param as a command line gives it: a constant expression, or else the text itself."""
    try:
        value = evaluate(parse_expression(spec_source(f"--set {name}", written)), Context(BUILTINS).scope(0))
    except SpecError:
        if written.startswith(("[", '"')):
            raise
        return text(written)
    return value.checked() if isinstance(value, Array) else text(written)


def read(statements: Sequence[tree.Statement], inputs: Inputs) -> Spec:
    builtins = BUILTINS | {name: python_function(name, function) for name, function in inputs.functions.items()}
    names, context = Names(builtins, statements), Context(builtins)
    names.check()
    for kind, word, given in ((tree.Param, "param", inputs.params), (tree.Data, "data", inputs.supplied)):
        known = [each.name.name for each in statements if isinstance(each, kind)]
        for name in (name for name in given if name not in known):
            hint = did_you_mean(name, known) or (f"It has {', '.join(known)}." if known else None)
            raise SpecError(f"the spec has no `{word} {name}`", hint=hint)
    sources: dict[str, Source] = {}
    unknowns: list[Unknown] = []
    for position, statement in enumerate(statements):
        with statement_at(statement.span):
            declare(statement, context.scope(position), inputs, sources, unknowns)
    spec = Spec(statements, names, context, sources, unknowns, [])
    return replace(spec, fitting=evaluate_until_shaped(spec))


def declare(
    statement: tree.Statement, scope: Scope, inputs: Inputs, sources: dict[str, Source], unknowns: list[Unknown]
) -> None:
    value: Value
    if isinstance(statement, tree.Random):
        return declare_random(statement, scope, unknowns)
    if isinstance(statement, tree.Prior):
        return declare_prior(statement, scope, unknowns)
    if isinstance(statement, tree.Param):
        value = inputs.params.get(statement.name.name) or evaluate(statement.value, scope)
        if isinstance(value, Lazy | Array):
            known_array(value, "a `param`").computed()
    elif isinstance(statement, tree.Data):
        value = table_of(statement, scope, inputs, sources)
    elif isinstance(statement, tree.Definition):
        value = Defined(statement, scope.position)
    elif isinstance(statement, tree.Report):
        value = Reported(statement, scope.position)
    else:
        return None
    scope.context.declared[statement.name.name] = (scope.position, value)
    return None


def table_of(statement: tree.Data, scope: Scope, inputs: Inputs, sources: dict[str, Source]) -> Frame | Partitioned:
    name, path = statement.name.name, None
    if name not in inputs.supplied:
        if statement.value is None:
            raise DataError(
                f"the table `{name}` must be supplied", hint=f"Pass `--data {name}=FILE`, or `data={{...}}` in Python."
            )
        value = evaluate(statement.value, scope)
        if isinstance(value, Partitioned) and value.is_table:
            _ = value.counts  # so that a fault in the `where` shows here
            return value
        if isinstance(value, Frame):
            for column in value.extra.values():
                column.computed()
            return value
        if not isinstance(value, Array) or value.levels is None or value.dims:
            raise SpecError(
                f"`data` needs a file's name or a list of rows, and this is {describe(value)}", statement.value.span
            )
        path = str(value.checked().scalars().item())
    with located(statement.value.span if statement.value and path else statement.span):
        table = inputs.table(name, path)
    if isinstance(table, Outline):
        sources[name] = Outlined(table)
        return Partitioned.of(sources[name])
    frame = Frame.of(table)
    assert frame.source is not None
    sources[name] = frame.source
    return frame


def evaluate_until_shaped(spec: Spec) -> list[Fitting]:
    """If a `dot` gives an unknown its length after a statement has taken it for a number, all start again."""
    context = spec.context
    while True:
        fitting, faults, context.reshaped = [], [], False
        for position, statement in enumerate(spec.statements):
            try:
                with statement_at(statement.span):
                    fitting += list(evaluate_fitting(statement, context.scope(position)))
            except (SpecError, DataError) as fault:
                faults.append(fault)
                if not any(unknown.domain is None for unknown in spec.unknowns):
                    break
        if not context.reshaped:
            if faults:
                raise faults[0]
            return fitting
        context.named.clear()


def evaluate_fitting(statement: tree.Statement, scope: Scope) -> Iterator[Fitting]:
    if isinstance(statement, tree.Report):  # as far as it goes without the solution, so that its faults show now
        with suppress(NeedsSolution):
            if isinstance(statement.value, tree.Comprehension) and iterate(statement.value.clauses, scope)[0].scattered:
                raise undistributed("a report for each row", "`--out FOLDER/` writes the rows with their weights.")
            Reported(statement, scope.position).read(scope)
    elif isinstance(statement, tree.Reward):
        value = evaluate(statement.value, scope)
        if not isinstance(value, Lazy):
            raise SpecError("this reward has no expectation in it, so it changes nothing")
        yield Rewarded(statement.span, value)
    elif isinstance(statement, tree.Constraint):
        yield relation_of(statement, scope)
    elif isinstance(statement, tree.Observe):
        loop, scope = iterate(statement.clauses, scope)
        loop.settled("an `observe`")
        value, model = evaluate(statement.value, scope), evaluate(statement.model, scope)
        if not isinstance(model, Parametric | Softmax) and not (
            isinstance(model, Handle) and model.unknown.kind is Kind.CONJUGATE
        ):
            raise SpecError(f"a model is needed after `~`, and this is {describe(model)}", statement.model.span)
        weight = known_number(statement.weight, scope, "a weight") if statement.weight else number(1)
        yield Observation(statement.span, loop, value.array() if isinstance(value, Ragged) else value, model, weight)


def relation_of(statement: tree.Constraint, scope: Scope) -> Relation:
    loop, scope = iterate(statement.clauses, scope)
    loop.settled("a constraint")
    nodes, operator = statement.relation.operands, statement.relation.operators[0]
    values = [evaluate(node, scope) for node in nodes]
    if not any(isinstance(value, Lazy) for value in values):
        raise SpecError(
            "this constraint has no unknown in it", statement.relation.span, "Constrain `E[...]` or `P[...]`."
        )
    subject = 1 if len(nodes) == 3 or not isinstance(values[0], Lazy) else 0
    before, after = values[0] if subject else None, values[-1] if subject < len(nodes) - 1 else None
    lower, upper = (
        (before or after,) * 2 if operator == "==" else (before, after) if operator == "<=" else (after, before)
    )
    softening = statement.softening
    penalty = PENALTIES[softening.kind.name] if softening else None
    if softening and penalty is Exponential and operator == "==":
        raise SpecError(
            "`soft exponential` is for inequalities", softening.span, "For an equality use `linear` or `quadratic`."
        )
    within = amount(statement.within, scope) if statement.within else None
    strength = amount(softening.strength, scope) if softening else None
    sign = -1.0 if subject and len(nodes) == 2 else 1.0
    name, wording = constraint_name(statement), nodes[subject].span.text
    return Relation(name, statement.span, loop, values[subject], wording, lower, upper, sign, within, penalty, strength)


def amount(node: tree.Expr, scope: Scope) -> Array:
    with located(node.span):
        return known_array(evaluate(node, scope), "the size of a softening")


def lower(spec: Spec, resolution: int = 0) -> Compiled:
    while True:
        with suppress(KindChanged):
            return lower_once(spec, resolution)


def lower_once(spec: Spec, resolution: int) -> Compiled:
    linearise, constraints = Lineariser(), []
    drafts: list[Draft] = []
    for each in spec.fitting:
        linearise.span, spec.context.steps = each.span, 0
        with statement_at(each.span):
            if isinstance(each, Relation):
                constraints.append(lower_constraint(each, linearise))
                drafts += [draft for draft, _, _ in constraints[-1].shares]
            elif isinstance(each, Observation):
                drafts.append(lower_observation(each, linearise, resolution))
            else:
                drafts.append(lower_reward(each.value, f"the `reward` on line {each.span.line}", each.span, linearise))
    ratio_limits = [limit for each in constraints for limit in each.ratio_limits]
    with statement_at(None):
        return Compiled(spec, resolution, assemble(spec.unknowns, linearise.atoms, drafts, ratio_limits), constraints)
