"""The averages of a function under many Normal distributions, each cut off where some coordinates turn negative.

In up to three independent directions, Gauss-Hermite rules settle the nearly polynomial functions, and the trapezoid
rule converges geometrically on the rest. Beyond that Sobol's points are used.
Genz's map bends a rule for the standard Normal onto the part that is kept. Rules grow until two in a row agree.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from maxentdsl.arrays import Floats, Ints, Mask
from maxentdsl.numerics.special import logsumexp, ndtr, ndtri
from maxentdsl.records import record

REMOTE = 8.0  # standard deviations, beyond which an edge is ignored
LATTICE, MOST_NODES = 3, 400_000  # the most dimensions and nodes of a trapezoid rule
SETTLED, SETTLED_BY_SOBOL = 1e-7, 2e-4
CELLS = 1 << 17  # numbers that are computed at once
EFFORT, EASED = 2e7, 40  # a rule of over EFFORT numbers is tried only where the error is EASED times the tolerance
Integrand = Callable[[Floats, Ints], Floats]  # of points (m, k) and the distribution of each; NaN leaves a point out


def rules(dimension: int) -> Iterator[tuple[Floats, Floats]]:
    """Ever finer and wider nodes for a standard Normal, with the logs of their weights."""
    if dimension > LATTICE:
        from scipy.stats import qmc

        for power in (10, 12, 14, 16):
            yield ndtri(qmc.Sobol(dimension, rng=power).random_base2(power) + 2.0**-31), np.zeros(1 << power)
        return
    for line, weights in map(np.polynomial.hermite_e.hermegauss, (8, 12, 20)):
        at = np.indices([len(line)] * dimension).reshape(dimension, -1).T
        at = at[np.vecdot(line[at], line[at]) < REMOTE**2]
        yield line[at], np.log(weights)[at].sum(1)
    for level in itertools.count():
        step, radius = 0.7 / 1.5**level, min(7 + 3 * level / dimension, 37)
        line = step * np.arange(-(radius // step), radius // step + 1)
        if len(line) ** dimension > MOST_NODES:
            return
        nodes = np.stack(np.meshgrid(*[line] * dimension), -1).reshape(-1, dimension)
        squares = np.vecdot(nodes, nodes)
        yield nodes[squares <= radius**2], -squares[squares <= radius**2] / 2


@record
class Normals:
    mean: Floats  # (n, k)
    cov: Floats
    positive: Mask  # (k,)

    @cached_property
    def sd(self) -> Floats:
        return np.asarray(np.sqrt(np.diagonal(self.cov, axis1=1, axis2=2).clip(1e-300)))

    @cached_property
    def near(self) -> Mask:
        """By distribution and coordinate, whether the edge matters."""
        return np.asarray(self.positive & (self.mean < REMOTE * self.sd))

    @cached_property
    def root(self) -> Floats:
        """Cholesky's columns for the coordinates that are cut, then the principal components of what is left."""
        left, columns = self.cov / self.sd[:, None] / self.sd[:, :, None], []
        for j in np.flatnonzero(self.near.any(0)):
            columns.append(column := left[:, :, j, None] / np.sqrt(left[:, j, j, None, None].clip(1e-14)))
            left = left - column * column.mT
        values, vectors = np.linalg.eigh(left)
        rank = int((values > 1e-12).sum(1).max(initial=not columns))
        components = (vectors * np.sqrt(values.clip(0))[:, None])[:, :, ::-1][:, :, :rank]
        return np.asarray(self.sd[:, :, None] * np.concatenate([*columns, components], 2))

    def placed(self, rows: Ints, nodes: Floats, log_weights: Floats) -> tuple[Floats, Floats]:
        """Points (r, m, k) and the logs of their weights."""
        root, cut = self.root[rows], np.flatnonzero(self.near.any(0))
        points, logs = self.mean[rows, None], np.broadcast_to(log_weights, (len(rows), len(nodes)))
        for i, j in enumerate(cut):
            above = ndtr(points[:, :, j] / root[:, j, i, None].clip(1e-300))
            bent = np.where(self.near[rows, j, None], -ndtri(ndtr(-nodes[:, i]) * above), nodes[:, i])
            points, logs = points + bent[:, :, None] * root[:, None, :, i], logs + np.log(above)
        return points + nodes[:, len(cut) :] @ root[:, :, len(cut) :].mT, logs

    def by_rule(self, function: Integrand, rows: Ints, rule: tuple[Floats, Floats], log: bool) -> tuple[Floats, Floats]:
        """The averages, and the size against which their errors are judged."""
        points, logs = self.placed(rows, *rule)
        values = function(points.reshape(logs.size, -1), np.repeat(rows, logs.shape[1])).reshape(*logs.shape, -1)
        absent = np.isnan(values).any(2)
        logs = np.where(absent, -np.inf, logs)
        logs -= logsumexp(logs, axis=1, keepdims=True)
        values = np.where(logs[:, :, None] > -np.inf, values, 0)
        if log:
            found = logsumexp(values + logs[:, :, None], axis=1)
            return found, np.exp(found.max(1, keepdims=True) - found)
        weights = np.exp(logs)[:, None]
        return (weights @ values)[:, 0], (weights @ np.abs(values)).max(2).clip(1e-300)

    @np.errstate(all="ignore")
    def average(self, function: Integrand, *, log: bool = False) -> tuple[Floats, Floats]:
        """The averages, and the relative error of each distribution's. With `log`, values and averages are logs."""
        rows, dimension = np.arange(len(self.mean)), self.root.shape[2]
        central = function(self.mean, rows)
        width = int(np.prod(central.shape[1:]))
        result, errors = np.full((len(rows), width), np.nan), np.full(len(rows), np.inf)
        settled = SETTLED if dimension <= LATTICE else SETTLED_BY_SOBOL
        for rule in rules(dimension):
            cells = len(rule[0]) * max(width, self.mean.shape[1])
            rows = rows[errors[rows] > EASED * settled] if len(rows) * cells > EFFORT else rows
            step = max(1, CELLS // cells)
            for at in np.split(rows, range(step, len(rows), step)) if len(rows) else ():
                found, size = self.by_rule(function, at, rule, log)
                change = np.where(found == result[at], 0, np.abs(found - result[at]) / size)
                result[at], errors[at] = found, np.nan_to_num(change.max(1), nan=np.inf, posinf=np.inf)
            if not len(rows := rows[errors[rows] > settled]):
                break
        return result.reshape(central.shape), errors

    @np.errstate(all="ignore")
    def has_pole(self, function: Integrand) -> Mask:
        """Whether the function grows without bound towards an edge that matters."""
        rows, found = np.arange(len(self.mean)), np.zeros(len(self.mean), bool)
        for j in np.flatnonzero(self.near.any(0)):
            own = np.arange(len(self.positive)) == j
            sizes = [np.abs(function(np.where(own, gap * self.sd, self.mean + self.sd), rows)) for gap in (1e-6, 1e-12)]
            found |= self.near[:, j] & (sizes[1] > 1e3 * sizes[0]).reshape(len(rows), -1).any(1)
        return found
