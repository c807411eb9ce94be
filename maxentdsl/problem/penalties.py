"""What a soft constraint pays for a miss."""

from __future__ import annotations

from dataclasses import dataclass

from maxentdsl.arrays import Floats


@dataclass(frozen=True, eq=False)
class Penalty:
    strength: Floats


class Linear(Penalty):
    pass


class Quadratic(Penalty):
    pass


class Exponential(Penalty):
    pass


PENALTIES: dict[str, type[Penalty]] = {"linear": Linear, "quadratic": Quadratic, "exponential": Exponential}
