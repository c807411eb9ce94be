"""The independent parts of a problem: blocks are together if a row, a matrix, a slack or a likelihood joins them.

A reward is a sum, so it joins nothing. A row that has no block goes with its term's first block.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Ints
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.terms import Bounds, Likelihood, Problem, Reward, Term
from maxentdsl.records import record


@record
class Part:
    """The value of a row of the whole is the sum of the rows that come from it."""

    problem: Problem
    sources: Mapping[Term, tuple[Term, Ints | slice]]  # the term and rows from which each term comes


def split(problem: Problem) -> list[Part]:
    if len(problem.blocks) <= 1:
        return [Part(Problem(problem.blocks, problem.terms), {term: (term, slice(None)) for term in problem.terms})]
    number = {block: k for k, block in enumerate(problem.blocks)}
    roots = list(range(len(number)))

    def root(k: int) -> int:
        while roots[k] != k:
            roots[k] = roots[roots[k]]
            k = roots[k]
        return k

    owners = {}
    for term in problem.terms:
        if not isinstance(term.cost, Reward):
            owners[term], links = _links(term, number)
            for first, second in links:
                roots[root(first)] = root(second)
    part_of = np.array([root(k) for k in range(len(roots))])

    blocks: dict[int, list[Block]] = {}
    for block, part in zip(problem.blocks, part_of.tolist(), strict=True):
        blocks.setdefault(part, []).append(block)
    sources: dict[int, dict[Term, tuple[Term, Ints | slice]]] = {part: {} for part in blocks}
    for term in problem.terms:
        members: dict[int, list[Block]] = {} if term.designs else {int(part_of[0]): []}
        for block in term.designs:
            members.setdefault(int(part_of[number[block]]), []).append(block)
        if len(members) == 1:
            sources[next(iter(members))][term] = term, slice(None)
        elif isinstance(term.cost, Reward):
            for k, (part, own) in enumerate(members.items()):
                share = replace(
                    term, designs={block: term.designs[block] for block in own}, offset=term.offset * (k == 0)
                )
                sources[part][share] = term, slice(None)
        else:
            parts = part_of[owners[term]]
            for part, own in members.items():
                if len(rows := np.flatnonzero(parts == part)):
                    sources[part][_take(term, own, rows)] = term, rows
    return [Part(Problem(tuple(blocks[part]), tuple(sources[part])), sources[part]) for part in blocks]


def _links(term: Term, number: Mapping[Block, int]) -> tuple[Ints, list[tuple[int, int]]]:
    """A block for each row, and the pairs of blocks that the term joins."""
    indices = [number[block] for block in term.designs] or [0]
    if isinstance(term.cost, Likelihood) or len(indices) == 1:
        return np.full(term.size, indices[0]), [(indices[0], other) for other in indices[1:]]
    assert isinstance(term.cost, Bounds)
    unit: Ints = np.arange(term.size) // term.cost.side**2
    if term.cost.groups is not None:
        unit = term.cost.groups[unit]
    owner, links = np.full(term.size, -1), []
    for index, design in zip(indices, term.designs.values(), strict=True):
        touched = unit[design.mix.indptr[1:] > design.mix.indptr[:-1]]
        links += [(index, other) for other in np.unique(owner[touched]).tolist() if other >= 0]
        owner[touched] = index
    return np.where(owner < 0, indices[0], owner)[unit], links


def _take(term: Term, blocks: list[Block], rows: Ints) -> Term:
    bounds, origin = term.cost, term.origin
    assert isinstance(bounds, Bounds)
    slacks, groups = rows[:: bounds.side**2] // bounds.side**2, None
    if bounds.groups is not None:
        slacks, groups = np.unique(bounds.groups[slacks], return_inverse=True)
    penalty = bounds.penalty and replace(bounds.penalty, strength=bounds.penalty.strength[slacks])
    return Term(
        replace(
            origin, label=lambda row: origin.label(int(rows[row])), remark=lambda row: origin.remark(int(rows[row]))
        ),
        {block: term.designs[block].take(rows) for block in blocks},
        term.offset[rows],
        Bounds(bounds.lower[rows], bounds.upper[rows], penalty, groups, bounds.side),
    )
