"""Which block holds each variable, and which of that block's moments each atom is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.errors import SpecError, located
from maxentdsl.problem.blocks.gaussian import Gaussian
from maxentdsl.problem.blocks.process import KernelSpace, Process
from maxentdsl.problem.blocks.protocol import Block, NormalMean
from maxentdsl.problem.operators.design import Design
from maxentdsl.records import record
from maxentdsl.semantics.affine.atoms import Atoms, Coordinates, FeatureMeans, ProcessValues, Projections, grouped
from maxentdsl.semantics.layout.joints import FeatureSet, Joint, RatioLimit, check_size
from maxentdsl.semantics.variables.tabulate import restricted
from maxentdsl.semantics.variables.unknowns import (
    ConjugatePrior,
    Kind,
    ProcessPrior,
    Unknown,
    Variable,
    variables_numbered,
)

MANY = 32  # members of a Normal family in one part, beyond which they share a block


@record
class Home:
    """A variable's block (for a GP, one for each coordinate), and where its coordinates start in it."""

    blocks: tuple[Block, ...]
    offset: int = 0


def own_home(variable: Variable, space: KernelSpace | None = None) -> Home:
    """The blocks of a variable that is not tabulated and shares none."""
    unknown, name, width = variable.unknown, variable.name, variable.unknown.space.width
    if isinstance(unknown.prior, ConjugatePrior):
        return Home((unknown.prior.blocks[variable.member],))
    if isinstance(unknown.prior, ProcessPrior):
        space = space or KernelSpace(unknown.prior.kernels[variable.member], np.zeros((0, unknown.input_length or 1)))
        return Home(tuple(Process(name, space) for _ in range(width)))
    if unknown.kind is Kind.GAUSSIAN:
        return Home((Gaussian(name, width, (np.zeros(width), np.eye(width)) if unknown.prior else None),))
    return Home((NormalMean(name, width, unknown.flat),))


def components(size: int, edges: Sequence[tuple[Ints, Ints]]) -> Ints:
    if size < 2 or not edges:
        return np.arange(size)
    first, second = (np.concatenate(ends) for ends in zip(*edges, strict=True))
    if len(first) and np.bincount(second[first == first[0]], minlength=size).all():  # one of them meets all
        return np.zeros(size, int)
    from scipy.sparse.csgraph import connected_components

    differ = first != second
    graph = sparse.csr_array((np.ones(differ.sum(), bool), (first[differ], second[differ])), shape=(size, size))
    labels: Ints = connected_components(graph, directed=False)[1]
    return labels


