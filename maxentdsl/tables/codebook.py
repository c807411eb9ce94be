"""What an SPSS or a Stata file says about its columns."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from maxentdsl.errors import DataError

SPSS, STATA = "SPSS", "Stata"
PROGRAMS = {".sav": SPSS, ".zsav": SPSS, ".dta": STATA}
Code: TypeAlias = str | float


@dataclass(frozen=True)
class Variable:
    """One column's description. Its fields are plain JSON."""

    program: str = ""  # whose conventions the cells and the format follow
    title: str = ""  # the variable label
    format: str = ""
    labels: Sequence[tuple[Code, str]] = ()  # among numbers, a text is the letter of one of Stata's .a to .z
    missing: Sequence[tuple[Code, Code]] = ()  # SPSS's closed ranges; a single value is both ends
    storage: str = "double"
    measure: str = "unknown"
    width: int = 0  # on the screen


@dataclass(frozen=True)
class Codebook:
    title: str = ""
    notes: Sequence[str] = ()
    variables: Mapping[str, Variable] = field(default_factory=dict)

    @staticmethod
    def of(saved: Mapping[str, Any]) -> Codebook:
        variables = {name: Variable(**each) for name, each in saved["variables"].items()}
        return Codebook(saved["title"], saved["notes"], variables)


def readstat(failure: str) -> Any:
    """The pyreadstat module, which takes and gives pandas frames."""
    try:
        importlib.import_module("pandas")
        return importlib.import_module("pyreadstat")
    except ImportError:
        cause = f"{failure}: SPSS and Stata files need the packages pyreadstat and pandas"
        raise DataError(cause, hint="Install them with `pip install 'maxentdsl[readstat]'`.") from None
