"""Sums of `onehot` over a long table agree with the ordinary loop."""

import numpy as np
import pytest

import maxentdsl
from maxentdsl.semantics.evaluate import onehot_sums
from maxentdsl.semantics.values import limits

SPEC = "data t\nrandom d in 1..4\nconstraint: E[d] == 3\nreport total = "


def total(expression, rows):
    random = np.random.default_rng(0)
    table = {"g": random.choice(list("abc"), rows), "k": random.integers(1, 5, rows), "x": random.normal(size=rows)}
    return maxentdsl.compile(SPEC + expression, data={"t": {**table, "id": np.arange(rows)}}).solve().reports["total"]


@pytest.mark.parametrize(
    "factor",
    [
        "E[d] * r.x",
        "P[d == r.k]",
        "E[d | d >= r.k]",
        "Var[d * r.x]",
        "prior(E[d * r.x])",
        "quantile(d * r.x, 0.5)",
        "quantile([r.x, r.k], 0.5)",
        "Normal(r.x, 1).mean",
        "logp(Poisson(r.k), 2)",
        "Softmax(y * r.x for y in 1..3).mean",
    ],
)
def test_an_expectation_is_taken_for_each_row(factor, monkeypatch):
    expression = f"sum(onehot(r.g, t.g) * {factor} for r in t)"
    plain = total(expression, 50)
    monkeypatch.setattr(onehot_sums, "LONG", 1)
    np.testing.assert_allclose(total(expression, 50), plain)


@pytest.mark.parametrize(
    "joined",
    [
        "sum(onehot(r.g, t.g) * sum(q.x for q in t where q.id == r.id) for r in t)",
        "sum(sum(r.x * (2 * onehot(r.g, t.g) - onehot(r.g, t.g)) for r in t where r.id == q.id) for q in t)",
    ],
)
def test_a_join_stays_a_join(joined, monkeypatch):
    monkeypatch.setattr(limits, "CELLS", 10**6)
    np.testing.assert_allclose(total(joined, 10_000), total("sum(onehot(r.g, t.g) * r.x for r in t)", 10_000))


@pytest.mark.parametrize(
    "expression",
    [
        "sum(onehot(r.g, t.g) * (inf if r.id == 7 else 1) for r in t)",
        "mean(onehot(r.g, t.g) / r.id for r in t)",
        "sum(onehot(r.g, t.g) / r.id for r in t where r.id > 0)",
        "[sum(onehot(r.g, t.g) / (r.id - k) for r in t) for k in [-1, 3]]",
    ],
)
def test_zero_times_infinity_is_not_zero(expression, monkeypatch):
    plain = total(expression, 50)
    monkeypatch.setattr(onehot_sums, "LONG", 1)
    np.testing.assert_allclose(total(expression, 50), plain)
    assert np.isnan(plain).any() != ("where" in expression)
