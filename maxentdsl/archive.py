"""The saved solution: a zip of `solution.json` and `.npy` arrays, with no pickle. docs/interfaces.md has the format.

It holds only what the spec defines: its text, params and tables, and the optimum as an `Estimate`. Opening it compiles
the text, solves from that optimum and checks the objective, so it does not matter how a release lays out its blocks.
"""

from __future__ import annotations

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from maxentdsl.errors import DataError, Inaccurate, Infeasible, Source, SpecError, Unbounded
from maxentdsl.job import Functions, Job
from maxentdsl.problem.fit import Settings
from maxentdsl.results.estimate import Estimate, by_block
from maxentdsl.results.solved import SolvedSpec
from maxentdsl.semantics.compiler import Compiled
from maxentdsl.semantics.statements.reading import Inputs
from maxentdsl.semantics.values.array import Array, Labels, Levels
from maxentdsl.solve.verify import Claim, verify
from maxentdsl.tables import atomic_write, pack, unpack

FORMAT, VERSION, HEADER = "maxentdsl solution", 2, "solution.json"
# The fields of the `Fit` that are saved.
RECORDED = ("status", "objective", "gap", "violation", "solver", "iterations", "polish", "warnings", "starts", "rounds")
AGREEMENT = 10  # tolerances by which two certified objectives may differ
MOVED = 1e-3  # relative; an objective that is right to 1e-6 determines the rows' values only to about its root
DAMAGE = (zipfile.BadZipFile, zlib.error, OSError, EOFError, LookupError, ValueError, TypeError, AttributeError)
Header = dict[str, Any]
Reader = Callable[[str], Any]  # gives the array of a member's name


