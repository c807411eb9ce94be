"""A solution as text for reading. The page shows the same grids."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.results.diagnostics import diagnostics
from maxentdsl.results.noise import without_noise
from maxentdsl.results.solved import ConstraintResult, SolvedSpec
from maxentdsl.results.text import TextTable, cell, counted, printable, shortened
from maxentdsl.results.values import elements, rows_of
from maxentdsl.semantics.compiler import Compiled
from maxentdsl.semantics.statements.fitting.constraints import Lowered
from maxentdsl.semantics.values.array import Array, Axis
from maxentdsl.semantics.values.frames import Frame, Row
from maxentdsl.semantics.values.text_keys import numeric

MOST_ROWS, MOST_COLUMNS = 40, 12
LEADING = 10  # instances shown of a constraint that has more than MOST_ROWS
ALIKE = 10  # tolerances, within which a start has reached the best objective
MET = 1e-6  # of a typical value: a soft constraint that misses by less is counted as met


def effort(solved: SolvedSpec) -> str:
    fit = solved.fit
    polish = f", then {counted(fit.polish, 'Newton step')} of polish" if fit.polish else ""
    return f"{fit.solver}, {counted(fit.iterations, 'iteration')}{polish}"


def verdict(solved: SolvedSpec) -> str:
    fit = solved.fit
    return (
        f"{fit.status}: objective {fit.objective + 0.0:.8g}, gap {fit.gap:.1e}, violation {fit.violation:.1e}"
        f" ({fit.cone} problem; {effort(solved)})"
    )


def locality(solved: SolvedSpec) -> list[str]:
    """What `maximise` chose, what the status `local` means, and how the starts fared."""
    return [*(solved.choice.lines() if solved.choice else ()), *start_lines(solved)]


def start_lines(solved: SolvedSpec) -> list[str]:
    fit = solved.fit
    if not fit.starts:
        return []
    meaning = "This point meets the constraints and is optimal for the convex problem made at it; a better may exist."
    if len(fit.starts) == 1:
        return [meaning, "1 start finished. `approximate local(starts = 10)` compares ten."]
    near = fit.objective + ALIKE * solved.settings.tolerance * max(1, abs(fit.objective))
    return [
        meaning,
        f"{len(fit.starts):,} starts finished, and {sum(each <= near for each in fit.starts):,} reached it.",
    ]


def target(lower: float, upper: float, within: float) -> str | float:
    if lower == upper:
        return f"{cell(lower)} within {cell(within)}" if within else lower
    if np.isinf(lower) or np.isinf(upper):
        return f"<= {cell(upper)}" if np.isinf(lower) else f">= {cell(lower)}"
    return f"{cell(lower)} to {cell(upper)}"


def allowances(constraint: Lowered, size: int) -> Floats:
    within = constraint.relation.within
    return np.zeros(size) if within is None else constraint.instances.flat(numeric(within))


def instance_label(constraint: Lowered, result: ConstraintResult, at: int) -> str:
    """With the row's place, where its text fields do not tell it from others."""
    instances, label = constraint.instances, result.labels[at]
    if constraint.relation.bounds_ratio or not instances.by_place:
        return label
    place = instances.label(at)
    if instances.labels.values.levels is None or place.startswith(f"{label}, "):
        return place
    return f"{shortened(label, 30)} ({place})"


def constraint_rows(constraint: Lowered, result: ConstraintResult, shown: list[int]) -> Iterator[list[Any]]:
    columns = (result.prior, result.lower, result.upper, allowances(constraint, len(result.values)), result.values)
    for at in shown:
        prior, lower, upper, within, value = (float(each[at]) for each in columns)
        yield [
            result.name if at == shown[0] else "",
            instance_label(constraint, result, at),
            None if np.isnan(prior) else prior,
            target(lower, upper, within),
            value,
            float(result.multipliers[at]) if len(result.multipliers) else None,
        ]


