"""Which block holds each variable, and which of that block's moments each atom is."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse, as_dense
from maxentdsl.errors import SpecError, located
from maxentdsl.problem.blocks.divergence import Divergence
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.operators.design import Design
from maxentdsl.semantics.affine.atoms import (
    Atoms,
    Divergences,
    FeatureMeans,
    Projections,
    Supplied,
    by_unknown,
    grouped,
)
from maxentdsl.semantics.affine.linearise import KindChanged
from maxentdsl.semantics.layout.batches import BatchedFamily, batched
from maxentdsl.semantics.layout.cliques import FiniteVariables
from maxentdsl.semantics.layout.homes import Home, shifted
from maxentdsl.semantics.layout.joints import FeatureSet, Joint, RatioLimit, check_size
from maxentdsl.semantics.layout.networks import Network
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.variables.linearity import is_plain_finite
from maxentdsl.semantics.variables.tabulate import restricted
from maxentdsl.semantics.variables.unknowns import (
    Unknown,
    Variable,
    unknowns_in,
    variables_numbered,
)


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
    factorise: bool = True  # or else list every joint distribution of plain variables
    blocks: list[Block] = field(default_factory=list)
    joints: dict[Variable, Joint] = field(default_factory=dict)
    networks: dict[Variable, Network] = field(default_factory=dict)  # of the tabulated variables that have no joint
    graphs: list[Network] = field(default_factory=list)  # those, and the factorisations of listed joints
    homes: dict[Unknown, Home] = field(default_factory=dict)
    families: dict[Unknown, BatchedFamily] = field(default_factory=dict)
    remarks: dict[int, str] = field(default_factory=dict)  # by atom
    links: list[tuple[Ints, Ints]] = field(default_factory=list)  # variables that meet in an expectation

    def __post_init__(self) -> None:
        self.size = sum(unknown.axis.size for unknown in self.unknowns)
        self.variable_of, self.block_of, self.column_of = np.zeros((3, self.atoms.size), int)
        self.constants = np.zeros(self.atoms.size)  # what each atom has beside its block's moments
        self.bases: dict[Block, Sparse] = {}  # for a block whose atoms are these rows times its moments
        self.finite = np.repeat(
            list(map(is_plain_finite, self.unknowns)), [each.axis.size for each in self.unknowns]
        ).astype(bool)
        for unknown in self.unknowns:
            if (bundles := unknown.kind.bundles(unknown)) is not None:
                self.links.append((unknown.first + bundles, unknown.first + np.arange(unknown.axis.size)))
        self.batches = [(batch, self.used[at], local) for batch, at, local in self.atoms.split(self.used)]
        for batch, atoms, local in self.batches:
            assert isinstance(batch, Supplied | FeatureMeans)
            self.variable_of[atoms] = batch.variables(local)
            if isinstance(batch, FeatureMeans) and batch.meeting.shape[1] > 1:
                self.link(batch, batch.meeting[local // batch.width])

    def link(self, batch: FeatureMeans, meeting: Ints) -> None:
        self.links.append((np.repeat(meeting[:, 0], (meeting >= 0).sum(1)), meeting[meeting >= 0]))
        if self.finite.all():
            return
        joint_of = components(self.size, self.links)
        touched = np.flatnonzero(np.isin(joint_of, np.intersect1d(joint_of[meeting[:, 0]], joint_of[~self.finite])))
        for _, at in grouped(joint_of[touched]):
            with located(batch.node.span or batch.span):
                check_size(variables_numbered(touched[at].tolist(), self.unknowns))

    def batch_families(self, ratio_limits: Sequence[RatioLimit]) -> None:
        """A large family is one block, unless a member meets another variable or has bounds on its ratio."""
        apart = {limit.variable.unknown for limit in ratio_limits}
        apart |= {batch.unknown for batch, _, _ in self.batches if isinstance(batch, Divergences)}
        apart |= {each for each in self.unknowns if each.kind.whole or each.kind.network}
        sizes = np.bincount(joint_of := components(self.size, self.links))[joint_of]
        for unknown in (each for each in self.unknowns if each.kind.tabulated and each not in apart):
            members = unknown.first + unknown.axis.positions.data
            uses = [
                (batch, atoms, local)
                for batch, atoms, local in self.batches
                if isinstance(batch, FeatureMeans) and unknown in unknowns_in(batch.node)
            ]
            alone = (sizes[members] == 1).all() and all(len(unknowns_in(use[0].node)) == 1 for use in uses)
            if alone and (family := batched(unknown, uses)):
                self.families[unknown] = family

    def place(self, part_of: Ints, ratio_limits: Sequence[RatioLimit]) -> None:
        """Makes the blocks, given the independent part to which each variable belongs."""
        for unknown in (each for each in self.unknowns if not each.kind.batched):
            with located(unknown.span):
                limits.check(unknown.axis.size, limits.MEMBERS, "unknowns in one family")
        self.place_tabulated(ratio_limits)
        self.place_divergences()
        uses = by_unknown(self.batches)
        for unknown in (each for each in self.unknowns if not each.kind.tabulated):
            own, parts = uses.get(unknown, []), part_of[unknown.first : unknown.first + unknown.axis.size]
            with located(unknown.span):
                home = self.homes[unknown] = unknown.kind.home(unknown, own, parts)
            for use in own:
                positions, self.column_of[use.atoms] = home.locate(use)
                self.block_of[use.atoms] = len(self.blocks) + positions
            self.blocks += home.blocks

    def place_tabulated(self, ratio_limits: Sequence[RatioLimit]) -> None:
        for unknown, family in self.families.items():
            variables = tuple(Variable(unknown, member) for member in range(unknown.axis.size))
            self.joints |= {variable: Joint((variable,), family.features) for variable in variables}
            self.block_of[family.atoms], self.column_of[family.atoms] = len(self.blocks), family.columns
            self.blocks.append(family.block)
            self.remarks |= family.remarks
        joint_of, features = components(self.size, self.links), defaultdict[int, list[FeatureSet]](list)
        atoms_of: dict[FeatureSet, Ints] = {}
        for batch, atoms, local in self.batches:
            if isinstance(batch, FeatureMeans) and unknowns_in(batch.node)[0] not in self.families:
                for key, at in grouped(joint_of[self.variable_of[atoms]]):
                    iterations, which = np.unique(local[at] // batch.width, return_inverse=True)
                    rows = which * batch.width + local[at] % batch.width
                    features[key].append(FeatureSet(*restricted(batch.node, iterations), rows, batch.span))
                    atoms_of[features[key][-1]] = atoms[at]
        members = [unknown.axis.size for unknown in self.unknowns]
        tabulated = np.flatnonzero(
            np.repeat([each.kind.tabulated and each not in self.families for each in self.unknowns], members)
        )
        shared = [self.distribution_of(tabulated[at], features[key]) for key, at in grouped(joint_of[tabulated])]
        for limit in ratio_limits:
            joint = self.joints.get(limit.variable) or self.networks[limit.variable]
            if isinstance(joint, Network) or len(joint.variables) > 1:
                hint = "Bound its probabilities instead: `P[x == k] <= hi * prior(P[x == k]) for k in ...`."
                raise SpecError(
                    f"`ratio` cannot be bounded in the joint distribution of {joint.name}", limit.span, hint
                )
            joint.ratio_limits.append(limit)
        for each in shared:
            ordered = each.features if isinstance(each, Network) else each.ordered
            atoms = np.concatenate([np.zeros(0, int), *(atoms_of[own] for own in ordered)])
            self.block_of[atoms], self.column_of[atoms] = len(self.blocks), np.arange(len(atoms))
            self.blocks.append(each.block)
            if isinstance(each, Network):
                self.bases[each.block], self.constants[atoms] = each.basis
            elif each.finite:
                self.remarks |= {int(atoms[column]): remark for column, remark in each.remarks.items()}

    def place_divergences(self) -> None:
        positions: dict[Joint | Network, int] = {}
        for batch, atoms, local in self.batches:
            if not isinstance(batch, Divergences):
                continue
            variables = [Variable(batch.unknown, member) for member in batch.members[local].tolist()]
            joints = [self.joints.get(each) or self.networks[each] for each in variables]
            for (_, joint), count in Counter(zip(batch.sets[local].tolist(), joints, strict=True)).items():
                size = len(joint.variables.numbers if isinstance(joint, Network) else joint.variables)
                if count < size and not batch.unknown.shares_joint:
                    batch.unknown.shares_joint = True
                    raise KindChanged
                if count < size or joint.block.status != "optimal":
                    cause = "this can be constrained for one variable, or for an exact joint distribution as a whole"
                    raise SpecError(f"{cause}, and these variables are part of {joint.name}", batch.span)
                if positions.setdefault(joint, len(self.blocks)) == len(self.blocks):
                    self.blocks.append(block := Divergence(f"kl({joint.block.name})", joint.block))
                    self.bases[block] = sparse.csr_array([[1 / size]])
            self.block_of[atoms] = [positions[joint] for joint in joints]

    def distribution_of(self, numbers: Ints, features: list[FeatureSet]) -> Joint | Network:
        """Of variables that meet. It is listed unless it has a kind of its own, or its cliques are much smaller."""
        variables = tuple(variables_numbered(numbers.tolist(), self.unknowns))
        kinds = [unknown.kind for unknown in dict.fromkeys(variable.unknown for variable in variables)]
        own, bundled = next((kind.network for kind in kinds if kind.network), None), any(kind.whole for kind in kinds)
        if own or bundled or (self.factorise and len(variables) > 2 and self.finite[numbers].all()):
            network: Network = (own or Network)(FiniteVariables(self.unknowns, numbers), features)
            self.graphs.append(network)
            if own or bundled or network.pays:
                self.networks |= dict.fromkeys(variables, network)
                return network
        with located(next((getattr(each.node, "span", None) or each.span for each in features[::-1]), None)):
            check_size(variables)
        self.joints |= dict.fromkeys(variables, joint := Joint(variables, features))
        return joint

    @property
    def tabulated(self) -> list[Variable]:
        return sorted([*self.joints, *self.networks], key=lambda each: each.number)

    @property
    def unlisted(self) -> list[Network]:
        return list(dict.fromkeys(self.networks.values()))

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
            designs[block] = Design(mix @ basis) if block in self.bases else Design(mix, basis)
        return designs

    def basis(self, block: Block, atoms: Ints) -> tuple[Ints, Floats | Sparse | None]:
        """A matrix over the block's moments, and the row of it that each atom is."""
        if block in self.bases:
            return self.column_of[atoms], self.bases[block]
        batches = list(self.atoms.split(atoms))
        if not any(isinstance(batch, Projections) for batch, _, _ in batches):
            return self.column_of[atoms], None
        columns = np.zeros(len(atoms), int)
        pieces: list[Sparse] = []
        uses: dict[int, list[tuple[Floats, Ints, Ints]]] = {}  # batches that read one table share its rows
        for batch, at, local in batches:
            table, rows = cast(Supplied, batch).weights(local)
            uses.setdefault(id(table), []).append((table, at, rows))
        for own in uses.values():
            tables, places, read = zip(*own, strict=True)
            table, at, rows = own[0] if len(own) == 1 else (tables[0], np.concatenate(places), np.concatenate(read))
            start = sum(piece.shape[0] for piece in pieces)
            if table.shape[1] < block.size:
                columns[at] = start + np.arange(len(at))
                pieces.append(shifted(table[rows], self.column_of[atoms[at]], block.size))
                continue
            if len(rows) < table.shape[0]:
                needed, rows = np.unique(rows, return_inverse=True)
                table = table[needed]
            columns[at] = start + rows
            pieces.append(table)
        if len(pieces) == 1:
            return columns, pieces[0]
        if 4 * sum(piece.size for piece in pieces) < sum(piece.shape[0] for piece in pieces) * block.size:
            return columns, sparse.vstack(list(map(sparse.csr_array, pieces)), format="csr")
        return columns, np.vstack(list(map(as_dense, pieces)))
