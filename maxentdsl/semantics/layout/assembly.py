"""From rows over atoms to a `Problem`: its blocks, and its terms, cut where they fall into independent parts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import Span, located
from maxentdsl.problem.blocks.protocol import Block, NormalMean
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.costs.likelihood import Likelihood
from maxentdsl.problem.costs.protocol import Reward
from maxentdsl.problem.curves.curve import Curve, Search
from maxentdsl.problem.operators.design import Design
from maxentdsl.problem.terms import Event, Origin, Problem, Term
from maxentdsl.records import record
from maxentdsl.semantics.affine.atoms import Atoms, Outputs, grouped
from maxentdsl.semantics.affine.rows import Rows
from maxentdsl.semantics.layout.clues import clues
from maxentdsl.semantics.layout.joints import RatioLimit
from maxentdsl.semantics.layout.placement import Layout, components
from maxentdsl.semantics.variables.unknowns import Unknown

MANY_PARTS = 100  # from which small ones are solved together
PACK = 200  # coordinates of a small part, and of a pack of parts that have constraints


@record
class Draft:
    """A term before it is cut. `cost` gives the cost of any rows that are whole units; an event has none."""

    origin: Origin
    span: Span
    rows: Rows
    cost: Callable[[Ints], Bounds | Reward | Likelihood] | None
    units: Ints | None = None  # rising; rows of one unit stay together. By default each row is one
    bounds: bool = False  # whether it is a constraint

    @staticmethod
    def at_least_0(origin: Origin, span: Span, rows: Rows) -> Draft:
        return Draft(origin, span, rows, lambda at: Bounds(np.zeros(len(at)), np.full(len(at), np.inf)), bounds=True)

    @property
    def unit_of(self) -> Ints:
        return np.arange(len(self.rows)) if self.units is None else self.units


@record
class Assembly:
    problem: Problem
    layout: Layout
    pieces: Mapping[Draft, list[tuple[Term, Ints]]]
    curves: Mapping[Outputs, Curve]

    def gathered(self, draft: Draft, by_term: Mapping[Term, Floats]) -> Floats:
        """Numbers that belong to the terms' rows, in the order of the draft's."""
        result = np.zeros(len(draft.rows))
        for term, rows in self.pieces[draft]:
            result[rows] = by_term[term]
        return result

    def with_terms(self, new: Mapping[Term, Term]) -> Assembly:
        """Each of these terms replaced by another on the same rows."""
        problem = replace(self.problem, terms=tuple(new.get(term, term) for term in self.problem.terms))
        pieces = {draft: [(new.get(term, term), at) for term, at in cut] for draft, cut in self.pieces.items()}
        return replace(self, problem=problem, pieces=pieces)


def assemble(
    unknowns: Sequence[Unknown],
    atoms: Atoms,
    drafts: Sequence[Draft],
    limits: Sequence[RatioLimit],
    batch: bool,
    search: Search | None,
) -> Assembly:
    used = np.zeros(atoms.size, bool)
    outputs = [each for each in atoms.starts if isinstance(each, Outputs)]
    for rows in (each.inputs for each in outputs):
        used[rows.matrix.indices] = True
    read = used.copy()
    for draft in drafts:
        used[draft.rows.matrix.indices] = True
    for each in outputs:
        used[atoms.span(each)] = read[atoms.span(each)] = False
    layout = Layout(unknowns, atoms, np.flatnonzero(used))
    leaders, edges = {}, list(layout.links)
    if outputs:  # all that curves read is one part
        variables = np.flatnonzero(np.bincount(layout.variable_of[read], minlength=1))
        edges.append((np.full(len(variables), leader := variables.max(initial=0)), variables))
        for each in outputs:
            layout.variable_of[atoms.span(each)] = leader
    elif batch:
        layout.batch_families(limits)
    edges += [(np.full(each.axis.size, each.first), each.first + each.axis.positions.data) for each in layout.families]
    for draft in drafts:
        units, variables = draft.unit_of[draft.rows.entry_rows], layout.variable_of[draft.rows.matrix.indices]
        leaders[draft] = np.full(draft.unit_of.max(initial=0) + 1, -1)  # some variable of each unit
        leaders[draft][units] = variables
        edges.append((leaders[draft][units], variables))
    part_of = packed(components(layout.size, edges), unknowns, leaders)
    layout.place(part_of, limits)
    blocks, curves = list(layout.blocks), {each: curve_of(each, layout) for each in outputs}
    blocks += [curve.bound for curve in curves.values() if curve.bound]

    pieces: dict[Draft, list[tuple[Term, Ints]]] = {draft: [] for draft in drafts}
    events = []
    for draft in drafts:
        for _, at in grouped(np.append(part_of, -1)[leaders[draft]][draft.unit_of]):
            rows = draft.rows[at]
            common = (origin_of(draft.origin, at, rows, layout.remarks), *placed(rows, layout))
            if draft.cost is None:
                events.append(Event(*common))
            else:
                with located(draft.span):
                    pieces[draft].append((Term(*common, draft.cost(at)), at))
    terms = (*(term for cut in pieces.values() for term, _ in cut), *(t for n in layout.unlisted for t in n.terms))
    search = search and replace(search, clues=partial(clues, [each for each in outputs if not each.convex], atoms))
    problem = Problem(tuple(blocks), terms, tuple(events), tuple(curves.values()), search)
    return Assembly(problem, layout, pieces, curves)


def placed(rows: Rows, layout: Layout) -> tuple[dict[Block, Design], Floats]:
    constants = rows.matrix @ layout.constants[: rows.matrix.shape[1]] if layout.bases else None
    return layout.designs(rows.matrix), rows.constant if constants is None else rows.constant + constants


def curve_of(outputs: Outputs, layout: Layout) -> Curve:
    """From now on the layout has it as a block."""
    bounded = outputs.convex and outputs.function.kinked
    bound = NormalMean(f"the bound on {outputs.name.strip('`')}", outputs.size, flat=True) if bounded else None
    curve = Curve(outputs.name, outputs.function, *placed(outputs.inputs, layout), outputs.convex, bound)
    at = layout.atoms.span(outputs)
    layout.block_of[at], layout.column_of[at] = len(layout.blocks), np.arange(outputs.size)
    layout.blocks.append(bound or curve)
    return curve


def packed(part_of: Ints, unknowns: Sequence[Unknown], leaders: Mapping[Draft, Ints]) -> Ints:
    """Very many parts of `batched` unknowns as a few, since each part costs a solve of its own.

    Only parts with the same kinds of term go together. Those with constraints go in packs that are quick to factor.
    """
    count = int(part_of.max(initial=-1)) + 1
    if count <= MANY_PARTS:
        return part_of
    members = [unknown.axis.size for unknown in unknowns]
    widths = np.repeat([unknown.space.width if unknown.kind.batched else np.inf for unknown in unknowns], members)
    sizes, has = np.bincount(part_of, widths), np.zeros((2, count), int)
    for draft, variables in leaders.items():
        has[int(draft.bounds), part_of[variables[variables >= 0]]] = 1
    labels = np.arange(count)
    for kinds, parts in grouped(np.where(sizes <= PACK, has[0] + 2 * has[1], -1)):
        if kinds >= 0 and len(parts) > MANY_PARTS:
            packs = np.cumsum(sizes[parts]) // PACK if kinds >= 2 else np.zeros(len(parts))
            labels[parts] = parts[np.searchsorted(packs, packs)]
    return labels[part_of]


def origin_of(whole: Origin, at: Ints, rows: Rows, remarks: Mapping[int, str]) -> Origin:
    def remark(row: int) -> str | None:
        atoms = rows.matrix.indices[rows.matrix.indptr[row] : rows.matrix.indptr[row + 1]].tolist()
        return remarks[atoms[0]] if atoms and all(atom in remarks for atom in atoms) else None

    return replace(whole, label=lambda row: whole.label(int(at[row])), remark=remark)
