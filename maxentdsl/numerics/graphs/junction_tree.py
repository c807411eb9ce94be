"""A junction tree, by eliminating variables in a good order.

Eliminating a variable joins its remaining neighbours to each other. With the variable they are its clique, and without
it that clique's separator. The clique's parent is that of the neighbour which is eliminated next, and holds the whole
separator. The best order is NP-hard to find, so a few are tried.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, combinations

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.records import record

STEP = 3000  # cells that take as long as the Python of one level of a tree
DEEP = 32  # levels, from which a shallower tree is worth seeking


class TooWide(Exception):
    """No junction tree was found that does without a clique of these variables, which is past the limit."""

    def __init__(self, clique: Ints) -> None:
        self.clique = np.sort(clique)


@record
class JunctionTree:
    """Clique c eliminates the variable `order[c]`. Row c of `members` has its variables, by their places in `order`."""

    sizes: Ints
    order: Ints
    members: Sparse

    def clique(self, number: int) -> Ints:
        variables: Ints = self.order[self.members.indices[slice(*self.members.indptr[number : number + 2])]]
        return variables

    def cliques(self, numbers: Ints) -> Ints:
        """Their variables, rising in each row, which is padded with -1."""
        chosen, last = self.members[numbers].tocoo(), len(self.order)
        rows = np.full((len(numbers), self.widths.max()), last)
        rows[chosen.row, np.arange(chosen.nnz) - np.searchsorted(chosen.row, chosen.row)] = self.order[chosen.col]
        rows.sort(axis=1)
        return np.where(rows < last, rows, -1)

    def holds(self, scopes: Ints) -> bool:
        """Whether each row of variables, padded with -1, lies in some clique."""
        ranks = np.argsort(self.order)[np.where(scopes >= 0, scopes, scopes[:, :1])]
        return not ranks.size or bool(self.members[np.repeat(ranks.min(1), ranks.shape[1]), ranks.ravel()].all())

    @cached_property
    def widths(self) -> Ints:
        return np.asarray(np.diff(self.members.indptr))

    @cached_property
    def cells(self) -> Floats:
        with np.errstate(over="ignore"):
            sizes = self.sizes[self.order[self.members.indices]].astype(float)
            return np.multiply.reduceat(sizes, self.members.indptr[:-1])

    @cached_property
    def parents(self) -> Ints:
        """A root is its own."""
        parents: Ints = self.members.indices[self.members.indptr[:-1] + (self.widths > 1)]
        return parents

    @cached_property
    def depths(self) -> Ints:
        depths, ancestors = (self.widths > 1).astype(int), self.parents
        while (further := depths[ancestors]).any():
            depths, ancestors = depths + further, ancestors[ancestors]
        return depths

    @property
    def maximal(self) -> Ints:
        """The cliques that lie in no other."""
        inside = self.parents[self.widths > self.widths[self.parents]]
        return np.setdiff1d(np.arange(len(self.order)), inside)

    @property
    def work(self) -> float:
        return float(self.cells.sum() + STEP * self.depths.max(initial=0))


def junction_tree(sizes: Ints, scopes: Sequence[Ints], limit: float) -> JunctionTree:
    """Each row of a scope lies in some clique, and no clique has more than `limit` cells; or else `TooWide`."""
    graph = _neighbours(sizes, scopes, limit)
    declared = np.arange(len(sizes))[::-1]  # so that along a chain ties go to the first of the best outcomes
    if tree := _without_fill(sizes, graph, declared, limit):
        return tree
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    swept = reverse_cuthill_mckee(graph, symmetric_mode=True).astype(int)
    if tree := _without_fill(sizes, graph, swept, limit):
        return tree
    trees = []
    for order in (declared, swept):  # on a grid a sweep beats any greedy order
        with suppress(TooWide):
            trees.append(_filled(sizes, graph, order, limit))
    try:
        trees.append(_filled(sizes, graph, _least_fill_order(sizes, graph, limit), limit))
    except TooWide:
        if not trees:
            raise
    return min(trees, key=lambda each: each.cells.sum())


def shallow(tree: JunctionTree) -> JunctionTree:
    """A tree of wider cliques and far fewer levels, if that is less work.

    It is nested dissection: the separator at depth d waits for round k if 2^k divides d. A chain then loses every
    other variable in each round.
    """
    deepest = tree.depths.max(initial=0)
    if deepest < DEEP or (tree.cells**2 / tree.sizes[tree.order]).sum() > STEP * deepest:
        return tree
    edges = sparse.triu(tree.members, 1, format="coo")
    rounds = np.zeros(len(tree.order), int)
    np.maximum.at(rounds, edges.col, (tree.depths & -tree.depths)[edges.row])
    graph = _symmetric(len(tree.order), tree.order[edges.row], tree.order[edges.col])
    with suppress(TooWide):
        dissected = _filled(tree.sizes, graph, tree.order[np.argsort(rounds, kind="stable")], 16 * STEP)
        return min(tree, dissected, key=lambda each: each.work)
    return tree


def _symmetric(size: int, first: Ints, second: Ints) -> Sparse:
    first, second = first[first != second], second[first != second]
    ends = np.append(first, second).astype(np.int32), np.append(second, first).astype(np.int32)
    return sparse.csr_array((np.ones(len(ends[0]), bool), ends), shape=(size, size))


def _neighbours(sizes: Ints, scopes: Sequence[Ints], limit: float) -> Sparse:
    ends = [np.zeros((2, 0), int)]
    for scope in filter(len, scopes):
        rising = np.sort(scope, axis=1)
        logs = (np.log(sizes[rising]) * (np.diff(rising, prepend=-1) > 0)).sum(1)
        if logs.max() > math.log(limit + 0.5):
            raise TooWide(np.unique(scope[logs.argmax()]))
        ends += [scope.T[list(pair)] for pair in combinations(range(scope.shape[1]), 2)]
    return _symmetric(len(sizes), *np.hstack(ends))


def _later_neighbours(graph: Sparse, order: Ints) -> Sparse:
    """By places in the order: each variable, and its neighbours that outlast it."""
    later = sparse.triu(graph[order][:, order], format="csr") + sparse.eye_array(len(order), dtype=bool, format="csr")
    later.sort_indices()
    return later


def _without_fill(sizes: Ints, graph: Sparse, order: Ints, limit: float) -> JunctionTree | None:
    """The tree, if this order joins no new neighbours. Its cliques are then the graph's own, and none is smaller."""
    tree = JunctionTree(sizes, order, _later_neighbours(graph, order))
    edges = sparse.triu(tree.members, 1, format="coo")
    if edges.nnz and not tree.members[tree.parents[edges.row], edges.col].all():
        return None
    if tree.cells.max(initial=0) > limit:
        raise TooWide(tree.clique(int(tree.widths.argmax() if np.isinf(tree.cells).any() else tree.cells.argmax())))
    return tree


