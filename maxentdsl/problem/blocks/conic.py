"""What a block is told, and what it answers, when a problem is written for a cone solver."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field

from maxentdsl.arrays import Conic, Floats, Sparse
from maxentdsl.records import record


@record
class Usage:
    """What the terms say of a block's moments, so that it can choose variables of about unit size."""

    coefficients: Floats | float = 0.0  # the root mean square of each moment's coefficients in the rows
    magnitudes: Floats | float = 0.0  # the size that the bounds suggest for each moment; 0 if they suggest none
    added_weight: float | None = None  # to a Conjugate model, if it is the same at every optimum


@record
class ConicForm:
    """KL as a convex function of the moments: minimising `cost` under `constraints` at fixed `mean` gives it."""

    mean: Conic
    cost: Conic
    constraints: list[Conic]
    named: Mapping[str, list[Conic]] = field(default_factory=dict)  # those of `constraints` that the spec wrote
    probabilities: Conic = None  # of a table's possible outcomes


@record
class Gauge:
    """Typical values of a vector are `reference + directions @ z`, for z of unit size."""

    reference: Floats
    directions: Sparse
