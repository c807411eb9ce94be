"""The `maxent` command: every command, flag and exit code."""

import json
import math
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from maxentdsl.cli import main

FILES = {
    "coin.med": """param heads = 0.75
random coin in 0..1
constraint bias: E[coin] == heads
report odds = P[coin == 1] / P[coin == 0]
report odd = [inf, -inf]
report note = "\x7f<b>"
""",
    "rake.med": """data sample = "sample.csv"
random unit in sample
constraint share: P[unit.sex == "F"] == 0.5
report counts = [{sex = s, share = P[unit.sex == s]} for s in levels(sample.sex)]
predict tilt(r) = ratio(unit, r)
""",
    "sample.csv": "id,sex\n001,F\n002,M\n003,M\n004,M\n",
    "other.csv": "id,sex\n1,F\n2,F\n3,F\n4,M\n",
    "typo.med": "random coin in 0..1\nconstraint: E[cion] == 0.5\n",
    "unbounded.med": "prior b ~ Flat\nreward E[b]\n",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)


@pytest.fixture
def run(capsys):
    def run(line):
        return main(line.split()), *capsys.readouterr()

    return run


@pytest.fixture
def reply(run):
    """The one strict JSON object of a command, which prints nothing else."""

    def reply(line, code=0):
        found, output, errors = run(f"{line} --json")
        assert (found, errors) == (code, "")
        return json.loads(output, parse_constant=pytest.fail)

    return reply


def untouched():
    return {path.name: path.read_text() for path in Path().iterdir()} == FILES


def test_solve_prints_the_verdict_the_constraints_and_the_reports(run):
    code, output, errors = run("solve coin.med")
    assert (code, errors) == (0, "")
    assert output.startswith(f"optimal: objective {0.75 * math.log(0.75) + 0.25 * math.log(0.25):.8g},")
    assert ["bias", "E[coin]", "0.5", "0.75", "0.75", f"{math.log(3):.7g}"] in map(str.split, output.splitlines())
    assert "odds = 3\n" in output
    assert "note = \\x7f<b>\n" in output


@pytest.mark.parametrize("solver", ["auto", "newton", "clarabel", "scs"])
def test_json_has_the_promised_fields_with_each_solver(reply, solver):
    fields = reply(f"solve coin.med --set heads=0.8 --solver {solver} --tol 1e-8 --time-limit 600")
    assert (fields["status"], fields["cone"], fields["warnings"]) == ("optimal", "exp", [])
    assert fields["solver"] == solver.replace("auto", "newton")
    assert max(fields["gap"], fields["violation"]) <= 1e-8
    assert fields["reports"] == {"odds": pytest.approx(4), "odd": ["inf", "-inf"], "note": "\x7f<b>"}
    expected = {"name": "bias", "line": 3, "labels": ["E[coin]"], "values": [pytest.approx(0.8)]}
    assert fields["constraints"] == [expected | {"multipliers": [pytest.approx(math.log(4))]}]


