"""The tolerances that decide a verdict or a rank, each with its reason. All are relative.

A constant that only tunes one method's speed stays beside that method.
"""

import numpy as np

EPSILON = float(np.finfo(float).eps)
ROUNDING = 4e-15  # of a sum, over the size of its terms: the sixteen or so roundings of a pairwise sum
STILL = 1e-6  # a row that cannot move has no spread, so this share of its magnitude stands for one
DEFINITE = 1e-12  # the share of a semidefinite matrix's trace by which an eigenvalue may round to below 0
NO_PROBABILITY = 1e-14  # an event's probability counts as 0 below this share of the terms that sum to it
RARE = 1e-6  # the probability of a condition whose root times the default tolerance is NEWTON_TARGET
NEGLIGIBLE_GAP = 1e-2  # a cheap upper bound stands for a residual where it is below this share of the tolerance
UNRESOLVED_TILT = 1e-11  # multipliers in 16 digits cannot balance a Normal mean's tilt beyond this share of its terms
HELD = 1e-12  # of a block's largest mean: a component this near to a bound is on it, but for the solver's rounding
SPECK = 100  # a spread is at most this many mean absolute deviations, which a far speck of mass cannot swell
CONE_ROUNDING = 1e-12  # of a row's magnitude: a smaller spread or miss is rounding, and must not be scaled up
DEPENDENT_EQUALITY = 1e-11  # the share of its spread below which other equalities explain one, to rounding
CONE_OBJECTIVE = 1e-5  # a cone solver whose objective is further off than this has left Newton more than a polish

# Ranks
ROW_RANK = 1e-11  # a row of length 1 this near to the others' span depends on them; typed targets have 12 digits
GRAM_RANK = 1e-13  # the same for a squared distance, where only the Gram matrix is known
COLUMN_RANK = 1e-13  # the same for a column of data, which holds the rounding of a few operations
ROW_FLOOR = 1e-4  # a row's scale is at least this share of its magnitude, so that its rounding stays under ROW_RANK
TRUSTED_PIVOT = 1e-8  # the least share of a variance that a Gram matrix resolves to eight digits
TRUSTED_SINGLE_PIVOT = 1e-3  # and to four digits, in single precision
MEAN_ERROR = 1e-10  # a spread below this share of the mean may be the error of a mean over many outcomes

# Newton's method
NEWTON_TARGET = 1e-9  # the error to aim at: far enough under the default tolerance for reports to have their digits
SOLVE_ROUNDING = 1e-13  # what a factorisation and its solves leave in a row, over the size of its terms
AT_PRICE = 1e-12  # multipliers whose sum is this near to a price have reached it
CANCELLED = 1e-9  # along a ray, a sum this small beside its terms counts as 0; solvers find rays to about that
RAY_MARGIN = 1e-11  # by how much a Farkas ray must fail, so that a target that is out by rounding is not refuted
FACE_MASS = 1e-6  # the most probability that may be dropped with a face
FACE_FALL = 0.5  # how far a Newton step must lower a dropped outcome's log-probability
ROUND_NOISE = 1e-10  # of the objective: a round of the convex-concave procedure may lose this much to its own solve

# Kernels and covariances
KERNEL_CUT = 1e-14  # of an input's prior variance, left out of a kernel's factor: some fifty roundings of the kernel
KERNEL_DOUBT = 0.5  # of the tolerance: a kernel's factor whose error could pass this is computed again with 32 digits
CHEAP_KERNEL_DOUBT = 1e-3  # the same where that costs little, since a prediction far from the data errs by its root
WELL_CONDITIONED = 1e-6  # the least squared pivot of a unit-diagonal Hessian whose factor still has eight digits
NULL_ENTRY = 1e-9  # an entry of a null direction, in the Hessian's units, that is rounding and counts as 0
NO_RESPONSE = 1e-13  # of the largest eigenvalue of the optimality conditions: below it a direction is only rounding
UNDETERMINED = 1e-6  # the share of an estimate that may lie along such directions
TIED = 1e-9  # the relative difference within which two arguments of a `max` meet in a kink
