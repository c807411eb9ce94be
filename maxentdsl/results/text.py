"""Values and tables as plain text. Users' text is printed as it is, with no markup and no control characters."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

CONTROLS = {code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)] if code != ord("\n")}
# Unicode's bidirectional controls, which would reverse the rest of a line, numbers included.
CONTROLS |= {code: f"\\u{code:04x}" for code in [*range(0x202A, 0x202F), *range(0x2066, 0x206A)]}
LONGEST_CELL = 80


def printable(text: str) -> str:
    return text.translate(CONTROLS)


def shortened(text: str, length: int) -> str:
    text = printable(text).replace("\n", " ")
    return text if len(text) <= length else f"{text[: length - 3]}..."


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def cell(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(cell, value[:8]))}{', ...' * (len(value) > 8)}]"
    if isinstance(value, float):
        return f"{value + 0.0:.0f}" if 1e6 <= abs(value) < 1e15 else f"{value + 0.0:.7g}"
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else shortened(str(value), LONGEST_CELL)


def width(text: str) -> int:
    """In a terminal's columns."""
    return sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in text if not unicodedata.combining(each))


@dataclass(frozen=True)
class TextTable:
    """A table for reading, on a terminal or on the page. `notes` say what was left out."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    notes: Sequence[str] = ()

    @property
    def numeric(self) -> list[bool]:
        """The columns that go to the right."""
        columns = range(len(self.header or (self.rows[0] if self.rows else ())))
        return [any(isinstance(row[k], float | int) for row in self.rows) for k in columns]

    def lines(self, indent: str = "") -> Iterator[str]:
        lines, numeric = [list(map(cell, row)) for row in [self.header, *self.rows] if row], self.numeric
        widths = [max(map(width, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            pads = [" " * (most - width(text)) for text, most in zip(line, widths, strict=True)]
            cells = (pad + text if right else text + pad for text, pad, right in zip(line, pads, numeric, strict=True))
            yield (indent + "  ".join(cells)).rstrip()
        yield from (f"{indent}({note})" for note in self.notes)
