"""The saved solution: a zip of `solution.json` and `.npy` arrays, with no pickle.

It holds the spec's text, its params, the tables that it read and the fit. Opening it compiles the text against those
tables, which freezes every training statistic and level, and attaches the fit; nothing is solved again.
"""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from maxentdsl.errors import DataError, Source, SpecError
from maxentdsl.problem.blocks.protocol import BlockFit
from maxentdsl.problem.fit import Fit
from maxentdsl.results.solved import SolvedSpec
from maxentdsl.semantics.compiler import lower, read
from maxentdsl.semantics.statements.reading import Inputs
from maxentdsl.semantics.values.array import Array, Labels, Levels
from maxentdsl.syntax import parse
from maxentdsl.tables import atomic_write, pack, unpack

FORMAT, VERSION, HEADER = "maxentdsl solution", 1, "solution.json"
AGREEMENT = 1e-6
SCALARS = ("objective", "gap", "violation", "cone", "solver", "iterations", "polish")


def save(solved: SolvedSpec, inputs: Inputs, path: Path, protected: Iterable[Path]) -> None:
    arrays: dict[str, Any] = {}

    def stored(array: Any) -> str:
        arrays[name := f"{len(arrays)}.npy"] = np.asarray(array)
        return name

    def stored_each(named: Mapping[str, Any]) -> dict[str, str]:
        return {key: stored(array) for key, array in named.items()}

    def param(array: Array) -> dict[str, Any]:
        labels = [{"values": param(dim.values), "keyed": dim.keyed} if dim.make else None for dim in array.dims]
        return {"data": stored(array.data), "levels": array.levels and array.levels.items, "labels": labels}

    fit, problem = solved.fit, solved.compiled.assembly.problem
    tables = {name: pack(source.table) for name, source in solved.compiled.spec.sources.items()}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "name": Path(solved.source.name).name,
        "text": solved.source.text,
        "params": {name: param(value) for name, value in inputs.params.items()},
        "functions": list(inputs.functions),
        "tables": {name: {"header": head, "arrays": stored_each(cells)} for name, (head, cells) in tables.items()},
        "resolution": solved.compiled.resolution,
        "fit": {name: getattr(fit, name) for name in SCALARS} | {"warnings": fit.warnings},
        "blocks": [
            {"name": block.name, "mean": stored(each.mean), "theta": stored(each.theta)}
            | {"divergence": each.divergence, "state": stored_each(each.state)}
            for block in problem.blocks
            for each in [fit.blocks[block]]
        ],
        "terms": [
            {"values": stored(fit.values[term]), "multipliers": stored(fit.multipliers[term])} for term in problem.terms
        ],
    }
    with (
        atomic_write(path, protected) as temporary,
        zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr(HEADER, json.dumps(header, indent=1))
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load(path: Path, functions: Mapping[str, Callable[..., Any]]) -> tuple[SolvedSpec, Inputs]:
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read(HEADER))
            if header["format"] != FORMAT:
                raise ValueError
            if header["version"] > VERSION:
                cause = f"{path} has format version {header['version']}, and this release reads up to version {VERSION}"
                raise DataError(cause, hint="Upgrade maxentdsl.")
            if absent := [name for name in header["functions"] if name not in functions]:
                hint = "Pass them again: `load_solution(path, functions={...})`."
                raise SpecError(f"{path} was fitted with the Python functions {', '.join(absent)}", hint=hint)
            return restored(header, lambda name: np.load(io.BytesIO(archive.read(name)), allow_pickle=False), functions)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        OSError,
        EOFError,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        RuntimeError,
    ):
        raise DataError(f"{path} is damaged, or is not a saved solution") from None


def restored(
    header: Mapping[str, Any], array: Callable[[str], Any], functions: Mapping[str, Callable[..., Any]]
) -> tuple[SolvedSpec, Inputs]:
    def arrays(named: Mapping[str, str]) -> dict[str, Any]:
        return {key: array(name) for key, name in named.items()}

    def labels(size: int, entry: Mapping[str, Any] | None) -> Labels:
        values = entry and param(entry["values"])
        return Labels(size, lambda: values, entry["keyed"]) if entry and isinstance(values, Array) else Labels(size)

    def param(entry: Mapping[str, Any]) -> Array:
        data = array(entry["data"])
        return Array(
            data, (), tuple(map(labels, data.shape, entry["labels"])), entry["levels"] and Levels.of(entry["levels"])
        )

    tables = {name: unpack(entry["header"], arrays(entry["arrays"])) for name, entry in header["tables"].items()}
    params = {name: param(entry) for name, entry in header["params"].items()}
    inputs = Inputs(
        lambda name, _: tables[name], list(tables), params, {name: functions[name] for name in header["functions"]}
    )
    source = Source(header["name"], header["text"])
    compiled = lower(read(parse(source), inputs), header["resolution"])
    problem, blocks = compiled.assembly.problem, {}
    for block, entry in zip(problem.blocks, header["blocks"], strict=True):
        blocks[block] = BlockFit(
            array(entry["mean"]), array(entry["theta"]), entry["divergence"], arrays(entry["state"])
        )
        if entry["name"] != block.name or len(blocks[block].theta) != block.size:
            raise ValueError
    values, multipliers = (
        {term: array(entry[key]).reshape(term.size) for term, entry in zip(problem.terms, header["terms"], strict=True)}
        for key in ("values", "multipliers")
    )
    for term, saved in values.items():  # a file is never read against a problem other than the one that was solved
        parts = [(design, blocks[block].mean) for block, design in term.designs.items()]
        found = sum((design.matvec(mean) for design, mean in parts), term.offset)
        size = sum((design.absolute().matvec(np.abs(mean)) for design, mean in parts), np.abs(term.offset))
        if (np.abs(found - saved) > AGREEMENT * (size + size.mean())).any():
            raise ValueError
    fit = Fit(blocks, values, multipliers, **header["fit"] | {"warnings": tuple(header["fit"]["warnings"])})
    return SolvedSpec(source, compiled, fit), inputs
