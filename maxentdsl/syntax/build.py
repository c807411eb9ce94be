"""From the parser's tree to the typed one, with the checks that a grammar says badly."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeVar

from lark import Token, Tree

from maxentdsl.errors import Span, SpecError
from maxentdsl.records import record
from maxentdsl.syntax import tree
from maxentdsl.syntax.diagnose import PERCENT_HINT, THOUSANDS_HINT
from maxentdsl.syntax.spec_limits import MAX_DEPTH, too_deep
from maxentdsl.syntax.tree import Expr, Name, Node

PLAIN_MINUS = str.maketrans("\u2212\u2013", "--")
AFTER_THOUSANDS_COMMA = re.compile(r"(?<=\d,)0\d\d(?!\d)")

Kind = TypeVar("Kind", bound=Node)


@record
class _Group(Node):
    """What a rule matched: its nodes, and apart from them its tokens."""

    rule: str
    nodes: list[Any]
    tokens: list[Token]

    def all(self, kind: type[Kind]) -> tuple[Kind, ...]:
        return tuple(node for node in self.nodes if isinstance(node, kind))

    def group(self, rule: str) -> tuple[Any, ...] | None:
        """The nodes of an optional part."""
        return next((tuple(group.nodes) for group in self.all(_Group) if group.rule == rule), None)

    def clause(self, rule: str) -> Expr | None:
        """The expression of an optional `within`, `weight` or `total`."""
        nodes = self.group(rule)
        return nodes[0] if nodes else None

    @property
    def operators(self) -> tuple[str, ...]:
        return tuple(token.translate(PLAIN_MINUS) for token in self.tokens)


def build(parsed: Tree[Token], whole: Span, depth: int = 0) -> Node:
    """The node for `parsed`, whose tokens count their positions from the start of `whole`."""
    if depth > MAX_DEPTH:
        raise too_deep(replace(whole, end=whole.start + 1))
    parts = [child if isinstance(child, Token) else build(child, whole, depth + 1) for child in parsed.children]
    first, last = parts[0], parts[-1]
    start = whole.start + (first.start_pos or 0) if isinstance(first, Token) else first.span.start
    end = whole.start + (last.end_pos or 0) if isinstance(last, Token) else last.span.end
    nodes = [part for part in parts if not isinstance(part, Token)]
    tokens = [part for part in parts if isinstance(part, Token)]
    group = _Group(Span(whole.source, start, end), parsed.data, nodes, tokens)
    return BUILDERS[group.rule](group) if group.rule in BUILDERS else group


def _number(match: _Group) -> Expr:
    if AFTER_THOUSANDS_COMMA.match(match.span.source.text, match.span.start):
        raise SpecError("a number cannot hold a comma", match.span, THOUSANDS_HINT)
    value = float(match.operators[0])
    if math.isinf(value):
        raise SpecError("this number is too large", match.span, "The largest is about 1.8e308; infinity is `inf`.")
    return tree.Number(match.span, value)


def _chain(match: _Group) -> Expr:
    # `5% + x` would otherwise be read as the remainder of 5 by +x.
    for left, right in pairwise(match.nodes):
        signed_number = isinstance(left, tree.Number | tree.Unary) and isinstance(right, tree.Unary)
        if signed_number and match.span.source.text[left.span.end] == "%":
            raise SpecError("`%` is the remainder, not a percentage", left.span, PERCENT_HINT)
    return tree.Chain(match.span, tuple(match.nodes), match.operators)


def _comparison(match: _Group) -> Expr:
    operators = re.findall(r"not in|\S+", " ".join(match.tokens))
    return tree.Comparison(match.span, tuple(match.nodes), tuple(operators))


def _index(match: _Group) -> Expr:
    target, *indices = match.nodes
    given = indices.pop() if "|" in match.tokens else None
    return tree.Index(match.span, target, tuple(indices), given)


def _key(named: _Group) -> Name:
    """The `name` of `name = value`."""
    token = named.tokens[0]
    span = replace(named.span, end=named.span.start + len(token))
    return Name(span, token[1:-1] if token.type == "TEXT" else str(token))


def _check_distinct(names: Iterable[Name], what: str) -> None:
    seen = set()
    for name in names:
        if name.name in seen:
            raise SpecError(f"the {what} `{name.name}` is given twice", name.span)
        seen.add(name.name)


def _call(match: _Group) -> tree.Call:
    function, *arguments = match.nodes
    for before, argument in pairwise(arguments):
        if isinstance(before, _Group) and not isinstance(argument, _Group):
            raise SpecError("an argument with no name cannot follow a named one", argument.span)
        if isinstance(argument, tree.Comprehension) and argument.span.start == argument.element.span.start:
            raise SpecError("only the first argument can be a bare `for`", argument.span, "Put it in square brackets.")
    keywords = tuple((_key(named), named.nodes[0]) for named in match.all(_Group))
    _check_distinct((name for name, _ in keywords), "argument")
    return tree.Call(match.span, function, match.all(Expr)[1:], keywords)


def _approximate(match: _Group) -> Node:
    call = _call(match)
    return tree.Approximate(match.span, match.nodes[0], call.arguments, call.keywords)


def _row(match: _Group) -> Expr:
    _check_distinct(map(_key, match.all(_Group)), "field")
    entries = ((_key(node).name, node.nodes[0]) if isinstance(node, _Group) else (None, node) for node in match.nodes)
    return tree.RowLiteral(match.span, tuple(entries))


def _definition(match: _Group) -> Node:
    parameters = match.group("parameters")
    _check_distinct(parameters or (), "argument")
    if match.tokens[0] == "predict" and len(parameters or ()) not in (1, 2):
        hint = "Write `predict name(r) = ...`."
        raise SpecError("a prediction takes a row, and perhaps its table", match.nodes[0].span, hint)
    return tree.Definition(match.span, match.nodes[0], str(match.tokens[0]), parameters, match.nodes[-1])


def _design(match: _Group) -> Node:
    fields = match.all(Expr)[1:]
    parameters = match.group("parameters") or ()
    if len(parameters) > 1 or (parameters and not fields):
        raise SpecError("a design is a function of one row", match.span, "Write `design t(r) = {strata = r.region}`.")
    return tree.Design(match.span, match.nodes[0], parameters, fields[0] if fields else None)


def _unknown(kind: type[tree.Random | tree.Prior], match: _Group, **more: Expr | None) -> Node:
    name, value = match.nodes[0], match.all(Expr)[1]
    return kind(match.span, name, match.group("subscripts") or (), value, match.all(tree.For), **more)


def _constraint(match: _Group) -> Node:
    expressions = match.all(Expr)
    name = match.nodes[0] if len(expressions) == 2 else None
    relation, within = _relation(expressions[-1]), match.clause("within")
    if within and relation.operators != ("==",):
        raise SpecError("`within` applies to an equality only", within.span, "Move the bound itself instead.")
    softening = next(iter(match.all(tree.Softening)), None)
    return tree.Constraint(match.span, name, relation, within, match.all(tree.For), softening)


def _relation(root: Expr) -> tree.Comparison:
    """The root of a constraint, if it is an equality, an inequality or a range."""
    if not isinstance(root, tree.Comparison):
        hint = "For example: `constraint average: E[x] == 4.5`."
        if isinstance(root, tree.Choice):
            hint = "Put `a if c else b` in brackets."
        elif isinstance(root, tree.Chain) and root.operators[0] == "and":
            hint = "Write one constraint for each relation, or a range `lo <= a <= hi`."
        raise SpecError("a constraint must be one relation, with `==`, `<=` or `>=`", root.span, hint)
    for left, operator, right in zip(root.operands, root.operators, root.operands[1:], strict=False):
        if operator not in ("==", "<=", ">="):
            between = root.span.source.text[left.span.end : right.span.start]
            start = right.span.start - len(between.lstrip())
            hint = f"Write `{operator}=`." if operator in ("<", ">") else "Use `==`, `<=`, `>=` or `lo <= a <= hi`."
            place = replace(root.span, start=start, end=start + len(operator))
            raise SpecError(f"a constraint cannot use `{operator}`", place, hint)
    if len(root.operators) > 1 and root.operators not in (("<=", "<="), (">=", ">=")):
        hint = "Write `lo <= a <= hi`, or one constraint for each relation."
        raise SpecError("a constraint can chain only two `<=` or two `>=`", root.span, hint)
    return root


def _maximise(match: _Group) -> tree.Maximise:
    params, ranges = zip(*(each.nodes for each in match.all(_Group)), strict=True)
    _check_distinct(params, "param")
    return tree.Maximise(match.span, match.nodes[0], params, ranges)


def _optional(match: _Group, position: int) -> Expr | None:
    return match.nodes[position] if position < len(match.nodes) else None


# By the rules' names in the grammar. A rule that is not here stays a group, for its parent to take apart.
BUILDERS: dict[str, Callable[[_Group], Node]] = {
    "name": lambda m: Name(m.span, str(m.tokens[0])),
    "number": _number,
    "text": lambda m: tree.Text(m.span, m.tokens[0][1:-1]),
    "unary": lambda m: tree.Unary(m.span, m.operators[0], *m.nodes),
    "chain": _chain,
    "comparison": _comparison,
    "choice": lambda m: tree.Choice(m.span, *m.nodes),
    "range": lambda m: tree.Range(m.span, *m.nodes),
    "field": lambda m: tree.Field(m.span, m.nodes[0], m.tokens[0][1:]),
    "index": _index,
    "call": _call,
    "bracketed": lambda m: replace(m.nodes[0], span=m.span),
    "vector": lambda m: tree.Vector(m.span, tuple(m.nodes)),
    "row": _row,
    "generator": lambda m: tree.Comprehension(m.span, m.nodes[0], m.all(tree.For)),
    "clause": lambda m: tree.For(m.span, m.nodes[0], m.nodes[1], _optional(m, 2)),
    "softening": lambda m: tree.Softening(m.span, *m.nodes),
    "param": lambda m: tree.Param(m.span, *m.nodes),
    "data": lambda m: tree.Data(m.span, m.nodes[0], _optional(m, 1)),
    "definition": _definition,
    "design": _design,
    "random": lambda m: _unknown(tree.Random, m, total=m.clause("total")),
    "prior": lambda m: _unknown(tree.Prior, m),
    "constraint": _constraint,
    "observe": lambda m: tree.Observe(m.span, m.nodes[0], m.nodes[1], m.clause("weight"), m.all(tree.For)),
    "reward": lambda m: tree.Reward(m.span, *m.nodes),
    "approximate": _approximate,
    "maximise": _maximise,
    "report": lambda m: tree.Report(m.span, *m.nodes),
}
