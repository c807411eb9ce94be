"""The error in the marginals of 16 spins, all joined: the relaxation and mean field, against enumeration."""

from itertools import product

import numpy as np
from graphs import our_moments
from scipy.special import entr, softmax

SPINS, TRIALS, STARTS = 16, 50, 10
COUPLINGS = {"repulsive": (-2, 0), "mixed": (-1, 1), "attractive": (0, 2)}  # the range, in units of the strength
OUTCOMES = np.array([(1, *spins) for spins in product([-1.0, 1.0], repeat=SPINS)])


def mean_field(gains: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Coordinate ascent from random starts, of which the one with the best bound counts."""
    means, links = np.c_[np.ones(STARTS), rng.uniform(-1, 1, (STARTS, SPINS))], gains + gains.T
    for _, i in product(range(300), range(1, SPINS + 1)):
        means[:, i] = np.tanh(means @ links[i])
    bounds = (means @ gains * means + entr((1 + means) / 2) + entr((1 - means) / 2)).sum(1)
    return means[bounds.argmax()]


def main() -> None:
    rng = np.random.default_rng(0)
    print("| couplings | strength | relaxation | mean field | every marginal 1/2 | relaxation beats mean field |")
    print("| --- " * 6 + "|")
    for (name, ends), strength in product(COUPLINGS.items(), (0.03, 0.12, 0.5)):
        errors = np.zeros((TRIALS, 3))
        for trial in errors:
            gains = np.triu(strength * rng.uniform(*ends, (SPINS + 1, SPINS + 1)), 1)
            gains[0, 1:] = rng.uniform(-0.25, 0.25, SPINS)
            exact = softmax((OUTCOMES @ gains * OUTCOMES).sum(1)) @ OUTCOMES
            guesses = our_moments(gains)[0], mean_field(gains, rng), 0
            trial[:] = [np.abs(guess - exact)[1:].mean() / 2 for guess in guesses]
        cells = [name, strength, *(f"{each:.4f}" for each in errors.mean(0))]
        print("|", *(f"{cell} |" for cell in cells), f"{np.sum(errors[:, 0] < errors[:, 1])} of {TRIALS} |")


if __name__ == "__main__":
    main()
