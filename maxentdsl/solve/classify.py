"""The kind of cone that a problem needs, whichever solver runs.

A Conjugate model needs `lgamma` of its total weight, unless that is a constant. The weight that constraints add is
a' lambda, for the column a of one moment. Flat unknowns with columns F require F' lambda = 0, so a = F c pins it.
"""

from __future__ import annotations

from typing import get_args

import numpy as np

from maxentdsl.arrays import Floats, join
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.cones import Cone
from maxentdsl.problem.terms import Problem, Term

IN_SPAN = 1e-10  # the share of a column that may lie outside a span by rounding


def cone_of(problem: Problem) -> Cone:
    cones = {block.cone if pinned_weight(problem, block) is None else block.fixed_cone for block in problem.blocks}
    cones |= {term.cost.cone for term in problem.terms} | {curve.cone for curve in problem.curves}
    return max(cones, key=get_args(Cone).index, default="qp")


def pinned_weight(problem: Problem, block: Block) -> float | None:
    """The weight that the terms add to the model, if all multipliers that can be optimal give the same."""
    if block.weight is None or problem.curves:
        return None
    flats = [each for each in problem.blocks if each.flat]
    terms = [term for term in problem.terms if any(each in term.designs for each in (block, *flats))]
    unit = np.eye(1, block.size, block.weight)[0]
    column = join(
        [term.designs[block].matvec(unit) if block in term.designs else np.zeros(term.size) for term in terms]
    )
    if not column.any():
        return 0.0
    columns = np.vstack([_columns(term, flats) for term in terms])
    rewarded = np.concatenate([np.full(term.size, term in problem.rewards) for term in terms])
    columns /= np.where(columns.any(axis=0), np.linalg.norm(columns, axis=0), 1)
    rest = column - columns @ np.linalg.lstsq(columns[~rewarded], column[~rewarded])[0]
    if np.linalg.norm(rest[~rewarded]) > IN_SPAN * np.linalg.norm(column):
        return None
    return float(rest[rewarded].sum())  # a reward's multipliers are 1


def _columns(term: Term, blocks: list[Block]) -> Floats:
    parts = (term.designs[b].array() if b in term.designs else np.zeros((term.size, b.size)) for b in blocks)
    return np.hstack([np.zeros((term.size, 0)), *parts])
