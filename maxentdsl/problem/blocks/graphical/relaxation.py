"""Wainwright and Jordan's log-determinant relaxation.

Let x have an indicator for each value of each variable but its first, and let u be uniform on a unit cube. Then x + u
has a density with the entropy of x, and the covariance Cov(x) + I / 12. No density with that covariance has more
entropy than the Normal one. So the block is a `Gaussian`, and rows keep its moments those of such a sum:

    E[x_a x_b] is E[x_a] if a = b, and 0 for two values of one variable;
    the moment matrix of 1 and x is positive semidefinite;
    every pair's table is non-negative.

For the sake of conditioning its coordinates are (x + u - 1 / k) / sd, where a variable has k values and sd is that of
an indicator when they are equally likely.
"""

from __future__ import annotations

from functools import cached_property
from typing import NoReturn

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.errors import SpecError
from maxentdsl.numerics.graphs.scopes import Scopes
from maxentdsl.problem.blocks.gaussian import Gaussian
from maxentdsl.problem.blocks.graphical.distribution import Distribution, row_products
from maxentdsl.problem.blocks.protocol import BlockFit
from maxentdsl.records import record

MomentRows = tuple[Sparse, Floats]  # rows, as a matrix times the block's moments plus a constant


@record
class Relaxation(Gaussian):
    status = "relaxed"
    moment_condition = ""

    def __post_init__(self) -> None:
        """It needs no factor of its Hessian, so it may be larger than other Gaussians."""

    @cached_property
    def moment_matrix(self) -> MomentRows:
        """Of 1 and the coordinates, by rows. Its determinant is their covariance's."""
        side = self.dimension + 1
        places = np.zeros((side, side), int)
        places[np.triu_indices(side)] = np.arange(self.size + 1)
        matrix = sparse.eye_array(self.size + 1, self.size, k=-1, format="csr")[np.maximum(places, places.T).ravel()]
        return matrix, np.eye(1, side**2)[0]

    def natural(self, moments: Floats) -> Floats:
        """The theta that gives these moments."""
        matrix, constant = self.moment_matrix
        return np.asarray(
            -np.linalg.inv((matrix @ moments + constant).reshape(-1, self.dimension + 1)).ravel() @ matrix / 2
        )

    def scales(self, theta: Floats) -> Floats:
        """By Isserlis's theorem."""
        (mean, cov), (i, j) = self.distribution(theta), np.triu_indices(self.dimension)
        second = cov + np.outer(mean, mean)
        products = second[i, i] * second[j, j] + second[i, j] ** 2 - 2 * (mean[i] * mean[j]) ** 2
        return np.sqrt(np.append(cov.diagonal(), np.maximum(products, 0)))


