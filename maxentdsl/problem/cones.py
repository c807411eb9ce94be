"""The classes of convex program, and what blocks and likelihoods share in stating their cones."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Sparse
from maxentdsl.errors import SpecError

Cone: TypeAlias = Literal["qp", "exp", "sdp", "smooth"]


def one_sided(signs: Floats) -> tuple[Sparse, Sparse, int]:
    """The recession cone of independent rows: each may move only towards its sign, or not at all if that is 0."""
    fixed = sparse.eye_array(len(signs), format="csr")[np.flatnonzero(signs == 0)]
    return fixed, sparse.diags_array(signs, format="csr")[np.flatnonzero(signs)], 1


def not_conic(what: str) -> SpecError:
    return SpecError(f"{what} needs `lgamma` of an unknown, which no cone can hold")
