"""`logsumexp` and `logp` where they are convex, against cvxpy programs written by hand."""

import itertools

import cvxpy as cp
import numpy as np
import pytest

import maxentdsl

RNG = np.random.default_rng(5)
X = RNG.normal(size=(12, 3))
Y = (X[:, 0] + RNG.normal(size=12) > 0).astype(float)
HEAD = "data rows\nprior w ~ Normal(0, 1)\nfeature s(r) = dot(w, r.x)\nreport mean = E[w]\n"
PATHS = np.array(list(itertools.product([0, 1], repeat=4)))
COUNTS = PATHS @ X[:4] + (PATHS[:, 1:] == PATHS[:, :-1]).sum(1)[:, None] * np.eye(3)[0]
PATH = "sum(z[i] * E[s(rows[i])] for i in 1..4) + sum((z[i] == z[i - 1]) * E[w[1]] for i in 2..4)"


def bernoulli(w):
    return cp.multiply(Y, X @ w) - cp.logistic(X @ w)


CASES = {
    "a reward": ("reward -logsumexp(E[s(r)] + r.y for r in rows)", lambda w: (cp.log_sum_exp(X @ w + Y), [])),
    "a hard bound": (
        "constraint: logsumexp(E[s(r)] for r in rows where r.y == 1) <= 0.8",
        lambda w: (0, [cp.log_sum_exp(X[Y == 1] @ w) <= 0.8]),
    ),
    "a soft bound": (
        "constraint: logsumexp(k * E[s(r)] for k in 1..2) <= 0 for r in rows soft quadratic(0.5)",
        lambda w: (2 * cp.sum_squares(cp.pos(cp.log_sum_exp(cp.vstack([X @ w, 2 * X @ w]), axis=0))), []),
    ),
    "logp": ("reward sum(logp(Bernoulli(logit = s(r)), r.y) for r in rows)", lambda w: (-cp.sum(bernoulli(w)), [])),
    "a bound on logp": (
        "constraint: sum(logp(Bernoulli(logit = s(r)), r.y) for r in rows) >= -7.5",
        lambda w: (0, [cp.sum(bernoulli(w)) >= -7.5]),
    ),
    "the worst logp": (
        "reward 9 * min(logp(Bernoulli(logit = s(r) + 1), r.y) for r in rows where rownum(r) < 4)",
        lambda w: (-9 * cp.min((cp.multiply(Y, X @ w + 1) - cp.logistic(X @ w + 1))[:3]), []),
    ),
    "logp within logsumexp": (
        "reward -5 * logsumexp(-logp(Bernoulli(logit = s(r)), r.y) for r in rows)",
        lambda w: (5 * cp.log_sum_exp(-bernoulli(w)), []),
    ),
    "abs within logsumexp": (
        "reward -3 * logsumexp(abs(E[s(r)] - r.y) for r in rows)",
        lambda w: (3 * cp.log_sum_exp(cp.abs(X @ w - Y)), []),
    ),
    "tuples": (f"reward -logsumexp({PATH} for z in tuples(0..1, 4))", lambda w: (cp.log_sum_exp(COUNTS @ w), [])),
    "a bound over tuples": (
        f"constraint: logsumexp({PATH} for z in tuples(0..1, 4)) <= 2",
        lambda w: (0, [cp.log_sum_exp(COUNTS @ w) <= 2]),
    ),
}


def program(line):
    return maxentdsl.compile(HEAD + line, data={"rows": {"x": X, "y": Y}})


@pytest.mark.parametrize("name", CASES)
def test_convex_specs_agree_with_cvxpy(name, tmp_path):
    line, by_hand = CASES[name]
    cost, constraints = by_hand(w := cp.Variable(3))
    expected = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + cost), constraints).solve("CLARABEL")
    assert np.abs(w.value).max() > 0.01
    for solver in ("auto", "clarabel"):
        solution = program(line).solve(solver)
        assert (solution.status, solution.starts) == ("optimal", [])
        assert solution.objective == pytest.approx(expected, rel=1e-6, abs=1e-6)
        assert solution.reports["mean"] == pytest.approx(w.value, abs=1e-3)
    assert program(line).to_cvxpy().solve("CLARABEL") == pytest.approx(expected, rel=1e-6, abs=1e-6)
    solution.save(tmp_path / "s.medz")
    assert maxentdsl.load_solution(tmp_path / "s.medz").reports["mean"] == pytest.approx(w.value, abs=1e-3)


def test_permission_that_is_not_needed_changes_nothing():
    assert program("approximate local(starts = 3)\n" + CASES["logp"][0]).solve().status == "optimal"


def test_a_table_under_logsumexp():
    spec = "random x in 1..3\nconstraint: logsumexp(9 * P[x == k] for k in 1..2) <= 2\nreport p = P[x == 1]"
    assert maxentdsl.compile(spec).solve().reports["p"] == pytest.approx((2 - np.log(2)) / 9, abs=1e-6)


def test_a_convex_conflict_is_proved():
    with pytest.raises(maxentdsl.Infeasible):
        program("constraint: logsumexp(k * E[s(rows[1])] for k in [-1, 1]) <= 0.6").solve()  # the least is log 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("reward logsumexp(E[s(r)] for r in rows)", "approximate local"),
        ("constraint: logsumexp(E[s(r)] for r in rows) == 3", "approximate local"),
        ("approximate local\nreward -logp(Bernoulli(logit = s(rows[1])), 1)", "`logp` is concave"),
        ("approximate local(starts = 0)", "1 or more"),
        ("approximate local(tries = 2)", "starts = 1, seed = 0"),
        ("approximate local\napproximate local", "already"),
    ],
)
def test_refusals(line, message):
    with pytest.raises(maxentdsl.SpecError, match=message):
        program(line)


def test_logp_of_an_outcome_that_is_listed_twice():
    spec = "prior w ~ Normal(0, 1)\nmodel m = Softmax(w * y for y in [1, 1, 2])\nreward logp(m, 1)"
    w, solution = cp.Variable(), maxentdsl.compile(spec).solve()
    logp = w - cp.log_sum_exp(w * np.array([1, 1, 2]))
    assert solution.objective == pytest.approx(cp.Problem(cp.Minimize(w**2 / 2 - logp)).solve("CLARABEL"), rel=1e-6)
    assert solution.evaluate("logp(m, 1)") == pytest.approx(logp.value, abs=1e-3)
