"""Plans between two margins, against Sinkhorn's method in logs."""

import numpy as np
import pytest
from scipy.special import logsumexp

import maxentdsl
from maxentdsl.problem.blocks.tabulated.coupling import Coupling

RNG = np.random.default_rng(0)
COST = np.subtract.outer(RNG.random(260), np.append(RNG.random(209), 4)) ** 2  # one point is far from all
SUPPLY, DEMAND = RNG.dirichlet([5] * 260), RNG.dirichlet([5] * 210)
SPEC = """
param C = 0
param a = 0
param b = 0
random i in 1..260
random j in 1..210
constraint sent: P[i == k] == a[k] for k in 1..260
constraint received: P[j == k] == b[k] for k in 1..210
report cost = E[C[i][j]]
"""


def solved(more, supply=SUPPLY):
    return maxentdsl.compile(SPEC + more, params={"C": COST, "a": supply, "b": DEMAND}).solve()


def sinkhorn_cost(blur, supply=SUPPLY):
    logs, cost = -COST[supply > 0] / blur, COST[supply > 0]
    for _ in range(300):
        logs += np.log(supply[supply > 0, None]) - logsumexp(logs, 1, keepdims=True)
        logs += np.log(DEMAND) - logsumexp(logs, 0)
    return np.sum(np.exp(logs) * cost)


def test_a_plan_is_kept_as_a_matrix(monkeypatch):
    tilts, tilt = [], Coupling.tilt
    monkeypatch.setattr(Coupling, "tilt", lambda *given: tilts.append(1) or tilt(*given))
    found = solved("reward -E[C[i, j]] / 0.02\nreport least = sum(multiplier(sent))")
    assert tilts
    assert found.reports["cost"] == pytest.approx(sinkhorn_cost(0.02), rel=1e-7)
    assert found.reports["least"] == pytest.approx(0, abs=1e-6)


def test_a_bound_on_the_cost_has_the_blur_as_its_multiplier():
    found = solved(f"constraint budget: E[C[i, j]] <= {sinkhorn_cost(0.1):.15g}\nreport m = multiplier(budget)")
    assert found.reports["m"] == pytest.approx(-10, rel=1e-6)


def test_a_source_with_nothing_to_send():
    supply = np.append(0, SUPPLY[1:] / SUPPLY[1:].sum())
    assert solved("reward -10 * E[C[i, j]]", supply).reports["cost"] == pytest.approx(sinkhorn_cost(0.1, supply))


def test_supply_that_does_not_add_up():
    with pytest.raises(maxentdsl.Infeasible, match=r"sent.*add up to 0\.9"):
        solved("reward -10 * E[C[i, j]]", 0.9 * SUPPLY)
