"""Time maxentdsl beside the tools that do one job each.

    python benchmarks/run.py [JOB ...] [--growth] [--write]

docs/benchmarks.md has the method. The exit code is 1 if two sides disagree about an answer.
"""

import argparse
import compileall
import os
import platform
import re
import sys
from collections.abc import Iterable, Iterator
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import balancing
import classifiers
import digits
import ensembles
import graphs
import hidden
import logdet
import many_unknowns
import raking
import regressions
import small_areas
import startup
import surveys
import transport
import tuning
from measure import Job, Measurement, Score, Side, measure

import maxentdsl

GROUPS = (
    balancing,
    ensembles,
    raking,
    surveys,
    small_areas,
    transport,
    classifiers,
    digits,
    logdet,
    regressions,
    tuning,
    many_unknowns,
    graphs,
    hidden,
    startup,
)
JOBS = {job.name: job for group in GROUPS for job in group.JOBS}
PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
PACKAGES = "numpy scipy pandas cvxpy clarabel scikit-learn entropy-pooling empirical-calibration leafblower pot"
PACKAGES += " python-crfsuite hmmlearn scs"
GROWTH = 12  # "about tenfold": the most that ten times the rows may cost
DIFFER = "**the answers differ**"


class Bench:
    """Measures each side once at each size, however many rows of the tables show it."""

    def __init__(self, repeats: int) -> None:
        self._repeats = repeats
        self._known: dict[tuple[object, Side, int], Measurement] = {}

    def __call__(self, job: Job, side: Side, rows: int) -> Measurement:
        key = (job.data, side, rows)
        if key not in self._known:
            self._known[key] = measure(job, side, rows, self._repeats)
        return self._known[key]


def agree(job: Job, ours: Score, theirs: Score) -> bool:
    apart = abs(ours.objective - theirs.objective) / max(1, abs(ours.objective))
    return all(error <= job.tolerance for error in (apart, ours.miss, theirs.miss))


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.5 else f"{value:#.2g}".rstrip(".")


def speed_table(jobs: list[Job], bench: Bench) -> Iterator[list[str]]:
    yield ["job", "peer", "ours, s", "peer, s", "speed-up", "target", "ours, MB", "peer, MB", "objectives", "misses"]
    for job in jobs:
        ours = bench(job, job.ours, job.rows)
        tried = {name: bench(job, side, job.rows) for name, side in job.peers.items()}
        name, theirs = min(tried.items(), key=lambda item: (not agree(job, ours.score, item[1].score), item[1].seconds))
        ratio, both = theirs.seconds / ours.seconds, (ours, theirs)
        faults = [] if ratio >= job.target else ["**slower**" if ratio < 1 else "**below target**"]
        faults += [] if agree(job, ours.score, theirs.score) else [DIFFER]
        yield [
            f"`{job.name}`: {job.title}",
            name,
            *(figure(side.seconds) for side in both),
            " ".join([f"{ratio:,.1f}", *faults]),
            f"{job.target:g}",
            *(figure(side.megabytes) for side in both),
            " / ".join(f"{side.score.objective:.9g}" for side in both),
            " / ".join(f"{side.score.miss:.0e}" for side in both) if any(side.score.miss for side in both) else "",
        ]


def growth_table(jobs: list[Job], bench: Bench) -> Iterator[list[str]]:
    def grown(small: float, large: float) -> list[str]:
        factor = large / small
        return [figure(small), figure(large), f"{factor:.1f}" + (" **above tenfold**" if factor > GROWTH else "")]

    yield ["job", "a tenth, s", "whole, s", "factor", "a tenth, MB", "whole, MB", "factor"]
    for job in jobs:
        small, large = (bench(job, job.ours, rows) for rows in (job.rows // 10, job.rows))
        memory = (max(side.megabytes, 1) for side in (small, large))  # less than a megabyte is the allocator's noise
        yield [f"`{job.name}`: {job.title}", *grown(small.seconds, large.seconds), *grown(*memory)]


def show(table: Iterable[list[str]]) -> str:
    """Print a table in Markdown, each row as soon as it is known, and return it."""
    lines = []
    for number, row in enumerate(table):
        lines.append(f"| {' | '.join(row)} |" + ("" if number else "\n" + "| --- " * len(row) + "|"))
        print(lines[-1], flush=True)
    print()
    return "\n".join(lines)


def machine() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES.split())
    hardware = f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}"
    return f"Measured on {hardware}, {platform.system()}, Python {platform.python_version()}, with {versions}."


def write(sections: dict[str, str]) -> None:
    text = PAGE.read_text(encoding="utf-8")
    for name, body in sections.items():
        head, rest = text.split(f"<!-- {name} -->")
        tail = rest[rest.index(f"<!-- end of {name} -->") :]
        text = f"{head}<!-- {name} -->\n\n{body}\n\n{tail}"
    PAGE.write_text(text, encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(JOBS)}; all by default")
    parser.add_argument("--growth", action="store_true", help="also compare a tenth of the rows with the whole")
    parser.add_argument("--repeats", type=int, default=7, help="the most runs of each side; the best counts")
    parser.add_argument("--write", action="store_true", help="rewrite the tables in docs/benchmarks.md")
    options = parser.parse_args()
    if unknown := [name for name in options.jobs if name not in JOBS]:
        parser.error(f"there is no job `{unknown[0]}`; the jobs are {', '.join(JOBS)}")
    if options.write and options.jobs:
        parser.error("--write replaces whole tables, so it takes no list of jobs")
    try:
        sections = {"machine": machine()}
    except PackageNotFoundError as error:
        parser.error(f'{error.name} is not installed; pip install -e ".[bench]" brings the peers')

    compileall.compile_dir(Path(maxentdsl.__file__).parent, quiet=1)
    jobs, bench = [JOBS[name] for name in options.jobs or JOBS], Bench(options.repeats)
    if compared := [job for job in jobs if job.peers]:
        sections["speed"] = show(speed_table(compared, bench))
    if growing := [job for job in jobs if job.grows and (options.growth or (options.jobs and not job.peers))]:
        sections["growth"] = show(growth_table(growing, bench))
    if options.write:
        write(sections)
    return int(DIFFER in sections.get("speed", ""))


if __name__ == "__main__":
    sys.exit(main())
