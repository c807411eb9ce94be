"""Factorised joints, random tuples and the relaxation, against enumeration and closed forms."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats
from scipy.special import entr, logsumexp, rel_entr

import maxentdsl
from maxentdsl import Infeasible, MaxentError
from maxentdsl.semantics.values import limits

GRAPH = """
data nodes
data cells
data allowed
random s[i] in 1..nodes[i].size for i in 1..count(nodes)
prior s[i] ~ Weights(sum(a.w * (s[i] == a.value) for a in allowed where a.i == i)) for i in 1..count(nodes)
feature is(c) = s[c.i] == c.a and s[c.j] == c.b
"""


class RandomGraph:
    """Loops, domains of 1 to 4 values, values of prior weight 0, and every outcome listed."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.sizes = sizes = np.r_[2, 3, rng.integers(1, 5, 5)]
        edges = {(i, i + 1) for i in range(6)} | {tuple(sorted(rng.choice(7, 2, replace=False))) for _ in range(3)}
        cells = np.array([(i, j, a, b) for i, j in sorted(edges) for a in range(sizes[i]) for b in range(sizes[j])])
        weights = [np.r_[1, rng.random(size - 1) * (rng.random(size - 1) > 0.2)] for size in sizes]
        self.outcomes = x = np.array(list(itertools.product(*map(range, sizes))))
        self.prior = np.prod([w[column] / w.sum() for w, column in zip(weights, x.T, strict=True)], axis=0)
        self.features = np.array([(x[:, i] == a) & (x[:, j] == b) for i, j, a, b in cells], float)
        self.scores = rng.normal(size=len(cells))
        self.banned = (rng.random(len(cells)) < 0.1) & cells[:, 2:].any(1)
        values = [(i + 1, k + 1, w) for i, each in enumerate(weights) for k, w in enumerate(each)]
        self.data = {
            "nodes": {"size": sizes},
            "cells": dict(zip("ijab", cells.T + 1, strict=True)) | {"score": self.scores},
            "allowed": dict(zip(["i", "value", "w"], np.transpose(values), strict=True)),
        }

    def tilted(self, zeros):
        weights = self.prior * np.exp(self.scores @ self.features) * (self.banned @ self.features == 0 if zeros else 1)
        return weights / weights.sum(), math.log(weights.sum())


@pytest.mark.parametrize("seed", range(5))
def test_random_graphs_agree_with_enumeration(seed, monkeypatch):
    """A distribution of the family is the only one of least divergence that has its own pair tables."""
    monkeypatch.setattr("maxentdsl.semantics.layout.networks.Network.pays", True)
    graph = RandomGraph(seed)
    (p, _), x = graph.tilted(zeros=True), graph.outcomes + 1
    graph.data["cells"]["share"] = graph.features @ p
    program = maxentdsl.compile(GRAPH + "constraint c: P[is(c)] == c.share for c in cells", data=graph.data)
    solution = program.solve(solver="clarabel" if seed == 0 else "auto")
    expected = {
        "entropy(s)": entr(p).sum(),
        "kl(s)": rel_entr(p, graph.prior).sum(),
        "ess(s)": 1 / (p @ p),
        "mode(s)": x[p.argmax()],
        "[P[s[1] == 2 and s[i] == 1] for i in 1..7]": (p * (x[:, 0] == 2)) @ (x == 1),
        "P[s[1] + s[4] > s[6] + s[7]]": p @ (x[:, 0] + x[:, 3] > x[:, 5] + x[:, 6]),
        "Var[sum(i * s[i] for i in 1..7)]": np.cov(x @ np.arange(1, 8), aweights=p, ddof=0),
        "Cov[[s[i] for i in 1..7]]": np.cov(x.T, aweights=p, ddof=0),
    }
    assert solution.objective == pytest.approx(expected["kl(s)"], abs=1e-7)
    for expression, value in expected.items():
        assert np.array(solution.evaluate(expression)) == pytest.approx(value, abs=1e-6), expression
    assert not np.array(solution.evaluate("[P[is(c)] for c in cells]"))[graph.banned].any()


