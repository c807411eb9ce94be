"""Removes `max` over tuples from rows that must not be negative.

The messages of max-product become Flat unknowns, each of which is at least every table entry that it stands for. A
row's maximum is then the least value that the sum of its last messages can have.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Ints
from maxentdsl.errors import SpecError, located
from maxentdsl.numerics.graphs.recursion import recursion
from maxentdsl.semantics.affine.atoms import Atoms, TupleReductions
from maxentdsl.semantics.affine.epigraphs import placeholders
from maxentdsl.semantics.affine.rows import Rows
from maxentdsl.semantics.tuples.scores import tractable


def with_messages(rows: Rows, atoms: Atoms, free_variables: Callable[[int], Ints]) -> tuple[Rows, Rows, Ints]:
    """The rows over messages; further rows that must not be negative either; and a row that each of those serves."""
    conditions, served = [Rows.constants(np.zeros(0))], [np.zeros(0, int)]
    while found := next(placeholders(rows, atoms, TupleReductions), None):
        batch, entries, local = found
        assert isinstance(batch, TupleReductions)
        coefficients, at = rows.matrix.data[entries], rows.entry_rows[entries]
        needed, first, which = np.unique(local, return_index=True, return_inverse=True)
        possible = batch.cells.constant > -np.inf
        with located(batch.span), tractable(batch.structure):
            rules = recursion(batch.structure.graph.selected(needed), possible)
        if not np.diff(rules.totals.indptr).all():
            raise SpecError("no tuple is possible here", batch.span)
        messages = Rows.of_atoms(free_variables(rules.size))
        cells = Rows(batch.cells.matrix, np.where(possible, batch.cells.constant, 0))
        conditions.append(messages.combined(rules.sums.T - rules.from_messages) + cells.combined(-rules.from_cells))
        served.append(at[first][rules.owners[rules.groups]])
        rest = rows.matrix.copy()
        rest.data[entries] = 0
        rest.eliminate_zeros()
        shares = sparse.csr_array((coefficients, (at, which)), shape=(len(rows), len(needed)))
        rows = Rows(rest, rows.constant) + messages.combined(shares @ rules.totals)
    return rows, Rows.stack(conditions), np.concatenate(served)
