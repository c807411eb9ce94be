"""Raking at sizes that take the fast paths, against iterative proportional fitting."""

import numpy as np
import pandas as pd
import pytest

import maxentdsl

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


def solved(codes, design, shares, spelt=lambda code: code, within="", soft="", more=""):
    sample = {"d": design, **{name: spelt(code) for name, code in codes.items()}}
    targets = pd.concat(
        pd.DataFrame({"variable": name, "level": spelt(np.arange(len(share))), "share": share})
        for name, share in shares.items()
    )
    spec = SPEC.format(within=within, soft=soft) + more
    return maxentdsl.compile(spec, data={"sample": sample, "targets": targets}).solve()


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
