"""Designs, replicates, distances and stages, against textbook formulas."""

import json
from textwrap import dedent

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit

import maxentdsl
from maxentdsl import cli
from maxentdsl.job import Job
from maxentdsl.results.sampling import variance

RANDOM = np.random.default_rng(0)
N = 48
T = pd.DataFrame(
    {
        "h": np.repeat(["north", "south"], 24),
        "c": np.tile(np.repeat([1, 2, 3, 4], 6), 2),
        "x": RANDOM.normal(size=N),
        "y": RANDOM.normal(5, 2, N),
        "w": RANDOM.uniform(1, 3, N),
    }
)
TOTALS = (T.w * T.y).groupby([T.h, T.c]).sum().to_numpy().reshape(2, 4)
FIRST_STAGE = 4 * TOTALS.var(1, ddof=1).sum()
WEIGHTED = "random s in t\nprior s ~ Weights(s.w)\n"


def solved(text, table=T, **options):
    return maxentdsl.compile(f"data t\n{dedent(text)}", data={"t": table}).solve(**options)


def error(design, estimate="Total[s.y]"):
    return solved(f"design t(r) = {{{design}}}\n{WEIGHTED}report e = se({estimate})").reports["e"]


@pytest.mark.parametrize("method", ["", ', replicates = "jackknife"'])
def test_the_variance_of_a_total_in_strata_of_clusters(method):
    assert error(f"strata = r.h, cluster = r.c{method}") ** 2 == pytest.approx(FIRST_STAGE)
    assert error(f"strata = r.h, cluster = r.c, population = 10{method}") ** 2 == pytest.approx(0.6 * FIRST_STAGE)
    assert error(f"strata = r.h, cluster = r.c, population = 4{method}") == 0


def test_a_second_stage_adds_its_variance_times_the_first_fraction():
    within = 6 * (T.w * T.y).groupby([T.h, T.c]).var().sum() * (1 - 6 / 15)
    for cluster in ("r.c", "[r.c, rownum(r)]"):
        found = error(f"strata = r.h, cluster = {cluster}, population = [10, 15]")
        assert found**2 == pytest.approx(0.6 * FIRST_STAGE + 0.4 * within)


def test_the_bootstrap_is_unbiased_for_a_total_and_follows_its_seed():
    design = 'strata = r.h, cluster = r.c, population = 10, replicates = "bootstrap", count = '
    assert error(f"{design}300") ** 2 == pytest.approx(0.6 * FIRST_STAGE, rel=0.25)
    assert error(f"{design}5") == error(f"{design}5, seed = 0") != error(f"{design}5, seed = 1")


def test_given_factors_and_their_interval():
    factors = 1 + 0.5 * np.sign(np.sin(np.outer(np.arange(1, N + 1), [1, 2, 3])))
    means = (T.w * T.y) @ factors / (T.w @ factors)
    mean, design = np.average(T.y, weights=T.w), "replicates = [1 + 0.5 * sign(sin(rownum(r) * k)) for k in 1..3]"
    expected = np.sqrt([1, 2, 3] @ (means - mean) ** 2)
    solution = solved(f"design t(r) = {{{design}, scale = [1, 2, 3]}}\n{WEIGHTED}")
    assert solution.evaluate("ci(E[s.y], level = 0.9)") == pytest.approx(stats.t.interval(0.9, 2, mean, expected))
    assert "no `scale`" in solved(f"design t(r) = {{{design}}}\n{WEIGHTED}").warnings[0]


@pytest.mark.parametrize("design", ["", '(r) = {replicates = "jackknife"}'])
def test_a_plain_mean_in_a_loop_a_function_and_a_later_question(design):
    solution = solved(f"""design t{design}
feature both(a) = [a, se(a)]
report table = [both(k * mean(t.y)) for k in 1..2]""")
    expected = np.array([T.y.mean(), T.y.sem()])
    assert solution.reports["table"] == pytest.approx(np.array([expected, 2 * expected]))
    assert solution.evaluate("se(table[2, 1])") == pytest.approx(2 * expected[1])
    intervals = np.array(stats.t.interval(0.95, N - 1, T[["x", "y"]].mean(), T[["x", "y"]].sem())).T
    assert solution.evaluate("ci([mean(t.x), mean(t.y)])") == pytest.approx(intervals)


