"""Finite variables under `approximate logdet`, all of which share one semidefinite relaxation."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Conic, Floats, Ints, Sparse
from maxentdsl.errors import SpecError
from maxentdsl.numerics.graphs.scopes import Scopes
from maxentdsl.problem.blocks.conic import ConicForm
from maxentdsl.problem.blocks.graphical.distribution import Distribution
from maxentdsl.problem.blocks.graphical.relaxation import MomentRows, PairTables, Relaxation, ValueIndicators
from maxentdsl.problem.blocks.protocol import BlockFit
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.costs.protocol import Cost, Reward
from maxentdsl.problem.operators.design import Design
from maxentdsl.problem.terms import Origin, Term
from maxentdsl.semantics.kinds.compound import PartsKind
from maxentdsl.semantics.kinds.tabulated import TabulatedKind
from maxentdsl.semantics.layout.networks import Network
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.variables.unknowns import Unknown


class RelaxedNetwork(Network):
    @cached_property
    def indicators(self) -> ValueIndicators:
        return ValueIndicators(self.variables.sizes)

    @cached_property
    def block(self) -> Relaxation:
        for unknown in (each for each in self.variables.members if each.kind.network is not RelaxedNetwork):
            cause = f"`{unknown.name}` shares a feature with variables under `approximate logdet`, and is not under it"
            raise SpecError(cause, unknown.span, "Name them all: `approximate logdet(a, b)`.")
        self.require_at_most(2, "under `approximate logdet`, a feature may involve two variables at most")
        what = f"indicators in the relaxation of {self.name}"
        limits.check(count := len(self.indicators.owners), limits.INDICATORS, what)
        return Relaxation(self.name, count)

    @cached_property
    def _cells(self) -> MomentRows:
        return self.indicators.cells(self.scopes, self.block)

    @cached_property
    def basis(self) -> tuple[Sparse, Floats]:
        return self.rows @ self._cells[0], self.rows @ self._cells[1]

    @cached_property
    def _gain(self) -> MomentRows:
        """What the objective gains beside the block's entropy: the expected log prior, and a change of units."""
        logs = sparse.csr_array(np.where(self.log_prior > -np.inf, self.log_prior, 0)[None])
        return logs @ self._cells[0], logs @ self._cells[1] + self.indicators.log_unit - self.log_total

    @cached_property
    def terms(self) -> list[Term]:
        indicators, block, impossible = self.indicators, self.block, self.log_prior == -np.inf

        def term(rows: MomentRows, cost: Cost) -> Term:
            return Term(Origin("approximate logdet", implied=True), {block: Design(rows[0])}, rows[1], cost)

        def bounded(rows: MomentRows, upper: float, side: int = 1) -> Term:
            return term(rows, Bounds(np.zeros(len(rows[1])), np.full(len(rows[1]), upper), side=side))

        found = [
            term(self._gain, Reward()),
            bounded(indicators.identities(block), 0),
            bounded(indicators.moment_matrix(block), np.inf, block.dimension + 1),
            bounded(indicators.pair_tables(block), np.inf),
            bounded((self._cells[0][impossible], self._cells[1][impossible]), 0),
        ]
        return [each for each in found if each.size]

    def distribution(self, fit: BlockFit) -> Distribution:
        return PairTables(self.indicators, self.block, fit)

    def divergence(self, fit: BlockFit) -> float:
        return fit.divergence + self.log_free - float((self._gain[0] @ fit.mean + self._gain[1])[0])

    def conic_cells(self, scopes: Scopes, form: ConicForm) -> Conic | None:
        if (scopes.widths > 2).any():
            return None
        matrix, constant = self.indicators.cells(scopes, self.block)
        return matrix @ form.mean + constant

    def description(self) -> Iterator[str]:
        count, pairs = self.block.dimension, len(self.variables.sizes) * (len(self.variables.sizes) - 1) // 2
        yield f"The relaxation replaces it by the moments of {count:,} indicators, so the objective is a lower bound:"
        yield "  the entropy becomes its upper bound logdet(2 pi e (Cov + I / 12)) / 2;"
        yield "  the moment matrix of 1 and the indicators is positive semidefinite;"
        yield f"  the cliques are all {pairs:,} pairs, whose tables are not negative."


class RelaxedKind(TabulatedKind):
    network = RelaxedNetwork

    def bundles(self, unknown: Unknown) -> Ints:
        return np.zeros(unknown.axis.size, int)


class RelaxedPartsKind(PartsKind):
    """Each tuple has a relaxation of its own."""

    network = RelaxedNetwork
