"""A result written as a folder of parts, which takes its name only when it is complete."""

from __future__ import annotations

import glob
import os
import re
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from maxentdsl.errors import DataError
from maxentdsl.tables.output import is_part_of
from maxentdsl.tables.table import Table

PART = re.compile(r"part-[0-9]{5,}\.(?:csv|parquet)")


def names_folder(path: str) -> bool:
    return path.endswith(("/", os.sep))


def part_name(number: int, base: Table | None) -> str:
    """The cells of a text file stay text, as they were written."""
    return f"part-{number:05}.{'csv' if base and base.dialect else 'parquet'}"


def check_folder(path: str, inputs: Iterable[Path] = ()) -> None:
    """Refuses a folder that cannot or must not be written. One that exists may hold an earlier result, and no more."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise DataError(f"cannot write {path}: there is no folder {Path(path).parent}")
    if target.exists() and not target.is_dir():
        raise DataError(f"cannot write {path}: it is a file")
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.R_OK | os.W_OK)):
        raise DataError(f"cannot write {path}: permission denied")
    for source in inputs:
        files = [source] if source.exists() else glob.glob(str(source), recursive=True)
        holds = any(Path(os.path.realpath(file)).is_relative_to(target) for file in files)
        joins = (
            is_part_of(target / f"part-00000.{kind}", Path(os.path.realpath(source))) for kind in ("csv", "parquet")
        )
        if holds or any(joins):
            raise DataError(f"cannot write {path}: it is, or would be read as, an input", hint="Choose another name.")
    for entry in sorted(target.iterdir()) if target.exists() else ():
        if not (PART.fullmatch(entry.name) and entry.is_file()):
            raise DataError(f"cannot write {path}: it holds `{entry.name}`", hint="Name a new or an empty folder.")


def write_folder(path: str, fill: Callable[[Path], Iterable[str]], inputs: Iterable[Path] = ()) -> None:
    """`fill` writes parts into the folder that it is given, and returns their names."""
    target = Path(os.path.realpath(path))
    try:
        with tempfile.TemporaryDirectory(prefix=".maxent-", dir=target.parent, ignore_cleanup_errors=True) as scratch:
            draft, done, old = (Path(scratch, name) for name in ("draft", "done", "old"))
            draft.mkdir()
            done.mkdir()
            for name in fill(draft):  # by name, since a writer that died may have left a piece of a file
                (draft / name).rename(done / name)
            check_folder(path, inputs)
            try:
                if target.exists():
                    target.rename(old)
                done.rename(target)
            finally:
                if old.exists() and not target.exists():
                    old.rename(target)
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror or error}") from None
