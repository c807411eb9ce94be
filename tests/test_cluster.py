"""Partitioned tables on a cluster of worker processes, against the same rows in memory."""

import json
import os
import subprocess
import sys
import textwrap
from itertools import pairwise
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client

import maxentdsl
from maxentdsl import DataError, Infeasible, SpecError
from maxentdsl.cli import main
from maxentdsl.cluster.connect import local_cluster
from maxentdsl.job import Job, inputs_of
from maxentdsl.problem.fit import Settings
from maxentdsl.syntax import spec_source

CUTS = [0, 0, 560, 600]  # the first part is empty, and the last has no row of the west
TARGETS = {
    "variable": ["region"] * 3 + ["sex"] * 2,
    "level": ["north", "south", "west", "f", "m"],
    "share": [0.4, 0.35, 0.25, 0.52, 0.48],
}
HEAD = "data sample\nrandom unit in sample\n"
RAKE = """
    data sample
    data targets
    random unit in sample
    prior unit ~ Weights(unit.w)
    constraint margin: P[unit[t.variable] == t.level] == t.share for t in targets
    constraint older: E[unit.age] == 52
    report income = E[unit.income]
"""


def people():
    random, size = np.random.default_rng(0), CUTS[-1]
    region = random.choice(["north", "south", "west"], size)
    region[CUTS[-2] :] = random.choice(["north", "south"], size - CUTS[-2])
    age = random.integers(18, 80, size)
    return pd.DataFrame(
        {
            "region": region,
            "sex": random.choice(["f", "m"], size),
            "age": age,
            "income": np.exp(random.normal(3 + age / 80, 0.5)),
            "w": random.uniform(0.5, 2, size) * (random.random(size) > 0.02),
            "score": np.where(random.random(size) < 0.1, np.nan, random.normal(size=size)),
        }
    )


def write_parts(frame, folder, suffix="parquet"):
    folder.mkdir(exist_ok=True)
    cells = pa.Table.from_pandas(frame, preserve_index=False)
    for number, (start, end) in enumerate(pairwise(CUTS)):
        if suffix == "csv":
            frame[start:end].to_csv(folder / f"p{number}.csv", index=False)
        else:
            pq.write_table(cells[start:end], folder / f"p{number}.parquet")
    return str(folder / f"*.{suffix}")


@pytest.fixture(scope="module")
def client():
    with local_cluster(n_workers=2, threads_per_worker=1) as cluster, Client(cluster, set_as_default=False) as found:
        yield found


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return write_parts(people(), tmp_path_factory.mktemp("parts"))


def data_of(spec, sample):
    return {"sample": sample} | ({"targets": TARGETS} if "data targets" in spec else {})


def solved(spec, sample, **options):
    return maxentdsl.compile(spec, data=data_of(spec, sample), **options).solve()


def assert_same(found, expected, variables=("unit",)):
    assert found.objective == pytest.approx(expected.objective, rel=1e-9, abs=1e-9)
    for name in variables:
        np.testing.assert_allclose(found.probabilities(name), expected.probabilities(name), rtol=1e-9, atol=1e-15)
    assert found.warnings == [text for text in expected.warnings if "gives weight 0 to" not in text]
    assert list(found.reports) == list(expected.reports)
    for name, value in expected.reports.items():
        if np.asarray(value).dtype == float:
            np.testing.assert_allclose(found.reports[name], value, rtol=1e-9, atol=1e-9, err_msg=name)
        else:
            assert list(found.reports[name]) == list(value), name
    for mine, theirs in zip(found._solved.constraints, expected._solved.constraints, strict=True):
        assert mine.labels == theirs.labels
        for column in ("prior", "lower", "upper", "values", "multipliers"):
            np.testing.assert_allclose(getattr(mine, column), getattr(theirs, column), rtol=1e-9, atol=1e-9)


