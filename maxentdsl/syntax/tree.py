"""The syntax tree. Every node carries the span of its source text."""

from __future__ import annotations

from maxentdsl.errors import Span
from maxentdsl.records import record


@record
class Node:
    span: Span


class Expr(Node):
    pass


@record
class Number(Expr):
    value: float


@record
class Text(Expr):
    value: str


@record
class Name(Expr):
    """Also `true`, `false`, `pi`, `inf`, `E`, `P` and `prior`, which are ordinary built-in names."""

    name: str


@record
class Unary(Expr):
    operator: str  # - + not
    operand: Expr


@record
class Chain(Expr):
    """Operands of one precedence, taken from the left: `+ -`, `* / %`, `and`, `or`, or a single `^`."""

    operands: tuple[Expr, ...]
    operators: tuple[str, ...]


@record
class Comparison(Expr):
    """`a < b <= c` holds where each neighbouring pair does."""

    operands: tuple[Expr, ...]
    operators: tuple[str, ...]  # == != < <= > >= in, not in


@record
class Choice(Expr):
    then: Expr
    condition: Expr
    otherwise: Expr


@record
class Range(Expr):
    first: Expr
    last: Expr


@record
class Field(Expr):
    target: Expr
    name: str


@record
class Index(Expr):
    """`target[i, j]`, or `E[value | given]`."""

    target: Expr
    indices: tuple[Expr, ...]
    given: Expr | None


@record
class Call(Expr):
    function: Expr
    arguments: tuple[Expr, ...]
    keywords: tuple[tuple[Name, Expr], ...]


@record
class For(Node):
    variable: Name
    collection: Expr
    where: Expr | None


@record
class Comprehension(Expr):
    """`[element for ...]`, or a bare generator as a call's first argument."""

    element: Expr
    clauses: tuple[For, ...]


@record
class Vector(Expr):
    items: tuple[Expr, ...]


@record
class RowLiteral(Expr):
    """`{r, z = 1}`: an entry with no name brings in all the fields of a row."""

    entries: tuple[tuple[str | None, Expr], ...]


class Statement(Node):
    pass


@record
class Declaration(Statement):
    name: Name


@record
class Param(Declaration):
    value: Expr


@record
class Data(Declaration):
    value: Expr | None


@record
class Definition(Declaration):
    """A named expression, or with `parameters` a function."""

    kind: str  # feature, discriminant, model, predict
    parameters: tuple[Name, ...] | None
    body: Expr


@record
class Random(Declaration):
    indices: tuple[Expr, ...]
    domain: Expr
    clauses: tuple[For, ...]
    total: Expr | None = None


@record
class Prior(Declaration):
    indices: tuple[Expr, ...]
    distribution: Expr
    clauses: tuple[For, ...]


@record
class Design(Statement):
    """How the rows of a table were drawn. `fields` is a function of a row."""

    table: Name
    parameters: tuple[Name, ...]
    fields: Expr | None


@record
class Softening(Node):
    kind: Name
    strength: Expr


@record
class Constraint(Statement):
    """`relation` is one of `==`, `<=` and `>=`, or a range of two `<=` or two `>=`."""

    name: Name | None
    relation: Comparison
    within: Expr | None
    clauses: tuple[For, ...]
    softening: Softening | None


@record
class Observe(Statement):
    value: Expr
    model: Expr
    weight: Expr | None
    clauses: tuple[For, ...]


@record
class Reward(Statement):
    value: Expr


@record
class Approximate(Statement):
    method: Name
    arguments: tuple[Expr, ...]
    keywords: tuple[tuple[Name, Expr], ...]


@record
class Maximise(Statement):
    score: Expr
    params: tuple[Name, ...]
    ranges: tuple[Expr, ...]


@record
class Report(Declaration):
    value: Expr
