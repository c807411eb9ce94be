"""Feasibility as a question of its own. The program over a table's hull is checked by one over its probabilities."""

from contextlib import nullcontext, suppress

import numpy as np
import pytest
from scipy.optimize import linprog
from solve.solver_cases import moments, tabulated

import maxentdsl
from maxentdsl.solve.newton.feasibility import phase_one
from maxentdsl.solve.newton.system import System


@pytest.mark.parametrize("seed", range(12))
def test_targets_are_refuted_just_beyond_the_hull_and_not_just_within(seed):
    random = np.random.default_rng(seed)
    features, direction = random.normal(size=(15, 3)) * [1, 1e6, 1e-5], random.normal(size=3)
    direction *= features.std(axis=0)
    centre = features.mean(axis=0)
    equal = np.block([[((features - centre) / direction).T, -np.ones((3, 1))], [np.ones(15), 0]])
    reach = -linprog(-np.eye(16)[-1], A_eq=equal, b_eq=[0, 0, 0, 1]).fun
    for share in (1 - 1e-6, 1 + 1e-6):
        system = System(moments(tabulated(features.T), centre + share * reach * direction))
        assert (phase_one(system, np.inf, tables=True) is not None) == (share > 1)


@pytest.mark.parametrize("reward", [10, 20, 30, 50, 100])
def test_a_condition_that_a_reward_makes_improbable_is_met_or_refused(reward):
    """Masses of 4 to 1 on the first two outcomes meet the constraint, however small they are."""
    spec = f"random x in 1..3\nconstraint c: E[x | x != 3] == 1.2\nreward {reward} * P[x == 3]"
    with suppress(maxentdsl.Inaccurate) if reward > 30 else nullcontext():
        first, second, _ = maxentdsl.compile(spec).solve().probabilities("x")
        assert first / second == pytest.approx(4, rel=1e-5)


@pytest.mark.parametrize("weight", [1e-8, 1e-11, 1e-13])
def test_a_condition_that_is_costly_to_meet_becomes_rare(weight):
    """Given x != 3 all mass is nearly on the outcome of tiny prior, at a KL of K. So P[x != 3] is about exp(-K)."""
    spec = f"random x in 1..3\nprior x ~ Weights({weight} if x == 1 else 1)\nconstraint c: E[x | x != 3] == 1.001"
    masses = maxentdsl.compile(spec).solve().probabilities("x")
    given = np.array([0.999, 0.001])
    assert masses[:2] == pytest.approx(given * np.exp(-given @ np.log(given / [weight, 1])), rel=0, abs=1e-5 * weight)
