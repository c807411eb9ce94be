"""A small language for maximum entropy and its relatives, with answers that are certified or refused."""

from maxentdsl.api import Program, Solution, compile, load, load_solution
from maxentdsl.errors import DataError, Inaccurate, Infeasible, MaxentError, SpecError, Unbounded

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
