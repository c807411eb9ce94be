"""A function of rows, which later rows read as they read a block's moments."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import cached_property

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.problem.blocks.protocol import Audit, Block, BlockFit
from maxentdsl.problem.cones import Cone
from maxentdsl.problem.curves.protocol import Function
from maxentdsl.problem.operators.design import Abreast, Design
from maxentdsl.records import record


@record
class Curve(Block):
    """Its moments are `function(designs @ moments + offset)`, of blocks and of earlier curves.

    It is `convex` if every use gains by its being smaller. Otherwise every use gains by its being larger, and it is
    replaced by its tangent. A convex one with kinks is used only through a Flat `bound`, which rows hold above it.
    """

    name: str
    function: Function
    designs: Mapping[Block, Design]
    offset: Floats
    convex: bool
    bound: Block | None = None

    @property
    def size(self) -> int:
        return self.function.size

    @property
    def cone(self) -> Cone:
        return self.function.cone

    @property
    def reads(self) -> Collection[Block]:
        return self.designs

    @cached_property
    def inputs(self) -> Abreast[Block]:
        return Abreast(self.designs)

    def audit(self, fit: BlockFit) -> Audit:
        return Audit(fit.mean, 0.0, lambda theta, _: 0.0)


@record
class Clues:
    """The data that each site reads, for all the curves that are not convex in turn."""

    points: Sparse
    groups: Ints  # sites of one group choose among the same unknowns; -1 for one that reads no data
    symmetric: bool  # whether the options have unknowns of their own, which may be interchangeable


@record
class Search:
    """What `approximate local` asks for."""

    starts: int = 1
    seed: int = 0
    clues: Callable[[], Clues] | None = None
