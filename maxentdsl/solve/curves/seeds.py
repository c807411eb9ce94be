"""Starting values of the hidden variables (the *sites*), as a distribution over each one's options.

Sites are clustered by the data that their scores read, with k-means++, and each cluster takes one option.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, as_dense, consecutive
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.curves.curve import Clues
from maxentdsl.problem.curves.protocol import Choice, Tangent
from maxentdsl.problem.terms import Problem
from maxentdsl.records import record
from maxentdsl.solve.curves.expansion import Expansion

GROUPS = 50  # the largest, which are clustered; other sites choose at random
COLUMNS = 100  # beyond which the data are projected at random
SAMPLE = 200  # sites for each option, on which the centres are found
TRIES, SWEEPS = 3, 10  # of k-means
DOUBT, MUCH_DOUBT = 1e-6, 0.4  # the probability spread over all options; the latter if few points are distinct
UNLIKE = 3.0  # the ratio of two columns' spreads from which they may be in different units


@record
class Group:
    """Sites whose data belong to the same unknowns, and so are clustered together."""

    sites: Ints
    points: Floats  # centred
    options: int

    @cached_property
    def spreads(self) -> Floats:
        spreads = np.sqrt(np.einsum("ij,ij->j", self.points, self.points) / len(self.points))
        return np.where(spreads > 0, spreads, spreads.max() or 1.0)

    @cached_property
    def kinds(self) -> Ints | None:
        """A number for each distinct point, if there are few."""
        key = self.points @ (np.random.default_rng(0).normal(size=len(self.spreads)) / self.spreads)
        if len(np.unique(key[: SAMPLE * self.options].round(9))) > 4 * self.options:
            return None
        return np.unique(key.round(9), return_inverse=True)[1]

    def chances(self, rng: np.random.Generator, scales: Floats, careful: bool, spare: bool) -> Floats:
        """With `spare`, one option starts empty: the data may be better off with fewer parts."""
        count, size = self.options, len(self.points)
        sample = self.points[rng.choice(size, min(size, SAMPLE * count), replace=False)] * scales
        found = [_centres(sample, count - (spare and count > 2), rng, careful) for _ in range(TRIES if careful else 1)]
        centres = min(found, key=lambda each: _distances(sample, each).min(1).sum())
        nearest = ((centres**2).sum(1) / 2 - self.points @ (centres * scales).T).argmin(1)
        if self.kinds is None:
            chances, doubt = np.full((size, count), DOUBT / count), DOUBT
        else:
            chances, doubt = MUCH_DOUBT * rng.dirichlet(np.ones(count), self.kinds.max() + 1)[self.kinds], MUCH_DOUBT
        chances[np.arange(size), rng.permutation(count)[nearest]] += 1 - doubt
        return chances


def _distances(points: Floats, centres: Floats) -> Floats:
    """Squared."""
    return np.asarray(np.maximum((points**2).sum(1)[:, None] - 2 * points @ centres.T + (centres**2).sum(1), 0))


def _centres(points: Floats, count: int, rng: np.random.Generator, careful: bool) -> Floats:
    """Each is drawn by its squared distance from those before. If `careful`: the best of a few, and Lloyd's sweeps."""
    centres = points[rng.integers(len(points), size=count)]
    nearest = _distances(points, centres[:1])[:, 0]
    for k in range(1, count):
        levels = rng.random(2 + int(np.log(count)) if careful else 1) * nearest.sum()
        drawn = points[np.minimum(np.searchsorted(np.cumsum(nearest), levels), len(points) - 1)]
        after = np.minimum(nearest[:, None], _distances(points, drawn))
        centres[k], nearest = drawn[best := after.sum(0).argmin()], after[:, best]
    for _ in range(SWEEPS * careful):
        members = _distances(points, centres).argmin(1) == np.arange(count)[:, None]
        sizes, before = members.sum(1)[:, None], centres
        centres = np.where(sizes, members @ points / np.maximum(sizes, 1), centres)
        if (centres == before).all():
            break
    return centres


