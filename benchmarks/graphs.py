"""Graphical models: a tagger, a long chain of spins, and the semidefinite relaxation."""

import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measure import Job, Score
from scipy.special import entr, logsumexp

import maxentdsl

TAGGER = """
data tokens
param tags = levels(tokens.tag)
feature sentence(s) = [t for t in tokens where t.sentence == s]
prior by_word[k, v] ~ Normal(0, 1) for k in tags for v in levels(tokens.word)
prior by_suffix[k, v] ~ Normal(0, 1) for k in tags for v in levels(tokens.suffix)
prior by_shape[k, v] ~ Normal(0, 1) for k in tags for v in levels(tokens.shape)
prior move[j, k] ~ Normal(0, 1) for j in tags for k in tags
feature fit(t, k) = by_word[k, t.word] + by_suffix[k, t.suffix] + by_shape[k, t.shape]
feature score(words, y) = sum(fit(words[i], y[i]) for i in 1..count(words))
    + sum(move[y[i - 1], y[i]] for i in 2..count(words))
model tagging(words) = Softmax(score(words, y) for y in tuples(tags, count(words)))
observe [t.tag for t in sentence(s)] ~ tagging(sentence(s)) for s in levels(tokens.sentence)
report words = [[E[by_word[k, v]] for k in tags] for v in levels(tokens.word)]
report suffixes = [[E[by_suffix[k, v]] for k in tags] for v in levels(tokens.suffix)]
report shapes = [[E[by_shape[k, v]] for k in tags] for v in levels(tokens.shape)]
report moves = [[E[move[j, k]] for k in tags] for j in tags]
"""
TAGS, LENGTH = 17, 21  # the mean length of a sentence
ATTRIBUTES = ("word", "suffix", "shape")


class Text(NamedTuple):
    """Each column counts from 0, without gaps."""

    sentence: np.ndarray
    tag: np.ndarray
    word: np.ndarray
    suffix: np.ndarray
    shape: np.ndarray


def text(sentences: int) -> Text:
    """From a hidden Markov model. Each tag's words follow Zipf's law, and one word in ten belongs to another tag."""
    rng = np.random.default_rng(0)
    lengths = 1 + rng.negative_binomial(4, 4 / (LENGTH + 3), sentences)
    moves = rng.dirichlet(np.full(TAGS, 0.3), TAGS).cumsum(1)
    tags = np.zeros((sentences, lengths.max()), int)
    for i in range(lengths.max()):
        tags[:, i] = (moves[tags[:, i - 1], :-1] < rng.random((sentences, 1))).sum(1)
    sentence, position = np.nonzero(np.arange(lengths.max()) < lengths[:, None])
    tag = tags[sentence, position]
    home = np.where(rng.random(len(tag)) < 0.1, (tag + rng.integers(1, 4, len(tag))) % TAGS, tag)
    word = np.unique(rng.zipf(1.35, len(tag)) % 5000 * TAGS + home, return_inverse=True)[1]
    home_of = np.zeros(word.max() + 1, int)
    home_of[word] = home
    suffix = (rng.zipf(1.3, len(home_of)) * TAGS + home_of) % 1500
    shape = np.where(rng.random(len(home_of)) < 0.7, home_of % 3, rng.integers(6, size=len(home_of)))
    return Text(sentence, *(np.unique(each, return_inverse=True)[1] for each in (tag, word, suffix[word], shape[word])))


def tagger_score(data: Text, answer: list[np.ndarray]) -> Score:
    """By the forward algorithm."""
    *tables, moves = map(np.asarray, answer)
    fits = sum(table[getattr(data, name)] for name, table in zip(ATTRIBUTES, tables, strict=True))
    follows = np.flatnonzero(np.diff(data.sentence) == 0)
    cost = sum(np.sum(each**2) for each in (*tables, moves)) / 2 - moves[data.tag[follows], data.tag[follows + 1]].sum()
    cost -= fits[np.arange(len(fits)), data.tag].sum()
    for sentence in np.split(fits, np.flatnonzero(np.diff(data.sentence)) + 1):
        forward = sentence[0]
        for fit in sentence[1:]:
            forward = np.logaddexp.reduce(forward[:, None] + moves) + fit
        cost += logsumexp(forward)
    return Score(cost)


def our_tagger(data: Text):
    return lambda: list(maxentdsl.compile(TAGGER, data={"tokens": data._asdict()}).solve().reports.values())


def crfsuite(data: Text, delta: float):
    """It stops when ten iterations lower the objective by less than the share `delta`."""
    import pycrfsuite

    items = [[f"{kind}={value}" for kind, value in enumerate(row)] for row in zip(*data[2:], strict=True)]
    tags, ends = list(map(str, data.tag)), np.cumsum(np.bincount(data.sentence)).tolist()
    every = {"feature.possible_states": True, "feature.possible_transitions": True}

    def run():
        trainer = pycrfsuite.Trainer("lbfgs", {"c1": 0, "c2": 0.5, "delta": delta, **every}, verbose=False)
        for start, end in zip([0, *ends], ends, strict=False):
            trainer.append(items[start:end], tags[start:end])
        folder = tempfile.TemporaryDirectory()
        trainer.train(str(Path(folder.name) / "model"))
        return crfsuite_weights(data, folder)

    return run


