"""Where a function of continuous variables jumps or bends: at the sign changes of its switches."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.semantics.values.array import Array, Axis, count, number
from maxentdsl.semantics.values.graph import Lazy, Value, lift, specimen, walk
from maxentdsl.semantics.values.pointwise import (
    divide,
    equal,
    extreme,
    function_of,
    modulo,
    multiply,
    operand,
    ordered,
    subtract,
)
from maxentdsl.semantics.values.text_keys import numeric
from maxentdsl.semantics.variables.reductions import best, extremum
from maxentdsl.semantics.variables.tabulate import Points, sample
from maxentdsl.semantics.variables.unknowns import unknowns_in


def switches(nodes: Iterable[Value], *, integer: bool = False) -> list[Value]:
    """On `integer` outcomes, an equality can hold with some mass, so it is a switch too."""
    found = (switch for node in nodes for each in walk(node) if isinstance(each, Lazy) for switch in own(each, integer))
    return [switch for switch in found if isinstance(switch, Lazy)]


def own(node: Lazy, integer: bool) -> Iterator[Value]:
    operation, arguments, name = node.operation, node.arguments, node.options.get("name")
    if not all(isinstance(known, Array) and not known.levels for known in map(specimen, arguments)):
        return
    if operation in (ordered, extreme) or (operation is equal and integer):
        yield from itertools.starmap(subtract, itertools.combinations(arguments, 2))
    elif operation is function_of and name in ("abs", "sign"):
        yield arguments[0]
    elif operation in (extremum, best):
        axis = node.options["segments"].axis
        yield subtract(arguments[0], lift(arguments[0], {axis: Axis(axis.size).positions}))
    elif operation is modulo or (operation is function_of and name == "floor"):
        whole = divide(*arguments) if operation is modulo else arguments[0]
        yield function_of(multiply(number(math.pi), whole), name="sin")


def evaluated(nodes: Sequence[Value], points: Points) -> Floats:
    """A row for each iteration and component of each node that these points determine."""
    known = {variable.unknown for variable in points.values}
    rows = [np.zeros((0, points.axis.size))]
    for node in nodes:
        if known.issuperset(unknowns_in(node)):
            values = numeric(operand(sample(node, points))).flat((points.axis, *node.axes))
            rows.append(values.reshape(points.axis.size, count(node.axes) * math.prod(values.shape[1:])).T)
    return np.concatenate(rows)
