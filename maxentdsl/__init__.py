"""A small language for maximum entropy and its relatives, with answers that are certified or refused."""

from importlib import import_module
from typing import TYPE_CHECKING

from maxentdsl.errors import DataError, Inaccurate, Infeasible, MaxentError, SpecError, Unbounded

if TYPE_CHECKING:
    from maxentdsl.api import Program, Solution, compile, load, load_solution

__all__ = [
    "DataError",
    "Inaccurate",
    "Infeasible",
    "MaxentError",
    "Program",
    "Solution",
    "SpecError",
    "Unbounded",
    "compile",
    "load",
    "load_solution",
]


def __getattr__(name: str) -> object:
    """The interface, and numpy with it, loads on first use, so that the command line is in control from its start."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("maxentdsl.api"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
