"""Hidden variables: a Bayesian mixture and a hidden Markov model. By itself, it counts how often clusters are found.

Both sides have the same priors. An answer is scored by minus the log-likelihood at its posterior means.
"""

from functools import partial
from itertools import product

import numpy as np
from measure import Job, Score
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm

import maxentdsl

MIXTURE = """
data rows
param parts = 5
param starts = 3
param seed = 0
param virtual = 10
approximate local(starts = starts, seed = seed)
prior part[k] ~ Conjugate(Normal, [r.x for r in rows], strength = virtual / count(rows)) for k in 1..parts
prior share ~ Conjugate(Multinomial, eye(parts), strength = 0.5)
reward sum(logsumexp(E[logp(share, eye(parts)[k]) + logp(part[k], r.x)] for k in 1..parts) for r in rows)
report shares = share.p
report means = [part[k].mean for k in 1..parts]
"""
HMM = """
data steps
approximate local
prior emit[k] ~ Conjugate(Normal, steps.x, strength = 2 / count(steps)) for k in 1..4
prior move[k] ~ Conjugate(Multinomial, eye(4), strength = 0.5) for k in 0..4
feature run(s) = [r for r in steps where r.run == s]
feature path(x, z) = E[logp(move[0], eye(4)[z[1]])]
    + sum(E[logp(move[z[i - 1]], eye(4)[z[i]])] for i in 2..count(x))
    + sum(E[logp(emit[z[i]], x[i].x)] for i in 1..count(x))
reward sum(logsumexp(path(run(s), z) for z in tuples(1..4, count(run(s)))) for s in levels(steps.run))
report moves = [move[k].p for k in 0..4]
report means = [emit[k].mean for k in 1..4]
report spreads = [emit[k].sd for k in 1..4]
"""
RUNS, SEEDS = 100, 20


def cloud(rows: int) -> np.ndarray:
    """Five tilted Gaussians of unequal weight, which overlap a little."""
    rng = np.random.default_rng(0)
    centres, shapes = 2 * rng.normal(size=(5, 8)), np.eye(8) + 0.25 * rng.normal(size=(5, 8, 8))
    part = rng.choice(5, rows, p=[0.1, 0.15, 0.2, 0.25, 0.3])
    return centres[part] + np.einsum("nij,nj->ni", shapes[part], rng.normal(size=(rows, 8)))


def mixture_score(x: np.ndarray, answer) -> Score:
    logs = [np.log(share) + multivariate_normal(mean, cov).logpdf(x) for share, mean, cov in zip(*answer, strict=True)]
    return Score(-logsumexp(logs, axis=0).sum())


def our_mixture(x: np.ndarray):
    def run():
        solution = maxentdsl.compile(MIXTURE, data={"rows": {"x": x}}).solve()
        return *solution.reports.values(), [solution.evaluate(f"part[{k}].cov") for k in range(1, 6)]

    return run


def bayesian_mixture(x: np.ndarray, parts: int, virtual: float, **options):
    from sklearn.mixture import BayesianGaussianMixture

    return BayesianGaussianMixture(
        n_components=parts,
        weight_concentration_prior_type="dirichlet_distribution",
        weight_concentration_prior=1,
        mean_precision_prior=virtual,
        degrees_of_freedom_prior=virtual,
        covariance_prior=virtual * np.cov(x.T, bias=True),
        reg_covar=0,
        max_iter=1000,
        **options,
    )


def their_mixture(x: np.ndarray, **options):
    def run():
        fitted = bayesian_mixture(x, 5, 10, n_init=3, random_state=0, **options).fit(x)
        return fitted.weights_, fitted.means_, fitted.covariances_

    return run


