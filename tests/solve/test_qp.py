from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import block_diag
from sklearn.svm import SVC
from solve.solver_cases import between, classes, mixed_bounds, reference_objective, svm, term

from maxentdsl.problem.blocks.protocol import NormalMean
from maxentdsl.problem.costs.penalties import Linear, Quadratic
from maxentdsl.problem.costs.protocol import Reward
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.problem.operators.design import Design
from maxentdsl.problem.operators.stacked import Dense, Factored, Piece
from maxentdsl.problem.terms import Origin, Problem, Term
from maxentdsl.solve.newton.method import newton
from maxentdsl.solve.outcome import Divergent, Refuted


def solved(problem):
    outcome = newton(problem, Settings())
    means = np.concatenate([outcome.point.means[block] for block in problem.blocks])
    return outcome.certificate.objective, means, outcome.point.multipliers[problem.terms[0]]


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("seed", range(20))
def test_every_kind_of_bound_and_softening_matches_cvxpy(seed):
    problem = mixed_bounds(seed)
    assert solved(problem)[0] == pytest.approx(reference_objective(problem), rel=1e-6, abs=1e-6)


@pytest.mark.parametrize(("rows", "noise", "price"), [(80, 1, 1.0), (1500, 1, 0.1), (80, 0, None), (1500, 0, None)])
def test_svm_matches_scikit_learn_with_exact_multipliers(rows, noise, price):
    x, y = classes(0, rows, 3, noise)
    x += y[:, None] * [0.2, 0, 0] * (price is None)
    _, means, multipliers = solved(svm(x, y, price and Linear(np.full(rows, price))))
    reference = SVC(kernel="linear", C=price or 1e6, tol=1e-8).fit(x, y)
    assert means == pytest.approx(np.append(reference.coef_, reference.intercept_), rel=1e-3, abs=1e-4)
    assert list(np.flatnonzero(multipliers)) == sorted(reference.support_)


def test_an_svm_whose_whole_majority_is_on_the_margin():
    x, y = np.random.default_rng(0).normal(size=(300, 2)), np.where(np.arange(300) < 30, 1.0, -1.0)
    objective, means, _ = solved(svm(x, y, Linear(np.ones(300))))
    assert (objective, *means) == pytest.approx((2 * 30, 0, 0, -1), abs=1e-10)


@pytest.mark.parametrize("scale", [1e6, 1e9, 1e12])
def test_a_huge_feature_acts_as_one_with_a_flat_prior(scale):
    x, y = classes(0, 200, 4)
    hinge = Linear(np.ones(200))
    w, free = NormalMean("w", 3), NormalMean("free", 2, flat=True)
    rows = {w: y[:, None] * x[:, 1:], free: y[:, None] * np.c_[x[:, 0], np.ones(200)]}
    limit = reference_objective(Problem((w, free), (term(rows, between(1, np.inf, 200, penalty=hinge)),)))
    assert solved(svm(x * [scale, 1, 1, 1], y, hinge))[0] == pytest.approx(limit, rel=1e-7)


def test_a_shift_common_to_all_biases_stays_zero():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(60, 2)), random.integers(3, size=60)
    row, rival = np.repeat(np.arange(60), 3), np.tile(np.arange(3), 60)
    signs = np.eye(3)[y[row]] - np.eye(3)[rival]
    w, b = NormalMean("w", 6), NormalMean("b", 3, flat=True)
    bounds = between(rival != y[row], np.inf, 180, penalty=Linear(np.ones(60)), groups=row)
    problem = Problem((w, b), (term({w: (signs[:, :, None] * x[row, None]).reshape(180, 6), b: signs}, bounds),))
    objective, means, _ = solved(problem)
    assert objective == pytest.approx(reference_objective(problem))
    assert means[6:].sum() == pytest.approx(0, abs=1e-9)


def test_a_bias_that_no_row_pins_is_the_middle_of_its_interval():
    # Both multipliers are at the price, so w = 0.01 * (3 - 1), and both hinges stay active for -1.02 <= b <= 0.94.
    _, means, _ = solved(svm(np.array([[1.0], [3.0]]), np.array([-1.0, 1.0]), Linear(np.full(2, 0.01))))
    assert means == pytest.approx([0.02, -0.04])


@pytest.mark.parametrize(("lower", "upper", "expected"), [(1, 3, 2), (-1, 5, 2), (1, np.inf, 1), (-1, np.inf, 0)])
def test_a_flat_unknown_between_bounds(lower, upper, expected):
    b = NormalMean("b", 1, flat=True)
    assert solved(Problem((b,), (term({b: 1}, between(lower, upper)),)))[1] == pytest.approx([expected])


@pytest.mark.parametrize("upper", [[1, 2], np.inf])
def test_redundant_rows_get_the_smallest_multipliers(upper):
    w = NormalMean("w", 1)
    _, means, multipliers = solved(Problem((w,), (term({w: [[1], [2]]}, between([1, 2], upper)),)))
    assert means == pytest.approx([1])
    assert multipliers == pytest.approx([0.2, 0.4])