def test_two_samples_add_their_variances():
    text = "data a\ndata b\ndesign a\ndesign b(r) = {replicates = 'jackknife'}\nreport e = se(mean(a.x) - mean(b.y))"
    found = maxentdsl.compile(text, data={"a": T, "b": T[:20]}).solve().reports["e"]
    assert found == pytest.approx(np.hypot(T.x.sem(), T.y[:20].sem()))


def test_many_domains_have_the_errors_of_each_alone(monkeypatch):
    text = f"""design t(r) = {{strata = r.h}}
{WEIGHTED}constraint: E[[s.x, s.c == 1]] == [0.1, 0.3]
report e = se([[E[s.y | s.c == c] for c in 1..4], E[s.x], Total[s.y]])"""
    alone = solved(text).reports["e"]
    monkeypatch.setattr(variance, "AT_ONCE", 30)
    assert solved(text.replace("1..4", "[1, 2, 3, 4] for k in 1..5")).reports["e"][
        [0, 5, 10, 15, 20, 21]
    ] == pytest.approx(alone)
    assert alone[4] < 1e-12


def test_with_no_design_arms_share_their_clusters_and_a_name_changes_nothing():
    found = solved("""
        random arm[a] in [r for r in t where (r.x > 0) == a] for a in 0..1
        report gap = E[arm[1].y] - E[arm[0].y]
        report errors = [se(gap, cluster = arm[1].c), se(gap), se(E[arm[1].y] - E[arm[0].y])]""").reports["errors"]
    arms = T.groupby(T.x > 0).y
    influences = np.sign(T.x) * (T.y - arms.transform("mean")) / arms.transform("size")
    apart = np.hypot(*arms.sem())
    assert found == pytest.approx([np.sqrt(4 * influences.groupby(T.c).sum().var()), apart, apart])


@pytest.mark.parametrize("solver", ["newton", "clarabel"])
@pytest.mark.parametrize(
    ("distance", "bounds", "link"),
    [
        ("linear", "", lambda u: 1 + u),
        ("linear", "constraint: 0.4 <= ratio(s) <= 1.8", lambda u: np.clip(1 + u, 0.4, 1.8)),
        ("linear", "constraint: weight(s) >= 0", lambda u: np.maximum(1 + u, 0)),
        ("logit", "constraint: 0.2 * s.w <= weight(s) <= 2 * s.w", lambda u: 0.2 + 1.8 * expit(u)),
    ],
)
def test_a_distance_gives_its_calibration_function(distance, bounds, link, solver):
    x, target = np.c_[np.ones(N), T.x], 0.55 if "ratio" in bounds or distance == "logit" else 0.9
    b = optimize.root(lambda b: (T.w * link(x @ b)) @ x - T.w.sum() * np.array([1, target]), [0, 0.1], tol=1e-13).x
    text = f'random s in t\nprior s ~ Weights(s.w, distance = "{distance}")\nconstraint: E[s.x] == {target}\n{bounds}'
    program = maxentdsl.compile(f"data t\n{text}", data={"t": T})
    solution = program.solve(solver)
    assert solution.evaluate("[weight(s, r) for r in t]") == pytest.approx(T.w * link(x @ b), abs=1e-6)
    assert program.to_cvxpy().solve() == pytest.approx(solution.objective, rel=1e-5)
    assert any("negative" in text for text in solution.warnings) == (not bounds)


def test_weights_of_a_family_and_of_rows_outside_the_domain():
    solution = solved("""
        random s[h] in [r for r in t where r.h == h] for h in levels(t.h) total 100 if h == "north" else 50
        constraint: weight(s[h]) <= 5 for h in levels(t.h)
        constraint: Total[s["south"].y | s["south"].c == 1] == 80""")
    assert solution.evaluate('[weight(s["north"], r) for r in t]') == pytest.approx([100 / 24] * 24 + [0] * 24)
    assert solution.evaluate('sum(weight(s["south"], r) * r.y for r in t where r.c == 1)') == pytest.approx(80)
    assert solution.evaluate("[Total[s[h].c > 0] for h in levels(t.h)]") == pytest.approx([100, 50])


