"""The working-set method for kernels of high rank, against scikit-learn and against Clarabel on the kernel's factor."""

import numpy as np
import pytest
from sklearn.svm import SVC, SVR, OneClassSVM

import maxentdsl
from maxentdsl.problem.blocks import process
from maxentdsl.solve import backends
from maxentdsl.solve.working_set import method as dual

HEAD = 'data train\nfeature x(r) = [r[k] for k in labels(train) where k != "y"]\n'
SVM = """prior f ~ GP(rbf({length}))
prior b ~ Flat
constraint margin: E[t.y * (f(x(t)) + b)] >= 1 for t in train {soft}
predict score(r) = E[f(x(r)) + b]
"""


def table(x, **more):
    return {f"x{k}": column for k, column in enumerate(x.T)} | more


def sample(rows, columns, noise=0.5, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, columns))
    return x, np.sin(2 * x[:, 0]) + x[:, 1] * x[:, -1] + noise * random.normal(size=rows)


def program(spec, x, y):
    return maxentdsl.compile(HEAD + spec, data={"train": table(x, y=y)})


def in_the_dual(monkeypatch, compiled):
    """Solves with no way back to the kernel's factor."""
    with monkeypatch.context() as patch:
        patch.setattr(backends, "reduced", None)
        return compiled.solve()


@pytest.mark.parametrize(
    ("rows", "columns", "length", "strength"),
    [(1500, 10, 2.0, 3), (400, 6, 1.5, 0.001), (500, 2, 0.25, 1000), (500, 4, 1.5, 100)],
)
def test_svm_is_scikit_learns(monkeypatch, rows, columns, length, strength):
    x, z = sample(rows, columns)
    new, y = sample(50, columns, seed=1)[0], np.sign(z)
    solution = in_the_dual(monkeypatch, program(SVM.format(length=length, soft=f"soft linear({strength})"), x, y))
    peer = SVC(C=strength, gamma=0.5 / length**2, tol=1e-9).fit(x, y)
    # libsvm keeps its kernel in single precision.
    assert solution.predict(table(new))["score"] == pytest.approx(
        peer.decision_function(new), abs=2e-5 * strength + 1e-5
    )
    assert set(np.flatnonzero(solution.evaluate("multiplier(margin)"))) == set(peer.support_)


def test_novelty_is_scikit_learns(monkeypatch):
    x, z = sample(500, 5)
    spec = """prior f ~ GP(rbf(1))
prior rho ~ Flat
constraint inside: E[f(x(t)) - rho] >= 0 for t in train soft linear(1)
reward 0.3 * count(train) * E[rho]
predict score(r) = E[f(x(r)) - rho]"""
    scores = in_the_dual(monkeypatch, program(spec, x, z)).predict(table(x))["score"]
    assert scores == pytest.approx(OneClassSVM(nu=0.3, gamma=0.5, tol=1e-9).fit(x).decision_function(x), abs=1e-5)


def test_regression_in_a_tube_is_scikit_learns(monkeypatch):
    x, z = sample(400, 5)
    spec = """prior f ~ GP(rbf(1))
prior b ~ Flat
constraint tube: E[f(x(t)) + b] == t.y within 0.2 for t in train soft linear(2)
predict score(r) = E[f(x(r)) + b]"""
    scores = in_the_dual(monkeypatch, program(spec, x, z)).predict(table(x))["score"]
    assert scores == pytest.approx(SVR(C=2, epsilon=0.2, gamma=0.5, tol=1e-9).fit(x, z).predict(x), abs=1e-5)


CLASSES = """prior f[c] ~ GP(matern32(1)) for c in -1..1
prior b[c] ~ Flat for c in -1..1
feature L(c, r) = f[c](x(r)) + b[c]
constraint margin: E[L(t.y, t)] >= 1 + max(E[L(c, t)] for c in -1..1 where c != t.y) for t in train {}
"""
COMPOSED = {
    "hard": SVM.format(length=1, soft=""),
    "quadratic": SVM.format(length=1, soft="soft quadratic(0.5)"),
    "exponential": SVM.format(length=1, soft="soft exponential(5)"),
    "classes": CLASSES.format("soft linear(2)"),
    "classes, quadratic": CLASSES.format("soft quadratic(1)"),
    "classes, exponential": CLASSES.format("soft exponential(3)"),
    "equalities": """prior f ~ GP(rbf(1) + 0.1 * linear(), sd = 3)
constraint exact: E[f(x(t))] == t.y for t in train where rownum(t) <= 10
constraint noisy: E[f(x(t))] == t.y for t in train where rownum(t) > 10 soft quadratic(0.3)""",
    "mixed": """prior f ~ GP(rbf(1))
prior g ~ GP(matern52(3))
prior w ~ Normal(0, 2)
prior a ~ Flat
prior b ~ Flat
constraint margin: E[t.y * (f(x(t)) + g(t.x0) + dot(w, x(t)) + 1000 * a + b)] >= 1 for t in train soft linear(1)
constraint rising: E[f(x(t) + 0.1) - f(x(t))] >= 0 for t in train where rownum(t) <= 15
constraint: -0.1 <= E[w] <= 0.1
reward E[f([0, 0, 0]) + w[1]] + 3""",
}


