"""A block is an unknown with its prior, seen through a vector `mu` of its moments."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, TypeAlias

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import SpecError
from maxentdsl.problem.blocks.conic import ConicForm, Gauge, Usage
from maxentdsl.problem.cones import Cone
from maxentdsl.problem.operators.hessian import FactoredHessian, Hessian
from maxentdsl.records import record

Residual: TypeAlias = Callable[[Floats, float], float]


@record
class BlockFit:
    """A block's moments, natural parameter and KL.

    `state` holds whatever else its kind needs to rebuild the distribution (dropped faces, a grid, kernel centres).
    """

    mean: Floats
    theta: Floats
    divergence: float
    state: Mapping[str, Floats] = field(default_factory=dict)


@record
class Audit:
    """What a block finds when it rebuilds a fitted distribution from its own data.

    `residual(theta, negligible)` is KL + A(theta) - theta . mean, which is 0 only for the prior tilted by theta. An
    upper bound will do where that is below `negligible`. If the fit has ruled outcomes out, A is over those that are
    left, and in `unrestricted` over all.
    """

    mean: Floats
    divergence: float
    residual: Residual
    scales: Callable[[], Floats] | None = None  # the spread of each feature; None for a `mean_only` block
    error: float = 0.0  # of the distribution's total, or of a quadrature
    unrestricted: Residual | None = None


class Block(ABC):
    """Blocks compare and hash by identity."""

    name: str  # as the spec writes it, for messages
    flat: bool = False  # whether KL is 0 whatever the mean
    log_volume: float = 0.0  # if so, that of a unit cube of moments, in the distinct entries of a symmetric unknown
    mean_only: ClassVar[bool] = False  # whether it is a Normal or Flat unknown, seen through its mean
    status: ClassVar[str] = "optimal"  # what an optimum with this block is for the spec
    moment_condition: ClassVar[str] = ""  # why moments can be out of reach, for messages
    weight: ClassVar[int | None] = None  # a moment whose natural parameter, if constant, makes the cone `fixed_cone`
    fixed_cone: ClassVar[Cone] = "smooth"

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of moments."""

    @property
    def cone(self) -> Cone:
        return "qp"

    @property
    def entries(self) -> int:
        """How many numbers its conic form holds, roughly."""
        return self.size

    @property
    def reads(self) -> Collection[Block]:
        """The blocks that determine its moments, if it is a function of others and no unknown itself."""
        return ()

    @abstractmethod
    def audit(self, fit: BlockFit) -> Audit:
        """It takes from the fit only what reports would use to rebuild the distribution."""

    def support(self, direction: Floats) -> float:
        """An upper bound, perhaps inf, on direction . mu over all the moments that a distribution can have."""
        return np.inf if direction.any() else 0.0

    @property
    def members(self) -> int:
        """More than 1 for a batch of independent distributions, which have equal shares of the moments in turn."""
        return 1

    def member(self, position: int) -> Block:
        return self

    def names(self, moments: Ints) -> list[str]:
        """For messages: the first few of the members that have these moments."""
        return [self.name]

    def state(self, theta: Floats) -> Mapping[str, Floats]:
        """What rebuilds the distribution, beside theta."""
        return {}

    def fitted(self, solved_as: Block, mean: Floats, theta: Floats, divergence: float) -> BlockFit:
        """The fit, given that of the block that stood for this one: itself, its cells, a face or a grid."""
        return BlockFit(mean, theta, divergence, solved_as.state(theta))

    @property
    def bound_names(self) -> tuple[str, ...]:
        """The constraints that are part of the block, as bounds on `ratio` are."""
        return ()

    def without(self, names: Collection[str]) -> Block:
        """The block without some of those."""
        return self

    def bounds_fault(self) -> str | None:
        """Why they alone are impossible, if they are."""
        return None

    def conic(self, usage: Usage) -> ConicForm:
        """The block in cvxpy, with variables named after it."""
        raise SpecError(f"`{self.name}` has no form in the cones that cvxpy knows")

    def gauge(self, usage: Usage) -> Gauge:
        """How far the moments can move, by which the rows are scaled for a cone solver."""
        return Gauge(np.zeros(self.size), sparse.eye_array(self.size, format="csr"))


