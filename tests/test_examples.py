"""Every example, against a closed form or an independent tool."""

from functools import cache
from itertools import product
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats
from sklearn.cluster import KMeans
from sklearn.covariance import graphical_lasso
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import BayesianGaussianMixture
from sklearn.svm import SVC, OneClassSVM

import maxentdsl

EXAMPLES = Path(__file__).parent.parent / "examples"
LENGTHS = ["FL", "RW", "CL", "CW", "BD"]
TIMES = np.array([10.0, 20, 30, 40, 50])


def solve(name):
    return maxentdsl.load(EXAMPLES / f"{name}.med").solve()


@cache
def table(name):
    return pd.read_csv(EXAMPLES / "data" / f"{name}.csv")


def crabs():
    """The inputs, the signs, and which rows train."""
    rows = table("crabs")
    return rows[LENGTHS].to_numpy(), np.where(rows.sex == "M", 1, -1), (rows.index + 1) % 5 < 2


def scores(solution, name):
    return solution.predict(table(name)).score.to_numpy()


def column(report, name):
    return [row[name] for row in report]


def factor(inputs, length, sd):
    """F with F F' the RBF covariance, so that a GP at these inputs is F z for a standard Normal z."""
    values, vectors = np.linalg.eigh(RBF(length)(np.reshape(inputs, (len(inputs), -1))))
    kept = values > 1e-13 * values[-1]
    return sd * vectors[:, kept] * np.sqrt(values[kept])


def closest_to_uniform(size, constraints):
    p = cp.Variable(size)
    cp.Problem(cp.Maximize(cp.sum(cp.entr(p))), [cp.mean(p) == 1, *constraints(p / size)]).solve("CLARABEL")
    return p.value / size


def test_every_example_has_a_test():
    assert [path.stem for path in EXAMPLES.glob("*.med") if f"test_{path.stem}" not in globals()] == []


def test_die():
    faces = np.arange(1, 7)
    tilt = optimize.brentq(lambda t: special.softmax(t * faces) @ faces - 4.5, 0, 1)
    assert_allclose(solve("die").reports["chances"], special.softmax(tilt * faces), atol=1e-9)


def test_quartic():
    coefficients = [-0.16, -0.21, 1, -1]
    exponent = np.polynomial.Polynomial([0, *coefficients])
    left, right = (integrate.quad(lambda x: np.exp(exponent(x)), *ends)[0] for ends in [(-6, 0), (0, 6)])
    reports = solve("quartic").reports
    assert_allclose(reports["coefficients"], coefficients, atol=1e-6)
    assert reports["positive"] == pytest.approx(right / (left + right), abs=1e-7)


def test_raking():
    """Iterative proportional fitting."""
    sample, p = table("schools_sample"), table("schools_sample").pw
    for _, (variable, targets) in product(range(100), table("schools_targets").groupby("variable")):
        shares = sample[variable].map(targets.set_index("level")["count"] / 6194)
        p = p * shares / p.groupby(sample[variable]).transform("sum")
    solution = solve("raking")
    assert_allclose(solution.probabilities("school"), p, rtol=1e-7)
    assert solution.reports["score_after"] == pytest.approx(p @ sample.api00)


def test_balancing():
    people = table("lalonde")
    x = pd.get_dummies(people.drop(columns=["treat", "re78"]), drop_first=True).astype(float)
    x, treated = ((x - x.mean()) / x.std()).to_numpy(), people.treat.to_numpy() == 1
    p = closest_to_uniform(sum(~treated), lambda p: [p @ x[~treated] == x[treated].mean(0)])
    effect = people.re78[treated].mean() - p @ people.re78[~treated]
    assert solve("balancing").reports["effect_on_treated"] == pytest.approx(effect, rel=1e-4)


