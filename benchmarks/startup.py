"""The die as a whole process: what a user waits for on a small problem."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from measure import Job, Process, Score
from scipy.special import xlogy

SPEC = Path(__file__).parent.parent / "examples" / "die.med"
SCRIPT = """
import cvxpy as cp, json, numpy as np
p = cp.Variable(6)
cp.Problem(cp.Maximize(cp.sum(cp.entr(p))), [cp.sum(p) == 1, np.arange(1, 7) @ p == 4.5]).solve(solver="CLARABEL")
print(json.dumps({"reports": {"chances": p.value.tolist()}}))
"""
# A child's peak memory starts from its parent's, so the parent must be small.
LAUNCHER = """
import os, resource, sys
os.spawnv(os.P_WAIT, sys.executable, [sys.executable, *sys.argv[1:]])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def _output(*arguments: str) -> str:
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}  # an installed package has its caches
    return subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True, check=True).stdout


def process(arguments: list[str], _: int):
    megabytes = int(_output("-c", LAUNCHER, *arguments).split()[-1]) / 1e6
    return lambda: Process(json.loads(_output(*arguments))["reports"]["chances"], megabytes)


def score(_: int, chances: list[float]) -> Score:
    p = np.array(chances) / sum(chances)
    return Score(xlogy(p, 6 * p).sum(), abs(p @ np.arange(1, 7) - 4.5))


JOBS = [
    Job(
        "die",
        "the die, as a whole process",
        6,
        int,
        score,
        partial(process, ["-m", "maxentdsl", "solve", str(SPEC), "--json"]),
        {"a cvxpy script": partial(process, ["-c", SCRIPT])},
        target=1.5,
        grows=False,
    )
]
