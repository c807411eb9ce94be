"""Parse a spec one statement at a time, by the LALR table of grammar/med.lark."""

from __future__ import annotations

import hashlib
import importlib.util
import sys
from contextlib import suppress
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any, cast

import lark
from lark import Lark, UnexpectedInput

from maxentdsl.errors import MaxentError, Source, Span, SpecError
from maxentdsl.syntax.build import build
from maxentdsl.syntax.diagnose import diagnose
from maxentdsl.syntax.spec_limits import MAX_SPEC_SIZE, too_large
from maxentdsl.syntax.split import split_statements
from maxentdsl.syntax.tree import Expr, Node, Statement
from maxentdsl.tables import atomic_write

OPTIONS: dict[str, Any] = {
    "parser": "lalr",
    "start": ["statement", "expression"],
    "keep_all_tokens": True,
    "maybe_placeholders": False,
}


def parse(source: Source) -> tuple[Statement, ...]:
    _check_size(source)
    return tuple(cast(Statement, _parse(span, "statement")) for span in split_statements(source, _grammar()))


def parse_expression(source: Source) -> Expr:
    """One expression, on any number of lines."""
    _check_size(source)
    spans = list(split_statements(source, _grammar()))
    if not spans:
        raise SpecError(f"{source.name}: the expression is empty")
    return cast(Expr, _parse(Span(source, spans[0].start, spans[-1].end), "expression"))


def _check_size(source: Source) -> None:
    if len(source.text) > MAX_SPEC_SIZE:
        raise too_large(source.name)


def _parse(span: Span, rule: str) -> Node:
    try:
        tree = _grammar().parse(span.source.text[span.start : span.end], start=rule)
    except UnexpectedInput as error:
        raise diagnose(error, span, is_statement=rule == "statement") from None
    return build(tree, span)


@cache
def _grammar() -> Lark:
    text = resources.files("maxentdsl.grammar").joinpath("med.lark").read_text("utf-8")
    return cached_parser(text, Path(importlib.util.cache_from_source(__file__)).parent)


def cached_parser(grammar: str, folder: Path) -> Lark:
    """The table takes longer to build than a small spec to solve, so it is kept beside the bytecode, on its terms."""
    key = hashlib.sha256(f"{grammar}{OPTIONS}{lark.__version__}{sys.version}".encode()).hexdigest()[:16]
    path = folder / f"med.{key}.lalr"
    with suppress(Exception), path.open("rb") as file:  # whatever is wrong with it, it can be built again
        return Lark.load(file)
    parser = Lark(grammar, **OPTIONS)
    if not sys.dont_write_bytecode:
        with suppress(MaxentError), atomic_write(path) as draft, draft.open("wb") as file:
            parser.save(file)
    return parser
