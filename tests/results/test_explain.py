"""`explain` writes expressions of the language, so its claims are tested by evaluating them at the solution."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import maxentdsl
from maxentdsl.results.explain import describe_explanation, explanation

EXAMPLES = Path(__file__).parents[2] / "examples"
RANDOM = np.random.default_rng(0)
ROWS = {"u": RANDOM.normal(size=20), "v": RANDOM.normal(size=20), "y": np.resize([1.0, -1.0], 20)}
DIE = "random face in 1..6\nprior face ~ Weights(face)\n"
MARGINS = """data t
prior w ~ {w}
prior b ~ {b}
feature x(r) = [r.u, r.v]
discriminant L(r) = {L}
constraint margin: {relation} for r in t soft {soft}
"""


def margins(w="Normal(0, 1)", b="Flat", L="dot(w, x(r)) + b", relation="E[r.y * L(r)] >= 1", soft="linear(2)"):
    return MARGINS.format(w=w, b=b, L=L, relation=relation, soft=soft)


def explained(text):
    program = maxentdsl.compile(text, data={"t": ROWS} if "data t" in text else None)
    return explanation(program._job.compiled)["derivation"], program.solve()


def equations(derivation):
    """Each `name = formula` of the solution and the dual, with the lines of a long sum joined."""
    text = re.sub(r"\n +([-+] )", r" \1", "\n".join(derivation["solution"] + derivation["dual"]))
    found = dict(re.findall(r"^(?:where)? *(\S.*?) = (.*)$", text, re.MULTILINE))
    return found | {"dual": re.search(r"^maximise +(.*)", text, re.MULTILINE)[1]}


def evaluable(text, known):
    """With the solution's multipliers, and each name that the derivation defines written out."""

    def defined(match):
        name = match[0]
        if name.startswith("log Z_") and name not in known:
            part = name.replace("log Z", "S")
            return f"log(prior(E[exp({evaluable(part if part in known else 'S', known)})]))"
        return f"({evaluable(known[name], known)})"

    text = re.sub(r"log Z\w*|\btheta_\w+|\bS(_\w+)?\b", defined, text)
    text = re.sub(r"lower_(\w+)", r"max(0, lambda_\1)", re.sub(r"upper_(\w+)", r"min(0, lambda_\1)", text))
    return re.sub(r"lambda_(\w+)", r"multiplier(\1)", text).replace(")[r]", ")[rownum(r)]")


DUALS = [
    DIE + "constraint m: E[face] == 3",
    DIE + "constraint m: 3 == E[face]",
    DIE + "constraint m: 3 >= 2 * E[face] - 1 - P[face == 1]",
    DIE + "constraint m: E[face] <= 3 soft linear(0.1)",
    DIE + "constraint m: E[face] <= 2 soft exponential(3)",
    DIE + "constraint m: E[face] == 3 within 0.2 soft quadratic(1 / 2)",
    DIE + "constraint m: 2 <= E[face] <= 3\nconstraint n: 0.9 >= P[face == 1] >= 0.5",
    DIE + "constraint m: P[face == 2] + 2 <= E[face] <= 9 * P[face == 3]",
    DIE + "constraint m: E[[face, face^2]] == [3, 11] within [0.1, 0.2]",
    DIE + "constraint m: [E[face], P[face > 4]] == [3, 0.1]",
    DIE + "constraint m: E[face^k] == 3^k + k - 1 for k in 1..2",
    DIE + "constraint m: P[face == 1] == 2 * P[face == 6]",
    DIE + "constraint m: E[face | face > 2] == 4",
    DIE + "constraint m: E[face | face > 2] == 4 within 0.1",
    DIE + "constraint m: 3.5 <= E[face | face % 2 == 0] <= 4",
    DIE
    + "feature gap(a) = E[face] - a  # a comment\nconstraint m: gap(1 + # another\n 2) == 0\nreward 2 * P[face == 2]",
    DIE + "random c in 0..1\nprior c ~ Weights(1 + c)\nconstraint m: E[face * c] == 1",
    DIE + "prior b ~ Normal(0, 2)\nconstraint m: E[face - b / 2 + 1] == 2",
    "prior x ~ Normal(0, 1)\nconstraint m: P[x > 1] == 0.3",
    margins(),
    margins(b="Normal(0, 3)", soft="exponential(4)"),
    margins(w="Normal(0, 2)", L="b - dot(x(r) / 3, 2 * w) + r.u", soft="quadratic(1)"),
    margins(relation="1 <= r.y * E[L(r)]") + "reward E[b] / 2",
    margins(relation="E[L(r)] == r.y within 0.3"),
]


