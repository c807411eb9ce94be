"""What is believed of each variable: its prior, or its distribution in a solution."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from maxentdsl.problem.blocks.protocol import Block, BlockFit
from maxentdsl.problem.fit import Fit, Spread
from maxentdsl.semantics.layout.assembly import Assembly
from maxentdsl.semantics.layout.cliques import FiniteVariables
from maxentdsl.semantics.layout.homes import Home
from maxentdsl.semantics.layout.joints import Joint
from maxentdsl.semantics.layout.networks import Network
from maxentdsl.semantics.posterior.batch_laws import BatchLaw
from maxentdsl.semantics.posterior.laws import Law
from maxentdsl.semantics.posterior.network_laws import NetworkLaw
from maxentdsl.semantics.values.array import Array
from maxentdsl.semantics.variables.unknowns import Kind, Unknown, Variable


@dataclass(eq=False)
class Beliefs:
    """The priors."""

    traced: bool = field(default=False, kw_only=True)  # whether expectations remember how they depend on the samples
    leaves: dict[object, Array] = field(default_factory=dict, init=False)  # of those traces, by law or by block
    laws: dict[Joint | Variable, Law] = field(default_factory=dict, init=False)
    homes: dict[tuple[Unknown, Kind, object], Home] = field(default_factory=dict, init=False)
    fits: dict[Block, BlockFit] = field(default_factory=dict, init=False)
    networks: dict[object, NetworkLaw] = field(default_factory=dict, init=False)
    batches: dict[Unknown, BatchLaw | None] = field(default_factory=dict, init=False)

    def batch(self, unknown: Unknown) -> BatchLaw | None:
        """The laws of all the members at once, if they can be had so."""
        if unknown not in self.batches:
            unknown.prior_used = True
            self.batches[unknown] = BatchLaw.of_prior(unknown)
        return self.batches[unknown]

    def apart(self) -> Beliefs:
        """The same beliefs with no batched family, so that each law's `joint.block` is a block of the problem."""
        return self

    def network(self, variable: Variable) -> NetworkLaw | None:
        """The graphical model that holds a variable, or None if its joint distribution is a table or a density."""
        unknown = variable.unknown
        if unknown.kind.whole is None or (bundles := unknown.kind.bundles(unknown)) is None:
            return None
        if (key := Variable(unknown, int(bundles[variable.member]))) not in self.networks:
            unknown.prior_used = True
            variables = FiniteVariables([unknown], unknown.first + np.flatnonzero(bundles == key.member))
            network = (unknown.kind.network or Network)(variables).featureless
            self.networks[key] = NetworkLaw(network, network.prior, 0.0)
        return self.networks[key]

    def source(self, variable: Variable) -> NetworkLaw | Law:
        """Variables are independent if their sources differ."""
        return self.network(variable) or self.listed(variable)

    def as_network(self, variable: Variable) -> NetworkLaw:
        if isinstance(source := self.source(variable), NetworkLaw):
            return source
        if source not in self.networks:
            self.networks[source] = NetworkLaw.of_listed(source)
        return self.networks[source]

    def law(self, variable: Variable) -> Law:
        """A listed distribution that has this variable."""
        return network.law([variable]) if (network := self.network(variable)) else self.listed(variable)

    def laws_of(self, variables: Sequence[Variable]) -> list[Law]:
        """Independent listed distributions that have all these variables, which are in the order of their numbers."""
        found: dict[NetworkLaw | Law, list[Variable]] = {}
        for variable in variables:
            found.setdefault(self.source(variable), []).append(variable)
        return [source.law(own) if isinstance(source, NetworkLaw) else source for source, own in found.items()]

    def listed(self, variable: Variable) -> Law:
        if variable not in self.laws:
            variable.unknown.prior_used = True
            joint, batch = Joint((variable,)), self.batch(variable.unknown)
            self.laws[variable] = batch.member(joint) if batch else Law(joint, *joint.prior_state)
        return self.laws[variable]

    def home(self, unknown: Unknown) -> Home:
        unknown.prior_used = True
        key = unknown, unknown.kind, unknown.domain  # both may still change
        if key not in self.homes:
            home = unknown.kind.home(unknown, [], np.zeros(unknown.axis.size, int))
            home.require_prior()
            self.fits |= {block: home.prior_fit(block) for block in home.blocks}
            self.homes[key] = home
        return self.homes[key]

    def fit_of(self, block: Block) -> BlockFit:
        return self.fits[block]

    def spread(self, home: Home, block: Block) -> Spread | None:
        return home.spread(block, self.fit_of, lambda _: None)


@dataclass(eq=False)
class Fitted(Beliefs):
    """A solution. `curvature` gives the inverse Hessian where observations have fitted a block."""

    assembly: Assembly
    fit: Fit
    curvature: Callable[[Block], Spread | None]
    evidence: Callable[[], float]
    unbatched: Callable[[], Beliefs] | None
    spreads: dict[Block, Spread | None] = field(default_factory=dict, init=False)

    def batch(self, unknown: Unknown) -> BatchLaw | None:
        if unknown not in self.batches and (family := self.assembly.layout.families.get(unknown)):
            found = self.fit.blocks[family.block]
            self.batches[unknown] = BatchLaw(family.domains, family.block, found.theta, found.state)
        return self.batches.get(unknown)

    def apart(self) -> Beliefs:
        return self.unbatched() if self.unbatched else self

    def network(self, variable: Variable) -> NetworkLaw | None:
        network = self.assembly.layout.networks.get(variable)
        if network and network not in self.networks:
            fit = self.fit.blocks[network.block]
            self.networks[network] = NetworkLaw(network, network.distribution(fit), network.divergence(fit))
        return self.networks[network] if network else None

    def listed(self, variable: Variable) -> Law:
        joint = self.assembly.layout.joints.get(variable)
        if joint is None:  # an auxiliary variable
            return super().listed(variable)
        if joint not in self.laws and (batch := self.batch(variable.unknown)):
            self.laws[joint] = batch.member(joint)
        if joint not in self.laws:
            found = self.fit.blocks[joint.block]
            self.laws[joint] = Law(joint, found.theta, found.state)
        return self.laws[joint]

    def home(self, unknown: Unknown) -> Home:
        return self.assembly.layout.homes[unknown]

    def fit_of(self, block: Block) -> BlockFit:
        return self.fit.blocks[block]

    def spread(self, home: Home, block: Block) -> Spread | None:
        if block not in self.spreads:
            found = home.spread(block, self.fit_of, self.curvature)
            self.spreads |= dict.fromkeys(found.blocks if found else [block], found)
        return self.spreads[block]
