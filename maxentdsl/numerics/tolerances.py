"""The tolerances that decide a verdict or a rank, each with its reason. All are relative.

A constant that only tunes one method's speed stays beside that method.
"""

import numpy as np

EPSILON = float(np.finfo(float).eps)
ROUNDING = 4e-15  # of a sum, over the size of its terms: the sixteen or so roundings of a pairwise sum
STILL = 1e-6  # a row that cannot move has no spread, so this share of its magnitude stands for one
