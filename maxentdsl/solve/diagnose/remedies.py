"""Which instances of conflicting constraints are at fault, and how far they must give way. Both are found by trials."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.problem.terms import Term, bounds_of
from maxentdsl.solve.diagnose.reach import listing
from maxentdsl.solve.diagnose.trials import Demands, Trials, irreducible

SEARCH_SECONDS = 2.5  # after which a search starts no further trial
MAX_INSTANCES = 1024  # the most among which a smaller conflict is looked for
MAX_WIDENINGS = 24
WIDENED = 2  # the constraints for which a widening is measured
BRACKET = 1.1  # the search for a width ends when one that does is within this factor of one that does not


def few_instances(trials: Trials, demands: Demands, ray: Mapping[Term, Floats]) -> list[str]:
    """A line that names a small set of instances that conflict, unless the constraints' names say as much."""
    if not ray or all(term.size == bounds_of(term).side ** 2 for term in demands.terms):
        return []
    terms, deadline = list(ray), time.monotonic() + SEARCH_SECONDS
    loads = [np.abs(ray[term]).reshape(-1, bounds_of(term).side ** 2).max(axis=1) for term in terms]
    owners = np.repeat(np.arange(len(terms)), [len(each) for each in loads])
    units, load = np.concatenate([np.arange(len(each)) for each in loads]), np.concatenate(loads)

    def narrow(chosen: list[int]) -> set[int] | None:
        """Instances are numbered through all the terms; a matrix is one."""
        parts = {}
        for owner in np.unique(owners[chosen]):
            own, entries = np.array(chosen)[owners[chosen] == owner], bounds_of(terms[owner]).side ** 2
            parts[terms[owner].take((units[own, None] * entries + np.arange(entries)).ravel())] = own
        verdict = trials.judge(Demands(tuple(parts), (), demands.ratios))
        used = (parts[part][each.reshape(len(parts[part]), -1).any(axis=1)] for part, each in verdict.ray.items())
        return {int(instance) for each in used for instance in each} or None

    ranked = np.argsort(-load, kind="stable")[: np.count_nonzero(load)].tolist()
    count = 2
    while count < len(ranked) and not narrow(ranked[:count]):
        count *= 2
        if count > MAX_INSTANCES or time.monotonic() > deadline:
            return [f"The conflict rests most on {listing(_labels(ranked[:5], terms, owners, units))}."]
    labels = _labels(sorted(irreducible(ranked[:count], narrow, deadline)), terms, owners, units)
    if set(labels) <= set(demands.names):
        return []
    return [f"These {len(labels):,} conflict: {listing(labels)}." if len(labels) > 1 else f"At fault: {labels[0]}."]


def _labels(instances: list[int], terms: list[Term], owners: Ints, units: Ints) -> list[str]:
    places = ((terms[owners[each]], int(units[each])) for each in instances)
    return list(dict.fromkeys(term.origin.instance(unit * bounds_of(term).side ** 2) for term, unit in places))


def remedies(trials: Trials, demands: Demands) -> list[str]:
    """For the last few constraints, what would end this conflict. A conditional one's rows are in other units."""
    conditional = {event.origin.name for event in demands.events}
    names = [name for name in demands.names if name not in conditional and name not in demands.ratios]
    deadline = time.monotonic() + SEARCH_SECONDS
    lines = (_remedy(trials, demands, name, deadline) for name in reversed(names[-WIDENED:]))
    return [line for line in lines if line]


def _remedy(trials: Trials, demands: Demands, name: str, deadline: float) -> str | None:
    terms = demands.only([name]).terms
    lower, upper = (np.concatenate([getattr(term.cost, side) for term in terms]) for side in ("lower", "upper"))
    one_sided = np.isinf(lower) | np.isinf(upper)
    if len(lower) > 1 and one_sided.any():
        return f"To let some instances miss, add `soft linear(C)` to `{name}`."
    short, width = _widening(trials, demands, name, deadline)
    if width == np.inf:
        return None
    sides = np.abs(np.append(lower, upper))
    if width < 1e-10 * (sides[np.isfinite(sides)].max(initial=0) or 1):
        return f"`{name}` is on the very edge: any loosening of it would end this conflict."
    ends = "would end this conflict" + ("." if width <= BRACKET**2 * short else ", and less may do.")
    if np.array_equal(lower, upper):
        return f"`within {width:g}` on `{name}` {ends}"
    if one_sided.all():
        bound = f"{lower[0] - width:.10g}" if np.isfinite(lower[0]) else f"{upper[0] + width:.10g}"
        return f"In `{name}`, {terms[0].origin.subject} can reach {bound}: that change {ends}"
    return f"Widening `{name}` by {width:g} on each side {ends}"


def _widening(trials: Trials, demands: Demands, name: str, deadline: float) -> tuple[float, float]:
    """Widths of two digits that trials have not and have shown to be enough, by a search on a log scale."""
    sides = np.abs(np.concatenate([[bounds_of(t).lower, bounds_of(t).upper] for t in demands.only([name]).terms], 1))
    width, stride = float(sides[np.isfinite(sides)].mean()) / 8 or 0.1, 2.0
    short, enough = 0.0, np.inf
    for _ in range(MAX_WIDENINGS):
        width = float(f"{width:.2g}")
        late = time.monotonic() > deadline + (SEARCH_SECONDS if enough == np.inf else 0)
        if not short < width < enough or enough <= BRACKET * short or late:
            break
        terms = tuple(_widened(term, width) if term.origin.name == name else term for term in demands.terms)
        short, enough = (short, width) if trials.judge(replace(demands, terms=terms)).feasible else (width, enough)
        if short and enough < np.inf:
            width = np.sqrt(short * enough)
        else:
            width, stride = short * stride or enough / stride, 2 * stride
    return short, enough


def _widened(term: Term, width: float) -> Term:
    bounds = bounds_of(term)
    return replace(term, cost=replace(bounds, lower=bounds.lower - width, upper=bounds.upper + width))
