"""The files that a folder or a pattern such as `parts/*.parquet` stands for."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from pathlib import Path

PARQUET = (".parquet", ".pq")


def files_of(path: Path) -> list[Path]:
    """Part 2 comes before part 10. The name of an ordinary file is no pattern, and gives none."""
    if path.is_dir():
        parts = (part for part in path.rglob("*") if part.suffix in PARQUET)
        found = [part for part in parts if not any(map(_is_hidden, part.relative_to(path).parts))]
    else:
        found = [] if path.exists() else _matches(path)
    files = [part for part in found if not part.is_dir()]
    return sorted(files, key=lambda file: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), str(file)))


def would_read(source: Path, target: Path) -> bool:
    """Whether the target is this input by any name, or would be read with this folder or pattern."""
    if source.is_dir():
        return target.is_relative_to(source) and target.suffix in PARQUET
    if source.exists():
        return os.path.exists(target) and target.samefile(source)
    return any(fnmatch.fnmatch(str(target), each.replace("**" + os.sep, "*")) for each in _readings(source))


def _is_hidden(name: str) -> bool:
    """Writers keep drafts and copies under such names, as in `_temporary` and `.ipynb_checkpoints`."""
    return name.startswith((".", "_")) and "=" not in name


def _readings(pattern: Path) -> tuple[str, str]:
    """The pattern with brackets as themselves, and with those below its last real folder as sets of characters."""
    folder = next((parent for parent in pattern.parents if parent.is_dir()), Path())
    start, rest = glob.escape(str(folder)), str(pattern.relative_to(folder))
    return os.path.join(start, rest.replace("[", "[[]")), os.path.join(start, rest)


def _matches(pattern: Path) -> list[Path]:
    """Brackets are a set only if no name has them, and never make `data[1].csv` stand for `data1.csv` alone."""
    literal, sets = _readings(pattern)
    found = glob.glob(literal, recursive=True)
    if not found and literal != sets:
        found = glob.glob(sets, recursive=True)
        found = found if len(found) > 1 or re.search(r"[*?]|\[.-.\]", pattern.name) else []
    named = [name for name in pattern.parts if _is_hidden(name)]

    def is_shown(file: Path) -> bool:
        names = file.parts if file.suffix in PARQUET else file.parent.parts
        hidden = (name for name in names if _is_hidden(name) and name not in named)
        return all(any(fnmatch.fnmatch(name, each) for each in named) for name in hidden)

    return list(filter(is_shown, map(Path, found)))