def save(solved: SolvedSpec, path: Path, protected: Iterable[Path]) -> None:
    arrays: dict[str, Any] = {}

    def stored(array: Any) -> str:
        arrays[name := f"{len(arrays)}.npy"] = np.asarray(array)
        return name

    def stored_each(named: Mapping[str, Any]) -> dict[str, str]:
        return {key: stored(array) for key, array in named.items()}

    def param(array: Array) -> dict[str, Any]:
        labels = [{"values": param(dim.values), "keyed": dim.keyed} if dim.make else None for dim in array.dims]
        return {"data": stored(array.data), "levels": array.levels and array.levels.items, "labels": labels}

    tables = {name: pack(source.table) for name, source in solved.compiled.spec.sources.items()}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "name": Path(solved.source.name).name,
        "text": solved.source.text,
        "params": {name: param(value) for name, value in solved.inputs.params.items()},
        "functions": list(solved.inputs.functions),
        "tables": {name: {"header": head, "arrays": stored_each(cells)} for name, (head, cells) in tables.items()},
        "settings": {"solver": solved.settings.solver, "tolerance": float(solved.settings.tolerance)},
        "fit": {name: getattr(solved.fit, name) for name in RECORDED},
        "estimate": {key: stored_each(named) for key, named in vars(solved.estimate).items()},
    }
    with (
        atomic_write(path, protected) as temporary,
        zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
        archive.writestr(HEADER, json.dumps(header | {"checksum": checksum(header, archive)}, indent=1))


def checksum(header: Header, archive: zipfile.ZipFile) -> str:
    """Of the header and of the arrays' CRCs, which the zip checks as it is read. It finds edits, not forgeries."""
    members = {each.filename: each.CRC for each in archive.infolist() if each.filename.endswith(".npy")}
    return hashlib.sha256(json.dumps([header, members], sort_keys=True).encode()).hexdigest()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None
    except (*DAMAGE, RuntimeError, OverflowError):
        raise DataError(f"{path} is damaged, was edited after it was saved, or is not a saved solution") from None


def load(path: Path, functions: Functions) -> tuple[SolvedSpec, list[str]]:
    """The solution, and the warnings that it is not the one that was saved."""
    with reading(path), zipfile.ZipFile(path) as archive:
        header = json.loads(archive.read(HEADER))

        def array(name: str) -> Any:
            return np.load(io.BytesIO(archive.read(name)), allow_pickle=False)

        if header["format"] != FORMAT:
            raise ValueError
        if (version := header["version"]) > VERSION:
            cause = f"{path} has format version {version}, and this release reads up to version {VERSION}"
            raise DataError(cause, hint="Upgrade maxentdsl.")
        if version != 1 and header.pop("checksum") != checksum(header, archive):
            raise ValueError
        if absent := [name for name in header["functions"] if name not in functions]:
            hint = "Pass them again: `load_solution(path, functions={...})`."
            raise SpecError(f"{path} was fitted with the Python functions {', '.join(absent)}", hint=hint)
        found, doubts = {1: version_1, 2: version_2}[version](path, job_of(header, array, functions), header, array)
    return replace(found, fit=replace(found.fit, warnings=(*doubts, *found.fit.warnings))), doubts


def job_of(header: Header, array: Reader, functions: Functions) -> Job:
    def labels(size: int, entry: Header | None) -> Labels:
        values = entry and param(entry["values"])
        return Labels(size, lambda: values, entry["keyed"]) if entry and isinstance(values, Array) else Labels(size)

    def param(entry: Header) -> Array:
        data, levels = array(entry["data"]), entry["levels"] and Levels.of(entry["levels"])
        return Array(data, (), tuple(map(labels, data.shape, entry["labels"])), levels)

    tables = {name: unpack(each["header"], arrays_of(each["arrays"], array)) for name, each in header["tables"].items()}
    params = {name: param(entry) for name, entry in header["params"].items()}
    used = {name: functions[name] for name in header["functions"]}
    return Job.of(Source(header["name"], header["text"]), Inputs(lambda name, _: tables[name], [*tables], params, used))


def arrays_of(named: Mapping[str, str], array: Reader) -> dict[str, Any]:
    return {key: array(name) for key, name in named.items()}


def version_2(path: Path, job: Job, header: Header, array: Reader) -> tuple[SolvedSpec, list[str]]:
    saved = Estimate(**{key: arrays_of(named, array) for key, named in header["estimate"].items()})
    settings, objective = Settings(**header["settings"]), header["fit"]["objective"]
    found = reproduced(job, replace(settings, solver="auto"), saved, objective)
    if found := found or reproduced(job, settings, None, objective):
        return restored(replace(found, settings=settings), header["fit"], saved), []
    if header["functions"]:
        raise SpecError(f"{path} was fitted with other definitions of {', '.join(header['functions'])} than these")
    found = job.fitted(settings)  # the file is intact, so a later release has corrected the answer
    return found, [f"{path} was saved with the objective {objective:.8g}, and now has {found.fit.objective:.8g}"]


def version_1(path: Path, job: Job, header: Header, array: Reader) -> tuple[SolvedSpec, list[str]]:
    """Its arrays are those of that release's blocks and terms, and it has no settings and no checksum."""
    fit = header["fit"]
    if not all(isinstance(text, str) for text in [*fit["warnings"], *job.compiled.warnings]):
        raise TypeError
    settings = Settings(tolerance=float(np.clip(AGREEMENT * max(fit["gap"], fit["violation"]), 1e-6, 1e-2)))
    if not (found := reproduced(job, settings, None, fit["objective"])):
        cause = f"{path} is damaged or was edited: its spec and tables do not give its objective"
        raise DataError(cause, hint="Other Python functions, or a corrected solver, do that too. Solve the spec again.")
    means = {block["name"]: array(block["mean"]) for block in header["blocks"]}
    found = restored(found, fit, Estimate({}, by_unknown(means, job.compiled), {}))
    before = np.sort(np.concatenate([[], *(array(term["values"]).ravel() for term in header["terms"])]))
    after = np.sort(np.concatenate([[], *found.fit.values.values()]))
    moved = len(before) == len(after) and not np.allclose(before, after, 0, MOVED * np.abs(before).max(initial=1))
    return found, [f"{path} does not give the values that it was saved with: it may have been edited"] * moved


def by_unknown(means: Mapping[str, Any], compiled: Compiled) -> dict[str, Any]:
    """Version 1 named a block after its one member, or after the family whose members shared it."""
    found = {}
    for unknown in compiled.assembly.layout.homes:
        names = [unknown.name] if unknown.name in means else map(unknown.member_name, range(unknown.axis.size))
        found[unknown.name] = np.concatenate([means.get(name, []) for name in names])
    return found


def agrees(objective: float, saved: float, settings: Settings) -> bool:
    return abs(objective - saved) <= AGREEMENT * settings.tolerance * max(1, abs(objective))


def reproduced(job: Job, settings: Settings, start: Estimate | None, objective: float) -> SolvedSpec | None:
    """The solution, if solving again gives the saved objective."""
    with suppress(Infeasible, Unbounded, Inaccurate):
        found = job.fitted(settings, start)
        if agrees(found.fit.objective, objective, settings):
            return found
    return None


def restored(found: SolvedSpec, recorded: Header, saved: Estimate) -> SolvedSpec:
    """Of several optima, the one that was saved.

    A convex problem's optima differ only in their Flat means and their multipliers, and any optimal means go with any
    optimal multipliers. The saved means are optimal if they are feasible and give the certified objective.
    """
    fit, compiled, settings = found.fit, found.compiled, found.settings
    means, problem = by_block(saved.means, compiled), compiled.assembly.problem
    if flat := {
        block: replace(fit.blocks[block], mean=mean) for block, mean in means if block.flat and not problem.curves
    }:
        claim = Claim({**fit.blocks, **flat}, fit.multipliers, fit.values)
        check = verify(problem, claim, settings.tolerance)
        if check.violation <= settings.tolerance and agrees(check.objective, fit.objective, settings):
            fit = replace(fit, blocks=check.blocks, values=check.values)
    fit = replace(fit, **{name: type(getattr(fit, name))(recorded[name]) for name in RECORDED if name in recorded})
    fresh = found.estimate.multipliers
    kept = {name: each for name, each in saved.multipliers.items() if each.shape == fresh[name].shape}
    return replace(found, fit=fit, saved_multipliers=kept)
