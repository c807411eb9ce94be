"""The passes along a junction tree as sparse matrices, from which its conic forms are made.

The cliques' tables are `from_cells @ scores + from_messages @ m`. Each entry of the messages m is the log-sum-exp, or
the maximum, of the table entries of its group, and `totals @ m` are the rows' log-partitions, or maxima. Since both
functions rise with their arguments, "is at least" may stand for "is".

The dual has the cliques' marginals q. With S the sum over each group, they are consistent if
`S q = from_messages' q + totals' 1`. The cells' marginals are `from_cells' q`, and the entropy is
`-sum of q log(q / (S q)[groups])`.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Ints, Mask, Sparse, consecutive
from maxentdsl.numerics.graphs.factor_graph import FactorGraph
from maxentdsl.numerics.graphs.schedule import STORED, TooLarge
from maxentdsl.records import record


@record
class Recursion:
    from_cells: Sparse
    from_messages: Sparse
    groups: Ints
    totals: Sparse
    owners: Ints  # the row of each message's entry

    @property
    def size(self) -> int:
        """Of the messages."""
        return len(self.owners)

    @property
    def sums(self) -> Sparse:
        """S."""
        return _incidence(self.groups, self.size)


def recursion(graph: FactorGraph, possible: Mask | None = None) -> Recursion:
    """It has only the entries that some outcome takes, among the outcomes whose cells are all `possible`."""
    plan, none = graph.narrow, [np.zeros(0, int)]
    sizes = [math.prod(batch.shape) for batch in plan.batches]
    if (entries := sum(size * len(batch.slots) for size, batch in zip(sizes, plan.batches, strict=True))) > STORED:
        raise TooLarge(entries)
    tables, messages = consecutive(sizes), consecutive([len(batch.targets) for batch in plan.batches])
    rows, places, groups, owners = none[:], none[:], none[:], none[:]
    for batch, table, message in zip(plan.batches, tables, messages, strict=True):
        for slot in batch.slots:
            rows.append(np.arange(table.start, table.stop))
            places.append(np.broadcast_to(np.r_[slot.span].reshape(slot.shape), batch.shape).ravel())
        groups.append(np.tile(np.r_[message], batch.shape[0]))
        owners.append(np.resize(graph.owners[batch.variables[0]], len(batch.targets)))
    width, at = plan.placement.shape[0], (np.concatenate(rows), np.concatenate(places))
    from_slots = sparse.csr_array((np.ones(len(at[0])), at), shape=(sum(sizes), width))
    sent = _incidence(np.concatenate(none + [batch.targets for batch in plan.batches]), width)
    whole = Recursion(
        from_slots @ plan.placement,
        from_slots @ sent,
        np.concatenate(groups),
        sent[: plan.rows],
        np.concatenate(owners),
    )
    return whole if possible is None or possible.all() else _pruned(whole, possible, tables, messages)


def _incidence(rows: Ints, count: int) -> Sparse:
    """A 1 in each column."""
    return sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))), shape=(count, len(rows)))


def _pruned(whole: Recursion, possible: Mask, tables: list[slice], messages: list[slice]) -> Recursion:
    """Upwards, an entry lives if all that enters it does; downwards, if a living entry of its parent takes it."""
    alive, dead = whole.from_cells @ ~possible == 0, np.zeros(whole.size)
    for table, message in zip(tables, messages, strict=True):
        alive[table] &= whole.from_messages[table] @ dead == 0
        dead[message] = ~alive[table].reshape(-1, message.stop - message.start).any(0)
    taken = (whole.totals @ dead == 0) @ whole.totals > 0
    for table in reversed(tables):
        alive[table] &= taken[whole.groups[table]]
        taken[whole.from_messages[table][alive[table]].indices] = True
    groups = (np.cumsum(taken) - 1)[whole.groups[alive]]
    from_messages = whole.from_messages[alive][:, taken]
    return Recursion(whole.from_cells[alive], from_messages, groups, whole.totals[:, taken], whole.owners[taken])
