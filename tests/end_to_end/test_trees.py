"""Random spanning trees, against a list of them all."""

import itertools
import math

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.special import entr, logsumexp

import maxentdsl
from maxentdsl import Infeasible, MaxentError

ENDS = np.triu_indices(5, 1)


def spans(edges):
    matrix = np.zeros((5, 5))
    matrix[ENDS] = edges
    return connected_components(matrix, directed=False)[0] == 1


TREES = np.array([each for each in itertools.product((0, 1), repeat=10) if sum(each) == 4 and spans(each)])
WEIGHTED = """
data edges
random t in trees(1..5)
feature score = sum(log(e.w) * t[e.u, e.v] for e in edges)
feature degree = sum(t[1, v] for v in 1..5)
"""


def solved(text, weights=None, **options):
    edges = {"u": ENDS[1] + 1, "v": ENDS[0] + 1, "w": np.ones(10) if weights is None else weights}
    return maxentdsl.compile(WEIGHTED + text, data={"edges": edges}).solve(**options)


@pytest.mark.parametrize(
    "weights",
    [np.arange(1.0, 11), np.array([1e300, 2e300, 1e-300, 2e-300, 3e300, 4e-300, 1e-300, 3e-300, 5e-300, 1])],
    ids=["mild", "extreme"],
)
@pytest.mark.parametrize("line", ["reward E[score]", "prior t ~ Weights(exp(score))"])
def test_weighted_trees(weights, line):
    solution, logs = solved(line, weights), TREES @ np.log(weights)
    p, degrees = np.exp(logs - logsumexp(logs)), TREES[:, :4].sum(1)
    assert solution.objective == pytest.approx(-logsumexp(logs) if "reward" in line else 0, abs=1e-9)
    expected = {
        "[E[t[e.u, e.v]] for e in edges]": p @ TREES,
        "entropy(t)": entr(p).sum(),
        "[mode(t)[e.u, e.v] for e in edges]": TREES[p.argmax()],
        "P[t[1, 2] == 1 and t[3, 5] == 0]": p @ (TREES[:, 0] > TREES[:, 8]),
        "P[degree == 2]": p @ (degrees == 2),
        "Var[degree]": np.cov(degrees, aweights=p, ddof=0),
    }
    for expression, value in expected.items():
        assert np.array(solution.evaluate(expression)) == pytest.approx(value, abs=1e-9), expression
    drawn = np.array(solution.evaluate("[[r.t[e.u, e.v] for e in edges] for r in draws(t, 4000)]"))
    assert all(map(spans, np.unique(drawn, axis=0)))
    assert (drawn.sum(1) == 4).all()
    assert drawn.mean(0) == pytest.approx(p @ TREES, abs=0.035)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_a_leaf_for_certain(solver):
    """The first item hangs from any of four, on any of 16 trees."""
    solution = solved("constraint leaf: E[degree] == 1", solver=solver)
    assert solution.objective == pytest.approx(-math.log(64))
    assert solution.evaluate("P[t[1, 2] and t[1, 3]]") == pytest.approx(0, abs=1e-15)


def test_a_degree_out_of_reach():
    with pytest.raises(Infeasible, match="leaf"):
        solved("constraint leaf: E[degree] == 0.9")


def test_features_must_be_linear():
    with pytest.raises(MaxentError, match="linear in its edges"):
        solved("reward E[t[1, 2] * t[2, 3]]")