def test_pooling():
    """All three views bind, so their multipliers solve three equations."""
    days = table("eustocks")
    misses = np.c_[100 * (days.CAC + 0.0005), 100 * (days.DAX - days.SMI - 0.0002), (days.DAX < -0.03) - 0.02]
    tilt = optimize.fsolve(lambda t: special.softmax(misses @ t) @ misses, np.zeros(3), xtol=1e-12)
    assert all(tilt[1:] > 0)
    assert_allclose(solve("pooling").probabilities("day"), special.softmax(misses @ tilt), rtol=1e-6)


def test_maximum_likelihood():
    waits = table("faithful").waiting
    shape, _, scale = stats.gamma.fit(waits, floc=0)
    fisher = len(waits) * np.array([[special.polygamma(1, shape), -scale], [-scale, shape * scale**2]])
    reports = solve("maximum_likelihood").reports
    assert_allclose(reports["estimate"], [shape, 1 / scale], rtol=1e-6)
    assert_allclose(reports["standard_errors"], np.sqrt(np.diag(np.linalg.inv(fisher))), rtol=1e-6)


def test_conjugate():
    earlier, later = (table(name).type == "Yes" for name in ("pima_train", "pima_test"))
    share = (0.5 + earlier.sum() / 10 + later.sum()) / (1 + len(earlier) / 10 + len(later))
    assert solve("conjugate").reports["share"] == pytest.approx(share)


def test_svm_hard():
    x = crabs()[0]
    peer = SVC(kernel="linear", C=1e4, tol=1e-9).fit(x, table("crabs").sp == "B")
    solution = solve("svm_hard")
    assert_allclose(scores(solution, "crabs"), peer.decision_function(x), atol=5e-3)
    assert solution.reports["support_vectors"] == len(peer.support_)


def test_svm_linear():
    x, y, train = crabs()
    peer = SVC(kernel="linear", tol=1e-9).fit(x[train], y[train])
    assert_allclose(scores(solve("svm_linear"), "crabs"), peer.decision_function(x), atol=5e-3)


def test_svm_kernel():
    x, y, train = crabs()
    x = (x - x[train].mean(0)) / x[train].std(0, ddof=1)
    peer = SVC(gamma=1 / 8, tol=1e-9).fit(x[train], y[train])
    assert_allclose(scores(solve("svm_kernel"), "crabs"), peer.decision_function(x), atol=1e-4)


def test_svm_polynomial():
    x, y, train = crabs()
    x = (x - x[train].mean(0)) / x[train].std(0, ddof=1)
    peer = SVC(kernel="poly", gamma=1, coef0=1, tol=1e-9).fit(x[train], y[train])
    assert_allclose(scores(solve("svm_polynomial"), "crabs"), peer.decision_function(x), atol=5e-3)


def test_svm_boundary():
    x, y = table("iris")[["petal_length", "sepal_width"]], table("iris").species == "versicolor"
    peer = SVC(C=5, gamma=0.5, tol=1e-9).fit(x, y)
    assert_allclose(scores(solve("svm_boundary"), "iris"), peer.decision_function(x), atol=1e-4)


def test_svm_med():
    """The lecture's dual."""
    x, y, train = crabs()
    signed = y[train, None] * np.c_[x[train], np.full(sum(train), 5)]
    load = cp.Variable(len(signed), nonneg=True)
    cp.Problem(cp.Maximize(cp.sum(load + cp.log(1 - load / 5)) - cp.sum_squares(load @ signed) / 2)).solve("CLARABEL")
    assert_allclose(solve("svm_med").reports["weights"], (load.value @ signed)[:5], atol=1e-3)


def test_svm_multiclass():
    """Crammer and Singer's primal."""
    x, kind = crabs()[0], pd.factorize(table("crabs").sp + table("crabs").sex, sort=True)[0]
    w, truth = cp.Variable((4, 5)), np.eye(4)[kind]
    hinges = cp.max(x @ w.T + 1 - truth, axis=1) - cp.sum(cp.multiply(truth, x @ w.T), axis=1)
    cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + 0.5 * cp.sum(hinges))).solve("CLARABEL")
    assert_allclose(solve("svm_multiclass").reports["weights"], w.value, atol=1e-4)


