"""The members of a batch that are likeliest to be at fault, each as a problem of its own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.operators.design import Design
from maxentdsl.problem.terms import Problem, Term

SUSPECTS = 10


def suspects(problem: Problem, multipliers: Mapping[Term, Floats]) -> Iterator[Problem]:
    """Those whose hard rows have the largest multipliers, with the hard rows that involve them alone."""
    for block in (block for block in problem.curved if block.members > 1):
        terms = [term for term in problem.terms if term.cost.hard and list(term.designs) == [block]]
        loads = sum(
            (
                term.designs[block].absolute().rmatvec(np.abs(multipliers[term]))
                for term in terms
                if term in multipliers
            ),
            np.zeros(block.size),
        )
        loads = (loads * np.sqrt(block.hessian(block.start()).diagonal() + (loads > 0) * 1e-12)).reshape(
            block.members, -1
        )
        for position in np.argsort(-loads.sum(axis=1), kind="stable")[:SUSPECTS].tolist():
            member = block.member(position)
            alone = (_of_member(term, block, position, member) for term in terms)
            yield Problem((member,), tuple(term for term in alone if term.size))


def _of_member(term: Term, block: Block, position: int, member: Block) -> Term:
    matrix, units = term.designs[block].sparse(), term.cost.units(term.size)
    assert units is not None
    own = sparse.csr_array(matrix[:, position * member.size : (position + 1) * member.size])
    inside, total = (np.bincount(units, np.diff(each.indptr)) for each in (own, matrix))
    rows = np.flatnonzero(((inside == total) & (inside > 0))[units])
    return replace(term, designs={member: Design(own)}).take(rows)