@pytest.mark.parametrize(
    ("line", "code", "status", "message"),
    [
        ("solve typo.med", 2, "error", "Did you mean `coin`?"),
        ("check typo.med", 2, "error", "typo.med:2:15"),
        ("explain typo.med", 2, "error", "typo.med:2:15"),
        ("solve absent.med", 2, "error", "cannot read the spec absent.med"),
        ("solve", 2, "error", "required: SPEC"),
        ("slove coin.med", 2, "error", "invalid choice"),
        ("solve coin.med --sol auto", 2, "error", "unrecognized arguments"),
        ("solve coin.med --output a.csv", 2, "error", "Did you mean `--out`?"),
        ("solve rake.med --data sample=other.csv more=a.csv", 2, "error", "its own `--data NAME=FILE`"),
        ("solve coin", 2, "error", "Did you mean `coin.med`?"),
        ("solve sample.csv", 2, "error", "Is this a table?"),
        ("solve coin.med --set heads=0,5", 2, "error", '`--set heads=0,5`: "0,5" is text'),
        ("solve rake.med --data sample=absent/a.csv", 2, "error", "There is no folder"),
        ("solve rake.med --out weights=a.csv", 2, "error", "The spec has `unit`, `counts`."),
        ("solve rake.med --save weights.xlsx", 2, "error", "`--out` writes a table"),
        ("solve rake.med --html other.csv", 2, "error", "`--out` writes a table"),
        ("solve coin.med --solver mosek", 2, "error", "`mosek` is not a solver"),
        ("solve coin.med --tol 0", 2, "error", "between 0 and 1"),
        ("solve coin.med --tol nan", 2, "error", "between 0 and 1"),
        ("solve coin.med --time-limit -1", 2, "error", "a number of seconds"),
        ("solve coin.med --set heads", 2, "error", "NAME=VALUE"),
        ("solve coin.med --set head=0.1", 2, "error", "Did you mean `heads`?"),
        ("solve coin.med --set heads=0.1 --set heads=0.2", 2, "error", "twice"),
        ("solve rake.med --data sample=absent.csv", 2, "error", "absent.csv"),
        ("solve rake.med --out count=a.csv", 2, "error", "Did you mean `counts`?"),
        ("solve rake.med --out a.doc", 2, "error", "a.doc"),
        ("solve rake.med --out a.csv --html absent/a.html", 2, "error", "absent"),
        ("solve rake.med --html a.html --save ./a.html", 2, "error", "two outputs"),
        ("predict sample.csv other.csv", 2, "error", "not a saved solution"),
        ("solve coin.med --set heads=2 --out a.csv --html a.html --save a.medz", 3, "infeasible", "bias"),
        ("solve unbounded.med", 3, "unbounded", "b"),
        ("solve coin.med --time-limit 0 --out a.csv", 4, "inaccurate", "time limit"),
    ],
)
def test_a_failure_has_its_exit_code_and_cause_and_writes_nothing(run, reply, line, code, status, message):
    found, output, errors = run(line)
    assert (found, output) == (code, "")
    assert errors.startswith(f"{status}: ")
    assert message in errors
    fields = reply(line, code)
    assert (fields["status"], f"{status}: {fields['message']}\n") == (status, errors)
    assert untouched()


def test_json_places_an_error_and_names_a_conflict(reply):
    fields = reply("solve typo.med", 2)
    assert (fields["line"], fields["column"]) == (2, 15)
    assert reply("solve coin.med --set heads=2", 3)["conflict"] == ["bias"]


def test_warnings_go_to_standard_error_or_into_the_json(run, reply):
    (warning,) = reply("solve coin.med --set heads=0")["warnings"]
    assert run("solve coin.med --set heads=0")[::2] == (0, f"warning: {warning}\n")


def test_a_failure_keeps_the_warnings_of_the_tables_read_so_far(run, reply):
    Path("titled.csv").write_text("sex\nid,gender\n1,F\n2,M\n")
    line = "solve rake.med --data sample=titled.csv"
    assert reply(line, 2)["warnings"] == ["titled.csv: the header is on line 2; the title above is skipped"]
    assert run(line)[2].startswith("warning: titled.csv: the header is on line 2")


def test_a_tilde_is_the_home_folder(run, monkeypatch, tmp_path):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert run("solve rake.med --data sample=~/other.csv --out unit=~/a.csv")[0] == 0
    assert_allclose(pd.read_csv("a.csv").probability, [1 / 6, 1 / 6, 1 / 6, 1 / 2])
    assert run("solve ~/rake.med --save=~/s.medz")[0] == run("predict ~/s.medz ~/other.csv --out=~/b.csv")[0] == 0
    assert_allclose(pd.read_csv("b.csv").tilt, [2, 2, 2, 2 / 3])


def test_check_and_explain_solve_nothing(run, reply):
    assert reply("check coin.med --set heads=2") == {"status": "ok", "warnings": [], "cone": "exp"}
    assert "4 rows, 2 columns" in run("check rake.med --data sample=other.csv")[1]
    assert "S = lambda_bias * coin\n" in run("explain coin.med --set heads=2")[1]
    assert reply("explain rake.med --data sample=other.csv")["sizes"]["exponential_cones"] == 4


