"""What the declaring statements are given, and what they collect."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from maxentdsl.arrays import Floats
from maxentdsl.problem.curves.curve import Search
from maxentdsl.records import record
from maxentdsl.semantics.statements.tunings import Tuning
from maxentdsl.semantics.values.array import Array
from maxentdsl.semantics.values.frames import Source
from maxentdsl.semantics.variables.unknowns import Unknown
from maxentdsl.tables import Table


@record
class Inputs:
    """What the caller adds to a spec. `table` opens the table of a `data` name, given the path that the spec wrote."""

    table: Callable[[str, str | None], Table]
    supplied: Sequence[str] = ()  # the `data` names that the caller overrides
    params: Mapping[str, Array] = field(default_factory=dict)
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    replicate: Mapping[str, Floats] | None = None  # the multiplicities of a sample's rows, by `data` name


@dataclass(eq=False)
class Reading:
    inputs: Inputs
    samples: Collection[str] = ()  # the `data` names that have a design
    sources: dict[str, Source] = field(default_factory=dict)  # by `data` name
    unknowns: list[Unknown] = field(default_factory=list)
    search: Search | None = None
    tuning: Tuning | None = None
