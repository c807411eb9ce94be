"""The manual's survey recipes against calibration in plain numpy, with errors by finite differences of that."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import maxentdsl

ROOT = Path(__file__).parents[2]
RECIPES = dict(re.findall(r"### (.*?)\n.*?```med\n(.*?)```", (ROOT / "docs/surveys.md").read_text("utf-8"), re.S))
SCHOOLS, PEOPLE, TARGETS = (
    pd.read_csv(ROOT / f"examples/data/{name}.csv") for name in ("schools_stratified", "lalonde", "schools_targets")
)
PW, SCORE, ENROLL, KIND = (SCHOOLS[name].to_numpy() for name in ("pw", "api00", "enroll", "stype"))
TREATED, EARNINGS = PEOPLE.treat.to_numpy() == 1, PEOPLE.re78.to_numpy()
COVARIATES = np.c_[PEOPLE[["age", "educ", "married", "re74", "re75"]], pd.get_dummies(PEOPLE.race, dtype=float)]


@pytest.fixture
def reports(monkeypatch):
    monkeypatch.chdir(ROOT)
    return lambda title: maxentdsl.compile(RECIPES[title]).solve().reports


def calibrated(weights, x, totals, total, copies=1.0, bounds=(0, np.inf)):
    """Newton's method for the weights of one copy, `clip(weights * exp(x . b))`; then times the copies."""
    x, totals = np.c_[np.ones(len(x)), x].astype(float), np.r_[total, totals]
    units = np.abs(x).max(0)
    x, totals, b = x / units, totals / units, np.zeros(len(totals))
    weights = weights * total / np.sum(weights * copies)
    for _ in range(60):
        free = weights * np.exp(x @ b)
        found = copies * np.clip(free, *bounds)
        if np.abs(miss := totals - found @ x).max() < 1e-14 * total:
            return found
        step = np.linalg.lstsq((x.T * found * (bounds[0] < free) * (free < bounds[1])) @ x, miss, rcond=1e-12)[0]
        b += step / max(1, np.abs(x @ step).max())
    raise AssertionError("no calibration")


def with_error(estimate, rows, strata=None, populations=np.inf):
    slopes = np.array([(estimate(1 + 1e-4 * row) - estimate(1 - 1e-4 * row)) / 2e-4 for row in np.eye(rows)])
    strata, populations, variance = np.zeros(rows) if strata is None else strata, np.broadcast_to(populations, rows), 0
    for own in (strata == each for each in np.unique(strata)):
        variance += (1 - own.sum() / populations[own][0]) * own.sum() * slopes[own].var(axis=0, ddof=1)
    return pytest.approx(np.array([estimate(np.ones(rows)), np.sqrt(variance)]), rel=1e-5)


def stratified(estimate):
    return with_error(estimate, len(PW), KIND, SCHOOLS.fpc.to_numpy())


def test_every_recipe_is_tested():
    assert [title for title in RECIPES if f'reports("{title}")' not in Path(__file__).read_text("utf-8")] == []


def test_counts(reports):
    x = np.array([SCHOOLS[t.variable] == t.level for t in TARGETS.itertuples()]).T
    expected = stratified(lambda m: calibrated(PW, x, TARGETS["count"].to_numpy(), 6194, m) @ ENROLL)
    assert reports("Counts as targets")["pupils"] == expected


def test_a_wide_table_is_post_stratification(reports):
    cells, counts = (
        np.unique(KIND + SCHOOLS.awards.to_numpy(), return_inverse=True)[1],
        [1111, 3310, 467, 288, 449, 569],
    )
    expected = stratified(lambda m: np.bincount(cells, m * PW * SCORE) / np.bincount(cells, m * PW) @ counts / 6194)
    assert reports("Targets in a wide table")["score"] == expected


def test_caps(reports):
    x = SCHOOLS.api99.to_numpy()
    assert {13, 48} <= set(calibrated(PW, x, 4e6, 6194, bounds=(13, 48)))
    expected = stratified(lambda m: calibrated(PW, x, 4e6, 6194, m, (13, 48)) @ SCORE / 6194)
    assert reports("Caps on the final weight")["score"] == expected