SPECS = {
    "raking": RAKE,
    "filters": """
        data sample
        data known = [{r, decade = floor(r.age / 10)} for r in sample where not missing(r.score)]
        data west = [r for r in known where r.region == "west" and r.score > -1]
        random unit in [r for r in known where r.region != "west"]
        constraint: E[[unit.decade, unit.score]] == mean([r.decade, r.score] for r in west)
        report numbered = [E[rownum(unit)], max(rownum(r) for r in west), count(west), count(sample)]
    """,
    "statistics": """
        data sample
        param centre = mean(sample.income)
        feature z(r) = (r.income - centre) / sd(sample.income)
        random unit in sample
        constraint: E[z(unit)] == 0.2
        report plain = [sum(sample.age), var(sample.age), min(sample.income), max(sample["income"])]
        report columns = [sum(missing(sample.score)), mean(log(sample.income) * sample.w), dot(sample.w, sample.age)]
        report members = [sum(sample.region in ["north", "west"]), "west" in sample.region, "east" in sample.region]
        report by_name = [mean(sample[c]) for c in ["age", "income"]]
        report by_level = [sd(r.age for r in sample where r.region == g) for g in levels(sample.region)]
        report least = [min(r.age for r in sample where r.region == g) for g in ["west", "north"]]
        report nested = sum(r.age * k for r in sample for k in 1..3 where r.age > 20 * k)
        report guarded = mean(r.score for r in sample where not missing(r.score))
        report names = labels(sample)
    """,
    "levels": """
        data sample
        feature rows(g) = [r for r in sample where r.sex == g]
        random unit in sample
        constraint shares: E[onehot(unit.region, sample.region)] == mean(onehot(r.region, sample.region) for r in sample
            where r.age > 50)
        constraint bands: P[floor(unit.age / 30) == k] == 1 / 3 for k in levels(floor(sample.age / 30))
        report regions = levels(sample.region)
        report ages = [[mean(rows(g).age), sum(r.w for r in rows(g))] for g in levels(sample.sex)]
    """,
    "ratio bounds": RAKE
    + """
    constraint trim: 0.6 <= ratio(unit) <= (1.5 if unit.sex == "f" else 1.4)
    report largest = max(ratio(unit, r) for r in sample where r.w > 0)
    report spread = E[ratio(unit)^2]
    """,
    "softenings": """
        data sample
        random unit in sample
        constraint a: E[unit.age] == 55 soft quadratic(2)
        constraint b: P[unit.sex == "f"] >= 0.7 soft linear(0.1)
        constraint c: E[unit.income] == 30 within 1
        constraint d: P[unit.region == "west"] <= 0.05 soft exponential(20)
        reward 0.01 * E[unit.w]
    """,
    "priors and reports": """
        data sample
        random unit in sample
        prior unit ~ Weights(unit.w)
        constraint: E[unit.age] == 1.05 * prior(E[unit.age])
        constraint: E[unit.income | unit.sex == "f"] == 42
        report a = [P[unit.age > 60], E[unit.score | not missing(unit.score)], P[unit.sex == "f" | unit.age < 30]]
        report b = [Var[unit.income], Var[unit.age | unit.sex == "m"], prior(Var[unit.age])]
        report c = Cov[[unit.age, unit.income]]
        report d = [ess(unit), kl(unit), entropy(unit), prior(ess(unit))]
        report e = mean((r.age - E[unit.age])^2 for r in sample)
    """,
    "quantiles": """
        data sample
        random unit in sample
        prior unit ~ Weights(unit.w)
        constraint: P[unit.income <= quantile(sample.income, 0.333)] == 0.5
        report fitted = quantile(40 - unit.income, [0, 0.05, 0.5, 1])
        report plain = [quantile([30 - r.age for r in sample where r.sex == g], [0, 0.71, 1]) for g in ["f", "m"]]
    """,
    "a target on the boundary": HEAD + 'constraint: P[unit.region == "west"] == 0\nconstraint: E[unit.age] == 50',
}


