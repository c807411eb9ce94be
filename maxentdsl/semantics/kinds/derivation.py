"""What `explain` hands to a kind of unknown, to have its distribution written out."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

from maxentdsl.semantics.layout.placement import Layout
from maxentdsl.semantics.variables.unknowns import Unknown
from maxentdsl.syntax.formulas import Algebra, Monomial, atom, total


@dataclass
class SolutionFactor:
    """Unknowns that are independent of all others in the solution, P = prior * exp(S) / Z."""

    unknowns: list[Unknown]
    layout: Layout
    algebra: Algebra
    part: str = "S"  # the name of their part of S
    terms: list[Monomial] | None = None  # of that part, if they can be spelt out
    log_z: str | None = None  # their term in log Z
    condition: str | None = None  # without which that term is infinite

    @property
    def tag(self) -> str:
        return "_".join(unknown.name for unknown in self.unknowns)

    @cached_property
    def indices(self) -> list[str]:
        """Names for the indices of a family, which the spec does not use."""
        keys, taken = self.unknowns[0].keys, set(re.findall(r"\w+", self.unknowns[0].span.source.text))
        return ([name for name in "ijmnuvIJ" if name not in taken] + [f"index_{k}" for k in range(len(keys))])[
            : len(keys)
        ]

    def leaf(self, term: Monomial) -> tuple[list[str], list[str]] | None:
        unknown = self.unknowns[0]
        return self.algebra.leaf(term, unknown.name, bool(unknown.keys), len(unknown.space.dims))

    def coefficient(self, kernel: str | None = None) -> str | None:
        """That of one member in S; for a GP, with the kernel at each input."""
        texts = []
        for term in self.terms or ():
            keys, inputs = self.leaf(term) or ([], [])
            matches = [f"{atom(key)} == {index}" for key, index in zip(keys, self.indices, strict=True)]
            point = inputs[0] if len(inputs) == 1 else f"[{', '.join(inputs)}]"
            texts.append(term.text("1", *matches, *([f"kernel({point}, {kernel})"] if kernel else []), rank=0))
        return None if self.terms is None else total(texts)

    def log_z_is(self, text: str) -> str:
        return f"{self.log_z} = {text}" + f", summed over {', '.join(self.indices)}" * bool(self.indices)