def sequences(steps: int) -> np.ndarray:
    """A row for each."""
    rng, length = np.random.default_rng(0), max(steps // RUNS, 10)
    moves, states = (0.8 * np.eye(4) + 0.2 * rng.dirichlet(np.ones(4), 4)).cumsum(1), np.zeros((RUNS, length), int)
    states[:, -1] = rng.integers(4, size=RUNS)
    for i in range(length):
        states[:, i] = (moves[states[:, i - 1], :-1] < rng.random((RUNS, 1))).sum(1)
    return rng.normal(2.5 * states, np.array([1, 0.7, 1.2, 0.9])[states])


def hmm_score(x: np.ndarray, answer) -> Score:
    """By the forward algorithm."""
    moves, means, spreads = answer
    ahead, total = moves[0], 0.0
    for densities in norm.pdf(x.T[..., None], means, spreads):
        sums = (joint := ahead * densities).sum(1, keepdims=True)
        ahead, total = joint / sums @ moves[1:], total + np.log(sums).sum()
    return Score(-total)


def our_hmm(x: np.ndarray):
    steps = {"run": np.repeat(np.arange(RUNS), x.shape[1]), "x": x.ravel()}
    return lambda: list(maxentdsl.compile(HMM, data={"steps": steps}).solve().reports.values())


def their_hmm(x: np.ndarray, tol: float):
    from hmmlearn.vhmm import VariationalGaussianHMM

    def run():
        model = VariationalGaussianHMM(4, "full", n_iter=1000, tol=tol, random_state=0, implementation="scaling")
        model.startprob_prior, model.transmat_prior = 1.0, 1.0
        model.means_prior, model.scale_prior = np.full((4, 1), x.mean()), np.full((4, 1, 1), 2 * x.var())
        model.beta_prior = model.dof_prior = np.full(4, 2.0)
        model.fit(x.reshape(-1, 1), [x.shape[1]] * RUNS)
        counts = np.vstack([model.startprob_posterior_, model.transmat_posterior_])
        return counts / counts.sum(1, keepdims=True), model.means_.ravel(), np.sqrt(model.covars_.ravel())

    return run


JOBS = [
    Job(
        "mixture",
        "a Bayesian mixture of 5 Gaussians, 100,000 rows by 8, 3 starts",
        100_000,
        cloud,
        mixture_score,
        our_mixture,
        {
            f"BayesianGaussianMixture, {start}, tol {tol:g}": partial(their_mixture, init_params=start, tol=tol)
            for start, tol in (("kmeans", 1e-3), ("kmeans", 1), ("k-means++", 1))
        },
        target=4,
    ),
    Job(
        "hmm",
        "a Gaussian HMM of 4 states, 100 sequences of 1,000 steps",
        100_000,
        sequences,
        hmm_score,
        our_hmm,
        {f"VariationalGaussianHMM, tol {tol:g}": partial(their_hmm, tol=tol) for tol in (1e-2, 1)},
    ),
]


def main() -> None:
    """Each seed draws ten unit Gaussians at least 8 apart. They are found if each has a fitted mean within 1."""
    print("| rows | starts | ours | BayesianGaussianMixture |\n" + "| --- " * 4 + "|")
    for rows, starts in product((5000, 20_000), (1, 3)):
        found = np.zeros(2, int)
        for seed in range(SEEDS):
            rng, centres = np.random.default_rng(seed), np.zeros((1, 4))
            while len(centres) < 10:
                if np.linalg.norm(centres - (new := rng.uniform(-10, 10, 4)), axis=1).min() >= 8:
                    centres = np.vstack([centres, new])
            x = centres[rng.choice(10, rows, p=np.arange(3, 13) / 75)] + rng.normal(size=(rows, 4))
            params = {"parts": 10, "starts": starts, "seed": seed, "virtual": 5}
            ours = maxentdsl.compile(MIXTURE, data={"rows": {"x": x}}, params=params).solve().reports["means"]
            theirs = bayesian_mixture(x, 10, 5, n_init=starts, random_state=seed).fit(x).means_
            found += [np.linalg.norm(centres[:, None] - each, axis=2).min(1).max() < 1 for each in (ours, theirs)]
        print(f"| {rows:,} | {starts} | {found[0]} of {SEEDS} | {found[1]} of {SEEDS} |", flush=True)


if __name__ == "__main__":
    main()
