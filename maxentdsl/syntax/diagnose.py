"""Say in a user's words why the parser stopped, and what was probably meant."""

from __future__ import annotations

import re
from dataclasses import dataclass

from lark import Token, UnexpectedInput, UnexpectedToken

from maxentdsl.errors import Span, SpecError, did_you_mean

FORMS = {
    "param": "param name = value",
    "data": 'data name = "file.csv"',
    "feature": "feature name(arguments) = value",
    "discriminant": "discriminant name(arguments) = value",
    "design": "design table(row) = {strata = ..., cluster = ...}",
    "random": "random name in domain [total N] [for ...]",
    "prior": "prior name ~ distribution [for ...]",
    "model": "model name(arguments) = Family(...)",
    "constraint": "constraint name: relation [within d] [for ...] [soft penalty(strength)]",
    "observe": "observe value ~ model [weight w] [for ...]",
    "reward": "reward value",
    "approximate": "approximate method(arguments)",
    "maximise": "maximise score over a in interval(lo, hi), b in [1, 10]",
    "maximize": "maximize score over a in interval(lo, hi), b in [1, 10]",
    "report": "report name = value",
    "predict": "predict name(row) = value",
}
CLAUSE_WORDS = ("within", "for", "where", "soft", "weight")
RESERVED_WORDS = ("and", "or", "not", "if", "else", "for", "in")

PERCENT_HINT = "Write a percentage as a fraction: 0.05 for 5%."
THOUSANDS_HINT = "Write numbers with a decimal point and no separators: 1000, 0.5."

# Habits from other languages: a pattern that covers the place where the parser stopped, and the remedy.
HABITS = {
    r"\*\*": "Write a power with `^`.",
    r"&&?": "Write `and`.",
    r"\|\|?": "Write `or`; `|` stands only in `E[value | condition]` and `P[a | b]`.",
    r"=>|\u2265": "Write `>=`.",
    r"=<|\u2264": "Write `<=`.",
    r"<>|~=|\u2260": "Write `!=`.",
    r"===": "Write `==`.",
    r"!(?!=)": "Write `not`.",
    r"[\u00d7\u00b7]": "Write `*`.",
    r"%in%": "Write `in`.",
    r"//|/\*": "A comment starts with `#`. To divide and round down, write `floor(a / b)`.",
    r";": "Write one statement a line, with no `;`.",
    r"\\": "To go on with a statement, indent its next line.",
    r"\$(?=[^\W\d])": "Take a field with a dot, as in `r.age`.",
    r"(?<=[^\W\d])\.\d|`": 'Put an unusual field name in quotes, as in `r["1999"]`.',
    r"\u00b1": "Write `a == b within d`.",
    r"(?<=\d):(?=\w)": "Write a range with two dots, as in `1..6`.",
    r"(?<=\d)%(\s*[^\W\d]+\b)?(\s*\S|$)": PERCENT_HINT,
    r"(?<=\d)([,_]\d| \d\d\d\b)": THOUSANDS_HINT,
    r"(?<=\d)[^\W\d]": "Write a product with `*`, as in `2 * x`. A name cannot start with a digit.",
}
LOOK_AROUND = 40  # characters on each side of the place in which to look for a habit
WORD_OR_SYMBOL = re.compile(r"""\d*\.?\w+|"[^"\n]*"|[=<>!]=|\.\.|.""", re.DOTALL)
INDENTED_STATEMENT = re.compile(rf"\n\s+({'|'.join(FORMS)})(\s+(?!({'|'.join(RESERVED_WORDS)})\b)\w|:)")


@dataclass(frozen=True)
class _Stop:
    """The state of the parser where it gave up."""

    statement: Span
    place: Span  # the word or symbol that does not fit; empty at the end of the statement
    pending: list[Token]  # the tokens of the rules that are under way
    expected: frozenset[str]  # the terminals that might have come

    @property
    def word(self) -> str:
        return self.place.text

    @property
    def innermost(self) -> list[Token]:
        """The pending tokens since the last open bracket."""
        opened: list[int] = [0]
        for position, token in enumerate(self.pending):
            if token in ("(", "[", "{"):
                opened.append(position)
            elif token in (")", "]", "}"):
                opened.pop()
        return self.pending[opened[-1] :]

    @property
    def in_loop(self) -> bool:
        """Whether a `for` has come since the last open bracket."""
        start = self.statement.start + min((token.start_pos or 0 for token in self.innermost), default=0)
        return "for" in Span(self.place.source, start, self.place.start).text.split()


def diagnose(error: UnexpectedInput, statement: Span, *, is_statement: bool) -> SpecError:
    stop = _stop(error, statement)
    if is_statement and stop.place.start == statement.start:
        return _bad_start(stop)
    form = f"The form is `{FORMS[stop.pending[0]]}`." if is_statement else None
    habit = _habit(stop)
    fault = _indented_statement(stop) or (None if habit else _missing_else(stop))
    return fault or SpecError(_cause(stop), stop.place, habit or _hint(stop) or form)


