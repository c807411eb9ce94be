"""Seeded properties of reweighting: what is recovered, what changes nothing, and what is never `optimal`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import maxentdsl

SPEC = """
    data d
    param target = 0
    random u in d
    prior u ~ Weights(u.q)
    feature x = [u[c] for c in labels(d) where c != "q"]
    constraint fit: E[x] == target
"""

pytestmark = pytest.mark.parametrize("seed", range(8))


def tilted(seed):
    """Features of mixed kinds and scales, prior weights, multipliers, and the distribution that these give."""
    random = np.random.default_rng(seed)
    rows, width = random.integers(30, 400), random.integers(1, 7)
    draws = [random.normal(size=rows), random.lognormal(size=rows), random.random(rows) < 0.3]
    x = np.array([random.permutation(draws[k % 3]) * 10.0 ** random.integers(-4, 5) for k in range(width)]).T
    prior, multipliers = random.lognormal(sigma=2, size=rows), random.normal(size=width) / (2 * x.std(0))
    return x, prior, multipliers, special.softmax(np.log(prior) + x @ multipliers)


def solve(x, prior, target, more="", solver="auto"):
    table = {f"x{k}": column for k, column in enumerate(x.T)} | {"q": prior}
    return maxentdsl.compile(f"{SPEC}    {more}", data={"d": table}, params={"target": target}).solve(solver)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_targets_give_back_their_distribution(seed, solver):
    x, prior, multipliers, p = tilted(seed)
    solution = solve(x, prior, p @ x, solver=solver)
    assert np.abs(solution.probabilities("u") - p).sum() < 1e-7
    assert_allclose(solution.evaluate("multiplier(fit)") * x.std(0), multipliers * x.std(0), atol=1e-5)
    assert solution.objective == pytest.approx(special.rel_entr(p, prior / prior.sum()).sum(), abs=1e-7)


def test_shuffling_rows_and_rescaling_change_nothing(seed):
    x, prior, _, p = tilted(seed)
    random = np.random.default_rng(seed)
    order, scale = random.permutation(len(p)), 10.0 ** random.integers(-8, 9, x.shape[1])
    moved = (x + 100 * x.std(0)) * scale
    solution = solve(moved[order], prior[order] * 1e-200, p @ moved)
    assert np.abs(solution.probabilities("u") - p[order]).sum() < 1e-7


def test_a_repeated_constraint_shares_its_multiplier(seed):
    x, prior, multipliers, p = tilted(seed)
    solution = solve(x, prior, p @ x, "constraint again: E[x] == target")
    assert np.abs(solution.probabilities("u") - p).sum() < 1e-7
    assert_allclose(solution.evaluate("multiplier(again)") * x.std(0), multipliers * x.std(0) / 2, atol=1e-5)


@pytest.mark.parametrize("solver", ["auto", "clarabel", "scs"])
@pytest.mark.parametrize("beyond", [1e-1, 1e-5])
def test_a_target_outside_the_hull_is_infeasible(seed, beyond, solver):
    x, prior, multipliers, p = tilted(seed)
    corner = x[np.argmax(x @ multipliers)]
    with pytest.raises(maxentdsl.Infeasible) as caught:
        solve(x, prior, corner + beyond * (corner - p @ x), solver=solver)
    assert caught.value.conflict == ["fit"]


def test_ratio_bounds_clip_the_tilt(seed):
    x, prior, multipliers, _ = tilted(seed)
    prior, scores = prior / prior.sum(), (x - x.mean(0)) @ multipliers
    ratios = np.clip(np.exp(scores), *np.exp(np.quantile(scores, [0.05, 0.95])))
    ratios /= prior @ ratios
    bounds = f"constraint: {ratios.min():.17g} <= ratio(u) <= {ratios.max():.17g}"
    solution = solve(x, prior, prior * ratios @ x, bounds)
    assert np.abs(solution.probabilities("u") - prior * ratios).sum() < 1e-6
