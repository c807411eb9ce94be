"""What each special path of the solver earns: a job's time with the path switched off, over its time with it on.

    python benchmarks/special_paths.py [JOB ...] [--write]

The exit code is 1 if a job's answer changes.
"""

import argparse
import faulthandler
import os
import sys
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool
from math import inf
from statistics import median
from typing import Any, NamedTuple
from unittest.mock import patch

from measure import apart, measure, timed
from run import DIFFER, JOBS, agree, figure, show, write

LIMIT = 30  # seconds, after which a run is given up
REPEATS = 21


def never(*_: Any) -> None:
    return None


def unchanged(*arguments: Any) -> Any:
    return arguments[-1]


class Path(NamedTuple):
    title: str
    job: str
    switch: str  # a name within maxentdsl
    off: Any = never  # the value that turns the path off


PATHS = [
    Path("merging outcomes into cells", "rake-categorical", "solve.presolve.cells.GAIN", inf),
    Path("finding those cells by a histogram", "rake-categorical", "solve.presolve.cells._by_codes"),
    Path("a start from a subsample", "balance", "problem.blocks.tabulated.block.Tabulated.subsample"),
    Path("a covariance in single precision", "balance", "problem.blocks.tabulated.covariance.SINGLE_FROM", inf),
    Path("keeping a Hessian for further steps", "balance", "solve.newton.dense.QUICK", 0),
    Path("a Hessian from a sample of the rows", "logistic", "solve.newton.dense.DenseSolver._from_samples"),
    Path("steps longer than Newton's", "logistic", "solve.newton.line_search.LONGER", ()),
    Path("steps longer than Newton's", "words", "solve.newton.line_search.LONGER", ()),
    Path("steps longer than Newton's", "logdet", "solve.newton.line_search.LONGER", ()),
    Path("a Gram matrix by outer products", "logdet", "problem.operators.observation_gram.MOST", 0),
    Path("conjugate gradients in the dual", "targets", "solve.newton.matrix_free.MatrixFreeSolver.suits"),
    Path("a rough Hessian for many soft rows", "ensemble", "solve.newton.matrix_free.WIDE", inf),
    Path("conjugate gradients in the primal", "intercepts", "solve.newton.primal.PrimalSolver.suits"),
    Path("a family as one block", "areas", "semantics.layout.batches.FEWEST", inf),
    Path("cells common to a family", "areas", "solve.presolve.cells.GAIN", inf),
    Path("a transport plan as a matrix", "transport", "problem.blocks.tabulated.coupling.Coupling.of"),
    Path("a start by proportional fitting", "transport", "solve.newton.matrix_free.SWEEPS", 0),
    Path("screening hinges", "svm", "solve.qp.interior_point.is_tall"),
    Path("keeping the rows for another C", "path", "job.repriced"),
    Path("the working set in the dual", "rbf", "solve.backends.suits_dual"),
    Path("its start from a sketch", "rbf", "solve.working_set.sketch.STEPS", 0),
    Path("scaled passes along chains", "hmm", "numerics.graphs.chains.Chains.of"),
    Path("ADMM", "relaxation", "solve.backends.suits_admm"),
    Path("a GP's evidence with no fit", "choose5", "tuner.gaussian_evidence"),
    Path("a round in closed form", "mixture", "solve.curves.descent._tilted"),
    Path("a round in closed form", "hmm", "solve.curves.descent._tilted"),
    Path("extrapolated rounds", "mixture", "solve.curves.descent.Descent._leap", unchanged),
    Path("extrapolated rounds", "hmm", "solve.curves.descent.Descent._leap", unchanged),
]


def compare(path: Path) -> list[str]:
    """The two ways take turns in one process, so that the machine's noise falls on both."""
    job = JOBS[path.job]
    data = job.data(job.rows)
    run, switch = job.ours(data), patch(f"maxentdsl.{path.switch}", path.off)
    run()  # pays for the imports
    rounds: list[tuple[float, float]] = []
    while len(rounds) < REPEATS and sum(map(sum, rounds)) < LIMIT:
        on, answer = timed(run)
        with switch, open(os.devnull, "w") as silent:
            faulthandler.dump_traceback_later(LIMIT, exit=True, file=silent)
            off, other = timed(run)
            faulthandler.cancel_dump_traceback_later()
        rounds.append((on, off))
    same = agree(job, job.score(data, answer), job.score(data, other))
    factor = median(off / on for on, off in rounds)
    return [*(figure(median(way)) for way in zip(*rounds, strict=True)), f"{factor:.2f}" if same else DIFFER]


def table(paths: list[Path]) -> Iterator[list[str]]:
    yield ["path", "job", "with it, s", "without, s", "factor"]
    for path in paths:
        try:
            found = apart(compare, path)
        except BrokenProcessPool:
            job = JOBS[path.job]
            on = measure(job, job.ours, job.rows, REPEATS).seconds
            found = [figure(on), f"over {LIMIT}", f"over {LIMIT // on:.0f}"]
        yield [path.title, f"`{path.job}`", *found]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="only the paths of these jobs")
    parser.add_argument("--write", action="store_true", help="rewrite the table in docs/benchmarks.md")
    options = parser.parse_args()
    if options.write and options.jobs:
        parser.error("--write replaces the whole table, so it takes no list of jobs")
    found = show(table([path for path in PATHS if path.job in (options.jobs or JOBS)]))
    if options.write:
        write({"paths": found})
    return int(DIFFER in found)


if __name__ == "__main__":
    sys.exit(main())
