"""Places in a spec, and the errors that the product raises."""

from __future__ import annotations

import difflib
import itertools
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from maxentdsl.records import record

WARNING = "warning: "  # starts a warning on the terminal, and in the notes of an error


@record
class Source:
    """The text of a spec, and the name by which messages call it."""

    name: str
    text: str


@dataclass(frozen=True)
class Span:
    """The characters `start:end` of a source."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        """The spanned text on one line."""
        return " ".join(self.source.text[self.start : self.end].split())

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def excerpt(self) -> str:
        """The source line, cut to a screen's width around the span, over a row of carets."""
        line = self.source.text.split("\n")[self.line - 1].replace("\t", " ")
        first = max(0, self.column - 81)
        shown, offset = line[first : first + 160], self.column - 1 - first
        width = max(1, min(self.end - self.start, len(shown) - offset))
        return f"    {shown}\n    {' ' * offset}{'^' * width}"


class MaxentError(Exception):
    """Any outcome that is not a solution. `status` is the word that the command line prints."""

    status = "error"

    def __init__(self, cause: str, span: Span | None = None, hint: str | None = None) -> None:
        super().__init__(cause, span, hint)
        self.cause, self.span, self.hint = cause, span, hint

    @property
    def line(self) -> int | None:
        return self.span.line if self.span else None

    @property
    def column(self) -> int | None:
        return self.span.column if self.span else None

    def __str__(self) -> str:
        text = self.cause
        if self.span:
            text = f"{self.span.source.name}:{self.line}:{self.column}: {text}\n{self.span.excerpt()}"
        return f"{text}\n{self.hint}" if self.hint else text


class SpecError(MaxentError):
    """A fault in the spec or in the call."""


class BlockError(SpecError):
    """A fault of a block, or of its prior. Blocks know no places, so the compiler finds the place from `block`."""

    def __init__(self, cause: str, block: str, hint: str | None = None, of_prior: bool = False) -> None:
        super().__init__(cause, hint=hint)
        self.block, self.of_prior, self.args = block, of_prior, (cause, block, hint, of_prior)


class DataError(MaxentError):
    """A fault in a table or a file."""


class Infeasible(MaxentError):
    """The constraints named in `conflict` cannot hold together, and none of them can be dropped."""

    status = "infeasible"

    def __init__(self, cause: str, conflict: Iterable[str] = ()) -> None:
        super().__init__(cause)
        self.conflict = list(conflict)
        self.args = (cause, self.conflict)


class Unbounded(MaxentError):
    """No optimum is attained."""

    status = "unbounded"


class Inaccurate(MaxentError):
    """No solver reached the tolerance in the time allowed."""

    status = "inaccurate"


class located:  # a class because `contextmanager` is slower, and this wraps every node of an expression
    """Gives a fault in the spec or the data this place, unless it has one."""

    def __init__(self, span: Span | None) -> None:
        self.span = span

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error and isinstance(error, SpecError | DataError):
            error.span = error.span or self.span


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known word most like a misspelt one, ignoring case."""
    folded = {name.casefold(): name for name in known}
    matches = difflib.get_close_matches(word.casefold(), folded, n=1, cutoff=0.6)
    return folded[matches[0]] if matches else None


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    match = nearest(word, known)
    return f"Did you mean `{match}`?" if match else None


def one_of(word: str, known: Collection[str]) -> str | None:
    """The nearest known word, or else the first few."""
    listed = ", ".join(f"`{name}`" for name in itertools.islice(known, 8)) + ", ..." * (len(known) > 8)
    return did_you_mean(word, known) or (f"The spec has {listed}." if known else None)


def near_file(path: Path) -> str | None:
    """A hint for a path at which there is no file."""
    try:
        return did_you_mean(path.name, os.listdir(path.parent))
    except FileNotFoundError:
        return f"There is no folder {path.parent.absolute()}."
    except (OSError, ValueError):
        return None
