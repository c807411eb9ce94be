"""The `maxent` command: its arguments, and how it ends.

Nothing heavy is imported until the arguments are read, so help is instant and Ctrl-C is heard from the start.
"""

from __future__ import annotations

import argparse
import gc
import io
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os.path import expanduser
from typing import NoReturn

from maxentdsl.console import Progress, Reply
from maxentdsl.errors import MaxentError, SpecError, nearest

INTERRUPTED = 130
EXIT_CODES = "Exit codes: 0 done, 2 a fault in the spec, the data or the call, 3 infeasible or unbounded, 4 inaccurate."
POSITIONALS = {
    "spec": "a .med file",
    "saved": "a solution from `maxent solve --save`",
    "data": "the new rows: CSV, TSV, xlsx, Parquet, SPSS or Stata",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SpecError(message, hint=f"See `{self.prog} --help`.")


class Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version

        print(f"maxent {version('maxentdsl')}")
        parser.exit()


def parser() -> Parser:
    purpose = "Solve a .med spec: a certified answer, or the cause why there is none."
    root = Parser(prog="maxent", description=purpose, epilog=EXIT_CODES, allow_abbrev=False)
    root.add_argument("--version", action=Version, nargs=0, help="show the version and exit")
    commands = root.add_subparsers(required=True, dest="command")

    def command(name: str, purpose: str, *positionals: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=purpose, description=purpose, epilog=EXIT_CODES, allow_abbrev=False)
        for each in positionals:
            sub.add_argument(each, type=expanduser, metavar=each.upper(), help=POSITIONALS[each])
        if "spec" in positionals:
            repeated(sub, "--data", "NAME=FILE", "supply or replace a table")
            repeated(sub, "--set", "NAME=VALUE", "override a param")
            sub.add_argument("--cluster", metavar="ADDRESS", help="`local` or a Dask scheduler, for tables in parts")
        sub.add_argument("--json", action="store_true", help="print one JSON object, whatever the outcome")
        return sub

    solve = command("solve", "solve a spec", "spec")
    solve.add_argument("--solver", default="auto", metavar="NAME", help="auto (the default), newton, clarabel or scs")
    repeated(
        solve,
        "--out",
        "[NAME=]FILE",
        "write a distribution or a report: .csv, .tsv, .xlsx, .parquet, .sav, .dta or FOLDER/",
    )
    solve.add_argument("--save", type=expanduser, metavar="FILE", help="save the solution, for `maxent predict`")
    solve.add_argument("--html", type=expanduser, metavar="FILE", help="write one self-contained page, with plots")
    solve.add_argument("--tol", type=float, default=1e-6, metavar="T", help="the certificate's tolerance (1e-6)")
    solve.add_argument("--time-limit", type=float, metavar="SECONDS", help="give up after this long")
    command("check", "parse and type-check a spec, and read its data; solve nothing", "spec")
    command("explain", "derive the form of the solution, the dual and the cone program; solve nothing", "spec")
    predict = command("predict", "compute a saved solution's `predict` columns for new rows", "saved", "data")
    predict.add_argument(
        "--out", type=expanduser, metavar="FILE", help="write the rows here, not as CSV to standard output"
    )
    for sub in commands.choices.values():
        sub.set_defaults(usage=sub.format_usage)
    return root


def repeated(command: argparse.ArgumentParser, flag: str, form: str, purpose: str) -> None:
    command.add_argument(flag, action="append", default=[], metavar=form, help=f"{purpose}; may be repeated")


def options_of(arguments: Sequence[str]) -> argparse.Namespace:
    options, extra = parser().parse_known_args(arguments)
    if extra:
        hint = f"See `maxent {options.command} --help`."
        if extra[0].startswith("-"):
            match = nearest(extra[0].partition("=")[0].lstrip("-"), re.findall("--([a-z-]+)", options.usage()))
            hint = f"Did you mean `--{match}`?" if match else hint
        elif "spec" in options:
            hint = f"Each table needs its own `--data NAME=FILE`, in quotes if it has a space. {hint}"
        raise SpecError(f"unrecognized arguments: {' '.join(extra)}", hint=hint)
    return options


@contextmanager
def uncollected() -> Iterator[None]:
    """Keeps the garbage collector off the modules that load here. Scanning them takes a fifth of a short run."""
    enabled, loaded = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
        if len(sys.modules) > loaded:
            gc.freeze()
    finally:
        if enabled:
            gc.enable()


def run(arguments: Sequence[str], reply: Reply) -> None:
    progress = Progress()
    try:
        options = options_of(arguments)
        with uncollected():
            from maxentdsl import commands

        with commands.cluster_of(options) as options.cluster:
            getattr(commands, options.command)(options, reply, progress)
    except MaxentError as error:
        reply.fail(error)
    except MemoryError:
        reply.fail(SpecError("this problem needs more memory than there is"))
    except ImportError as error:  # what a compiled module makes of Ctrl-C while it loads
        if isinstance(error.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
    finally:
        progress.clear()


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    reply = Reply("--json" in arguments)
    try:
        try:
            run(arguments, reply)
        except KeyboardInterrupt:
            reply.fail(SpecError("interrupted"))
            reply.emit()
            raise
        return reply.emit()
    except KeyboardInterrupt:
        os._exit(INTERRUPTED)  # an orderly exit would wait for the solver's threads
