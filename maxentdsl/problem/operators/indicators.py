"""Indicators of categories, kept as the codes that a table already holds.

The matrix is a sum of layers, `loadings @ onehot(codes)`, so a product with it is a look-up or a histogram, and making
it copies nothing. It has those operations of a scipy sparse array that a tabulated block needs.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse

MOST_LAYERS = 32  # beyond which the pairs of layers in a Gram matrix cost more than the entries
SMALL = 2**15  # entries of loadings, up to which dense products are faster than sparse ones


class Layer(NamedTuple):
    codes: Ints  # each outcome's level
    loadings: Sparse  # a row for each feature and a column for each level

    @property
    def levels(self) -> int:
        return int(self.loadings.shape[1])

    def onehot(self) -> Sparse:
        count = len(self.codes)
        return sparse.csc_array((np.ones(count), self.codes, np.arange(count + 1)), shape=(self.levels, count))

    def histogram(self, weights: Floats) -> Floats:
        """Of a vector with a weight for each outcome, or of each column of a matrix."""
        sums = np.bincount(self.codes, weights, self.levels) if weights.ndim == 1 else self.onehot() @ weights
        return np.asarray(sums, dtype=float)


class Indicators:
    __array_ufunc__ = None  # so that numpy leaves `array @ indicators` to this class

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = tuple(layers)
        self.shape: tuple[int, int] = layers[0].loadings.shape[0], len(layers[0].codes)

    @property
    def small(self) -> bool:
        return self.shape[0] * max(layer.levels for layer in self.layers) <= SMALL

    @cached_property
    def _quick(self) -> list[Layer]:
        """The layers, with dense loadings if all are small."""
        return [Layer(codes, each.toarray() if self.small else _narrow(each)) for codes, each in self.layers]

    def __matmul__(self, weights: Floats) -> Floats:
        parts: list[Floats] = [layer.loadings @ layer.histogram(weights) for layer in self._quick]
        return sum(parts[1:], parts[0])

    def __rmatmul__(self, left: Floats) -> Floats:
        parts = ((left @ layer.loadings).take(layer.codes, axis=-1) for layer in self._quick)
        total: Floats = next(parts)
        for part in parts:
            total += part
        return total

    def __getitem__(self, key: Any) -> Indicators:
        """`[features]` or `[:, outcomes]`."""
        if isinstance(key, tuple):
            return Indicators([Layer(codes[key[1]], loadings) for codes, loadings in self.layers])
        return Indicators([Layer(codes, loadings[key]) for codes, loadings in self.layers])

    def tocsr(self) -> Sparse:
        loadings = sparse.hstack([layer.loadings for layer in self.layers], format="csc")
        starts = np.cumsum([0, *(layer.levels for layer in self.layers[:-1])])
        codes = np.stack([layer.codes for layer in self.layers], axis=1) + starts
        entries = (np.ones(codes.size), codes.ravel(), np.arange(len(codes) + 1) * len(starts))
        return (loadings @ sparse.csc_array(entries, shape=(loadings.shape[1], len(codes)))).tocsr()

    def toarray(self) -> Floats:
        return np.asarray(sum(loadings.toarray()[:, codes] for codes, loadings in self.layers))

    def gram(self, weights: Floats) -> Sparse:
        """F diag(weights) F', from the weighted cross-table of each pair of layers."""
        halves = [(each.loadings * (each.histogram(weights) / 2)) @ each.loadings.T for each in self._quick]
        half = sum(halves[1:], halves[0])
        for first, second in itertools.combinations(self._quick, 2):
            half = half + first.loadings @ _cross_table(first, second, weights) @ second.loadings.T
        return sparse.csr_array(half + half.T)


def _cross_table(first: Layer, second: Layer, weights: Floats) -> Sparse:
    """Dense only if the loadings are."""
    shape = first.levels, second.levels
    if shape[0] * shape[1] > 4 * len(weights):
        return _narrow(sparse.csr_array((weights, (first.codes, second.codes)), shape=shape))
    table = np.bincount(joint_codes([first, second]), weights, shape[0] * shape[1])
    if isinstance(first.loadings, np.ndarray):
        return table.reshape(shape)
    filled = np.flatnonzero(table != 0)
    starts = np.searchsorted(filled, np.arange(shape[0] + 1) * shape[1])
    return _narrow(sparse.csr_array((table[filled], filled % shape[1], starts), shape=shape, dtype=float))


def _narrow(matrix: Sparse) -> Sparse:
    """With 32-bit indices, which its products then have too."""
    matrix = matrix.tocsr()
    return sparse.csr_array((matrix.data, *sparse.safely_cast_index_arrays(matrix)), shape=matrix.shape)


def joint_codes(layers: Sequence[Layer]) -> Ints:
    """Each outcome's combination of levels, the last running fastest."""
    codes = layers[0].codes.astype(np.intp)
    for layer in layers[1:]:
        codes *= layer.levels
        codes += layer.codes
    return codes


def stack(matrices: Sequence[Sparse | Indicators]) -> Sparse | Indicators:
    """The matrices one above the other, in the form that is quickest to use many times."""
    if all(isinstance(matrix, Indicators) for matrix in matrices):
        ends, layers = np.cumsum([matrix.shape[0] for matrix in matrices]).tolist(), list[Layer]()
        for matrix, end in zip(matrices, ends, strict=True):
            shift = sparse.eye_array(ends[-1], matrix.shape[0], k=matrix.shape[0] - end, format="csr")
            for codes, loadings in matrix.layers:
                if len(layers) <= MOST_LAYERS:
                    _add(layers, Layer(codes, shift @ loadings if len(ends) > 1 else loadings))
        if len(layers) <= MOST_LAYERS:
            return Indicators(_packed(layers))
    return sparse.vstack([matrix.tocsr() for matrix in matrices], format="csr")


def _add(layers: list[Layer], new: Layer) -> None:
    """Constraints on one column share its layer."""
    for k, old in enumerate(layers):
        if old.levels == new.levels and all(np.array_equal(old.codes[:end], new.codes[:end]) for end in (100, None)):
            layers[k] = Layer(old.codes, old.loadings + new.loadings)
            return
    layers.append(new)


def _packed(layers: list[Layer]) -> list[Layer]:
    """Layers of few levels joined into one of their combinations, while two such still have a small cross-table."""
    most, groups, levels = np.sqrt(len(layers[0].codes)) / 2, list[list[Layer]](), np.inf
    for layer in sorted(layers, key=lambda layer: layer.levels):
        if levels * layer.levels > most:
            groups.append([])
            levels = 1
        groups[-1].append(layer)
        levels *= layer.levels
    return [Layer(joint_codes(group), _joint_loadings(group)) for group in groups]


def _joint_loadings(layers: list[Layer]) -> Sparse:
    levels = np.indices([layer.levels for layer in layers]).reshape(len(layers), -1)
    parts = [layer.loadings[:, own] for layer, own in zip(layers, levels, strict=True)]
    return sum(parts[1:], parts[0])
