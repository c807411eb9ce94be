"""Every family against scipy.stats, and every likelihood against its density, its differences and its cones."""

from typing import NamedTuple

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, special, stats

from maxentdsl.errors import SpecError
from maxentdsl.problem.families import FAMILIES, SoftmaxLikelihood

N = 4
rng = np.random.default_rng(0)
real, weight = rng.normal(size=N), rng.uniform(0.5, 2, N)
a, b, share = rng.uniform(1.5, 4, N), rng.uniform(1.5, 4, N), rng.uniform(0.1, 0.9, N)
vector, point, simplex = rng.normal(size=(N, 3)), 3 * rng.normal(size=(N, 3)), rng.dirichlet([3, 3, 3], N)
matrix = stats.wishart(6, np.eye(3) / 6).rvs(N, random_state=1)
constant_matrix = np.broadcast_to(matrix[0], matrix.shape)
flips, counts = np.array([0.0, 1, 1, 0]), np.array([0.0, 3, 1, 40])
tallies = np.array([[1.0, 0, 0], [2, 3, 0], [1, 1, 4], [0, 0, 0]])
inv, mvn = np.linalg.inv, stats.multivariate_normal


class Case(NamedTuple):
    family: str
    arguments: dict
    y: np.ndarray
    reference: object  # one member's arguments -> a scipy distribution
    fits: dict  # the unknown arguments -> the cone

    def members(self):
        return [self.reference(*values) for values in zip(*self.arguments.values(), strict=True)]


H, P = ("information",), ("precision",)
CASES = [
    Case("Normal", {"mean": real, "sd": a}, b, stats.norm, {("mean",): "qp"}),
    Case("Normal", {"information": real, "cov": a}, b, lambda h, v: stats.norm(h * v, v**0.5), {H: "qp"}),
    Case(
        "Normal",
        {"mean": real, "precision": a},
        np.append(real[0], b[1:]),
        lambda m, p: stats.norm(m, p**-0.5),
        {("mean",): "qp", P: "exp"},
    ),
    Case(
        "Normal",
        {"information": real, "precision": a},
        b,
        lambda h, p: stats.norm(h / p, p**-0.5),
        {H: "qp", P: "exp", H + P: "exp"},
    ),
    Case("Normal", {"mean": vector, "cov": constant_matrix}, point, mvn, {("mean",): "qp"}),
    Case("Normal", {"mean": real, "precision": matrix}, point, lambda m, p: mvn([m] * 3, inv(p)), {P: "sdp"}),
    Case(
        "Normal",
        {"information": vector, "precision": matrix},
        point,
        lambda h, p: mvn(inv(p) @ h, inv(p)),
        {H: "qp", H + P: "sdp"},
    ),
    Case("Bernoulli", {"p": share}, flips, stats.bernoulli, {}),
    Case("Bernoulli", {"logit": real}, flips, lambda r: stats.bernoulli(special.expit(r)), {("logit",): "exp"}),
    Case("Poisson", {"rate": a}, counts, stats.poisson, {}),
    Case("Poisson", {"log_rate": real}, counts, lambda r: stats.poisson(np.exp(r)), {("log_rate",): "exp"}),
    Case("Multinomial", {"p": simplex}, tallies, lambda p: stats.multinomial(1, p), {}),
    Case(
        "Multinomial",
        {"logits": vector},
        tallies,
        lambda r: stats.multinomial(1, special.softmax(r)),
        {("logits",): "exp"},
    ),
    Case("Exponential", {"rate": a}, counts, lambda r: stats.expon(scale=1 / r), {("rate",): "exp"}),
    Case(
        "Gamma",
        {"shape": a, "rate": b},
        share,
        lambda s, r: stats.gamma(s, scale=1 / r),
        {("rate",): "exp", ("shape", "rate"): "smooth"},
    ),
    Case("Beta", {"a": a, "b": b}, share, stats.beta, {("a", "b"): "smooth", ("a",): "smooth"}),
    Case("Dirichlet", {"concentration": 1 + np.exp(vector)}, simplex, stats.dirichlet, {("concentration",): "smooth"}),
]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join([case.family, *case.arguments]))


def reference_logp(case):
    pairs = zip(case.members(), case.y, strict=True)
    if case.family == "Multinomial":
        return np.array([stats.multinomial.logpmf(y, y.sum(), member.p) for member, y in pairs])
    return np.array([m.logpmf(y) if FAMILIES[case.family].support.integer else m.logpdf(y) for m, y in pairs])


def test_every_family_has_a_case():
    assert {case.family for case in CASES} == set(FAMILIES)


