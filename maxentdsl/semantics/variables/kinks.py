"""Where a function of continuous variables jumps or bends: at the sign changes of its switches."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.semantics.values.array import Array, count
from maxentdsl.semantics.values.graph import Lazy, Value, specimen, walk
from maxentdsl.semantics.values.pointwise import equal, operand
from maxentdsl.semantics.values.text_keys import numeric
from maxentdsl.semantics.variables.sampling import Points, sample
from maxentdsl.semantics.variables.unknowns import unknowns_in


def switches(nodes: Iterable[Value], *, integer: bool = False) -> list[Value]:
    """On `integer` outcomes, an equality can hold with some mass, so it is a switch too."""
    found: list[Value] = []
    for node in (each for top in nodes for each in walk(top) if isinstance(each, Lazy)):
        numbers = all(isinstance(known, Array) and not known.levels for known in map(specimen, node.arguments))
        if node.operation.kinks and numbers and (integer or node.operation is not equal):
            found += node.operation.kinks(*node.arguments, **node.options)
    return [switch for switch in found if isinstance(switch, Lazy)]


def evaluated(nodes: Sequence[Value], points: Points) -> Floats:
    """A row for each iteration and component of each node that these points determine."""
    known = {variable.unknown for variable in points.values}
    rows = [np.zeros((0, points.axis.size))]
    for node in nodes:
        if known.issuperset(unknowns_in(node)):
            values = numeric(operand(sample(node, points))).flat((points.axis, *node.axes))
            rows.append(values.reshape(points.axis.size, count(node.axes) * math.prod(values.shape[1:])).T)
    return np.concatenate(rows)