def crfsuite_weights(data: Text, folder: tempfile.TemporaryDirectory):
    """A generator, so that reading the model back is not timed."""
    import pycrfsuite

    size = data.tag.max() + 1
    tables, moves = [np.zeros((column.max() + 1, size)) for column in data[2:]], np.zeros((size, size))
    with folder, (tagger := pycrfsuite.Tagger()).open(str(Path(folder.name) / "model")):
        model = tagger.info()
    for (attribute, tag), weight in model.state_features.items():
        kind, value = map(int, attribute.split("="))
        tables[kind][value, int(tag)] = weight
    for (before, after), weight in model.transitions.items():
        moves[int(before), int(after)] = weight
    yield from (*tables, moves)


CHAIN = """
param n = 2
random s[i] in [-1, 1] for i in 1..n
constraint bond: E[s[i] * s[i + 1]] == 0.6 for i in 1..n-1
report couplings = multiplier(bond)
"""


def our_chain(spins: int):
    return lambda: maxentdsl.compile(CHAIN, params={"n": spins}).solve().reports["couplings"]


def chain_score(spins: int, couplings: np.ndarray) -> Score:
    """The bonds are independent, each with the mean tanh(coupling)."""
    agree = (1 + np.tanh(couplings)) / 2
    return Score(-np.log(2) - np.sum(entr(agree) + entr(1 - agree)), np.abs(np.tanh(couplings) - 0.6).max())


RELAXED = """
param field = [0]
param coupling = [[0]]
param n = count(field)
random s[i] in [-1, 1] for i in 1..n
approximate logdet(s)
reward sum(field[i] * E[s[i]] for i in 1..n)
reward sum(coupling[i][j] * E[s[i] * s[j]] for i in 1..n for j in 1..n where i < j)
report means = [E[s[i]] for i in 1..n]
report covariance = Cov[[s[i] for i in 1..n]]
"""
SIGNS = [(a, b) for a in (-1, 1) for b in (-1, 1)]


def spin_glass(size: int) -> np.ndarray:
    """An upper triangle over 1 and the spins, whose first row has the fields. A size is a hundred times the spins."""
    rng, n = np.random.default_rng(0), max(size // 100, 4)
    return np.triu(np.vstack([rng.uniform(-0.25, 0.25, n + 1), rng.uniform(-0.2, 0.2, (n, n + 1))]), 1)


def our_moments(gains: np.ndarray) -> np.ndarray:
    params = {"field": gains[0, 1:], "coupling": gains[1:, 1:]}
    means, covariance = maxentdsl.compile(RELAXED, params=params).solve().reports.values()
    return np.outer([1, *means], [1, *means]) + np.pad(covariance, (1, 0))


def our_relaxation(gains: np.ndarray):
    return partial(our_moments, gains)


def pair_tables(moments):
    i, j = (1 + each for each in np.triu_indices(moments.shape[0] - 1, 1))
    return [(1 + a * moments[0, i] + b * moments[0, j] + a * b * moments[i, j]) / 4 for a, b in SIGNS]


def relaxation_score(gains: np.ndarray, moments: np.ndarray) -> Score:
    n = len(gains) - 1
    entropy = (np.linalg.slogdet(moments + np.diag([0] + [1 / 3] * n))[1] + n * np.log(np.pi * np.e / 2)) / 2
    misses = [-np.min(pair_tables(moments)), -np.linalg.eigvalsh(moments)[0], np.abs(np.diag(moments) - 1).max()]
    return Score(-entropy - np.sum(gains * moments), max(misses))


def conic_relaxation(gains: np.ndarray, **options):
    import cvxpy as cp

    def run():
        moments = cp.Variable(gains.shape, PSD=True)
        entropy = cp.log_det(moments + np.diag([0] + [1 / 3] * (len(gains) - 1))) / 2
        constraints = [cp.diag(moments) == 1, *(table >= 0 for table in pair_tables(moments))]
        cp.Problem(cp.Maximize(entropy + cp.sum(cp.multiply(gains, moments))), constraints).solve(**options)
        return moments.value

    return run


JOBS = [
    Job(
        "tagger",
        "a CRF on 1,000 sentences, with 17 tags",
        1000,
        text,
        tagger_score,
        our_tagger,
        {f"CRFsuite, delta {delta:g}": partial(crfsuite, delta=delta) for delta in (1e-5, 1e-6)},
        target=2,
    ),
    Job("chain", "a chain of 10,000 spins", 10_000, int, chain_score, our_chain),
    Job(
        "relaxation",
        "the semidefinite relaxation for 60 spins",
        6000,
        spin_glass,
        relaxation_score,
        our_relaxation,
        # Clarabel needs minutes for this.
        {f"cvxpy, SCS at {eps:g}": partial(conic_relaxation, solver="SCS", eps=eps) for eps in (1e-5, 1e-6, 1e-7)},
        target=5,
        grows=False,
    ),
]
