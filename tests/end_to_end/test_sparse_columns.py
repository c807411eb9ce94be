"""A sparse column gives what its dense copy gives, and stays sparse where a dense copy would be refused."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import maxentdsl
from maxentdsl.semantics.values import limits
from maxentdsl.sklearn import MaxentClassifier

RNG = np.random.default_rng(0)
X = sparse.random_array((300, 60), density=0.08, rng=RNG, format="csr")
Y = np.where(X @ RNG.normal(size=60) + 0.3 * RNG.normal(size=300) > 0, 1.0, -1.0)
REST = {"y": Y, "c": np.array(["a", "b", "c"])[RNG.integers(3, size=300)], "z": RNG.normal(size=300)}
W = "prior w ~ Normal(0, 1)\nreport answer = E[w]\n"
BY_CLASS = 'prior w[c] ~ Normal(0, 1) for c in levels(t.c)\nreport answer = E[w["b"]]\n'
LOGISTIC = W + "observe r.y > 0 ~ Bernoulli(logit = dot(w, r.x)) for r in t\n"
HINGE = W + "constraint margin: E[r.y * dot(w, r.x)] >= 1 for r in t soft linear(1)\n"


def solved(text, x=X, rest=REST, **options):
    return maxentdsl.compile(f"data t\n{text}", data={"t": {"x": x, **rest}}).solve(**options)


STAYS_SPARSE = [
    LOGISTIC + "report more = Var[dot(w, t[3].x)]",
    HINGE,
    W + "constraint margin: r.y * dot(r.x, E[w]) >= 1 for r in t where r.z > 0 soft quadratic(1)",
    W + "observe r.z ~ Normal(dot(w, [1, 2 * r.x, r.y]), 1) for r in t",
    W + "observe r.z ~ Normal(dot(w, r.y * sqrt(r.x) + (r.x > 0.5) - r.x^2 / 3), 1) for r in t",
    W + "feature f(r) = r.x if r.y > 0 else 0\nreward sum(E[dot(w, f(r))] for r in t)",
    W + "data u = [{v = r.x / (1 + sum(r.x)), z = r.z} for r in t]\nobserve r.z ~ Normal(dot(w, r.v), 1) for r in u",
    "prior w ~ Normal(0.5, 2)\nobserve r.z ~ Normal(dot(w, r.x), 1) for r in t\nreport answer = E[w]",
    BY_CLASS + "observe r.c ~ Softmax(dot(w[c], r.x) for c in levels(t.c)) for r in t",
    BY_CLASS + "constraint m: min(E[dot(w[r.c] - w[c], r.x)] for c in levels(t.c) where c != r.c) >= 1"
    " for r in t soft linear(1)",
    "random s in t\nconstraint m: E[s.x] == mean(r.x for r in t where r.y > 0) soft quadratic(100)\n"
    "report answer = E[s.x]",
    "report answer = [t[2].x[7], sum(t[5].x), dot(t[1].x, t[1].x), sum(r.x[4] for r in t)]\n"
    "report more = [sum(dot(r.x, r.x) for r in t)]",
]
TURNS_DENSE = [
    W + "observe r.z ~ Normal(dot(w, exp(r.x) + 1), 1) for r in t",
    "prior f ~ GP(rbf(1))\nobserve r.z ~ Normal(f(r.x), 1) for r in t\nreport answer = E[f(t[1].x)]",
    "report answer = [max(t[1].x), max(r.x for r in t), sd(r.x for r in t), sum(outer(t[1].x, t[2].x))]",
]


@pytest.mark.parametrize("text", STAYS_SPARSE + TURNS_DENSE)
def test_it_gives_what_the_dense_column_gives(monkeypatch, text):
    expected = solved(text, X.toarray())
    if text in STAYS_SPARSE:
        monkeypatch.setattr(limits, "CELLS", 8000)
    found = solved(text)
    assert found.objective == pytest.approx(expected.objective, rel=1e-8)
    for name, value in expected.reports.items():
        assert found.reports[name] == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize(
    ("text", "peer"),
    [
        (LOGISTIC, LogisticRegression(fit_intercept=False, tol=1e-10, solver="newton-cg")),
        (HINGE, LinearSVC(loss="hinge", fit_intercept=False, tol=1e-9, max_iter=10**5)),
    ],
)
def test_a_wide_column_is_fitted_saved_and_predicted(tmp_path, text, peer):
    x = sparse.random_array((1000, 3000), density=0.005, rng=1, format="csr")
    y = np.sign(x @ np.random.default_rng(1).normal(size=3000) + 0.01)
    wide = sparse.csr_matrix((x.data, x.indices * 30, x.indptr), shape=(1000, 90_000))
    solved(text + "predict score(r) = E[dot(w, r.x)]", wide, {"y": y}).save(tmp_path / "fit.medz")
    scores = maxentdsl.load_solution(tmp_path / "fit.medz").predict({"x": wide.tocsc()})["score"]
    assert scores == pytest.approx(peer.fit(x, y).decision_function(x), abs=1e-6)


def test_the_estimators_take_a_sparse_x():
    text = "data t\n" + LOGISTIC.replace("r.x", "r.inputs") + "predict score(r) = dot(E[w], r.inputs)"
    peer = LogisticRegression(fit_intercept=False, tol=1e-10, solver="newton-cg").fit(X, Y)
    found = MaxentClassifier(text).fit(X.tocoo(), Y).decision_function(X)
    assert found == pytest.approx(peer.decision_function(X), abs=1e-6)


def test_repeated_entries_add_up_and_the_users_matrix_is_untouched():
    x = sparse.csr_array(([1, 2, 4], [1, 0, 1], [0, 3]), shape=(1, 2), dtype=float)
    assert solved("report answer = t[1].x^2", x, {}).reports["answer"] == pytest.approx([4, 25])
    assert x.indices.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("x", "text", "message"),
    [
        (sparse.csr_array([[0, 1], [np.nan, 0]]), "report a = t[1].x", "row 2, column `x`: a sparse column must hold"),
        (sparse.csr_array([[1j]]), "", "matrix of real numbers"),
        (sparse.csr_array((10**4, 10**6)), "report a = sum(exp(r.x) for r in t)", "keep a sparse vector sparse"),
        (sparse.csr_array((2, 10**8)), W + "reward E[dot(w, t[1].x)]", "the limit is 20,000,000"),
    ],
)
def test_what_is_refused(x, text, message):
    with pytest.raises(maxentdsl.MaxentError, match=message):
        solved(text, x, {})
