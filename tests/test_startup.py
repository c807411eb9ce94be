"""What keeps a short run short."""

import subprocess
import sys
from pathlib import Path

from maxentdsl.syntax.parser import cached_parser

GRAMMAR = 'statement: "a"+\nexpression: "b"'


def test_the_die_loads_nothing_that_it_does_not_need():
    spec = Path(__file__).parent.parent / "examples" / "die.med"
    script = f"import sys, maxentdsl.cli; assert not maxentdsl.cli.main(['solve', {str(spec)!r}]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    heavy = {"cvxpy", "dask", "matplotlib", "pandas", "pyarrow", "scipy.optimize", "scipy.sparse.linalg", "sklearn"}
    assert "numpy" in loaded
    assert not heavy.intersection(loaded)


def test_the_parser_is_kept_and_survives_damage(tmp_path, monkeypatch):
    def letters(grammar, text):
        return cached_parser(grammar, tmp_path).parse(text, start="statement").children

    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    assert letters(GRAMMAR, "aa") == ["a", "a"]
    (kept,) = tmp_path.iterdir()
    identity = kept.stat().st_ino
    assert letters(GRAMMAR, "a") == ["a"]
    assert kept.stat().st_ino == identity
    kept.write_bytes(kept.read_bytes()[:50])
    assert letters(GRAMMAR, "a") == ["a"]
    assert kept.stat().st_size > 50
    assert letters(GRAMMAR.replace('"a"', '"c"'), "c") == ["c"]


def test_the_parser_needs_no_folder_and_obeys_python(tmp_path, monkeypatch):
    for forbidden, folder in ((False, tmp_path / "absent"), (True, tmp_path)):
        monkeypatch.setattr(sys, "dont_write_bytecode", forbidden)
        assert cached_parser(GRAMMAR, folder).parse("b", start="expression").children == ["b"]
    assert not list(tmp_path.iterdir())
