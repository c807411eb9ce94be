"""A' W A where W has a block for each observation, and each design takes one row of its basis for each.

That is a function with several components, such as a GP's, taken at each observation's input. The rows of
observation i are then a sum of outer products c_is b_is', so the part of the Gram matrix between s and t is
the sum over i of (c_is' W_i c_it) b_is b_it': one dense product, with no sparse algebra.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from maxentdsl.arrays import Floats, consecutive
from maxentdsl.problem.operators.design import Design
from maxentdsl.records import record

MOST = 24  # outer products, whose pairs are taken one at a time
REPEATS = 4  # observations for each row of a basis, beyond which it pays to add up their weights first


@record
class OuterProducts:
    coefficients: Floats  # c, by observation, row and s
    bases: Sequence[Floats]  # each b_s, with a column for each observation

    @staticmethod
    def of(designs: Sequence[Design], count: int) -> OuterProducts | None:
        """Of designs side by side over `count` observations. A design with no basis has a product for each column."""
        if not 0 < sum(design.mix.shape[1] if design.basis is None else 1 for design in designs) <= MOST:
            return None
        parts, bases = [], []
        for design in designs:
            mix, basis, at = design.mix, design.basis, np.zeros(count, int)
            if basis is None:
                parts.append(mix.toarray())
                bases += [np.ones((1, count))] * mix.shape[1]
                continue
            owners = np.repeat(np.arange(count), np.diff(mix.indptr[:: mix.shape[0] // count]))
            at[owners] = mix.indices
            if not isinstance(basis, np.ndarray) or count > REPEATS * len(basis) or (at[owners] != mix.indices).any():
                return None
            parts.append((mix @ np.ones(len(basis)))[:, None])
            bases.append(basis.T.take(at, axis=1))
        return OuterProducts(np.hstack(parts).reshape(count, -1, len(bases)), bases)

    def gram(self, blocks: Floats) -> Floats:
        spans = consecutive([len(basis) for basis in self.bases])
        gram = np.zeros((spans[-1].stop,) * 2)
        weights = (self.coefficients.mT @ (np.ascontiguousarray(blocks) @ self.coefficients)).T.copy()
        scaled = np.empty((len(gram), len(blocks)))
        for s, own in enumerate(spans):
            for t in range(s, len(spans)):
                np.multiply(self.bases[t], weights[s, t], out=scaled[spans[t]])
            gram[own.start :, own] = scaled[own.start :] @ self.bases[s].T
            gram[own, own.stop :] = gram[own.stop :, own].T
        return gram
