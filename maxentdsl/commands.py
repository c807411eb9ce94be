"""What each command of `maxent` does."""

from __future__ import annotations

import argparse
import os
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from maxentdsl import archive
from maxentdsl.cluster import connected
from maxentdsl.console import Progress, Reply
from maxentdsl.errors import SpecError
from maxentdsl.job import Job, inputs_of, is_partitioned, page_module, settings_of
from maxentdsl.results.diagnostics import design_fields
from maxentdsl.results.outputs import output_name, output_table, predictions, variables_named, weighted_names
from maxentdsl.results.parts import write_parts
from maxentdsl.results.solved import SolvedSpec
from maxentdsl.results.terminal import describe_solution, describe_spec
from maxentdsl.results.values import to_json, to_python
from maxentdsl.semantics.compiler import Compiled
from maxentdsl.semantics.statements.params import setting
from maxentdsl.semantics.values.array import Array
from maxentdsl.semantics.values.graph import undistributed
from maxentdsl.semantics.variables.partitioned import partitions_of
from maxentdsl.solve import cone_of
from maxentdsl.syntax import read_spec
from maxentdsl.tables import as_rows, atomic_write, build, check_target, open_table, write_table
from maxentdsl.tables.writing.targets import SUFFIXES, check_folder, names_folder, write_folder


def assignments(texts: Sequence[str], flag: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals and value) or name in found:
            raise SpecError(
                f"`{flag} {text}` " + (f"gives `{name}` twice" if name in found else "must have the form NAME=VALUE")
            )
        found[name] = value
    return found


def given_param(name: str, text: str) -> Array:
    """With the flag as its place, should a text turn out to stand for a number."""
    value = setting(name, text)
    return replace(value, levels=value.levels and replace(value.levels, locate=lambda _: f"`--set {name}={text}`"))


def cluster_of(options: argparse.Namespace) -> AbstractContextManager[Any]:
    """The client of `--cluster`, for as long as the command runs."""
    cluster = getattr(options, "cluster", None)
    return nullcontext() if cluster is None else connected(cluster)


def job_of(options: argparse.Namespace, reply: Reply, progress: Progress) -> Job:
    path = Path(options.spec)
    source = read_spec(path)
    inputs = inputs_of(path.parent, assignments(options.data, "--data"), None, None, options.cluster)
    params = {name: given_param(name, text) for name, text in assignments(options.set, "--set").items()}
    job = progress.wait("reading the spec and its data", lambda: Job.of(source, replace(inputs, params=params), path))
    if options.cluster and not is_partitioned(job.compiled):
        hint = "Give a folder, a pattern such as 'parts/*.parquet', or a Parquet file of several row groups."
        raise SpecError("`--cluster` needs a table in parts, and this spec reads none", hint=hint)
    reply.warnings = job.compiled.warnings
    return job


def check(options: argparse.Namespace, reply: Reply, progress: Progress) -> None:
    compiled = job_of(options, reply, progress).compiled
    cone = cone_of(compiled.assembly.problem)
    reply.fields, reply.text = {"cone": cone}, describe_spec(compiled, cone)


def explain(options: argparse.Namespace, reply: Reply, progress: Progress) -> None:
    from maxentdsl.results.explain import describe_explanation, explanation

    reply.fields = explanation(job_of(options, reply, progress).compiled)
    reply.text = describe_explanation(reply.fields)


def solve(options: argparse.Namespace, reply: Reply, progress: Progress) -> None:
    settings = replace(settings_of(options.solver, options.tol, options.time_limit), progress=progress.say)
    job = job_of(options, reply, progress)
    outputs = [(output_name(job.compiled, name), path) for name, path in map(named_path, options.out)]
    tables, others = [path for _, path in outputs], [path for path in (options.save, options.html) if path is not None]
    check_distributes(job.compiled, options, outputs)
    check_targets(tables, others, job.protected)
    if options.html:
        os.environ.pop("MPLBACKEND", None)  # a page uses no back end, and matplotlib will not load with a bad one
        page = page_module()
    weighted = [n for name, _ in outputs for n in weighted_names(job.compiled, variables_named(job.compiled, name))]
    solved = progress.wait("solving", lambda: job.solve(settings, written=weighted))
    reply.warnings, _ = progress.wait("reporting", lambda: (solved.warnings, solved.constraints))
    reply.status = solved.fit.status
    if reply.as_json:
        reply.fields = to_json(solution_fields(solved))
    else:
        written = "".join(f"\nwrote {path}" for path in tables + others)
        reply.text = describe_solution(solved) + (written and f"\n{written}")
    for name, path in outputs:
        progress.say(f"writing {path}")
        if names_folder(path):
            write_folder(path, partial(written_parts, solved, name, progress), job.protected)
        else:
            write_table(path, *output_table(solved, name), job.protected)
    if options.save:
        progress.say(f"writing {options.save}")
        archive.save(solved, Path(options.save), job.protected)
    if options.html:
        progress.say(f"writing {options.html}")
        with atomic_write(options.html, job.protected) as temporary:
            temporary.write_text(page.page(solved), "utf-8", errors="backslashreplace")


