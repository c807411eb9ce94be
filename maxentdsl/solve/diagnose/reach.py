"""Rows, and sums of rows, whose bounds lie outside all that the blocks' moments can give."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.problem.terms import Term, bounds_of
from maxentdsl.solve.diagnose.trials import Demands, Trials

PROBE_SECONDS = 1.0  # for each kind of probe, which goes first to the rows that the ray leans on most
MAX_CANDIDATES = 20_000  # rows of one term
MAX_FAULTS = 50
ROUNDING = 1e-11


@dataclass(frozen=True)
class Fault:
    names: list[str]
    text: str


@dataclass(frozen=True)
class _Miss:
    """A sum of rows can reach from `least` to `most`, and `bound` lies outside."""

    least: float
    most: float
    bound: float
    equality: bool

    @property
    def fixed(self) -> bool:
        return bool(np.isclose(self.least, self.most, rtol=ROUNDING, atol=0))

    @property
    def of_shares(self) -> bool:
        return bool(np.isclose(self.most, 1, rtol=ROUNDING, atol=0)) and self.least >= 0

    def texts(self) -> tuple[str, str]:
        """What is asked and what can be reached, with the digits that tell them apart."""
        edge = self.most if self.bound > self.most else self.least
        digits = next((count for count in range(6, 17) if f"{edge:.{count}g}" != f"{self.bound:.{count}g}"), 17)
        least, most, bound = (f"{value + 0.0:.{digits}g}" for value in (self.least, self.most, self.bound))
        asked = bound if self.equality else f"at least {bound}" if self.bound > self.most else f"at most {bound}"
        if self.fixed:
            return asked, most
        if np.isinf(self.least) or np.isinf(self.most):
            return asked, f"at most {most}" if np.isinf(self.least) else f"no less than {least}"
        return asked, f"{least} to {most}"


def rows_out_of_reach(trials: Trials, demands: Demands, ray: Mapping[Term, Floats]) -> list[Fault]:
    """The instances that are impossible alone, given the ratio bounds."""
    candidates = [
        (term.origin.remark(row) is None, -weight, row, term)
        for term in demands.terms
        for row, weight in _bounded_rows(term, ray)
    ]
    candidates.sort(key=lambda each: each[:2])
    faults: list[Fault] = []
    deadline = time.monotonic() + PROBE_SECONDS
    for *_, row, term in candidates:
        if miss := _miss(trials, {term: [row]}, demands.ratios):
            origin, (asked, reach) = term.origin, miss.texts()
            can = "is always" if miss.fixed else "can reach"
            why = origin.remark(row) or f"{_given(demands)}{origin.subject} {can} {reach}, but must be {asked}"
            if miss.of_shares and not miss.fixed and 2 <= miss.bound <= 100:
                why += " (a percentage needs its % sign)"
            faults.append(Fault([origin.name], f"{origin.instance(row)}: {why}"))
        if len(faults) >= MAX_FAULTS or time.monotonic() > deadline:
            break
    return faults


def sums_out_of_reach(trials: Trials, demands: Demands, ray: Mapping[Term, Floats]) -> list[Fault]:
    """The smallest families of instances, such as one variable's levels, whose bounds add up to the impossible."""
    faults: list[Fault] = []
    found: list[set[tuple[Term, int]]] = []
    deadline = time.monotonic() + PROBE_SECONDS
    for (name, label), members in _families(demands.terms, ray):
        rows: dict[Term, list[int]] = defaultdict(list)
        for term, row in members:
            rows[term].append(row)
        miss = None if any(each <= members for each in found) else _miss(trials, rows, demands.ratios)
        # A sum that can vary is a telling one only for shares; where it cannot, it is the cause of the conflict.
        if miss and (miss.fixed or miss.of_shares):
            (asked, reach), place = miss.texts(), f"{name}[{label}]" if label else name
            what = "shares" if miss.of_shares else "targets"
            limit = f"not {reach}" if miss.fixed else f"but {_given(demands)}their sum can reach {reach}"
            if miss.fixed and miss.equality and abs(miss.bound - miss.most) <= 0.02 * abs(miss.most):
                limit += " (if they are rounded, allow for it with `within`)"
            faults.append(Fault([name], f"{place}: the {what} add up to {asked}, {limit}"))
            found.append(members)
        if len(faults) >= MAX_FAULTS or time.monotonic() > deadline:
            break
    return faults


def listing(words: Sequence[str], most: int = 8) -> str:
    shown = [*words[:most], f"{len(words) - most:,} more"] if len(words) > most else words
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def _given(demands: Demands) -> str:
    return f"under {listing([f'`{name}`' for name in demands.ratios])}, " if demands.ratios else ""


def _bounded_rows(term: Term, ray: Mapping[Term, Floats]) -> Iterator[tuple[int, float]]:
    """The rows whose reach may be finite, with their weights in the ray."""
    candidate = np.full(term.size, bounds_of(term).side == 1)
    for block, design in term.designs.items():
        if block.mean_only:
            candidate &= design.absolute().matvec(np.ones(block.size)) == 0
    rows, weights = np.flatnonzero(candidate), np.abs(ray.get(term, np.zeros(term.size)))
    chosen: Ints = rows[np.argsort(-weights[rows], kind="stable")[:MAX_CANDIDATES]]
    return zip(chosen.tolist(), weights[chosen].tolist(), strict=True)


def _families(terms: Iterable[Term], ray: Mapping[Term, Floats]) -> list[tuple[tuple[str, str], set[tuple[Term, int]]]]:
    """Each constraint's rows, and those whose labels agree in the first part or in all but one; likeliest first."""
    members: dict[tuple[str, str], set[tuple[Term, int]]] = defaultdict(set)
    leaning: dict[tuple[str, str], float] = defaultdict(float)
    for term in terms:
        for row, weight in _bounded_rows(term, ray):
            parts = term.origin.label(row).split(", ")
            patterns = [[*parts[:at], "...", *parts[at + 1 :]] for at in range(len(parts))] + [[parts[0], "..."]]
            for label in ["", *(", ".join(pattern) for pattern in patterns if len(parts) > 1)]:
                members[term.origin.name, label].add((term, row))
                leaning[term.origin.name, label] += weight
    keys = [key for key in members if len(members[key]) > 1]
    keys.sort(key=lambda key: (not leaning[key], key[1].startswith("..."), not key[1], len(members[key])))
    return [(key, members[key]) for key in keys]


def _miss(trials: Trials, rows: Mapping[Term, list[int]], ratios: Collection[str]) -> _Miss | None:
    weights = {term: np.bincount(chosen, minlength=term.size).astype(float) for term, chosen in rows.items()}
    lower = sum(float(bounds_of(term).lower[chosen].sum()) for term, chosen in rows.items())
    upper = sum(float(bounds_of(term).upper[chosen].sum()) for term, chosen in rows.items())
    least = -trials.reach({term: -each for term, each in weights.items()}, ratios)
    most = trials.reach(weights, ratios)
    margin = ROUNDING * sum(abs(value) for value in (least, most, lower, upper) if np.isfinite(value))
    if lower > most + margin or upper < least - margin:
        return _Miss(least, most, lower if lower > most else upper, lower == upper)
    return None
