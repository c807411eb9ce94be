"""Codes that look like numbers, such as the regions 1.1 and 1.10, keep their spellings."""

import numpy as np
import pytest

import maxentdsl
from maxentdsl.tables import build, open_table, write_table

SAMPLE = "region,age,sex,income\n1.1,1,f,10\n1.10,2,f,20\n1.2,1,m,30\n1.10,2,m,60\n"
RAKE = "data s\ndata t\nrandom u in s\nconstraint margin: P[u[r.variable] == r.level] == r.share for r in t\n"
FIT = """
data s
prior w ~ Normal(0, 1000)
feature income(r) = dot(w, onehot(r.region, s.region))
observe r.income ~ Normal(income(r), 0.01) for r in s
predict fitted(r) = E[income(r)]
predict tenth(r) = r.region == "1.10"
"""


@pytest.fixture
def file(tmp_path):
    def file(text):
        (path := tmp_path / f"{len(list(tmp_path.iterdir()))}.csv").write_text(text)
        return path

    return file


@pytest.mark.parametrize("twins", [("1.1", "1.10"), ("2", "2.0"), ("1e3", "1000"), ("0.5", "50%"), ("1", "01")])
def test_two_spellings_of_a_number_are_two_levels(file, twins):
    column = open_table(file("a,b\n{},1\n7,1\n,1\n{},1\n".format(*twins)), "t").column("a")
    assert (column.levels, column.values.tolist()) == ((twins[0], "7", twins[1]), [0, 1, -1, 2])
    assert f"line 5: `{twins[1]}` in column `a` is the same number as `{twins[0]}`" in column.warnings[0]


def test_one_spelling_of_each_number_is_a_column_of_numbers(file):
    column = open_table(file("a,b\n1.10,1\n 1.10 ,1\n2.0,1\nNA,1\n,1\n"), "t").column("a")
    assert (column.levels, column.warnings) == (None, ())


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("count(levels(s.region))", 3),
        ("sum(s.region)", 4.5),
        ("max(s.region)", 1.2),
        ("quantile(u.region, 0.9)", 1.2),
        ("sum(dot([r.region, r.age], [1, 1]) for r in s)", 10.5),
        ("P[u.region == 1.1]", 0.75),
        ("P[u.region < 1.15]", 0.75),
        ('P[u.region == "1.10"]', 0.5),
        ('P[u.region in ["1.1", "1.2"]]', 0.5),
        ('E[onehot(u.region, s.region)]["1.10"]', 0.5),
        ("sum(onehot(1.1, s.region))", 1),
        ("sum(a.income for a in s for b in one where a.region == b.region)", 80),
        ("sum(a.income for b in one for a in s where a.region == b.region)", 80),
    ],
)
def test_numbers_for_arithmetic_and_spellings_for_levels(file, expression, expected):
    data = {"s": file(SAMPLE), "one": file("region\n1.10\n")}
    spec = f"data s\ndata one\nrandom u in s\nreport it = {expression}"
    assert maxentdsl.compile(spec, data=data).solve().reports["it"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "targets",
    [
        "region,1.1,0.1\nregion,1.10,0.6\n",
        "region,1.10,0.6\nregion,1.2,0.3\n",
        "region,1.1,0.1\nage,2,0.6\n",
        "region,1.1,0.1\nregion,1.10,0.60\nage,2.0,0.6\nsex,f,0.4\n",
    ],
)
def test_targets_meet_their_own_spelling(file, targets):
    data = {"s": file(SAMPLE), "t": file("variable,level,share\n" + targets)}
    counted = "report n = [count([a for a in s where a[r.variable] == r.level]) for r in t]"
    solution = maxentdsl.compile(RAKE + counted, data=data).solve()
    np.testing.assert_allclose(solution.probabilities("u"), [0.1, 0.3, 0.3, 0.3], atol=1e-6)
    assert solution.reports["n"][0] == (2 if targets.startswith("region,1.10") else 1)


def test_a_share_spelt_in_two_ways_is_no_part_of_a_label(file):
    data = {"s": file(SAMPLE), "t": file("variable,level,share\nsex,f,0.5\nsex,m,0.50\n")}
    assert "0.50" not in repr(maxentdsl.compile(RAKE, data=data).solve()).partition("warning")[0].replace("0.500", "")


@pytest.mark.parametrize(("region", "fitted"), [("1.1", 10), ("1.10", 40)])
def test_a_saved_model_predicts_for_a_file_with_one_of_the_spellings(file, tmp_path, region, fitted):
    maxentdsl.compile(FIT, data={"s": file(SAMPLE)}).solve().save(tmp_path / "m.medz")
    found = maxentdsl.load_solution(tmp_path / "m.medz").predict(file(f"region\n{region}\n1.2\n")).to_pydict()
    assert found == {"fitted": pytest.approx([fitted, 30]), "tenth": [region == "1.10", False]}


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_every_format_keeps_the_spellings(file, tmp_path, suffix):
    base = open_table(file(SAMPLE), "s")
    write_table(tmp_path / f"out{suffix}", build({}, base), base)
    assert open_table(tmp_path / f"out{suffix}", "out").column("region").levels == ("1.1", "1.10", "1.2")


def test_parts_that_each_have_one_spelling(file, tmp_path):
    file("region,x\n1.1,1\n1.2,2\n"), file("region,x\n1.10,3\n1.2,4\n")
    spec = 'data s\nrandom u in s\nreport n = count(levels(s.region))\nreport p = P[u.region == "1.10"]'
    for cluster in (None, "local"):
        solution = maxentdsl.compile(spec, data={"s": tmp_path / "*.csv"}, cluster=cluster).solve()
        assert solution.reports == pytest.approx({"n": 3, "p": 0.25})
        assert "`1.10`" in solution.warnings[0]
