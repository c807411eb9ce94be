"""Cut a spec into statements.

A statement ends with its line, unless a bracket is open or the next line is indented further than its first.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from lark import Lark

from maxentdsl.errors import Source, Span, SpecError
from maxentdsl.syntax.spec_limits import MAX_DEPTH, MAX_SPEC_SIZE, too_deep, too_large

CLOSER = {"(": ")", "[": "]", "{": "}"}
QUOTES = "\"'\u2018\u2019\u201c\u201d\u201e"
PAIRED = {*CLOSER, *CLOSER.values(), *QUOTES}


def split_statements(source: Source, grammar: Lark) -> Iterator[Span]:
    """Each statement's span, with its brackets balanced and its texts closed."""
    if len(source.text) > MAX_SPEC_SIZE:
        raise too_large(source.name)
    start = end = margin = -1
    for piece_start, piece_end, nested in _pieces(source, grammar):
        line_end = source.text.rfind("\n", max(end, 0), piece_start)
        indent = piece_start - line_end - 1
        if start < 0 or (line_end >= 0 and not nested and indent <= margin):
            if start >= 0:
                yield Span(source, start, end)
            start, margin = piece_start, indent
        end = piece_end
    if start >= 0:
        yield Span(source, start, end)


def _pieces(source: Source, grammar: Lark) -> Iterator[tuple[int, int, bool]]:
    """Where each text, word or symbol starts and ends, and whether a bracket is open before it."""
    text, comment, space = (grammar.get_terminal(name).pattern.to_regexp() for name in ("TEXT", "COMMENT", "SPACE"))
    opened: list[Span] = []
    for match in re.finditer(rf"(?P<skip>{comment}|{space})|{text}|\w+|(?P<symbol>.)", source.text):
        if match["skip"]:
            continue
        yield match.start(), match.end(), bool(opened)
        if (symbol := match["symbol"]) in PAIRED:
            _balance(opened, symbol, Span(source, *match.span()))
    if opened:
        raise _unclosed(opened[0], f"Add a `{CLOSER[opened[0].text]}`.")


def _balance(opened: list[Span], symbol: str, span: Span) -> None:
    if symbol in QUOTES:
        raise SpecError("this text is never closed", span, "End it with a matching quote on the same line.")
    if symbol in CLOSER:
        opened.append(span)
        if len(opened) > MAX_DEPTH:
            raise too_deep(span)
    elif symbol in CLOSER.values():
        if not opened:
            raise SpecError(f"this `{symbol}` closes no bracket", span)
        if CLOSER[(bracket := opened.pop()).text] != symbol:
            raise _unclosed(bracket, f"The `{symbol}` at line {span.line}, column {span.column} does not match it.")


def _unclosed(bracket: Span, hint: str) -> SpecError:
    return SpecError(f"this `{bracket.text}` is never closed", bracket, hint)
