"""`solved(e)`: which statements must be solved before which, and the value of e at their solution.

Statements that share an unknown outside any `solved` are one problem. Each stage holds the problems of those before
it, so the last is the whole spec.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from maxentdsl.errors import SpecError
from maxentdsl.records import record
from maxentdsl.semantics.evaluate.evaluator import Entity, evaluate
from maxentdsl.semantics.evaluate.names import Names
from maxentdsl.semantics.evaluate.scope import Context, Scope
from maxentdsl.semantics.values.graph import Lazy, NeedsSolution, Value, operation
from maxentdsl.semantics.values.text_keys import listing
from maxentdsl.syntax import tree

BRACKETS = ("E", "P", "Var", "Cov", "Total")
OF_A_VARIABLE = ("weight", "pdf", "ratio", "kl", "entropy", "ess", "quantile", "mode", "draws")


@dataclass(eq=False)
class Uses(Names):
    """The names of a statement outside its `solved` calls, each with whether its distribution is asked about."""

    calls: list[tuple[tree.Expr, list[str]]] = field(default_factory=list)
    found: list[tuple[tree.Expr, str, bool]] = field(default_factory=list)  # a name, or it with its index
    asking: frozenset[str] = frozenset()  # the definitions that ask about distributions
    inside: bool = False
    asks: bool = False

    def expression(self, node: tree.Expr, local: list[str]) -> Iterator[str]:
        head = node.target if isinstance(node, tree.Index) else node.function if isinstance(node, tree.Call) else node
        name = head.name if isinstance(head, tree.Name) and head.name not in local else ""
        builtin = name not in self.declared or self.declared[name].span.start > node.span.start
        if builtin and name == "solved" and isinstance(node, tree.Call) and len(node.arguments) == 1:
            self.calls.append((node.arguments[0], local))
            return
        if not builtin and (
            head is node or (isinstance(node, tree.Index) and getattr(self.declared[name], "indices", False))
        ):
            self.found.append((node, name, self.inside))
            yield from self.within((), node.indices if isinstance(node, tree.Index) else (), local)
            return
        outer, rest = self.inside, tuple[tree.Expr, ...]()
        self.inside |= name in self.asking or (builtin and name in BRACKETS + OF_A_VARIABLE)
        self.asks |= self.inside
        if builtin and name in OF_A_VARIABLE and isinstance(node, tree.Call):
            node, rest = replace(node, arguments=node.arguments[:1]), node.arguments[1:]
        yield from super().expression(node, local)
        self.inside = outer
        yield from self.within((), rest, local)


@record
class Needs:
    """The unknowns that something involves, and for each of its `solved`s those that must be solved first."""

    unknowns: frozenset[str] = frozenset()
    solved: frozenset[tuple[tree.Expr, frozenset[str]]] = frozenset()

    def __or__(self, other: Needs) -> Needs:
        return Needs(self.unknowns | other.unknowns, self.solved | other.solved)


class Stages:
    def __init__(self, names: Names) -> None:
        self.names, self.needs, self.asking = names, dict[str, Needs](), set[str]()
        self.latest: Context | None = None  # of the last stage that was solved, while the spec is being read
        self.solutions: list[Any] = []  # whatever the caller keeps of each
        self.levels = [0] * len(names.statements)
        if "solved" in names.used:
            self.levels = self.ordered([self.of_statement(statement) for statement in names.statements])

    def uses(self) -> Uses:
        names = self.names
        return Uses(names.builtins, names.statements, names.declared, names.constraints, asking=frozenset(self.asking))

    def of_statement(self, statement: tree.Statement) -> Needs:
        list((uses := self.uses()).statement(statement))
        own = statement.name.name if isinstance(statement, tree.Random | tree.Prior) else None
        needs = self.of_uses(uses, own)
        if own:
            self.needs[own] = Needs(frozenset([own]))
            return needs | self.needs[own]
        if isinstance(statement, tree.Declaration):
            self.needs[statement.name.name] = needs
            self.asking |= {statement.name.name} if uses.asks else set()
        return needs

    def of_uses(self, uses: Uses, own: str | None, skipped: Sequence[tree.Expr] = ()) -> Needs:
        needs = Needs()
        for node, name, _ in uses.found:
            needs |= Needs() if node in skipped else self.needs[name]
        for expression, local in uses.calls:
            inner, outcomes = self.inside(expression, local, own)
            within = self.of_uses(inner, own, list(outcomes))
            needs |= Needs(frozenset(outcomes.values()), within.solved | {(expression, within.unknowns)})
        return needs

    def inside(self, expression: tree.Expr, local: list[str], own: str | None) -> tuple[Uses, dict[tree.Expr, str]]:
        """Its names, and the `random` variables that stand in it for their outcomes, as s does in `solved(m(s).p)`."""
        list((uses := self.uses()).expression(expression, local))
        drawn = [each for each in uses.found if isinstance(self.names.declared[each[1]], tree.Random)]
        outcomes = {node: name for node, name, asked in drawn if name == own or not asked}
        others = [name for node, name, _ in uses.found if node not in outcomes and name in self.names.with_unknowns]
        return uses, outcomes if others else {}

    def ordered(self, needs: list[Needs]) -> list[int]:
        """The stage at which each statement is read. Whatever no `solved` waits for is left to the last."""
        statements, problem = self.names.statements, dict[str, frozenset[str]]()
        fitting = [each for s, each in zip(statements, needs, strict=True) if not isinstance(s, NAMING)]
        for each in fitting:
            joined = each.unknowns.union(*(problem.get(name, ()) for name in each.unknowns))
            problem |= dict.fromkeys(joined, joined)
        levels: dict[frozenset[str], int] = {}

        def after(each: Needs, path: tuple[frozenset[str], ...]) -> int:
            found = 0
            for expression, unknowns in each.solved:
                for own in {problem[name] for name in unknowns}:
                    if own in path:
                        names = listing([f"`{name}`" for name in sorted(own.union(*path[path.index(own) :]))])
                        hint = "`solved` may be used only for unknowns that no statement ties to those inside it."
                        raise SpecError(
                            f"`solved` goes in a circle: {names} would have to be solved first", expression.span, hint
                        )
                    if own not in levels:
                        levels[own] = max(after(other, (*path, own)) for other in fitting if other.unknowns & own)
                    found = max(found, levels[own] + 1)
            return found

        early = [
            0
            if isinstance(s, ON_DEMAND)
            else after(each, () if isinstance(s, NAMING) else tuple({problem[n] for n in each.unknowns}))
            for s, each in zip(statements, needs, strict=True)
        ]
        last = max(early, default=0)
        stages = [max((levels.get(problem[name], last) for name in each.unknowns), default=None) for each in needs]
        return [
            0
            if isinstance(s, ON_DEMAND)
            else max(level, (0 if isinstance(s, NAMING | tree.Approximate) else last) if stage is None else stage)
            for s, level, stage in zip(statements, early, stages, strict=True)
        ]

    def solved(self, expression: tree.Expr, scope: Scope) -> Value:
        context = scope.context if scope.context.fitted else self.latest
        local = [name for name in scope.local_names() if name in expression.span.text]
        statement = self.names.statements[scope.position] if scope.position < len(self.levels) else None
        uses, outcomes = self.inside(
            expression, local, statement.name.name if isinstance(statement, tree.Prior) else None
        )
        values = {name: scope.lookup(name) for name in local}
        for node, name in outcomes.items():
            if len({each.span.text for each, own in outcomes.items() if own == name}) > 1:
                raise SpecError(f"`solved` can take the outcome of only one member of `{name}`", node.span)
            values[name] = evaluate(node, scope)
        if context is None:
            if any(name in self.names.with_unknowns for _, name, _ in uses.found):
                raise NeedsSolution("`solved` waits for the solution")
            context = scope.context
        indexed = {name for node, name in outcomes.items() if isinstance(node, tree.Index)}
        where = Scope(context, scope.position, context.fitted)
        if any(isinstance(value, Lazy) and value.expected for value in values.values()):
            raise SpecError(
                "an expectation cannot be passed into `solved`", hint="Write `solved` around the expectation."
            )
        return at_solution(*values.values(), names=tuple(values), indexed=indexed, expression=expression, scope=where)


ON_DEMAND = tree.Definition | tree.Report | tree.Maximise
NAMING = tree.Param | tree.Data | tree.Design | ON_DEMAND


@record
class Outcome(Entity):
    """Stands for a family, of which one member has taken a value."""

    value: Value
    noun = "a family"

    def index(self, node: tree.Index, scope: Scope) -> Value:
        return self.value


@operation()
def at_solution(*values: Value, names: Sequence[str], indexed: set[str], expression: tree.Expr, scope: Scope) -> Value:
    local: Mapping[str, Value] = {n: Outcome(v) if n in indexed else v for n, v in zip(names, values, strict=True)}
    scope.context.steps = 0
    value = evaluate(expression, scope.within({}, local))
    return scope.solved("`solved`").mean(value) if isinstance(value, Lazy) else value
