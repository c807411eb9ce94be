"""`approximate local`: the rounds, degenerate data, and what is said of the answer."""

import pickle
import time
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import norm

import maxentdsl
from maxentdsl.job import settings_of
from maxentdsl.results.explain import describe_explanation, explanation
from maxentdsl.results.plots import plots

HEAD = "data rows\nparam K = 2\nparam seed = 0\napproximate local(starts = 3, seed = seed)\n"
BAYES = """prior part[k] ~ Conjugate(Normal, [r.x for r in rows], strength = 4 / count(rows)) for k in 1..K
prior share ~ Conjugate(Multinomial, eye(K), strength = 0.5)
feature fit(r, k) = E[logp(share, eye(K)[k]) + logp(part[k], r.x)]
reward sum(logsumexp(fit(r, k) for k in 1..K) for r in rows)
predict cluster(r) = argmax(fit(r, k) for k in 1..K)
"""
MEANS = """random c[k] in reals(2) for k in 1..K
prior c[k] ~ Flat for k in 1..K
reward sum(max(logp(Normal(c[k], cov = eye(2)), r.x) for k in 1..K) for r in rows)
"""
SPREADS = """prior h[k] ~ Flat for k in 1..K
prior t[k] ~ Flat for k in 1..K
reward sum(logsumexp(logp(Normal(information = h[k], precision = t[k]), r.x[1]) for k in 1..K) for r in rows)
"""
CENTRES = """prior c[k] ~ Normal(0, 5) for k in 1..K
reward sum(logsumexp(logp(Normal(c[k], sd = 1), r.x[1]) for k in 1..K) for r in rows)
"""
CHAIN = """prior c[k] ~ Normal(0, 5) for k in 1..K
prior move[k] ~ Conjugate(Multinomial, eye(K), strength = 1) for k in 1..K
reward logsumexp(sum(logp(Normal(c[z[i]], sd = 1), rows[i].x[1]) for i in 1..count(rows))
    + sum(E[logp(move[z[i - 1]], eye(K)[z[i]])] for i in 2..count(rows)) for z in tuples(1..K, count(rows)))
"""
MARGIN = """prior w ~ Normal(0, 1)
prior b ~ Flat
constraint: abs(E[dot(w, r.x) + b]) >= 1 for r in rows soft linear(1)
constraint: sum(E[dot(w, r.x) + b] for r in rows) == 0
"""
RATIO = """prior w[k] ~ Normal(0, 1) for k in 1..4
feature fit(r, c) = logsumexp(E[dot(w[c + k], r.x)] for k in 1..2)
constraint: fit(r, 2 * (r.x[1] * r.x[2] > 0)) - fit(r, 2 * (r.x[1] * r.x[2] <= 0)) >= 1 for r in rows soft linear(1)
"""
ORDERED = CENTRES + "constraint: abs(E[c[1] - c[2]]) >= 6\n"
TWO = np.random.default_rng(0).normal(size=(60, 2)) + 8 * (np.arange(60) >= 30)[:, None]


def program(spec, points=TWO, **params):
    return maxentdsl.compile(HEAD + spec, data={"rows": {"x": points}}, params=params)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["BAYES", "MEANS", "CENTRES", "CHAIN", "MARGIN", "RATIO", "ORDERED"])
def test_the_objective_never_rises(name, seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(40, 2)) + 1.5 * rng.normal(size=(3, 2))[rng.integers(3, size=40)]
    solution = program(globals()[name], points, K=2 + seed, seed=seed).solve()
    rounds = np.array(solution._solved.fit.rounds)
    assert (solution.status, len(solution.starts)) == ("local", 3)
    assert len(rounds) > 1
    assert np.diff(rounds).max() <= 1e-9 * np.abs(rounds).max()
    assert solution.objective == pytest.approx(rounds[-1]) == pytest.approx(min(solution.starts))


def test_the_objective_is_the_specs_own_at_a_stationary_point():
    solution = program(CENTRES, TWO / 3).solve()
    centres, x = solution.evaluate("[E[c[k]] for k in 1..2]"), TWO[:, :1] / 3
    scores = norm.logpdf(x, centres)
    assert solution.objective == pytest.approx(centres @ centres / 50 - logsumexp(scores, 1).sum(), rel=1e-9)
    shares = np.exp(scores - logsumexp(scores, 1, keepdims=True))
    assert centres == pytest.approx((shares * x).sum(0) / (shares.sum(0) + 1 / 25), abs=1e-4)
    assert abs(centres[0] - centres[1]) > 1


def test_a_seed_gives_one_answer():
    first, again, other = (program(MEANS, K=6, seed=seed).solve().starts for seed in (1, 1, 2))
    assert first == again != other


def test_a_hard_constraint_holds_or_nothing_is_claimed():
    assert program(ORDERED, TWO / 3).solve().evaluate("abs(E[c[1] - c[2]])") == pytest.approx(6)
    with pytest.raises(maxentdsl.Inaccurate, match="though there may be one"):
        program(ORDERED + "constraint: -1 <= E[c[k]] <= 1 for k in 1..2").solve()


@pytest.mark.parametrize(
    ("spec", "points", "parts", "warning"),
    [
        (BAYES, TWO[[0, 1, 2, 40]], 6, "6 parts but only 4 distinct points"),
        (MEANS, np.repeat(TWO[[0, 1, 40]], 10, 0), 5, "5 parts but only 3 distinct points"),
        (MEANS, np.ones((10, 2)), 2, "no data went to `c["),
        (BAYES, TWO, 6, "no data went to `part["),
    ],
)
def test_degenerate_data_are_named(spec, points, parts, warning):
    assert any(warning in text for text in program(spec, points, K=parts).solve().warnings)


