"""What the kinds of unknown share in linearising their leaves."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.semantics.affine.rows import sound
from maxentdsl.semantics.values.array import Array, count, enumerated
from maxentdsl.semantics.values.graph import Lazy
from maxentdsl.semantics.variables.unknowns import (
    Unknown,
    leaf_arrays,
)


def flat_arguments(leaf: Lazy) -> tuple[Array, Ints, Floats]:
    """A template of the leaf's value, and its member and its point in each iteration."""
    member, at = leaf_arrays(leaf)
    axes, shown = leaf.axes, leaf.specimen
    assert isinstance(shown, Array)
    points = Array(sound(at), at.axes, at.dims).flat(axes).reshape(count(axes), int(np.prod(at.shape)))
    return enumerated(axes, shown.dims).inheriting(member, at), member.flat(axes), points


def embedded(unknown: Unknown, starts: Ints, width: int) -> Sparse:
    """The components of one value for each start, from the coordinates numbered from there."""
    embedding = unknown.space.embedding
    columns = (starts[:, None] + embedding.indices).ravel()
    entries = (np.tile(embedding.data, len(starts)), columns, np.arange(len(columns) + 1))
    return sparse.csr_array(entries, shape=(len(columns), width))
