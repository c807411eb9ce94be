"""What is shipped, and which way the imports run."""

import ast
import graphlib
import tomllib
from collections import defaultdict
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCE = ROOT / "maxentdsl"
SETUP = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
STAGES = ["errors", "arrays", "threads", "numerics", "tables", "syntax", "problem", "semantics", "cluster", "solve"]
STAGES += ["results", "job", "api", "commands", "cli"]


def imported_names(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@cache
def imports():
    """For each package or module directly under maxentdsl, the others that it imports, inside functions too."""
    graph = defaultdict(set)
    for file in SOURCE.rglob("*.py"):
        part = file.relative_to(SOURCE).parts[0].removesuffix(".py")
        graph[part] |= {name.split(".")[1] for name in imported_names(file) if name.startswith("maxentdsl.")} - {part}
    return graph


def test_every_package_is_listed():
    found = {".".join(file.parent.relative_to(ROOT).parts) for file in SOURCE.rglob("*.py")}
    assert set(SETUP["packages"]) == found | {"maxentdsl.grammar"}


def test_every_file_that_is_not_code_is_shipped():
    for package in SETUP["packages"]:
        folder = ROOT / SETUP["package-dir"].get(package, package.replace(".", "/"))
        shipped = {
            file for pattern in ["*.py", *SETUP["package-data"].get(package, [])] for file in folder.glob(pattern)
        }
        assert set(filter(Path.is_file, folder.glob("[!.]*"))) == shipped


def test_imports_have_no_cycle():
    order = list(graphlib.TopologicalSorter(imports()).static_order())
    assert set(STAGES) <= set(order)


def test_no_stage_imports_a_later_one():
    graph = imports()
    for position, stage in enumerate(STAGES):
        assert not graph[stage] & set(STAGES[position:]), stage


def test_the_mathematics_knows_no_syntax():
    graph = imports()
    assert not (graph["problem"] | graph["solve"]) & {"tables", "syntax", "semantics"}
