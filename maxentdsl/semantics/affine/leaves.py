"""The affine form of a Normal unknown, a GP's value and a Conjugate model's `logp`."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.errors import DataError
from maxentdsl.semantics.affine.atoms import Atoms, ProcessValues, Projections, grouped
from maxentdsl.semantics.affine.rows import Affine, Rows, sound
from maxentdsl.semantics.values.array import Array, count, enumerated, union
from maxentdsl.semantics.values.graph import Lazy, Value, applies
from maxentdsl.semantics.values.pointwise import by_label
from maxentdsl.semantics.values.text_keys import numeric
from maxentdsl.semantics.variables.unknowns import (
    ConjugatePrior,
    Kind,
    NormalPrior,
    ProcessPrior,
    Unknown,
    draw,
    leaf_arrays,
)


def linear_leaf(leaf: Lazy, atoms: Atoms) -> Affine:
    unknown: Unknown = leaf.options["unknown"]
    if leaf.operation is draw:
        return normal_value(unknown, leaf_arrays(leaf)[0], atoms)
    template, members, points = flat_arguments(leaf)
    if isinstance(unknown.prior, ProcessPrior):
        start = atoms.add(ProcessValues(unknown, members, points))
        loading = embedded(unknown, start + np.arange(len(members)) * unknown.space.width, atoms.size)
        rows = Rows(loading, np.zeros(loading.shape[0])) * np.repeat(unknown.prior.sd[members], unknown.space.size)
        return Affine.shaped(template, rows)
    template, table, log_base = statistics(unknown, template, members, points)
    start = atoms.add(Projections(unknown, members, np.arange(len(members)), table))
    return Affine.shaped(template, Rows.of_atoms(start + np.arange(len(members)), constant=log_base))


def flat_arguments(leaf: Lazy) -> tuple[Array, Ints, Floats]:
    """A template of the leaf's value, and its member and its point in each iteration."""
    member, at = leaf_arrays(leaf)
    axes, shown = leaf.axes, leaf.specimen
    assert isinstance(shown, Array)
    points = Array(sound(at), at.axes, at.dims).flat(axes).reshape(count(axes), int(np.prod(at.shape)))
    return enumerated(axes, shown.dims).inheriting(member, at), member.flat(axes), points


def statistics(unknown: Unknown, template: Array, members: Ints, points: Floats) -> tuple[Array, Floats, Floats]:
    """T and log h with logp = T . moments + log h, and the template with a fault where a point is impossible."""
    assert isinstance(unknown.prior, ConjugatePrior)
    blocks = unknown.prior.blocks
    outside = blocks[0].outside(points)
    table, log_base = np.zeros((len(members), blocks[0].size)), np.zeros(len(members))
    for member, at in grouped(np.where(outside, -1, members)):
        if member >= 0:
            table[at], log_base[at] = blocks[member].statistics(points[at])

    def error(position: int) -> DataError:
        shown = np.array2string(points[position].squeeze(), separator=", ", threshold=12)
        return DataError(f"{shown} is outside the support of the model `{unknown.name}`")

    return template.flagged(outside.reshape(template.data.shape), error), table, log_base


def embedded(unknown: Unknown, starts: Ints, width: int) -> Sparse:
    """The components of one value for each start, from the coordinates numbered from there."""
    embedding = unknown.space.embedding
    columns = (starts[:, None] + embedding.indices).ravel()
    entries = (np.tile(embedding.data, len(starts)), columns, np.arange(len(columns) + 1))
    return sparse.csr_array(entries, shape=(len(columns), width))


def normal_value(unknown: Unknown, member: Array, atoms: Atoms) -> Affine:
    batch, start = atoms.coordinates(unknown, second=unknown.kind is Kind.GAUSSIAN)
    size, prior = unknown.space.size, unknown.prior
    members, which = np.unique(member.data, return_inverse=True)
    rows = Rows(embedded(unknown, start + members * batch.width, atoms.size), np.zeros(len(members) * size))
    if isinstance(prior, NormalPrior):
        if prior.root is not None:
            roots = sparse.bsr_array((prior.root[members], np.arange(len(members)), np.arange(len(members) + 1)))
            rows = Rows(roots.tocsr() @ rows.matrix, rows.constant)
        centre, sd = (np.broadcast_to(each[members], (len(members), size)).ravel() for each in (prior.centre, prior.sd))
        rows = (rows * sd).shifted(centre)
    ids = (which.reshape(-1, 1) * size + np.arange(size)).reshape(
        member.data.shape + tuple(dim.size for dim in unknown.space.dims)
    )
    return Affine(Array(ids, member.axes, unknown.space.dims).inheriting(member), rows)


def projected(leaf: Value, features: Array, atoms: Atoms) -> Affine | None:
    """`dot(w, x)` with x kept as a dense table, if w is a Normal vector whose components have one sd."""
    if not applies(leaf, draw):
        return None
    unknown, member = leaf.options["unknown"], leaf_arrays(leaf)[0]
    prior = unknown.prior
    if unknown.kind is not Kind.NORMAL_MEAN or prior.root is not None or prior.sd.shape[1] > 1 or prior.centre.any():
        return None
    features = by_label(numeric(features), 0, unknown.space.dims[0])
    axes = union(features.axes, member.axes)
    members, table = member.flat(axes), sound(features).reshape(count(features.axes), unknown.space.size)
    start = atoms.add(Projections(unknown, members, enumerated(features.axes).flat(axes), table))
    rows = Rows.of_atoms(start + np.arange(len(members)), prior.sd[members, 0])
    return Affine.shaped(enumerated(axes).inheriting(member, features), rows)
