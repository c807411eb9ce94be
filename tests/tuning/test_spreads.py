"""`kl`, `entropy` and `Var` in constraints, against hand-written cvxpy and closed forms."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import optimize, stats

import maxentdsl
from maxentdsl.results.explain import explanation
from maxentdsl.solve.presolve import tempering

FACES = np.arange(1.0, 7)
LOADED = FACES / FACES.sum()
DIE = "random x in 1..6\n"


def kl(p, q=1 / 6):
    return cp.sum(cp.rel_entr(p, q))


def entropy(p):
    return cp.sum(cp.entr(p))


def variance(p, values=FACES):
    return values**2 @ p - cp.square(values @ p)


# Each gives the cost and the constraints of the probabilities p.
DICE = {
    "reward 5 * E[x]\nconstraint c: kl(x) <= 0.1": lambda p: (-entropy(p) - 5 * FACES @ p, [kl(p) <= 0.1]),
    "reward 0.1 * E[x]\nconstraint c: kl(x) <= 0.1": lambda p: (-entropy(p) - 0.1 * FACES @ p, [kl(p) <= 0.1]),
    "prior x ~ Weights(x)\nreward -3 * E[x]\nconstraint c: kl(x) <= 0.2\nconstraint: P[x == 3] == 0.2": lambda p: (
        kl(p, LOADED) + 3 * FACES @ p,
        [kl(p, LOADED) <= 0.2, p[2] == 0.2],
    ),
    "prior x ~ Weights(x)\nconstraint c: entropy(x) >= 1.75": lambda p: (kl(p, LOADED), [entropy(p) >= 1.75]),
    "reward 2 * E[x]\nconstraint c: entropy(x) >= 1.5": lambda p: (-entropy(p) - 2 * FACES @ p, [entropy(p) >= 1.5]),
    "constraint: E[x] == 5.5 soft quadratic(0.1)\nconstraint c: kl(x) <= 0.3": lambda p: (
        -entropy(p) + cp.square(FACES @ p - 5.5) / 0.02,
        [kl(p) <= 0.3],
    ),
    "reward E[x] - 3 * kl(x)\nconstraint c: E[x] <= 6": lambda p: (
        -entropy(p) - FACES @ p + 3 * kl(p),
        [FACES @ p <= 6],
    ),
    "reward 5 * E[x]\nconstraint c: kl(x) <= 0.1 soft linear(2)": lambda p: (
        -entropy(p) - 5 * FACES @ p + 2 * cp.pos(kl(p) - 0.1),
        [],
    ),
    "reward 5 * E[x]\nconstraint c: kl(x) <= 0.4\nconstraint: ratio(x) <= 2": lambda p: (
        -entropy(p) - 5 * FACES @ p,
        [kl(p) <= 0.4, p <= 2 / 6],
    ),
    "reward 5 * E[x]\nconstraint c: kl(x) <= 0.4\nconstraint: P[x == 2] == 0": lambda p: (
        -entropy(p) - 5 * FACES @ p,
        [kl(p) <= 0.4, p[1] == 0],
    ),
    "reward E[x]\nconstraint c: Var[x] >= 4.5": lambda p: (-entropy(p) - FACES @ p, [variance(p) >= 4.5]),
    "reward E[x]\nconstraint c: Var[x + 2000] >= 2.5": lambda p: (-entropy(p) - FACES @ p, [variance(p) >= 2.5]),
    "reward 9 * E[x]\nconstraint c: Var[x] >= 3\nconstraint: kl(x) <= 0.2": lambda p: (
        -entropy(p) - 9 * FACES @ p,
        [variance(p) >= 3, kl(p) <= 0.2],
    ),
}


def by_hand(build, shape=6):
    p = cp.Variable(shape, nonneg=True)
    cost, constraints = build(p)
    value = cp.Problem(cp.Minimize(cost), [*constraints, cp.sum(p) == 1]).solve(cp.CLARABEL)
    return value, p.value, constraints and float(np.ravel(constraints[0].dual_value)[0])


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize("text", DICE)
def test_a_die_agrees_with_cvxpy(text, solver, tmp_path):
    value, p, dual = by_hand(DICE[text])
    program = maxentdsl.compile(DIE + text)
    found = program.solve(solver)
    assert (found.status, found.objective) == ("optimal", pytest.approx(value, abs=2e-6))
    assert found.probabilities("x") == pytest.approx(p, abs=1e-4)
    if dual != []:
        assert abs(found.evaluate("multiplier(c)")) == pytest.approx(dual, rel=2e-3, abs=1e-5)
    if solver == "auto":
        assert program.to_cvxpy().solve() == pytest.approx(value, abs=1e-5)
        assert "achieved" in repr(found) and explanation(program._job.compiled)["cone"] == "exp"
        found.save(tmp_path / "a.medz")
        assert maxentdsl.load_solution(tmp_path / "a.medz").probabilities("x") == pytest.approx(p, abs=1e-4)


@pytest.mark.parametrize(("word", "bound"), [("kl", "<= 0.02"), ("entropy", ">= 1.07")])
def test_a_marginal_of_a_joint(word, bound):
    text = "random x in 1..3\nrandom y in 1..3\nconstraint: P[x == y] == 0.7\nreward E[x] + 2 * E[y]"
    found, values = maxentdsl.compile(f"{text}\nconstraint: {word}(x) {bound}").solve(), np.arange(1.0, 4)

    def build(p):
        own = cp.sum(p, axis=1)
        limit = kl(own, 1 / 3) <= 0.02 if word == "kl" else entropy(own) >= 1.07
        return -entropy(p) - values @ own - 2 * cp.sum(p @ values), [limit, cp.trace(p) == 0.7]

    value, p, _ = by_hand(build, (3, 3))
    assert found.objective == pytest.approx(value, abs=2e-6)
    assert found.probabilities("x") == pytest.approx(p.sum(1), abs=1e-4)


def tilted(budget):
    """The die's mean at this KL."""
    p = lambda t: np.exp(t * FACES) / np.exp(t * FACES).sum()  # noqa: E731
    return p(optimize.brentq(lambda t: stats.entropy(p(t), np.ones(6)) - budget, 0, 20)) @ FACES


