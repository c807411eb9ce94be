"""A kind of block that the package has never seen is solved, certified and refuted with no edit to a solver."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import expit, logit, rel_entr
from solve.solver_cases import between, term

from maxentdsl.errors import Infeasible
from maxentdsl.problem.blocks.protocol import ConicForm, Curved, NormalMean, Tilt
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.terms import Problem
from maxentdsl.solve import solve


class Coins(Curved):
    """Three independent fair coins: A(theta) = sum of log((1 + exp(theta)) / 2)."""

    name, size, cone = "coins", 3, "exp"

    def tilt(self, theta):
        return Tilt(float(np.sum(np.logaddexp(0, theta) - np.log(2))), expit(theta))

    def factor(self, theta):
        return np.diag(np.sqrt(expit(theta) * expit(-theta)))

    def support(self, direction):
        return float(np.maximum(direction, 0).sum())

    def conic(self, *usage):
        heads = cp.Variable(3)
        return ConicForm(heads, cp.sum(cp.rel_entr(heads, 0.5) + cp.rel_entr(1 - heads, 0.5)), [])


@pytest.mark.parametrize("solver", ["newton", "clarabel"])
def test_it_is_solved_beside_a_block_of_ours(solver):
    coins, shift = Coins(), NormalMean("shift", 1)
    total = term({coins: np.ones(3), shift: 1}, between(2.4 + logit(0.8), np.inf))
    fit = solve(Problem((coins, shift), (total,)), Settings(solver))
    assert (fit.solver, fit.cone) == (solver, "exp")
    assert fit.blocks[coins].mean == pytest.approx([0.8] * 3)
    assert fit.multipliers[total] == pytest.approx([logit(0.8)])
    assert fit.objective == pytest.approx(3 * rel_entr([0.8, 0.2], 0.5).sum() + logit(0.8) ** 2 / 2)


def test_what_it_cannot_reach_is_explained():
    coins = Coins()
    with pytest.raises(Infeasible, match="can reach 0 to 3, but must be 4"):
        solve(Problem((coins,), (term({coins: np.ones(3)}, between(4, 4)),)), Settings())
