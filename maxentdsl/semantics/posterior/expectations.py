"""Expectations, variances and quantiles of random expressions, under given beliefs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import SpecError, located
from maxentdsl.numerics.special import ndtr, ndtri
from maxentdsl.semantics.affine.atoms import grouped
from maxentdsl.semantics.affine.linearise import product_factors
from maxentdsl.semantics.posterior import tracing
from maxentdsl.semantics.posterior.beliefs import Beliefs
from maxentdsl.semantics.posterior.laws import Law, integral, may_have_pole, rule
from maxentdsl.semantics.posterior.long_sums import covariance_of_sums, mean_of_product
from maxentdsl.semantics.posterior.network_laws import NetworkLaw
from maxentdsl.semantics.posterior.normals import covariance_of, is_normal, mean_of
from maxentdsl.semantics.posterior.standardise import standardised
from maxentdsl.semantics.tuples.splitting import multiplied_out, narrowed
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.array import Array, Axes, Axis, Labels, count, number, sizes
from maxentdsl.semantics.values.faults import recoded
from maxentdsl.semantics.values.graph import (
    Lazy,
    Over,
    Value,
    applies,
    dims_of,
    is_open,
    known_array,
    operation,
    postponed,
    rewrite,
    walk,
)
from maxentdsl.semantics.values.pointwise import (
    ORDERS,
    add,
    compute,
    divide,
    multiply,
    operand,
    ordered,
    power,
    subtract,
)
from maxentdsl.semantics.values.text_keys import distinct_rows, numeric
from maxentdsl.semantics.values.trace import plain
from maxentdsl.semantics.values.vectors import along, collect, inner, pick
from maxentdsl.semantics.variables.linearity import distributed, log_cells, may_factorise, meeting, passes
from maxentdsl.semantics.variables.partitioned import weighted_sums
from maxentdsl.semantics.variables.partitioned_quantiles import weighted_quantiles
from maxentdsl.semantics.variables.tabulate import dense, restricted
from maxentdsl.semantics.variables.unknowns import conditional, expect, only_tabulated, unknowns_in, variables_numbered

BATCH = 16  # iterations that share a quadrature rule, which is split at the kinks of all
SLACK = 1e-9  # by which a solved probability may fall short of a quantile's level


@operation(componentwise=True, partials=(np.ones_like,))
def not_negative(variance: Value) -> Array:
    """Rounding may have made it so."""
    return compute(lambda data: np.maximum(data, 0), variance)


@dataclass(eq=False)
class Expectations:
    beliefs: Beliefs
    done: dict[Lazy, Array] = field(default_factory=dict)
    covariances: dict[tuple[Value, Value], Array] = field(default_factory=dict)

    def estimate(self, value: Value) -> Value:
        """The mean, which inside a score over tuples waits for their entries."""
        return postponed(self.mean, value, linear=True)

    def mean(self, value: Value) -> Array:
        if not isinstance(value, Lazy) or value.open:
            return numeric(known_array(value, "this expectation") if is_open(value) else operand(value))
        if value not in self.done:
            with located(value.span):
                self.done[value] = self.mean_of(distributed(value))
        return self.done[value]

    def mean_of(self, node: Lazy) -> Array:
        if passes(node):
            return operand(
                node.rebuilt([self.mean(each) if isinstance(each, Lazy) else each for each in node.arguments])
            )
        factors = product_factors(node)
        if factors and self.independent(*factors):
            return operand((node.operation if node.operation.bilinear else multiply)(*map(self.mean, factors)))
        if only_tabulated(node):
            mean = (self.in_terms(node) if self.unlisted(node) else None) or self.integrated(node)
            return tracing.of_table(node, mean, self.beliefs, lambda apart: Expectations(apart).groups(node))
        if "unknown" in node.options:
            return tracing.of_moments(node, mean_of(node, self.beliefs), self.beliefs)
        if factors and all(map(is_normal, factors)):
            products = add(multiply(*map(self.mean, factors)), self.covariance(*factors))
            return operand(inner(products, compute(np.ones_like, products)) if node.operation.over else products)
        if node.operation is ordered and all(map(is_normal, node.arguments)):
            difference, holds = subtract(*node.arguments), ORDERS[node.options["operator"]]
            sign = 1 if holds(1, 0) else -1
            return compute(
                lambda mean, variance: np.where(variance > 0, ndtr(sign * mean / np.sqrt(variance)), holds(mean, 0)),
                self.mean(difference),
                self.variance(difference),
            )
        return tracing.underived(self.mean(standardised(node, self.mean, self.beliefs)), self.beliefs)

    def unlisted(self, *nodes: Lazy) -> bool:
        """Whether some node reads more than two finite variables, and they are too many to list or in a network."""
        if not may_factorise(list({each for node in nodes for each in unknowns_in(node)})):
            return False
        if all(meeting(node).shape[1] <= 2 for node in nodes) and not any(map(dims_of, nodes)):
            return False
        in_network = any(isinstance(source, NetworkLaw) for node in nodes for source in self.laws_in(node))
        return in_network or sum(map(log_cells, set(nodes))) > math.log(limits.JOINT)

    def in_terms(self, node: Lazy) -> Array | None:
        """The mean, without a table over all that the node reads."""
        if dims_of(node):
            component, axis = along(node)
            if not applies(component := narrowed(component), pick):
                return operand(collect(self.mean(component), axis=axis, labels=dims_of(node)[0]))
        if meeting(node).shape[1] > 2 and (terms := multiplied_out(node)):
            return self.mean(terms)
        return (
            mean_of_product(node, self.beliefs)
            if log_cells(node) > math.log(limits.LISTED) and not dims_of(node)
            else None
        )

    def independent(self, left: Value, right: Value) -> bool:
        """Whether the two share no unknown and no joint, and one of them is wholly tabulated."""
        apart = not set(unknowns_in(left)) & set(unknowns_in(right))
        return any(map(only_tabulated, (left, right))) and apart and not self.laws_in(left) & self.laws_in(right)

    def laws_in(self, value: Value) -> set[Law | NetworkLaw]:
        if not isinstance(value, Lazy):
            return set()
        numbers = np.unique(meeting(value))
        variables = variables_numbered(numbers[numbers >= 0].tolist(), unknowns_in(value))
        return {self.beliefs.source(variable) for variable in variables if variable.unknown.kind.tabulated}

    def sources(self, node: Lazy) -> tuple[Ints, list[Law | NetworkLaw], Ints]:
        """By iteration and place, its variables' numbers; their distinct sources; and by those, each one's, or -1."""
        numbers = meeting(node)
        present, which = np.unique(numbers, return_inverse=True)
        found = [self.beliefs.source(v) for v in variables_numbered(present[present >= 0].tolist(), unknowns_in(node))]
        position = {law: k for k, law in enumerate(dict.fromkeys(found))}
        codes = np.array([-1] * (len(present) - len(found)) + [position[law] for law in found], int)
        return numbers, list(position), codes[which.reshape(numbers.shape)]

    def groups(self, node: Lazy, among: Ints | None = None) -> Iterator[tuple[list[Law], Ints]]:
        """The node's iterations, in groups that involve the same listed laws."""
        if among is not None and not len(among):
            return
        (numbers, sources, codes), unknowns = self.sources(node), unknowns_in(node)
        among = np.arange(len(numbers)) if among is None else among
        in_network = np.array([isinstance(each, NetworkLaw) for each in sources] + [False])[codes]
        keys = np.sort(np.where(in_network, len(sources) + numbers, codes)[among], 1)
        for _, at in grouped(distinct_rows([keys], len(keys))[1]):
            iterations, own = among[at], numbers[among[at[0]]]
            involved = self.beliefs.laws_of(variables_numbered(np.sort(own[own >= 0]).tolist(), unknowns))
            finite = all(law.joint.finite for law in involved)
            for part in np.array_split(iterations, 1 if finite else math.ceil(len(iterations) / BATCH)):
                yield involved, part

    def integrated(self, node: Lazy) -> Array:
        unknown, *others = unknowns_in(node)
        if not others and (batch := self.beliefs.batch(unknown)) and (found := batch.means(node)):
            return found
        return from_parts(self.integrals(node), node.axes, dims_of(node))

    def integrals(self, node: Lazy) -> Iterator[tuple[Ints, Floats, Array]]:
        """Some iterations, their means and their marks. All that lie within one network take one pass."""
        numbers, sources, codes = self.sources(node)
        networks = np.array([isinstance(each, NetworkLaw) for each in sources], bool)
        within = (
            networks[codes[:, 0]] & ((codes == codes[:, :1]) | (numbers < 0)).all(1) if len(codes) else networks[:0]
        )
        for code, at in grouped(codes[within, :1].ravel()):
            iterations: Ints = np.flatnonzero(within)[at]
            law = sources[code]
            assert isinstance(law, NetworkLaw)
            law.require_listable(numbers[iterations])
            table = law.variables.tables(*restricted(node, iterations), numbers[iterations])
            yield iterations, weighted_sums(table.matrix, law.marginals(table.scopes)), table.marks
        for laws, iterations in self.groups(node, np.flatnonzero(~within)):
            yield iterations, *integral(laws, *restricted(node, iterations))

    def covariance(self, left: Value, right: Value) -> Array:
        """Component by component."""
        if (left, right) not in self.covariances:
            self.covariances[left, right] = self.covariance_of(left, right)
        return self.covariances[left, right]

    def covariance_of(self, left: Value, right: Value) -> Array:
        if not (isinstance(left, Lazy) and isinstance(right, Lazy)) or self.independent(left, right):
            return plain(compute(lambda a, b: np.zeros(a.shape), self.mean(left), self.mean(right)))
        if is_normal(left) and is_normal(right):
            return tracing.underived(covariance_of(left, right, self.beliefs), self.beliefs)
        for one, other in ((left, right), (right, left)):
            if one.operation.over is Over.ARGUMENTS and passes(one):
                return operand(add(*(self.covariance(term, other) for term in one.arguments)))
        if self.unlisted(left, right):
            if dims := dims_of(left) or dims_of(right):
                axis = Axis(dims[0].size)
                parts = {
                    each: narrowed(pick(each, axis.positions) if dims_of(each) else each) for each in (left, right)
                }
                return operand(collect(self.covariance(parts[left], parts[right]), axis=axis, labels=dims[0]))
            if found := covariance_of_sums(left, right, self.beliefs):
                return tracing.underived(found, self.beliefs)
        if left is right and not only_tabulated(left) and any(map(may_have_pole, walk(left))):
            self.mean(power(left, number(2)))  # a remote pole only blurs the mean, but makes this diverge plainly
        centred = subtract(left, self.mean(left))
        return self.mean(
            power(centred, number(2)) if left is right else multiply(centred, subtract(right, self.mean(right)))
        )

    def variance(self, value: Value) -> Array:
        if isinstance(value, Lazy) and not value.operation.moves and passes(value):
            random, over = next(each for each in value.arguments if isinstance(each, Lazy)), value.operation.over
            if not over:  # Var[c x] = c^2 Var[x]
                squared = [
                    self.variance(each) if each is random else power(each, number(2)) for each in value.arguments
                ]
                return operand(value.rebuilt(list(squared)))
            if over is Over.ITERATIONS and self.pairwise_independent(random, value.options["segments"].axis):
                return operand(value.rebuilt([self.variance(random), *value.arguments[1:]]))
        return operand(not_negative(self.covariance(value, value)))

    def pairwise_independent(self, node: Lazy, axis: Axis) -> bool:
        """Whether each iteration of the axis has tabulated variables of laws that no other has."""
        if node.axes != (axis,) or not only_tabulated(node):
            return False
        numbers, _, codes = self.sources(node)
        uses = np.unique((np.arange(len(codes))[:, None] + len(codes) * codes)[numbers >= 0]) // max(len(codes), 1)
        return len(np.unique(uses)) == len(uses)

    def covariance_matrix(self, value: Value) -> Array:
        if len(dims_of(value)) != 1:
            raise SpecError("`Cov` takes a vector", hint="For example `Cov[[x, y]]`; for one number use `Var`.")
        component, axis = along(value)
        return operand(collect(self.covariance(component, value), axis=axis, labels=dims_of(value)[0]))

    def quantile(self, node: Lazy, level: Array) -> Array:
        """The least v with P[node <= v] >= level."""
        if is_normal(node):
            return compute(lambda m, v, q: m + np.sqrt(v) * ndtri(q), self.mean(node), self.variance(node), level)
        for value in (node, level):
            if dims_of(value):
                component, axis = along(value)
                assert isinstance(component, Lazy | Array)
                found = (
                    self.quantile(component, level) if isinstance(component, Lazy) else self.quantile(node, component)
                )
                return operand(collect(found, axis=axis, labels=dims_of(value)[0]))
        if not only_tabulated(node):
            node = standardised(node, self.mean, self.beliefs)
        others = tuple(axis for axis in level.axes if axis not in node.axes)
        levels = level.flat((*node.axes, *others)).reshape(count(node.axes), count(others))
        result = np.zeros(levels.shape)
        for laws, iterations in self.groups(node):
            for iteration in iterations:
                result[iteration] = self.quantiles(restricted(node, np.array([iteration])), laws, levels[iteration])
        return Array(result.reshape(sizes(node.axes + others)), node.axes + others).inheriting(level)

    def quantiles(self, single: tuple[Value, Axis], laws: list[Law], levels: Floats) -> Floats:
        node, axis = single
        for law in laws:
            law.require_positive("quantiles")
        masses = levels - SLACK * np.minimum(levels, 1 - levels)
        if len(laws) == 1 and laws[0].joint.partitions:
            variable, weights = laws[0].joint.variables[0], laws[0].shards
            return weighted_quantiles(variable, node, axis, weights, np.where(levels < 1, masses, np.inf))
        finite = all(law.joint.finite for law in laws)
        points, probabilities = rule(laws, node if finite else number(0))
        table = dense(node, axis, points)
        table.marks.checked()
        values, probabilities = table.matrix[0][probabilities > 0], probabilities[probabilities > 0]
        order = np.argsort(values)
        values, cumulative = values[order], np.cumsum(probabilities[order])
        at = np.minimum(np.searchsorted(cumulative, masses), len(values) - 1)
        if finite:
            exact: Floats = values[np.where(levels < 1, at, -1)]
            return exact
        if ((levels <= 0) | (levels >= 1)).any():
            raise SpecError("on an infinite domain, the level of a quantile must be strictly between 0 and 1")
        find = self.step if all(law.joint.integer for law in laws) else self.root
        return np.array([find(node, level, values, int(near)) for level, near in zip(levels, at, strict=True)])

    def below(self, node: Value, value: float, operator: str = "<=") -> float:
        return float(Expectations(self.beliefs).mean(ordered(node, number(value), operator=operator)).data.item())

    def step(self, node: Value, level: float, values: Floats, near: int) -> float:
        """Where P[node <= v] jumps over the level. Far out, a rule skips integers, so that may be no value of its."""
        level -= SLACK * min(level, 1 - level)
        if self.below(node, values[near], "<") < level <= self.below(node, values[near]):
            return float(values[near])
        return float(f"{self.root(node, level, values, near):.12g}")

    def root(self, node: Value, level: float, values: Floats, near: int) -> float:
        """Solves P[node <= v] = level, from a bracket about the sorted value at `near`."""
        from scipy.optimize import brentq

        def excess(value: float) -> float:
            return (self.below(node, value) - level + 1e-13) or 1e-300

        for reach in (4**k for k in range(1, 14)):
            low, high = values[max(near - reach, 0)], values[min(near + reach, len(values) - 1)]
            if excess(low) < 0 <= excess(high):
                return float(brentq(excess, low, high, xtol=1e-13 * (high - low), rtol=1e-14))
            if reach > len(values):
                break
        return float(values[0] if excess(values[0]) >= 0 else values[-1])

    def resolved(self, value: Value) -> Value:
        """A constraint's side, with a number in place of each expectation."""

        def rule_for(node: Value) -> Value | None:
            if applies(node, conditional):
                return divide(*map(self.resolved, node.arguments))
            if isinstance(node, Lazy) and "resolved" in node.options:
                return cast(Value, node.options["resolved"](self))
            return self.mean(node.arguments[0]) if applies(node, expect) else None

        return rewrite(value, rule_for)


def from_parts(parts: Iterable[tuple[Ints, Floats, Array]], axes: Axes, dims: tuple[Labels, ...]) -> Array:
    """Each part has some iterations of the axes, their values, and an array with their faults."""
    shape = (count(axes), math.prod(dim.size for dim in dims))
    data, codes, faults = np.zeros(shape), np.zeros(shape, np.int64), []
    for iterations, values, marks in parts:
        data[iterations] = values.reshape(len(iterations), shape[1])
        if marks.faults:
            codes[iterations] = marks.faults.codes.reshape(len(iterations), shape[1])
            faults.append(marks.faults)
    full = (*sizes(axes), *(dim.size for dim in dims))
    return Array(data.reshape(full), axes, dims, None, recoded(codes.reshape(full), faults))
