"""The Pygments lexer for `.med`. Its words and patterns are the grammar's, and its built-ins the evaluator's."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

from pygments.lexer import Lexer
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

PLAIN = {"COMMENT": Comment.Single, "SPACE": Whitespace, "TEXT": String, "NUMBER": Number, "FIELD": Name.Attribute}


@cache
def vocabulary() -> tuple[re.Pattern[str], re.Pattern[str], re.Pattern[str], re.Pattern[str], Collection[str]]:
    """Patterns for any token, a name, a statement's first word and any keyword; and the built-in names.

    Pygments imports every lexer to list them, so the parser is loaded only here.
    """
    from maxentdsl.semantics.evaluate.builtins import BUILTINS
    from maxentdsl.semantics.kinds import PRIORS
    from maxentdsl.syntax.parser import grammar

    patterns = {each.name: each.pattern.to_regexp() for each in grammar().terminals}
    opening = grammar().parse_interactive("", start="statement").accepts()  # type: ignore[no-untyped-call]
    tokens = [r"\.\.", *(f"(?P<{name}>{patterns[name]})" for name in PLAIN), rf"(?P<word>{patterns['NAME']}|\w+)", "."]
    keywords = [each for each in patterns.values() if each.endswith(r"\b")]
    joined = (tokens, [patterns["NAME"]], [patterns[name] for name in opening], keywords)
    token, name, first, keyword = (re.compile("|".join(each), re.DOTALL) for each in joined)
    return token, name, first, keyword, {*BUILTINS, *PRIORS}


class MedLexer(Lexer):  # type: ignore[misc]
    """As in the parser, a keyword that is not reserved is a name wherever a name can stand."""

    name, aliases, filenames, mimetypes = "maxentdsl", ("med", "maxentdsl"), ("*.med",), ("text/x-maxentdsl",)

    def get_tokens_unprocessed(self, text: str) -> Iterator[tuple[int, Any, str]]:
        token, name, first, keyword, builtins = vocabulary()
        depth, margin, line, after_operand = 0, len(text), 0, False
        for match in token.finditer(text):
            word, kind = match[0], PLAIN.get(match.lastgroup or "")
            if kind in (Whitespace, Comment.Single):
                line = match.start() + word.rindex("\n") + 1 if "\n" in word else line
                yield match.start(), kind, word
                continue
            opens = line >= 0 and depth <= 0 and match.start() - line <= margin
            margin, line = match.start() - line if opens else margin, -1
            if match.lastgroup != "word":
                kind = kind or (Punctuation if word in "()[]{},:" else Operator)
                depth += (word in "([{") - (word in ")]}")
            elif (
                first.fullmatch(word)
                if opens
                else not name.fullmatch(word) or (after_operand and keyword.fullmatch(word))
            ):
                kind = Keyword
            else:
                kind = Name.Builtin if word in builtins else Name
            after_operand = kind not in (Keyword, Operator, Punctuation) or word in ")]}"
            yield match.start(), kind, word
