"""The instances of a constraint, and their labels."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.records import record
from maxentdsl.semantics.affine.epigraphs import same
from maxentdsl.semantics.affine.rows import Rows
from maxentdsl.semantics.values.array import Array, Labels
from maxentdsl.semantics.values.loops import Loop
from maxentdsl.semantics.values.text_keys import joined


@record
class Instances:
    """A constraint's iterations times its components; of a symmetric matrix only those `kept`."""

    loop: Loop
    dims: tuple[Labels, ...] = ()
    kept: Ints | None = None

    def flat(self, array: Array) -> Floats:
        data = array.on(self.loop.axes, self.dims).data.ravel()
        return data if self.kept is None else data[self.kept]

    @property
    def scalar(self) -> bool:
        return not self.loop.places and not self.dims

    @property
    def dimensions(self) -> tuple[Labels, ...]:
        """Those of a value with one number for each instance."""
        return () if self.scalar else (self.labels,)

    @cached_property
    def labels(self) -> Labels:
        parts = [self.loop.labels()] * bool(self.loop.places) + list(self.dims)
        if len(parts) == 1:
            return parts[0]
        shape = [part.size for part in parts]
        flat = np.arange(np.prod(shape, dtype=int)) if self.kept is None else self.kept

        def make() -> Array:
            positions = zip(parts, np.unravel_index(flat, shape), strict=True)
            return joined([Array(part.values.data[at], levels=part.values.levels) for part, at in positions])

        return Labels(len(flat), make)

    def label(self, instance: int) -> str:
        """For messages: a row that its text fields do not tell apart from others is named by its file and line."""
        if self.scalar:
            return ""
        return self.loop.place(instance) if self.by_place else self.labels.texts[instance]

    @cached_property
    def by_place(self) -> bool:
        if self.dims or not any(labels.place for labels, _ in self.loop.places):
            return False
        values = self.labels.values
        return values.levels is None or len(np.unique(values.data)) < self.labels.size


def upper_triangle(instances: Instances, rows: list[Rows], numbers: list[Floats]) -> Ints | None:
    """The instances on and above the diagonal, if the constraint is on symmetric matrices."""
    dims = instances.dims
    if len(dims) != 2 or dims[0].size != dims[1].size or not len(rows[0]):
        return None
    grid = np.arange(len(rows[0])).reshape(-1, dims[0].size, dims[0].size)
    mirror = grid.swapaxes(1, 2).ravel()
    if all(same(each, each[mirror]) for each in rows) and all(np.allclose(n, n[mirror], 1e-12, 0) for n in numbers):
        return np.flatnonzero(grid.ravel() <= mirror)
    return None
