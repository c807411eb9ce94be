import cvxpy as cp
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from scipy.special import logsumexp, softmax

from maxentdsl.problem.blocks.conic import Usage
from maxentdsl.problem.blocks.tabulated import covariance
from maxentdsl.problem.blocks.tabulated.block import Tabulated
from maxentdsl.problem.blocks.tabulated.fitted import log_ratio
from maxentdsl.problem.blocks.tabulated.outcomes import LocalShards, Outcomes, RatioBound
from maxentdsl.problem.operators.features import Features
from maxentdsl.solve.presolve.cells import collapse


def block_of(dense, log_prior=None, sparse=None, bounds=(), normalise=True):
    dense = np.asarray(dense, float)
    log_prior = np.zeros(dense.shape[1]) if log_prior is None else log_prior
    return Tabulated("x", LocalShards([Outcomes(log_prior, Features(dense, sparse), bounds)]), normalise)


def dummies(codes, levels):
    return scipy.sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))), shape=(levels, len(codes)))


def trim(lower, upper):
    return (RatioBound("trim", np.asarray(lower, float), np.asarray(upper, float)),)


def mixed(bounds=(), normalise=True):
    random = np.random.default_rng(1)
    log_prior = random.normal(size=60)
    log_prior[:5] = -np.inf
    dense, sparse = random.normal(size=(2, 60)), dummies(random.integers(3, size=60), 3)
    return block_of(dense, log_prior, sparse, bounds, normalise), np.vstack([dense, sparse.toarray()]), log_prior


THETA = np.array([0.7, -0.4, 0.3, 0.0, -0.5])
BOUNDS = [(), trim(0.5, 1.8), trim(np.linspace(-0.2, 0.9, 60), np.inf), trim(0, np.linspace(0, 4, 60))]


def test_tilt_and_factor_match_their_formulas():
    block, features, log_prior = mixed()
    p = softmax(log_prior + THETA @ features)
    assert block.tilt(THETA).value == pytest.approx(logsumexp(log_prior + THETA @ features) - logsumexp(log_prior))
    assert block.tilt(THETA).mean == pytest.approx(features @ p)
    factor = block.factor(THETA)
    assert len(factor) == 4
    assert factor.T @ factor == pytest.approx(np.cov(features, aweights=p, bias=True), abs=1e-14)


@pytest.mark.parametrize("bounds", BOUNDS)
def test_derivatives_match_differences(bounds):
    block = mixed(bounds)[0]
    pairs = [(block.tilt(THETA + step), block.tilt(THETA - step)) for step in 1e-5 * np.eye(5)]
    factor = block.factor(THETA)
    assert block.tilt(THETA).mean == pytest.approx([(a.value - b.value) / 2e-5 for a, b in pairs], abs=1e-8)
    assert factor.T @ factor == pytest.approx(np.array([(a.mean - b.mean) / 2e-5 for a, b in pairs]), abs=1e-6)


@pytest.mark.parametrize("normalise", [True, False])
@pytest.mark.parametrize("bounds", BOUNDS)
def test_conic_form_has_the_log_partition_function_as_its_conjugate(bounds, normalise):
    block = mixed(bounds, normalise)[0]
    form = block.conic(Usage())
    value = cp.Problem(cp.Maximize(THETA @ form.mean - form.cost), form.constraints).solve(solver="CLARABEL")
    assert value == pytest.approx(block.tilt(THETA).value, abs=1e-6)


@pytest.mark.parametrize("bounds", BOUNDS)
def test_support_is_the_linear_programs_optimum(bounds):
    block, features, log_prior = mixed(bounds)
    q = softmax(log_prior)
    lower, upper = block.shards.shards[0].limits
    limits = np.column_stack([q * lower, q * np.minimum(upper, 1e9)])
    best = scipy.optimize.linprog(-THETA @ features, A_eq=np.ones((1, 60)), b_eq=[1], bounds=limits)
    assert block.support(THETA) == pytest.approx(-best.fun, abs=1e-9)


@pytest.mark.parametrize("bounds", BOUNDS)
def test_shards_and_cells_change_nothing(bounds):
    block = mixed(bounds)[0]
    whole = block.shards.shards[0]
    parts = [np.arange(0), np.arange(5), np.arange(5, 31), np.arange(31, 60)]
    split = Tabulated("x", LocalShards([whole.take(part) for part in parts]))
    cells = collapse(Tabulated("x", LocalShards([whole.take(np.tile(np.arange(60), 400))])))
    assert cells.outcomes == 60
    for other in (split, cells):
        assert other.tilt(THETA).value == pytest.approx(block.tilt(THETA).value, abs=1e-12)
        assert other.tilt(THETA).mean == pytest.approx(block.tilt(THETA).mean, abs=1e-12)
        assert other.support(THETA) == pytest.approx(block.support(THETA), abs=1e-12)
        ours, theirs = other.factor(THETA), block.factor(THETA)
        assert ours.T @ ours == pytest.approx(theirs.T @ theirs, abs=1e-12)


def test_distinct_rows_are_not_collapsed():
    block = block_of(np.random.default_rng(0).normal(size=(2, 20_000)))
    assert collapse(block) is block