@pytest.mark.parametrize("text", DUALS)
def test_the_dual_at_the_multipliers_is_the_objective(text):
    derivation, solution = explained(text)
    known = equations(derivation)
    assert solution.objective != pytest.approx(0, abs=1e-3)
    assert solution.evaluate(evaluable(known["dual"], known)) == pytest.approx(solution.objective, abs=1e-6)
    conditions = [line[12:] for line in derivation["dual"][:-1] if re.search(r"<|>|== 0", line) and "sum(" not in line]
    for condition in (each for each in conditions if not each.startswith(("lower", "upper", "+", "-", "min"))):
        text = evaluable(condition, known)
        if text.endswith(" == 0"):
            assert solution.evaluate(text.removesuffix(" == 0")) == pytest.approx(0, abs=1e-6)
        else:
            assert solution.evaluate(f"min({text})" if " for " in text else text) == 1


def test_a_normals_mean_is_its_priors_moved_by_theta():
    derivation, solution = explained(margins(w="Normal(1, 2)"))
    known = equations(derivation)
    assert known["theta_w"] == "sum(lambda_margin[r] * r.y * x(r) for r in t)"
    assert known["P(w)"] == "Normal(mean + 2^2 * theta_w, 2)"
    assert_allclose(solution.evaluate(evaluable("1 + 2^2 * theta_w", known)), solution.evaluate("E[w]"), atol=1e-6)


def test_a_processes_mean_is_the_stated_sum_of_kernels():
    derivation, solution = explained(margins(w="GP(rbf(1), sd = 3)", L="w(r.u) + b"))
    known = equations(derivation)
    mean = evaluable(known["E[w(new_input)]"], known).replace("kernel(r.u, new_input)", "exp(-(r.u - 0.3)^2 / 2)")
    assert solution.evaluate(mean) == pytest.approx(solution.evaluate("E[w(0.3)]"), abs=1e-6)


def test_an_observations_multiplier_is_its_residual():
    text = """data t
prior w ~ Normal(0, 2)
model m(r) = Bernoulli(logit = dot(w, [r.u, 1]))
observe r.y > 0 ~ m(r) for r in t"""
    derivation, solution = explained(text)
    assert "where T is y for `logit`" in derivation["multipliers"][0]
    theta = equations(derivation)["theta_w"].replace("alpha_line4[r]", "((r.y > 0) - m(r).p)")
    assert_allclose(4 * solution.evaluate(theta), solution.evaluate("E[w]"), atol=1e-6)


def test_a_member_of_a_family_gets_only_its_own_terms():
    text = """data t
prior w[s] ~ Normal(0, 1) for s in [-1, 1]
constraint c: E[dot(w[r.y], [r.u, 1])] == r.v for r in t soft quadratic(1)"""
    derivation, solution = explained(text)
    theta = evaluable(equations(derivation)["theta_w[i]"], {}).replace("== i", "== -1")
    assert_allclose(solution.evaluate(theta), solution.evaluate("E[w[-1]]"), atol=1e-6)


@pytest.mark.parametrize(
    "L", ["dot(w, x(r)) + w[1] + b", "dot(dot(matrix([1, 2], [3, 4]), w), x(r)) + b", "dot(w + b, x(r))"]
)
def test_a_coefficient_that_the_text_does_not_show_is_not_guessed(L):
    known = equations(explained(margins(L=L).replace("prior w", "random w in reals(2)\nprior w"))[0])
    name = "b" if "w + b" in L else "w"
    assert known[f"theta_{name}"] == f"the coefficient of {name} in S"


def test_the_sizes_are_those_of_the_textbook_svm():
    fields = explanation(maxentdsl.compile(margins(), data={"t": ROWS})._job.compiled)
    assert (fields["cone"], fields["sizes"]["variables"], fields["sizes"]["inequalities"]) == ("qp", 2 + 1 + 20, 2 * 20)


def test_a_huge_program_is_not_built():
    text = "random k in 1..1000000\nconstraint: E[k] == 10"
    fields = explanation(maxentdsl.compile(text)._job.compiled)
    assert fields["sizes"] is None
    assert "1,000,000 outcomes, 1 moment" in describe_explanation(fields)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.med")), ids=lambda path: path.stem)
def test_every_example_is_derived_in_full(path):
    fields = json.loads(json.dumps(explanation(maxentdsl.load(path)._job.compiled), allow_nan=False))
    uncounted = "too large" in fields["derivation"]["program"][-1] or "tangents" in fields["derivation"]
    assert (fields["sizes"] is None) == (fields["cone"] == "smooth" or uncounted)
    text = describe_explanation(fields)
    assert "* tangent(logp(" in text or not re.search("= the (coefficient|terms) of|part of S", text)
