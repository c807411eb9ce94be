"""The `maxent` command."""

from __future__ import annotations

import argparse
import io
import json
import os
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

from maxentdsl import api
from maxentdsl.errors import Infeasible, MaxentError, SpecError
from maxentdsl.problem.fit import Settings
from maxentdsl.results import archive
from maxentdsl.results.outputs import output_name, output_table, predictions
from maxentdsl.results.solved import Solved
from maxentdsl.results.terminal import describe_solution, printable
from maxentdsl.results.values import to_json, to_python
from maxentdsl.semantics.compiler import setting
from maxentdsl.solve import cone_of
from maxentdsl.syntax import read_spec
from maxentdsl.tables import build, check_target, open_table, write_table

EXIT = {"optimal": 0, "ok": 0, "error": 2, "infeasible": 3, "unbounded": 3, "inaccurate": 4}
INTERRUPTED = 130


@dataclass
class Reply:
    """What a command has to say, in both of its forms. A command that fails keeps the warnings that it has so far."""

    as_json: bool
    status: str = "ok"
    text: str = ""
    fields: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SpecError(message, hint=f"See `{self.prog} --help`.")


def parser() -> Parser:
    root = Parser(prog="maxent", description="Solve a .med spec: a certified answer, or the cause why there is none.")
    commands = root.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Any, *positionals: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            function.__name__, help=function.__doc__, description=function.__doc__, allow_abbrev=False
        )
        sub.set_defaults(run=function)
        for name in positionals:
            sub.add_argument(name, metavar=name.upper())
        if "spec" in positionals:
            sub.add_argument(
                "--data", action="append", default=[], metavar="NAME=FILE", help="supply or replace a table"
            )
            sub.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="override a param")
        sub.add_argument("--json", action="store_true", help="print one JSON object")
        return sub

    solving = command(solve, "spec")
    solving.add_argument("--solver", choices=api.SOLVERS, default="auto")
    solving.add_argument(
        "--out", action="append", default=[], metavar="[NAME=]FILE", help="write a distribution or a report"
    )
    solving.add_argument("--save", metavar="FILE", help="save the solution, for `maxent predict`")
    solving.add_argument("--tol", type=float, default=1e-6, metavar="T", help="the certificate's tolerance (1e-6)")
    solving.add_argument("--time-limit", type=float, metavar="SECONDS", help="give up after this long")
    command(check, "spec")
    command(predict, "saved", "data").add_argument(
        "--out", metavar="FILE", help="write the rows with their predictions"
    )
    return root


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


def program_of(options: argparse.Namespace, reply: Reply) -> api.Program:
    path = Path(options.spec)
    source = read_spec(path)
    inputs = api.inputs_of(path.parent, assignments(options.data, "--data"), None, None)
    params = {name: setting(name, text) for name, text in assignments(options.set, "--set").items()}
    program = api.Program(source, replace(inputs, params=params), [path])
    reply.warnings = program._compiled.warnings
    return program


def check(options: argparse.Namespace, reply: Reply) -> None:
    """Parse and type-check a spec, and read its data; solve nothing."""
    problem = program_of(options, reply)._compiled.assembly.problem
    cone, rows = cone_of(problem), sum(term.size for term in problem.terms)
    reply.fields = {"cone": cone}
    reply.text = f"ok: {cone} problem; blocks of unknowns: {len(problem.blocks):,}; rows: {rows:,}"


def solve(options: argparse.Namespace, reply: Reply) -> None:
    """Solve a spec."""
    settings = api.settings_of(options.solver, options.tol, options.time_limit)
    with progress(settings) as settings:
        program = program_of(options, reply)
        outputs = [(output_name(program._compiled, name), path) for name, path in map(named_path, options.out)]
        check_targets([path for _, path in outputs], [options.save], program._protected)
        solution = program._solve(settings)
    solved = solution._solved
    reply.status, reply.warnings = "optimal", solved.warnings
    if reply.as_json:
        reply.fields = solution_fields(solved)
    else:
        reply.text = describe_solution(solved)
    for name, path in outputs:
        write_table(path, *output_table(solved, name), program._protected)
    if options.save:
        solution.save(options.save)
    written = [path for path in (*(path for _, path in outputs), options.save) if path]
    reply.text += "\n" * bool(written) + "".join(f"\nwrote {path}" for path in written)


