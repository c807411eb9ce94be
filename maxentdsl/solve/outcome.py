"""How an attempt to solve a problem can end."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.fit import Fit
from maxentdsl.problem.terms import Term
from maxentdsl.records import record


@record
class Point:
    """An iterate. A solver's answer has every entry; a starting point may leave out any.

    A start is read for the multipliers of Bounds terms (else 0), the means of NormalMean blocks (else 0) and the
    thetas of Curved blocks (else those that the multipliers give, or failing that the block's own start).
    """

    multipliers: Mapping[Term, Floats] = field(default_factory=dict)
    means: Mapping[Block, Floats] = field(default_factory=dict)
    thetas: Mapping[Block, Floats] = field(default_factory=dict)

    @staticmethod
    def of(fit: Fit) -> Point:
        blocks = fit.blocks.items()
        return Point(fit.multipliers, {b: each.mean for b, each in blocks}, {b: each.theta for b, each in blocks})


@dataclass(frozen=True)
class Certificate:
    """How far a point is from optimal. All but `objective` are free of units, and 0 at the optimum."""

    objective: float
    violation: float  # the worst miss of a hard row, over the row's scale
    gap: float  # the sum of absolute Fenchel-Young residuals, over max(1, |objective|)
    decrement: float  # the length of the next Newton step, in the Hessian's norm
    stationarity: float  # the tilt left on Flat unknowns, and the next step in a likelihood's parameters

    @property
    def error(self) -> float:
        measures = (self.violation, self.gap, self.decrement, self.stationarity)
        return max(measures) if all(measure >= 0 for measure in measures) else float("inf")  # NaN fails


@record
class Solved:
    """An optimum by a solver's own tests. Mappings are keyed by the blocks and terms of the problem as it was given."""

    point: Point
    certificate: Certificate
    values: Mapping[Term, Floats]
    divergences: Mapping[Block, float]
    iterations: int
    restricted: Mapping[Block, Block] = field(default_factory=dict)  # the face or grid on which a block was solved
    witness: Mapping[Term, Floats] = field(default_factory=dict)  # on a face: multipliers that bound the whole problem
    edges: Mapping[Term, Floats] = field(default_factory=dict)  # on a face: the signs of multipliers that are infinite
    warnings: tuple[str, ...] = ()
    solver: str = "newton"
    polish: int = 0  # of the iterations, those taken after another solver had done its part


@record
class Refuted:
    """A checked Farkas ray: multipliers y of hard rows for which y . (rows - bounds) < 0 whatever the unknowns.

    As with any multiplier, a positive entry leans on its row's lower bound and a negative one on its upper bound.
    Terms that take no part are left out.
    """

    ray: Mapping[Term, Floats]


@record
class Divergent:
    """No optimum is attained. `ray`, where there is one, is a direction of the means along which the cost falls."""

    cause: str
    ray: Mapping[Block, Floats] = field(default_factory=dict)


@record
class Stalled:
    """Nothing is proved."""

    point: Point
    reason: str


Outcome: TypeAlias = Solved | Refuted | Divergent | Stalled