@pytest.mark.parametrize("name", SPECS)
def test_parts_give_the_answer_in_memory(name, client, parts):
    found, expected = solved(SPECS[name], parts, cluster=client), solved(SPECS[name], people())
    assert_same(found, expected)


def test_the_answer_is_the_closed_form(client, parts):
    """One margin scales each level's prior weights to its share."""
    frame = people()
    spec = HEAD + 'prior unit ~ Weights(unit.w)\nconstraint: P[unit.sex == "f"] == 0.3'
    expected = frame.w / frame.groupby("sex").w.transform("sum") * np.where(frame.sex == "f", 0.3, 0.7)
    np.testing.assert_allclose(solved(spec, parts, cluster=client).probabilities("unit"), expected, rtol=1e-9)


FAMILY = """
    data sample
    random u[g] in [r for r in sample where r.sex == g] for g in levels(sample.sex)
    prior u[g] ~ Weights(u[g].w) for g in levels(sample.sex)
    constraint: E[u["f"].age] == E[u["m"].age] + 3
    report incomes = [E[u[g].income] for g in levels(sample.sex)]
"""


def test_the_balance_leaves_out_a_table_in_parts(client, parts):
    spec = HEAD + "constraint older: E[unit.age] == 52\ndata t\nrandom s in t\nconstraint small: E[s.x] == [2.5, 3.5]"
    rows = {"x": np.array([[0, 1], [1, 5], [5, 3]])}
    solution = maxentdsl.compile(spec, data={"sample": parts, "t": rows}, cluster=client).solve()
    lines = repr(solution).partition("standardised difference")[2].splitlines()[1:]
    assert [float(line.split()[-2]) for line in lines] == pytest.approx(-0.5 / rows["x"].std(0), abs=1e-4)


