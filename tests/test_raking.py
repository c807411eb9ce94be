"""Raking at sizes that take the fast paths, against iterative proportional fitting."""

import numpy as np
import pandas as pd
import pytest

import maxentdsl
from maxentdsl.problem.blocks.tabulated.block import Tabulated

SPEC = """
data sample
data targets
random unit in sample
prior unit ~ Weights(unit.d)
constraint margin: P[unit[t.variable] == t.level] == t.share {within} for t in targets {soft}
"""


def survey(sizes, rows):
    """Codes in which every level occurs, design weights, and shares that other weights give."""
    random = np.random.default_rng(0)
    codes = {f"v{j}": random.permutation(rows) % size for j, size in enumerate(sizes)}
    tilt = np.exp(sum(random.normal(0, 0.3, code.max() + 1)[code] for code in codes.values()))
    return codes, random.uniform(1, 3, rows), {name: np.bincount(c, tilt) / tilt.sum() for name, c in codes.items()}


def fitted(codes, weights, shares):
    for _ in range(60):
        for name, code in codes.items():
            weights = weights * (shares[name] / np.maximum(np.bincount(code, weights), 1e-300))[code]
    return weights


def compiled(codes, design, shares, spelt=lambda code: code, within="", soft="", more=""):
    sample = {"d": design, **{name: spelt(code) for name, code in codes.items()}}
    targets = pd.concat(
        pd.DataFrame({"variable": name, "level": spelt(np.arange(len(share))), "share": share})
        for name, share in shares.items()
    )
    spec = SPEC.format(within=within, soft=soft) + more
    return maxentdsl.compile(spec, data={"sample": sample, "targets": targets})


def solved(*arguments, **options):
    return compiled(*arguments, **options).solve()


def texts(code):
    return pd.Series(np.array([f"level {k}" for k in range(code.max() + 1)])[code])


@pytest.mark.parametrize(
    "spelt", [texts, lambda code: texts(code).astype("category"), lambda code: code - 3, lambda code: code / 4]
)
def test_every_kind_of_column(spelt):
    data = survey((2, 5, 7, 11), 200_000 if spelt is texts else 20_000)
    np.testing.assert_allclose(solved(*data, spelt).probabilities("unit"), fitted(*data), rtol=1e-7)


@pytest.mark.parametrize("scale", [0.0, 1e-300])
def test_cells_keep_priors_of_any_size(scale):
    codes, design, shares = survey((3, 4), 20_000)
    design = design * np.where(codes["v0"] == 0, 1e-300 if scale else np.arange(20_000) % 2, 1e100)
    found = solved(codes, design, shares).probabilities("unit")
    np.testing.assert_allclose(
        found, fitted(codes, design / np.bincount(codes["v0"], design)[codes["v0"]], shares), rtol=1e-6
    )


def test_a_whole_number_that_no_row_has():
    codes, design, shares = survey((4,), 20_000)
    codes["v0"][codes["v0"] == 2] = 1
    with pytest.raises(maxentdsl.Infeasible, match="no row has this level"):
        solved(codes, design, shares)


def test_cells_of_two_variables():
    codes, design, _ = survey((3, 4), 20_000)
    spec = """
        data sample
        random unit in sample
        prior unit ~ Weights(unit.d)
        constraint cell: P[unit.v0 == a and unit.v1 == b] == 0.1 for a in 0..1 for b in 0..2
    """
    found = maxentdsl.compile(spec, data={"sample": {"d": design, **codes}}).solve().probabilities("unit")
    cell = np.where((codes["v0"] < 2) & (codes["v1"] < 3), codes["v0"] * 3 + codes["v1"], 6)
    np.testing.assert_allclose(found, design * (np.r_[[0.1] * 6, 0.4] / np.bincount(cell, design))[cell], rtol=1e-7)


WIDE = (250, 60, 5)  # more levels than have their Hessian factored


@pytest.fixture
def unfactored(monkeypatch):
    monkeypatch.setattr(Tabulated, "factor", None)


def test_many_targets_with_the_smallest_multipliers(unfactored):
    data = survey(WIDE, 6000)
    solution = solved(*data)
    np.testing.assert_allclose(solution.probabilities("unit"), fitted(*data), rtol=1e-6)
    # Only a constant can move from one margin to another, so the smallest multipliers sum to 0 in each.
    multipliers = np.split(solution.evaluate("multiplier(margin)"), np.cumsum(WIDE)[:-1])
    np.testing.assert_allclose([each.sum() for each in multipliers], 0, atol=1e-6)


def test_many_targets_with_a_share_of_zero(unfactored):
    data = _, _, shares = survey(WIDE, 6000)
    shares["v0"][:2] = 0, shares["v0"][:2].sum()
    solution = solved(*data)
    np.testing.assert_allclose(solution.probabilities("unit"), fitted(*data), rtol=1e-6)
    assert "boundary" in solution.warnings[0]


@pytest.mark.parametrize("within", ["", "within 1e-9"])
def test_many_targets_that_do_not_add_up(unfactored, within):
    codes, design, shares = survey(WIDE, 6000)
    shares["v1"][0] += 1e-5
    with pytest.raises(maxentdsl.Infeasible, match=r"add up to (at least )?1\.0000"):
        solved(codes, design, shares, texts, within)