@dataclass(eq=False)
class Layout:
    unknowns: Sequence[Unknown]
    atoms: Atoms
    used: Ints  # the atoms that some term has, rising
    blocks: list[Block] = field(default_factory=list)
    joints: dict[Variable, Joint] = field(default_factory=dict)
    homes: dict[Variable, Home] = field(default_factory=dict)
    remarks: dict[int, str] = field(default_factory=dict)  # by atom
    links: list[tuple[Ints, Ints]] = field(default_factory=list)  # variables that meet in an expectation

    def __post_init__(self) -> None:
        self.size = sum(unknown.axis.size for unknown in self.unknowns)
        self.variable_of, self.block_of, self.column_of = np.zeros((3, self.atoms.size), int)
        self.batches = [(batch, self.used[at], local) for batch, at, local in self.atoms.split(self.used)]
        for batch, atoms, local in self.batches:
            assert isinstance(batch, Coordinates | Projections | ProcessValues | FeatureMeans)
            self.variable_of[atoms] = batch.variables(local)
            if isinstance(batch, FeatureMeans) and batch.meeting.shape[1] > 1:
                self.link(batch, batch.meeting[local // batch.width])

    def link(self, batch: FeatureMeans, meeting: Ints) -> None:
        self.links.append((np.repeat(meeting[:, 0], (meeting >= 0).sum(1)), meeting[meeting >= 0]))
        joint_of = components(self.size, self.links)
        touched = np.flatnonzero(np.isin(joint_of, joint_of[meeting[:, 0]]))
        for _, at in grouped(joint_of[touched]):
            with located(batch.node.span or batch.span):
                check_size(variables_numbered(touched[at].tolist(), self.unknowns))

    def place(self, part_of: Ints, ratio_limits: Sequence[RatioLimit]) -> None:
        """Makes the blocks, given the independent part to which each variable belongs."""
        self.place_tabulated(ratio_limits)
        self.first_block, self.offset = np.zeros((2, self.size), int)
        for unknown in self.unknowns:
            if unknown.kind is Kind.TABULATED:
                continue
            keys = part_of[unknown.first : unknown.first + unknown.axis.size]
            if isinstance(unknown.prior, ProcessPrior):
                kernels = {kernel: code for code, kernel in enumerate(unknown.prior.kernels)}
                keys = np.array([kernels[kernel] for kernel in unknown.prior.kernels]) + keys * len(keys)
            with located(unknown.span):
                for _, members in grouped(keys):
                    self.place_members(unknown, members)
        for batch, atoms, local in self.batches:
            variables = self.variable_of[atoms]
            if isinstance(batch, Coordinates | Projections):
                self.block_of[atoms] = self.first_block[variables]
                self.column_of[atoms] = self.offset[variables] + (
                    local % batch.width if isinstance(batch, Coordinates) else 0
                )
            elif isinstance(batch, ProcessValues):
                self.block_of[atoms] = self.first_block[variables] + local % batch.width

    def place_members(self, unknown: Unknown, members: Ints) -> None:
        variables, width = [Variable(unknown, member) for member in members.tolist()], unknown.space.width
        if unknown.kind is Kind.NORMAL_MEAN and len(members) > MANY:
            block = NormalMean(unknown.name, width * len(members), unknown.flat)
            self.homes |= {variable: Home((block,), k * width) for k, variable in enumerate(variables)}
            self.first_block[unknown.first + members] = len(self.blocks)
            self.offset[unknown.first + members] = np.arange(len(members)) * width
            self.blocks.append(block)
            return
        space = self.kernel_space(unknown, members) if unknown.kind is Kind.PROCESS else None
        for variable in variables:
            self.homes[variable], self.first_block[variable.number] = own_home(variable, space), len(self.blocks)
            self.blocks += self.homes[variable].blocks

    def kernel_space(self, unknown: Unknown, members: Ints) -> KernelSpace | None:
        """The distinct inputs at which the problem takes any of these members."""
        assert isinstance(unknown.prior, ProcessPrior)
        found = []
        for batch, atoms, local in self.batches:
            if isinstance(batch, ProcessValues) and batch.unknown is unknown:
                mine = np.isin(batch.members[local // batch.width], members)
                found.append((atoms[mine], batch.inputs[local[mine] // batch.width]))
        if not found:
            return None
        atoms, inputs = (np.concatenate(each) for each in zip(*found, strict=True))
        records = np.ascontiguousarray(inputs + 0.0).view(f"V{8 * inputs.shape[1]}").ravel()
        _, first, self.column_of[atoms] = np.unique(records, return_index=True, return_inverse=True)
        return KernelSpace(unknown.prior.kernels[members[0]], inputs[first])

    def place_tabulated(self, ratio_limits: Sequence[RatioLimit]) -> None:
        joint_of, by_number = components(self.size, self.links), {}
        for key, numbers in grouped(joint_of):
            variables = tuple(variables_numbered(numbers.tolist(), self.unknowns))
            if variables[0].unknown.kind is Kind.TABULATED:
                by_number[key] = Joint(variables)
                self.joints |= dict.fromkeys(variables, by_number[key])
        for limit in ratio_limits:
            joint = self.joints[limit.variable]
            if len(joint.variables) > 1:
                hint = "Bound its probabilities instead: `P[x == k] <= hi * prior(P[x == k]) for k in ...`."
                raise SpecError(
                    f"`ratio` cannot be bounded in the joint distribution of {joint.name}", limit.span, hint
                )
            joint.ratio_limits.append(limit)
        atoms_of: dict[FeatureSet, Ints] = {}
        for batch, atoms, local in self.batches:
            if isinstance(batch, FeatureMeans):
                for key, at in grouped(joint_of[self.variable_of[atoms]]):
                    iterations, which = np.unique(local[at] // batch.width, return_inverse=True)
                    rows = which * batch.width + local[at] % batch.width
                    features = FeatureSet(*restricted(batch.node, iterations), rows, batch.span)
                    by_number[key].features.append(features)
                    atoms_of[features] = atoms[at]
        for joint in by_number.values():
            atoms = np.concatenate([np.zeros(0, int), *(atoms_of[features] for features in joint.ordered)])
            self.block_of[atoms], self.column_of[atoms] = len(self.blocks), np.arange(len(atoms))
            self.blocks.append(joint.block)
            if joint.finite:
                self.remarks |= {int(atoms[column]): remark for column, remark in joint.remarks.items()}

    def designs(self, matrix: Sparse) -> dict[Block, Design]:
        """Rows over atoms as rows over each block's moments."""
        designs = {}
        for number, at in grouped(self.block_of[matrix.indices]):
            block = self.blocks[number]
            columns, basis = self.basis(block, matrix.indices[at])
            width = block.size if basis is None else basis.shape[0]
            starts = matrix.indptr.copy() if len(at) == matrix.nnz else np.searchsorted(at, matrix.indptr)
            mix = sparse.csr_array((matrix.data[at], columns, starts), shape=(matrix.shape[0], width))
            mix.sum_duplicates()
            designs[block] = Design(mix, basis)
        return designs

    def basis(self, block: Block, atoms: Ints) -> tuple[Ints, Floats | Sparse | None]:
        """A matrix over the block's moments, and the row of it that each atom is."""
        batches = list(self.atoms.split(atoms))
        if not any(isinstance(batch, Projections) for batch, _, _ in batches):
            return self.column_of[atoms], None
        columns = np.zeros(len(atoms), int)
        pieces: list[Sparse] = []
        for batch, at, local in batches:
            start, offsets = sum(piece.shape[0] for piece in pieces), self.column_of[atoms[at]]
            table, rows = (
                (batch.table, batch.rows[local]) if isinstance(batch, Projections) else (np.ones((1, 1)), 0 * local)
            )
            if table.shape[1] < block.size:
                columns[at] = start + np.arange(len(at))
                indices = (offsets[:, None] + np.arange(table.shape[1])).ravel()
                entries = (table[rows].ravel(), indices, np.arange(len(at) + 1) * table.shape[1])
                pieces.append(sparse.csr_array(entries, shape=(len(at), block.size)))
                continue
            if len(rows) < len(table):
                needed, rows = np.unique(rows, return_inverse=True)
                table = table[needed]
            columns[at] = start + rows
            pieces.append(table)
        if all(map(sparse.issparse, pieces)):
            return columns, sparse.vstack(pieces, format="csr")
        return columns, pieces[0] if len(pieces) == 1 else np.vstack(
            [p.toarray() if sparse.issparse(p) else p for p in pieces]
        )