@pytest.mark.parametrize("seed", range(5))
def test_the_relaxation_bounds_random_graphs(seed):
    graph = RandomGraph(seed)
    text = GRAPH + "reward sum(c.score * P[is(c)] for c in cells)\n"
    assert maxentdsl.compile(text, data=graph.data).solve().objective == pytest.approx(-graph.tilted(False)[1])
    relaxed = maxentdsl.compile(text + "approximate logdet(s)", data=graph.data)
    solution = relaxed.solve()
    assert solution.status == "relaxed"
    assert solution.objective < -graph.tilted(False)[1]
    if seed < 2:
        assert relaxed.to_cvxpy().solve() == pytest.approx(solution.objective, abs=1e-5)


CHAIN = """
random s[i] in [-1, 1] for i in 1..60
constraint bond: E[s[i] * s[i + 1]] == 0.6 for i in 1..59
"""


@pytest.fixture(scope="module")
def chain():
    return maxentdsl.compile(CHAIN).solve()


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("[E[s[1] * s[i]] for i in 1..60]", 0.6 ** np.arange(60)),
        ("sum(E[s[i] * s[j]] for i in 1..60 for j in 1..60)", (0.6 ** abs(np.subtract.outer(*[range(60)] * 2))).sum()),
        (f"P[{' and '.join(f's[{2 * i}] == 1' for i in range(1, 31))}]", 0.5 * 0.68**29),
        (f"E[{' * '.join(f's[{i}]' for i in range(1, 31))}]", 0.6**15),
        ("[P[sum(s[i] != s[i + 1] for i in 1..59) <= k] for k in [5, 12]]", stats.binom.cdf([5, 12], 59, 0.2)),
        ("E[sum(s[i] for i in 1..60) | s[1] == 1]", (1 - 0.6**60) / 0.4),
        ("E[s[1] * s[2] | sum(s[i] != s[i + 1] for i in 1..59) == 10]", 1 - 20 / 59),
        ("entropy(s[7])", math.log(2)),
    ],
)
def test_reports_across_cliques(chain, expression, value):
    assert np.array(chain.evaluate(expression)) == pytest.approx(value, rel=1e-7, abs=1e-12)


def test_a_chain_saves_and_exports(chain, tmp_path):
    chain.save(tmp_path / "chain.maxent")
    assert maxentdsl.load_solution(tmp_path / "chain.maxent").evaluate("E[s[3] * s[5]]") == pytest.approx(0.36)
    export = maxentdsl.compile(CHAIN).export()
    assert export.problem.solve() == pytest.approx(-math.log(2) - 59 * entr([0.2, 0.8]).sum(), abs=1e-5)
    assert export.expression("P[s[4] == 1 and s[5] == -1]").value == pytest.approx(0.1, abs=1e-5)


def test_draws_follow_the_chain(chain):
    assert chain.evaluate("mean(r[10] * r[12] for r in draws(s, 20000, seed = 3))") == pytest.approx(0.36, abs=0.03)


@pytest.mark.parametrize("term", ["E[linked(i, j) * s[i] * s[j]]", "linked(i, j) * E[s[i] * s[j]]"])
def test_zeros_of_an_adjacency_matrix_link_nothing(term):
    text = f"""
random s[i] in [-1, 1] for i in 1..40
feature linked(i, j) = 0.5 * (j == i + 1)
reward sum({term} for i in 1..40 for j in 1..40)
"""
    assert maxentdsl.compile(text).solve().objective == pytest.approx(-math.log(2) - 39 * math.log(2 * math.cosh(0.5)))