@record
class ValueIndicators:
    """The variables' values in terms of z, the block's coordinates without their noise, and with a 1 in front."""

    sizes: Ints

    @cached_property
    def owners(self) -> Ints:
        """The variable of each coordinate."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes - 1)

    @cached_property
    def _deviations(self) -> Floats:
        return np.asarray((np.sqrt(self.sizes - 1) / self.sizes)[self.owners])

    @property
    def log_unit(self) -> float:
        """By which the entropy of x + u exceeds the block's."""
        return float(np.log(self._deviations).sum())

    @cached_property
    def firsts(self) -> Ints:
        """Each variable's first row in `values`."""
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def values(self) -> Sparse:
        """The indicator of each value of each variable in turn, over 1 and z; then the constant 1."""
        at, count = np.arange(len(self.owners)), int(self.sizes.sum())
        rows = np.r_[np.arange(count + 1), at + self.owners + 1, self.firsts[self.owners]]
        columns = np.r_[np.zeros(count + 1, int), at + 1, at + 1]
        data = np.r_[np.repeat(1 / self.sizes, self.sizes), 1, self._deviations, -self._deviations]
        return sparse.csr_array((data, (rows, columns)), shape=(count + 1, len(at) + 1))

    def moment_matrix(self, block: Relaxation) -> MomentRows:
        """Of 1 and z, by rows."""
        matrix, constant = block.moment_matrix
        return matrix, constant - np.diag(np.append(0, 1 / (12 * self._deviations**2))).ravel()

    def products(self, first: Ints, second: Ints, block: Relaxation) -> MomentRows:
        """The expected products of pairs of rows of `values`."""
        one, other, side = self.values[first], self.values[second], self.values.shape[1]
        counts = np.diff(other.indptr)[rows := one.tocoo().row]
        left = np.repeat(np.arange(one.nnz), counts)
        right = np.repeat(other.indptr[rows] - np.cumsum(counts) + counts, counts) + np.arange(len(left))
        entries = one.data[left] * other.data[right], (rows[left], one.indices[left] * side + other.indices[right])
        weights, (matrix, constant) = sparse.csr_array(entries, shape=(len(first), side**2)), self.moment_matrix(block)
        return weights @ matrix, weights @ constant

    def rows_of(self, scopes: Scopes) -> tuple[Ints, Ints]:
        """The two rows of `values` whose product is each cell's indicator."""
        variables = Scopes.joined([scopes, Scopes(np.zeros((0, 2), int), self.sizes)], self.sizes)
        chosen, values = variables.variables[scopes.owners], variables.values(np.arange(scopes.cells))
        rows = np.where(chosen >= 0, self.firsts[chosen] + values, self.sizes.sum())
        return rows[:, 0], rows[:, 1]

    def cells(self, scopes: Scopes, block: Relaxation) -> MomentRows:
        """The probabilities of cells of one or two variables."""
        return self.products(*self.rows_of(scopes), block)

    def identities(self, block: Relaxation) -> MomentRows:
        """Rows that are 0 for indicators."""
        first, second = np.nonzero(np.triu(self.owners[:, None] == self.owners))
        rows, same = np.arange(len(self.owners)) + self.owners + 1, (first == second).astype(float)
        squares, singles = (self.products(rows[first], other, block) for other in (rows[second], 0 * first - 1))
        return squares[0] - sparse.diags_array(same) @ singles[0], squares[1] - same * singles[1]

    def pair_tables(self, block: Relaxation) -> MomentRows:
        """A lone variable has its own table instead."""
        varying = np.flatnonzero(self.sizes > 1)
        pairs = varying[np.transpose(np.triu_indices(len(varying), 1))] if len(varying) > 1 else varying[:, None]
        return self.cells(Scopes(pairs, self.sizes), block)


def beyond_pairs() -> NoReturn:
    hint = "The relaxation has a table for each pair of variables, and no joint distribution of more."
    raise SpecError("under `approximate logdet`, a report may involve two variables at most", hint=hint)


@record
class PairTables(Distribution):
    indicators: ValueIndicators
    block: Relaxation
    fit: BlockFit

    def marginals(self, scopes: Scopes) -> Floats:
        if (scopes.widths > 2).any():
            beyond_pairs()
        matrix, constant = self.indicators.cells(scopes, self.block)
        return np.asarray(np.clip(matrix @ self.fit.mean + constant, 0, 1))

    def covariances(self, scopes: Scopes, left: Sparse, right: Sparse) -> Floats:
        if (scopes.widths > 1).any():
            beyond_pairs()
        slopes, side = self.indicators.values[self.indicators.rows_of(scopes)[0]], self.block.dimension + 1
        matrix, constant = self.indicators.moment_matrix(self.block)
        moments = (matrix @ self.fit.mean + constant).reshape(side, side)
        return row_products(left @ slopes, right @ slopes @ (moments - np.outer(moments[0], moments[0])))

    def expected_exp(self, scopes: Scopes, scores: Floats) -> Floats:
        beyond_pairs()

    def entropy(self) -> float:
        return self.indicators.log_unit - self.fit.divergence

    def log_collision(self) -> float:
        beyond_pairs()

    def mode(self) -> Ints:
        beyond_pairs()

    def draws(self, count: int, generator: np.random.Generator) -> Ints:
        beyond_pairs()
