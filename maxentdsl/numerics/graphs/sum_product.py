"""The distribution p(x) proportional to exp(score(x)) on a factor graph, and its likeliest outcome.

A clique's table s is the sum of what enters it, and its message is m = log sum exp(s) over the variable that it
eliminates. That leaves the conditional p = exp(s - m) of this variable given the separator. The way back down
multiplies each conditional by its separator's marginal w. Differentiating both ways gives products with the Hessian:

    dm = sum of p ds,        d(w p) = p (dw + w (ds - dm)).

A score of -inf is an exact zero. A row with no possible outcome has the log-partition -inf, and marginals of 0.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.numerics.graphs.factor_graph import FactorGraph
from maxentdsl.numerics.graphs.schedule import Batch, Schedule, Slot, added
from maxentdsl.records import record

LOWEST = np.finfo(float).min
SMALLEST_SUM = 1e-150  # of a product of scaled tables, below which its terms may have underflowed
LOG_ZERO = -1e5  # stands for log 0 among complex numbers, in whose products -inf would give NaN
DIRECTIONS = 2**21  # numbers in the buffer of a product with the Hessian, over the directions that it takes at once


@record
class Gibbs:
    """Marginals and covariances are those of the cells' counts, added up over the rows with their `weights`."""

    schedule: Schedule
    conditionals: Sequence[_Listed | _Factored]
    log_partitions: Floats  # of each row
    weights: Floats

    def weighted(self, weights: Floats) -> Gibbs:
        return replace(self, weights=weights)

    @cached_property
    def _downward(self) -> tuple[Floats, list[Floats]]:
        """The marginals of the slots, and those of each step's separators."""
        buffer, separators = np.empty(self.schedule.placement.shape[0]), []
        buffer[: self.schedule.rows] = np.where(self.log_partitions > -np.inf, self.weights, 0)
        for conditional in reversed(self.conditionals):
            separators.append(buffer[conditional.batch.targets])
            conditional.spread(separators[-1], buffer)
        return buffer, separators[::-1]

    @cached_property
    def marginals(self) -> Floats:
        """The gradient of `weights . log_partitions` in the scores."""
        return np.asarray(self._downward[0] @ self.schedule.placement)

    @cached_property
    def rough_variances(self) -> Floats:
        """The Hessian's diagonal, if the factors were independent of each other."""
        buffer = self._downward[0].copy()
        for slot in (slot for batch in self.schedule.batches for slot in batch.slots):
            table = buffer[slot.span].reshape(-1, slot.shape[-1])
            table *= 1 - table / np.maximum(table.sum(0), np.finfo(float).tiny)
        return np.asarray(buffer @ self.schedule.placement)

    def _upward(self, directions: Floats) -> tuple[Floats, list[Floats]]:
        """The derivatives of the slots and of each step's messages, for each direction along a first axis."""
        buffer, messages = np.ascontiguousarray((self.schedule.placement @ directions.T).T), []
        starts = np.arange(len(buffer))[:, None] * buffer.shape[1]
        for conditional in self.conditionals:
            messages.append(conditional.expectation(buffer))
            np.add.at(buffer.ravel(), (starts + conditional.batch.targets).ravel(), messages[-1].ravel())
        return buffer, messages

    def covariance_times(self, directions: Floats) -> Floats:
        """The Hessian of `weights . log_partitions` times a vector over the cells, or each row of a matrix."""
        parts = []
        for part in self._in_parts(directions):
            tangents, messages = self._upward(part)
            buffer = np.zeros(tangents.shape)
            for conditional, marginal, message in reversed(
                list(zip(self.conditionals, self._downward[1], messages, strict=True))
            ):
                change = buffer.take(conditional.batch.targets, axis=1) - marginal * message
                conditional.spread_change(marginal, change, tangents, buffer)
            parts.append(buffer @ self.schedule.placement)
        return np.concatenate(parts).reshape(directions.shape)

    @property
    def entries(self) -> int:
        """Of all the cliques' tables."""
        return sum(math.prod(batch.shape) for batch in self.schedule.batches)

    def covariance_root(self, directions: Floats) -> Floats:
        """R, with a column for each direction, such that R'R is their covariance. Nothing cancels in it.

        A score less its mean is the sum over the cliques of ds - dm, and those terms are uncorrelated.
        """
        if not len(directions):
            return np.zeros((0, 0))
        (tangents, messages), parts = self._upward(directions), []
        for conditional, marginal, message in zip(self.conditionals, self._downward[1], messages, strict=True):
            batch = conditional.batch
            masses = conditional.probabilities.reshape(batch.shape) * marginal.reshape(batch.shape[1:])
            changes = batch.table(tangents) - message.reshape(len(directions), 1, *batch.shape[1:])
            parts.append((np.sqrt(masses) * changes).reshape(len(directions), masses.size))
        return np.hstack(parts).T

    def expected_exp(self, scores: Floats) -> Floats:
        """E[exp(score)] in a graph of one row, for each row of complex scores."""
        results = []
        for part in self._in_parts(scores):
            buffer = (self.schedule.placement @ part.T).T
            for conditional in self.conditionals:
                batch = conditional.batch
                table = batch.table(buffer) + complex_log(conditional.probabilities).real.reshape(batch.shape)
                peak = table.real.max(1, keepdims=True)
                message = complex_log(np.exp(table - peak).sum(1, keepdims=True)) + peak
                np.add.at(buffer.T, batch.targets, message.reshape(len(part), -1).T)
            results.append(np.exp(buffer[:, 0]))
        return np.concatenate(results)

    def _in_parts(self, directions: Floats) -> list[Floats]:
        matrix, most = np.atleast_2d(directions), max(DIRECTIONS // max(self.schedule.placement.shape[0], 1), 1)
        return [matrix[start : start + most] for start in range(0, max(len(matrix), 1), most)]

    def draws(self, count: int, generator: np.random.Generator) -> Ints:
        """Independent outcomes, by draw and variable."""
        values = np.zeros((count, self.schedule.variables), np.int32)
        for conditional in reversed(self.conditionals):
            batch = conditional.batch
            cumulative = np.cumsum(conditional.probabilities.reshape(batch.shape[0], -1), axis=0)
            entries = batch.separator_entries(values)
            levels = generator.random(entries.shape) * cumulative[-1, entries]
            low, high = np.zeros(entries.shape, int), np.full(entries.shape, len(cumulative) - 1)
            for _ in range((len(cumulative) - 1).bit_length()):  # bisection, for the first sum above the level
                above = cumulative[middle := (low + high) // 2, entries] > levels
                low, high = np.where(above, low, np.minimum(middle + 1, high)), np.where(above, middle, high)
            values[:, batch.variables[0]] = low
        return values


def complex_log(values: Floats) -> Floats:
    return np.where(values == 0, LOG_ZERO, np.log(np.where(values == 0, 1, values).astype(complex)))


def sum_product(graph: FactorGraph, scores: Floats) -> Gibbs:
    plan, conditionals = graph.quickest, []
    buffer = plan.placement @ scores
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        for batch in plan.batches:
            conditional, message = _Factored.of(batch, buffer) or _Listed.of(batch, buffer)
            conditionals.append(conditional)
            np.add.at(buffer, batch.targets, message.ravel())
    return Gibbs(plan, conditionals, buffer[: plan.rows].copy(), np.ones(plan.rows))


def max_product(graph: FactorGraph, scores: Floats) -> tuple[Floats, Ints]:
    """Each row's largest score, and values of the variables that reach it."""
    plan, choices = graph.quickest, []
    buffer = plan.placement @ scores
    for batch in plan.batches:
        table = batch.table(buffer)
        choices.append(table.argmax(0).ravel())
        np.add.at(buffer, batch.targets, table.max(0).ravel())
    values = np.zeros(plan.variables, int)
    for batch, choice in zip(reversed(plan.batches), reversed(choices), strict=True):
        values[batch.variables[0]] = choice[batch.separator_entries(values)]
    return buffer[: plan.rows].copy(), values


def _scaled_exp(table: Floats) -> tuple[Floats, Floats]:
    """exp(table - peak), and the finite peak, over the first axis."""
    peak = np.maximum(table.max(0), LOWEST)
    shifted = table - peak
    return np.exp(shifted, out=shifted), peak


def _store(table: Floats, slots: Sequence[Slot], buffer: Floats) -> None:
    """Each slot's sums of a table."""
    for slot in slots:
        np.add.reduce(table, axis=slot.absent, keepdims=True, out=slot.of(buffer))


@record
class _Listed:
    """A step's conditionals, cell by cell. Separators' marginals and messages are flat, after any directions' axis."""

    batch: Batch
    probabilities: Floats

    @staticmethod
    def of(batch: Batch, buffer: Floats) -> tuple[_Listed, Floats]:
        terms, peak = _scaled_exp(batch.table(buffer))
        sums = terms.sum(0)
        terms /= np.maximum(sums, 1)  # a sum is 0, or else at least 1
        return _Listed(batch, terms), np.log(sums) + peak

    def spread(self, marginal: Floats, buffer: Floats) -> None:
        _store(self.probabilities * marginal.reshape(self.batch.shape[1:]), self.batch.slots, buffer)

    def expectation(self, tangents: Floats) -> Floats:
        return np.asarray((self.probabilities * self.batch.table(tangents)).sum(1).reshape(len(tangents), -1))

    def spread_change(self, marginal: Floats, change: Floats, tangents: Floats, buffer: Floats) -> None:
        """`change` is dw - w dm."""
        shape = self.batch.shape[1:]
        table = self.batch.table(tangents) * marginal.reshape(shape)
        table += change.reshape(-1, 1, *shape)
        table *= self.probabilities
        _store(table, self.batch.slots, buffer)


@record
class _Factored:
    """Conditionals `own * shared / sums` that are never multiplied out, so that a step is a few matrix products.

    With x the eliminated variable, u the others that the cliques' own tables involve, v the rest and c the clique, the
    axes are `own[u, x, c]`, `shared[u, x, v]` and `sums[u, v, c]`.
    """

    batch: Batch
    own: Floats
    shared: Floats
    sums: Floats

    @staticmethod
    def of(batch: Batch, buffer: Floats) -> tuple[_Factored, Floats] | None:
        if batch.reach == len(batch.shape) - 1 or not batch.shared:
            return None
        (own, own_peak), (shared, shared_peak) = (_scaled_exp(each.swapaxes(0, 1)) for each in _halves(batch, buffer))
        own, shared = own.swapaxes(0, 1), shared.swapaxes(0, 1)
        sums = shared.mT @ own
        if not sums.min() > SMALLEST_SUM:
            return None
        return _Factored(batch, own, shared, sums), np.log(sums) + own_peak[:, None] + shared_peak[..., None]

    @property
    def probabilities(self) -> Floats:
        return (self.own[:, :, None] * self.shared[..., None] / self.sums[:, None]).swapaxes(0, 1)

    def spread(self, marginal: Floats, buffer: Floats) -> None:
        ratios = marginal.reshape(self.sums.shape) / self.sums
        self._store(self.own * (self.shared @ ratios), self.shared * (self.own @ ratios.mT), buffer)

    def expectation(self, tangents: Floats) -> Floats:
        own, shared = _halves(self.batch, tangents)
        total = self.shared.mT @ (self.own * own) + (self.shared * shared).mT @ self.own
        return (total / self.sums).reshape(len(tangents), -1)

    def spread_change(self, marginal: Floats, change: Floats, tangents: Floats, buffer: Floats) -> None:
        own, shared = _halves(self.batch, tangents)
        ratios, changes = (
            marginal.reshape(self.sums.shape) / self.sums,
            change.reshape(-1, *self.sums.shape) / self.sums,
        )
        of_own = self.shared @ changes + (self.shared * shared) @ ratios + own * (self.shared @ ratios)
        of_shared = self.own @ changes.mT + (self.own * own) @ ratios.mT + shared * (self.own @ ratios.mT)
        self._store(self.own * of_own, self.shared * of_shared, buffer)

    def _store(self, own: Floats, shared: Floats, buffer: Floats) -> None:
        for half, shape, slots in zip(
            (own, shared), _shapes(self.batch), (self.batch.own, self.batch.shared), strict=True
        ):
            _store(half.swapaxes(-3, -2).reshape(buffer.shape[:-1] + shape), slots, buffer)


def _shapes(batch: Batch) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Of the sum of the own slots, and of the shared ones."""
    *sizes, breadth = batch.shape
    return (*sizes[: batch.reach], *[1] * (len(sizes) - batch.reach), breadth), (*sizes, 1)


def _halves(batch: Batch, buffer: Floats) -> list[Floats]:
    """Those two sums, with the axes of `_Factored`."""
    leading, halves = buffer.shape[:-1], []
    for slots, shape in zip((batch.own, batch.shared), _shapes(batch), strict=True):
        table = np.broadcast_to(added(slots, buffer), leading + shape)
        halves.append(table.reshape(*leading, shape[0], math.prod(shape[1 : batch.reach]), -1).swapaxes(-3, -2))
    return halves