def named_path(text: str) -> tuple[str | None, str]:
    name, equals, path = text.partition("=")
    return (name, path) if equals and name.split("[")[0].isidentifier() else (None, text)


def check_targets(tables: list[str], others: list[str | None], inputs: list[Path]) -> None:
    """Refuses, before a long solve, whatever could not be written after it."""
    seen = set()
    for path in filter(None, [*tables, *others]):
        check_target(path, inputs) if path in tables else check_target(path, inputs, None)
        if os.path.realpath(path) in seen:
            raise SpecError(f"two outputs would both be written to {path}")
        seen.add(os.path.realpath(path))


def solution_fields(solved: Solved) -> dict[str, Any]:
    fields = {name: getattr(solved.fit, name) for name in ("cone", "solver", "objective", "gap", "violation", "polish")}
    keys = ("name", "line", "labels", "values", "multipliers")
    fields["constraints"] = [{key: getattr(result, key) for key in keys} for result in solved.constraints]
    return fields | {"reports": {name: to_python(report) for name, report in solved.reports.items()}}


def predict(options: argparse.Namespace, reply: Reply) -> None:
    """Compute a saved solution's `predict` columns for new rows."""
    solved, _ = archive.load(Path(options.saved), {})
    table = open_table(options.data, options.data)
    columns, reply.warnings = predictions(solved, table)
    result = build(columns, table)
    if options.out:
        write_table(options.out, result, table, [Path(options.saved)])
        reply.text = f"wrote {options.out}"
    elif reply.as_json:
        reply.fields = {"predictions": build(columns).to_pylist()}
    else:
        import pyarrow.csv

        pyarrow.csv.write_csv(result, buffer := io.BytesIO(), pyarrow.csv.WriteOptions(quoting_style="needed"))
        reply.text = buffer.getvalue().decode().removesuffix("\n")


@contextmanager
def progress(settings: Settings) -> Iterator[Settings]:
    """One line on a terminal that says what the solver is doing, from the moment the wait is noticeable."""
    if not sys.stderr.isatty():
        yield settings
        return
    started, shown = time.monotonic(), False

    def show(status: str) -> None:
        nonlocal shown
        if (elapsed := time.monotonic() - started) > 0.5:
            shown = True
            print(
                f"\r\x1b[K{elapsed:.0f} s: {printable(status)}"[: shutil.get_terminal_size().columns],
                end="",
                file=sys.stderr,
                flush=True,
            )

    try:
        yield replace(settings, progress=show)
    finally:
        if shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def fail(reply: Reply, error: MaxentError) -> None:
    reply.status, reply.text = error.status, f"{error.status}: {error}"
    reply.fields = {"message": str(error)}
    if error.span:
        reply.fields |= {"line": error.line, "column": error.column}
    if isinstance(error, Infeasible):
        reply.fields["conflict"] = error.conflict


def emit(reply: Reply) -> None:
    if reply.as_json:
        print(
            json.dumps(to_json({"status": reply.status, "warnings": reply.warnings, **reply.fields}), allow_nan=False)
        )
        return
    print(printable(reply.text), file=sys.stderr if EXIT[reply.status] else sys.stdout, flush=True)
    for text in reply.warnings:
        print(f"warning: {printable(text)}", file=sys.stdout if reply.status == "optimal" else sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    reply, code = Reply("--json" in arguments), None
    try:
        options = parser().parse_args(arguments)
        options.run(options, reply)
    except MaxentError as error:
        fail(reply, error)
    except MemoryError:
        fail(reply, SpecError("this problem needs more memory than there is"))
    except KeyboardInterrupt:
        fail(reply, SpecError("interrupted"))
        code = INTERRUPTED
    with suppress(BrokenPipeError):
        emit(reply)
    return code or EXIT[reply.status]
