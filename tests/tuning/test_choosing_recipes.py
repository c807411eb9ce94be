"""The recipes of docs/choosing.md, each beside an independent tool or a closed form."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import maxentdsl

ROOT = Path(__file__).parents[2]


def recipe(title, monkeypatch):
    monkeypatch.chdir(ROOT)
    section = (ROOT / "docs" / "choosing.md").read_text("utf-8").partition(f"### {title}")[2]
    return maxentdsl.compile(re.search(r"```med\n(.*?)```", section, re.DOTALL)[1]).solve()


def test_a_seasonal_forecast(monkeypatch):
    found, m = recipe("A seasonal", monkeypatch), np.arange(1.0, 85)[:, None]
    season = kernels.ExpSineSquared(1, 12, periodicity_bounds="fixed") * kernels.RBF(200, "fixed")
    kernel = kernels.ConstantKernel(9, "fixed") * (season + kernels.RBF(100, "fixed")) + kernels.WhiteKernel()
    y = 2 * np.sin(np.pi * m / 6) + m / 20 + np.sin(m**2) / 4
    peer = GaussianProcessRegressor(kernel, alpha=0).fit(m[:72], y[:72, 0])
    high = stats.norm(*peer.predict(m[72:], return_std=True)).ppf(0.95)
    assert [row["high"] for row in found.reports["forecast"]] == pytest.approx(high, abs=1e-3)


def test_variance_components_are_those_of_the_analysis_of_variance(monkeypatch):
    groups = pd.read_csv(ROOT / "examples" / "data" / "iris.csv").groupby("species").sepal_width
    inside = groups.var().mean()
    expected = {"between": (groups.mean().var() - inside / 50) ** 0.5, "inside": inside**0.5}
    assert recipe("Variance", monkeypatch).params == pytest.approx(expected, rel=1e-4)


def test_a_worst_case_is_a_tilt(monkeypatch):
    accel = pd.read_csv(ROOT / "examples" / "data" / "mcycle.csv").accel.to_numpy()
    tilt = optimize.brentq(lambda t: np.log(133) - stats.entropy(special.softmax(-t * accel)) - 0.05, 0, 1)
    assert recipe("A worst", monkeypatch).reports["worst"] == pytest.approx(special.softmax(-tilt * accel) @ accel)
