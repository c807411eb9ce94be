"""Conditional random fields and structured SVMs, against programs over every labelling."""

import itertools

import cvxpy as cp
import numpy as np
import pytest

import maxentdsl
from maxentdsl import MaxentError, Unbounded

RNG = np.random.default_rng(3)
LENGTHS, TAGS = [3, 1, 4, 2, 4], ["a", "b", "c"]
TOKENS = {"s": np.repeat(np.arange(1, 6), LENGTHS), "x": RNG.normal(size=14), "tag": RNG.choice(TAGS, 14)}
SCORE = """
data tokens
param tags = ["a", "b", "c"]
feature words(s) = [t for t in tokens where t.s == s]
feature truth(s) = [t.tag for t in words(s)]
prior w[k] ~ Normal(0, 1) for k in tags
prior move[j, k] ~ Normal(0, 1) for j in tags for k in tags
feature score(s, y) = sum(w[y[i]] * words(s)[i].x for i in 1..count(words(s)))
    + sum(move[y[i - 1], y[i]] for i in 2..count(words(s)))
report weights = [[E[w[k]] for k in tags], [E[move["a", k]] for k in tags]]
"""
FIELD = """
model m(s) = Softmax(score(s, y) for y in tuples(tags, count(words(s))))
observe truth(s) ~ m(s) for s in 1..5
"""
MARGIN = """
constraint margin: E[score(s, truth(s))]
    >= max(E[score(s, y)] + sum(y[i] != truth(s)[i] for i in 1..count(words(s))) for y in tuples(tags, count(words(s))))
    for s in 1..5 soft linear(0.7)
"""


def labellings(sentence):
    """Every labelling, its features, and the position of the true one."""
    at = TOKENS["s"] == sentence
    listed = list(itertools.product(range(3), repeat=at.sum()))
    features = np.zeros((len(listed), 12))
    for row, y in zip(features, listed, strict=True):
        np.add.at(row, list(y), TOKENS["x"][at])
        np.add.at(row, [3 + 3 * j + k for j, k in itertools.pairwise(y)], 1)
    return np.array(listed), features, listed.index(tuple(map(TAGS.index, TOKENS["tag"][at])))


def optimum(loss):
    w = cp.Variable(12)
    losses = [loss(listed, features @ w, true) for listed, features, true in map(labellings, range(1, 6))]
    return cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + sum(losses))).solve("CLARABEL"), w.value


def solved(text, **options):
    return maxentdsl.compile(text, data={"tokens": TOKENS}).solve(**options)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_a_field_over_sentences_of_several_lengths(solver, tmp_path):
    objective, w = optimum(lambda _, scores, true: cp.log_sum_exp(scores) - scores[true])
    solved(SCORE + FIELD, solver=solver).save(tmp_path / "field.maxent")
    solution = maxentdsl.load_solution(tmp_path / "field.maxent")
    assert solution.objective == pytest.approx(objective, abs=1e-6)
    assert np.ravel(solution.reports["weights"]) == pytest.approx(w[:6], abs=1e-4)
    listed, features, true = labellings(3)
    p = np.exp(features @ w) / np.exp(features @ w).sum()
    assert list(solution.evaluate("m(3).mode")) == [TAGS[k] for k in listed[p.argmax()]]
    assert solution.evaluate('m(3).marginals[2]["c"]') == pytest.approx(p @ (listed[:, 1] == 2), abs=1e-4)
    assert solution.evaluate("logp(m(3), truth(3))") == pytest.approx(np.log(p[true]), abs=1e-4)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_a_structured_svm(solver):
    objective, w = optimum(lambda ys, scores, true: 0.7 * (cp.max(scores + (ys != ys[true]).sum(1)) - scores[true]))
    solution = solved(SCORE + MARGIN, solver=solver)
    assert solution.objective == pytest.approx(objective, abs=1e-6)
    assert np.ravel(solution.reports["weights"]) == pytest.approx(w[:6], abs=1e-4)


def test_separable_sequences_have_no_flat_optimum():
    with pytest.raises(Unbounded):
        maxentdsl.compile(
            "prior w ~ Flat\nobserve [1, 1, 1] ~ Softmax(w * sum(y) for y in tuples(0..1, 3))\nreport r = E[w]"
        ).solve()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FIELD.replace("observe truth(s)", 'observe ["a", "b"]'), "has the length 2"),
        (FIELD.replace("tuples(tags", 'tuples(["a", "b"]'), '"c" is not among the values'),
        (MARGIN.replace(">=", "<="), "convex only on the smaller side"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(MaxentError, match=message):
        solved(SCORE + text)
