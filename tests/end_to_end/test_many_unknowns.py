"""Large families of Normal and Flat unknowns, against sparse algebra, closed forms and the dense method."""

from textwrap import dedent

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

import maxentdsl
from maxentdsl.solve import laplace
from maxentdsl.solve.newton import primal

GROUPS = 1500
RNG = np.random.default_rng(0)
G = np.r_[np.arange(GROUPS), RNG.integers(GROUPS, size=4 * GROUPS)]
H, X = RNG.integers(GROUPS, size=len(G)), RNG.normal(size=len(G))
Y = RNG.normal(size=GROUPS)[G] + X + RNG.normal(size=len(G))
TABLE = {"g": G + 1, "h": H + 1, "x": X, "y": Y}


def solved(text, table=TABLE, **options):
    return maxentdsl.compile(f"data t\nparam n = {GROUPS}\n{dedent(text)}", data={"t": table}).solve(**options)


def indicators(codes):
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)), shape=(len(codes), GROUPS))


@pytest.mark.parametrize("crossed", [False, True])
def test_random_intercepts_and_their_variances(monkeypatch, crossed):
    monkeypatch.setattr(laplace, "DENSE", 100)
    found = solved(f"""
        prior a[g] ~ Normal(0, 2) for g in 1..n
        prior c[g] ~ Normal(0, 1) for g in 1..n
        prior b ~ Flat
        observe r.y ~ Normal(a[r.g] + c[{"r.h" if crossed else "r.g"}] + b * r.x, 1) for r in t
        report means = [E[a[g]] for g in 1..n]
        report spreads = [Var[a[7]], Cov[[a[7], b]][1, 2], Var[a[7] - c[2]]]
    """).reports
    design = sparse.hstack([indicators(G), indicators(H if crossed else G), X[:, None]], format="csc")
    hessian = design.T @ design + sparse.diags_array(np.r_[np.full(GROUPS, 0.25), np.ones(GROUPS), 0])
    units = sparse.eye_array(2 * GROUPS + 1, format="csr")[[6, 2 * GROUPS, GROUPS + 1]].toarray()
    exact = spsolve(hessian.tocsc(), np.c_[design.T @ Y, units.T])
    cov = units @ exact[:, 1:]
    assert found["means"] == pytest.approx(exact[:GROUPS, 0], abs=1e-7)
    assert found["spreads"] == pytest.approx([cov[0, 0], cov[0, 1], cov[0, 0] + cov[2, 2] - 2 * cov[0, 2]], rel=1e-7)


def test_members_that_nothing_joins_share_a_block():
    text = """
        prior a[g] ~ Normal(0, 1) for g in 1..200000
        observe r.y ~ Normal(a[r.g], 1) for r in t
        report each = [[E[a[g]], Var[a[g]]] for g in 1..200000]
    """
    counts, sums = np.bincount(G, minlength=200_000), np.bincount(G, Y, 200_000)
    np.testing.assert_allclose(solved(text).reports["each"], np.c_[sums, counts**0] / (1 + counts[:, None]), atol=1e-8)


def test_redundant_flat_unknowns_take_the_least_norm():
    found = solved("""
        prior a[g] ~ Flat for g in 1..n
        prior m ~ Flat
        observe r.y + 3 ~ Normal(a[r.g] + m, 1) for r in t
        report all = [[E[a[g]] for g in 1..n], E[m]]
    """).reports["all"]
    means = np.bincount(G, Y + 3) / np.bincount(G)
    common = means.sum() / (GROUPS + 1)
    assert found == pytest.approx(np.r_[means - common, common], abs=1e-6)