def test_novelty():
    x = table("faithful").to_numpy() / [1, 10]
    peer = OneClassSVM(nu=0.05, gamma=1 / (2 * 1.5**2), tol=1e-9).fit(x)
    solution = solve("novelty")
    assert_allclose(scores(solution, "faithful"), peer.decision_function(x), atol=1e-4)
    assert 0 < solution.reports["share_outside"] <= 0.05


@pytest.mark.parametrize(("name", "cap"), [("hard", np.inf), ("soft", 0.2)])
def test_novelty_margin(name, cap):
    """The lecture's dual."""
    basis = factor(table("faithful").to_numpy() / [1, 10], 1.5, 1)
    load = cp.Variable(len(basis), bounds=[0, cap])
    cp.Problem(cp.Maximize(cp.sum(load) - cp.sum_squares(load @ basis) / 2)).solve("CLARABEL")
    found = solve("novelty_margin").predict(table("faithful"))[name]
    assert_allclose(found, basis @ (load.value @ basis) - 1, atol=1e-4)


def test_gaussian_likelihood():
    x, y, train = crabs()
    plus, minus = (
        stats.multivariate_normal(rows.mean(0), np.cov(rows.T, ddof=0)).logpdf(x) + np.log(len(rows))
        for rows in (x[train & (y == sign)] for sign in (1, -1))
    )
    assert_allclose(scores(solve("gaussian_likelihood"), "crabs"), plus - minus, atol=1e-4)


def assert_optimal_margins(solution, score, y, load_at):
    """The optimality conditions of a ratio classifier with a Flat bias, given its scores without the bias."""
    load, margins = solution.evaluate("multiplier(margin)"), y * (score + solution.evaluate("E[b]"))
    assert load @ y == pytest.approx(0, abs=1e-7)
    assert_allclose(load, load_at(load, margins), atol=1e-5)


def test_gaussian_ratio():
    """The multipliers are signed weights on the points, so each model's posterior is a Normal-Wishart."""
    x, y, train = crabs()
    x, y, solution = x[train], y[train], solve("gaussian_ratio")

    def expected_logp(sign):
        weights = (y == sign) + sign * y * solution.evaluate("multiplier(margin)")
        n, centred = weights.sum(), x - weights @ x / weights.sum()
        scatter = centred.T * weights @ centred
        logdet = special.digamma((n - np.arange(5)) / 2).sum() - np.linalg.slogdet(scatter)[1]
        return (logdet - 5 / n - n * np.sum(centred @ np.linalg.inv(scatter) * centred, axis=1)) / 2

    def load_at(_, margins):
        return 5 - 1 / np.maximum(1 - margins, 1 / 5)

    assert_optimal_margins(solution, expected_logp(1) - expected_logp(-1), y, load_at)


def hinge_load(load, margins):
    """Under `soft linear(0.5)`, the optimal multipliers are this map's fixed point."""
    return np.clip(load + 1 - margins, 0, 0.5)


def assert_biopsy_ratio(name, expected_logp):
    rows, solution = table("biopsy")[:200], solve(name)
    x, y = rows.iloc[:, :9].to_numpy(), np.where(rows["class"] == "malignant", 1, -1)
    plus, minus = (
        expected_logp(x, (y == sign) + sign * y * solution.evaluate("multiplier(margin)")) for sign in (1, -1)
    )
    assert_optimal_margins(solution, plus - minus, y, hinge_load)


def test_exponential_ratio():
    """Each rate's posterior is a Gamma."""

    def expected_logp(x, weights):
        return np.sum(special.digamma(weights.sum()) - np.log(weights @ x) - x * weights.sum() / (weights @ x), axis=1)

    assert_biopsy_ratio("exponential_ratio", expected_logp)


def test_multinomial_ratio():
    """Each model's posterior is a Dirichlet."""

    def expected_logp(x, weights):
        counts = 0.5 + weights @ x
        return x @ (special.digamma(counts) - special.digamma(counts.sum()))

    assert_biopsy_ratio("multinomial_ratio", expected_logp)