@record
class Seeder:
    problem: Problem
    known: Mapping[Block, Floats]  # means

    @cached_property
    def choices(self) -> list[Choice]:
        return [each.function for each in self.problem.curves if not each.convex and isinstance(each.function, Choice)]

    @cached_property
    def options(self) -> Ints:
        return np.concatenate([np.zeros(0, int), *(each.options for each in self.choices)])

    @cached_property
    def clues(self) -> Clues:
        search = self.problem.search
        return (
            search.clues()
            if search and search.clues and self.choices
            else Clues(sparse.csr_array((0, 0)), self.options, False)
        )

    @cached_property
    def groups(self) -> list[Group]:
        clues, found = self.clues, []
        sizes = np.bincount(clues.groups + 1, minlength=1)[1:]
        for key in (key for key in np.argsort(-sizes, kind="stable")[:GROUPS] if sizes[key] > 1):
            sites = np.flatnonzero(clues.groups == key)
            points = clues.points[sites]
            points = points[:, np.flatnonzero(np.bincount(points.indices))]
            if points.shape[1] > COLUMNS:
                points = points @ np.random.default_rng(0).normal(size=(points.shape[1], COLUMNS))
            points = as_dense(points)
            found.append(Group(sites, points - points.mean(0), int(self.options[sites[0]])))
        return found

    @property
    def warnings(self) -> list[str]:
        """Of a mixture with more parts than distinct points."""
        whole = [each for each in self.groups if [len(each.sites)] == [choice.size for choice in self.choices]]
        counts = [(each.options, each.kinds.max() + 1) for each in whole if each.kinds is not None]
        return [
            f"there are {parts} parts but only {points} distinct points, so some parts are empty or alike"
            for parts, points in counts
            if points < parts and self.clues.symmetric
        ]

    def expansions(self, number: int, seed: int) -> list[Expansion]:
        """The candidates for one start.

        Starts take turns: full k-means, k-means++ seeding alone, one cluster fewer, and randomly scaled columns.
        """
        rng, careful = np.random.default_rng([seed, number]), number % 2 == 0
        ends, covered = np.cumsum(self.options), sum(len(each.sites) for each in self.groups)
        scales = [[(rng.exponential(size=len(g.spreads)) if number % 4 == 3 else 1) / g.spreads for g in self.groups]]
        if careful and any(each.spreads.max() > UNLIKE * each.spreads.min() for each in self.groups):
            scales.append([np.ones(len(each.spreads)) for each in self.groups])
        guesses = []
        for by_group in scales:
            chances = np.empty(self.options.sum())
            if covered < len(ends):
                chances = DOUBT * self._random(rng)
                chances[ends - 1 - rng.integers(self.options)] += 1 - DOUBT
            for group, own in zip(self.groups, by_group, strict=True):
                chances[ends[group.sites, None] - np.arange(group.options, 0, -1)] = group.chances(
                    rng, own, careful, number % 4 == 2
                )
            guesses.append(chances)
        if number == 0 and self.choices and not self.clues.symmetric:  # let the rest of the problem choose
            guesses.append((1 - DOUBT) / np.repeat(self.options, self.options) + DOUBT * self._random(rng))
        return list(map(self._expansion, guesses))

    def _random(self, rng: np.random.Generator) -> Floats:
        weights = rng.exponential(size=self.options.sum())
        weights /= np.repeat(np.add.reduceat(weights, np.cumsum(self.options) - self.options), self.options)
        return np.asarray(weights)

    def _expansion(self, chances: Floats) -> Expansion:
        parts, tangents = iter(consecutive([int(each.options.sum()) for each in self.choices])), {}
        means = dict(self.known)
        for curve in self.problem.curves:
            function = curve.function
            if curve.convex or not isinstance(function, Choice):
                tangents[curve] = function.at(function.start())
            else:
                jacobian = function.expected(chances[next(parts)])
                tangents[curve] = Tangent(function.start(), np.zeros(curve.size), jacobian.copy)
            if self.known and curve.designs.keys() <= means.keys():
                settled = function.at(curve.inputs.pushed(means, curve.offset))
                if np.isfinite(settled.values).all():
                    tangents[curve], means[curve] = settled, settled.values
        return Expansion(self.problem, {}, tangents)
