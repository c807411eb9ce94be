"""Finite variables, and a score that is a sum of small tables over them.

All the tables lie in one vector of *cells*. One graph holds many independent *rows*, such as the sentences of a text,
each with variables of its own. Factors may share a table, as the steps of a chain share their transitions.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Ints, Sparse
from maxentdsl.numerics.graphs.junction_tree import JunctionTree, junction_tree, shallow
from maxentdsl.numerics.graphs.schedule import Factors, Schedule, schedule
from maxentdsl.numerics.graphs.scopes import Scopes
from maxentdsl.records import record

CLIQUE = 2**23  # cells of one clique


@record
class FactorGraph:
    """Variable v takes the values from 0 to `sizes[v] - 1`, and belongs to the row `owners[v]`."""

    sizes: Ints
    factors: Sequence[Factors]
    cells: int
    owners: Ints
    rows: int
    known_tree: JunctionTree | None = None  # one whose cliques hold all the scopes

    @staticmethod
    def single(sizes: Ints, factors: Sequence[Factors], cells: int) -> FactorGraph:
        return FactorGraph(sizes, factors, cells, np.zeros(len(sizes), int), 1)

    @cached_property
    def _linking(self) -> list[Factors]:
        return [each.without_constants(self.sizes) for each in self.factors if len(each.starts)]

    @cached_property
    def tree(self) -> JunctionTree:
        """The tree with the smallest cliques that could be found. Raises `TooWide`."""
        return self.known_tree or junction_tree(self.sizes, [each.scopes for each in self._linking], CLIQUE)

    @cached_property
    def narrow(self) -> Schedule:
        """The passes along `tree`."""
        return schedule(self.tree, self._linking, self.cells, self.owners, self.rows)

    @cached_property
    def quickest(self) -> Schedule:
        tree = shallow(self.tree)
        return self.narrow if tree is self.tree else schedule(tree, self._linking, self.cells, self.owners, self.rows)

    def taken_at(self, values: Ints) -> Sparse:
        """For each row, how often it takes each cell when the variables have these values."""
        none = [np.zeros(0, int)]
        cells = np.concatenate(
            none + [each.starts + (values[each.scopes] * each.strides).sum(1) for each in self.factors]
        )
        rows = np.concatenate(none + [self.owners[each.scopes[:, 0]] for each in self.factors])
        return sparse.csr_array((np.ones(len(cells)), (rows, cells)), shape=(self.rows, self.cells))

    def with_singles(self) -> FactorGraph:
        """With further cells for each value of each variable in turn, whose marginals are then the variables' own."""
        return self.with_tables(Scopes(np.arange(len(self.sizes))[:, None], self.sizes), self.tree)

    def with_tables(self, scopes: Scopes, tree: JunctionTree | None = None) -> FactorGraph:
        """With further cells for these tables. `tree` is one that holds them too."""
        factors = [*self.factors, *scopes.factors(self.cells)]
        return FactorGraph(self.sizes, factors, self.cells + scopes.cells, self.owners, self.rows, tree)

    @cached_property
    def with_cliques(self) -> FactorGraph:
        return self.with_tables(Scopes(self.tree.cliques(self.tree.maximal), self.sizes), self.tree)

    def selected(self, rows: Ints, shifts: Ints | int = 0, cells: int | None = None) -> FactorGraph:
        """With these rows, which may repeat. Each takes the cells that lie its shift further on."""
        owners, variables = _members(self.owners, self.rows, rows)
        places = np.zeros(len(self.sizes), int)  # of the variables within their rows
        firsts = np.searchsorted(owners, np.arange(len(rows)))
        places[variables] = np.arange(len(owners)) - firsts[owners]
        factors = []
        for each in self.factors:
            row, at = _members(self.owners[each.scopes[:, 0]], self.rows, rows)
            starts = each.starts[at] + np.broadcast_to(shifts, len(rows))[row]
            factors.append(Factors(firsts[row, None] + places[each.scopes[at]], starts, each.strides[at]))
        return FactorGraph(self.sizes[variables], factors, self.cells if cells is None else cells, owners, len(rows))


def _members(owners: Ints, count: int, rows: Ints) -> tuple[Ints, Ints]:
    """Each pair of a position in `rows`, rising, and a member that this row owns."""
    entries = np.ones(len(owners), bool), (owners, np.arange(len(owners)))
    chosen = sparse.csr_array(entries, shape=(count, len(owners)))[rows]
    return np.repeat(np.arange(len(rows)), np.diff(chosen.indptr)), chosen.indices.astype(int)
