"""Parse a spec one statement at a time, by the LALR table of grammar/med.lark."""

from __future__ import annotations

import importlib.util
from functools import cache
from importlib import resources
from typing import cast

from lark import Lark, UnexpectedInput

from maxentdsl.errors import Source, Span, SpecError
from maxentdsl.syntax.build import build
from maxentdsl.syntax.diagnose import diagnose
from maxentdsl.syntax.split import split_statements
from maxentdsl.syntax.tree import Expr, Node, Statement


def parse(source: Source) -> tuple[Statement, ...]:
    return tuple(cast(Statement, _parse(span, "statement")) for span in split_statements(source, grammar()))


def parse_expression(source: Source) -> Expr:
    """One expression, on any number of lines."""
    spans = list(split_statements(source, grammar()))
    if not spans:
        raise SpecError(f"{source.name}: the expression is empty")
    return cast(Expr, _parse(Span(source, spans[0].start, spans[-1].end), "expression"))


def _parse(span: Span, rule: str) -> Node:
    try:
        tree = grammar().parse(span.source.text[span.start : span.end], start=rule)
    except UnexpectedInput as error:
        raise diagnose(error, span, is_statement=rule == "statement") from None
    return build(tree, span)


@cache
def grammar() -> Lark:
    """The table takes longer to build than a small spec to solve, so Lark keeps it beside the bytecode."""
    text = resources.files("maxentdsl.grammar").joinpath("med.lark").read_text("utf-8")
    table = f"{importlib.util.cache_from_source(__file__)}.lalr"
    rules = ["statement", "expression"]
    return Lark(text, parser="lalr", start=rules, keep_all_tokens=True, maybe_placeholders=False, cache=table)
