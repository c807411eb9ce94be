"""The blocks that hold the members of an unknown that is not tabulated, and how to read them in a fit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self, cast

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.problem.blocks.protocol import Block, BlockFit, Curved
from maxentdsl.problem.fit import Spread
from maxentdsl.records import record
from maxentdsl.semantics.affine.atoms import Use, grouped
from maxentdsl.semantics.affine.rows import Rows
from maxentdsl.semantics.variables.unknowns import Unknown

FitOf = Callable[[Block], BlockFit]


@record
class Loadings:
    """Some atoms as `rows` times a block's whitened coordinates, plus whatever is independent of those."""

    block: Block
    atoms: Ints
    rows: Sparse  # or dense


@dataclass(eq=False)
class Home:
    """The moments of member m start at `offset[m]` in `blocks[block_of[m]]`."""

    unknown: Unknown
    blocks: Sequence[Block]
    block_of: Ints
    offset: Ints

    noun: ClassVar[str] = "moment"

    @classmethod
    def of_each(cls, unknown: Unknown, parts: Ints, block: Callable[[int], Block]) -> Self:
        """With a block for each member."""
        order = np.argsort(parts, kind="stable")
        return cls(unknown, list(map(block, order.tolist())), np.argsort(order), 0 * order)

    def block(self, member: int) -> Block:
        return self.blocks[int(self.block_of[member])]

    def locate(self, use: Use) -> tuple[Ints, Ints]:
        """The position in `blocks` of each atom's block, and its first column there."""
        members = use.batch.member(use.local)
        return self.block_of[members], self.offset[members] + use.batch.column(use.local)

    def require_prior(self) -> None:
        """Refuses an unknown that has no expectations under its prior."""

    def prior_fit(self, block: Block) -> BlockFit:
        zero = np.zeros(block.size)
        return BlockFit(zero, zero, 0.0)

    def means(self, use: Use, fit_of: FitOf) -> Iterator[tuple[Ints, Floats]]:
        """Atoms, and their values."""
        return ((part.atoms, part.rows @ fit_of(part.block).mean) for part in Home.loadings(self, use, fit_of))

    def loadings(self, use: Use, fit_of: FitOf) -> Iterator[Loadings]:
        positions, columns = self.locate(use)
        for position, at in grouped(positions):
            block, (table, rows) = self.blocks[position], use.batch.weights(use.local[at])
            whole = table.shape[1] == block.size
            yield Loadings(
                block, use.atoms[at], table[rows] if whole else shifted(table[rows], columns[at], block.size)
            )

    def spread(self, block: Block, fit_of: FitOf, curvature: Callable[[Block], Spread | None]) -> Spread | None:
        """The covariance of the whitened coordinates; None if they have variance 1 and are independent of all else."""
        return curvature(block)

    def residual(self, uses: Sequence[Use], a: Rows, b: Rows, fit_of: FitOf) -> Floats | float:
        """The covariance of each row of `a` with that of `b`, through what the `loadings` leave out."""
        return 0.0

    def divergence(self, members: Ints, fit_of: FitOf) -> float:
        """These members' KL terms in the objective."""
        return sum(fit_of(self.block(member)).divergence for member in members)

    def deviations(self, block: Block, fit: BlockFit) -> Floats | float:
        """Roughly, the standard deviations of what the block's moments are the means of."""
        return 0.0


def shifted(rows: Floats, columns: Ints, size: int) -> Sparse:
    """Each of the rows from its column on, in a matrix of `size` columns."""
    count, width = rows.shape
    if sparse.issparse(stored := cast(Sparse, rows)):
        moved = stored.indices + np.repeat(columns, np.diff(stored.indptr))
        return sparse.csr_array((stored.data, moved, stored.indptr), shape=(count, size))
    entries = rows.ravel(), (columns[:, None] + np.arange(width)).ravel(), np.arange(count + 1) * width
    return sparse.csr_array(entries, shape=(count, size))


class CurvedHome(Home):
    """For blocks that are known by their log-partition functions."""

    def prior_fit(self, block: Block) -> BlockFit:
        zero = np.zeros(block.size)
        return BlockFit(cast(Curved, block).tilt(zero).mean, zero, 0.0)

    def deviations(self, block: Block, fit: BlockFit) -> Floats:
        return cast(Curved, block).scales(fit.theta)
