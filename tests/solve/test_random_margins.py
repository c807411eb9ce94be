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


def case(seed):
    random = np.random.default_rng(seed)
    x = np.round(random.normal(size=(12, 2)) * 64) / 64
    label = (x @ random.normal(size=(2, 3)) + random.choice([0, 1.5]) * random.normal(size=(12, 3))).argmax(axis=1)
    ones, eye = np.column_stack([x, np.ones(12)]), np.eye(3)
    rows = np.array([np.kron(eye[c] - eye[k], z) for z, c in zip(ones, label, strict=True) for k in range(3) if k != c])
    feasible = linprog(np.zeros(9), -rows, -np.ones(len(rows)), bounds=(None, None)).status == 0
    x = (x + random.choice([0, 2000], 2)) * random.choice([1, 2.0**-10, 2.0**20], 2)
    return {"t": {"x": x, "c": label + 1}}, feasible


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("prior", ["Normal(0, 1)", "Flat"])
def test_the_verdict_does_not_depend_on_the_units(prior, seed):
    data, feasible = case(seed)
    program = maxentdsl.compile(SPEC.format(prior=prior, more=""), data=data)
    if feasible:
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
