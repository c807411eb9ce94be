"""The syntax tree. Every node carries the span of its source text."""

from __future__ import annotations

from dataclasses import dataclass

from maxentdsl.errors import Span


@dataclass(frozen=True, eq=False)
class Node:
    span: Span


class Expr(Node):
    pass


@dataclass(frozen=True, eq=False)
class Number(Expr):
    value: float


@dataclass(frozen=True, eq=False)
class Text(Expr):
    value: str


@dataclass(frozen=True, eq=False)
class Name(Expr):
    """Also `true`, `false`, `pi`, `inf`, `E`, `P` and `prior`, which are ordinary built-in names."""

    name: str


@dataclass(frozen=True, eq=False)
class Unary(Expr):
    operator: str  # - + not
    operand: Expr


@dataclass(frozen=True, eq=False)
class Chain(Expr):
    """Operands of one precedence, taken from the left: `+ -`, `* / %`, `and`, `or`, or a single `^`."""

    operands: tuple[Expr, ...]
    operators: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Comparison(Expr):
    """`a < b <= c` holds where each neighbouring pair does."""

    operands: tuple[Expr, ...]
    operators: tuple[str, ...]  # == != < <= > >= in, not in


@dataclass(frozen=True, eq=False)
class Choice(Expr):
    then: Expr
    condition: Expr
    otherwise: Expr


@dataclass(frozen=True, eq=False)
class Range(Expr):
    first: Expr
    last: Expr


@dataclass(frozen=True, eq=False)
class Field(Expr):
    target: Expr
    name: str


@dataclass(frozen=True, eq=False)
class Index(Expr):
    """`target[i, j]`, or `E[value | given]`."""

    target: Expr
    indices: tuple[Expr, ...]
    given: Expr | None


@dataclass(frozen=True, eq=False)
class Call(Expr):
    function: Expr
    arguments: tuple[Expr, ...]
    keywords: tuple[tuple[Name, Expr], ...]


@dataclass(frozen=True, eq=False)
class For(Node):
    variable: Name
    collection: Expr
    where: Expr | None


@dataclass(frozen=True, eq=False)
class Comprehension(Expr):
    """`[element for ...]`, or a bare generator as a call's first argument."""

    element: Expr
    clauses: tuple[For, ...]


@dataclass(frozen=True, eq=False)
class Vector(Expr):
    items: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class RowLiteral(Expr):
    """`{r, z = 1}`: an entry with no name brings in all the fields of a row."""

    entries: tuple[tuple[str | None, Expr], ...]


class Statement(Node):
    pass


@dataclass(frozen=True, eq=False)
class Param(Statement):
    name: Name
    value: Expr


@dataclass(frozen=True, eq=False)
class Data(Statement):
    name: Name
    value: Expr | None


@dataclass(frozen=True, eq=False)
class Definition(Statement):
    """A named expression, or with `parameters` a function."""

    kind: str  # feature, discriminant, model, predict
    name: Name
    parameters: tuple[Name, ...] | None
    body: Expr


@dataclass(frozen=True, eq=False)
class Random(Statement):
    name: Name
    indices: tuple[Expr, ...]
    domain: Expr
    clauses: tuple[For, ...]


@dataclass(frozen=True, eq=False)
class Prior(Statement):
    name: Name
    indices: tuple[Expr, ...]
    distribution: Expr
    clauses: tuple[For, ...]


@dataclass(frozen=True, eq=False)
class Softening(Node):
    kind: Name
    strength: Expr


@dataclass(frozen=True, eq=False)
class Constraint(Statement):
    """`relation` is one of `==`, `<=` and `>=`, or a range of two `<=` or two `>=`."""

    name: Name | None
    relation: Comparison
    within: Expr | None
    clauses: tuple[For, ...]
    softening: Softening | None


@dataclass(frozen=True, eq=False)
class Observe(Statement):
    value: Expr
    model: Expr
    weight: Expr | None
    clauses: tuple[For, ...]


@dataclass(frozen=True, eq=False)
class Reward(Statement):
    value: Expr


@dataclass(frozen=True, eq=False)
class Report(Statement):
    name: Name
    value: Expr
