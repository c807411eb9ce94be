"""`Program.export`, against closed forms and against specs that state the added constraint themselves."""

import json

import cvxpy as cp
import numpy as np
import pytest
from scipy import optimize, special

import maxentdsl
from maxentdsl.cli import main

DIE = "random face in 1..6\nconstraint average: E[face] == 4.5\n"
FACES = np.arange(1, 7)
TILT = optimize.brentq(lambda theta: special.softmax(theta * FACES) @ FACES - 4.5, 0, 1)
NORMAL = "random w in reals(2)\nprior w ~ Normal([1, -1], 3)\nconstraint far: E[dot(w, [1, 2])] >= 14\n"
FAMILY = "random m[k] in reals for k in 1..40\nprior m[k] ~ Normal(k, 2) for k in 1..40\n"
FAMILY += "constraint all: sum(E[m[k]] for k in 1..40) == 900\n"
GP = "prior f ~ GP(rbf(1))\nconstraint high: E[f(x)] >= x for x in [0, 1, 2]\n"
MERGED = "random k in 1..120000\nconstraint low: P[k <= 30000] == 0.5\nconstraint lowest: P[k <= 100] <= 0.9\n"
LINE = "random x in interval(0, 1)\nconstraint mean: E[x] == 0.3\n"
ADDED = [
    (DIE, "P[face == 6]", 0.2),
    (DIE, "[P[face == k] for k in 1..6]", 0.3),
    (DIE, "max(P[face == k] for k in 3..6) + abs(E[face^2] - 20) / 10", 0.5),
    (DIE + "random coin in 0..1\nconstraint c: E[coin * face] == 3", "E[coin] + P[face == 1]", 0.65),
    (NORMAL, "E[w]", 4.8),
    (NORMAL, "E[dot(w, [1, 1])] + 2", 9),
    (FAMILY, "[E[m[k]] for k in [3, 40]]", 30),
    (GP, "E[f(1)]", 1.01),
    (MERGED, "P[k <= 100]", 0.001),
    (LINE, "E[x^2]", 0.12),
    ("random x in interval(0, 1)\nconstraint c: E[x^k] == 2 / (k + 2) for k in 1..8", "E[x^9]", 0.5),
    ("random x in reals(2)\nconstraint c: E[outer(x, x)] <= 2", "E[x[1]^2]", 1),
    ("random x in reals(2)\nconstraint c: E[x[1]^2 + 9 * x[2]^2] <= 2", "-eigmin(E[outer(x, x)])", -0.15),
]


@pytest.mark.parametrize(("spec", "side", "bound"), ADDED, ids=[side for _, side, _ in ADDED])
def test_a_constraint_added_in_cvxpy_is_the_one_added_in_the_spec(spec, side, bound):
    export, wanted = (
        maxentdsl.compile(spec).export(),
        maxentdsl.compile(f"{spec}\nconstraint added: {side} <= {bound}").solve(),
    )
    expression = export.expression(side)
    mine = cp.Problem(export.problem.objective, [*export.problem.constraints, expression <= bound])
    assert mine.solve(solver="CLARABEL") == pytest.approx(wanted.objective, rel=1e-6, abs=1e-6)
    assert expression.value == pytest.approx(wanted.evaluate(side), abs=2e-3)
    assert expression.shape == np.shape(wanted.evaluate(side))


@pytest.mark.parametrize("unit", [1, 1e-6, 1e9])
def test_variables_and_duals_are_in_the_specs_units(unit):
    export = maxentdsl.compile(f"random face in 1..6\nconstraint average: E[face * {unit}] == {4.5 * unit}").export()
    export.problem.solve()
    (average,) = export.constraint("average")
    assert any(average is each for each in export.problem.constraints)
    assert average.dual_value * unit == pytest.approx([TILT], rel=1e-3)
    assert export.problem.var_dict["face"].value == pytest.approx(special.softmax(TILT * FACES), abs=1e-4)


def test_a_normal_unknowns_variable_is_its_mean():
    """The mean moves by 9 lambda (1, 2), which must raise the row from -1 to 14."""
    export = maxentdsl.compile(NORMAL).export()
    export.problem.solve()
    assert export.problem.var_dict["w"].value == pytest.approx([4, 5], abs=1e-6)
    assert export.constraint("far")[0].dual_value == pytest.approx([1 / 3], abs=1e-6)
    family = maxentdsl.compile(FAMILY).to_cvxpy()
    family.solve()
    assert family.var_dict["m"].value == pytest.approx(np.arange(1, 41) + 2, abs=1e-6)


def test_a_bound_on_ratio_can_be_left_out():
    export = maxentdsl.compile(DIE + "constraint cap: ratio(face) <= 1.8").export()
    rest = [each for each in export.problem.constraints if each.id not in {c.id for c in export.constraint("cap")}]
    free = maxentdsl.compile(DIE).solve().objective
    assert cp.Problem(export.problem.objective, rest).solve() == pytest.approx(free, abs=1e-6)
    assert export.problem.solve() > free + 1e-3


@pytest.mark.parametrize(
    ("spec", "text", "cause"),
    [
        (DIE, "E[fase]", "fase"),
        (DIE, "E[face", r"\["),
        (DIE, "face", "this is random"),
        (DIE, "E[face]^2", "not affine"),
        (DIE, "E[face | face > 2]", "ratio"),
        (DIE, "entropy(face)", "Bound it in the spec"),
        (DIE + "random coin in 0..1", "E[coin * face]", "no joint distribution"),
        (NORMAL, "E[w[1]^2]", "more of an unknown"),
        (MERGED, "E[k]", "merged"),
    ],
)
def test_what_the_program_cannot_hold_is_refused_and_changes_nothing(spec, text, cause):
    program = maxentdsl.compile(spec)
    export = program.export()
    with pytest.raises(maxentdsl.SpecError, match=cause):
        export.expression(text)
    assert program.to_cvxpy().solve() == pytest.approx(program.solve().objective, abs=1e-6)


@pytest.mark.parametrize(("spec", "text"), [(GP, "E[f(0.5)]"), (LINE, "P[x > 0.37]")])
def test_an_approximation_warns_until_the_spec_mentions_it(spec, text):
    with pytest.warns(UserWarning, match="Mention it"):
        maxentdsl.compile(spec).export().expression(text)
    program = maxentdsl.compile(f"{spec}reward 0 * {text}")
    export = program.export()
    export.problem.solve()
    assert export.expression(text).value == pytest.approx(program.solve().evaluate(text), abs=1e-4)


def test_an_unknown_constraint_gets_a_suggestion():
    with pytest.raises(maxentdsl.SpecError, match="no constraint `avrage`") as caught:
        maxentdsl.compile(DIE).export().constraint("avrage")
    assert "average" in caught.value.hint


@pytest.mark.parametrize("fault", ["SCS_ITERATIONS", "_run"])
def test_every_output_says_when_newton_took_over(fault, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(f"maxentdsl.solve.conic.backend.{fault}", {"_run": lambda *_: "stalled"}.get(fault, 3))
    spec, page, said = tmp_path / "die.med", tmp_path / "die.html", "method solved this"
    spec.write_text(DIE)
    assert main(["solve", str(spec), "--solver", "scs", "--html", str(page)]) == 0
    assert said in "".join(capsys.readouterr())
    assert said in page.read_text("utf-8")
    main(["solve", str(spec), "--solver", "scs", "--json"])
    assert said in json.loads(capsys.readouterr().out)["warnings"][0]
