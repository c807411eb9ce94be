"""Values that are affine in the blocks' moments.

An atom is one number that a block supplies: the mean of a feature, a coordinate, a GP's value at an input. An
`Affine` is an array of row numbers into `matrix @ atoms + constant`, so indexing, splicing and choosing are the
evaluator's own operations on those numbers, and arithmetic is sparse algebra on the rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Mask, Sparse
from maxentdsl.records import record
from maxentdsl.semantics.values.array import Array, Axis, Data, enumerated, sizes, take, union
from maxentdsl.semantics.values.loops import Segments
from maxentdsl.semantics.values.pointwise import combine, meet, operand
from maxentdsl.semantics.values.sparse_data import SparseData
from maxentdsl.semantics.values.text_keys import numeric, ramps
from maxentdsl.semantics.variables.reductions import total


@record
class Rows:
    """`matrix @ atoms + constant`. The matrix has only as many columns as there were atoms when it was made."""

    matrix: Sparse
    constant: Floats

    @staticmethod
    def of_atoms(atoms: Ints, coefficients: Floats | float = 1.0, constant: Floats | float = 0.0) -> Rows:
        size = len(atoms)
        entries = (np.full(size, coefficients, float), atoms, np.arange(size + 1))
        return Rows(sparse.csr_array(entries, shape=(size, atoms.max(initial=0) + 1)), np.full(size, constant, float))

    @staticmethod
    def constants(values: Floats) -> Rows:
        return Rows(sparse.csr_array((len(values), 1)), values)

    @staticmethod
    def stack(parts: Sequence[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        width = max(part.matrix.shape[1] for part in parts)
        matrix = sparse.vstack([part.widened(width) for part in parts], format="csr")
        return Rows(matrix, np.concatenate([part.constant for part in parts]))

    def __len__(self) -> int:
        return len(self.constant)

    def widened(self, width: int) -> Sparse:
        matrix = self.matrix
        if matrix.shape[1] == width:
            return matrix
        return sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), shape=(len(self), width))

    def __getitem__(self, rows: Ints) -> Rows:
        if len(rows) == len(self) and (rows == np.arange(len(rows))).all():
            return self
        if not len(self):  # the row numbers are all faults
            return Rows.constants(np.zeros(len(rows)))
        return Rows(self.matrix[rows], self.constant[rows])

    def __add__(self, other: Rows) -> Rows:
        with np.errstate(invalid="ignore"):
            constant = self.constant + other.constant
        if not other.matrix.nnz or not self.matrix.nnz:
            return Rows(self.matrix if self.matrix.nnz else other.matrix, constant)
        width = max(self.matrix.shape[1], other.matrix.shape[1])
        return Rows(self.widened(width) + other.widened(width), constant)

    def __mul__(self, factors: Floats | float) -> Rows:
        matrix = self.matrix
        with np.errstate(all="ignore"):
            data = matrix.data * (np.repeat(factors, np.diff(matrix.indptr)) if np.ndim(factors) else factors)
            return Rows(sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape), self.constant * factors)

    def combined(self, mix: Sparse) -> Rows:
        return Rows(sparse.csr_array(mix @ self.matrix), mix @ self.constant)

    def shifted(self, by: Floats) -> Rows:
        with np.errstate(invalid="ignore"):
            return Rows(self.matrix, self.constant + by)

    @property
    def entry_rows(self) -> Ints:
        """The row of each of the matrix's entries."""
        return np.repeat(np.arange(len(self)), np.diff(self.matrix.indptr))

    @property
    def finite(self) -> Mask:
        finite: Mask = np.isfinite(self.constant)
        if (bad := ~np.isfinite(self.matrix.data)).any():
            finite[self.entry_rows[bad]] = False
        return finite

    def entry_pairs(self, other: Rows) -> tuple[Ints, Ints, Ints]:
        """For the product of two rows of each number: the row, and the two entries, of every pair of entries."""
        rows = self.entry_rows
        mine, theirs = ramps(other.matrix.indptr[rows], np.diff(other.matrix.indptr)[rows])
        return rows[mine], mine, theirs


