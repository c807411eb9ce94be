"""What a solver finds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks.protocol import Block, BlockFit
from maxentdsl.problem.cones import Cone
from maxentdsl.problem.terms import Term
from maxentdsl.records import record


@record
class Spread:
    """The joint covariance T T' of some blocks' whitened coordinates. Along the columns of `loose` it is infinite.

    `root` multiplies rows of `size` loadings by T. A small variance would be lost to cancellation in T T' itself.
    Where there is no T to be had, `root` multiplies by the `whole` covariance. Wide loadings are sparse.
    """

    blocks: tuple[Block, ...]
    size: int
    root: Callable[[Floats], Floats]
    loose: Floats | None = None
    whole: bool = False

    def factors(self, left: Floats, right: Floats) -> tuple[Floats, Floats]:
        """Rows whose inner products are the covariances of those of `left` with those of `right`."""
        first = self.root(left)
        return first, right if self.whole else first if right is left else self.root(right)


@record
class Fit:
    """A certified optimum. `values` are each term's rows."""

    blocks: Mapping[Block, BlockFit]
    values: Mapping[Term, Floats]
    multipliers: Mapping[Term, Floats]
    objective: float
    gap: float
    violation: float
    cone: Cone
    solver: str
    iterations: int
    polish: int = 0  # Newton steps taken after a cone solver
    warnings: tuple[str, ...] = ()
    edges: Mapping[Term, Floats] = field(default_factory=dict)  # +-1 where the true multiplier is +-inf
    status: str = "optimal"  # what is certified
    witness: Mapping[Term, Floats] = field(default_factory=dict)  # see `Claim`
    starts: tuple[float, ...] = ()  # of a local optimum: the objective that each start reached
    rounds: tuple[float, ...] = ()  # and the best one's after each round


@dataclass(frozen=True)
class Settings:
    solver: str = "auto"
    tolerance: float = 1e-6
    deadline: float = float("inf")  # on the clock of time.monotonic
    progress: Callable[[str], None] = lambda status: None
    thorough: bool = False  # for rare conditions: no outcome is dropped, and the steps go on while they gain