def test_a_constant_column():
    points = np.c_[TWO[:, 0], np.ones(60)]
    centres = program(MEANS, points).solve().evaluate("[E[c[k]][1] for k in 1..2]")
    assert sorted(centres) == pytest.approx([TWO[:30, 0].mean(), TWO[30:, 0].mean()])
    with pytest.raises(maxentdsl.MaxentError, match="component 2 is the same in every observation"):
        program(BAYES, points)


def test_a_variance_that_collapses():
    variances = program(SPREADS).solve().evaluate("[1 / E[t[k]] for k in 1..2]")
    assert sorted(variances) == pytest.approx(sorted([TWO[:30, 0].var(), TWO[30:, 0].var()]), rel=1e-5)
    with pytest.raises(maxentdsl.Unbounded, match=r"every start collapsed.*no spread"):
        program(SPREADS, np.r_[TWO[:30], np.full((5, 2), 9.0)]).solve()


def test_saving_predicting_and_starting_again(tmp_path):
    solution = program(BAYES).solve()
    solution.save(tmp_path / "s.medz")
    saved = maxentdsl.load_solution(tmp_path / "s.medz")
    clusters = saved.predict({"x": TWO})["cluster"]
    assert sorted([set(clusters[:30]), set(clusters[30:])], key=min) == [{1}, {2}]
    assert (clusters == solution.predict({"x": TWO})["cluster"]).all()
    assert (saved.status, saved.starts) == ("local", solution.starts)
    assert program(BAYES).solve(start=solution).starts == [pytest.approx(solution.objective)]


def test_the_words_and_the_page():
    solution = (mixture := program(BAYES)).solve()
    assert "a better may exist" in repr(solution)
    assert "3 starts finished, and 3 reached it" in solution._repr_html_()
    assert [plot.title for plot in plots(solution._solved)] == ["Objective by round", "Clusters"]
    text = " ".join(describe_explanation(explanation(mixture._job.compiled)).split())
    assert "share_line8[r, k] is proportional to exp(fit(r, k))" in text
    assert "S_part = sum(share_line8[r, k] * logp(part[k], r.x) for r in rows for k in 1..K)" in text
    with pytest.raises(maxentdsl.SpecError, match="not convex"):
        mixture.to_cvxpy()


def test_progress_and_the_time_limit(monkeypatch):
    said, clock = [], time.monotonic

    def say(text):
        said.append(text)
        if text.startswith("start 2 of 3, step"):
            monkeypatch.setattr(time, "monotonic", lambda: clock() + 1e6)

    solved = program(BAYES)._job.solve(replace(settings_of("auto", 1e-6, 1e5), progress=say))
    assert said[0].startswith("start 1 of 3, step 1: objective")
    assert (solved.fit.status, solved.warnings) == ("local", ["the time limit was reached after 1 of 3 starts"])
    with pytest.raises(maxentdsl.Inaccurate, match="time limit"):
        program(BAYES).solve(time_limit=0)


def test_an_estimator_with_hidden_parts():
    from maxentdsl.sklearn import MaxentClassifier

    spec = """data rows
approximate local(starts = 2)
prior c[y, k] ~ Normal([0, 0], 9) for y in [-1, 1] for k in 1..2
feature fit(r, y) = logsumexp(logp(Normal(c[y, k], cov = eye(2)), r.inputs) for k in 1..2)
reward sum(fit(r, r.sign) for r in rows)
predict score(r) = fit(r, 1) - fit(r, -1)"""
    corners = np.tile([[0, 0], [1, 1], [0, 1], [1, 0]], (10, 1))
    points, labels = 9 * corners + TWO[:40] % 1, corners.sum(1) % 2
    fitted = pickle.loads(pickle.dumps(MaxentClassifier(spec).fit(points, labels)))
    assert (fitted.solution_.status, fitted.score(points, labels)) == ("local", 1)


@pytest.mark.parametrize("seed", range(4))
def test_a_later_stage_keeps_the_optimum_that_it_read(seed):
    later = "prior d[k] ~ Normal(0, 5) for k in 1..2\nreport both = [E[c[1]], solved(E[c[1]])]\n"
    later += "reward sum(max(logp(Normal(d[k], sd = 1), r.x[2] - solved(E[c[1]])) for k in 1..2) for r in rows)"
    solution = program(CENTRES + later, seed=seed).solve()
    first, read = solution.reports["both"]
    means = [half[:, 1].mean() - first for half in (TWO[:30], TWO[30:])]
    assert first == pytest.approx(read)
    assert sorted(solution.evaluate("[E[d[k]] for k in 1..2]")) == pytest.approx(np.array(means) * 30 / (30 + 1 / 25))


def test_a_standard_error_needs_replicates_at_a_hard_choice():
    report = "\nreport error = se(min(E[c[k]] for k in 1..2))"
    with pytest.raises(maxentdsl.SpecError, match="replicates"):
        program(CENTRES.replace("logsumexp", "max") + "design rows" + report).solve()
    for design in ("design rows", 'design rows(r) = {replicates = "jackknife"}'):
        found = program(CENTRES + design + report).solve().reports["error"]
        assert found == pytest.approx(TWO[:30, 0].std(ddof=1) / np.sqrt(30), rel=0.03)
