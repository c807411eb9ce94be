"""What is shipped, and which way the imports run."""

import ast
import graphlib
import tomllib
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SOURCE = ROOT / "maxentdsl"
SETUP = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
STAGES = ["errors", "arrays", "threads", "numerics", "tables", "syntax", "problem", "semantics", "cluster", "solve"]
STAGES += ["results", "job", "archive", "api", "commands", "cli"]
ROOMS = ["values", "variables", "tuples", "affine", "layout", "posterior", "evaluate", "statements", "compiler"]
FOLDERS = sorted({file.parent for file in SOURCE.rglob("*.py")})


def imported_names(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def module_of(file):
    return tuple(part for part in file.relative_to(SOURCE).with_suffix("").parts if part != "__init__")


@cache
def imports():
    """Each pair of a module and one of the package's that it imports, inside functions and for type checkers too."""
    files = {module_of(file): file for file in SOURCE.rglob("*.py")}
    pairs = set()
    for module, file in files.items():
        for package, *path in (name.split(".") for name in imported_names(file)):
            if package == "maxentdsl":
                pairs.add((module, tuple(path) if tuple(path) in files else tuple(path[:-1])))
    return {(module, imported) for module, imported in pairs if module != imported}


def within(*folder):
    """For each file or subpackage directly in a folder, the others there that it imports."""
    graph, depth = defaultdict(set), len(folder)
    for pair in imports():
        if all(each[:depth] == folder and len(each) > depth for each in pair) and pair[0][depth] != pair[1][depth]:
            graph[pair[0][depth]].add(pair[1][depth])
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


def test_no_modules_import_each_other_in_a_circle():
    graph = defaultdict(set)
    for module, imported in imports():
        graph[module].add(imported)
    graphlib.TopologicalSorter(graph).prepare()


def test_no_subpackages_import_each_other_in_a_circle():
    for folder in FOLDERS:
        graphlib.TopologicalSorter(within(*folder.relative_to(SOURCE).parts)).prepare()


@pytest.mark.parametrize(("folder", "order"), [((), STAGES), (("semantics",), ROOMS)], ids=["package", "semantics"])
def test_no_stage_imports_a_later_one(folder, order):
    graph = within(*folder)
    assert set(order) <= set(graph).union(*graph.values())
    assert [(name, later) for at, name in enumerate(order) for later in graph[name] & set(order[at:])] == []


def test_the_mathematics_knows_no_syntax():
    graph = within()
    assert not (graph["problem"] | graph["solve"]) & {"tables", "syntax", "semantics"}


def test_no_folder_is_crowded():
    sizes = {folder.name: len(list(folder.glob("[!_]*.py"))) for folder in FOLDERS}
    assert {name: size for name, size in sizes.items() if size > 15} == {}