@pytest.mark.parametrize("scale", [1, 1e3])
@pytest.mark.parametrize("bounds", BOUNDS)
def test_log_ratio_rebuilds_the_distribution(bounds, scale):
    block, features, log_prior = mixed(bounds)
    outcomes, theta = block.shards.shards[0], scale * THETA
    p = np.exp(log_prior + log_ratio(theta, block.state(theta), outcomes))
    assert p.sum() == pytest.approx(1, abs=1e-11)
    assert features @ p == pytest.approx(block.tilt(theta).mean, abs=1e-11)
    assert np.all(p >= softmax(log_prior) * outcomes.limits[0] - 1e-15)
    assert np.all(p <= softmax(log_prior) * np.minimum(outcomes.limits[1], 1e9) + 1e-15)


def test_impossible_bounds_say_why():
    assert "floor that averages 5 " in mixed(trim(5, 60))[0].bounds_fault()
    assert "cap that averages 0.5 " in mixed(trim(0, 0.5))[0].bounds_fault()
    assert "floor is above its cap" in mixed(trim(1, 0.9))[0].bounds_fault()
    assert mixed(trim(1, 1))[0].bounds_fault() is None
    assert mixed(trim(5, 60))[0].without(["trim"]).bounds_fault() is None


def test_a_face_gives_exact_zeros_also_to_new_outcomes():
    block = block_of([np.arange(1, 7)])
    assert block.face(np.array([2.0]), np.array([1.0])) is None
    theta = np.array([20.0])
    face = block.face(theta, np.array([1.0]))
    assert face.tilt(theta).mean == [6]
    assert face.tilt(theta).value == pytest.approx(120 - np.log(6))
    assert len(face.factor(theta)) == 0
    new = Outcomes(np.zeros(2), Features(np.array([[4.5, 6.0]])))
    assert np.exp(log_ratio(theta, face.state(theta), new)).tolist() == [0, pytest.approx(1)]


def hard_features():
    random = np.random.default_rng(2)
    x, dollars = random.uniform(size=3000), random.lognormal(11, 1, 3000)
    yield [x**k for k in range(1, 11)], None, 10
    yield [x**k for k in range(1, 15)], None, 14
    yield [dollars, dollars**2, dollars**3, 1e-9 * x], None, 4
    yield [1.7e9 + 100 * x, 3 * (1.7e9 + 100 * x), dollars], None, 2
    yield [np.r_[4e9, x[1:]], np.r_[4e9, dollars[1:]], np.full(3000, 0.1), 0 * x], None, 2
    yield [1e25 * x, 1e-25 * dollars, x**2], None, 3
    yield [x, dollars, x + dollars], np.linspace(-690, 0, 3000), 2


@pytest.mark.parametrize("single_from", [0, np.inf])
@pytest.mark.parametrize(("features", "log_prior", "rank"), list(hard_features()))
def test_factor_whitens_badly_conditioned_features(features, log_prior, rank, single_from, monkeypatch):
    monkeypatch.setattr(covariance, "SINGLE_FROM", single_from)
    features = np.array(features)
    factor = block_of(features, log_prior).factor(np.zeros(len(features)))
    assert len(factor) == rank
    p = softmax(np.zeros(3000) if log_prior is None else log_prior)
    centred = (features - (features @ p)[:, None]) * np.sqrt(p)
    scale = np.linalg.norm(centred, axis=1) + 1e-9 * np.abs(features @ p) + 1e-300
    expected = np.linalg.svd(centred / scale[:, None], compute_uv=False)[:rank]
    assert np.linalg.svd(factor / scale, compute_uv=False) == pytest.approx(expected, rel=1e-3, abs=0)


@pytest.mark.parametrize("margins", [3, 20])
def test_full_sets_of_dummies_lose_exactly_their_rank(margins):
    random = np.random.default_rng(3)
    sparse = scipy.sparse.vstack([dummies(random.integers(7, size=20_000), 7) for _ in range(margins)]).tocsr()
    factor = block_of(np.zeros((0, 20_000)), sparse=sparse).factor(np.zeros(7 * margins))
    assert len(factor) == 6 * margins
    assert np.abs(factor.reshape(-1, margins, 7).sum(axis=2)).max() < 1e-11


def test_chunked_passes_and_subsamples_of_a_big_block(monkeypatch):
    monkeypatch.setattr("maxentdsl.threads.CHUNK", 1 << 12)
    features = np.random.default_rng(4).normal(size=(100_000, 3)).T
    log_prior = np.where(np.arange(100_000) < 40_000, -np.inf, 0.0)
    block, theta = block_of(features, log_prior), np.array([0.3, -0.2, 0.1])
    assert block.tilt(theta).mean == pytest.approx(features @ softmax(log_prior + theta @ features), abs=1e-13)
    factor, p = block.factor(theta), softmax(log_prior + theta @ features)
    assert factor.T @ factor == pytest.approx(np.cov(features, aweights=p, bias=True), abs=1e-12)
    assert block.subsample().outcomes == 10_000
    assert block.subsample().tilt(theta).mean == pytest.approx(theta, abs=0.06)