def test_markov_ratio():
    """Likewise each table's posterior is a Beta."""
    rows, solution = table("biopsy")[:200], solve("markov_ratio")
    high, y = (rows.iloc[:, :9] > 3).to_numpy(), np.where(rows["class"] == "malignant", 1, -1)
    previous, score = np.c_[np.zeros(200), high[:, :-1]], np.zeros(200)
    for sign, j, state in product([1, -1], range(9), [0, 1]):
        here = previous[:, j] == state
        weights = here * ((y == sign) + sign * y * solution.evaluate("multiplier(margin)"))
        counts = 0.5 + np.array([weights @ ~high[:, j], weights @ high[:, j]])
        score += sign * here * (special.digamma(counts) - special.digamma(counts.sum()))[high[:, j].astype(int)]
    assert_optimal_margins(solution, score, y, hinge_load)


def test_motorcycle_gp():
    crash = table("mcycle")
    peer = GaussianProcessRegressor(ConstantKernel(50**2) * RBF(5) + WhiteKernel(23**2))
    centre, spread = peer.fit(crash[["times"]].to_numpy(), crash.accel).predict(TIMES[:, None], return_std=True)
    sd = np.sqrt(spread**2 - peer.kernel_.k2.noise_level)
    curve = solve("motorcycle_gp").reports["curve"]
    assert_allclose([column(curve, "centre"), column(curve, "sd")], [centre, sd], atol=1e-3)


def test_motorcycle_heteroscedastic():
    y = table("mcycle").accel.to_numpy() / 50
    solution = solve("motorcycle_heteroscedastic")
    length, h_sd, q_sd = (solution.params[name] for name in ("length", "information_sd", "precision_sd"))
    basis = factor(np.r_[table("mcycle").times, TIMES], length, 1)
    z = cp.Variable((2, basis.shape[1]))
    h, q = h_sd * basis @ z[0], cp.Variable() + q_sd * basis @ z[1]
    misfit = sum(cp.quad_over_lin(h[i] - q[i] * y[i], q[i]) for i in range(len(y))) - cp.sum(cp.log(q[: len(y)]))
    cp.Problem(cp.Minimize(misfit + cp.sum_squares(z))).solve("CLARABEL")
    curve = solution.reports["curve"]
    assert_allclose(column(curve, "centre"), 50 * (h.value / q.value)[-5:], atol=0.02)
    assert_allclose(column(curve, "sd"), 50 / np.sqrt(q.value[-5:]), atol=0.02)


def test_two_outputs():
    """At the optimum each GP is its kernel times the residuals of its sufficient statistic."""
    rows, solution = table("crabs"), solve("two_outputs")
    y = (rows[["RW", "BD"]] - rows[["RW", "BD"]].mean()).to_numpy() / 3
    h = solution.evaluate("[E[h(r.CL)] for r in crabs]")
    q = solution.evaluate("[E[Q(r.CL)] for r in crabs]")
    cov = np.linalg.inv(q + solution.evaluate("E[base]"))
    mean = np.einsum("nij,nj->ni", cov, h)
    second = (cov + mean[:, :, None] * mean[:, None] - y[:, :, None] * y[:, None]) / 2
    kernel = 20**2 * RBF(12)(rows[["CL"]])
    assert_allclose(second.sum(0), 0, atol=1e-6)
    assert_allclose(h, kernel @ (y - mean), atol=1e-3)
    assert_allclose(q, np.tensordot(kernel, second, 1), atol=1e-3)


def test_gp_classification():
    train, test = table("pima_train"), table("pima_test")
    basis = factor(pd.concat([train, test])[["glu", "bmi", "age"]].to_numpy() / [30, 6, 10], 3, 2)
    peer = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-10)
    chances = peer.fit(basis[: len(train)], train.type).predict_proba(basis[len(train) :])[:, 1]
    assert_allclose(solve("gp_classification").predict(test).chance, chances, atol=1e-5)