def test_each_member_and_a_whole_family():
    family = "random x[i] in 1..6 for i in 1..40\nreward 30 * sum(E[x[i]] for i in 1..40)\n"
    each = maxentdsl.compile(family + "constraint: kl(x[i]) <= i / 100 for i in 1..40").solve()
    assert each.evaluate("[E[x[i]] for i in 1..40]") == pytest.approx([tilted(i / 100) for i in range(1, 41)])
    assert maxentdsl.compile(family + "constraint: kl(x) <= 4").solve().evaluate("E[x[7]]") == pytest.approx(
        tilted(0.1)
    )


def test_a_chain_of_spins_keeps_its_entropy():
    chain = "random s[i] in [-1, 1] for i in 1..30\nreward 3 * sum(E[s[i] * s[i + 1]] for i in 1..29)"
    found = maxentdsl.compile(f"{chain}\nconstraint: entropy(s) >= 15").solve()
    agree = optimize.brentq(lambda p: np.log(2) + 29 * stats.bernoulli(p).entropy() - 15, 0.5, 0.999)
    assert found.evaluate("P[s[4] == s[5]]") == pytest.approx(agree)


@pytest.mark.parametrize(
    ("text", "question", "expected"),
    [
        ("random x in reals\nprior x ~ Normal(1, 2)\nreward 9 * E[x]\nconstraint: kl(x) <= 0.125", "E[x]", 2),
        ("prior x ~ Normal(1, 2)\nreward 9 * E[x]\nconstraint: kl(x) <= 0.125", "E[x]", 2),
        ("random x in interval(0, inf)\nreward -50 * E[x]\nconstraint: entropy(x) >= 1 + log(3)", "E[x]", 3),
        ("random x in reals\nprior x ~ Normal(5, 1)\nconstraint: entropy(x) >= log(8 * pi * exp(1)) / 2", "Var[x]", 4),
        ("random x in reals\nprior x ~ Normal(5, 1)\nconstraint: Var[x] >= 3", "[E[x], Var[x]]", [5, 3]),
    ],
)
def test_a_continuous_variable(text, question, expected):
    assert maxentdsl.compile(text).solve().evaluate(question) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("text", ["kl(x) <= 0.01\nconstraint b: E[x] == 5", "entropy(x) >= 1.8", "Var[x] >= 6.3"])
def test_an_impossible_bound_is_named(text):
    with pytest.raises(maxentdsl.Infeasible, match="limit"):
        maxentdsl.compile(f"{DIE}constraint limit: {text}").solve()


@pytest.mark.parametrize("text", ["kl(x) >= 0.1", "kl(x) == 0.1", "entropy(x) <= 1", "Var[x] <= 1", "1 <= Var[x] <= 2"])
def test_the_other_side_is_not_convex(text):
    with pytest.raises(maxentdsl.SpecError, match="not convex"):
        maxentdsl.compile(f"{DIE}constraint: {text}")


def test_the_certificate_sees_a_wrong_temperature(monkeypatch):
    class Lukewarm(tempering.Tempered):
        @staticmethod
        def cooled(theta):
            return theta[:-1] / (1 - 1.05 * theta[-1])

    monkeypatch.setattr(tempering, "Tempered", Lukewarm)
    with pytest.raises(maxentdsl.Inaccurate):
        maxentdsl.compile(DIE + "reward 5 * E[x]\nconstraint: kl(x) <= 0.1").solve("newton")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("constraint: E[x] * log(E[x]) <= 4", "is convex in the expectations, but it is outside the language"),
        ("constraint: E[x] * E[2 * x] <= 9", "is convex"),
        ("constraint: E[x]^2 - 2 * E[x] * P[x > 3] + P[x > 3]^2 <= 9", "is convex"),
        ("reward log(E[x])", "is concave in the expectations, but it is outside the language"),
        ("constraint: E[x] * P[x == 3] <= 1", "not convex"),
        ("prior a ~ Flat\nprior b ~ Flat\nconstraint: E[a] * E[b] <= 1", "not convex"),
        ("prior a ~ Flat\nconstraint: exp(E[a]) <= 1", "is convex"),
        ("prior a ~ Normal(1, 1)\nobserve 3 ~ Poisson(rate = a)", "convex, but outside the language"),
        ("prior a ~ Normal(1, 1)\nobserve 3 ~ Normal(0, sd = a)", "would not be convex"),
    ],
)
def test_a_refusal_says_not_convex_only_where_that_is_so(text, said):
    with pytest.raises(maxentdsl.SpecError, match=said):
        maxentdsl.compile(DIE + text)


def test_only_a_bound_that_no_density_meets_is_infeasible():
    text = "random x in interval(0, inf)\nconstraint mean: E[x] == 1000\nconstraint limit: entropy(x) >= 1 + log({})"
    assert maxentdsl.compile(text.format(999)).solve().objective == pytest.approx(-1 - np.log(1000))
    with pytest.raises(maxentdsl.Infeasible, match="limit"):
        maxentdsl.compile(text.format(1001)).solve()
