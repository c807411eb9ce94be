"""The tolerances that decide a verdict or a rank, each with its reason. All are relative.

A constant that only tunes one method's speed stays beside that method.
"""

import numpy as np

EPSILON = float(np.finfo(float).eps)
ROUNDING = 4e-15  # of a sum, over the size of its terms: the sixteen or so roundings of a pairwise sum
STILL = 1e-6  # a row that cannot move has no spread, so this share of its magnitude stands for one
DEFINITE = 1e-12  # the share of a semidefinite matrix's trace by which an eigenvalue may round to below 0
NO_PROBABILITY = 1e-14  # an event's probability counts as 0 below this share of the terms that sum to it
NEGLIGIBLE_GAP = 1e-2  # a cheap upper bound stands for a residual where it is below this share of the tolerance
SPECK = 100  # a spread is at most this many mean absolute deviations, which a far speck of mass cannot swell
CONE_ROUNDING = 1e-12  # of a row's magnitude: a smaller spread or miss is rounding, and must not be scaled up
DEPENDENT_EQUALITY = 1e-11  # the share of its spread below which other equalities explain one, to rounding
CONE_OBJECTIVE = 1e-5  # a cone solver whose objective is further off than this has left Newton more than a polish