@pytest.mark.parametrize("whole_steps", [True, False])
@pytest.mark.parametrize("name", COMPOSED)
def test_composed_rows_match_clarabel(monkeypatch, name, whole_steps):
    monkeypatch.setattr(process, "LOW_RANK", 10)
    if not whole_steps:
        monkeypatch.setattr(dual.KernelSolver, "whole_steps", lambda solver, _: (solver.rows.origin, 1.0))
    x, z = sample(40, 3)
    compiled = program(COMPOSED[name], x, np.clip(np.round(z), -1, 1) if "classes" in name else np.sign(z))
    reference = compiled.to_cvxpy().solve(solver="CLARABEL")
    assert in_the_dual(monkeypatch, compiled).objective == pytest.approx(reference, rel=1e-6)


def test_a_bias_that_no_row_pins_is_at_its_middle(monkeypatch):
    x, y = sample(300, 6)[0], np.resize([1.0, -1.0], 300)
    solution = in_the_dual(monkeypatch, program(SVM.format(length=1, soft="soft linear(0.01)"), x, y))
    values = np.exp(-((x[:, None] - x) ** 2).sum(axis=2) / 2) @ (0.01 * y)
    assert solution.evaluate("E[b]") == pytest.approx(-(values[y > 0].max() + values[y < 0].min()) / 2, abs=1e-10)


def test_copies_of_a_row_share_its_multiplier(monkeypatch):
    x, z = sample(250, 5)
    spec = SVM.format(length=1, soft="")
    once, twice = (in_the_dual(monkeypatch, program(spec, np.tile(x, (k, 1)), np.tile(np.sign(z), k))) for k in (1, 2))
    halves = np.tile(once.evaluate("multiplier(margin)") / 2, 2)
    assert twice.evaluate("multiplier(margin)") == pytest.approx(halves, abs=1e-7)


def test_two_labels_for_one_input_conflict(monkeypatch):
    x, z = sample(300, 5)
    x[200], z[200] = x[7], -z[7]
    with pytest.raises(maxentdsl.Infeasible, match=r"2 conflict.*row 8\].*row 201\]"):
        in_the_dual(monkeypatch, program(SVM.format(length=1, soft=""), x, np.sign(z)))


def test_an_unopposed_reward_is_unbounded():
    spec = """prior f ~ GP(rbf(1))
prior rho ~ Flat
constraint inside: E[f(x(t)) - rho] >= 0 for t in train soft linear(1)
reward 1.5 * count(train) * E[rho]"""
    with pytest.raises(maxentdsl.Unbounded):
        program(spec, *sample(220, 5)).solve()


def test_saving_keeps_the_scores_and_the_priors_variance(monkeypatch, tmp_path):
    x, z = sample(300, 5)
    solution = in_the_dual(monkeypatch, program(SVM.format(length=1, soft="soft linear(1)"), x, np.sign(z)))
    solution.save(tmp_path / "svm.medz")
    loaded = maxentdsl.load_solution(tmp_path / "svm.medz")
    assert loaded.predict(table(x))["score"] == pytest.approx(solution.predict(table(x))["score"], abs=1e-12)
    difference = "Var[f([0, 0, 0, 0, 0]) - f([1, 0, 0, 0, 0])]"
    assert loaded.evaluate(difference) == pytest.approx(2 - 2 * np.exp(-0.5))


def test_a_working_set_past_the_limit_takes_turns(monkeypatch):
    x, z = sample(300, 6)
    compiled = program(SVM.format(length=1.5, soft="soft linear(1)"), x, np.sign(z))
    whole = compiled.solve()
    forces = whole.evaluate("multiplier(margin)")
    monkeypatch.setattr(dual, "MAX_FULL_RANK", int(np.count_nonzero((forces > 0) & (forces < 1))) + 2)
    assert in_the_dual(monkeypatch, compiled).objective == pytest.approx(whole.objective, rel=1e-10)


def test_the_time_limit_stops_it():
    x, z = sample(300, 5)
    with pytest.raises(maxentdsl.Inaccurate, match="time limit"):
        program(SVM.format(length=1, soft="soft linear(1)"), x, np.sign(z)).solve(time_limit=0)