def family_summary(constraint: Lowered, result: ConstraintResult) -> str:
    size, active = len(result.values), np.count_nonzero(result.multipliers)
    text = f"{result.name}: the {LEADING} largest multipliers of {size:,}, of which {active:,} are not 0"
    if constraint.relation.penalty is None:
        return text
    bounds = np.abs(np.clip(result.values, result.lower, result.upper))
    misses = np.maximum(result.lower - result.values, result.values - result.upper) - allowances(constraint, size)
    missed = np.count_nonzero(misses > MET * np.maximum(bounds, np.abs(result.values).mean()))
    return f"{text}; {missed:,} miss their target" + f", by up to {misses.max():.4g}" * bool(missed)


def constraint_grid(solved: SolvedSpec) -> TextTable:
    """Of a long constraint, only the instances with the largest multipliers. An empty column is left out."""
    rows: list[list[Any]] = []
    notes = []
    for constraint, result in zip(solved.compiled.constraints, without_noise(solved), strict=True):
        shown = np.arange(len(result.values))
        if len(shown) > MOST_ROWS:
            shown = np.sort(np.argsort(-np.abs(result.multipliers), kind="stable")[:LEADING])
            notes.append(family_summary(constraint, result))
        rows += constraint_rows(constraint, result, shown.tolist())
    header = ["constraint", "", "prior", "target", "achieved", "multiplier"]
    used = [k for k in range(len(header)) if any(row[k] is not None for row in rows)]
    return TextTable([header[k] for k in used], [[row[k] for k in used] for row in rows], notes)


def report_grid(report: Array | Frame | Row) -> TextTable | str:
    """A single value is just its text."""
    if isinstance(report, Array):
        if not report.dims:
            value = elements(report).item()
            return printable(value) if isinstance(value, str) else "missing" if value is None else cell(value)
        labels, values = report.dims[0].texts[:MOST_ROWS], elements(report)[:MOST_ROWS].tolist()
        wide = len(report.dims) == 2 and report.shape[1] <= MOST_COLUMNS
        header, size = ["", *report.dims[1].texts] if wide else [], report.shape[0]
        rows = [[label, *(value if wide else [value])] for label, value in zip(labels, values, strict=True)]
    else:
        frame = report if isinstance(report, Frame) else report.table(Axis(1))
        header, size = list(frame.names), frame.axis.size
        rows = list(map(list, rows_of(frame, Axis(min(size, MOST_ROWS)))))
    return TextTable(header, rows, [f"the first {MOST_ROWS} of {size:,}; `--out` writes them all"] * (size > MOST_ROWS))


def report_lines(name: str, report: Array | Frame | Row) -> list[str]:
    grid = report_grid(report)
    return [f"{name} = {grid}"] if isinstance(grid, str) else [f"{name} =", *grid.lines("  ")]


def describe_solution(solved: SolvedSpec) -> str:
    sections = [
        [verdict(solved), *locality(solved)],
        list(constraint_grid(solved).lines()),
        *(list(grid.lines()) for grid in diagnostics(solved).values()),
        [line for name, report in solved.reports.items() for line in report_lines(name, report)],
    ]
    return "\n\n".join("\n".join(section) for section in sections if section)


def describe_spec(compiled: Compiled, cone: str) -> str:
    """What `maxent check` has understood."""
    rows = [
        [f"data {name}", f"{counted(each.table.size, 'row')}, {counted(len(each.table.names), 'column')}"]
        for name, each in compiled.spec.sources.items()
    ]
    rows += [
        [f"constraint {each.relation.name}", counted(each.instances.labels.size, "instance")]
        for each in compiled.constraints
    ]
    unknowns = ", ".join(unknown.name for unknown in compiled.spec.unknowns)
    kind = f"sequence of {cone} problems" if compiled.assembly.problem.local else f"{cone} problem"
    return "\n".join([f"ok: {kind}" + (unknowns and f" in {unknowns}"), *TextTable([], rows).lines("  ")])