def test_parts_under_the_home_folder_stay_in_parts(client, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    people().to_parquet(tmp_path / "people.parquet", row_group_size=300)
    program = maxentdsl.compile(HEAD, data={"sample": "~/people.parquet"}, cluster=client)
    assert program.solve().evaluate("E[unit.age]") == pytest.approx(people().age.mean())
    assert program._job.compiled.in_parts


def test_a_family_over_selections(client, parts):
    assert_same(solved(FAMILY, parts, cluster=client), solved(FAMILY, people()), ["u[f]", "u[m]"])


def test_a_dask_frame_and_a_python_function(client):
    spec = RAKE + "    constraint: E[bend(unit.income)] == 6.3"
    frame, functions = dd.from_pandas(people(), npartitions=3), {"bend": lambda x: np.sqrt(x)}
    found = solved(spec, frame[frame.age > 19], functions=functions, cluster=client)
    assert_same(found, solved(spec, people().query("age > 19"), functions=functions))
    assert found.evaluate("E[unit.age]") == pytest.approx(52)


def test_big_tables_start_from_a_subsample_and_collapse_to_cells(client, tmp_path):
    random, size = np.random.default_rng(1), 90_000
    columns = {"x": random.normal(size=size), "k": random.integers(0, 5, size)}
    pq.write_table(pa.table(columns), tmp_path / "big.parquet", row_group_size=size // 3)
    for constraint in ("E[[unit.x, unit.k]] == [0.3, 2.5]", "P[unit.k == k] == (k + 1) / 15 for k in 0..4"):
        spec = f"{HEAD}constraint: {constraint}"
        assert_same(solved(spec, tmp_path / "big.parquet", cluster=client), solved(spec, columns))


def test_large_expressions_reach_the_workers_apart(client, parts):
    """Dask gives large keyword arguments of one name one key, so that a pass could get another's."""
    spec = HEAD + "param k = linspace(0, 1, 20000)\nconstraint: E[k[unit.age]] == 0.0025"
    assert_same(solved(spec, parts, cluster=client), solved(spec, people()))


def test_row_groups_and_folders_of_keys(client, tmp_path, monkeypatch):
    monkeypatch.setattr("maxentdsl.tables.reading.parts.ROWS", 250)
    frame = people().sort_values("region", kind="stable")
    frame.to_parquet(tmp_path / "keys", partition_cols=["region"], index=False)
    assert_same(solved(RAKE, tmp_path / "keys", cluster=client), solved(RAKE, frame))
    frame.iloc[456, frame.columns.get_loc("income")] = np.nan
    frame.to_parquet(tmp_path / "one.parquet", row_group_size=100, index=False)
    with pytest.raises(DataError, match=r"one\.parquet, row 457, column `income`"):
        solved(HEAD + "param m = mean(sample.income)", tmp_path / "one.parquet", cluster=client)


def test_a_column_of_csv_parts_has_one_type(client, tmp_path):
    """The last part does not show that `code` is text, and that its `NA` is a word."""
    frame = people().assign(code=["x1", "007"] * 280 + ["7", "NA"] * 20)
    spec = RAKE + '    report n = [P[unit.code == "007"], P[unit.code == "NA"]]\n    report l = levels(sample.code)'
    pattern, expected = write_parts(frame, tmp_path, "csv"), solved(spec, frame)
    assert list(expected.reports["l"]) == ["007", "7", "NA", "x1"]
    assert_same(solved(spec, pattern, cluster=client), expected)
    assert_same(solved(spec, pattern), expected)


def test_a_cluster_with_no_workers_is_refused(parts, monkeypatch):
    monkeypatch.setattr("maxentdsl.cluster.connect.WORKER_SECONDS", 0.05)
    with (
        local_cluster(n_workers=0) as cluster,
        Client(cluster, set_as_default=False) as empty,
        pytest.raises(SpecError, match="no workers"),
    ):
        solved(RAKE, parts, cluster=empty)


def test_a_worker_killed_in_mid_solve(client, parts):
    job = Job.of(spec_source("<spec>", RAKE), inputs_of(Path(), data_of(RAKE, parts), None, None, client))
    pids, steps = client.run(os.getpid), []
    holder = max(pids, key=lambda worker: len(client.has_what()[worker]))

    def progress(status):
        steps.append(status)
        if len(steps) == 2:
            psutil.Process(pids[holder]).kill()

    found = maxentdsl.Solution(job.solve(Settings(progress=progress)), [])
    assert len(steps) > 2
    assert_same(found, solved(RAKE, people()))
    client.wait_for_workers(2)
    assert pids[holder] not in client.run(os.getpid).values()


@pytest.mark.parametrize(
    "constraints",
    [
        'constraint a: P[unit.region == "wets"] == 0.2',
        "constraint a: E[unit.age] == 90",
        'constraint a: P[unit.sex == "f"] == 0.8\nconstraint b: ratio(unit) <= 1.2\nconstraint c: E[unit.age] == 50',
    ],
)
def test_a_conflict_is_explained_as_in_memory(constraints, client, parts, monkeypatch):
    monkeypatch.setattr("maxentdsl.solve.diagnose.remedies.SEARCH_SECONDS", 0)
    with pytest.raises(Infeasible) as expected:
        solved(HEAD + constraints, people())
    with pytest.raises(Infeasible) as found:
        solved(HEAD + constraints, parts, cluster=client)
    assert found.value.conflict == expected.value.conflict
    assert found.value.cause.splitlines()[0] == expected.value.cause.splitlines()[0]  # the rest depends on the clock


@pytest.mark.parametrize(
    ("column", "value", "line", "cause"),
    [
        ("income", np.nan, "constraint: E[unit.income] == 40", ", column `income`: the value is missing"),
        ("income", np.nan, "param m = mean(sample.income)", ", column `income`: the value is missing"),
        ("income", np.nan, "report m = E[unit.income]", ", column `income`: the value is missing"),
        (
            "income",
            np.nan,
            "data t = [r for r in sample where r.income > 1]",
            ", column `income`: the value is missing",
        ),
        ("w", -2, "prior unit ~ Weights(unit.w)", ", column `w`: a weight cannot be negative, and this one is -2"),
        ("income", 0, "constraint: E[log(unit.income)] == 3", "\n"),
    ],
)
def test_a_fault_names_its_file_row_and_column(column, value, line, cause, client, tmp_path):
    frame = people()
    frame.loc[[257, 570], column] = value
    for suffix, place in (("parquet", "p1.parquet, row 258"), ("csv", "p1.csv, line 259")):
        with pytest.raises(DataError) as error:
            solved(HEAD + line, write_parts(frame, tmp_path, suffix), cluster=client)
        assert f"{tmp_path / place}{cause}" in str(error.value)
        assert error.value.line == 3


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("report r = se(unit.age)", "`se`"),
        ("design sample", "`design`"),
        ("prior m ~ Conjugate(Poisson, sample.age)", "the whole collection in one place"),
        ("report r = argmax(sample.age)", "`argmax`"),
        ("report r = sample[3].age", "taking a row by its position"),
        ("report r = [sample.age, 1]", "this use of a whole column"),
        ("report r = [ratio(unit, r) for r in sample]", "a report for each row"),
        ("report r = sum(a.age * b.age for a in sample for b in sample)", "a second `for`"),
        ("report r = mean(E[unit.age > r.age] for r in sample)", "an expectation for each row"),
        ("constraint: E[unit.age] <= r.age for r in sample", "a constraint for each row"),
        ("constraint: E[mean(r.age for r in sample where r.sex == unit.sex)] == 3", "a loop that depends on `unit`"),
        ("prior m ~ Flat; observe r.age ~ Normal(m, 1) for r in sample", "an `observe` for each row"),
        ("random k in 1..3; constraint: E[k * unit.age] == 90", "the joint distribution of unit, k"),
    ],
)
def test_what_does_not_distribute_is_refused_by_name(line, name, client, parts):
    spec = HEAD + line.replace("; ", "\n")
    with pytest.raises(SpecError, match="cannot run on a partitioned table") as error:
        solved(spec, parts, cluster=client)
    assert name in error.value.cause
    assert error.value.line == spec.count("\n") + 1