def test_gp_multiclass():
    flowers = table("iris")
    basis = factor(flowers[["petal_length", "petal_width"]].to_numpy(), 2, 3)
    peer = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-10).fit(basis, flowers.species)
    chances = solve("gp_multiclass").predict(flowers)[[f"chance_{kind}" for kind in peer.classes_]]
    assert_allclose(chances, peer.predict_proba(basis), atol=1e-5)


def test_kernel_density():
    """The waits are whole minutes, so they lie on the grid of Simpson's rule."""
    grid, waits = np.linspace(35, 105, 281), table("faithful").waiting.to_numpy()
    basis, rule = factor(grid, 8, 2), integrate.simpson(np.eye(len(grid)), x=grid)
    total = basis[4 * (waits - 35)].sum(0)

    def gradient(z):
        return z - total + len(waits) * special.softmax(basis @ z + np.log(rule)) @ basis

    density = np.exp(basis @ optimize.fsolve(gradient, np.zeros(basis.shape[1])))
    expected = density[4 * (np.array([45, 55, 65, 80, 90]) - 35)] / (rule @ density)
    assert_allclose(solve("kernel_density").reports["density"], expected, rtol=1e-5)


def test_graphical_lasso():
    correlation = table("mtcars")[["mpg", "cyl", "hp", "drat", "wt", "qsec"]].corr().to_numpy()
    covariance, _ = graphical_lasso(correlation, 0.3, tol=1e-10, enet_tol=1e-12, max_iter=1000)
    assert_allclose(solve("graphical_lasso").reports["covariance"], covariance, atol=1e-6)


def test_tagger():
    """At the optimum each weight over its prior variance is the observed count less the expected one."""
    solution, tokens = solve("tagger"), table("sentences")
    tags, words = (sorted(set(tokens[name])) for name in ("tag", "word"))
    emit = np.array(solution.evaluate("[[E[emit[k, v]] for v in levels(tokens.word)] for k in tags]"))
    move = np.array(solution.evaluate("[[E[move[j, k]] for k in tags] for j in tags]"))
    excess = np.zeros_like(emit)
    for _, rows in tokens.groupby("sentence"):
        x, paths = np.searchsorted(words, rows.word), np.array([*product(range(4), repeat=len(rows))])
        p = special.softmax(emit[paths, x].sum(1) + move[paths[:, :-1], paths[:, 1:]].sum(1))
        np.add.at(excess, (np.searchsorted(tags, rows.tag), x), 1)
        np.add.at(excess, (paths, x), -p[:, None])
    assert_allclose(emit / 4, excess, atol=1e-6)
    assert list(solution.reports["best"]) == ["PRON", "VERB", "DET", "NOUN"]


def test_ising():
    columns = np.array([*product([-1, 1], repeat=4)])

    def log_partition(field):
        own = np.exp(field * columns.sum(1) + 0.4 * (columns[:, 1:] * columns[:, :-1]).sum(1))
        return np.log((own @ np.linalg.matrix_power(np.exp(0.4 * columns @ columns.T) * own, 29)).sum())

    solution, (low, middle, high) = solve("ising"), (log_partition(0.05 + step) for step in (-1e-4, 0, 1e-4))
    assert solution.objective == pytest.approx(-middle)
    assert solution.reports["magnetisation"] == pytest.approx((high - low) / 2e-4 / 120, rel=1e-5)
    assert solution.reports["susceptibility"] == pytest.approx((high - 2 * middle + low) / 1e-8 / 120, rel=1e-4)


def test_synthetic_population():
    """The symptoms are independent given the disease."""
    reports, plants = solve("synthetic_population").reports, table("soybean")
    shares = plants["class"].value_counts(normalize=True)
    given = (plants[["precip", "temp"]] == 2).groupby(plants["class"]).mean()
    assert reports["wet_and_warm"] == pytest.approx((shares * given.precip * given.temp).sum())
    drawn = {(row["class"], row["precip"]) for row in reports["records"]}
    assert drawn <= set(zip(plants["class"], plants.precip, strict=True))


