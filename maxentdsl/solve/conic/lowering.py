"""A problem of NormalMean and Curved blocks as one cvxpy program, whose optimal value is the objective."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from maxentdsl.arrays import Conic, consecutive
from maxentdsl.problem.blocks.protocol import Block, NormalMean
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.costs.likelihood import Likelihood
from maxentdsl.problem.terms import Problem, Term
from maxentdsl.records import record
from maxentdsl.solve.conic.blocks import Gauged, lower_block, matrix_of
from maxentdsl.solve.conic.bounds import LoweredBounds, Rows, lower_bounds
from maxentdsl.solve.outcome import Point

# Clarabel's longer default step makes it stall on exponential cones.
CLARABEL_OPTIONS = {"max_step_fraction": 0.9}


class ConeProgram(cp.Problem):  # type: ignore[misc]
    """A cvxpy problem that goes to Clarabel unless told otherwise: cvxpy's own choices give fewer digits."""

    def solve(self, *args: Any, **options: Any) -> Any:
        if not args and not options.keys() & {"solver", "solver_path", "method"}:
            options = {"solver": cp.CLARABEL, **CLARABEL_OPTIONS, **options}
        return super().solve(*args, **{"canon_backend": cp.SCIPY_CANON_BACKEND, **options})


@record
class Lowering:
    program: ConeProgram
    blocks: Mapping[Block, Gauged]
    bounded: tuple[Term, ...]
    bounds: LoweredBounds

    def point(self) -> Point:
        """The solved program's multipliers and Normal means. The other means follow from the multipliers."""
        multipliers, slices = self.bounds.multipliers(), consecutive([term.size for term in self.bounded])
        means = {block: each.form.mean for block, each in self.blocks.items() if isinstance(block, NormalMean)}
        return Point(
            {term: multipliers[rows] for term, rows in zip(self.bounded, slices, strict=True)},
            {block: np.asarray(mean.value) for block, mean in means.items() if block.size},
        )


def lower(problem: Problem) -> Lowering:
    blocks = {block: lower_block(block, problem) for block in problem.blocks}
    widths = [each.directions.shape[1] for each in blocks.values()]
    columns = dict(zip(blocks, consecutive(widths), strict=True))
    costs = [each.form.cost for each in blocks.values()]
    constraints = [constraint for each in blocks.values() for constraint in each.form.constraints]
    bounded: dict[Term, tuple[Rows, Bounds]] = {}
    for term in problem.terms:
        if not term.size:
            continue
        if isinstance(term.cost, Bounds):
            bounded[term] = _rows(term, blocks, columns, sum(widths)), term.cost
        elif isinstance(term.cost, Likelihood):
            cost, needs = term.cost.conic(_expression(term, blocks))
            costs.append(cost)
            constraints += needs
        else:
            costs.append(-cp.sum(_expression(term, blocks)))
    bounds = lower_bounds(list(bounded.values()))
    program = ConeProgram(cp.Minimize(sum(costs, bounds.cost)), constraints + bounds.constraints)
    return Lowering(program, blocks, tuple(bounded), bounds)


def _expression(term: Term, blocks: Mapping[Block, Gauged]) -> Conic:
    parts = (matrix_of(design) @ blocks[block].form.mean for block, design in term.designs.items() if block.size)
    return sum(parts, cp.Constant(term.offset))


def _rows(term: Term, blocks: Mapping[Block, Gauged], columns: Mapping[Block, slice], width: int) -> Rows:
    reference, magnitude, directions = term.offset, np.abs(term.offset), sparse.csr_array((term.size, width))
    for block, design in term.designs.items():
        matrix, gauged = matrix_of(design), blocks[block]
        placed = sparse.eye_array(gauged.directions.shape[1], width, k=columns[block].start, format="csr")
        directions = directions + matrix @ (gauged.directions @ placed)
        reference, magnitude = reference + matrix @ gauged.reference, magnitude + abs(matrix) @ gauged.magnitude
    return Rows(_expression(term, blocks), reference, directions, magnitude)
