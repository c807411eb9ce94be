"""Where switches change sign along panels: the places of an integrand's jumps and kinks."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.numerics.quadrature.panels import EPSILON

Switches: TypeAlias = Callable[[Ints, Floats], Floats]  # (strands, places) to values of shape (switches, places)


def crossings(switches: Switches, strand: Ints, places: Floats) -> tuple[Ints, Floats]:
    """The panel and the place of each crossing. `places` has an ascending row for each panel."""
    values = switches(strand.repeat(places.shape[1]), places.ravel()).reshape(-1, *places.shape)
    signs = np.sign(values)
    which, panel, node = np.nonzero(np.abs(np.diff(signs)) > 0)
    brackets = [(which, panel, places[panel, node], places[panel, node + 1])]

    # A switch may cross twice between two nodes. Look at the vertex of a parabola wherever it turns near zero.
    turns = np.diff(np.sign(np.diff(np.abs(values)))) > 0
    which, panel, node = np.nonzero(turns & (np.abs(signs[..., :-2] + signs[..., 1:-1] + signs[..., 2:]) == 3))
    if len(which):
        a, b, c = (places[panel, node + step] for step in range(3))
        fa, fb, fc = (values[which, panel, node + step] for step in range(3))
        before, after = (fb - fa) / (b - a), (fc - fb) / (c - b)
        vertex = np.fmin(np.fmax((a + b) / 2 - before * (c - a) / (2 * (after - before)), a), c)
        dips = switches(strand[panel], vertex)[which, np.arange(len(which))] * np.sign(fb) < 0
        which, panel, vertex = which[dips], panel[dips], vertex[dips]
        brackets += [(which, panel, a[dips], vertex), (which, panel, vertex, c[dips])]
    which, panel, low, high = (np.concatenate(part) for part in zip(*brackets, strict=True))
    return panel, _roots(switches, which, strand[panel], low, high)


def _roots(switches: Switches, which: Ints, strand: Ints, low: Floats, high: Floats) -> Floats:
    """Narrow each bracket by trying its middle, and points that close in on its secant's root from both sides."""
    roots, floor = (low + high) / 2, EPSILON * (high - low)
    open_, trials = np.arange(len(low)), np.column_stack([low, high])
    for _ in range(80):
        if not len(open_):
            break
        rows = np.arange(len(open_))
        values = switches(strand[open_].repeat(trials.shape[1]), trials.ravel()).reshape(-1, *trials.shape)
        values = values[which[open_], rows]
        first = np.argmax(np.sign(values[:, 1:]) != np.sign(values[:, :1]), axis=1)
        low, high, at_low, at_high = (array[rows, first + step] for array in (trials, values) for step in (0, 1))
        roots[open_] = secant = np.fmin(np.fmax(low + (high - low) * (at_low / (at_low - at_high)), low), high)
        grain = 4 * EPSILON * np.abs(secant) + floor[open_]
        near = np.minimum(secant - low, high - secant)
        offsets = np.column_stack([grain, near / 1e3, near])
        trials = np.column_stack([low, high, (low + high) / 2, secant[:, None] - offsets, secant[:, None] + offsets])
        wide = high - low > 3 * grain
        open_, trials = open_[wide], np.sort(np.clip(trials, low[:, None], high[:, None]), axis=1)[wide]
    return roots
