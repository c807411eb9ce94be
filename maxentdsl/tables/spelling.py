"""How people spell numbers.

A spelling is checked against one pattern and then rewritten as a plain decimal, so that there is one rounding:
`52.3%` becomes `52.3e-2`, not 52.3 / 100. The patterns mean the same to Python's `re` and to Arrow's RE2.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

MARKS = (".", ",")
OTHER_MARK = {".": ",", ",": "."}
TRUTHS = {"true": 1.0, "false": 0.0}
CURRENCY = "[$€£¥₹]"
AMBIGUOUS = r"^[^0-9.,]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9.,eE]*$"  # 1.234 and 1,234 are numbers under either mark
MINUS = "[\u2212\u2013]"
APOSTROPHES = "'\u2019"


@dataclass(frozen=True)
class Dialect:
    """The conventions of a file whose cells are all text."""

    delimiter: str = ","
    mark: str | None = None  # the decimal mark, if the file's numbers show it
    bom: bool = False  # whether a copy in UTF-8 needs a byte-order mark to open as the original did


def number_pattern(mark: str) -> str:
    """Matches the numbers whose decimal mark is `mark`."""
    separators = (f"[{OTHER_MARK[mark]}]", " ", f"[{APOSTROPHES}]")
    groups = "|".join(f"(?:{separator}[0-9]{{3}})+" for separator in separators)
    lakhs = "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if mark == "." else ""
    digits = f"(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{groups}){lakhs})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
    sign = f"(?:[-+]|{MINUS})?"
    forms = (
        f"{sign}{digits}(?:[eE]{sign}[0-9]+| ?%| ?{CURRENCY})?",
        f"(?:{sign}{CURRENCY} ?|{CURRENCY} ?{sign}){digits}",
        f"{sign}(?i:inf|infinity)",
    )
    return f"^(?:{'|'.join(forms)})$"


def rewrites(mark: str) -> tuple[tuple[str, str], ...]:
    """The substitutions that turn a match of `number_pattern(mark)` into a plain decimal."""
    return (f"[{OTHER_MARK[mark]} +{APOSTROPHES}]|{CURRENCY}", ""), (",", "."), (MINUS, "-"), ("%", "e-2")


def spell(text: str, mark: str = ".") -> float:
    """The number that a text spells, else NaN."""
    text = text.strip()
    if not re.match(number_pattern(mark), text, re.ASCII):
        return TRUTHS.get(text.lower(), math.nan)
    for pattern, replacement in rewrites(mark):
        text = re.sub(pattern, replacement, text)
    return float(text)


def is_number(text: str) -> bool:
    """Whether a text is a number under either decimal mark."""
    return any(re.match(number_pattern(mark), text.strip(), re.ASCII) for mark in MARKS)