def written_parts(solved: SolvedSpec, name: str, progress: Progress, folder: Path) -> list[str]:
    return progress.wait(progress.status, lambda: list(write_parts(solved, name, folder)))


def named_path(text: str) -> tuple[str | None, str]:
    name, equals, path = text.partition("=")
    named = equals and name.split("[")[0].isidentifier()
    return name if named else None, os.path.expanduser(path if named else text)  # not every shell expands `a=~/b`


def check_distributes(compiled: Compiled, options: argparse.Namespace, outputs: list[tuple[str, str]]) -> None:
    for flag in ("save", "html"):
        if getattr(options, flag) and is_partitioned(compiled):
            raise undistributed(f"`--{flag}`")
    for name, path in outputs:
        if not names_folder(path) and any(map(partitions_of, variables_named(compiled, name))):
            raise undistributed(f"`--out {path}`", "Name a folder, with a slash at its end: `--out weights/`.")


def check_targets(tables: list[str], others: list[str], inputs: list[Path]) -> None:
    """Refuses, before a long solve, whatever could not be written after it."""
    seen: list[Path] = []
    for path in tables:
        (check_folder if names_folder(path) else check_target)(path, inputs)
    for path in others:
        check_target(path, inputs, None)
        if Path(path).suffix.lower() in (*SUFFIXES, ".xls", ".med"):  # a saved solution holds all the data, unseen
            hint = "`--out` writes a table, `--html` a .html page, and `--save` a .medz solution."
            raise SpecError(
                f"cannot write {path}: a page or a saved solution is no {Path(path).suffix} file", hint=hint
            )
    for path in tables + others:
        target = Path(os.path.realpath(path))
        if any(target.is_relative_to(each) or each.is_relative_to(target) for each in seen):
            raise SpecError(f"two outputs would both be written to {path}")
        seen.append(target)


def solution_fields(solved: SolvedSpec) -> dict[str, Any]:
    fields = {name: getattr(solved.fit, name) for name in ("cone", "solver", "objective", "gap", "violation", "polish")}
    fields |= {"starts": list(solved.fit.starts)} if solved.fit.starts else {}
    keys = ("name", "line", "labels", "values", "multipliers")
    fields["constraints"] = [{key: getattr(result, key) for key in keys} for result in solved.constraints]
    if designs := solved.compiled.spec.context.designs.values():
        fields["designs"] = list(map(design_fields, designs))
    if solved.compiled.spec.tuning:
        fields["params"] = solved.params
    return fields | {"reports": {name: to_python(report) for name, report in solved.reports.items()}}


def predict(options: argparse.Namespace, reply: Reply, progress: Progress) -> None:
    saved = Path(options.saved)
    if options.out is not None:
        check_target(options.out, [saved, Path(options.data)])
    solved, reply.warnings = progress.wait(f"reading {saved}", lambda: archive.load(saved, {}))
    table = progress.wait(f"reading {options.data}", lambda: open_table(options.data, options.data))
    columns, cautions = progress.wait("predicting", lambda: predictions(solved, table))
    reply.warnings += cautions
    if options.out:
        write_table(options.out, build(columns, table), table, [saved])
        reply.text = f"wrote {options.out}"
    elif reply.as_json:
        reply.fields = {"predictions": to_json(as_rows(columns))}
    else:
        with tempfile.TemporaryDirectory() as folder:
            write_table(path := Path(folder, "predictions.csv"), build(columns, table), table)
            reply.table = path.read_bytes()