@pytest.mark.parametrize("rows", [20, 300])
def test_quadratic_equalities_are_ridge_regression(rows):
    random = np.random.default_rng(0)
    x, y, w = random.normal(size=(rows, 5)), random.normal(size=rows), NormalMean("w", 5)
    means = solved(Problem((w,), (term({w: x}, between(y, y, penalty=Quadratic(np.full(rows, 0.5)))),)))[1]
    assert means == pytest.approx(np.linalg.solve(x.T @ x + 0.25 * np.eye(5), x.T @ y))


def test_inseparable_classes_give_a_ray_that_proves_it():
    x, y = classes(0, 60, 2)
    problem = svm(x, y, None)
    outcome = newton(problem, Settings())
    assert isinstance(outcome, Refuted)
    ray = outcome.ray[problem.terms[0]]
    assert ray.min() >= 0
    assert ray.max() == 1
    assert (ray * y) @ np.c_[x, np.ones(60)] == pytest.approx(0, abs=1e-9)


def test_a_matrix_that_cannot_be_semidefinite_is_refuted():
    w = NormalMean("w", 1)
    problem = Problem((w,), (term({w: [[1], [0], [0], [-1]]}, between(0, np.inf, 4, side=2), [0, 1, 1, 0]),))
    assert isinstance(newton(problem, Settings()), Refuted)


def test_a_reward_is_unbounded_unless_the_price_exceeds_it():
    b = NormalMean("b", 1, flat=True)
    cheap = term({b: 1}, between(-np.inf, 2, penalty=Linear(np.array([0.5]))))
    outcome = newton(Problem((b,), (cheap, term({b: 1}, Reward()))), Settings())
    assert isinstance(outcome, Divergent)
    assert "reward" in outcome.cause
    dear = replace(cheap, cost=between(-np.inf, 2, penalty=Linear(np.array([1.5]))))
    assert solved(Problem((b,), (dear, term({b: 1}, Reward()))))[:2] == pytest.approx((-2, 2))


def test_the_factored_matrix_agrees_with_the_dense_one():
    random = np.random.default_rng(0)
    bases = [random.normal(size=(5, 3)), sparse.csr_array(random.normal(size=(5, 2))), None]
    designs = [Design(sparse.random_array((8, 5), density=0.4, rng=random, format="csr"), basis) for basis in bases]
    columns = [slice(0, 3), slice(3, 5), slice(5, 10)]
    factored = Factored((8, 10), [Piece(slice(0, 8), *pair) for pair in zip(columns, designs, strict=True)])
    matrix = np.hstack([each.mix.toarray() @ (np.eye(5) if each.basis is None else each.basis) for each in designs])
    low_rank, weights = random.normal(size=(2, 8)) / 9, random.uniform(1, 2, 8)
    for each in (factored, Dense(matrix)):
        assert each.array(np.array([6, 1])) == pytest.approx(matrix[[6, 1]])
        assert each.rmatvec(weights) == pytest.approx(weights @ matrix)
        gram = each.gram(Curvature(weights, sparse.csr_array(low_rank)))
        assert gram == pytest.approx(matrix.T @ (np.diag(weights) - low_rank.T @ low_rank) @ matrix)


def test_a_row_with_no_unknown_is_just_checked():
    def outcome(value):
        return newton(Problem((), (Term(Origin("c"), {}, np.array([value]), between(0, 1)),)), Settings())

    assert outcome(0.5).certificate.error == 0
    assert isinstance(outcome(1.5), Refuted)


@pytest.mark.parametrize("mixed", [False, True])
def test_the_gram_matrix_under_a_block_for_each_observation(mixed):
    """Each observation takes one row of each basis, or else several."""
    random, count, width = np.random.default_rng(0), 7, 3
    designs = [Design(sparse.csr_array(random.normal(size=(count * width, 2))))]
    for basis in random.normal(size=(2, 5, 4)):
        rows = random.integers(5, size=count * width) if mixed else np.repeat(random.integers(5, size=count), width)
        values = random.normal(size=count * width) * (np.arange(count * width) >= 4)
        designs.append(Design(sparse.csr_array(np.eye(5)[rows] * values[:, None]), basis))
    columns = [slice(9, 11), slice(0, 4), slice(4, 8)]
    factored = Factored(
        (count * width, 11), [Piece(slice(0, 21), *pair) for pair in zip(columns, designs, strict=True)]
    )
    roots = random.normal(size=(count, width, width))
    matrix, weights = factored.array(), roots @ roots.mT
    for each in (factored, Dense(matrix)):
        assert each.gram(Curvature(weights)) == pytest.approx(matrix.T @ block_diag(*weights) @ matrix)
