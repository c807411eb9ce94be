"""Raking: the weights closest to uniform that give categorical variables their target shares."""

import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from measure import Job, Score
from scipy.special import softmax, xlogy

import maxentdsl

SPEC = """
data sample
data targets
random unit in sample
constraint margin: P[unit[t.variable] == t.level] == t.share for t in targets
"""
ONEHOT = """
data sample
data population
feature indicators(r) = [{indicators}]
random unit in sample
constraint margin: E[indicators(unit)] == mean(indicators(r) for r in population)
"""
MANY_LEVELS = (2, 8, 40, 950)
BOUNDS = (0.3, 2.5)  # on each weight over the mean weight; without them about 15% of the rows lie outside


class Survey(NamedTuple):
    codes: dict[str, np.ndarray]
    shares: dict[str, np.ndarray]
    population: np.ndarray | None = None  # rows of the sample, with repeats, that have these shares


def survey(sizes: tuple[int, ...], rows: int) -> Survey:
    """Variables that share a latent trait, with targets from a population in which every level is likelier or rarer."""
    rng = np.random.default_rng(0)
    effects = [rng.normal(0, 0.3, size) for size in sizes]
    trait = rng.normal(size=rows)
    ranks = [np.argsort(np.argsort(0.5 * trait + rng.normal(size=rows))) for _ in sizes]
    codes = {f"v{j}": rank * size // rows for j, (rank, size) in enumerate(zip(ranks, sizes, strict=True))}
    chances = softmax(sum(effect[code] for effect, code in zip(effects, codes.values(), strict=True)))
    return Survey(codes, {name: np.bincount(code, chances) for name, code in codes.items()})


def census(rows: int) -> Survey:
    """Targets that are counted in a table twice as large."""
    codes = survey(MANY_LEVELS, rows).codes
    population = np.r_[np.arange(rows), np.random.default_rng(1).choice(rows, rows, p=softmax(codes["v2"] / 20))]
    return Survey(codes, {name: np.bincount(code[population]) / (2 * rows) for name, code in codes.items()}, population)


def many_targets(targets: int) -> Survey:
    """Small areas, finer strata and a coarse variable, with 20 rows for each target."""
    return survey((targets * 80 // 100, targets * 19 // 100, targets // 100), 20 * targets)


def score(bounds: tuple[float, float] | None, data: Survey, weights: np.ndarray) -> Score:
    p = weights / weights.sum()
    ratio, (low, high) = p * len(p), bounds or (0, np.inf)
    misses = [np.abs(np.bincount(code, p) - data.shares[name]).max() for name, code in data.codes.items()]
    return Score(xlogy(p, ratio).sum(), max(*misses, low - ratio.min(), ratio.max() - high))


def _levels(kind: str, size: int) -> list:
    return list(range(size)) if kind == "integer" else [f"level {k}" for k in range(size)]


def _frame(kind: str, data: Survey) -> pd.DataFrame:
    dtype = {"text": "str", "categorical": "category", "integer": "int64"}[kind]
    levels = {name: _levels(kind, len(shares)) for name, shares in data.shares.items()}
    columns = {name: pd.Categorical.from_codes(code, levels[name]) for name, code in data.codes.items()}
    return pd.DataFrame(columns).astype(dtype)


def _solve(spec: str, **tables: pd.DataFrame) -> np.ndarray:
    return maxentdsl.compile(spec, data=tables).solve().probabilities("unit")


def from_targets(kind: str, bounds: tuple[float, float] | None, data: Survey):
    targets = pd.concat(
        pd.DataFrame({"variable": name, "level": _levels(kind, len(shares)), "share": shares})
        for name, shares in data.shares.items()
    )
    trim = "constraint trim: {} <= ratio(unit) <= {}".format(*bounds) if bounds else ""
    return partial(_solve, SPEC + trim, sample=_frame(kind, data), targets=targets)


def from_population(data: Survey):
    sample = _frame("categorical", data)
    spec = ONEHOT.format(indicators=", ".join(f"onehot(r.{name}, sample.{name})" for name in sample))
    return partial(_solve, spec, sample=sample, population=sample.iloc[data.population])


def leafblower_call(method: str, bounds: tuple[float, float] | None, data: Survey) -> partial:
    from leafblower import harvest

    warnings.simplefilter("ignore")  # it warns of weights that are a rounding outside their bounds
    sample = _frame("text", data)  # it turns any other column into text, which takes longer than its solve
    targets = {name: dict(zip(_levels("text", len(s)), s, strict=True)) for name, s in data.shares.items()}
    low, high = bounds or (0, 1000)
    return partial(harvest, sample, targets, low, high, method, attach_weights=False, convergence={"absolute": 1e-8})


def leafblower(method: str, bounds: tuple[float, float] | None, data: Survey):
    run = leafblower_call(method, bounds, data)
    return lambda: run()["weights"]


def _peers(bounds: tuple[float, float] | None) -> dict:
    return {f"leafblower, {method}": partial(leafblower, method, bounds) for method in ("oris", "raking", "sinkhorn")}


_large = partial(Job, rows=1_000_000, data=partial(survey, (2, 4, 5, 7, 10, 18)))
_free = partial(_large, score=partial(score, None), peers=_peers(None), target=10)
JOBS = [
    _free("rake", "rake 1,000,000 rows on 6 margins (46 levels), from text", ours=partial(from_targets, "text", None)),
    _free("rake-categorical", "the same, from categoricals", ours=partial(from_targets, "categorical", None)),
    _free("rake-integer", "the same, from integers", ours=partial(from_targets, "integer", None)),
    _large(
        "trim",
        "the same, from text, with `ratio` bounds that bind",
        score=partial(score, BOUNDS),
        ours=partial(from_targets, "text", BOUNDS),
        peers=_peers(BOUNDS),
        target=5,
    ),
    Job(
        "levels",
        "rake 500,000 rows on 1,000 levels",
        500_000,
        partial(survey, MANY_LEVELS),
        partial(score, None),
        partial(from_targets, "text", None),
    ),
    Job(
        "onehot",
        "the same, to the `onehot` means of 1,000,000 rows",
        500_000,
        census,
        partial(score, None),
        from_population,
    ),
    Job(
        "targets",
        "rake 200,000 rows to 10,000 rows of targets",
        10_000,
        many_targets,
        partial(score, None),
        partial(from_targets, "text", None),
    ),
]