def test_an_edge_that_no_single_table_shows():
    """An odd ring with as few agreeing pairs as it can have: exactly one, anywhere."""
    text = "random s[i] in [-1, 1] for i in 1..15\nconstraint c: E[s[i] * s[i % 15 + 1]] == -13 / 15 for i in 1..15"
    solution = maxentdsl.compile(text).solve()
    assert solution.objective == pytest.approx(-math.log(30))
    assert solution.evaluate("P[s[1] == s[2] and s[7] == s[8]]") == 0


def test_random_tuples_with_a_prior():
    solution = maxentdsl.compile("""
random y[n] in tuples(["a", "b", "c"], n) for n in [3, 5]
feature repeats(v) = sum(v[i] == v[i + 1] for i in 1..count(v) - 1)
prior y[n] ~ Weights(exp(repeats(y[n]))) for n in [3, 5]
reward sum(E[sum(k == "b" for k in y[n])] for n in [3, 5])
""").solve()
    logs = {}
    for n in (3, 5):
        listed = np.array(list(itertools.product(range(3), repeat=n)))
        repeats = (np.diff(listed) == 0).sum(1)
        logs[n] = repeats - logsumexp(repeats) + (listed == 1).sum(1)
    p = np.exp(logs[5] - logsumexp(logs[5]))
    assert solution.objective == pytest.approx(-sum(map(logsumexp, logs.values())))
    assert solution.evaluate("entropy(y[5])") == pytest.approx(entr(p).sum())
    assert solution.evaluate("P[y[5][1] == y[5][5]]") == pytest.approx(p @ (listed[:, 0] == listed[:, 4]))
    assert solution.evaluate("prior(E[repeats(y[3])])") == pytest.approx(2 * math.e / (math.e + 2))
    assert list(solution.evaluate("mode(y[3])")) == ["b"] * 3
    share = solution.evaluate('mean(r.y[2] == "b" for r in draws(y[5], 5000))')
    assert share == pytest.approx(p @ (listed[:, 1] == 1), abs=0.03)


DENSE = "random s[i] in [-1, 1] for i in 1..30\n"
PAIRS = "constraint pair: E[s[i] * s[j]] == {} for i in 1..30 for j in 1..30 where i < j\n"


def test_the_relaxation_has_a_covariance_matrix():
    solution = maxentdsl.compile(DENSE + "approximate logdet(s)\n" + PAIRS.format(0.1)).solve()
    assert solution.evaluate("Cov[[s[i] for i in 1..30]]") == pytest.approx(0.1 + 0.9 * np.eye(30), abs=1e-5)


def test_the_relaxation_proves_infeasibility():
    """The variance of the sum would be negative."""
    with pytest.raises(Infeasible) as caught:
        maxentdsl.compile(DENSE + "approximate logdet(s)\n" + PAIRS.format(-0.05)).solve()
    assert caught.value.conflict == ["pair"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DENSE + PAIRS.format(0.1), r"(?s)clique s\[1\], s\[2\].*approximate logdet\(s\)"),
        (DENSE + "approximate logdet(s)\nreward E[s[1] * s[2] * s[3]]", "a feature may involve two variables at most"),
        (DENSE + "approximate logdet(s)\nreport r = E[s[1] * s[2] * s[3]]", "a report may involve two variables"),
        (DENSE + "approximate logdet(s[1])", "needs a whole family"),
        (DENSE + "approximate logdt(s)", "logdet"),
        (DENSE + "random z in 0..1\napproximate logdet(s)\nreward E[z * s[1]]", "`z` shares a feature"),
        (CHAIN + "report r = E[max(s[i] * sin(i) for i in 1..60)]", "(?s)joint outcomes.*draws"),
        (f"random y in tuples(0..1, {limits.MEMBERS + 1})", "the limit is"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(MaxentError, match=message):
        maxentdsl.compile(text).solve()


def test_approximate_is_no_reserved_word():
    assert maxentdsl.compile("param approximate = 2\nreport r = approximate").solve().reports["r"] == 2
