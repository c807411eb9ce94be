"""Tables made from a solution: distributions, table reports and predictions."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import chain
from typing import cast

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.errors import SpecError, one_of
from maxentdsl.results.solved import SolvedSpec
from maxentdsl.results.values import to_columns
from maxentdsl.semantics.compiler import Compiled, statement_at
from maxentdsl.semantics.evaluate.functions import Reported
from maxentdsl.semantics.posterior.laws import marginal_log_density
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.array import Array, Axis, check_cells, vector
from maxentdsl.semantics.values.frames import Frame, Row
from maxentdsl.semantics.values.graph import Lazy, Value
from maxentdsl.semantics.values.loops import element
from maxentdsl.semantics.values.pointwise import operand
from maxentdsl.semantics.values.text_keys import listing
from maxentdsl.semantics.variables.unknowns import Finite, Variable
from maxentdsl.tables import Column, Table, build, side_by_side
from maxentdsl.tables.column import Arrow

DENSITY_POINTS = 1001


def output_name(compiled: Compiled, name: str | None) -> str:
    """What `--out` names, checked before the solve."""
    families = [unknown.name for unknown in compiled.spec.unknowns if unknown.kind.tabulated]
    reports = list(compiled.spec.declared(Reported))
    if name is None:
        if len(families) == 1:
            return listable(compiled, families[0])
        choices = f": one of {listing(families + reports)}" if families + reports else ""
        raise SpecError(f"`--out` needs a name{choices}", hint="Write `--out NAME=FILE`.")
    known = [*families, *reports, *(variable.name for variable in compiled.assembly.layout.tabulated)]
    if name not in known:
        raise SpecError(f"`{name}` is no report and no tabulated distribution", hint=one_of(name, dict.fromkeys(known)))
    return listable(compiled, name)


def listable(compiled: Compiled, name: str) -> str:
    """Refuses a family whose joint distribution has too many outcomes to list."""
    for network in compiled.assembly.layout.unlisted:
        for unknown in (each for each in network.variables.members if each.name == name and each.keys):
            if network.block.status == "optimal" and network.variables.log_outcomes > math.log(limits.JOINT + 0.5):
                cause = f"the joint distribution of `{name}` has too many outcomes to list"
                hint = f"Add `report sample = draws({name}, 10000)`, and write that with `--out sample=FILE`."
                raise SpecError(cause, unknown.span, hint)
    return name


def output_table(solved: SolvedSpec, name: str) -> tuple[Arrow, Table | None]:
    """A report or a distribution, and the table whose conventions it should be written in."""
    if name in solved.reports:
        report = solved.reports[name]
        if isinstance(report, Array):
            return array_table(name, report), None
        return frame_table(report if isinstance(report, Frame) else report.table(Axis(1)), {})
    return distribution_table(solved, variables_named(solved.compiled, name))


def variables_named(compiled: Compiled, name: str) -> list[Variable]:
    return [each for each in compiled.assembly.layout.tabulated if name in (each.name, each.unknown.name)]


def frame_table(frame: Frame, more: dict[str, Column]) -> tuple[Arrow, Table | None]:
    base = frame.source.table if frame.source else None
    columns = side_by_side(*(to_columns(name, array, frame.axis) for name, array in frame.extra.items()), more)
    keep = [name for name in base.names if name not in frame.extra] if base and frame.extra else None
    return build(columns, base, frame.rows, keep), base


def array_table(name: str, array: Array) -> Arrow:
    axis = Axis(array.shape[0] if array.dims else 1)
    if not array.dims:
        return build(to_columns(name, array, axis))
    labels, values = (operand(element(each, axis.positions)) for each in (array.dims[0].values, array))
    return build(side_by_side(to_columns("label", labels, axis), to_columns(name, values, axis)))


def distribution_table(solved: SolvedSpec, variables: list[Variable]) -> tuple[Arrow, Table | None]:
    """A family's members stand one below the other, each with probabilities that sum to 1."""
    unknown = variables[0].unknown
    domain = unknown.domain
    if isinstance(domain, Finite):
        positions = [domain.start[each.member] + np.arange(domain.length[each.member]) for each in variables]
        values = [solved.probabilities(each) for each in variables]
    else:
        positions, values = map(list, zip(*(density_curve(solved, each) for each in variables), strict=True))
    axis, columns = Axis(sum(map(len, values))), {}
    if unknown.keys:
        names = vector([each.name for each in variables])
        which = Array(np.repeat(np.arange(len(variables)), list(map(len, values))), (axis,))
        columns = to_columns("distribution", operand(element(names, which)), axis)
    at = Array(np.concatenate(positions), (axis,))
    outcome = element(domain.pool, at) if isinstance(domain, Finite) else at
    continuous = not solved.beliefs.law(variables[0]).joint.integer and not isinstance(domain, Finite)
    result = {"density" if continuous else "probability": Column(np.concatenate(values))}
    if not isinstance(outcome, Row):
        return build(side_by_side(columns, to_columns(unknown.name, operand(outcome), axis), result)), None
    result["weight"] = Column(np.concatenate(list(map(solved.weights, variables))))
    return frame_table(outcome.table(axis), columns | result | replicate_weights(solved, variables))


