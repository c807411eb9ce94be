"""A variable on a finite domain or on a line, whose distribution is a table or a density on a grid.

Variables that meet in an expectation share a distribution, so `layout/joints.py` makes their blocks.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from maxentdsl.arrays import Ints
from maxentdsl.errors import DataError, Span, SpecError
from maxentdsl.problem.blocks.tabulated.distances import DISTANCES, KL, Distance
from maxentdsl.records import record
from maxentdsl.semantics.kinds.declaring import DeclaredPrior, Members
from maxentdsl.semantics.kinds.derivation import SolutionFactor
from maxentdsl.semantics.values.array import Array, show, union
from maxentdsl.semantics.values.frames import Row, field_of
from maxentdsl.semantics.values.graph import (
    Lazy,
    Value,
    applies,
    describe,
    dims_of,
    known_array,
    operation,
    specimen,
    walk,
)
from maxentdsl.semantics.values.pointwise import compute, exp, operand
from maxentdsl.semantics.values.text_keys import listing, numeric, quoted
from maxentdsl.semantics.variables.unknowns import Finite, Kind, LogPrior, Unknown, draw, unknowns_in


class TabulatedKind(Kind):
    tabulated = True

    def derivation(self, factor: SolutionFactor) -> Iterator[str]:
        layout, tag, part = factor.layout, factor.tag, factor.part
        joints = list(dict.fromkeys(joint for v, joint in layout.joints.items() if v.unknown in factor.unknowns))
        graphs = [each for each in layout.graphs if set(each.variables.members) & set(factor.unknowns)]
        parts = len(joints) + len(set(graphs) & set(layout.unlisted))
        names = ", ".join(unknown.name for unknown in factor.unknowns)
        lacking = [unknown.name for unknown in factor.unknowns if not unknown.densities]
        weight = "" if len(lacking) == len(factor.unknowns) else f"prior({names}) * "
        limits = list(dict.fromkeys(limit.name for joint in joints for limit in joint.ratio_limits))
        if (distance := factor.unknowns[0].distance) != KL:
            yield f"P({names}) = prior({names}) * F({part} + nu), where nu makes the total 1"
            yield f"F(u) = {distance.link}" + f", within the bounds of {', '.join(limits)}" * bool(limits)
            yield f"{factor.log_z} stands for E[{part}] less the {distance.name} distance from the prior, at that P"
        elif limits:
            yield f"P({names}) = prior({names}) * clip(exp({part} + nu)), where nu makes the total 1"
            yield f"clip keeps the ratio within the bounds of {', '.join(limits)}"
            divergence = "- KL(P || prior)" if weight else "+ entropy(P)"
            yield f"{factor.log_z} stands for E[{part}] {divergence} at that P, its largest within those bounds"
        else:
            yield f"P({names}) = {weight}exp({part}) / Z_{tag}"
            outcomes = sum(joint.tabulated.outcomes for joint in joints if joint.finite)
            operation = "sum" if all(joint.integer for joint in joints) else "integral"
            domain = (
                f"{outcomes:,} outcome{'s' * (outcomes > 1)}"
                if all(j.finite for j in joints) and len(joints) == parts == 1
                else "the domain"
            )
            yield f"Z_{tag} = the {operation} of {weight}exp({part}) over {domain}"
        if parts > 1:
            yield f"This falls into {parts:,} independent distributions, each with its own terms of {part}."
        if graphs:
            yield from [f"Take that of {graphs[0].name}."] * (parts > 1)
            yield from graphs[0].description()
        if lacking:
            yield f"With no prior for {', '.join(lacking)}, minus the entropy stands for KL."


@record
class Weights(DeclaredPrior):
    log: Value
    distance: Distance

    @staticmethod
    def of(weight: Value, distance: Value | None = None) -> Weights:
        if dims_of(weight):
            raise SpecError(f"a weight must be a number, and this is {describe(weight)}")
        named = show(known_array(distance, "`distance`").scalars().flat[0]) if distance else KL.name
        if named not in DISTANCES:
            hint = f"The distances are {listing(list(map(quoted, DISTANCES)))}."
            raise SpecError(f"`{named}` is not a distance", hint=hint)
        if applies(weight, exp):
            return Weights(weight.arguments[0], DISTANCES[named])  # exact where the weight itself would underflow
        fields = [node for node in walk(weight) if applies(node, field_of)]
        cells = [node.arguments for node in fields if isinstance(specimen(node.arguments[0]), Row)]
        names = [show(name.scalars().item()) for _, name in cells if isinstance(name, Array) and not name.axes]
        rows = [row for row, _ in cells if applies(row, draw)]
        return Weights(log_weight(weight, *rows[:1], columns=tuple(dict.fromkeys(names))), DISTANCES[named])

    def declare(self, unknown: Unknown, members: Members, chosen: Ints, span: Span) -> None:
        if self.distance != KL and not isinstance(unknown.domain, Finite):
            raise SpecError(f"the {self.distance.name} distance needs a finite domain, such as a table")
        if self.distance != unknown.distance and len(chosen) < unknown.axis.size:
            raise SpecError(f"a distance applies to all of `{unknown.name}`, so one `prior` must cover every member")
        add_log_prior(unknown, LogPrior(chosen, members.axis, self.log, span))
        unknown.distance = self.distance


@operation(partials=(np.reciprocal,))
def log_weight(weight: Value, row: Row | None = None, *, columns: tuple[str, ...] = ()) -> Array:
    """`row` is the one whose `columns` the weight was computed from, if any."""
    array = numeric(operand(weight))
    array = array.on(union(array.axes, row.index.axes)) if row else array

    def error(position: int) -> DataError:
        value = show(array.data.flat[position])
        if row is None:
            return DataError(f"a weight cannot be negative, and that of outcome {position + 1} is {value}")
        place = row.frame.place(int(row.index.on(array.axes).data.flat[position]))
        place += f", column{'s' * (len(columns) > 1)} {listing([f'`{name}`' for name in columns])}" * bool(columns)
        return DataError(f"{place}: a weight cannot be negative, and this one is {value}")

    return compute(np.log, array.flagged(array.data < 0, error))


def add_log_prior(unknown: Unknown, prior: LogPrior) -> None:
    if unknown.space.dims:
        raise SpecError("the prior of a vector or matrix of reals must be `Normal` or `Flat`")
    if set(unknowns_in(prior.log)) - {unknown} or (isinstance(prior.log, Lazy) and prior.log.expected):
        raise SpecError(f"the prior of `{unknown.name}` may depend on `{unknown.name}` alone")
    unknown.densities.append(prior)
