"""The linear map from a block's moments to a term's rows."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
from scipy.sparse import csr_array, hstack

from maxentdsl.arrays import Floats, Ints, Sparse, consecutive, join
from maxentdsl.problem.operators.features import Features
from maxentdsl.records import record

Key = TypeVar("Key")
LARGE = 2**21  # entries of a dense matrix whose products are worth sharing among threads


def right_product(matrix: Floats | Sparse, vector: Floats) -> Floats:
    shared = isinstance(matrix, np.ndarray) and matrix.size >= LARGE
    return Features(matrix.T).scores(vector) if shared else matrix @ vector


def left_product(vector: Floats, matrix: Floats | Sparse) -> Floats:
    shared = isinstance(matrix, np.ndarray) and matrix.size >= LARGE
    return Features(matrix.T).sums(vector) if shared else matrix.T @ vector


@record
class Design:
    """The matrix `mix @ basis`, kept in factors.

    `basis` holds what the spec takes of the block (each row's features in `dot(w, x(r))`), dense or sparse, and
    is the identity if None. `mix` is the sparse arithmetic that the spec then does on those values.
    """

    mix: Sparse
    basis: Floats | Sparse | None = None

    @cached_property
    def _transposed(self) -> Sparse:
        return self.mix.T

    def matvec(self, moments: Floats) -> Floats:
        rows: Floats = self.mix @ (moments if self.basis is None else right_product(self.basis, moments))
        return rows

    def rmatvec(self, multipliers: Floats) -> Floats:
        mixed: Floats = self._transposed @ multipliers
        return mixed if self.basis is None else left_product(mixed, self.basis)

    def array(self) -> Floats:
        product = self.mix if self.basis is None else self.mix @ self.basis
        return np.asarray(product if isinstance(product, np.ndarray) else product.toarray(), dtype=float)

    def sparse(self) -> Sparse:
        return self.mix if self.basis is None else csr_array(self.mix @ self.basis)

    def take(self, rows: Ints) -> Design:
        return Design(self.mix[rows], self.basis)

    def through(self, matrix: Floats) -> Design:
        """The design of z, where the block's moments are `matrix @ z`."""
        return Design(self.mix, matrix if self.basis is None else self.basis @ matrix)

    def absolute(self) -> Design:
        """An upper bound on the absolute entries."""
        return Design(abs(self.mix), None if self.basis is None else abs(self.basis))

    def squared(self) -> Design:
        """The squared entries, but for the cross terms where a row mixes several of the basis."""
        return Design(self.mix**2, None if self.basis is None else self.basis**2)


def pushed(designs: Mapping[Key, Design], moments: Mapping[Key, Floats], offset: Floats) -> Floats:
    return sum((design.matvec(moments[key]) for key, design in designs.items()), offset)


def pulled(designs: Mapping[Key, Design], multipliers: Floats, totals: dict[Key, Floats]) -> None:
    """Adds each design's transpose times the multipliers to its total."""
    for key, design in designs.items():
        totals[key] = totals.get(key, 0) + design.rmatvec(multipliers)


class Abreast(Generic[Key]):
    """`pushed` and `pulled` for designs that are used often. Those that share a dense basis read it once."""

    def __init__(self, designs: Mapping[Key, Design]) -> None:
        groups: dict[int, list[Key]] = {}
        for key, each in designs.items():
            groups.setdefault(id(each.basis if isinstance(each.basis, np.ndarray) else key), []).append(key)
        self.groups = [(keys, designs[keys[0]].basis) for keys in groups.values()]
        self.spans = consecutive([len(keys) * designs[keys[0]].mix.shape[1] for keys in groups.values()])
        mixes = [designs[key].mix for keys in groups.values() for key in keys]
        self.mix = hstack(mixes, format="csr") if len(mixes) > 1 else next(iter(mixes), None)

    def pushed(self, moments: Mapping[Key, Floats], offset: Floats) -> Floats:
        if self.mix is None:
            return offset
        tables = ((np.array([moments[key] for key in keys]), basis) for keys, basis in self.groups)
        rows: Floats = self.mix @ join([(each if basis is None else each @ basis.T).ravel() for each, basis in tables])
        rows += offset
        return rows

    def pulled(self, multipliers: Floats, totals: dict[Key, Floats]) -> None:
        mixed = multipliers if self.mix is None else multipliers @ self.mix
        for (keys, basis), span in zip(self.groups, self.spans, strict=True):
            table = mixed[span].reshape(len(keys), -1)
            for key, each in zip(keys, table if basis is None else table @ basis, strict=True):
                totals[key] = totals.get(key, 0) + each