@each_case
def test_density_and_attributes(case):
    family = FAMILIES[case.family]
    batch = family.of(case.arguments)
    assert family.event_rank({name: value.shape[1:] for name, value in case.arguments.items()}) == case.y.ndim - 1
    assert not batch.invalid.mask.any() and not family.outside(case.y).any()
    assert_allclose(batch.logp(case.y), reference_logp(case), atol=1e-12)
    for ours, theirs in (("mean", "mean"), ("cov", "cov" if case.y.ndim == 2 else "var")):
        expected = [getattr(member, theirs) for member in case.members()]
        assert_allclose(batch.attribute(ours), [value() if callable(value) else value for value in expected])
    variances = batch.attribute("cov") if case.y.ndim == 1 else np.einsum("nii->ni", batch.attribute("cov"))
    assert_allclose(batch.attribute("sd") ** 2, variances)
    if case.family != "Multinomial":
        for rival in (case.y, batch.attribute("mean")):
            assert (batch.logp(batch.attribute("mode")) >= batch.logp(rival)).all()


@each_case
def test_any_way_of_giving_a_parameter_gives_the_same_distribution(case):
    family = FAMILIES[case.family]
    batch = family.of(case.arguments)
    for names in zip(*(list(ways) * 3 for ways in family.parameters), strict=False):
        if "sd" not in names or case.y.ndim == 1:
            again = family.of({name: batch.attribute(name) for name in names})
            assert_allclose(again.logp(case.y), reference_logp(case), atol=1e-10)


@each_case
def test_a_bad_member_is_marked_and_spoils_no_other(case):
    for name, value in case.arguments.items():
        spoilt = value.copy()
        spoilt[1] = np.nan
        batch = FAMILIES[case.family].of(case.arguments | {name: spoilt})
        assert batch.invalid.mask.tolist() == [False, True, False, False] and name in batch.invalid.text
        assert_allclose(batch.logp(case.y), np.where(batch.invalid.mask, np.nan, reference_logp(case)), atol=1e-12)
        assert all(np.isnan(batch.attribute(attribute)[1]).all() for attribute in batch.attributes)


def likelihoods():
    """Each as (likelihood, rows, their cost by another route, cone)."""
    for case in CASES:
        for unknown, cone in case.fits.items():
            constants = {name: value for name, value in case.arguments.items() if name not in unknown}
            likelihood, names = FAMILIES[case.family].likelihood(unknown, constants, case.y, weight)
            rows = np.hstack([case.arguments[name].reshape(N, -1) for name in names]).ravel()
            label = "-".join([case.family, *unknown, cone])
            yield pytest.param((likelihood, rows, -weight @ reference_logp(case), cone), id=label)
    log_base = np.array([0, 0, 0, -1, -2, -np.inf, -np.inf, 0, 0])
    chosen, rows = np.array([2.0, 0, 1, 0, 0, 1, 0.5, 0, 0]), np.linspace(-1, 2, 9) ** 2
    cost = 3 * special.logsumexp(rows[:3]) + 1.5 * special.logsumexp(rows[3:5] + log_base[3:5]) - chosen @ rows
    yield pytest.param(
        (SoftmaxLikelihood(np.repeat([0, 1, 2], [3, 4, 2]), log_base, chosen), rows, cost, "exp"), id="Softmax"
    )


each_likelihood = pytest.mark.parametrize("fit", list(likelihoods()))


@each_likelihood
def test_value_and_derivatives(fit):
    likelihood, rows, cost, cone = fit
    assert likelihood.cone == cone
    assert likelihood.value(rows) == pytest.approx(cost, rel=1e-12)
    assert np.isfinite(likelihood.value(likelihood.start()))
    gradient, curvature = likelihood.derivatives(rows)
    hessian = curvature.sparse_blocks().toarray()
    if curvature.low_rank is not None:
        hessian = hessian - (curvature.low_rank.T @ curvature.low_rank).toarray()
    steps = 1e-6 * np.eye(len(rows))
    slopes = [(likelihood.value(rows + step) - likelihood.value(rows - step)) / 2e-6 for step in steps]
    bends = [(likelihood.derivatives(rows + step)[0] - likelihood.derivatives(rows - step)[0]) / 2e-6 for step in steps]
    assert_allclose(gradient, slopes, rtol=1e-6, atol=1e-6)
    assert_allclose(hessian, bends, rtol=1e-6, atol=1e-6)


@each_likelihood
def test_conic_form(fit):
    likelihood, rows, cost, cone = fit
    variable = cp.Variable(len(rows))
    if cone == "smooth":
        with pytest.raises(SpecError, match="lgamma"):
            likelihood.conic(variable)
        return
    objective, constraints = likelihood.conic(variable)
    problem = cp.Problem(cp.Minimize(objective), [*constraints, variable == rows])
    assert problem.solve(solver="CLARABEL", canon_backend="SCIPY") == pytest.approx(cost, rel=1e-6)