def test_so_are_the_cone_solvers_and_saving(client, parts, tmp_path):
    program = maxentdsl.compile(HEAD, data={"sample": parts}, cluster=client)
    for name, call in {
        "`clarabel`": lambda: program.solve("clarabel"),
        "`to_cvxpy`": program.to_cvxpy,
        "`save`": lambda: program.solve().save(tmp_path / "x.medz"),
    }.items():
        with pytest.raises(SpecError, match=f"{name} cannot run on a partitioned table"):
            call()


@pytest.fixture
def command(client, tmp_path, monkeypatch, capsys):
    """Runs `maxent solve` in a folder with parts of both kinds, and gives its JSON."""
    monkeypatch.chdir(tmp_path)
    write_parts(people(), tmp_path / "parts")
    write_parts(people(), tmp_path / "texts", "csv")

    def run(spec, *arguments, sample="parts/*.parquet", cluster=client.scheduler.address):
        Path("spec.med").write_text(textwrap.dedent(spec))
        where = ["--cluster", cluster] if cluster else []
        main(["solve", "spec.med", "--json", "--data", f"sample={sample}", *where, *arguments])
        return json.loads(capsys.readouterr().out)

    return run


def read_folder(folder):
    files = sorted(Path(folder).iterdir())
    if files[0].suffix == ".csv":
        return pd.concat([frame for frame in map(pd.read_csv, files) if len(frame)], ignore_index=True)
    return pa.concat_tables(map(pq.read_table, files)).to_pandas()


