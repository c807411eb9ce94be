"""Continuous problems against their closed forms."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse
from scipy import integrate, optimize, special, stats

from maxentdsl.errors import MaxentError, SpecError
from maxentdsl.problem.blocks.conic import Usage
from maxentdsl.problem.blocks.continuum import Continuum, Finite, Line, fitted_log_density, fitted_nodes, prior_fit
from maxentdsl.problem.blocks.tabulated.outcomes import Outcomes, RatioBound
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.operators.design import Design
from maxentdsl.problem.operators.features import Features
from maxentdsl.problem.terms import Origin, Problem, Term
from maxentdsl.solve.newton.method import newton
from maxentdsl.solve.outcome import Divergent, Refuted, Solved
from maxentdsl.solve.outer.finer_grids import on_grids, refine

REALS, POSITIVE, UNIT = Line(-np.inf, np.inf), Line(0, np.inf), Line(0, 1)
COUNTS = Line(0, np.inf, integer=True)
GAUSSIAN = 0.5 * np.log(2 * np.pi * np.e)


def stacked(function):
    return lambda points: np.array(function(*points), dtype=float).reshape(-1, points.shape[1])


def nothing(*_):
    return []


def continuum(domain, features, switches=nothing, prior=None, bounds=(), anchor=None):
    domain = domain if isinstance(domain, tuple) else (domain,)

    def evaluate(points):
        logs = prior(*points) if prior else np.zeros(points.shape[1])
        return Outcomes(logs, Features(stacked(features)(points)), bounds)

    size = len(features(*np.full((len(domain), 1), 0.5)))
    return Continuum("x", domain, size, evaluate, stacked(switches), prior is not None, (anchor,) * len(domain))


def problem_of(block, targets, upper=None):
    targets = np.array(targets, dtype=float)
    cost = Bounds(targets, targets if upper is None else np.array(upper, dtype=float))
    term = Term(
        Origin("known"), {block: Design(scipy.sparse.eye_array(block.size).tocsr())}, 0 * np.ones(block.size), cost
    )
    return Problem((block,), (term,) if block.size else ())


def solve(domain, features, targets, upper=None, **options):
    block = continuum(domain, features, **options)
    problem = problem_of(block, targets, upper)
    return block, refine(problem, lambda each, start: newton(each, Settings(), start), Settings())


def fit(*args, **options):
    block, outcome = solve(*args, **options)
    assert isinstance(outcome, Solved), outcome
    theta = outcome.point.thetas[block]
    return (block, theta, outcome.restricted[block].state(theta)), outcome.divergences[block]


def expect(fitted, integrand, switches=nothing):
    points, log_weights, log_density = fitted_nodes(*fitted, stacked(lambda *x: [integrand(*x)]), stacked(switches))
    return np.exp(log_weights + log_density) @ integrand(*points)


def powers(count):
    return lambda x: [x**k for k in range(1, count + 1)]


def normal(x):
    return -(x**2) / 2


def geometric_entropy(mean):
    return np.log1p(mean) + mean * np.log1p(1 / mean)


def beta_case(a, b):
    targets = special.digamma([a, b]) - special.digamma(a + b)
    return UNIT, lambda x: [np.log(x), np.log1p(-x)], targets, stats.beta(a, b).entropy()


def student_case(df):
    target = special.digamma((df + 1) / 2) - special.digamma(df / 2)
    return REALS, lambda x: [np.log1p(x**2)], [target], stats.t(df, scale=df**-0.5).entropy()


ENTROPIES = {
    "uniform": (Line(2, 7), nothing, [], np.log(5)),
    **{f"exponential {m}": (POSITIVE, powers(1), [m], 1 + np.log(m)) for m in (1e-12, 1e-6, 1, 2500, 1e15)},
    **{f"geometric {m}": (COUNTS, powers(1), [m], geometric_entropy(m)) for m in (0.01, 3, 1e3, 1e6, 1e12)},
    "shifted exponential": (Line(-np.inf, -1e4), powers(1), [-1e4 - 2], 1 + np.log(2)),
    "wide interval": (Line(0, 1e9), powers(1), [1], 1),
    **{f"normal {sd}": (REALS, powers(2), [sd, 2 * sd**2], GAUSSIAN + np.log(sd)) for sd in (1e-8, 1, 1e7)},
    "far normal": (REALS, lambda x: [x, (x - 1e6) ** 2], [1e6, 1], GAUSSIAN),
    "far normal by raw moments": (REALS, powers(2), [1000, 1e6 + 1], GAUSSIAN),
    "narrow normal": (REALS, powers(2), [0.3, 0.09 + 1e-6], GAUSSIAN + np.log(1e-3)),
    "normal by four moments": (REALS, powers(4), [0, 1, 0, 3], GAUSSIAN),
    "normal by three moments": (REALS, powers(3), [0, 1, 0], GAUSSIAN),
    "shifted normal by four moments": (
        REALS,
        powers(4),
        [stats.norm(20, 3).moment(k) for k in (1, 2, 3, 4)],
        GAUSSIAN + np.log(3),
    ),
    "exponential by two moments": (POSITIVE, powers(2), [1, 2], 1),
    **{
        f"gamma {a}": (POSITIVE, lambda x: [x, np.log(x)], [a, special.digamma(a)], stats.gamma(a).entropy())
        for a in (0.1, 0.3, 3, 500)
    },
    "lognormal": (POSITIVE, lambda x: [np.log(x), np.log(x) ** 2], [2, 13], GAUSSIAN + np.log(3) + 2),
    "inverse gamma": (POSITIVE, lambda x: [1 / x, np.log(x)], [2, -special.digamma(2)], stats.invgamma(2).entropy()),
    "pareto": (Line(1, np.inf), lambda x: [np.log(x)], [2], stats.pareto(0.5).entropy()),
    "gumbel": (REALS, lambda x: [x, np.exp(-x)], [np.euler_gamma, 1], 1 + np.euler_gamma),
    "zipf": (
        Line(1, np.inf, True),
        lambda n: [np.log(n)],
        [0.5699609930945328],
        2 * 0.5699609930945328 + np.log(np.pi**2 / 6),
    ),
    "beta": beta_case(0.4, 2),
    "cauchy": student_case(1),
    "student": student_case(0.5),
    "two normals": (
        (REALS, REALS),
        lambda x, y: [x, y, x * x, y * y, x * y],
        [1, 0, 2, 4, 1.9],
        2 * GAUSSIAN + np.log(0.39) / 2,
    ),
    "count and wait": ((COUNTS, POSITIVE), lambda n, x: [n, x], [3, 50], geometric_entropy(3) + 1 + np.log(50)),
}


@pytest.mark.parametrize("name", ENTROPIES)
def test_classical_laws_have_their_entropies(name):
    domain, features, targets, entropy = ENTROPIES[name]
    fitted, divergence = fit(domain, features, targets)
    assert -divergence == pytest.approx(entropy, abs=2e-8)
    assert expect(fitted, lambda *x: 1 + 0 * x[0]) == pytest.approx(1, abs=2e-8)


def test_the_lectures_quartic():
    moments = [0.19944445331427, 0.40015873952634, 0.23917738704676, 0.37938859450223]
    assert fit(REALS, powers(4), moments)[0][1] == pytest.approx([-0.16, -0.21, 1, -1], abs=1e-8)


def test_ten_moments_give_back_their_density():
    def shape(x):
        return np.exp(special.eval_chebyt(10, 2 * x - 1) / 2 + special.eval_chebyt(3, 2 * x - 1))

    sums = np.array([integrate.fixed_quad(lambda x, k=k: x**k * shape(x), 0, 1, n=100)[0] for k in range(11)])
    fitted, at = fit(UNIT, powers(10), sums[1:] / sums[0])[0], np.linspace(0.1, 0.9, 5)
    assert np.exp(fitted_log_density(*fitted, at[None])) == pytest.approx(shape(at) / sums[0], abs=1e-5)
    assert fitted_log_density(*fitted, np.array([[-0.1, 1.1]])).tolist() == [-np.inf, -np.inf]


def test_a_far_second_mode_is_a_maximiser():
    fitted = fit(REALS, powers(4), [0, 1, 0.2, 8])[0]
    assert fitted[1][3] < 0
    moments = [
        integrate.quad(
            lambda x, k=k: x**k * np.exp(fitted_log_density(*fitted, np.array([[x]]))[0]),
            -60,
            90,
            points=range(-5, 60, 5),
            limit=200,
        )[0]
        for k in (2, 3, 4)
    ]
    assert moments == pytest.approx([1, 0.2, 8], abs=1e-6)


def test_a_kink():
    fitted, divergence = fit(REALS, lambda x: [abs(x - 1)], [0.5], switches=lambda x: [x - 1])
    assert divergence == pytest.approx(-1, abs=1e-9)
    assert expect(fitted, lambda x: x > 2, lambda x: [x - 2]) == pytest.approx(np.exp(-2) / 2, abs=1e-10)


@pytest.mark.parametrize("cut", [1.2345, 30])
def test_a_tail_view(cut):
    fitted, divergence = fit(
        REALS, lambda x: [x > cut], [0.3], switches=lambda x: [x - cut], prior=normal, anchor=(0, 1)
    )
    assert divergence == pytest.approx(special.rel_entr([0.3, 0.7], stats.norm.cdf([-cut, cut])).sum(), abs=1e-8)
    mean = stats.norm.pdf(cut) * (0.3 / stats.norm.sf(cut) - 0.7 / stats.norm.cdf(cut))
    assert expect(fitted, lambda x: x) == pytest.approx(mean, abs=1e-8)


def test_a_narrow_event_between_nodes():
    options = {"switches": lambda x: [(x - 0.7) ** 2 - 1e-10]}
    divergence = fit(UNIT, lambda x: [(x - 0.7) ** 2 < 1e-10], [0.5], **options)[1]
    assert divergence == pytest.approx(special.rel_entr(0.5, [2e-5, 1 - 2e-5]).sum(), abs=1e-8)


def test_a_staircase():
    options = {"switches": lambda x: [np.sin(np.pi * x)]}
    assert -fit(POSITIVE, lambda x: [np.floor(x)], [7], **options)[1] == pytest.approx(geometric_entropy(7), abs=1e-8)


def test_parity_is_summed_term_by_term():
    fitted = fit(COUNTS, powers(1), [200])[0]
    assert expect(fitted, lambda n: n % 2) == pytest.approx(200 / 401, abs=1e-9)
    assert expect(fitted, lambda n: n % 500 == 0) == pytest.approx(1 / 201 / (1 - (200 / 201) ** 500), abs=1e-10)
    assert expect(fitted, lambda n: n == 777, lambda n: [n - 777]) == pytest.approx(stats.geom(1 / 201).pmf(778))


def test_a_target_of_zero_gives_exact_zeros():
    fitted, divergence = fit(REALS, lambda x: [x > 1], [0], switches=lambda x: [x - 1], prior=normal)
    assert divergence == pytest.approx(-stats.norm.logcdf(1), abs=1e-9)
    assert expect(fitted, lambda x: x > 1) == 0


@pytest.mark.parametrize(
    ("domain", "prior", "target", "expected"),
    [
        (REALS, normal, 40, 800),
        (REALS, lambda x: normal((x - 1e5) / 0.1), 1e5 + 0.1, 0.5),
        (POSITIVE, lambda x: -0.7 * np.log(x) - x, 0.6, 0.3 * (1 - np.log(2))),
        (COUNTS, lambda n: n * np.log(3) - special.gammaln(n + 1), 500, 500 * np.log(500 / 3) - 497),
    ],
)
def test_a_mean_view_tilts_the_prior(domain, prior, target, expected):
    assert fit(domain, powers(1), [target], prior=prior)[1] == pytest.approx(expected, abs=1e-7)


def test_a_prior_that_is_singular_at_a_nonzero_end():
    divergence = fit(UNIT, powers(1), [0.7], prior=lambda x: -0.7 * np.log(x * (1 - x)))[1]
    dual = optimize.minimize_scalar(lambda t: np.log(special.hyp1f1(0.3, 0.6, t)) - 0.7 * t)
    assert divergence == pytest.approx(-dual.fun, abs=1e-7)


def test_an_inequality_that_binds_only_far_out():
    assert -fit(REALS, lambda x: [x**2], [-np.inf], upper=[1e12])[1] == pytest.approx(GAUSSIAN + np.log(1e6), abs=1e-8)


def test_ratio_bounds_clip_the_density():
    bounds = (RatioBound("trim", np.array(0.5), np.array(2.0)),)

    def moment(nu, k):
        kinks = np.log([0.5, 2]) - nu
        return integrate.quad(
            lambda x: x**k * stats.norm.pdf(x) * np.clip(np.exp(nu + x), 0.5, 2), -12, 12, points=kinks
        )[0]

    mean = moment(optimize.brentq(lambda nu: moment(nu, 0) - 1, -2, 2), 1)
    assert fit(REALS, powers(1), [mean], prior=normal, bounds=bounds)[0][1] == pytest.approx([1], abs=1e-6)
    assert isinstance(solve(REALS, powers(1), [0.7], prior=normal, bounds=bounds)[1], Refuted)


@pytest.mark.parametrize(
    ("switch", "area"),
    [(lambda x, y: x + y - 1.3, 0.7**2 / 2), (lambda x, y: 0.09 - (x - 0.4) ** 2 - (y - 0.55) ** 2, np.pi * 0.09)],
)
def test_jumps_along_curves(switch, area):
    divergence = fit((UNIT, UNIT), lambda x, y: [switch(x, y) > 0], [0.5], switches=lambda x, y: [switch(x, y)])[1]
    assert divergence == pytest.approx(special.rel_entr(0.5, [area, 1 - area]).sum(), abs=1e-8)


def test_a_kink_along_the_diagonal():
    options = {"switches": lambda x, y: [x - y]}
    divergence = fit((REALS, REALS), lambda x, y: [abs(x - y), x**2], [0.5, 1], **options)[1]
    assert -divergence == pytest.approx(GAUSSIAN + 1, abs=1e-8)


def test_a_finite_coordinate_beside_a_line():
    fitted, divergence = fit((POSITIVE, Finite(2)), lambda x, k: [k, k * x, (1 - k) * x], [0.5, 50, 0.005])
    assert -divergence == pytest.approx(np.log(2) + 1, abs=1e-8)
    assert expect(fitted, lambda x, k: k * x**2) == pytest.approx(1e4)


@pytest.mark.parametrize(
    ("domain", "features", "targets", "prior"),
    [
        (REALS, powers(3), [0, 1, 1], None),
        (REALS, powers(3), [0, 1, 0.01], None),
        (REALS, powers(3), [100, 10001, 1000301], None),
        (REALS, powers(3), [0, 1e-6, 1e-9], None),
        (REALS, powers(4), [0, 1, 0, 4], None),
        (POSITIVE, powers(2), [1, 3], None),
        (COUNTS, powers(2), [1, 10], None),
        (REALS, powers(1), [1], None),
        (REALS, nothing, [], None),
        (COUNTS, nothing, [], None),
        (POSITIVE, lambda x: [np.log(x)], [0], None),
        (REALS, lambda x: [x**3], [0.5], normal),
        (REALS, lambda x: [np.exp(x)], [3], normal),
        (REALS, lambda x: [np.exp(2 * x)], [20], normal),
        (REALS, powers(1), [1], lambda x: -np.log1p(x**2)),
        (POSITIVE, lambda x: [1 / x], [2], lambda x: 2 * np.log(x) - x),
        ((REALS, REALS), lambda x, y: [x**2], [1], None),
    ],
)
def test_no_maximiser(domain, features, targets, prior):
    outcome = solve(domain, features, targets, prior=prior)[1]
    assert isinstance(outcome, Divergent), outcome
    assert "no best distribution" in outcome.cause


@pytest.mark.parametrize(
    ("domain", "features", "targets"),
    [
        (REALS, powers(4), [-0.0777, 0.4767, -0.0719, -0.4422]),
        (REALS, powers(2), [2, 3.999]),
        (REALS, powers(3), [2, 3, 50]),
        (REALS, powers(2), [1000, 999_999]),
        (POSITIVE, powers(1), [-1]),
        (POSITIVE, powers(1), [0]),
        (UNIT, powers(1), [1]),
        (REALS, lambda x: [x**2], [0]),
        (COUNTS, powers(2), [0.5, 0.4]),
        (POSITIVE, lambda x: [x, np.log(x)], [1, 0.1]),
        ((REALS, REALS), lambda x, y: [x * x, y * y, x * y], [1, 1, 1.1]),
    ],
)
def test_moments_that_no_density_has(domain, features, targets):
    assert isinstance(solve(domain, features, targets)[1], Refuted)


@pytest.mark.parametrize(("domain", "feature"), [(REALS, np.log), (COUNTS, np.log), (Line(-1, 1), np.sqrt)])
def test_a_feature_must_be_a_number_on_its_domain(domain, feature):
    with pytest.raises(SpecError, match="not a finite number near x ="):
        solve(domain, lambda x: [feature(x)], [0.5])


def test_expectations_under_the_prior():
    block = continuum(REALS, lambda x: [np.exp(x)], prior=lambda x: -np.log1p(x**2))
    cauchy = (block, *prior_fit(block))
    assert expect(cauchy, lambda x: x > 1, lambda x: [x - 1]) == pytest.approx(0.25, abs=1e-10)
    for integrand in (lambda x: x, np.exp, lambda x: 1 / x**2, np.log):
        with pytest.raises(MaxentError):
            expect(cauchy, integrand)
    with pytest.raises(SpecError, match="no prior"):
        prior_fit(continuum(REALS, nothing))
    with pytest.raises(SpecError, match="no finite total"):
        solve(POSITIVE, powers(1), [1], prior=lambda x: -np.log(x))


def test_a_speck_of_mass_that_swells_a_spread_certifies_nothing():
    assert not isinstance(solve(REALS, lambda x: [np.exp(x**2 / 4)], [2], prior=normal)[1], Solved | Refuted)


def test_an_event_too_rare_for_floats_does_not_move_the_grid():
    options = {"upper": [0.5, 1], "switches": lambda x: [x - 1e9]}
    assert -fit(REALS, lambda x: [x > 1e9, x**2], [0, 1], **options)[1] == pytest.approx(GAUSSIAN, abs=1e-9)


@pytest.mark.parametrize("name", ["exponential 1e-06", "far normal", "inverse gamma", "cauchy"])
def test_the_final_grid_suits_a_cone_solver(name):
    domain, features, targets, entropy = ENTROPIES[name]
    table = on_grids(problem_of(continuum(domain, features), targets), Settings()).blocks[0]
    form, whitening = table.conic(Usage()), np.linalg.inv(table.factor(table.start()).T)
    program = cp.Problem(cp.Minimize(form.cost), [*form.constraints, whitening @ (form.mean - np.array(targets)) == 0])
    assert -program.solve(solver="CLARABEL") == pytest.approx(entropy, abs=1e-6)