@record
class Affine:
    ids: Array
    rows: Rows

    @staticmethod
    def shaped(template: Array, rows: Rows) -> Affine:
        """Rows in the order of the template's elements, with its faults."""
        return Affine(replace(enumerated(template.axes, template.dims), faults=template.faults), rows)

    @staticmethod
    def constant(array: Array) -> Affine:
        array = numeric(array)
        return Affine.shaped(array, Rows.constants(sound(array).ravel()))

    def at(self, ids: Array) -> Rows:
        """The rows that a broadcast of its ids names."""
        return self.rows[ids.data.ravel()]


def sound(array: Array) -> Data:
    """The data with 0 at each fault."""
    return array.data if array.faults is None else np.where(array.faults.codes == 0, array.data, 0.0)


def aligned(arrays: Sequence[Array]) -> tuple[Array, list[Array]]:
    """The arrays broadcast together, after a template that has the faults of all."""
    met = meet(arrays)
    return combine(lambda first, *_: first, met), met


def pooled(parts: Sequence[Affine]) -> tuple[list[Array], Rows]:
    """The parts' ids into one stack of all their rows."""
    starts = np.cumsum([0, *(len(part.rows) for part in parts)])
    ids = [
        replace(part.ids, data=np.asarray(part.ids.data + start)) for part, start in zip(parts, starts, strict=False)
    ]
    return ids, Rows.stack([part.rows for part in parts])


def added(parts: Sequence[Affine]) -> Affine:
    template, ids = aligned([part.ids for part in parts])
    terms = [part.at(each) for part, each in zip(parts, ids, strict=True)]
    while len(terms) > 1:
        terms = [sum(terms[k + 1 : k + 2], terms[k]) for k in range(0, len(terms), 2)]
    return Affine.shaped(template, terms[0])


def scaled(value: Affine, factor: Array) -> Affine:
    template, (ids, factors) = aligned([value.ids, numeric(factor)])
    return Affine.shaped(template, value.at(ids) * sound(factors).ravel())


def sparse_dot(value: Affine, factor: Array) -> Affine:
    """Only the components that the sparse factor stores are read."""
    axes = union(value.ids.axes, factor.axes)
    stored = cast(SparseData, numeric(factor).on(axes).data)
    matrix, ids = stored.matrix, value.ids
    padded = ids.on(tuple(axis for axis in axes if axis in ids.axes)).data
    padded = padded.reshape(*(axis.size if axis in ids.axes else 1 for axis in axes), *ids.shape)
    vectors = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    rows = stored.at(np.broadcast_to(padded, stored.shape), vectors, matrix.indices)
    adder = sparse.csr_array((matrix.data, rows, matrix.indptr), shape=(matrix.shape[0], len(value.rows)))
    template = enumerated(axes).inheriting(ids, factor)
    return Affine.shaped(template, Rows(adder @ value.rows.matrix, adder @ value.rows.constant))


def by_segments(value: Affine, slot: Array, segments: Segments) -> tuple[Ints, Ints, Array]:
    """For a reduction: the row numbers in runs, one for each result; the runs' lengths; and each result's run."""
    others, axis = tuple(each for each in value.ids.axes if each is not segments.axis), Axis(len(segments.counts))
    ids = value.ids.on((*others, segments.axis))
    shape = (*sizes(others), *ids.shape, axis.size)
    runs = np.moveaxis(np.arange(np.prod(shape, dtype=int)).reshape(shape), -1, len(others))
    results = take(Array(runs, (*others, axis), ids.dims), {axis: slot})
    return np.moveaxis(ids.data, len(others), -1).ravel(), np.broadcast_to(segments.counts, shape).ravel(), results


def summed(value: Affine, slot: Array, segments: Segments) -> Affine:
    order, lengths, ids = by_segments(value, slot, segments)
    rows = value.rows if len(value.rows) else Rows.constants(np.zeros(1))  # if there are none, the ids are all faults
    entries = (np.ones(len(order)), order, np.append(0, np.cumsum(lengths)))
    adder = sparse.csr_array(entries, shape=(len(lengths), len(rows)))
    marks = operand(total(value.ids, slot, segments=segments))
    return Affine(replace(ids.on(marks.axes), faults=marks.faults), Rows(adder @ rows.matrix, adder @ rows.constant))