def test_out_writes_what_it_writes_in_memory(command):
    for spec, sample in ((SPECS["filters"], "texts/*.csv"), (FAMILY, "parts/*.parquet")):
        assert command(spec, "--out", "weights/", sample=sample)["status"] == "optimal"
        assert command(spec, "--out", "whole/", sample=sample, cluster=None)["status"] == "optimal"
        pd.testing.assert_frame_equal(read_folder("weights"), read_folder("whole"), check_dtype=False, rtol=1e-9)
    weights = read_folder("weights").groupby("distribution").weight.sum()
    np.testing.assert_allclose(weights, people().groupby("sex").w.sum())
    assert sorted(os.listdir()) == ["parts", "spec.med", "texts", "weights", "whole"]


@pytest.mark.parametrize(
    ("sample", "arguments", "cause"),
    [
        ("parts/*.parquet", ["--out", "parts/"], "an input"),
        ("parts", ["--out", "parts/new/"], "an input"),
        ("[pw]*/*.parquet", ["--out", "weights/"], "an input"),
        ("parts/*.parquet", ["--out", "./"], "an input"),
        ("parts/*.parquet", ["--out", "texts/"], "it holds `p0.csv`"),
        ("parts/*.parquet", ["--out", "weights.csv"], "Name a folder"),
        ("parts/*.parquet", ["--html", "page.html"], "`--html` cannot run"),
        ("parts/p1.parquet", [], "needs a table in parts"),
        ("parts/*.parquet", ["--cluster", "locl"], "is no cluster"),
    ],
)
def test_bad_calls_write_nothing(sample, arguments, cause, command):
    before = sorted(Path().rglob("*.[pc]*"))
    assert cause in command(HEAD, *arguments, sample=sample)["message"]
    assert sorted(Path().rglob("*.[pc]*")) == before


def test_a_failed_write_leaves_the_earlier_result(command):
    command(HEAD, "--out", "weights/")
    earlier = read_folder("weights")
    file = Path("parts/p2.parquet")
    start = pq.read_metadata(file).row_group(0).column(3).data_page_offset  # a column that only `--out` reads
    file.write_bytes(file.read_bytes()[:start] + b"\xff" * 16 + file.read_bytes()[start + 16 :])
    assert (
        "p2.parquet cannot be read" in command(HEAD + "constraint: E[unit.age] == 50", "--out", "weights/")["message"]
    )
    pd.testing.assert_frame_equal(read_folder("weights"), earlier)
    assert sorted(os.listdir()) == ["parts", "spec.med", "texts", "weights"]


def test_a_local_cluster_listens_on_this_machine_alone(client):
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    hosts = {each.laddr.ip for process in processes for each in process.net_connections() if each.status == "LISTEN"}
    assert hosts == {"127.0.0.1"}
    assert not client.cluster.scheduler.http_application.applications  # where a dashboard would be


def test_a_script_and_the_module_start_their_own_clusters(parts, tmp_path):
    spec = HEAD + "constraint: E[unit.age] == 50\nreport income = E[unit.income]"
    (tmp_path / "spec.med").write_text(spec)
    (tmp_path / "script.py").write_text(
        "import json, dask.dataframe as dd, maxentdsl\n"
        f"program = maxentdsl.load('spec.med', data={{'sample': dd.read_parquet({parts!r})}})\n"
        "print(json.dumps({'reports': program.solve().reports}))\n"
    )
    calls = [
        ["script.py"],
        ["-m", "maxentdsl", "solve", "spec.med", "--json", f"--data=sample={parts}", "--cluster=local"],
    ]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    for process in [subprocess.Popen([sys.executable, *call], cwd=tmp_path, **streams) for call in calls]:
        output, errors = process.communicate(timeout=200)
        assert (process.returncode, errors) == (0, "")
        assert json.loads(output)["reports"] == pytest.approx(solved(spec, people()).reports, rel=1e-9)
