"""What is believed of each variable: its prior, or its distribution in a solution."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from maxentdsl.errors import SpecError
from maxentdsl.problem.blocks.gaussian import Gaussian
from maxentdsl.problem.blocks.process import Process
from maxentdsl.problem.blocks.protocol import Block, Curved, NormalMean
from maxentdsl.problem.fit import BlockFit, Fit, Spread
from maxentdsl.semantics.layout.assembly import Assembly
from maxentdsl.semantics.layout.joints import Joint
from maxentdsl.semantics.layout.placement import Home, own_home
from maxentdsl.semantics.posterior.laws import Law
from maxentdsl.semantics.variables.unknowns import Kind, Variable


@dataclass(eq=False)
class Beliefs:
    """The priors."""

    laws: dict[Joint | Variable, Law] = field(default_factory=dict, init=False)
    homes: dict[tuple[Variable, Kind], Home] = field(default_factory=dict, init=False)

    def law(self, variable: Variable) -> Law:
        if variable not in self.laws:
            variable.unknown.prior_used = True
            joint = Joint((variable,))
            self.laws[variable] = Law(joint, *joint.prior_state)
        return self.laws[variable]

    def home(self, variable: Variable) -> Home:
        unknown = variable.unknown
        unknown.prior_used = True
        if unknown.flat or unknown.prior is None:
            raise SpecError(f"`{variable.name}` has no proper prior, so it has no prior expectations")
        return self.homes.setdefault((variable, unknown.kind), own_home(variable))

    def fit_of(self, block: Block) -> BlockFit:
        zero = np.zeros(block.size)
        if isinstance(block, Process):
            return block.fit_dual(zero, zero)
        return BlockFit(block.tilt(zero).mean if isinstance(block, Curved) else zero, zero, 0.0)

    def spread(self, block: Block) -> Spread | None:
        """None if the block's whitened coordinates are independent of all others, with variance 1."""
        if isinstance(block, Gaussian):
            return Spread((block,), block.distribution(self.fit_of(block).theta)[1])
        if isinstance(block, NormalMean) and block.flat:
            raise SpecError(f"`{block.name}` is Flat and nothing observes it, so only its mean is determined")
        return None


@dataclass(eq=False)
class Fitted(Beliefs):
    """A solution. `curvature` gives the inverse Hessian where observations have fitted a block."""

    assembly: Assembly
    fit: Fit
    curvature: Callable[[Block], Spread | None]
    spreads: dict[Block, Spread | None] = field(default_factory=dict, init=False)

    def law(self, variable: Variable) -> Law:
        joint = self.assembly.layout.joints.get(variable)
        if joint is None:  # an auxiliary variable
            return super().law(variable)
        if joint not in self.laws:
            found = self.fit.blocks[joint.block]
            self.laws[joint] = Law(joint, found.theta, found.state)
        return self.laws[joint]

    def home(self, variable: Variable) -> Home:
        return self.assembly.layout.homes[variable]

    def fit_of(self, block: Block) -> BlockFit:
        return self.fit.blocks[block]

    def spread(self, block: Block) -> Spread | None:
        if block not in self.spreads:
            found = (None if isinstance(block, Gaussian) else self.curvature(block)) or super().spread(block)
            self.spreads |= dict.fromkeys(found.blocks if found else [block], found)
        return self.spreads[block]
