"""The README and the manual say what the product does.

Each page runs from top to bottom, in a folder that has a copy of examples/. What is done with a fenced block depends
on the words after its opening fence:

    LANGUAGE FILE   is written to that file
    med             is solved, unless a later block uses its file
    python          is run, with the names of the page's earlier snippets
    console         has its `$ maxent` lines run; each line below one must be printed by it, `...` standing for any text
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import maxentdsl
from maxentdsl import cli
from maxentdsl.problem.families import FAMILIES
from maxentdsl.semantics.evaluate.builtins import BUILTINS
from maxentdsl.semantics.kinds import PRIORS
from maxentdsl.semantics.values import limits as semantic_limits
from maxentdsl.syntax import spec_limits as syntax_limits

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*) ?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def matches(shown, printed):
    """The same words, whatever the spacing, and the same numbers to four digits."""
    pattern = ".*?".join(
        f"({NUMBER.pattern})".join(map(re.escape, NUMBER.split(part))) for part in " ".join(shown.split()).split("...")
    )
    found = re.fullmatch(pattern, " ".join(printed.split()))
    numbers = [float(number) for part in shown.split("...") for number in NUMBER.findall(part)]
    return bool(found) and list(map(float, found.groups())) == pytest.approx(numbers, rel=1e-4, abs=1e-6)


def run_console(block, capsys):
    for session in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
        command, *shown = filter(None, session.splitlines())
        program, *arguments = shlex.split(command)
        assert program == "maxent"
        capsys.readouterr()
        code, output = cli.main(arguments), "".join(capsys.readouterr())
        fails = any(re.match(r"(error|infeasible|unbounded|inaccurate):", line) for line in shown)
        assert (code != 0) == fails, f"{command}\n{output}"
        printed = iter(output.splitlines())
        for line in (line for line in shown if line.strip() != "..."):
            assert any(matches(line, each) for each in printed), f"{command}\ndoes not print\n{line}\nbut\n{output}"


@each_page
def test_blocks_run(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    blocks, names = FENCE.findall(text_of(page)), {"__name__": "__docs__"}
    for position, (language, file, block) in enumerate(blocks):
        if file:
            Path(file).write_text(block, encoding="utf-8")
        if language == "med" and not (file and any(file in later for *_, later in blocks[position + 1 :])):
            maxentdsl.compile(block).solve()
        elif language == "python":
            exec(compile(block, f"{page.name}, block {position + 1}", "exec"), names)
        elif language == "console":
            run_console(block, capsys)


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text_of("README.md")] == []


def test_the_readmes_figures_are_those_of_the_benchmarks():
    def rows(text):
        return {job: cells.split(" | ") for job, cells in re.findall(r"^\| `([-\w]+)`: (.*) \|$", text, re.MULTILINE)}

    shown, measured = rows(text_of("README.md")), rows(text_of("docs/benchmarks.md").partition("<!-- end of speed")[0])
    assert len(shown) == text_of("README.md").count(" s | ") > 0
    for job, (title, time, peer, ratio) in shown.items():
        full_title, full_peer, seconds, _, speed_up, *_ = measured[job]
        assert (time, ratio) == (f"{seconds} s", speed_up.split()[0]) and peer.strip("`") in full_peer
        assert set(re.findall(r"\d+(?:,\d+)*", title)) <= set(re.findall(r"\d+(?:,\d+)*", full_title))


def test_the_readme_and_ci_run_the_same_tests():
    assert re.search(r"pytest.*", text_of("README.md"))[0] == re.search(r"^pytest.*", text_of(".ci/run"), re.M)[0]


def test_the_readmes_first_command_writes_the_weights(tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    command = FENCE.search(text_of("README.md"))[3].partition("/maxent ")[2]
    run_console(f"$ maxent {command}optimal: ...newton...", capsys)
    weights = [float(line.rpartition(",")[2]) for line in Path("weights.csv").read_text().splitlines()[1:]]
    assert (len(weights), sum(weights)) == (183, pytest.approx(6194))


def test_the_reference_has_every_built_in_name():
    quoted = " ".join(re.findall(r"`([^`\n]+)`", text_of("docs/language.md")))
    keywords = {keyword for family in FAMILIES.values() for keyword in family.keywords}
    assert {*BUILTINS, *PRIORS, *keywords} - set(re.findall(r"\w+", quoted)) == set()


def test_the_reference_has_every_limit():
    table = text_of("docs/language.md").partition("## Limits")[2]
    limits = {name: size for name, size in (vars(semantic_limits) | vars(syntax_limits)).items() if name.isupper()}
    assert [name for name, size in limits.items() if f"| {size:,} " not in table] == []


def test_the_interfaces_page_has_every_flag_and_name(capsys):
    for command in ("solve", "check", "explain", "predict"):
        with pytest.raises(SystemExit):
            cli.main([command, "--help"])
    methods = [name for kind in (maxentdsl.Program, maxentdsl.Solution) for name in vars(kind) if name[0] != "_"]
    public = {*re.findall(r"--[a-z-]+", capsys.readouterr().out), *maxentdsl.__all__, *methods}
    assert public - set(re.findall(r"[-\w]+", text_of("docs/interfaces.md"))) == set()
