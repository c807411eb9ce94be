"""A large family of tabulated variables is one block, and gives what its members give one at a time."""

import json

import numpy as np
import pyarrow.csv
import pytest

import maxentdsl
from maxentdsl import cli
from maxentdsl.semantics.layout import batches

AREAS, RNG = 6, np.random.default_rng(0)
PEOPLE = {
    "sex": np.array(["f", "m"])[RNG.integers(2, size=240)],
    "age": np.array(["young", "middle", "old"])[RNG.integers(3, size=240)],
    "income": 1000 + RNG.normal(size=240),
    "home": np.r_[np.arange(200) % AREAS, np.zeros(40)] + 1,
    "base": RNG.uniform(1, 3, size=240),
}
LEVELS = [("sex", "f"), ("sex", "m"), ("age", "young"), ("age", "middle"), ("age", "old")]
SHARES = np.hstack([RNG.dirichlet([9] * 2, AREAS), RNG.dirichlet([9] * 3, AREAS)])
SHARED = f"random u[z] in d for z in 1..{AREAS}\n"
OWN = f"random u[z] in [r for r in d where r.home == z] for z in 1..{AREAS}\n"
MARGINS = "constraint margin: P[u[t.zone][t.variable] == t.level] == t.share for t in targets"
EACH = f" for z in 1..{AREAS}"
REPORTS = f"""
report means = [[E[u[z].income], Var[u[z].income], ess(u[z]), kl(u[z]), E[u[z].base | u[z].sex == "f"]]{EACH}]
report more = [prior(E[u[2].base]), quantile(u[3].income, 0.4), E[u[1].base * u[2].base], E[rownum(u[2])]]
report pulls = multiplier(margin)
"""


@pytest.fixture(autouse=True)
def few_members_are_a_batch(monkeypatch):
    monkeypatch.setattr(batches, "FEWEST", 2)


def targets(shares):
    variable, level = np.tile(LEVELS, (len(shares), 1)).T
    zone = np.repeat(np.arange(len(shares)) + 1, len(LEVELS))
    return {"zone": zone, "variable": variable, "level": level, "share": shares.ravel()}


def program(text, shares=SHARES):
    return maxentdsl.compile(f"data d\ndata targets\n{text}", data={"d": PEOPLE, "targets": targets(shares)})


def changed(area, ages):
    shares = SHARES.copy()
    shares[area - 1, 2:] = ages
    return shares


def is_batched(solution):
    return solution._solved.compiled.assembly.problem.batched


@pytest.mark.parametrize(
    "text",
    [
        SHARED + MARGINS,
        OWN + MARGINS,
        OWN + f"prior u[z] ~ Weights(u[z].base){EACH}\n" + MARGINS.replace(" for", " within 0.02 for"),
        SHARED
        + f"prior u[z] ~ Weights(u[z].base * (1 + 4 * (u[z].home == z))){EACH}\n"
        + MARGINS
        + ' where t.level != "m" and t.level != "old" soft linear(0.3)',
        SHARED + f"prior u[z] ~ Weights(u[z].base){EACH}\n" + MARGINS + " where t.zone > 1 soft quadratic(50)",
        SHARED + MARGINS + f"\nconstraint national: mean(E[u[z].income]{EACH}) >= 1000.2",
        OWN + MARGINS + f"\nconstraint own: E[[u[z].income, u[z].base]] == [1000 + z / 50, 2]{EACH}",
        SHARED + MARGINS + f"\nreward sum(z * E[u[z].base]{EACH})",
    ],
)
def test_it_agrees_with_clarabel_on_each_member(text):
    found, expected = (program(text + REPORTS).solve(solver) for solver in ("auto", "clarabel"))
    assert is_batched(found) and not is_batched(expected)
    assert found.objective == pytest.approx(expected.objective, rel=1e-8)
    assert found.probabilities("u[2]") == pytest.approx(expected.probabilities("u[2]"), abs=1e-9)
    for name, value in expected.reports.items():
        assert found.reports[name] == pytest.approx(value, rel=1e-6, abs=1e-6)


def test_what_a_batch_cannot_do_is_left_to_the_members():
    text = SHARED + MARGINS.replace("== t.share", ">= t.share") + " soft exponential(5)"
    assert program(text).solve().objective == pytest.approx(program(text).to_cvxpy().solve("CLARABEL"), rel=1e-6)
    found, expected = (program(SHARED + MARGINS + "\nreport e = se(u[2].base)").solve(s) for s in ("auto", "clarabel"))
    assert found.reports["e"] == pytest.approx(expected.reports["e"], rel=1e-7)


def test_a_share_of_zero_in_one_area(tmp_path):
    found = program(SHARED + MARGINS, changed(4, [0, 0.5, 0.5])).solve()
    assert is_batched(found)
    assert ((found.probabilities("u[4]") == 0) == (PEOPLE["age"] == "young")).all()
    assert found.probabilities("u[3]").all()
    assert "`u[4]`" in " ".join(found.warnings)
    found.save(tmp_path / "fit.medz")
    again = maxentdsl.load_solution(tmp_path / "fit.medz")
    assert again.probabilities("u[4]") == pytest.approx(found.probabilities("u[4]"), abs=1e-9)


@pytest.mark.parametrize("domain", [SHARED, OWN])
@pytest.mark.parametrize("ages", [[0.3, 0.3, 0.3], [1.2, -0.1, -0.1]])
def test_a_conflict_in_one_area_has_that_areas_message(monkeypatch, domain, ages):
    messages = []
    for fewest in (2, 100):
        monkeypatch.setattr(batches, "FEWEST", fewest)
        with pytest.raises(maxentdsl.Infeasible) as raised:
            program(domain + MARGINS, changed(4, ages)).solve()
        messages.append(str(raised.value))
    assert messages[0] == messages[1]
    assert "`u[4]`" in messages[0]


def test_a_conflict_between_the_areas_and_the_nation():
    with pytest.raises(maxentdsl.Infeasible, match="`margin` and `women` cannot hold together"):
        program(SHARED + MARGINS + f'\nconstraint women: mean(P[u[z].sex == "f"]{EACH}) == 0.9').solve()


def test_the_command_line_at_two_hundred_areas(tmp_path, capsys):
    shares = np.hstack([RNG.dirichlet([9] * 2, 200), RNG.dirichlet([9] * 3, 200)])
    for name, table in (("d", PEOPLE), ("t", targets(shares))):
        pyarrow.csv.write_csv(pyarrow.table(table), tmp_path / f"{name}.csv")
    spec = tmp_path / "areas.med"
    spec.write_text(f'data d = "d.csv"\ndata targets = "t.csv"\nrandom u[z] in d for z in 1..200\n{MARGINS}')
    assert cli.main(["solve", str(spec), "--out", str(tmp_path / "weights.csv")]) == 0
    assert len(capsys.readouterr().out.splitlines()) < 30
    weights = pyarrow.csv.read_csv(tmp_path / "weights.csv")["probability"].to_numpy().reshape(200, -1)
    assert weights @ np.transpose([PEOPLE[name] == level for name, level in LEVELS]) == pytest.approx(shares, abs=1e-8)
    assert cli.main(["solve", str(spec), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["status"] == "optimal"
    assert cli.main(["explain", str(spec)]) == 0
