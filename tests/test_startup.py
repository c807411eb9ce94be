"""What keeps a short run short."""

import importlib.util
import subprocess
import sys
from pathlib import Path

from maxentdsl.syntax import parser


def test_the_die_loads_nothing_that_it_does_not_need():
    spec = Path(__file__).parent.parent / "examples" / "die.med"
    script = f"""import sys, scipy.sparse
brought = {{name for name in sys.modules if name.startswith("scipy.")}}  # in scipy 1.15, its linalg too
import maxentdsl.cli
assert not maxentdsl.cli.main(["solve", {str(spec)!r}])
print(*set(sys.modules) - brought)"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    heavy = {"cvxpy", "dask", "matplotlib", "pandas", "pyarrow", "scipy.optimize", "scipy.sparse.linalg", "sklearn"}
    assert "numpy" in loaded
    assert not heavy.intersection(loaded)


def test_the_parser_is_kept_and_survives_damage(tmp_path, monkeypatch):
    def parses():
        return parser.grammar.__wrapped__().parse("1", start="expression").children == ["1"]

    monkeypatch.setattr(importlib.util, "cache_from_source", lambda _: str(tmp_path / "cache" / "parser"))
    assert parses()  # with no folder to keep it in
    (tmp_path / "cache").mkdir()
    assert parses()
    (kept,) = (tmp_path / "cache").iterdir()
    kept.write_bytes(kept.read_bytes()[:100])
    assert parses()
    assert kept.stat().st_size > 100
