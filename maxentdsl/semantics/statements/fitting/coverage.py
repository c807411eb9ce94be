"""Levels that only the targets have, or only the sample.

An exact constraint is refused for the first and gives no weight to the second. A loose one would hide both.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.problem.blocks.tabulated.outcomes import LocalShards
from maxentdsl.records import record
from maxentdsl.semantics.layout.joints import Joint
from maxentdsl.semantics.statements.fitting.constraints import Lowered
from maxentdsl.semantics.values.array import Array, Axis, Scalar
from maxentdsl.semantics.values.graph import Lazy, applies
from maxentdsl.semantics.values.text_keys import coded, listing, locate, numeric, quoted, range_coded
from maxentdsl.semantics.variables.partitioned import blank_points, points_of
from maxentdsl.semantics.variables.sampling import Points
from maxentdsl.semantics.variables.tabulate import absence, alike, gate_values, gates, only_gates, restricted
from maxentdsl.semantics.variables.unknowns import Variable, expect, unknowns_in

WHOLE = 0.98  # rounded shares that add up to this were meant for all the rows
MOST = 5  # warnings of each kind for one constraint


@record
class Coverage:
    """How the rows of one part meet the targets on one column, or on one set of columns."""

    rows: int
    matched: Ints  # the targets that some row has
    strays: int  # the rows that have no target
    stray_levels: list[Scalar]


def uncovered_levels(constraint: Lowered, joints: Mapping[Variable, Joint]) -> Iterator[str]:
    """For a loose constraint of the form `P[column == level] == share for ...`."""
    relation, axes = constraint.relation, constraint.relation.loop.axes
    subject, target = relation.subject, relation.lower
    if not (relation.within or relation.penalty) or target is not relation.upper or not isinstance(target, Array):
        return
    if not applies(subject, expect) or constraint.instances.dims:
        return
    event, (unknown, *others) = subject.arguments[0], unknowns_in(subject)
    joint = joints.get(Variable(unknown, 0))
    if others or unknown.axis.size > 1 or not joint or not joint.finite:
        return
    if not only_gates(event) or set(event.axes) != set(axes):
        return
    shares = numeric(target).flat(event.axes)
    instance = Array(np.arange(len(shares)).reshape([each.size for each in axes]), axes).flat(event.axes)
    node, axis = restricted(event, np.arange(len(shares)))
    found, absent, untargeted = list(gates(node)), list[str](), []
    groups = alike([random for random, _ in found], axis)
    pool, variable = joint.partitions, joint.variables[0]
    shards = pool.outline.derive(points_of, variable) if pool else LocalShards([joint.points])
    by_group = zip(*shards.map(_coverages, found, axis, groups, shares), strict=True)
    for group, by_part in zip(groups, by_group, strict=True):
        parts = [each for each in by_part if each]
        if len(parts) < len(by_part):
            continue
        lacking = ~np.isin(group, np.concatenate([each.matched for each in parts])) & (shares[group] > 0)
        strays = sum(each.strays for each in parts)
        if not (lacking.any() or strays):
            continue
        sides, wanted = gate_values(found, axis, group, blank_points(variable) if pool else joint.points)
        for at in np.flatnonzero(lacking)[:MOST].tolist():
            absent.append(f"{constraint.instance(int(instance[group[at]]))}: {absence(sides, wanted, at)}")
        if strays:
            untargeted.append(f"{relation.name}: {_without_target(sides[0], parts)}")
    yield from absent[:MOST] + untargeted[:MOST]


def _coverages(
    points: Points, found: list[tuple[Lazy, Array]], axis: Axis, groups: list[Ints], shares: Floats
) -> list[Coverage | None]:
    """None where a cell has a fault. Rows stray only from the targets on one column that were meant for them all."""

    def coverage(group: Ints) -> Coverage | None:
        sides, wanted = gate_values(found, axis, group, points)
        if any(side.faults for side in sides):
            return None
        at = locate(list(zip(sides, wanted, strict=True)))
        matched = group[np.bincount(at + 1, minlength=len(group) + 1)[1:] > 0]
        if not (len(sides) == 1 and len(group) > 1 and shares[group].sum() >= WHOLE and (at < 0).any()):
            return Coverage(len(at), matched, 0, [])
        codes, levels = coded(range_coded(sides[0]))
        return Coverage(
            len(at), matched, int((at < 0).sum()), [levels.items[code] for code in np.unique(codes[at < 0])]
        )

    return list(map(coverage, groups))


def _without_target(column: Array, parts: list[Coverage]) -> str:
    levels = {level for each in parts for level in each.stray_levels}
    names = listing([quoted(level) for level in sorted(levels, key=lambda level: (isinstance(level, str), level))])
    place = f" in {column.levels.column}" if column.levels and column.levels.column else ""
    strays, rows = sum(each.strays for each in parts), sum(each.rows for each in parts)
    return f"there is no target for {names}{place} ({strays:,} of {rows:,} rows)"
