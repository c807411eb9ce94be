"""The members of a large family on finite domains, tabulated together.

What the iterations of a statement ask of their members is nearly always a few functions of the outcome, such as a
level's indicator. Each is evaluated once: on the domain that the members share, or on all their domains end to end.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from maxentdsl.arrays import Floats, Ints, as_dense
from maxentdsl.errors import MaxentError
from maxentdsl.problem.blocks.tabulated.batch import TabulatedBatch
from maxentdsl.problem.blocks.tabulated.distances import KL
from maxentdsl.records import record
from maxentdsl.semantics.affine.atoms import FeatureMeans
from maxentdsl.semantics.layout.joints import FeatureSet
from maxentdsl.semantics.values.array import Array, Axis, count
from maxentdsl.semantics.values.graph import Lazy, Value, lift, walk
from maxentdsl.semantics.values.loops import element
from maxentdsl.semantics.values.pointwise import operand
from maxentdsl.semantics.values.text_keys import distinct_rows, numeric, ramps
from maxentdsl.semantics.variables.partitioned import Partitioned
from maxentdsl.semantics.variables.sampling import Points, sample
from maxentdsl.semantics.variables.tabulate import is_sparse, restricted, tabulate
from maxentdsl.semantics.variables.unknowns import Finite, Unknown, Variable

FEWEST = 32  # members, below which each is as quick alone
ENTRIES = 100_000_000  # of any of a batch's arrays
WIDEST = 200  # features
PADDING = 8  # the most by which the members' domains, or their features, may be filled out to be alike


def variants(node: Lazy, iterations: Ints) -> tuple[Ints, Ints]:
    """The first iteration of each distinct function of the outcome, whatever the member; and which each one is."""
    leaves = walk(node, lambda each: () if "unknown" in each.options else each.arguments)
    columns = []
    for each in (each for each in leaves if not isinstance(each, Lazy) and set(each.axes) & set(node.axes)):
        if not isinstance(each, Array) or each.faults or each.saving > 1 or not set(each.axes) <= set(node.axes):
            return iterations, np.arange(len(iterations))
        columns.append(each.flat(node.axes)[iterations])
    first, which = distinct_rows(columns, len(iterations))
    first, rank = np.unique(first, return_inverse=True)  # `restricted` takes rising iterations
    return iterations[first], rank[which]


@record
class Domains:
    """The outcomes of all the members. `places` has those of each member among the `points`, or of all in one row."""

    unknown: Unknown
    points: Points
    places: Ints
    lengths: Ints

    @staticmethod
    def of(unknown: Unknown) -> Domains | None:
        domain, members = unknown.domain, unknown.axis.size
        if members < FEWEST or not isinstance(domain, Finite) or isinstance(domain.pool, Partitioned):
            return None
        shared, longest = not (np.ptp(domain.start) or np.ptp(domain.length)), int(domain.length.max())
        if members * longest > min(ENTRIES, PADDING * domain.length.sum()):
            return None
        starts, lengths = (each[: 1 if shared else None] for each in (domain.start, domain.length))
        owners, positions = ramps(starts, lengths)
        axis = Axis(len(owners))
        value = element(domain.pool, Array(positions, (axis,)), Array(starts[owners], (axis,)))
        places = (np.cumsum(lengths) - lengths)[:, None] + np.minimum(np.arange(longest), lengths[:, None] - 1)
        return Domains(unknown, Points(axis, {Variable(unknown, 0): value}), places, lengths)

    @cached_property
    def log_prior(self) -> Floats | None:
        """None unless one statement gives every member a sound prior, or none has any."""
        densities, logs = self.unknown.densities, 0.0 * self.places
        if self.unknown.multiplicities or self.unknown.distance != KL:
            return None
        if densities:
            if len(densities[0].members) < self.unknown.axis.size:
                return None
            log, axis, order = densities[0].log, densities[0].axis, np.argsort(densities[0].members)
            if len(self.lengths) > 1:
                log = lift(log, {axis: Array(np.repeat(order, self.lengths), (self.points.axis,))})
            values = numeric(operand(sample(log, self.points))).checked()
            if len(self.lengths) > 1:
                logs = values.on((self.points.axis,)).data[self.places]
            elif isinstance(log, Lazy) and len(variants(log, np.arange(count(log.axes)))[0]) == 1:
                logs = values.on((axis, self.points.axis)).data[:1]
            else:
                logs = values.on((axis, self.points.axis)).data[order]
        logs = np.where(np.arange(logs.shape[1]) < self.lengths[:, None], logs, -np.inf)
        return np.asarray(logs, float) if np.isfinite(logs.max(axis=1)).all() else None

    def table(self, node: Value, axis: Axis, rows: int) -> tuple[Floats, dict[int, str]] | None:
        """By member, row and outcome, with the remarks on the rows; None if it is too large or has a fault."""
        if rows * self.places.size > ENTRIES:
            return None
        found = tabulate(node, axis, self.points)
        if found.marks.faults or not np.isfinite(matrix := as_dense(found.matrix)).all():
            return None
        return matrix[None] if len(self.places) == 1 else matrix[:, self.places].swapaxes(0, 1), dict(found.remarks)

    def block(self, features: Floats) -> TabulatedBatch | None:
        unknown = self.unknown
        if self.log_prior is None:
            return None
        normalise = bool(unknown.densities)
        return TabulatedBatch(unknown.name, unknown.axis.size, features, self.log_prior, normalise, unknown.member_name)


@record
class BatchedFamily:
    """Every member has all the `features`, in this order, though a constraint may use one for only some members."""

    domains: Domains
    features: list[FeatureSet]
    block: TabulatedBatch
    atoms: Ints
    columns: Ints  # of each atom, among the block's moments
    remarks: dict[int, str]  # by atom


def batched(unknown: Unknown, uses: Sequence[tuple[FeatureMeans, Ints, Ints]]) -> BatchedFamily | None:
    """Given its atoms, with their numbers in their batches. At any fault the members stay apart, which names it."""
    with suppress(MaxentError):
        return _batched(domains, uses) if (domains := Domains.of(unknown)) else None
    return None


def _batched(domains: Domains, uses: Sequence[tuple[FeatureMeans, Ints, Ints]]) -> BatchedFamily | None:
    unknown, sets, width = domains.unknown, [], 0
    tables, remarks, nothing = (
        [np.zeros((len(domains.places), 0, domains.places.shape[1]))],
        dict[int, str](),
        np.zeros(0, int),
    )
    atoms, members, features = [nothing], [nothing], [nothing]
    for means, own, local in sorted(uses, key=lambda use: is_sparse(use[0].node)):
        iterations, at = np.unique(local // means.width, return_inverse=True)
        first, which = variants(means.node, iterations)
        rows, row = np.unique(which[at] * means.width + local % means.width, return_inverse=True)
        if width + len(rows) > WIDEST:
            return None
        sets.append(FeatureSet(*restricted(means.node, first), rows, means.span))
        if not (found := domains.table(sets[-1].node, sets[-1].axis, len(first) * means.width)):
            return None
        tables.append(table := found[0][:, rows])
        atoms.append(own)
        members.append(means.variables(local) - unknown.first)
        features.append(width + row)
        width += len(rows)
        if is_sparse(means.node):
            absent = np.flatnonzero(np.count_nonzero(table, axis=2)[members[-1] % len(table), row] == 0)[:100].tolist()
            remarks |= {int(own[k]): found[1].get(rows[row[k]], "no row has this level") for k in absent}
    used, size = sum(map(len, atoms)), unknown.axis.size * width
    largest = width * max(size, domains.places.size, width * domains.places.shape[1])
    if size > PADDING * used or largest > ENTRIES or not (block := domains.block(np.concatenate(tables, axis=1))):
        return None
    columns = np.concatenate(members) * width + np.concatenate(features)
    return BatchedFamily(domains, sets, block, np.concatenate(atoms), columns, remarks)
