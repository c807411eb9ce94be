"""Standard errors after raking: by replicates, and by linearisation for many domains."""

from functools import partial

import numpy as np
import raking
from measure import Job, Score

import maxentdsl

REPLICATES, DOMAINS = 200, 100
RAKE = raking.SPEC.replace("random", "{design}\nrandom")
BOOTSTRAP = f'design sample(r) = {{replicates = "bootstrap", count = {REPLICATES}}}'
MEANS = f"report means = [E[unit.y | unit.domain == d] for d in 1..{DOMAINS}]\nreport errors = se(means)"


def sample(rows: int) -> tuple[raking.Survey, np.ndarray, np.ndarray]:
    survey, rng = raking.survey((2, 4, 5, 7, 10, 18), rows), np.random.default_rng(2)
    return survey, 0.2 * survey.codes["v5"] + rng.normal(size=rows), rng.integers(1, DOMAINS + 1, rows)


def ours(design: str, reports: str, answer, data):
    survey, y, domain = data
    tables = raking.from_targets("text", None, survey).keywords
    tables["sample"] = tables["sample"].assign(y=y, domain=domain)
    return lambda: answer(maxentdsl.compile(RAKE.format(design=design) + reports, data=tables).solve())


def bootstrap_by_leafblower(method: str, data):
    """Rao and Wu's factors, drawn as ours are so that the errors can be compared."""
    from leafblower import harvest

    survey, y, _ = data
    run = raking.leafblower_call(method, None, survey)

    def mean(factors: np.ndarray) -> float:
        kept = factors > 0
        weights = harvest(run.args[0][kept], *run.args[1:], **run.keywords, start_weights=factors[kept])["weights"]
        return np.average(y[kept], weights=weights)

    def error() -> float:
        rng, n, full = np.random.default_rng(0), len(y), mean(np.ones(len(y)))
        draws = (np.bincount((rng.random(n - 1) * n).astype(int), minlength=n) for _ in range(REPLICATES))
        return np.sqrt(np.mean([(mean(counts * n / (n - 1)) - full) ** 2 for counts in draws]))

    return error


def weights_of(solution) -> np.ndarray:
    return solution.probabilities("unit")


def error_of(solution) -> float:
    return solution.reports["error"]


def score_weights(data, weights: np.ndarray) -> Score:
    return raking.score(None, data[0], weights)


def score_error(data, error: float) -> Score:
    return Score(error * np.sqrt(len(data[1])))


_job = partial(Job, rows=100_000, data=sample, grows=False)
JOBS = [
    _job(
        "bootstrap",
        "200 bootstrap replicates of a raking of 100,000 rows on 6 margins",
        score=score_error,
        ours=partial(ours, BOOTSTRAP, "report error = se(E[unit.y])", error_of),
        peers={f"leafblower, {method}": partial(bootstrap_by_leafblower, method) for method in ("oris", "raking")},
        target=10,
    ),
    _job(
        "domains",
        "that raking, with 100 domain means and their linearised errors",
        score=score_weights,
        ours=partial(ours, "design sample", MEANS, weights_of),
        peers={"the raking alone": partial(ours, "", "", weights_of)},
        target=0.2,
    ),
]
