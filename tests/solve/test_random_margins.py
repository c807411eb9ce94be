"""Seeded random classifiers with columns in odd units. An LP on the plain columns says which are feasible."""

import numpy as np
import pytest
from scipy.optimize import linprog

import maxentdsl

SPEC = """data t
prior w[k] ~ {prior} for k in 1..3
prior b[k] ~ Flat for k in 1..3
feature L(r, k) = dot(w[k], r.x) + b[k]
constraint margin: E[L(r, r.c) - L(r, k)] >= 1 for r in t for k in 1..3 where k != r.c
{more}
report lead = min(E[L(r, r.c) - L(r, k)] for r in t for k in 1..3 where k != r.c)"""
SOFTMAX = "observe r.c ~ Softmax(L(r, k) for k in 1..3) for r in t"


def case(seed, twin=False):
    """With `twin`, a third column differs from the first by a 4,096th, in units that are 1e13 times smaller."""
    random = np.random.default_rng(seed)
    x = np.round(random.normal(size=(12, 2)) * 64) / 64
    label = (x @ random.normal(size=(2, 3)) + random.choice([0, 1.5]) * random.normal(size=(12, 3))).argmax(axis=1)
    if twin:
        x = np.column_stack([x, np.round(random.normal(size=12) * 64) / 64])
    ones, eye = np.column_stack([x, np.ones(12)]), np.eye(3)
    rows = np.array([np.kron(eye[c] - eye[k], z) for z, c in zip(ones, label, strict=True) for k in range(3) if k != c])
    feasible = linprog(np.zeros(rows.shape[1]), -rows, -np.ones(len(rows)), bounds=(None, None)).status == 0
    if twin:
        x = x @ [[2.0**23, 0, 2.0**-20], [0, 1, 0], [0, 0, 2.0**-32]]
    else:
        x = (x + random.choice([0, 2000], 2)) * random.choice([1, 2.0**-10, 2.0**20], 2)
    return {"t": {"x": x, "c": label + 1}}, feasible


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize(
    ("prior", "twin", "more"),
    [("Normal(0, 1)", False, ""), ("Flat", False, ""), ("Flat", True, ""), ("Normal(0, 30)", False, SOFTMAX)],
)
def test_the_verdict_does_not_depend_on_the_units(prior, twin, more, seed):
    data, feasible = case(seed, twin)
    program = maxentdsl.compile(SPEC.format(prior=prior, more=more), data=data)
    if feasible and more and len(set(data["t"]["c"])) < 3:  # the absent class's bias falls for ever
        with pytest.raises(maxentdsl.Unbounded):
            program.solve()
    elif feasible:
        assert program.solve().reports["lead"] >= 1 - 1e-6
    else:
        with pytest.raises(maxentdsl.Infeasible, match="margin"):
            program.solve()


@pytest.mark.parametrize("seed", range(10))
def test_a_ray_of_an_infeasible_problem_is_not_unbounded(seed):
    data, feasible = case(seed)
    program = maxentdsl.compile(SPEC.format(prior="Normal(0, 1)", more="reward E[b[1] + b[2] + b[3]]"), data=data)
    with pytest.raises(maxentdsl.Unbounded if feasible else maxentdsl.Infeasible):
        program.solve()