def test_ratio_of_trees():
    """The multipliers give the trees by the matrix-tree theorem, and the scores then meet the KKT conditions."""
    solution, votes = solve("ratio_of_trees"), table("votes")
    x, y = votes.iloc[::2, 1:].to_numpy(), np.where(votes.party[::2] == "democrat", 1, -1)
    pull = y * np.array(solution.evaluate("multiplier(margin)"))
    score = pull.sum()
    for k in (-1, 1):
        same, size = (x[:, None] == x[y == k]).astype(float), np.sum(y == k) + 4
        one = (same.sum(1) + 2) / size
        link = np.log((same.mT @ same + 1) / size / (one[:, None] * one[..., None]))
        weights = np.exp(k * np.tensordot(pull, link, 1)) * (1 - np.eye(16))
        inverse = np.linalg.pinv(np.diag(weights.sum(1)) - weights)
        edges = weights * (np.diag(inverse) + np.diag(inverse)[:, None] - 2 * inverse)
        score = score + k * (np.log(one).sum(1) + (link * edges).sum((1, 2)) / 2)
    assert_allclose(scores(solution, "votes")[::2], score, atol=1e-5)
    assert_allclose(np.clip(y * pull + 3 - y * score, 0, 1), y * pull, atol=1e-5)


def test_relaxation():
    n, i = 8, np.arange(1, 9)
    moments, first, second = cp.Variable((n + 1, n + 1), PSD=True), *(1 + each for each in np.triu_indices(n, 1))
    means, pairs = moments[0, 1:], moments[first, second]
    tables = [1 + a * moments[0, first] + b * moments[0, second] + a * b * pairs >= 0 for a in (-1, 1) for b in (-1, 1)]
    entropy = (cp.log_det(moments + np.diag([0] + [1 / 3] * n)) + n * np.log(np.pi * np.e / 2)) / 2
    gain = entropy + 0.25 * np.sin(3 * i) @ means + 0.15 * np.cos(first * second) @ pairs
    bound = cp.Problem(cp.Maximize(gain), [cp.diag(moments) == 1, *tables]).solve("CLARABEL")
    solution = maxentdsl.load(EXAMPLES / "relaxation.med", params={"n": n}).solve()
    assert (solution.status, solution.objective) == ("relaxed", pytest.approx(-bound, abs=1e-5))
    assert_allclose(solution.reports["means"], means.value, atol=1e-4)


def test_mixture():
    x, reports = table("faithful").to_numpy(), solve("mixture").reports
    priors = {"mean_precision_prior": 3, "degrees_of_freedom_prior": 3, "covariance_prior": 3 * np.cov(x.T, bias=True)}
    priors |= {"weight_concentration_prior_type": "dirichlet_distribution", "weight_concentration_prior": 1}
    peer = BayesianGaussianMixture(n_components=2, tol=1e-10, reg_covar=0, random_state=0, **priors).fit(x)
    assert_allclose(np.sort(reports["means"], axis=0), np.sort(peer.means_, axis=0), rtol=1e-5)
    assert_allclose(np.sort(reports["shares"]), np.sort(peer.weights_), rtol=1e-5)


def test_k_means():
    peer = KMeans(3, n_init=20, random_state=0).fit(table("iris").iloc[:, :4])
    assert_allclose(np.sort(solve("k_means").reports["centres"], axis=0), np.sort(peer.cluster_centers_, axis=0))


def forward_backward(first, moves, emissions):
    """The log-likelihood, each step's chances and the expected moves, from unnormalised probabilities."""
    ahead, behind = [first * emissions[0]], [np.ones(len(first))]
    for before, after in zip(emissions[1:], emissions[:0:-1], strict=True):
        ahead, behind = [*ahead, ahead[-1] @ moves * before], [moves @ (after * behind[0]), *behind]
    ahead, behind, total = np.array(ahead), np.array(behind), ahead[-1].sum()
    return np.log(total), ahead * behind / total, moves * (ahead[:-1].T @ (emissions * behind)[1:]) / total