def _stop(error: UnexpectedInput, statement: Span) -> _Stop:
    at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
    start = statement.end if at_end else statement.start + (error.pos_in_stream or 0)
    found = WORD_OR_SYMBOL.match(statement.source.text, start, statement.end)
    state = error.state
    return _Stop(
        statement,
        Span(statement.source, start, found.end() if found else start),
        [value for value in state.value_stack if isinstance(value, Token)],
        frozenset(state.parse_conf.states[state.position]),
    )


def _shown(word: str) -> str:
    return f"`{word[:LOOK_AROUND]}`" if word.isprintable() and word else f"the character {word!a}"


def _bad_start(stop: _Stop) -> SpecError:
    word, after = stop.word, stop.statement.source.text[stop.place.end : stop.statement.end]
    if word in CLAUSE_WORDS + RESERVED_WORDS or word in ("+", "-", "*", "~", "==", "<=", ">="):
        hint = "Indent the line to go on with the statement above."
    elif re.match(r"\s*(=|<-)", after):
        hint = f"To name a constant, write `param {word} = ...`."
    elif word == "`" and after.startswith("``"):
        hint = "Delete the lines of backticks: they belong to the page that the spec was copied from."
    elif re.match(r"[,;]", after):
        hint = "Is this a table? Give a .med spec, and its tables with `--data NAME=FILE`."
    elif re.match(r"\s*~", after):
        hint = f"Write `prior {word} ~ ...` or `observe {word} ~ ...`."
    else:
        hint = did_you_mean(word, FORMS) or _habit(stop) or f"A statement starts with one of: {', '.join(FORMS)}."
    return SpecError(f"a statement cannot start with {_shown(word)}", stop.place, hint)


def _indented_statement(stop: _Stop) -> SpecError | None:
    source = stop.statement.source
    line = source.text.rfind("\n", stop.statement.start, stop.place.start)
    match = INDENTED_STATEMENT.match(source.text, line) if line >= 0 else None
    if not match:
        return None
    cause = f"this line is indented, so `{match[1]}` is read as part of the statement above"
    return SpecError(cause, Span(source, *match.span(1)), "Remove the indentation to start a new statement.")


def _missing_else(stop: _Stop) -> SpecError | None:
    choices = [token for token in stop.innermost if token.type in ("IF", "ELSE")]
    ends = stop.word in ("", ")", "]", "}", ",", "if", *CLAUSE_WORDS) and "NAME" not in stop.expected
    if not (ends and choices and choices[-1].type == "IF"):
        return None
    start = stop.statement.start + (choices[-1].start_pos or 0)
    hint = "To filter a `for`, write `where`." if stop.in_loop else "Write `a if condition else b`."
    return SpecError("this `if` has no `else`", Span(stop.statement.source, start, start + len("if")), hint)


def _habit(stop: _Stop) -> str | None:
    text, at = stop.statement.source.text, stop.place.start
    window = max(stop.statement.start, at - LOOK_AROUND), min(stop.statement.end, at + LOOK_AROUND)
    last = min(at, stop.statement.end - 1)
    for pattern, remedy in HABITS.items():
        if any(match.start() <= last < match.end() for match in re.compile(pattern).finditer(text, *window)):
            return remedy
    return None


def _cause(stop: _Stop) -> str:
    if stop.pending[:1] == ["constraint"] and ":" not in stop.pending and stop.word not in RESERVED_WORDS:
        return "a `:` must follow the constraint's name"
    wanted = "a value" if "NUMBER" in stop.expected else "a name" if "NAME" in stop.expected else None
    if not stop.word:
        return f"{wanted} is missing here" if wanted else "something is missing at the end of this line"
    return f"expected {wanted} here, not {_shown(stop.word)}" if wanted else f"{_shown(stop.word)} cannot stand here"


def _hint(stop: _Stop) -> str | None:
    word, innermost = stop.word, stop.innermost
    after_value = "RELATION" in stop.expected or "IF" in stop.expected
    in_brackets = innermost[:1] in (["("], ["["], ["{"])
    if word == "=" and after_value and (in_brackets or stop.in_loop or ":" in innermost or innermost[:1] == ["report"]):
        return "To compare, write `==`."
    if word in RESERVED_WORDS and "NAME" in stop.expected and "NUMBER" not in stop.expected:
        return f"`{word}` is a reserved word; choose another name."
    if word == "," and stop.in_loop:
        return "Each loop variable needs a `for` of its own."
    if word == "," and innermost[:1] == ["("]:
        return "Write a vector in square brackets."
    if word == "for" and (in_brackets or innermost[:1] not in (["constraint"], ["observe"], ["random"], ["prior"])):
        return "To collect values, write `[value for v in collection]`."
    if word == "where":
        return "`where` follows `for v in collection`, once; join conditions with `and`."
    if word in CLAUSE_WORDS or not after_value or not re.match(r"[\w\"]", word):
        return None
    if in_brackets:
        return did_you_mean(word, ("where",) if stop.in_loop else ()) or "Is a comma or an operator missing before it?"
    return did_you_mean(word, CLAUSE_WORDS) if len(word) > 2 else None
