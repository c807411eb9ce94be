"""The independent parts of a problem: blocks are together if a row, a matrix, a slack or a likelihood joins them.

A reward is a sum, so it joins nothing. A row that has no block goes with its term's first block.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.terms import Problem, Term
from maxentdsl.records import record
from maxentdsl.solve.outcome import Point


@record
class Part:
    """Each row of the whole is in one part, but for the rows of a reward, which are sums over the parts."""

    problem: Problem
    sources: Mapping[Term, tuple[Term, Ints | slice]]  # the term and rows from which each term comes

    def lower(self, start: Point) -> Point:
        known = start.multipliers
        multipliers = {term: known[source][rows] for term, (source, rows) in self.sources.items() if source in known}
        return replace(start, multipliers=multipliers)

    def lift(self, own: Mapping[Term, Floats], whole: dict[Term, Floats]) -> None:
        """Writes a number for each of this part's rows among those of the whole."""
        for term, values in own.items():
            source, rows = self.sources[term]
            whole.setdefault(source, np.zeros(source.size))[rows] = values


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

    for block in problem.blocks:
        for other in block.reads:
            roots[root(number[block])] = root(number[other])
    owners = {}
    for term in problem.terms:
        if (units := term.cost.units(term.size)) is not None:
            owners[term], links = _links(term, units, number)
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
        elif term not in owners:
            for k, (part, own) in enumerate(members.items()):
                sources[part][replace(_of_blocks(term, own), offset=term.offset * (k == 0))] = term, slice(None)
        else:
            parts = part_of[owners[term]]
            for part, own in members.items():
                if len(rows := np.flatnonzero(parts == part)):
                    sources[part][_of_blocks(term, own).take(rows)] = term, rows
    return [Part(Problem(tuple(blocks[part]), tuple(sources[part])), sources[part]) for part in blocks]


def _of_blocks(term: Term, blocks: list[Block]) -> Term:
    return replace(term, designs={block: term.designs[block] for block in blocks})


def _links(term: Term, unit: Ints, number: Mapping[Block, int]) -> tuple[Ints, list[tuple[int, int]]]:
    """A block for each row, and the pairs of blocks that the term joins."""
    indices = [number[block] for block in term.designs] or [0]
    if len(indices) == 1 or not unit.any():
        return np.full(term.size, indices[0]), [(indices[0], other) for other in indices[1:]]
    owner, links = np.full(term.size, -1), []
    for index, design in zip(indices, term.designs.values(), strict=True):
        touched = unit[design.mix.indptr[1:] > design.mix.indptr[:-1]]
        links += [(index, other) for other in np.unique(owner[touched]).tolist() if other >= 0]
        owner[touched] = index
    return np.where(owner < 0, indices[0], owner)[unit], links