@each_likelihood
def test_the_cost_falls_along_the_recession_cone_and_rises_off_it(fit):
    likelihood, rows, cost, _ = fit
    fixed, signed, side = likelihood.recession()
    fixed, signed = fixed.toarray(), signed.toarray()
    if side > 1:
        root = np.linalg.qr(np.dstack([likelihood.y[:, :, None], matrix[:, :, :1]]))[0][:, :, 1]
        targets = np.einsum("ni,nj->nij", root, root).ravel()  # semidefinite, and annihilates y
        inside = linalg.lstsq(np.vstack([fixed, signed]), np.append(np.zeros(len(fixed)), targets))[0]
        assert_allclose(fixed @ inside, 0, atol=1e-12)
    else:
        limits = {"A_ub": -signed, "b_ub": np.zeros(len(signed)), "A_eq": fixed, "b_eq": np.zeros(len(fixed))}
        inside = optimize.linprog(-signed.sum(axis=0), bounds=(-1, 1), **limits).x
    if len(signed):
        assert (signed @ inside).max() > 0
        assert (
            cost
            > likelihood.value(rows + inside)
            > likelihood.value(rows + 10 * inside)
            > likelihood.value(rows + 1e3 * inside)
        )
    for leaving in (*fixed, *-fixed, *-signed[:: side * side]):
        if leaving.any():
            assert likelihood.value(rows + 1e4 * leaving) > cost


@pytest.mark.parametrize(
    ("family", "y", "expected"),
    [
        ("Gamma", [0, 1, -1, np.inf], [1, 0, 1, 1]),
        ("Exponential", [0, -1], [0, 1]),
        ("Poisson", [2.5, 0, -1], [1, 0, 1]),
        ("Bernoulli", [0.5, 1, 2], [1, 0, 1]),
        ("Beta", [0, 0.5, 1], [1, 0, 1]),
        ("Dirichlet", [[0.5, 0.6], [0.4, 0.6], [0, 1]], [1, 0, 1]),
        ("Multinomial", [[1, 0.5], [0, 2]], [1, 0]),
        ("Normal", [[1, np.nan], [0, 2]], [1, 0]),
    ],
)
def test_impossible_observations(family, y, expected):
    assert FAMILIES[family].outside(np.array(y, dtype=float)).tolist() == expected


@pytest.mark.parametrize(
    ("family", "arguments", "y", "expected"),
    [
        ("Bernoulli", {"p": 1}, [0, 1, 0.5], [0, 1, 0]),
        ("Bernoulli", {"logit": -np.inf}, [0, 1], [1, 0]),
        ("Poisson", {"rate": 0}, [[0, 1], [-1, 0.5]], [[1, 0], [0, 0]]),
        ("Gamma", {"shape": 1, "rate": 2}, [-1, 0, np.inf], [0, 2, 0]),
        ("Beta", {"a": 1, "b": 3}, [0, 1, 2], [3, 0, 0]),
        ("Multinomial", {"p": [0, 1]}, [[0, 2], [1, 1]], [1, 0]),
    ],
)
def test_densities_at_the_edges(family, arguments, y, expected):
    batch = FAMILIES[family].of({name: np.array([value], dtype=float) for name, value in arguments.items()})
    assert_allclose(np.exp(batch.logp(np.array(y, dtype=float))), expected)


@pytest.mark.parametrize("precision", [[[1, 2], [2, 1]], [[1, 1], [1, 1]], [[1, 0.5], [0, 1]], [[0, 0], [0, 0]]])
def test_a_precision_must_be_symmetric_and_positive_definite(precision):
    batch = FAMILIES["Normal"].of({"information": np.zeros(2), "precision": np.array([np.eye(2), precision])})
    assert batch.invalid.mask.tolist() == [False, True]
    assert batch.invalid.text == "the precision is not positive definite"


@pytest.mark.parametrize(
    ("family", "shapes", "message"),
    [
        ("Normal", {"mean": ()}, "needs `sd`, `cov` or `precision`"),
        ("Normal", {"mean": (), "sd": (), "cov": ()}, "only one of `sd` and `cov`"),
        ("Normal", {"mean": (2,), "sd": (2, 2)}, "cov = "),
        ("Normal", {"mean": (3,), "cov": (2, 2)}, "do not match"),
        ("Normal", {"mean": (), "cov": (2, 3)}, "square"),
        ("Bernoulli", {"logits": ()}, "Did you mean `logit`"),
        ("Gamma", {"shape": (2,), "rate": (3,)}, "do not match"),
        ("Dirichlet", {"concentration": ()}, "must be a vector"),
    ],
)
def test_arguments_that_do_not_fit(family, shapes, message):
    with pytest.raises(SpecError, match=message):
        FAMILIES[family].event_rank(shapes)


@pytest.mark.parametrize(
    ("family", "unknown", "constants", "y", "message"),
    [
        ("Poisson", ("rate",), {}, counts, "may fill `log_rate`"),
        ("Normal", ("mean", "precision"), {}, real, "information = "),
        ("Normal", ("mean",), {"sd": -a}, real, "the sd is not positive"),
        ("Normal", H + P, {}, np.zeros((N, 100)), "too many"),
    ],
)
def test_fits_that_are_refused(family, unknown, constants, y, message):
    with pytest.raises(SpecError, match=message):
        FAMILIES[family].likelihood(unknown, constants, y, weight)