def test_stages_wait_for_later_constraints_and_are_saved(tmp_path):
    solution = solved("""
        random a in 0..1
        random b in 0..1
        random c in 0..1
        param half = solved(E[b]) / 2
        constraint: E[c] == half
        constraint: E[b] == solved(E[a])^2
        constraint: E[a] == 0.6
        report means = [E[a], E[b], solved(E[c])]""")
    solution.save(tmp_path / "s.medz")
    assert maxentdsl.load_solution(tmp_path / "s.medz").reports["means"] == pytest.approx([0.6, 0.36, 0.18])


def test_the_command_writes_replicate_weights_counts_and_diagnostics(tmp_path, capsys):
    T.to_csv(tmp_path / "t.csv", index=False)
    spec, out = tmp_path / "s.med", tmp_path / "w.csv"
    spec.write_text(f"""data t = "t.csv"\ndesign t(r) = {{strata = r.h, cluster = r.c, replicates = "jackknife"}}
{WEIGHTED}constraint: weight(s) <= 2.6""")
    assert cli.main(["solve", str(spec), "--json", "--out", str(out)]) == 0
    (design,) = json.loads(capsys.readouterr().out)["designs"]
    assert [design[key] for key in ("strata", "clusters", "degrees_of_freedom", "replicates")] == [2, 8, 6, 8]
    written, factors = pd.read_csv(out), np.r_[[0] * 6, [4 / 3] * 18, [1] * 24]
    scale = optimize.brentq(lambda k: factors @ (np.minimum(k * T.w, 2.6) - T.w), 1, 2, xtol=1e-14)
    assert written.weight_1.to_numpy() == pytest.approx(factors * np.minimum(scale * T.w, 2.6))
    assert cli.main(["solve", str(spec)]) == 0
    row = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("s  ")).split()[1:]
    weights = written.weight
    figures = [*weights.quantile([0, 0.05, 0.25, 0.5, 0.75, 0.95, 1]), N * (weights**2).sum() / weights.sum() ** 2]
    assert list(map(float, row)) == pytest.approx([N, T.w.sum(), *figures, 0, (weights > 2.59999).sum()], rel=1e-3)


