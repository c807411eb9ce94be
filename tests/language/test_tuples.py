"""Scores over `tuples`, against sums over every tuple in plain Python."""

import itertools
import math

import numpy as np
import pytest
from scipy.special import logsumexp

import maxentdsl
from maxentdsl import MaxentError

TABLES = """
prior w[k] ~ Normal(sin(k), 1) for k in 1..3
prior move[j, k] ~ Normal(cos(j + 3 * k), 1) for j in 0..3 for k in 1..3
prior u ~ Normal([0.3, -0.7, 0.2], 1)
data cities = [{x = 0.5, y = 2}, {x = -1, y = 0.3}, {x = 2, y = -1}]
feature a(i, k) = sin(3 * i + k * k)
feature b(j, k) = cos(j + 3 * k)
"""
U, X = [0.3, -0.7, 0.2], [0.5, -1, 2]


def a(i, k):
    return math.sin(3 * i + k * k)


def b(j, k):
    return math.cos(j + 3 * k)


def unary(y):
    return sum(a(i, k) for i, k in enumerate(y, 1))


def pairs(y):
    return sum(itertools.starmap(b, itertools.pairwise(y)))


SCORES = {
    "sum(a(i, y[i]) for i in 1..n) + sum(b(y[i - 1], y[i]) for i in 2..n)": lambda y: unary(y) + pairs(y),
    "sum(a(i, y[i]) + (b(y[i - 1], y[i]) if i > 1 else 0.3) for i in 1..n)": lambda y: unary(y) + pairs(y) + 0.3,
    "sum(E[move[y[i - 1] if i > 1 else 0, y[i]]] for i in 1..n)": lambda y: pairs((0, *y)),
    "sum(E[move[[0, y][i], [0, y][i + 1]]] for i in 1..n)": lambda y: pairs((0, *y)),
    "E[2 * sum(w[k] for k in y) - sum(move[y[i], y[i % n + 1]] for i in 1..n)] / 3": lambda y: (
        (2 * sum(map(math.sin, y)) - pairs((*y, y[0]))) / 3
    ),
    "sum(a(y[i - 2] * y[i - 1], y[i] + i) for i in 3..n) + 1": lambda y: (
        sum(a(y[i - 3] * y[i - 2], y[i - 1] + i) for i in range(3, len(y) + 1)) + 1
    ),
    "dot(y, [sin(i) for i in 1..n]) - sum(y != [i % 3 + 1 for i in 1..n])": lambda y: sum(
        k * math.sin(i) - (k != i % 3 + 1) for i, k in enumerate(y, 1)
    ),
    "E[dot(u, sum(onehot(y[i], 1..3) * a(i, 1) for i in 1..n))]": lambda y: sum(
        U[k - 1] * a(i, 1) for i, k in enumerate(y, 1)
    ),
    "dot(E[u], [sum(y), sum(b(y[i - 1], y[i]) for i in 2..n), 1])": lambda y: np.dot(U, [sum(y), pairs(y), 1]),
    "sum(-abs(cities[y[i]].x - cities[y[i - 1]].x - i) for i in 2..n)": lambda y: sum(
        -abs(X[k - 1] - X[j - 1] - i) for i, (j, k) in enumerate(itertools.pairwise(y), 2)
    ),
    "sum(max(a(j, y[j]) for j in i..min(i + 1, n)) * i for i in 1..n)": lambda y: sum(
        max(a(j, y[j - 1]) for j in range(i, min(i + 1, len(y)) + 1)) * i for i in range(1, len(y) + 1)
    ),
    "y[1] * mean(a(i, y[i]) for i in 1..n) - (sum(y) - 2 * n)^2": lambda y: (
        y[0] * unary(y) / len(y) - (sum(y) - 2 * len(y)) ** 2
    ),
    "sum((j == 2 * i) * b(y[i], y[j]) for i in 1..n for j in 1..n)": lambda y: sum(
        b(y[i - 1], y[2 * i - 1]) for i in range(1, len(y) // 2 + 1)
    ),
    "sum(logp(Normal(w[y[i]], 1), i / 3) for i in 1..n)": lambda y: sum(
        -((i / 3 - math.sin(k)) ** 2) / 2 - math.log(2 * math.pi) / 2 for i, k in enumerate(y, 1)
    ),
    "max(sum(b(y[i], z[i]) * i for i in 1..n) for z in tuples(1..2, n))": lambda y: sum(
        max(b(k, 1), b(k, 2)) * i for i, k in enumerate(y, 1)
    ),
}


@pytest.fixture(scope="module")
def evaluate():
    return maxentdsl.compile(TABLES).solve().evaluate


def listed(n, size=3):
    return list(itertools.product(range(1, size + 1), repeat=n))


@pytest.mark.parametrize("lengths", [[4], [3, 1, 4, 3]], ids=["one length", "several"])
@pytest.mark.parametrize("score", SCORES)
def test_reductions_agree_with_enumeration(evaluate, score, lengths):
    generator, model = f"{score} for y in tuples(1..3, n)", f"Softmax({score} for y in tuples(1..3, n))"
    asked = f"max({generator}), min({generator}), {model}.marginals[n], logp({model}, [2 for i in 1..n])"
    found = evaluate(f"[[{asked}, [argmax({generator})[min(i, n)] for i in 1..4]] for n in {lengths}]")
    for n, row in zip(lengths, np.array(found), strict=True):
        totals = np.array([SCORES[score](y) for y in listed(n)])
        logs = (totals - logsumexp(totals)).reshape([3] * n)
        marginal = np.exp(logs).reshape(-1, 3).sum(0)
        assert row[:6] == pytest.approx([totals.max(), totals.min(), *marginal, logs[(1,) * n]])
        assert SCORES[score](tuple(map(int, row[6 : 6 + n]))) == pytest.approx(totals.max())


@pytest.mark.parametrize("score", [each for each in SCORES if not any(x in each for x in ("^2", "y[1]", " z "))])
def test_long_tuples_are_never_listed(evaluate, score):
    generator = f"{score} for y in tuples(1..3, n)"
    best, *y = evaluate(f"[[max({generator}), argmax({generator})] for n in [60]][1]")
    assert SCORES[score](tuple(map(int, y))) == pytest.approx(best)


def test_values_may_vary_between_iterations(evaluate):
    model = "Softmax(sum(a(i, y[i]) for i in 1..2) + b(y[1], y[2]) for y in tuples(k..2 * k, 2))"
    found = evaluate(f"[[{model}.mode, {model}.marginals[2][1], max({model}.marginals[1])] for k in 1..3]")
    for k, row in enumerate(found, 1):
        values = range(k, 2 * k + 1)
        p = np.exp([[unary((i, j)) + b(i, j) for j in values] for i in values])
        p /= p.sum()
        assert row == pytest.approx([*np.add(np.unravel_index(p.argmax(), p.shape), k), p[:, 0].sum(), p.sum(1).max()])


def test_a_where_rules_tuples_out(evaluate):
    found = evaluate("max(sum(a(i, y[i]) for i in 1..5) for y in tuples(1..3, 5) where y[1] == y[5] and y[2] > y[3])")
    assert found == pytest.approx(max(unary(y) for y in listed(5) if y[0] == y[4] and y[1] > y[2]))


def test_few_tuples_can_be_listed(evaluate):
    assert evaluate("sum(y[1] * y[2] for y in tuples(1..3, 2))") == 36
    assert list(evaluate("Softmax(log(y[1] * y[2]) for y in tuples(1..2, 2)).p")) == pytest.approx(
        np.divide([1, 2, 2, 4], 9)
    )


def test_the_empty_tuple_has_its_constant(evaluate):
    assert list(evaluate("[max(5 + sum(y) for y in tuples(1..2, n)) for n in 0..2]")) == [5, 7, 9]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("max(abs(sum(y)) for y in tuples(0..1, 900))", r"1:5: this term does not split: it reads y\[1\], .* 2\^900"),
        ("max(sum(y[i] * y[j] for i in 1..40 for j in 1..40) for y in tuples(0..1, 40))", "needs a clique of"),
        ("max(sum(y[i + 1] for i in 1..3) for y in tuples(0..1, 3))", "there is no position 4"),
        ("max(E[w[y[1]]] for y in tuples(0..1, 3))", r"`w\[0\]` is not declared"),
        ("max(y[1] for y in tuples(0..1, 2.5))", "must be a whole number"),
        ("max(y[1].x for y in tuples(cities, 2))", "needs a list of numbers or texts"),
        ("max(y[1] for y in tuples(1..0, 2))", "no values"),
        ("max(y for y in tuples(0..1, 2))", "must be a number, and this is a vector of 2"),
        ("max(log(y[1] - 1) for y in tuples(0..1, 2))", "is not a number"),
        ("max(sum(1..y[1]) for y in tuples(0..1, 2))", "cannot depend on the entries of a tuple"),
        ("argmax(y[1] for y in tuples(0..1, 2) where y[1] > 1)", "no tuple is possible"),
        ("sum(y[1] for y in tuples(0..1, 99))", "need no list of the tuples"),
        ("Softmax(y[1] for y in tuples(0..1, 2)).marginal", "marginals"),
    ],
)
def test_refusals_name_the_cause(evaluate, expression, message):
    with pytest.raises(MaxentError, match=message):
        evaluate(expression)