@pytest.mark.parametrize("flag", ["--version", "--help", "solve --help"])
def test_help_and_version(flag, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(flag.split())
    assert "maxent " in capsys.readouterr().out


def test_out_writes_the_weights_a_report_and_the_page(run):
    code, output, _ = run("solve rake.med --out w.csv --out counts=c.parquet --html page.html")
    assert code == 0
    assert output.endswith("wrote w.csv\nwrote c.parquet\nwrote page.html\n")
    weights = pd.read_csv("w.csv", dtype={"id": str})
    assert list(weights.id) == ["001", "002", "003", "004"]
    assert_allclose(weights.weight, [2, 2 / 3, 2 / 3, 2 / 3])
    assert_allclose(pd.read_parquet("c.parquet").share, 0.5)
    assert "<title>rake.med</title>" in Path("page.html").read_text("utf-8")


@pytest.mark.parametrize("flag", ["--out", "--save", "--html"])
@pytest.mark.parametrize("target", ["sample.csv", "rake.med", "sub/../sample.csv", "link.csv"])
def test_no_output_replaces_an_input(run, flag, target):
    Path("sub").mkdir()
    Path("link.csv").symlink_to("sample.csv")
    assert run(f"solve rake.med {flag} {target}")[0] == 2
    assert all(Path(name).read_text() == text for name, text in FILES.items())


def test_a_saved_solution_predicts_without_its_spec_or_data(run, reply):
    assert run("solve rake.med --save model.medz")[0] == 0
    Path("sample.csv").unlink()
    Path("rake.med").unlink()
    tilts = [2, 2, 2, 2 / 3]
    assert reply("predict model.medz other.csv")["predictions"] == [{"tilt": pytest.approx(each)} for each in tilts]
    assert run("predict model.medz other.csv --out new.csv") == (0, "wrote new.csv\n", "")
    assert_allclose(pd.read_csv("new.csv").tilt, tilts)
    assert run("predict model.medz other.csv")[1] == Path("new.csv").read_bytes().decode()
    assert run("predict model.medz other.csv --out other.csv")[0] == 2
    assert Path("other.csv").read_text() == FILES["other.csv"]


# Runs the command with one step that never ends, so that the test need not race it.
STUCK = """
import sys, time
from maxentdsl import cli, console, job
from maxentdsl.results import page
console.NOTICEABLE = 0
def stuck(*arguments):
    print("stuck", file=sys.stderr, flush=True)
    time.sleep(600)
{} = stuck
sys.exit(cli.main())
"""


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("step", "status"), [("job.Job.tuned", b" s: solving"), ("page.page", b" s: writing a.html")])
def test_a_terminal_shows_progress_and_ctrl_c_leaves_no_file(step, status):
    terminal, device = os.openpty()
    command = [sys.executable, "-c", STUCK.format(step), "solve", "rake.med", "--html", "a.html", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=device) as process:
        try:
            shown = b""
            while status not in shown or b"stuck" not in shown:
                assert select.select([terminal], [], [], 120)[0], shown
                shown += os.read(terminal, 4096)
            process.send_signal(signal.SIGINT)
            output = process.communicate(timeout=120)[0]
        finally:
            process.kill()
    assert os.read(terminal, 4096).endswith(b"\r\x1b[K")
    os.close(terminal)
    os.close(device)
    assert (process.returncode, json.loads(output)["message"]) == (130, "interrupted")
    assert untouched()


@pytest.mark.parametrize(
    ("spec", "name", "expected"),
    [
        ("random probability in [7]", "probability", {"probability": 7, "probability_fitted": 1}),
        ("report label = [k + 1 for k in [7]]", "label", {"label": 7, "label_fitted": 8}),
        ('report r = {v = [7 for k in ["a"]], v_a = 8}', "r", {"v_a": 7, "v_a_fitted": 8}),
        (
            "random u in [{weight = 7, weight_fitted = 8}]",
            "u",
            {"weight": 7, "weight_fitted": 8, "probability": 1, "weight_fitted_fitted": 1},
        ),
    ],
)
def test_no_written_column_replaces_another(run, spec, name, expected):
    Path("names.med").write_text(spec)
    assert run(f"solve names.med --out {name}=a.csv")[0] == 0
    assert pd.read_csv("a.csv").to_dict("records") == [expected]


def test_no_prediction_replaces_another(run, reply):
    Path("names.med").write_text('predict p(r) = [7 for k in ["a"]]\npredict p_a(r) = 8')
    assert run("solve names.med --save model.medz")[0] == 0
    assert reply("predict model.medz other.csv")["predictions"][0] == {"p_a": 7, "p_a_fitted": 8}


@pytest.mark.parametrize(("settings", "code"), [(b"backend: nope\ntext.usetex: True\n", 0), (b"# caf\xe9\n", 2)])
def test_matplotlibs_settings_give_no_traceback(settings, code):
    Path("matplotlibrc").write_bytes(settings)
    command = [sys.executable, "-m", "maxentdsl", "solve", "coin.med", "--html", "coin.html"]
    done = subprocess.run(command, env=os.environ | {"MPLBACKEND": "nope"}, capture_output=True, text=True)
    assert (done.returncode, Path("coin.html").exists(), "does not load" in done.stderr) == (code, not code, bool(code))