@pytest.mark.parametrize(
    "clauses",
    [
        {"within": "within 0.1 * t.share"},
        {"soft": "soft quadratic(0.01)"},
        {"within": "within 0.1 * t.share", "soft": "soft linear(0.2)"},
        {"more": "constraint trim: 0.25 <= ratio(unit) <= 3"},
        {"more": "constraint twice: E[[unit.d, 2 * unit.d, unit.d^2]] == [2, 4, 4.3]"},
    ],
)
def test_many_targets_against_a_cone_solver(monkeypatch, clauses):
    program = compiled(*survey(WIDE, 3000), **clauses)
    expected = program.to_cvxpy().solve(solver="CLARABEL")
    monkeypatch.setattr(Tabulated, "factor", None)
    assert program.solve("newton").objective == pytest.approx(expected, abs=2e-6)


def test_many_targets_beside_nearly_collinear_features():
    """The two features differ only by what the second spec constrains in their place."""
    data = survey(WIDE, 3000)
    close = solved(*data, more="constraint c: E[[unit.d, unit.d + 1e-6 * unit.d^2]] == [2, 2 + 4.3e-6]")
    apart = solved(*data, more="constraint c: E[[unit.d, unit.d^2]] == [2, 4.3]")
    np.testing.assert_allclose(close.probabilities("unit"), apart.probabilities("unit"), rtol=1e-5)


AWARDS = """
data sample
data targets
random unit in sample
constraint margin: P[unit[t.variable] == t.level] == t.share {within} for t in targets {soft}
"""


def awards(column, shares, within="", soft=""):
    targets = {"variable": ["awards"] * len(shares), "level": list(shares), "share": list(shares.values())}
    data = {"sample": {"awards": column}, "targets": targets}
    return maxentdsl.compile(AWARDS.format(within=within, soft=soft), data=data).solve()


@pytest.mark.parametrize("loose", [{"within": "within 0.005"}, {"soft": "soft quadratic(1000)"}])
def test_a_loose_margin_warns_of_levels_on_one_side_only(loose):
    column = ["Yes"] * 200 + ["No"] * 100
    assert awards(column, {"Yes": 0.6, "No": 0.4, "Maybe": 0}, **loose).warnings == []
    assert awards([*column, "Maybe"], {"Yes": 0.6, "No": 0.3}, **loose).warnings == []
    [warning] = awards([*column, "Yse"], {"Yes": 0.6, "No": 0.4}, **loose).warnings
    assert 'margin: there is no target for "Yse"' in warning
    assert "1 of 301 rows" in warning
    [warning] = awards(column, {"Yes": 0.6, "No": 0.397, "Maybe": 0.003}, **loose).warnings
    assert warning.startswith("margin[awards, Maybe]: no row has this level")


@pytest.mark.parametrize(
    ("column", "shares", "cause"),
    [
        ([0, 1, 1], {"Yes": 0.6, "No": 0.4}, "no row has this level; the column has 0, 1"),
        (["Yes", "No"], {"Yes": 60, "No": 40}, "must be 60 (a percentage needs its % sign)"),
        (["Yes", "No"], {"Yes": 0.601, "No": 0.4}, "1.001, not 1 (if they are rounded, allow for it with `within`)"),
    ],
)
def test_a_refusal_names_the_slip(column, shares, cause):
    with pytest.raises(maxentdsl.Infeasible) as caught:
        awards(column, shares)
    assert cause in str(caught.value)


@pytest.mark.parametrize("rows", [300, 700_000])
def test_onehot_sums_over_a_table_of_any_length(rows):
    random = np.random.default_rng(0)
    area, weight = random.permutation(rows) % min(rows // 3, 1000), random.uniform(size=rows)
    spec = """
    data t
    report shares = mean([onehot(r.area, t.area), r.weight, 2] for r in t)
    report heavy = mean(r.weight * onehot(r.area, t.area) for r in t where r.weight > 0.5)
    report counts = [sum(onehot(r.area, t.area) for r in t where r.weight > cut) for cut in [0.2, 2]]
    """
    reports = maxentdsl.compile(spec, data={"t": {"area": area, "weight": weight}}).solve().reports
    np.testing.assert_allclose(reports["shares"], [*np.bincount(area) / rows, weight.mean(), 2])
    np.testing.assert_allclose(reports["heavy"], np.bincount(area, weight * (weight > 0.5)) / (weight > 0.5).sum())
    np.testing.assert_allclose(reports["counts"], [np.bincount(area, weight > cut) for cut in (0.2, 2)])


@pytest.mark.parametrize(("last", "cause"), [("c", '"c" is not among the levels'), (None, "missing")])
def test_a_long_onehot_sum_names_its_faulty_row(last, cause):
    spec = "data t\nreport counts = sum(onehot(r.kind, ['a', 'b']) for r in t)"
    with pytest.raises(maxentdsl.DataError, match=cause) as caught:
        maxentdsl.compile(spec, data={"t": {"kind": ["a", "b"] * 10_000 + [last]}}).solve().reports  # noqa: B018
    assert "20001" in str(caught.value).replace(",", "")
