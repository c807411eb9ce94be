"""The text of a spec, from a file or a string."""

from __future__ import annotations

import os
import re
import textwrap
from pathlib import Path

from maxentdsl.errors import Source, Span, SpecError, near_file
from maxentdsl.syntax.spec_limits import MAX_SPEC_SIZE, too_large
from maxentdsl.tables.reading.decoding import decode

CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")


def read_spec(path: str | os.PathLike[str]) -> Source:
    name = os.fspath(path)
    try:
        with open(name, "rb") as file:
            content = file.read(MAX_SPEC_SIZE + 1)
    except OSError as error:
        if "\n" in name:
            raise SpecError("this is a spec's text, not a path", hint="Use `compile` for a text.") from None
        hint = near_file(Path(name)) if isinstance(error, FileNotFoundError) else None
        raise SpecError(f"cannot read the spec {name}: {error.strerror}", hint=hint) from None
    if len(content) > MAX_SPEC_SIZE:
        raise too_large(name)
    hint = "A spec is a .med file of plain text, in UTF-8. A table goes after `--data`."
    try:
        text = _plain(decode(content)[0])
    except UnicodeDecodeError:
        text = None
    if text is None or content.startswith((b"PK\x03\x04", rb"{\rtf")):
        raise SpecError(f"{name} is not a text file", hint=hint)
    if control := CONTROL_CHARACTER.search(text):
        line = Span(Source(name, text), *control.span()).line
        raise SpecError(f"{name} is not a text file: line {line} has the control character {control[0]!a}", hint=hint)
    if not text.strip():
        raise SpecError(f"{name} is empty")
    return Source(name, text)


def spec_source(name: str, text: str) -> Source:
    """A spec given as a string, which may be indented as a whole."""
    if len(text) > MAX_SPEC_SIZE:
        raise too_large(name)
    return Source(name, textwrap.dedent(_plain(text)))


def _plain(text: str) -> str:
    """The text with no byte-order mark and one kind of line end."""
    return re.sub(r"\r\n?|[\x85\u2028\u2029]", "\n", text.removeprefix("\ufeff"))
