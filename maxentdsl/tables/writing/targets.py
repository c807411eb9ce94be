"""Where a result may be written. A file or a folder takes its name only when it is complete."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from maxentdsl.errors import DataError
from maxentdsl.tables.codebook import PROGRAMS, readstat
from maxentdsl.tables.patterns import files_of, would_read
from maxentdsl.tables.table import Table

SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", *PROGRAMS)
PART = re.compile(r"part-[0-9]{5,}\.(?:csv|parquet)")
Target = str | os.PathLike[str]


def names_folder(path: str) -> bool:
    return path.endswith(("/", os.sep))


def part_name(number: int, base: Table | None) -> str:
    """The cells of a text file stay text, as they were written."""
    return f"part-{number:05}.{'csv' if base and base.dialect else 'parquet'}"


def check_target(path: Target, inputs: Iterable[Path] = (), suffixes: Sequence[str] | None = SUFFIXES) -> None:
    """Refuses a file that cannot or must not be written. With `suffixes` None, any suffix will do."""
    target = _real(path)
    if suffixes is not None and Path(path).suffix.lower() not in suffixes:
        raise DataError(f"cannot write {path}: its name must end in one of {', '.join(suffixes)}")
    if suffixes and Path(path).suffix.lower() in PROGRAMS:
        readstat(f"cannot write {path}")
    if os.path.exists(target) and not target.is_file():
        raise DataError(f"cannot write {path}: it is {'a folder' if target.is_dir() else 'not an ordinary file'}")
    if any(would_read(_real(source), target) for source in inputs):
        raise DataError(f"cannot write {path}: it is an input", hint="Choose another name.")
    _check_access(path, os.W_OK)


def check_folder(path: str, inputs: Iterable[Path] = ()) -> None:
    """Refuses a folder that cannot or must not be written. One that exists may hold an earlier result, and no more."""
    target = _real(path)
    if os.path.exists(target) and not target.is_dir():
        raise DataError(f"cannot write {path}: it is a file")
    _check_access(path, os.R_OK | os.W_OK)
    for source in inputs:
        files = [source] if source.exists() else files_of(source)
        joins = (would_read(_real(source), target / f"part-00000.{kind}") for kind in ("csv", "parquet"))
        if any(_real(file).is_relative_to(target) for file in files) or any(joins):
            raise DataError(f"cannot write {path}: it is, or would be read as, an input", hint="Choose another name.")
    for entry in sorted(target.iterdir()) if target.exists() else ():
        if not (PART.fullmatch(entry.name) and entry.is_file()):
            raise DataError(f"cannot write {path}: it holds `{entry.name}`", hint="Name a new or an empty folder.")


@contextmanager
def atomic_write(path: Target, inputs: Iterable[Path] = (), suffixes: Sequence[str] | None = None) -> Iterator[Path]:
    """Gives a temporary path with the same name, which replaces `path` if the block succeeds."""
    check_target(path, inputs, suffixes)
    with _scratch(path) as (target, scratch):
        yield (draft := scratch / Path(path).name)
        with draft.open("rb+") as stream:
            os.fsync(stream.fileno())  # some file systems report a full disk only now
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def write_folder(path: str, fill: Callable[[Path], Iterable[str]], inputs: Iterable[Path] = ()) -> None:
    """`fill` writes parts into the folder that it is given, and returns their names."""
    with _scratch(path) as (target, scratch):
        draft, done, old = (scratch / name for name in ("draft", "done", "old"))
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


@contextmanager
def _scratch(path: Target) -> Iterator[tuple[Path, Path]]:
    """The real target, and a temporary folder beside it, so that a rename moves a draft into place."""
    try:
        with tempfile.TemporaryDirectory(prefix=".maxent-", dir=_real(path).parent, ignore_cleanup_errors=True) as name:
            yield _real(path), Path(name)
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror or error}") from None


def _real(path: Target) -> Path:
    return Path(os.path.realpath(path))  # unlike `Path.resolve`, it does not raise on a circle of links


def _check_access(path: Target, mode: int) -> None:
    if not os.path.isdir(_real(path).parent):
        raise DataError(f"cannot write {path}: there is no folder {Path(path).parent}")
    if not os.access(_real(path).parent, os.W_OK) or (os.path.exists(path) and not os.access(path, mode)):
        raise DataError(f"cannot write {path}: permission denied")
