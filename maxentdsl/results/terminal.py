"""A solution as text for reading. Users' text is printed as it is, with no markup and no control characters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from maxentdsl.results.solved import ConstraintResult, Solved
from maxentdsl.results.values import elements
from maxentdsl.semantics.array import Array, Axis
from maxentdsl.semantics.frames import Frame, Row

MOST_ROWS = 40
CONTROLS = {code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)] if code != ord("\n")}


def printable(text: str) -> str:
    return text.translate(CONTROLS)


def cell(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(cell, value[:8]))}{', ...' * (len(value) > 8)}]"
    if isinstance(value, float):
        return f"{value + 0.0:.7g}"
    return "" if value is None else printable(str(value)).replace("\n", " ")


def grid(header: Sequence[str], rows: Sequence[Sequence[Any]], hidden: int = 0, indent: str = "") -> Iterator[str]:
    """Texts to the left and numbers to the right."""
    lines = [list(map(cell, row)) for row in ([header] if header else []) + list(rows)]
    columns = range(len(lines[0]) if lines else 0)
    widths = [max(len(line[k]) for line in lines) for k in columns]
    right = [any(isinstance(row[k], float) for row in rows) for k in columns]
    for line in lines:
        yield (
            indent + "  ".join(line[k].rjust(widths[k]) if right[k] else line[k].ljust(widths[k]) for k in columns)
        ).rstrip()
    if hidden > 0:
        yield f"{indent}... and {hidden:,} more; `--json` has them all"


def verdict(solved: Solved) -> str:
    fit = solved.fit
    steps = f"{fit.iterations} {'iteration' if fit.iterations == 1 else 'iterations'}"
    polish = f", then {fit.polish} Newton {'step' if fit.polish == 1 else 'steps'} of polish" if fit.polish else ""
    return (
        f"optimal: objective {fit.objective + 0.0:.8g}, gap {fit.gap:.1e}, violation {fit.violation:.1e}"
        f" ({fit.cone} problem; {fit.solver}, {steps}{polish})"
    )


def target(lower: float, upper: float) -> str | float:
    if lower == upper:
        return lower
    if np.isinf(lower) or np.isinf(upper):
        return f"<= {cell(upper)}" if np.isinf(lower) else f">= {cell(lower)}"
    return f"{cell(lower)} to {cell(upper)}"


def constraint_rows(result: ConstraintResult) -> Iterator[list[Any]]:
    """Of a long constraint, only the instances with the largest multipliers."""
    size, has_multipliers = len(result.values), len(result.multipliers) > 0
    shown = (
        np.arange(size) if size <= MOST_ROWS else np.sort(np.argsort(-np.abs(result.multipliers), kind="stable")[:10])
    )
    for at in shown.tolist():
        prior, lower, upper, value = (
            float(each[at]) for each in (result.prior, result.lower, result.upper, result.values)
        )
        value = 0.0 if abs(value) < 1e-12 * np.nanmax([abs(prior), 0]) else value
        multiplier = float(result.multipliers[at]) if has_multipliers else None
        yield [
            result.name,
            result.labels[at],
            None if np.isnan(prior) else prior,
            target(lower, upper),
            value,
            multiplier,
        ]
    if len(shown) < size:
        yield [
            result.name,
            f"... {size - len(shown):,} more, {np.count_nonzero(result.multipliers):,} active in all",
            *[None] * 4,
        ]


def report_lines(name: str, report: Array | Frame | Row) -> Iterator[str]:
    if isinstance(report, Array) and not report.dims:
        yield f"{name} = {cell(elements(report).item())}"
        return
    yield f"{name} ="
    if isinstance(report, Array):
        labels, values = report.dims[0].texts[:MOST_ROWS], elements(report)[:MOST_ROWS].tolist()
        wide = len(report.dims) == 2 and report.shape[1] <= 12
        rows = [[label, *(value if wide else [value])] for label, value in zip(labels, values, strict=True)]
        yield from grid(["", *report.dims[1].texts] if wide else [], rows, report.shape[0] - MOST_ROWS, "  ")
        return
    frame = report if isinstance(report, Frame) else report.table(Axis(1))
    head = Axis(min(frame.axis.size, MOST_ROWS))
    columns = [elements(frame.cells(each, head.positions)).tolist() for each in frame.names]
    yield from grid(frame.names, list(zip(*columns, strict=True)), frame.axis.size - MOST_ROWS, "  ")


def describe_solution(solved: Solved) -> str:
    rows = [row for result in solved.constraints for row in constraint_rows(result)]
    sections = [
        [verdict(solved)],
        list(grid(["constraint", "", "prior", "target", "achieved", "multiplier"], rows)) if rows else [],
        [line for name, report in solved.reports.items() for line in report_lines(name, report)],
    ]
    return "\n\n".join("\n".join(section) for section in sections if section)