def weighted_names(compiled: Compiled, variables: list[Variable]) -> list[str]:
    """The names of those on a table's rows. Refuses more replicate weights than memory should hold."""
    variables, designs = [each for each in variables if each.unknown.on_rows], compiled.spec.context.designs.values()
    rows = sum(int(cast(Finite, each.unknown.domain).length[each.member]) for each in variables)
    check_cells(rows * sum(len(design.replicates.scales) for design in designs if design.replicates))
    return [each.name for each in variables]


def replicate_weights(solved: SolvedSpec, variables: list[Variable]) -> dict[str, Column]:
    """`weight_1`, `weight_2` and so on, through all the designs that have replicates."""
    names = weighted_names(solved.compiled, variables)
    solved = solved if set(names) <= set(solved.written) else replace(solved, written=names)
    replicates = enumerate(chain(*solved.replicates.values()), 1)
    return {f"weight_{k}": Column(np.concatenate([each.weights[name] for name in names])) for k, each in replicates}


def density_curve(solved: SolvedSpec, variable: Variable, *, short_tails: bool = False) -> tuple[Floats, Floats]:
    """Points that span all but a millionth of the mass on either side, and the density at each.

    With `short_tails`, a tail is no longer than the range of the central 98%.
    """
    law = solved.beliefs.law(variable)
    kept = law.joint.variables.index(variable)
    coordinates, log_weights, logs = law.nodes()
    shares, weights = [1e-6, 0.01, 0.99, 1 - 1e-6], np.exp(log_weights + logs)
    first, low, high, last = np.quantile(coordinates[kept], shares, weights=weights, method="inverted_cdf")
    if short_tails and high > low:
        first, last = max(first, 2 * low - high), min(last, 2 * high - low)
    points = np.linspace(first, last, DENSITY_POINTS if len(coordinates) == 1 else DENSITY_POINTS // 10)
    if getattr(law.joint.coordinates[kept], "integer", False):
        points = np.unique(np.round(points))
    return points, np.exp(marginal_log_density(law, kept, points))


def predictions(solved: SolvedSpec, table: Table) -> tuple[dict[str, Column], list[str]]:
    """The columns of every `predict` statement for a table's rows, and the warnings that they raise."""
    definitions = solved.compiled.spec.definitions("predict")
    if not definitions:
        raise SpecError("the spec has no `predict` statement", hint="Add one, such as `predict tilt(r) = ratio(x, r)`.")
    groups: list[dict[str, Column]] = []
    table = table.coded_as(source.table for source in solved.compiled.spec.sources.values())
    frame, warnings, earlier = Frame.of(table), [], dict(solved.context.warnings)
    row = frame.row()
    axis = row.index.axes[0]
    try:
        for name, definition in definitions.items():
            with statement_at(definition.definition.body.span):
                for title, array in predicted_arrays(name, definition.apply([row], solved.scope())).items():
                    array = array.on((axis,))
                    warnings += missing_warning(title, array, frame)
                    groups.append(to_columns(title, array, axis))
        assert frame.source is not None
        return side_by_side(*groups), [
            *frame.source.warnings,
            *warnings,
            *(each for each in solved.context.warnings if each not in earlier),
        ]
    finally:
        solved.context.warnings = earlier


def predicted_arrays(name: str, value: Value) -> dict[str, Array]:
    if isinstance(value, Lazy):
        raise SpecError(
            "this is random, so it has no single value to predict", hint="Predict `E[...]` or `P[...]` of it."
        )
    if isinstance(value, Row):
        return {f"{name}_{field}": value.cell(field) for field in value.names}
    return {name: operand(value)}


def missing_warning(name: str, array: Array, frame: Frame) -> list[str]:
    if array.faults is None:
        return []
    replace(array, faults=array.faults.intolerable()).checked()
    rows = np.flatnonzero(array.faults.codes.reshape(len(array.data), -1).any(1))
    if not len(rows):
        return []
    first, cause = frame.place(int(rows[0])), getattr(array.faults.first(), "cause", "")
    return [
        f"`{name}` is missing for {len(rows):,} of {len(array.data):,} rows; the first: "
        + (cause if first in cause else f"{first}: {cause}")
    ]