def test_a_regression_on_years_for_each_member():
    year = 2000 + RNG.integers(30, size=4 * 600)
    g, y = np.repeat(np.arange(600), 4), RNG.normal(size=len(year))
    year[::4] = 1999
    text = """
        prior w[g] ~ Flat for g in 1..600
        observe r.y ~ Normal(dot(w[r.g], [1, r.x]), 1) for r in t
        report slopes = [E[w[g][2]] for g in 1..600]
    """
    centred = year.reshape(-1, 4) - year.reshape(-1, 4).mean(1, keepdims=True)
    exact = (centred * y.reshape(-1, 4)).sum(1) / (centred**2).sum(1)
    assert solved(text, {"g": g + 1, "x": year, "y": y}).reports["slopes"] == pytest.approx(exact, abs=1e-7)


def test_a_member_that_runs_away_is_named():
    g = np.repeat(np.arange(GROUPS), 3)
    y = np.where(g == 76, 1, np.arange(len(g)) % 3 == 0)
    with pytest.raises(maxentdsl.Unbounded, match=r"along `a\[77\]`,"):
        solved(
            "prior a[g] ~ Flat for g in 1..n\nobserve r.y ~ Bernoulli(logit = a[r.g]) for r in t", {"g": g + 1, "y": y}
        )


SMALL = {"g": G[-200:] % 20 + 1, "x": X[-200:], "y": Y[-200:]}
FAMILY = "prior a[g] ~ Normal(0, 1) for g in 1..20\nprior b ~ Flat\nreport all = [[E[a[g]] for g in 1..20], E[b]]\n"
OBSERVED = "observe r.y > 0 ~ Bernoulli(logit = a[r.g] + b * r.x) for r in t\n"


@pytest.mark.parametrize(
    "statements",
    [
        OBSERVED + "constraint centred: sum(E[a[g]] for g in 1..20) == 1",
        OBSERVED + "constraint lasso: E[a[g]] == 0 for g in 1..20 soft linear(0.7)",
        OBSERVED + "constraint rising: E[a[g + 1] - a[g]] >= 0 for g in 1..19",
        "constraint hinge: E[sign(r.y) * (a[r.g] + b * r.x)] >= 1 for r in t soft linear(2)",
        "constraint tube: -0.5 <= E[a[r.g] + b * r.x] - r.y <= 0.5 for r in t soft quadratic(2)",
        "constraint fit: E[a[r.g] + b * r.x] == r.y for r in t soft quadratic(2)",
        "constraint worst: min(E[a[g] + b * r.x * g / 20] - r.y for g in 1..20) >= 0 for r in t soft linear(0.1)",
    ],
)
def test_bounds_without_a_factorisation_agree_with_clarabel(monkeypatch, statements):
    exact = solved(FAMILY + statements, SMALL, solver="clarabel")
    monkeypatch.setattr(primal, "products_per_factor", lambda _: 1e4)
    monkeypatch.setattr("maxentdsl.solve.newton.method.DENSE", 0)
    monkeypatch.setattr("maxentdsl.solve.backends.suits_dual", lambda _: False)
    found = solved(FAMILY + statements, SMALL, solver="newton")
    assert found.objective == pytest.approx(exact.objective, rel=1e-8)
    assert found.reports["all"] == pytest.approx(exact.reports["all"], abs=1e-6)


def test_a_conflict_among_many_unknowns_names_its_rows():
    text = """
        prior a[g] ~ Normal(0, 1) for g in 1..20000
        constraint rising: E[a[g + 1] - a[g]] >= -1 for g in 1..19999
        constraint fall: E[a[77] - a[79]] >= 3
    """
    with pytest.raises(maxentdsl.Infeasible, match=r"(?s)rising\[77\].*rising\[78\]"):
        solved(text)


def test_too_many_unknowns_for_a_factor_are_refused():
    text = "prior a[g] ~ Normal(0, 1) for g in 1..30000\n"
    text += "constraint rising: E[a[g + 1] - a[g]] >= 1 for g in 1..29999 soft exponential(5)"
    with pytest.raises(maxentdsl.Inaccurate, match="the limit is 20,000"):
        solved(text, solver="newton")
