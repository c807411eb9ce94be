"""Reports on expressions that read too many finite variables for a table, but are made of small terms.

The covariance of two sums is a product with the Hessian of the log-partition function. The mean of a product is
E[exp(sum of logs)]. A sum S on a lattice has the distribution that is the Fourier transform of E[exp(i t S)].
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.numerics.graphs.scopes import Scopes
from maxentdsl.numerics.graphs.sum_product import complex_log
from maxentdsl.records import record
from maxentdsl.semantics.affine.atoms import grouped
from maxentdsl.semantics.posterior.beliefs import Beliefs
from maxentdsl.semantics.posterior.network_laws import NetworkLaw
from maxentdsl.semantics.tuples.splitting import Splitter, Summand, is_draw
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.array import Array, Axis, count, number, sizes, union, unravel
from maxentdsl.semantics.values.graph import Lazy, Over, Value, applies, dims_of, lift, rewrite
from maxentdsl.semantics.values.pointwise import both, choose, is_zero, multiply, operand
from maxentdsl.semantics.values.text_keys import numeric
from maxentdsl.semantics.variables.linearity import log_cells, meeting
from maxentdsl.semantics.variables.tabulate import restricted
from maxentdsl.semantics.variables.unknowns import unknowns_in, variables_numbered

TRANSFORM = 2**27  # the most values of a sum, times the cells of its terms
ON_LATTICE = 1e-9  # of the lattice's step


@record
class _Part:
    """Some terms of one of the functions, all within one network. The matrix has a row for each iteration."""

    function: int
    scopes: Scopes
    matrix: Sparse


def _by_network(
    functions: Sequence[Sequence[Summand]], rows: int, beliefs: Beliefs
) -> dict[NetworkLaw, list[_Part]] | None:
    """The random terms of the functions; None if a term is too wide, or spans independent networks."""
    found: dict[NetworkLaw, list[_Part]] = {}
    for function, term in ((k, term) for k, terms in enumerate(functions) for term in terms):
        if not isinstance(term.value, Lazy) or not term.axis.size:
            continue
        if log_cells(term.value) > np.log(limits.JOINT):
            return None
        numbers = meeting(term.value)
        numbers = np.broadcast_to(numbers, (term.axis.size, numbers.shape[1]))
        present = np.unique(numbers[numbers >= 0])
        each = [beliefs.as_network(v) for v in variables_numbered(present.tolist(), unknowns_in(term.value))]
        position = {law: k for k, law in enumerate(dict.fromkeys(each))}
        codes = np.array([position[law] for law in each])[np.searchsorted(present, numbers)]
        if ((codes != codes[:, :1]) & (numbers >= 0)).any():
            return None
        for law, (_, at) in zip(position, sorted(grouped(codes[:, 0])), strict=True):
            table = law.variables.tables(*restricted(term.value, at), numbers[at])
            table.marks.checked()
            sums = sparse.csr_array((np.ones(len(at)), (term.origin[at], np.arange(len(at)))), (rows, len(at)))
            found.setdefault(law, []).append(_Part(function, table.scopes, sums @ table.matrix))
    return found


def _joined(law: NetworkLaw, parts: list[_Part], function: int) -> tuple[Scopes, Sparse]:
    """One function over the cells of all the parts."""
    own = [part.matrix if part.function == function else sparse.csr_array(part.matrix.shape) for part in parts]
    return Scopes.joined([part.scopes for part in parts], law.variables.sizes), sparse.hstack(own, format="csr")


def covariance_of_sums(left: Lazy, right: Lazy, beliefs: Beliefs) -> Array | None:
    """Of two numbers."""
    axes, splitter = union(left.axes, right.axes), Splitter(is_draw)
    axis = Axis(count(axes))
    sides = [splitter.terms(lift(each, unravel(axes, axis.positions)), axis) for each in dict.fromkeys((left, right))]
    if (found := _by_network(sides, axis.size, beliefs)) is None:
        return None
    total = np.zeros(axis.size)
    for law, parts in found.items():
        (scopes, one), (_, other) = (_joined(law, parts, function) for function in (0, len(sides) - 1))
        with law.tractable():
            total += law.distribution.covariances(scopes, one, other)
    return Array(total.reshape(sizes(axes)), axes)


def mean_of_product(node: Lazy, beliefs: Beliefs) -> Array | None:
    """Of a number whose factors each read few variables, or else are functions of one and the same long sum."""
    factors = list(_factors(node))
    small = [each for each in factors if isinstance(each, Lazy) and log_cells(each) <= np.log(limits.LISTED)]
    others = [each for each in factors if not any(each is one for one in small)]
    sums = list(dict.fromkeys(_core(each) for each in others if isinstance(each, Lazy)))
    if len(sums) > 1 or any(map(dims_of, sums)):
        return None
    if any(each.axes for each in (*small, *sums)):
        singles = [lift(node, unravel(node.axes, Array(np.asarray(k)))) for k in range(count(node.axes))]
        means = [mean_of_product(each, beliefs) if isinstance(each, Lazy) else None for each in singles]
        data = [each.checked().data for each in means if each is not None]
        return Array(np.reshape(data, sizes(node.axes)), node.axes) if len(data) == len(means) else None
    if (found := _weights(small, sums[0] if sums else number(0), beliefs)) is None:
        return None
    values, result = Array(found[0], (axis := Axis(len(found[0])),)), Array(found[1], (axis,))
    for each in others:
        result = operand(multiply(result, rewrite(each, lambda part: values if part in sums else None)))
    return Array(result.checked().on((*node.axes, axis)).data.sum(-1), node.axes)


def _factors(node: Value) -> Iterator[Value]:
    if applies(node, multiply) or applies(node, both):
        for each in node.arguments:
            yield from _factors(each if node.operation is multiply else _condition(each))
    elif applies(node, choose) and is_zero(node.arguments[2]) and isinstance(node.arguments[1], Lazy):
        yield from (*_factors(_condition(node.arguments[0])), *_factors(node.arguments[1]))
    else:
        yield node


def _condition(value: Value) -> Value:
    return value if applies(value, both) else choose(value, number(1), number(0))


def _core(node: Lazy) -> Lazy:
    """The lowest node through which alone this one reads its variables, outside any loop."""
    waiting = {each for each in node.arguments if isinstance(each, Lazy)}
    loops = node.operation.over in (Over.ITERATIONS, Over.COMPONENTS) or any(map(dims_of, waiting))
    return node if len(waiting) != 1 or loops else _core(waiting.pop())


def _weights(factors: list[Lazy], total: Value, beliefs: Beliefs) -> tuple[Floats, Floats] | None:
    """The values v that a sum can have, and for each the mean of the factors' product where the sum is v."""
    one, origin = Axis(1), np.zeros(1, int)
    terms = Splitter(is_draw).terms(total, one)
    if (found := _by_network([terms, [Summand(each, one, origin) for each in factors]], 1, beliefs)) is None:
        return None
    known = [
        numeric(operand(term.value)).checked().flat((term.axis,)) for term in terms if not isinstance(term.value, Lazy)
    ]
    least, rises, spans = sum(float(each.sum()) for each in known), {}, []
    for law, parts in found.items():
        scopes, matrix = _joined(law, parts, 0)
        lows = np.minimum.reduceat(cells := matrix.toarray()[0], scopes.starts)
        least, rises[law] = least + lows.sum(), (scopes, cells - lows[scopes.owners])
        spans.append(np.maximum.reduceat(rises[law][1], scopes.starts).sum())
    every = np.concatenate([each for _, each in rises.values()])
    if (step := _lattice_step(every)) is None or (points := round(sum(spans) / step) + 1) * len(every) > TRANSFORM:
        return None
    angles, transform = 2j * np.pi * np.arange(points // 2 + 1) / points, np.ones(points // 2 + 1, complex)
    for law, (scopes, rise) in rises.items():
        logs = np.concatenate(
            [complex_log(p.matrix.toarray()[0] if p.function else np.ones(p.scopes.cells)) for p in found[law]]
        )
        for at in np.array_split(np.arange(len(angles)), 1 + len(angles) * len(rise) // 2**21):
            with law.tractable():
                transform[at] *= law.distribution.expected_exp(
                    scopes, logs - np.outer(angles[at], np.round(rise / step))
                )
    weights = np.fft.irfft(transform, points)
    kept = np.abs(weights) > 100 * np.finfo(float).eps * np.abs(weights).max() * np.sqrt(
        points - 1
    )  # the rest is rounding
    return (least + step * np.arange(points))[kept], weights[kept]


def _lattice_step(rises: Floats) -> float | None:
    if not np.isfinite(rises).all():
        return None
    if (rises == np.round(rises)).all() and rises.max() < 2**53:
        whole: Ints = rises.astype(np.int64)
        return float(np.gcd.reduce(whole)) or 1.0
    step = float(rises[rises > 0].min())
    return step if np.abs(rises / step - np.round(rises / step)).max() <= ON_LATTICE else None