def test_an_error_and_the_written_weights_share_each_replicates_solve(tmp_path, capsys, monkeypatch):
    refits, refitted = [], Job.refitted
    monkeypatch.setattr(Job, "refitted", lambda *arguments: refits.append(1) or refitted(*arguments))
    T.to_csv(tmp_path / "t.csv", index=False)
    spec, out = tmp_path / "s.med", tmp_path / "w.csv"
    spec.write_text(f"""data t = "t.csv"\ndesign t(r) = {{strata = r.h, cluster = r.c, replicates = "jackknife"}}
{WEIGHTED}report e = se(Total[s.y])""")
    assert cli.main(["solve", str(spec), "--json", "--out", str(out)]) == 0
    assert json.loads(capsys.readouterr().out)["reports"]["e"] == pytest.approx(np.sqrt(FIRST_STAGE))
    totals = T.y @ pd.read_csv(out).filter(like="weight_")
    assert 3 / 4 * ((totals - TOTALS.sum()) ** 2).sum() == pytest.approx(FIRST_STAGE)
    assert len(refits) == 8


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "design t(r) = {strata = [r.h, r.c], cluster = 1}",
            'the stratum "north", 1 has only one cluster (and so have 7',
        ),
        ("design t(r) = {stratum = r.h}", "Did you mean `strata`"),
        ("design t(r) = {strata = r.h, population = 0.1}", "not a fraction"),
        ("design t(r) = {population = 100 + r.c}", "row 7: the `population` of the sample is 102 here, and 101"),
        ("design t(r) = {count = 5}", "`count` applies only"),
        ("design t(r) = {replicates = 'brr'}", "`replicates` must be"),
        ("design t(r) = {replicates = [r.x, 1]}", "must be 0 or more"),
        ("design t(r) = {replicates = 'bootstrap', count = 1e5}", "10,000"),
        ("design t\ndesign t", "has a design already"),
        ("param p = 1\ndesign p", "is for a `data` table"),
        (f"design t\n{WEIGHTED}report e = se(quantile(s.y, 0.5))", "has no derivative"),
        (f"design t\n{WEIGHTED}report e = se(P[s.y > E[s.y]])", "replicates"),
        (f"design t\n{WEIGHTED}report e = se(ess(s))", "has no derivative"),
        (f"design t\n{WEIGHTED}report e = se(E[s.y], cluster = s.c)", "Give the design a `cluster`"),
        (f"design t\n{WEIGHTED}report e = ci(E[s.y], 95)", "write 0.95"),
        ("design t\nreport e = se(max(t.y))", "depends on no sample"),
        ("report e = se(mean(t.y))", "`design TABLE`"),
        ("design t\nprior b ~ Flat\nobserve r.y ~ Normal(b, 1) for r in t\nreport e = se(E[b^2])", "has no derivative"),
        (
            "design t\nprior f ~ GP(rbf(sd(t.x)))\nobserve r.y ~ Normal(f(r.x), 1) for r in t\nreport e = se(E[f(0)])",
            "prior",
        ),
        (
            "design t\nprior b ~ Flat\nobserve r.y ~ Normal(dot(b, [1, 1]), 1) for r in t\nreport e = se(E[b])",
            "determine",
        ),
        (
            f"design t\n{WEIGHTED}constraint: Total[s.h == h] == {T.w.sum() / 2} for h in levels(t.h)\n"
            "report e = se(s.y)",
            "`total",
        ),
        (f"{WEIGHTED}constraint: Total[s.c == 1] == 30\nconstraint: Total[s.c > 1] == 170", "`total 200`"),
        (
            "design t(r) = {cluster = r.c, replicates = 'jackknife'}\n"
            "random s in t\nconstraint: P[s.c == 2] == 0.3\nreport e = se(s.y)",
            "replicate 2 has no result",
        ),
        ("random s in t total 0", "positive"),
        ("random s in t\nrandom u in t\nreport e = Total[s.y + u.y]", "one `random` variable"),
        (
            "random s in t\nprior s ~ Weights(1, distance = 'logit')\nconstraint: E[s.x] == 0\n"
            "constraint: ratio(s) <= 2",
            "both bounds",
        ),
        ("random s in t\nprior s ~ Weights(1, distance = 'ridge')", "not a distance"),
        (
            "random s in t\nprior s ~ Weights(1, distance = 'linear')\nconstraint: E[[s.x, 2 * s.x]] == [1, 3]",
            "cannot hold",
        ),
        (
            "random s in t\nprior s ~ Weights(1, distance = 'linear')\nconstraint: E[s.x] == 2\n"
            "report q = quantile(s.y, 0.5)",
            "negative",
        ),
        ("random s in t\nconstraint: E[s.x] == solved(E[s.y])", "circle"),
        (
            "random a in t\nrandom b in t\nconstraint: E[a.x] == solved(E[b.x])\nconstraint: E[b.x] == solved(E[a.x])",
            "`a`, `b`",
        ),
    ],
)
def test_refusals(text, message):
    with pytest.raises(maxentdsl.MaxentError) as caught:
        solved(text)
    assert message in str(caught.value)


def test_the_new_words_are_still_names():
    text = "param total = 2\nparam design = 3\nfeature solved(weight) = weight + total\n"
    text += "random Total in 1..design total total"
    assert solved(f"{text}\nreport ci = solved(E[Total])").reports == {"ci": pytest.approx(4)}


def test_each_member_of_a_family_has_the_error_of_its_own_rows():
    y = np.random.default_rng(3).normal(size=(8, 10))
    spec = "data t\ndesign t\nrandom s[j] in [r for r in t where r.g == j] for j in 0..7\n"
    spec += "report error = se([E[s[j].y] for j in 0..7])"
    found = maxentdsl.compile(spec, data={"t": {"y": y.ravel(), "g": np.arange(80) // 10}}).solve()
    assert found.reports["error"] == pytest.approx(y.std(1) * np.sqrt(80 / 79 / 10))


def test_replicates_reach_the_observations_of_a_conjugate_prior():
    y = np.random.default_rng(4).normal(size=(2, 6))
    spec = 'data t\ndesign t(r) = {strata = r.g, replicates = "jackknife"}\n'
    spec += "prior m[j] ~ Conjugate(Normal, [r.y for r in t where r.g == j]) for j in 0..1\n"
    spec += "report error = se([m[j].mean for j in 0..1])"
    found = maxentdsl.compile(spec, data={"t": {"y": y.ravel(), "g": np.arange(12) // 6}}).solve()
    assert np.ravel(found.reports["error"]) == pytest.approx(y.std(1, ddof=1) / np.sqrt(6))