@record
class NormalMean(Block):
    """A Normal unknown in whitened coordinates, where KL = |mu|^2 / 2; if `flat`, KL = 0."""

    name: str
    dimension: int
    flat: bool = False
    member_name: Callable[[int], str] | None = None  # of each coordinate, where members of a family share the block
    log_volume: float = 0.0
    mean_only = True

    def names(self, moments: Ints) -> list[str]:
        if self.member_name is None or len(moments) == self.size:
            return [self.name]
        return list(dict.fromkeys(map(self.member_name, moments[:1000].tolist())))

    @property
    def size(self) -> int:
        return self.dimension

    def audit(self, fit: BlockFit) -> Audit:
        """A Flat block's residual is infinite unless theta is 0, which the certificate tests by itself."""
        mean = fit.mean
        if self.flat:
            return Audit(mean, 0.0, lambda theta, _: 0.0)
        return Audit(mean, float(mean @ mean) / 2, lambda theta, _: float(np.sum((mean - theta) ** 2)) / 2)

    def conic(self, usage: Usage) -> ConicForm:
        import cvxpy as cp

        if not self.size:
            return ConicForm(np.zeros(0), 0.0, [])
        units, variable = self.gauge(usage).directions, cp.Variable(self.size, f"{self.name}.scaled")
        # cvxpy gives no value to a variable that the program does not mention.
        cost = 0 * cp.sum(variable) if self.flat else cp.quad_form(variable, units @ units, assume_PSD=True) / 2
        return ConicForm(cp.multiply(units.diagonal(), variable), cost, [])

    def gauge(self, usage: Usage) -> Gauge:
        """A unit moves the rows by about 1, and is at most the prior's standard deviation."""
        sizes = np.broadcast_to(usage.coefficients, self.size)
        units = 1 / (np.where(sizes > 0, sizes, 1) if self.flat else np.maximum(sizes, 1))
        return Gauge(np.zeros(self.size), sparse.diags_array(units, format="csr"))


@dataclass(frozen=True)
class Tilt:
    """The log-partition function A and its gradient at one natural parameter. Outside A's domain, `value` is inf."""

    value: float
    mean: Floats


class Curved(Block):
    """A block known by its log-partition function A(theta) = log E_prior[exp(theta . f)].

    The tilted prior has moments mu = A'(theta), covariance A''(theta) and KL = theta . mu - A(theta).
    """

    attains_support: ClassVar[bool] = True  # False for a density, which has no mass where its features are greatest

    def start(self) -> Floats:
        """A natural parameter inside A's domain."""
        return np.zeros(self.size)

    @abstractmethod
    def tilt(self, theta: Floats) -> Tilt: ...

    @abstractmethod
    def factor(self, theta: Floats) -> Floats:
        """A matrix R, with `size` columns, such that A''(theta) = R'R; accurate where A'' is ill-conditioned."""

    @property
    def cheap_factor(self) -> bool:
        """If not, steps are found from the products of `hessian`, and `factor` is the last resort."""
        return True

    @property
    def scalable(self) -> bool:
        """Whether its features are indicators, but for a reward's, and a tilt is as cheap as a Hessian's product."""
        return False

    def hessian(self, theta: Floats) -> Hessian:
        return FactoredHessian(self.factor(theta))

    def rough_hessian(self, theta: Floats) -> Hessian:
        """One that may be out by a millionth of its diagonal, if that is much cheaper."""
        return self.hessian(theta)

    def plain_hessian(self, theta: Floats) -> Hessian:
        """One that is flat along the same directions, and as cheap and well conditioned as can be."""
        return self.hessian(theta)

    def may_run_away(self, direction: Floats) -> tuple[Floats, float]:
        """The part of a direction along which the moments are not bounded, and KL's final slope along it."""
        return np.zeros(self.size), 0.0

    def scales(self, theta: Floats) -> Floats:
        """The spread of each feature, against which a miss is measured."""
        return np.asarray(np.linalg.norm(self.factor(theta), axis=0))

    def audit(self, fit: BlockFit) -> Audit:
        tilt = self.tilt(fit.theta)
        divergence = float(fit.theta @ tilt.mean) - tilt.value

        def residual(theta: Floats, negligible: float) -> float:
            return abs(self.tilt(theta).value - tilt.value - float((theta - fit.theta) @ tilt.mean))

        return Audit(tilt.mean, divergence, residual, lambda: self.scales(fit.theta))

    def audit_on(self, face: Curved, fit: BlockFit) -> Audit:
        """For a fit that was found on this face of the block, which may be the whole."""
        found = Curved.audit(face, fit)

        def unrestricted(theta: Floats, negligible: float) -> float:
            return abs(found.divergence + self.tilt(theta).value - float(theta @ found.mean))

        return found if face is self else replace(found, unrestricted=unrestricted)

    def gauge(self, usage: Usage) -> Gauge:
        theta = self.start()
        return Gauge(self.tilt(theta).mean, sparse.csr_array(self.factor(theta).T))

    def face(self, theta: Floats, step: Floats, energy: float = np.inf) -> Curved | None:
        """The block without the outcomes that Newton's steps are driving to probability 0, if there are any.

        `energy` is step' A'' step, where that is known.
        """
        return None

    def subsample(self) -> Curved | None:
        """A much cheaper block with nearly the same A, if this one is costly."""
        return None