def _filled(sizes: Ints, graph: Sparse, order: Ints, limit: float) -> JunctionTree:
    size_of: Callable[[int], int] = sizes[order].tolist().__getitem__
    members, cliques = _sets(_later_neighbours(graph, order)), []
    for own in members:
        cliques.append(clique := sorted(own))
        if math.prod(map(size_of, clique)) > limit:
            raise TooWide(order[clique])
        if len(clique) > 2:
            members[clique[1]].update(clique[2:])
    starts = np.cumsum([0, *map(len, cliques)])
    entries = np.ones(starts[-1], bool), np.fromiter(chain.from_iterable(cliques), int), starts
    return JunctionTree(sizes, order, sparse.csr_array(entries, shape=graph.shape))


def _sets(graph: Sparse) -> list[set[int]]:
    columns, starts = graph.indices.tolist(), graph.indptr.tolist()
    return list(map(set, map(columns.__getitem__, map(slice, starts, starts[1:]))))


def _least_fill_order(sizes: Ints, graph: Sparse, limit: float) -> Ints:
    """Always the variable that joins the fewest new pairs, and among those the one with the smallest clique."""
    neighbours, size_of, widest = _sets(graph), sizes.tolist(), math.log2(limit)

    def price(variable: int) -> tuple[float, float, int]:
        around = neighbours[variable]
        if len(around) > widest or (cells := math.prod([size_of[each] for each in (variable, *around)])) > limit:
            return math.inf, len(around), variable
        return len(around) * (len(around) - 1) - sum(len(around & neighbours[each]) for each in around), cells, variable

    prices = {variable: price(variable) for variable in range(len(sizes))}
    heap, order = sorted(prices.values()), []
    while prices:
        fill, _, variable = least = heapq.heappop(heap)
        if prices.get(variable) != least:
            continue
        around = neighbours[variable]
        if fill == math.inf:
            raise TooWide(np.array([variable, *around]))
        order.append(prices.pop(variable)[2])
        for each in around:
            neighbours[each] |= around
            neighbours[each] -= {each, variable}
        for each in around:
            prices[each] = price(each)
            heapq.heappush(heap, prices[each])
    return np.array(order)
