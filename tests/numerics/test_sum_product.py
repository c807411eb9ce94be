"""Passes along a junction tree, against sums over every outcome."""

import itertools
from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
from scipy.special import logsumexp

from maxentdsl.numerics.graphs.chains import Chains
from maxentdsl.numerics.graphs.factor_graph import FactorGraph
from maxentdsl.numerics.graphs.junction_tree import TooWide
from maxentdsl.numerics.graphs.recursion import recursion
from maxentdsl.numerics.graphs.schedule import Factors
from maxentdsl.numerics.graphs.sum_product import max_product, sum_product


def loopy(generator):
    """Rows with loops, mixed sizes, repeated variables and factors of one to three."""
    lengths = generator.integers(0, 7, generator.integers(1, 4))
    owners = np.repeat(np.arange(len(lengths)), lengths)
    sizes, factors, cells = generator.integers(1, 4, len(owners)), [], 0
    for width in (1, 2, 2, 3):
        rows = [np.flatnonzero(owners == row) for row in np.flatnonzero(lengths)]
        scopes = [generator.choice(row, width) for row in rows for _ in range(generator.integers(0, 4))]
        scopes = np.array(scopes, int).reshape(-1, width)
        factors.append(Factors.consecutive(scopes, sizes, cells))
        cells += int(sizes[scopes].prod(1).sum())
    return FactorGraph(sizes, factors, cells, owners, len(lengths))


def chains(lengths, size, order=1):
    """Each variable has a table of its own, and all share one table of transitions."""
    owners = np.repeat(np.arange(len(lengths)), lengths)
    sizes, variables = np.full(len(owners), size), np.arange(len(owners))
    last = variables[order:][owners[order:] == owners[: len(owners) - order]]
    scopes = last[:, None] + np.arange(-order, 1)
    moves = Factors(scopes, np.zeros(len(last), int), np.tile(size ** np.arange(order, -1, -1), (len(last), 1)))
    singles = Factors.consecutive(variables[:, None], sizes, size ** (order + 1))
    return FactorGraph(sizes, [moves, singles], size ** (order + 1) + int(sizes.sum()), owners, len(lengths))


def outcomes(graph, row):
    """Every outcome of a row, and how often it takes each cell."""
    own = np.flatnonzero(graph.owners == row)
    values = np.zeros((graph.sizes[own].prod(), len(graph.sizes)), int)
    values[:, own] = list(itertools.product(*map(range, graph.sizes[own])))
    counts = np.zeros((len(values), graph.cells))
    for each in graph.factors:
        for scope, start, strides in zip(each.scopes, each.starts, each.strides, strict=True):
            if graph.owners[scope[0]] == row:
                counts[np.arange(len(values)), start + values[:, scope] @ strides] += 1
    return values, counts


def scored(counts, scores):
    return np.where(counts @ np.isinf(scores) > 0, -np.inf, counts @ np.where(np.isinf(scores), 0, scores))


