"""The linear map from a block's moments to a term's rows."""

from __future__ import annotations

from dataclasses import dataclass

from maxentdsl.arrays import Floats, Sparse


@dataclass(frozen=True, eq=False)
class Design:
    """The matrix `mix @ basis`, kept in factors.

    `basis` holds what the spec takes of the block (each row's features in `dot(w, x(r))`), dense or sparse, and
    is the identity if None. `mix` is the sparse arithmetic that the spec then does on those values.
    """

    mix: Sparse
    basis: Floats | Sparse | None = None

    def matvec(self, moments: Floats) -> Floats:
        rows: Floats = self.mix @ (moments if self.basis is None else self.basis @ moments)
        return rows

    def rmatvec(self, multipliers: Floats) -> Floats:
        mixed: Floats = self.mix.T @ multipliers
        return mixed if self.basis is None else self.basis.T @ mixed
