"""The distribution of a network, and the listed laws of a few of its variables at a time."""

from __future__ import annotations

from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.numerics.graphs.factor_graph import CLIQUE, FactorGraph
from maxentdsl.numerics.graphs.junction_tree import TooWide
from maxentdsl.numerics.graphs.scopes import Scopes
from maxentdsl.problem.blocks.graphical.distribution import Distribution
from maxentdsl.problem.blocks.graphical.factorised import TableProduct
from maxentdsl.problem.blocks.tabulated.outcomes import LocalShards, Shards
from maxentdsl.records import record
from maxentdsl.semantics.layout.cliques import FiniteVariables
from maxentdsl.semantics.layout.joints import Joint
from maxentdsl.semantics.layout.networks import Network
from maxentdsl.semantics.posterior.laws import Law
from maxentdsl.semantics.variables.unknowns import Variable

USE_DRAWS = "Estimate it from `draws`, as in `mean(... for r in draws(x, 10000))`."


@record
class MarginalLaw(Law):
    """It has probabilities, but no features or tilt of its own."""

    table: Floats

    fitted_alone = False

    @cached_property
    def shards(self) -> Shards[Floats]:
        return LocalShards([self.table])


@record
class NetworkLaw:
    network: Network
    distribution: Distribution
    divergence: float

    @staticmethod
    def of_listed(law: Law) -> NetworkLaw:
        """A finite joint, as a network of one table."""
        listed = law.joint.variables
        unknowns = list(dict.fromkeys(each.unknown for each in listed))
        variables = FiniteVariables(unknowns, np.array([each.number for each in listed]))
        scopes = Scopes(np.arange(len(listed))[None], variables.sizes)
        graph = FactorGraph.single(scopes.sizes, scopes.factors(), scopes.cells)
        return NetworkLaw(Network(variables), TableProduct(graph, law.log_probabilities), np.nan)

    @property
    def variables(self) -> FiniteVariables:
        return self.network.variables

    def tractable(self) -> AbstractContextManager[None]:
        return self.network.tractable("", USE_DRAWS)

    def require_listable(self, numbers: Ints) -> None:
        """Rows of variables' numbers, padded with -1."""
        local = np.searchsorted(self.variables.numbers, numbers)
        logs = np.where(numbers >= 0, np.log(self.variables.sizes[local]), 0).sum(1)
        with self.tractable():
            if logs.max(initial=0) > np.log(CLIQUE + 0.5):
                raise TooWide(local[logs.argmax()][numbers[logs.argmax()] >= 0])

    def marginals(self, scopes: Scopes) -> Floats:
        with self.tractable():
            return self.distribution.marginals(scopes)

    @cached_property
    def _singles(self) -> list[Floats]:
        sizes = self.variables.sizes
        return np.split(self.marginals(Scopes(np.arange(len(sizes))[:, None], sizes)), np.cumsum(sizes)[:-1])

    def law(self, variables: list[Variable]) -> Law:
        """They must be in the order of their numbers."""
        numbers = np.array([[each.number for each in variables]])
        if len(variables) == 1:
            table = self._singles[int(np.searchsorted(self.variables.numbers, numbers.item()))]
        else:
            self.require_listable(numbers)
            table = self.marginals(self.variables.scopes(numbers)[0])
        return MarginalLaw(Joint(tuple(variables)), np.zeros(0), {}, table)