def case(seed):
    generator = np.random.default_rng(seed)
    graph = loopy(generator) if seed % 2 else chains(generator.integers(1, 6, 9), 3, order=1 + seed % 4 // 2)
    scores = generator.normal(size=graph.cells) * (1, 1, 400)[seed % 3]
    scores[generator.random(graph.cells) < (0, 0.15)[seed % 5 < 2]] = -np.inf
    return graph, scores, generator


@pytest.mark.parametrize("seed", range(40))
def test_passes_agree_with_enumeration(seed):
    graph, scores, generator = case(seed)
    weights, directions = generator.random(graph.rows), generator.normal(size=(2, graph.cells))
    gibbs, (best, values) = sum_product(graph, scores).weighted(weights), max_product(graph, scores)
    marginals, products = np.zeros(graph.cells), np.zeros(directions.shape)
    for row in range(graph.rows):
        counts = outcomes(graph, row)[1]
        totals = scored(counts, scores)
        assert best[row] == pytest.approx(totals.max())
        assert scored(graph.taken_at(values).toarray(), scores)[row] == pytest.approx(totals.max())
        if totals.max() == -np.inf:
            assert gibbs.log_partitions[row] == -np.inf
            continue
        assert gibbs.log_partitions[row] == pytest.approx(logsumexp(totals))
        p = np.exp(totals - logsumexp(totals))
        centred = counts - p @ counts
        assert gibbs.weighted(np.eye(graph.rows)[row]).marginals == pytest.approx(p @ counts)
        marginals += weights[row] * p @ counts
        products += weights[row] * (directions @ centred.T * p) @ centred
    assert gibbs.marginals == pytest.approx(marginals, abs=1e-10)
    assert not gibbs.marginals[np.isinf(scores)].any()
    assert gibbs.covariance_times(directions) == pytest.approx(products, abs=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_the_recursion_gives_the_log_partitions(seed):
    graph, scores, _ = case(seed)
    rules = recursion(graph, np.isfinite(scores))
    tables, messages = rules.from_cells @ np.where(np.isinf(scores), 0, scores), np.zeros(rules.size)
    for _ in graph.sizes:
        entries, messages = tables + rules.from_messages @ messages, np.full(rules.size, -np.inf)
        np.logaddexp.at(messages, rules.groups, entries)
    expected = np.array([logsumexp(scored(outcomes(graph, row)[1], scores)) for row in range(graph.rows)])
    assert (rules.totals @ messages)[expected > -np.inf] == pytest.approx(expected[expected > -np.inf])


@pytest.mark.parametrize("seed", [0, 1, 3, 4, 6])
def test_draws_have_the_joint_distribution(seed):
    graph, scores, generator = case(seed)
    drawn = sum_product(graph, scores).draws(20_000, generator)
    for row in range(graph.rows):
        values, counts = outcomes(graph, row)
        if (totals := scored(counts, scores)).max() > -np.inf:
            own, p = graph.owners == row, np.exp(totals - logsumexp(totals))
            codes = 3 ** np.arange(own.sum())
            shares = np.bincount(drawn[:, own] @ codes, minlength=3 ** own.sum())[values[:, own] @ codes] / 20_000
            assert shares == pytest.approx(p, abs=0.015)
            assert not shares[p == 0].any()


def test_a_long_chain_takes_few_steps():
    graph = chains([3000], 2)
    gibbs = sum_product(graph, np.r_[0.7, -0.7, -0.7, 0.7, np.zeros(6000)])
    assert len(gibbs.schedule.batches) < 50
    assert gibbs.log_partitions[0] == pytest.approx(np.log(2) + 2999 * np.log(2 * np.cosh(0.7)))
    assert gibbs.marginals[:4] @ [1, -1, -1, 1] == pytest.approx(2999 * np.tanh(0.7))


def pairs_graph(pairs):
    sizes = np.full(pairs.max() + 1, 2)
    return FactorGraph.single(sizes, [Factors.consecutive(pairs, sizes)], 4 * len(pairs))


def test_a_grid_costs_no_more_than_a_transfer_matrix():
    grid = np.arange(96).reshape(8, 12)
    pairs = np.r_[np.c_[grid[1:].ravel(), grid[:-1].ravel()], np.c_[grid[:, 1:].ravel(), grid[:, :-1].ravel()]]
    assert pairs_graph(pairs).tree.cells.sum() <= 96 * 2**9


def test_a_clique_past_the_limit_is_named():
    with pytest.raises(TooWide) as refusal:
        sum_product(pairs_graph(np.array(list(itertools.combinations(range(60), 2)))), np.zeros(4 * 1770))
    assert len(refusal.value.clique) == 60


@pytest.mark.parametrize("ends", [(0, 1), (1, 0)])
def test_scaled_passes_along_chains(ends):
    """Against products of matrices, and their differences."""
    generator = np.random.default_rng(0)
    owners = np.repeat(np.arange(16), lengths := np.append(generator.integers(20, 40, 15), 1))
    sizes, linked = np.full(len(owners), 3), np.flatnonzero(np.diff(owners) == 0)
    singles = Factors.consecutive(np.arange(len(owners))[:, None], sizes, 9)
    links = Factors(linked[:, None] + ends, 0 * linked, np.tile([3, 1], (len(linked), 1)))
    found = Chains.of(graph := FactorGraph(sizes, [singles, links], 9 + sizes.sum(), owners, 16))
    (scores, direction), weights = generator.normal(size=(2, graph.cells)), generator.random(16)
    scores[9::7] = -np.inf

    def totals(scores):
        table = np.exp(scores[:9]).reshape(3, 3).transpose(ends)
        rows = np.split(np.exp(scores[9:]).reshape(-1, 3), np.cumsum(lengths)[:-1])
        return np.log([reduce(lambda ahead, site: ahead @ table * site, row).sum() for row in rows])

    values, gradient = found.passes(scores)
    assert values == pytest.approx(totals(scores))
    slope = weights @ (totals(scores + 1e-6 * direction) - totals(scores - 1e-6 * direction)) / 2e-6
    assert gradient(weights) @ direction == pytest.approx(slope, rel=1e-6)
    assert found.passes(np.append(-np.inf, scores[1:])) is None
    assert Chains.of(replace(graph, factors=[singles, replace(links, starts=linked % 2)])) is None
