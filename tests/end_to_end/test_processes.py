"""Gaussian processes whose kernels or noise are beyond 16 digits, against 60-digit arithmetic."""

import mpmath
import numpy as np
import pytest

import maxentdsl
from maxentdsl.problem import kernel_factors
from maxentdsl.problem.blocks import process

mp = mpmath.mp.clone()
mp.dps = 60

REGRESSION = """
data t
data new
prior f ~ GP({kernel})
observe r.y ~ Normal(f(r.x), {noise}) for r in t
report means = [E[f(r.x)] for r in new]
report spreads = [sqrt(Var[f(r.x)]) for r in new]
"""


def rbf(length):
    return f"rbf({length})", lambda a, b: mp.exp(-(((a - b) / length) ** 2) / 2)


def matern32(length):
    def value(a, b):
        distance = mp.sqrt(3) * abs(a - b) / length
        return (1 + distance) * mp.exp(-distance)

    return f"matern32({length})", value


def poly(degree):
    return f"poly({degree})", lambda a, b: (1 + a * b) ** degree


def plus(left, right, factor=1.0):
    return f"{factor} * {left[0]} + {right[0]}", lambda a, b: factor * left[1](a, b) + right[1](a, b)


def times(left, right):
    return f"({left[0]}) * ({right[0]})", lambda a, b: left[1](a, b) * right[1](a, b)


def exact(kernel, x, y, noise, new):
    x, new = ([mp.mpf(float(value)) for value in each] for each in (x, new))
    inverse = (mp.matrix([[kernel(a, b) for a in x] for b in x]) + mp.eye(len(x)) * mp.mpf(noise) ** 2) ** -1
    cross = mp.matrix([[kernel(a, b) for a in x] for b in new])
    explained = cross * inverse * cross.T
    spreads = [mp.sqrt(kernel(a, a) - explained[i, i]) for i, a in enumerate(new)]
    return np.array(list(cross * (inverse * mp.matrix(y.tolist()))), float), np.array(spreads, float)


def check(kernel, x, y, noise, new, solver="auto"):
    text = REGRESSION.format(kernel=kernel[0], noise=noise)
    solution = maxentdsl.compile(text, data={"t": {"x": x, "y": y}, "new": {"x": np.array(new)}}).solve(solver=solver)
    means, spreads = exact(kernel[1], x, y, noise, new)
    assert solution.reports["means"] == pytest.approx(means, rel=1e-5, abs=1e-5)
    assert solution.reports["spreads"] == pytest.approx(spreads, rel=1e-5)
    return solution


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_a_large_polynomial_does_not_hide_a_small_kernel(solver):
    years = np.arange(1990.0, 2021)
    y = 5 + 0.1 * (years - 1990) + 2 * np.sin(years / 2)
    check(plus(poly(2), rbf(3)), years, y, 0.1, [1995.5, 2010.25, 2021], solver)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_nearly_noiseless_data_and_their_saved_solution(solver, tmp_path):
    x = np.arange(25) / 24
    solution = check(rbf(0.5), x, np.sin(6 * x) + 0.3 * abs(x - 0.4), 1e-6, [0.31, 0.5, 1.05], solver)
    solution.save(tmp_path / "gp.medz")
    question = "[E[f(1.2)], Var[f(1.2)], Var[f(0.5)] * 1e12]"
    assert maxentdsl.load_solution(tmp_path / "gp.medz").evaluate(question) == pytest.approx(
        solution.evaluate(question)
    )


@pytest.mark.parametrize("seed", range(24))
def test_random_sums_of_kernels(seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    def smooth():
        return pick(rbf, rbf, matern32)(pick(1, 3, 10))

    origin, noise = pick((2000, 1), (2000, 0.01), (0, 0.1), (0, 1e-4))
    large = pick(poly(1), poly(2), smooth(), times(poly(1), smooth()))
    shares, width = np.sort(rng.uniform(size=14)), pick(3, 30)
    y = np.sin(5 * shares) + noise * rng.normal(size=14)
    new = origin + width * np.array([shares[2], 0.31, 1.05, 1.5])
    check(plus(large, smooth(), pick(1e-3, 1.0, 1e4)), origin + width * shares, y, noise, new)


def test_data_that_need_no_fitting_still_shrink_the_variance():
    check(rbf(0.5), np.arange(20) / 19, np.zeros(20), 1e-7, [0.5, 1.5])


def test_what_a_factor_leaves_out_counts_in_the_certificate(monkeypatch):
    monkeypatch.setattr(kernel_factors, "KERNEL_CUT", 1e-3)
    monkeypatch.setattr(process, "MAX_PRECISE_WORK", 0)
    x = np.arange(25) / 24
    with pytest.raises(maxentdsl.Inaccurate, match="duality gap"):
        check(rbf(0.5), x, np.sin(6 * x), 0.01, [0.5])


TUBE = """
data t
prior f ~ GP(rbf(5))
constraint tube: E[f(r.x)] == r.y within 0.1 for r in t
"""


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_distinct_inputs_never_conflict_under_an_rbf_kernel(solver):
    rows = {"x": np.arange(14) / 10, "y": np.arange(14) % 2}
    with pytest.raises(maxentdsl.Inaccurate):
        maxentdsl.compile(TUBE, data={"t": rows}).solve(solver=solver)


def test_a_repeated_input_conflicts_among_close_ones():
    rows = {"x": np.r_[np.arange(14) / 10, 0.5], "y": np.r_[np.arange(14) % 2, 0]}
    with pytest.raises(maxentdsl.Infeasible, match=r"row 6\].*row 15\]"):
        maxentdsl.compile(TUBE, data={"t": rows}).solve()


def test_a_polynomial_kernel_can_be_too_stiff():
    rows = {"x": np.arange(5.0), "y": np.arange(5) % 2}
    with pytest.raises(maxentdsl.Infeasible):
        maxentdsl.compile(TUBE.replace("rbf(5)", "poly(2)"), data={"t": rows}).solve()
