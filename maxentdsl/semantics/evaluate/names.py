"""Checks every name before anything is evaluated, so that a fault in an unused feature or a report shows at once."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields

from maxentdsl.errors import SpecError, did_you_mean
from maxentdsl.problem.costs.penalties import PENALTIES
from maxentdsl.syntax import tree


def constraint_name(statement: tree.Constraint) -> str:
    return statement.name.name if statement.name else f"line {statement.span.line}"


def expressions_in(value: object) -> Iterator[tree.Expr]:
    if isinstance(value, tree.Expr):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from expressions_in(item)


@dataclass(eq=False)
class Names:
    builtins: Collection[str]
    statements: Sequence[tree.Statement]
    declared: dict[str, tree.Statement] = field(default_factory=dict)
    constraints: dict[str, tree.Constraint] = field(default_factory=dict)
    with_unknowns: set[str] = field(default_factory=set)
    with_errors: set[str] = field(default_factory=set)  # the declarations that ask for a standard error
    used: set[str] = field(default_factory=set)

    def check(self) -> None:
        for statement in self.statements:
            used = set(self.statement(statement))
            self.used |= used
            if isinstance(statement, tree.Declaration) and self.has_errors(used):
                self.with_errors.add(statement.name.name)
            if isinstance(statement, tree.Constraint):
                self.declare_constraint(statement)
            elif isinstance(statement, tree.Maximise):
                self.check_tuning(statement)
            elif isinstance(statement, tree.Declaration):
                self.declare(statement, bool(used & self.with_unknowns))

    def has_errors(self, used: set[str]) -> bool:
        return bool(used & ({"se", "ci"} | self.with_errors))

    def declare(self, statement: tree.Declaration, uses_unknowns: bool) -> None:
        name = statement.name.name
        earlier = self.declared.setdefault(name, statement)
        if earlier is not statement and not (isinstance(statement, tree.Prior) and isinstance(earlier, tree.Random)):
            raise SpecError(f"`{name}` is already declared, on line {earlier.span.line}", statement.name.span)
        if uses_unknowns or isinstance(statement, tree.Random | tree.Prior):
            self.with_unknowns.add(name)
        elif isinstance(statement, tree.Definition) and statement.kind == "discriminant":
            raise SpecError(
                "a discriminant must involve unknowns", statement.name.span, "Without them it is a `feature`."
            )

    def declare_constraint(self, statement: tree.Constraint) -> None:
        name = constraint_name(statement)
        if (earlier := self.constraints.setdefault(name, statement)) is not statement:
            raise SpecError(
                f"there is already a constraint `{name}`, on line {earlier.span.line}",
                (statement.name or statement).span,
            )
        if statement.softening and (kind := statement.softening.kind).name not in PENALTIES:
            hint = did_you_mean(kind.name, PENALTIES) or f"The softenings are {', '.join(PENALTIES)}."
            raise SpecError(f"`{kind.name}` is not a softening", kind.span, hint)

    def check_tuning(self, statement: tree.Maximise) -> None:
        first = next(each for each in self.statements if isinstance(each, tree.Maximise))
        if first is not statement:
            cause = f"there is already a `maximise`, on line {first.span.line}"
            raise SpecError(cause, statement.span, "List all the params there, with commas between them.")
        for param in statement.params:
            if not isinstance(self.declared.get(param.name), tree.Param):
                raise SpecError(f"`maximise` chooses params, and `{param.name}` is not one", param.span)

    def statement(self, statement: tree.Statement) -> Iterator[str]:
        """The declared names that a statement uses."""
        local = [parameter.name for parameter in getattr(statement, "parameters", None) or ()]
        parts = [getattr(statement, each.name) for each in fields(statement) if each.name not in ("name", "parameters")]
        if isinstance(statement, tree.Constraint) and statement.softening:
            parts.append(statement.softening.strength)
        if isinstance(statement, tree.Approximate):
            parts = [*statement.arguments, *(value for _, value in statement.keywords)]
        if isinstance(statement, tree.Prior) and statement.distribution.span.text.startswith("Weights"):
            local.append(statement.name.name)  # its absence has a message of its own
        yield from self.within(getattr(statement, "clauses", ()), expressions_in(tuple(parts)), local)

    def within(self, clauses: Sequence[tree.For], body: Iterable[tree.Expr], local: list[str]) -> Iterator[str]:
        for clause in clauses:
            yield from self.expression(clause.collection, local)
            local = [*local, clause.variable.name]
            yield from self.within((), expressions_in(clause.where), local)
        for node in body:
            yield from self.expression(node, local)

    def expression(self, node: tree.Expr, local: list[str]) -> Iterator[str]:
        if isinstance(node, tree.Name):
            if node.name not in local:
                self.require(node, local)
                yield node.name
        elif isinstance(node, tree.Comprehension):
            yield from self.within(node.clauses, [node.element], local)
        elif isinstance(node, tree.Call) and self.is_multiplier(node, local):
            self.require_constraint(node.arguments[0])
        elif isinstance(node, tree.Call):
            yield from self.within((), [node.function, *node.arguments, *(value for _, value in node.keywords)], local)
        else:
            yield from self.within((), expressions_in(tuple(getattr(node, each.name) for each in fields(node))), local)

    def is_multiplier(self, call: tree.Call, local: list[str]) -> bool:
        name = "multiplier"
        return call.function.span.text == name and name not in (*local, *self.declared) and len(call.arguments) == 1

    def require_constraint(self, node: tree.Expr) -> None:
        name = node.value if isinstance(node, tree.Text) else node.span.text
        if name not in self.constraints:
            raise SpecError(
                f"no constraint `{name}` is declared above", node.span, did_you_mean(name, self.constraints)
            )

    def require(self, node: tree.Name, local: list[str]) -> None:
        name = node.name
        if name in self.declared or name in self.builtins:
            return
        hint = did_you_mean(name, [*local, *self.declared]) or did_you_mean(name, self.builtins)
        for later in self.statements:
            if isinstance(later, tree.Declaration) and later.name.name == name:
                own = later.span.start <= node.span.start < later.span.end
                hint = (
                    "A name cannot be used in its own declaration."
                    if own
                    else f"It is declared below, on line {later.span.line}: move that up."
                )
                break
        if name in self.constraints:
            hint = f"It names a constraint; its multiplier is `multiplier({name})`."
        raise SpecError(f"unknown name `{name}`", node.span, hint)