def test_the_regression_estimator(reports):
    x = np.c_[np.ones(len(PW)), KIND == "H", KIND == "M", SCHOOLS.api99]

    def estimate(m):
        slopes = np.linalg.lstsq(x * np.sqrt(m * PW)[:, None], ENROLL * np.sqrt(m * PW), rcond=None)[0]
        return slopes @ [6194, 755, 1018, 3914069]

    assert reports("The regression estimator")["pupils"] == stratified(estimate)


def test_households(reports):
    k = np.arange(1, 31)
    members, rent = np.c_[1 + k % 2, 1 + k % 3 - k % 2], 500 + 37 * k % 400
    expected = with_error(lambda m: calibrated(np.ones(30), members, [1450, 1600], 1000, m) @ rent / 1000, 30)
    assert reports("Households with targets on persons")["rent"] == expected


def test_non_response(reports):
    answered, x = ENROLL % 4 > 0, np.c_[np.ones(len(PW)), SCHOOLS.meals]

    def estimate(m):
        b = np.zeros(2)
        for _ in range(8):
            p = expit(x @ b)
            b += np.linalg.solve((x.T * m * PW * p * (1 - p)) @ x, (m * PW * (answered - p)) @ x)
        return calibrated(answered * PW / p, np.c_[KIND == "H", KIND == "M"], [755, 1018], 6194, m) @ SCORE / 6194

    assert reports("Non-response, then raking")["score"] == stratified(estimate)


def test_domains(reports):
    domains, x = np.array([SCHOOLS.awards == level for level in ("No", "Yes")]), SCHOOLS.api99.to_numpy()

    def estimate(m):
        weights = domains * calibrated(PW, x, 3914069, 6194, m)
        return weights @ SCORE / weights.sum(1)

    table = pd.DataFrame(reports("Domain estimates as a table")["domains"])
    assert stratified(estimate) == table[["score", "se"]].to_numpy().T
    assert (
        pytest.approx(np.array(stats.t.interval(0.95, 197, table.score, table.se)))
        == table[["lower", "upper"]].to_numpy().T
    )


def test_a_balance_table(reports):
    x = PEOPLE[["age", "educ", "re74", "married"]].to_numpy(float)
    means, units = x[TREATED].mean(0), x[TREATED].std(0, ddof=1)
    weights = calibrated(1.0 * ~TREATED, x[:, :3], means[:3], 1)
    table = pd.DataFrame(reports("A balance table")["table"])
    assert table.before.to_numpy() == pytest.approx((means - x[~TREATED].mean(0)) / units)
    assert table.after.to_numpy() == pytest.approx((means - weights @ x) / units, abs=1e-7)


def balanced_mean(arm, population, m):
    return calibrated(1.0 * arm, COVARIATES, np.average(COVARIATES, 0, m * population), 1, m) @ EARNINGS


def test_the_effect_on_the_treated(reports):
    found = reports("The effect on the treated")
    error = (found["interval"][1] - found["effect"]) / stats.t.ppf(0.975, 613)
    expected = with_error(lambda m: np.average(EARNINGS, 0, m * TREATED) - balanced_mean(~TREATED, TREATED, m), 614)
    assert [found["effect"], error] == expected


def test_the_effect_on_all(reports):
    expected = with_error(lambda m: balanced_mean(TREATED, 1, m) - balanced_mean(~TREATED, 1, m), 614)
    assert list(reports("The effect on all").values()) == expected


def test_published_means(reports):
    x = np.c_[PEOPLE.age, (PEOPLE.age - 28) ** 2, PEOPLE.educ, PEOPLE.married]

    def estimate(m):
        weights = calibrated(np.ones(614), x, [28, 81, 10.5, 0.35], 1, m)
        return np.average(EARNINGS, 0, weights * TREATED) - np.average(EARNINGS, 0, weights * ~TREATED)

    assert list(reports("Matching to a trial's published means").values()) == with_error(estimate, 614)
