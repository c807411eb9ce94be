"""Normal observations with an unknown precision, restated so that they are few and near 0.

With information h and precision P, the cost depends on the observations only through their total weight and the
weighted sum of r r', where r = h - P y. Subtracting c from y and P c from h leaves each r as it was. So does, among
observations that share P, any rotation of their weighted (h, y); and all but a few of the rotated ones can be made 0.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints
from maxentdsl.records import record
from maxentdsl.semantics.affine.atoms import UNIT, Atoms, Projections, Supplied, grouped
from maxentdsl.semantics.affine.rows import Rows

FAR = 30.0  # the mean, in standard deviations, beyond which the cost's Hessian would lose digits that matter
POOLED_FROM = 2**18  # entries of that Hessian, over the observations that share a precision
MOST_POOLED = 500  # observations that a pool may be left with
INDEPENDENT = 1e-13  # the share of a column that must lie outside the others' span


@record
class NormalSample:
    """`information` has a row for each component of `y`. `precision` has the row numbers of each observation's P."""

    y: Floats
    weights: Floats
    information: Rows
    precision: Ints

    def take(self, at: Ints) -> NormalSample:
        components = self.y[0].size
        rows = self.information[(at[:, None] * components + np.arange(components)).ravel()]
        return NormalSample(self.y[at], self.weights[at], rows, self.precision[at])


def restated(sample: NormalSample, precisions: Rows, atoms: Atoms) -> NormalSample:
    """The sample itself, if nothing is gained."""
    count, d = len(sample.y), sample.y[0].size
    least = max(POOLED_FROM // (d + d * d) ** 2, 2 * (d + 1))
    if d == 1 or count < least:
        return _centred(sample, precisions)
    _, first, group, sizes = np.unique(
        sample.precision.reshape(count, -1)[:, 0], return_index=True, return_inverse=True, return_counts=True
    )
    shared = (sizes[group] >= least) & (sample.precision == sample.precision[first][group]).all(axis=(1, 2))
    if not shared.any():
        return _centred(sample, precisions)
    parts = []
    for key, at in grouped(np.where(shared, group, -1)):
        part = sample.take(at)
        parts.append(_centred(part, precisions) if key < 0 else _pooled(part, precisions, atoms))
    return NormalSample(
        np.concatenate([part.y for part in parts]),
        np.concatenate([part.weights for part in parts]),
        Rows.stack([part.information for part in parts]),
        np.concatenate([part.precision for part in parts]),
    )


def _centre(sample: NormalSample) -> Floats:
    """The mean, in the components where it is far from 0. One with no spread needs its size for a scale."""
    y = sample.y.reshape(len(sample.y), -1)
    mean = np.average(y, axis=0, weights=sample.weights)
    spread = np.sqrt(np.average((y - mean) ** 2, axis=0, weights=sample.weights))
    return np.where((np.abs(mean) > FAR * spread) & (spread > 1e-13 * np.abs(mean)), mean, 0)


def _centred(sample: NormalSample, precisions: Rows) -> NormalSample:
    if not (centre := _centre(sample)).any():
        return sample
    return _shifted(
        NormalSample(sample.y - centre, sample.weights, sample.information, sample.precision), centre, precisions
    )


def _shifted(sample: NormalSample, centre: Floats, precisions: Rows) -> NormalSample:
    """With h - P centre for h."""
    count, d = len(sample.information), len(centre)
    entries = np.tile(-centre, count), sample.precision.ravel(), np.arange(count + 1) * d
    times = sparse.csr_array(entries, shape=(count, len(precisions)))
    information = sample.information + Rows(times @ precisions.matrix, times @ precisions.constant)
    return NormalSample(sample.y, sample.weights, information, sample.precision)


def _pooled(sample: NormalSample, precisions: Rows, atoms: Atoms) -> NormalSample:
    """Observations of equal weight, as few as the rank of (1, y, h), with the same means and sums of squares."""
    (count, d), total, centre = sample.y.shape, sample.weights.sum(), _centre(sample)
    roots, y = np.sqrt(sample.weights / total), sample.y - centre
    basis = roots[None]
    for columns in chain([y], _ingredients(sample.information, d, atoms)):
        basis = _extended(basis, columns * roots[:, None])
        if len(basis) > min(count // 2, MOST_POOLED):
            return _centred(sample, precisions)
    # The reflection that shares the first direction, the mean, equally among all.
    size = len(basis)
    mirror = np.eye(1, size)[0] + size**-0.5
    mix = (np.outer(mirror, mirror @ basis) / mirror[0] - basis) * (roots * size**0.5)
    rows = sample.information
    parts = [rows[np.arange(count) * d + k] for k in range(d)]
    mixed = Rows.stack([_mixed(mix, part) for part in parts])[np.arange(size * d).reshape(d, size).T.ravel()]
    pool = NormalSample(mix @ y, np.full(size, total / size), mixed, sample.precision[:size])
    return _shifted(pool, centre, precisions) if centre.any() else pool


def _mixed(mix: Floats, rows: Rows) -> Rows:
    used = np.unique(rows.matrix.indices)
    entries = (mix @ rows.matrix[:, used]).ravel(), np.tile(used, len(mix)), np.arange(len(mix) + 1) * len(used)
    return Rows(sparse.csr_array(entries, shape=(len(mix), rows.matrix.shape[1])), mix @ rows.constant)


def _ingredients(information: Rows, d: int, atoms: Atoms) -> Iterator[Floats]:
    """Columns over the observations, of which each component of h is a combination whatever the unknowns are."""
    count, matrix = len(information) // d, information.matrix
    yield information.constant.reshape(count, d)
    observation, component = np.divmod(information.entry_rows, d)
    for batch, positions, local in atoms.split(matrix.indices):
        table, rows = batch.weights(local) if isinstance(batch, Supplied) else (UNIT, 0 * local)
        sources = batch.members[local] if isinstance(batch, Projections) else local  # the unknowns that the rows weight
        for _, at in grouped(sources * d + component[positions]):
            entries = matrix.data[positions[at]], (observation[positions[at]], rows[at])
            yield sparse.csr_array(entries, shape=(count, len(table))) @ table


def _extended(basis: Floats, columns: Floats) -> Floats:
    """Orthonormal rows that also span these columns, by Gram and Schmidt: the same rows on every machine."""
    floors = INDEPENDENT * np.linalg.norm(columns, axis=0)
    left = columns - basis.T @ (basis @ columns)
    for k in np.flatnonzero(np.linalg.norm(left, axis=0) > floors):
        column = left[:, k] - (basis @ left[:, k]) @ basis
        if np.linalg.norm(column) > floors[k]:
            column -= (basis @ column) @ basis
            basis = np.vstack([basis, column / np.linalg.norm(column)])
    return basis
