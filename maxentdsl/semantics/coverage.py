"""Levels that only the targets have, or only the sample.

An exact constraint is refused for the first and gives no weight to the second. A loose one would hide both.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from maxentdsl.arrays import Mask
from maxentdsl.semantics.array import Array
from maxentdsl.semantics.constraints import Lowered
from maxentdsl.semantics.joints import Joint
from maxentdsl.semantics.tabulate import absences, alike, gate_values, gates, only_gates, restricted
from maxentdsl.semantics.texts import coded, counted_off, listing, locate, numeric, quoted
from maxentdsl.semantics.unknowns import Variable, expect, unknowns_in
from maxentdsl.semantics.values import Lazy

WHOLE = 0.98  # rounded shares that add up to this were meant for all the rows
MOST = 5  # warnings of each kind for one constraint


def uncovered_levels(constraint: Lowered, joints: Mapping[Variable, Joint]) -> Iterator[str]:
    """For a loose constraint of the form `P[column == level] == share for ...`."""
    relation, axes = constraint.relation, constraint.relation.loop.axes
    subject, target = relation.subject, relation.lower
    if not (relation.within or relation.penalty) or target is not relation.upper or not isinstance(target, Array):
        return
    if not isinstance(subject, Lazy) or subject.operation is not expect or constraint.instances.dims:
        return
    event, (unknown, *others) = subject.arguments[0], unknowns_in(subject)
    joint = joints.get(Variable(unknown, 0))
    if others or unknown.axis.size > 1 or not joint or not joint.finite or joint.partitions:
        return
    if not only_gates(event) or set(event.axes) != set(axes):
        return
    shares = numeric(target).flat(event.axes)
    instance = Array(np.arange(len(shares)).reshape([each.size for each in axes]), axes).flat(event.axes)
    node, axis = restricted(event, np.arange(len(shares)))
    found, absent, untargeted = list(gates(node)), [], []
    for group in alike([random for random, _ in found], axis):
        sides, wanted = gate_values(found, axis, group, joint.points)
        if any(side.faults for side in sides):
            continue
        at = locate(list(zip(sides, wanted, strict=True)))
        for row, remark in absences(group, at[at >= 0], sides, wanted).items():
            if shares[row] > 0:
                absent.append(f"{constraint.instance(int(instance[row]))}: {remark}")
        if len(sides) == 1 and len(group) > 1 and shares[group].sum() >= WHOLE and (at < 0).any():
            untargeted.append(f"{relation.name}: {_without_target(sides[0], at < 0)}")
    yield from absent[:MOST] + untargeted[:MOST]


def _without_target(column: Array, rows: Mask) -> str:
    codes, levels = coded(counted_off(column))
    names = listing([quoted(levels.items[code]) for code in np.unique(codes[rows])])
    place = f" in {levels.column}" if levels.column else ""
    return f"there is no target for {names}{place} ({rows.sum():,} of {len(rows):,} rows)"
