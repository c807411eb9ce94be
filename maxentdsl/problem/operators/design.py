"""The linear map from a block's moments to a term's rows."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy.sparse import csr_array

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.records import record

Key = TypeVar("Key")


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
        rows: Floats = self.mix @ (moments if self.basis is None else self.basis @ moments)
        return rows

    def rmatvec(self, multipliers: Floats) -> Floats:
        mixed: Floats = self._transposed @ multipliers
        return mixed if self.basis is None else self.basis.T @ mixed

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
