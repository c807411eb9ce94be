"""A problem as one cvxpy program, whose optimal value is the objective. Blocks and costs write their own parts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from maxentdsl.arrays import Conic, consecutive, join
from maxentdsl.problem.blocks.conic import ConicForm, Gauge, Usage
from maxentdsl.problem.blocks.divergence import divergences
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.costs.conic import selection
from maxentdsl.problem.terms import Problem, Term
from maxentdsl.records import record
from maxentdsl.solve.classify import pinned_weight
from maxentdsl.solve.conic.rows import Conditioned, ConicRows, whitened
from maxentdsl.solve.outcome import Point

# Clarabel's longer default step makes it stall on exponential cones.
CLARABEL_OPTIONS = {"max_step_fraction": 0.9, "tol_feas": 1e-9}
FAIR_SPREAD = 100.0  # a solver's own equilibration copes with rows whose spread is within this factor of 1


class ConeProgram(cp.Problem):  # type: ignore[misc]
    """A cvxpy problem that goes to Clarabel unless told otherwise: cvxpy's own choices give fewer digits."""

    def __init__(self, objective: Conic, constraints: list[Conic]) -> None:
        super().__init__(objective, constraints or [cp.Variable(name="unused") == 0])  # SCS needs at least one

    def solve(self, *args: Any, **options: Any) -> Any:
        if not args and not options.keys() & {"solver", "solver_path", "method"}:
            options = {"solver": cp.CLARABEL, **CLARABEL_OPTIONS, **options}
        return super().solve(*args, **{"canon_backend": cp.SCIPY_CANON_BACKEND, **options})


@record
class Lowering:
    """The blocks and the terms' rows in cvxpy, before the costs are written."""

    blocks: Mapping[Block, ConicForm]
    rows: Mapping[Term, ConicRows]
    bounded: Mapping[Term, Bounds]

    def program(self, value: Conic, constraints: Sequence[Conic]) -> ConeProgram:
        """With the blocks' KL and constraints added."""
        forms = self.blocks.values()
        own = [constraint for form in forms for constraint in form.constraints]
        return ConeProgram(cp.Minimize(sum((form.cost for form in forms), value)), [*own, *constraints])

    def conditioned(self) -> Conditioned:
        """The costs in the form that suits a solver best."""
        forms = [term.cost.conic_form(rows.expression, rows.spread) for term, rows in self.rows.items()]
        return Conditioned(list(self.rows.values()), forms)

    def point(self, costs: Conditioned) -> Point:
        """The solver's own answer."""
        means = {block: np.asarray(form.mean.value) for block, form in self.blocks.items() if block.size}
        return Point(dict(zip(self.rows, costs.multipliers(), strict=True)), means)

    def as_written(self) -> tuple[Conic, list[Conic], dict[str, list[Conic]]]:
        """The costs' value and constraints, and the bounds by name, whose duals are in the spec's own units.

        To keep the program well conditioned, equalities and rows of awkward size are bounded as `anchor + spread * u`,
        for a variable u that scaled or whitened equalities define.
        """
        values, constraints, ties, targets = [], [], [], []
        named: dict[str, list[Conic]] = {}
        for term, rows in self.rows.items():
            expression, spread, bounds = rows.expression, rows.spread, self.bounded.get(term)
            fixed = (bounds.lower == bounds.upper) & bounds.hard if bounds else np.zeros(term.size, bool)
            if bounds and (fixed.any() or np.abs(np.log(spread)).max() > np.log(FAIR_SPREAD)):
                anchor = np.clip(rows.reference, bounds.lower, bounds.upper)
                expression = anchor + cp.multiply(spread, cp.Variable(term.size, f"{term.origin.name}.scaled"))
                ties.append(replace(rows, expression=rows.expression - expression))
                targets.append(np.where(fixed, 0, np.nan))
                if not fixed.all():
                    constraints.append(selection(np.flatnonzero(~fixed), 1 / spread) @ ties[-1].expression == 0)
            form = term.cost.conic_form(expression, np.ones(term.size))
            stated = [(np.nan_to_num(form.targets) - expression)[fixed] == 0] if fixed.any() else []
            stated += [each.constraint for each in form.conditions]
            values.append(form.value)
            constraints += [*form.constraints, *stated]
            named.setdefault(term.origin.name, []).extend(stated)
        constraints += [each.constraint for each in whitened(ties, join(targets), prune=False)]
        for block in self.blocks.values():
            for name, stated in block.named.items():
                named.setdefault(name, []).extend(stated)
        return sum(values), constraints, named


def lower(problem: Problem) -> Lowering:
    usages = {block: _usage(block, problem) for block in problem.blocks}
    forms = {block: block.conic(usage) for block, usage in usages.items()}
    for each in divergences(problem.blocks):
        forms[each] = replace(forms[each], constraints=[forms[each].mean >= forms[each.of].cost])
    gauges = {block: block.gauge(usage) for block, usage in usages.items()}
    widths = [gauge.directions.shape[1] for gauge in gauges.values()]
    for (block, gauge), columns in zip(gauges.items(), consecutive(widths), strict=True):
        placed = sparse.eye_array(gauge.directions.shape[1], sum(widths), k=columns.start, format="csr")
        gauges[block] = Gauge(gauge.reference, gauge.directions @ placed)
    rows = {term: _rows(term, forms, gauges, sum(widths)) for term in problem.terms if term.size}
    return Lowering(forms, rows, problem.bounded)


def _usage(block: Block, problem: Problem) -> Usage:
    """A likelihood's rows count by their curvature. Magnitudes are geometric means of bound / coefficient."""
    squares, logs, counts = np.zeros((3, block.size))
    rows = 0
    for term, likelihood in problem.observed.items():
        if block in term.designs:
            weights = likelihood.derivatives(likelihood.start())[1].sparse_blocks().diagonal()
            squares, rows = squares + weights @ term.designs[block].sparse().power(2), rows + term.size
    for term, bounds in problem.bounded.items():
        if block in term.designs:
            entries = term.designs[block].sparse().tocoo()
            squares, rows = squares + entries.power(2).sum(axis=0), rows + term.size
            targets = np.where(np.isfinite(bounds.upper), bounds.upper, bounds.lower) - term.offset
            with np.errstate(all="ignore"):
                ratios = np.log(np.abs(targets[entries.row] / entries.data))
            used = np.isfinite(ratios)
            logs += np.bincount(entries.col[used], ratios[used], block.size)
            counts += np.bincount(entries.col[used], minlength=block.size)
    magnitudes = np.exp(logs / np.maximum(counts, 1)) * (counts > 0)
    return Usage(np.sqrt(squares / max(rows, 1)), magnitudes, pinned_weight(problem, block))


def _rows(term: Term, forms: Mapping[Block, ConicForm], gauges: Mapping[Block, Gauge], width: int) -> ConicRows:
    expression, reference, magnitude = cp.Constant(term.offset), term.offset, np.abs(term.offset)
    directions = sparse.csr_array((term.size, width))
    for block, design in term.designs.items():
        if block.size:
            matrix, gauge = design.sparse(), gauges[block]
            sizes = np.abs(gauge.reference) + np.sqrt(gauge.directions.power(2).sum(axis=1))
            expression, directions = expression + matrix @ forms[block].mean, directions + matrix @ gauge.directions
            reference, magnitude = reference + matrix @ gauge.reference, magnitude + abs(matrix) @ sizes
    return ConicRows(expression, reference, directions, magnitude)
