"""Support vector machines, logistic regression and grouped choices."""

from functools import partial
from typing import NamedTuple

import numpy as np
from measure import Job, Score
from scipy.spatial.distance import cdist
from scipy.special import expit, logsumexp

import maxentdsl

# LinearSVC penalises its bias like a weight, so both sides take a column of ones in place of one.
LINEAR = """
data train
param C = 1
prior w ~ Normal(0, 1)
constraint margin: E[t.y * dot(w, t.x)] >= 1 for t in train soft linear(C)
report answer = E[w]
"""
RBF = """
data train
prior f ~ GP(rbf(4))
prior b ~ Flat
constraint margin: E[t.y * (f(t.x) + b)] >= 1 for t in train soft linear(1)
report answer = [multiplier(margin), E[b]]
"""
LOGISTIC = """
data train
prior w ~ Normal(0, 1)
observe t.y > 0 ~ Bernoulli(logit = dot(w, t.x)) for t in train
report answer = E[w]
"""
CHOICES = """
data train
prior w ~ Normal(0, 1)
model pick(r) = Softmax(dot(w, c.x) for c in train where c.group == r.group)
observe t ~ pick(t) for t in train where t.y > 0
report answer = E[w]
"""
GAMMA = 1 / (2 * 4**2)  # rbf(4), as scikit-learn spells it
CANDIDATES = 5
PATH = np.geomspace(0.01, 10, 20)  # of C


class Cases(NamedTuple):
    x: np.ndarray
    y: np.ndarray  # 1 or -1


def cases(width: int, rows: int) -> Cases:
    """Correlated inputs, the last of them 1, and classes that overlap."""
    rng = np.random.default_rng(0)
    weights = rng.normal(size=width)
    x = rng.normal(size=(rows, width)) + 0.5 * rng.normal(size=(rows, 1))
    x[:, -1] = 1
    logit = x @ weights
    return Cases(x, np.where(rng.random(rows) < expit(3 * logit / logit.std()), 1.0, -1.0))


def choices(rows: int) -> Cases:
    """Runs of candidates, one of each run chosen."""
    rng = np.random.default_rng(0)
    weights = rng.normal(0, 0.5, 10)
    x = rng.normal(size=(rows, 10))
    utility = (x @ weights + rng.gumbel(size=rows)).reshape(-1, CANDIDATES)
    return Cases(x, np.where(utility == utility.max(axis=1, keepdims=True), 1.0, -1.0).ravel())


def hinge_score(data: Cases, w: np.ndarray, price: float = 1) -> Score:
    return Score(w @ w / 2 + price * np.maximum(1 - data.y * (data.x @ w), 0).sum())


def path_score(data: Cases, path: list[np.ndarray]) -> Score:
    """Each objective is divided by its C, so that all count alike."""
    return Score(sum(hinge_score(data, w, price).objective / price for w, price in zip(path, PATH, strict=True)))


def kernel_score(data: Cases, answer: np.ndarray) -> Score:
    signed, bias = answer[:-1] * data.y, answer[-1]
    f = np.exp(-GAMMA * cdist(data.x, data.x, "sqeuclidean")) @ signed
    return Score(signed @ f / 2 + np.maximum(1 - data.y * (f + bias), 0).sum())


def logistic_score(data: Cases, w: np.ndarray) -> Score:
    return Score(w @ w / 2 + np.logaddexp(0, -data.y * (data.x @ w)).sum())


def choice_score(data: Cases, w: np.ndarray) -> Score:
    scores = data.x @ w
    return Score(w @ w / 2 + logsumexp(scores.reshape(-1, CANDIDATES), axis=1).sum() - scores[data.y > 0].sum())


def ours(spec: str, data: Cases):
    train = {**data._asdict(), "group": np.arange(len(data.y)) // CANDIDATES}
    return lambda: maxentdsl.compile(spec, data={"train": train}).solve().reports["answer"]


def from_columns(spec: str, data: Cases):
    names = [f"x{j}" for j in range(data.x.shape[1])]
    train = {"y": data.y, **{name: column.copy() for name, column in zip(names, data.x.T, strict=True)}}
    spec = spec.replace("t.x", f"[{', '.join(f't.{name}' for name in names)}]")
    return lambda: maxentdsl.compile(spec, data={"train": train}).solve().reports["answer"]


def warm_path(data: Cases):
    def run() -> list[np.ndarray]:
        program, solution, path = maxentdsl.compile(LINEAR, data={"train": data._asdict()}), None, []
        for price in PATH:
            solution = program.solve(params={"C": price}, start=solution)
            path.append(solution.reports["answer"])
        return path

    return run


def fresh_path(data: Cases):
    fresh = partial(maxentdsl.compile, LINEAR, data={"train": data._asdict()})
    return lambda: [fresh(params={"C": price}).solve().reports["answer"] for price in PATH]


def linear_svc(data: Cases):
    from sklearn.svm import LinearSVC

    model = LinearSVC(loss="hinge", fit_intercept=False, tol=1e-4, max_iter=10**7, random_state=0)
    return lambda: model.fit(*data).coef_[0]


def svc(data: Cases):
    from sklearn.svm import SVC

    def run() -> np.ndarray:
        model = SVC(gamma=GAMMA, tol=1e-5, cache_size=1000).fit(*data)
        multipliers = np.zeros(len(data.y))
        multipliers[model.support_] = np.abs(model.dual_coef_[0])
        return np.r_[multipliers, model.intercept_]

    return run


def logistic_regression(solver: str, data: Cases):
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(solver=solver, fit_intercept=False, tol=1e-8, max_iter=1000)
    return lambda: model.fit(*data).coef_[0]


_regressions = {
    f"LogisticRegression, {solver}": partial(logistic_regression, solver)
    for solver in ("lbfgs", "newton-cholesky", "newton-cg")
}
JOBS = [
    Job(
        "svm",
        "linear SVM, 20,000 rows by 50",
        20_000,
        partial(cases, 50),
        hinge_score,
        partial(ours, LINEAR),
        {"LinearSVC": linear_svc},
        target=6,
    ),
    Job(
        "path",
        "the same for 20 values of C from 0.01 to 10, each solve the next one's `start`",
        20_000,
        partial(cases, 50),
        path_score,
        warm_path,
        {"20 fresh compiles and solves": fresh_path},
        target=2,
        grows=False,
    ),
    Job(
        "rbf",
        "RBF SVM, 5,000 rows by 20",
        5_000,
        partial(cases, 20),
        kernel_score,
        partial(ours, RBF),
        {"SVC": svc},
        grows=False,
    ),
    Job(
        "logistic",
        "logistic regression, 200,000 rows by 50",
        200_000,
        partial(cases, 50),
        logistic_score,
        partial(ours, LOGISTIC),
        _regressions,
        target=1.5,
    ),
    Job(
        "logistic-columns",
        "the same, from separate columns",
        200_000,
        partial(cases, 50),
        logistic_score,
        partial(from_columns, LOGISTIC),
        _regressions,
        target=2.5,
    ),
    Job("choices", "100,000 rows of grouped choices", 100_000, choices, choice_score, partial(ours, CHOICES)),
]