def test_hmm():
    """A step of variational Baum-Welch leaves it where it is."""
    solution, x = solve("hmm"), table("geyser").waiting.to_numpy()
    moves = np.exp(solution.evaluate("[[E[logp(move[j], eye(2)[k])] for k in 1..2] for j in 0..2]"))
    logs = solution.evaluate("[[E[logp(emit[k], r.waiting)] for k in 1..2] for r in geyser]")
    _, chances, counts = forward_backward(moves[0], moves[1:], np.exp(logs - logs.max(1, keepdims=True)))
    assert_allclose(solution.reports["waits"], (x @ chances + 2 * x.mean()) / (chances.sum(0) + 2), rtol=1e-5)
    assert_allclose(solution.reports["moves"], (counts + 1) / (counts + 1).sum(1, keepdims=True), atol=1e-5)
    assert np.ptp(solution.reports["waits"]) > 20


def test_transduction():
    """It is the SVM of the labels that it gives."""
    solution, x = solve("transduction"), table("votes").iloc[:, 1:].to_numpy()
    found, w = scores(solution, "votes"), cp.Variable(16)
    margins = cp.multiply(np.r_[1, -1, np.sign(found[2:])], score := x @ w + cp.Variable())
    cost = cp.sum_squares(w) / 2 + 0.1 * cp.sum(cp.pos(1 - margins[2:]))
    least = cp.Problem(cp.Minimize(cost), [margins[:2] >= 1, cp.sum(score[2:]) == 0]).solve("CLARABEL")
    assert solution.objective == pytest.approx(least, rel=1e-6)
    assert_allclose(found, score.value, atol=1e-4)


def test_ratio_of_mixtures():
    """Each part's mean is that of its virtual data, its share of its class, and the multipliers' pull."""
    solution, (x, y, train) = solve("ratio_of_mixtures"), crabs()
    x, y, pull = x[train], y[train], solution.evaluate("multiplier(margin)")
    for s in (-1, 1):
        logs = f"[[E[logp(share[{s}], eye(2)[k]) + logp(part[{s}, k], x(r))] for k in 1..2] for r in train]"
        weights = special.softmax(solution.evaluate(logs), axis=1).T * ((y == s) + s * y * pull) + 0.25 * (y == s)
        means = solution.evaluate(f"[part[{s}, k].mean for k in 1..2]")
        assert_allclose(means, weights @ x / weights.sum(1, keepdims=True), rtol=1e-5)
    margins = y * scores(solution, "crabs")[train]
    assert_allclose(pull, np.maximum(5 - 1 / np.maximum(1 - margins, 0.2), 0), atol=1e-4)


def test_ratio_of_hmms():
    """Each chance of a long wait is that of the expected counts, weighted by class and by the multipliers."""
    solution, long = solve("ratio_of_hmms"), table("geyser").waiting.to_numpy() > 70
    runs = np.array([long[(10 * run + np.arange(1, 11)) * step % 299] for run in range(15) for step in (37, 1)], int)
    y, pull = np.tile([-1, 1], 15), np.ravel(solution.evaluate("multiplier(margin)"))
    for s in (-1, 1):
        moves = np.exp(solution.evaluate(f"[[E[logp(move[{s}, j], eye(2)[k])] for k in 1..2] for j in 1..2]"))
        emit = np.exp(solution.evaluate(f"[[E[logp(emit[{s}, k], v)] for k in 1..2] for v in 0..1]"))
        chances = np.array([forward_backward(np.ones(2), moves, emit[run])[1] for run in runs])
        counts = np.einsum("r,rik,riv->vk", (y == s) + s * y * pull, chances, np.eye(2)[runs]) + 1.5
        assert_allclose(solution.evaluate(f"[emit[{s}, k].p for k in 1..2]"), counts[1] / counts.sum(0), atol=1e-4)
