"""The data that hidden choices read, from which starts are seeded; and the unknowns that a solution leaves no data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.problem.curves.curve import Clues
from maxentdsl.problem.curves.protocol import Choice, Tangent
from maxentdsl.problem.curves.surprise import Surprise
from maxentdsl.semantics.affine.atoms import Atoms, FeatureMeans, Outputs, Projections, Supplied, grouped
from maxentdsl.semantics.affine.rows import Rows

EMPTY = 0.5  # of one point: the weight below which a part has emptied
Found = tuple[Ints, Ints, Ints, Floats]  # by entry: its site, its column, the variable that reads it, and its value


@dataclass(eq=False)
class Reader:
    """Collects the data in each hidden variable's score, as entries of a sparse matrix with a row for each.

    A column is one component of the points that one unknown is given, or one atom's coefficient or constant.
    """

    atoms: Atoms
    starts: dict[object, int] = field(default_factory=dict)
    columns: int = 0

    def reserved(self, key: object, size: int) -> int:
        if key not in self.starts:
            self.starts[key], self.columns = self.columns, self.columns + size
        return self.starts[key]

    def points(self, key: object, sites: Ints, variables: Ints, points: Floats | Sparse) -> Iterator[Found]:
        for variable, at in grouped(variables):
            own, width = points[at], points.shape[1]
            start = self.reserved((key, variable, width), width)
            if sparse.issparse(own):
                entries = sparse.coo_array(own)
                yield sites[at][entries.row], start + entries.col, np.full(entries.nnz, variable), entries.data
            elif (varying := np.flatnonzero((own != own[0]).any(0))).size or len(own) == 1:
                columns = np.tile(start + varying, len(at))
                yield (
                    np.repeat(sites[at], len(varying)),
                    columns,
                    np.full(len(columns), variable),
                    own[:, varying].ravel(),
                )

    def read(self, reads: Sparse, rows: Rows, sites: Ints) -> Iterator[Found]:
        """`reads` says which of the rows each of the sites takes."""
        reads = sparse.csr_array(reads)
        rows, sites = rows[reads.indices], np.repeat(sites, np.diff(reads.indptr))
        entry_rows = rows.entry_rows
        for batch, entries, local in self.atoms.split(rows.matrix.indices):
            own = sites[entry_rows[entries]]
            if isinstance(batch, Outputs):
                reads = sparse.csr_array(batch.function.reads())[local]
                yield from self.read(reads, batch.inputs, own)
                if isinstance(batch.function, Surprise):
                    variables = self.leaders(batch)[local]
                    yield from self.points("y", own, variables, batch.function.y[local].reshape(len(local), -1))
            elif isinstance(batch, Projections):
                table = batch.table if batch.points is None else batch.points
                yield from self.points("x", own, batch.variables(local), table[batch.rows[local]])
            elif isinstance(batch, Supplied | FeatureMeans):
                start, variables = self.reserved(batch, 2 * batch.size), batch.variables(local)
                yield own, start + local, variables, rows.matrix.data[entries]
                yield own, start + batch.size + local, variables, rows.constant[entry_rows[entries]]

    def leaders(self, batch: Outputs) -> Ints:
        """The last variable among each output's inputs."""
        reads, found = sparse.csr_array(batch.function.reads()), np.zeros(batch.size, int)
        for variables, entries in variables_in(batch.inputs[reads.indices], self.atoms):
            np.maximum.at(found, np.repeat(np.arange(batch.size), np.diff(reads.indptr))[entries], variables)
        return found


def variables_in(rows: Rows, atoms: Atoms) -> Iterator[tuple[Ints, Ints]]:
    """Variables, and the rows that have them. Within a curve, those of its first options."""
    entry_rows = rows.entry_rows
    for batch, entries, local in atoms.split(rows.matrix.indices):
        if isinstance(batch, Supplied | FeatureMeans):
            yield batch.variables(local), entry_rows[entries]
        elif isinstance(batch, Outputs):
            reads = sparse.csr_array(batch.function.reads())[local]
            outer = np.repeat(entry_rows[entries], np.diff(reads.indptr))
            yield from ((found, outer[at]) for found, at in variables_in(batch.inputs[reads.indices], atoms))


def has_parts(batch: Outputs, atoms: Atoms) -> bool:
    """Whether the two first options of its last site involve different variables."""
    assert isinstance(batch.function, Choice)
    reads = (sparse.csr_array(batch.function.site_reads(option))[[-1]].indices for option in (0, 1))
    first, second = ({v for found, _ in variables_in(batch.inputs[at], atoms) for v in found.tolist()} for at in reads)
    return first != second


def clues(hidden: Sequence[Outputs], atoms: Atoms) -> Clues:
    """A site's point is what its first option reads. Its group is the set of variables whose data vary."""
    reader, options, none = Reader(atoms), list[Ints](), np.zeros(0, int)
    found: list[Found] = [(none, none, none, np.zeros(0))]
    for batch in hidden:
        function = batch.function
        assert isinstance(function, Choice)
        found += reader.read(
            function.site_reads(), batch.inputs, sum(map(len, options)) + np.arange(len(function.options))
        )
        options.append(function.options)
    sites, columns, variables, values = map(np.concatenate, zip(*found, strict=True))
    sizes, some, owners = np.concatenate(options), np.zeros(reader.columns), np.zeros(reader.columns, int)
    some[columns], owners[columns] = values, variables
    varies = np.bincount(columns, values != some[columns], reader.columns) > 0
    sites, columns, values = (each[varies[columns]] for each in (sites, columns, values))
    entries = values + 1j, (sites, (np.cumsum(varies) - 1)[columns])  # repeats are summed and counted
    sums = sparse.csr_array(entries, shape=(len(sizes), varies.sum()))
    points = sparse.csr_array((sums.data.real / sums.data.imag, sums.indices, sums.indptr), shape=sums.shape)
    whose = sparse.csr_array(
        (np.ones(sums.nnz), owners[varies][sums.indices], sums.indptr.copy()), (len(sizes), owners.max(initial=0) + 1)
    )
    whose.sum_duplicates()
    keys = whose.sign() @ np.random.default_rng(0).random(whose.shape[1])
    groups = np.where(keys > 0, np.unique(keys * np.sqrt(sizes + 0.5), return_inverse=True)[1], -1)
    return Clues(points, groups, any(has_parts(batch, atoms) for batch in hidden))


def emptied(tangents: Mapping[Outputs, Tangent], atoms: Atoms, count: int) -> Ints:
    """The variables that several options have, none of which has any weight."""
    weights, uses = np.zeros((2, count))
    for batch, tangent in tangents.items():
        chances = tangent.pull(np.ones(batch.size))
        for variables, rows in variables_in(batch.inputs, atoms):
            weights += np.bincount(variables, chances[rows], count)
            uses += np.bincount(variables, minlength=count)
    return np.flatnonzero((weights < EMPTY) & (uses > 1))
