"""The conjugate Normal model: Normal-Wishart with n degrees of freedom.

With G the weighted sum of z z', where z = (1, x),

    log Z = -(n/2) logdet G + c(n),  c(n) = (n - d)/2 log n + sum over j < d of lgamma((n - j)/2) - (n d/2) log pi.

x is whitened, so that the prior's G is n I. T is the upper triangle of z z', times sqrt 2 off the diagonal.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from maxentdsl.arrays import Conic, Floats
from maxentdsl.numerics.matrices import cholesky, congruence, invert_lower, log_diagonal
from maxentdsl.numerics.special import digamma, gammaln
from maxentdsl.problem.blocks.conic import ConicForm
from maxentdsl.problem.blocks.conjugate.base import Conjugate, trigamma_excess, with_ones
from maxentdsl.problem.families.normal import Normal


class ConjugateNormal(Conjugate):
    family = Normal
    attributes = ("mean", "sd", "cov", "precision")
    max_dimension = 100
    weight = 0
    fixed_cone = "sdp"

    def _prepare(self, observations: Floats, strength: float) -> None:
        n, d = observations.shape
        if n <= d:
            raise self._improper(f"it has {n} observation(s) of {d} component(s)", f"It needs at least {d + 1}.")
        if n * strength <= d - 1:
            cause = f"its observations weigh {n * strength:g} in all, and {d} components need more than {d - 1}"
            raise self._improper(cause, "Raise `strength`.")
        spread = np.ptp(observations, axis=0)
        if not spread.all():
            raise self._improper(f"component {spread.argmin() + 1} is the same in every observation", "Leave it out.")
        self.centre = observations.mean(axis=0)
        centred = (observations - self.centre) / math.sqrt(n)
        upper = np.asarray(np.linalg.qr(centred, mode="r"))
        dependent = np.abs(np.diag(upper)) <= 1e-8 * np.linalg.norm(centred, axis=0)
        if dependent.any():
            cause = f"the observations are collinear: component {dependent.argmax() + 1} follows from those before it"
            raise self._improper(cause, "Leave it out, or add observations.")
        self.root = upper.T * np.sign(np.diag(upper))  # of the observations' covariance
        self.pairs = np.triu_indices(d + 1)
        self.stretch = np.where(self.pairs[0] == self.pairs[1], 1.0, math.sqrt(2))

    def _whitened(self, x: Floats) -> Floats:
        return with_ones((x - self.centre) @ invert_lower(self.root).T)

    def _summed(self, observations: Floats, copies: Floats) -> Floats:
        z = self._whitened(observations) * np.sqrt(copies)[:, None]
        return self._packed(z.T @ z)

    def _packed(self, matrix: Floats) -> Floats:
        return np.asarray(matrix[self.pairs] * self.stretch)

    def _unpacked(self, sums: Floats) -> Floats:
        matrix = np.empty((self.dimension + 1, self.dimension + 1))
        matrix[self.pairs] = matrix.T[self.pairs] = sums / self.stretch
        return matrix

    def _halves(self, n: float) -> Floats:
        return (n - np.arange(self.dimension, dtype=float)) / 2

    def _weight_term(self, n: float) -> float:
        """c(n)."""
        d = self.dimension
        return float((n - d) * math.log(n) / 2 + gammaln(self._halves(n)).sum() - n * d * math.log(math.pi) / 2)

    def statistics(self, x: Floats) -> tuple[Floats, Floats]:
        z, (i, j) = self._whitened(x), self.pairs
        return z[:, i] * z[:, j] * self.stretch, np.full(len(x), -log_diagonal(self.root))

    def _normaliser(self, sums: Floats) -> tuple[float, Floats] | None:
        n, d = float(sums[0]), self.dimension
        inverse = invert_lower(cholesky(self._unpacked(sums)))
        if not n > d - 1 or np.isnan(inverse).any():
            return None
        gradient = -n / 2 * self._packed(inverse.T @ inverse)
        slope = (math.log(n) + 1 - d / n + digamma(self._halves(n)).sum() - d * math.log(math.pi)) / 2
        gradient[0] += log_diagonal(inverse) + slope
        return n * float(log_diagonal(inverse)) + self._weight_term(n), gradient

    def factor(self, theta: Floats) -> Floats:
        """With G = L L', the curvature along D is

        (n/2) |L^-1 D L^-T - I D_00 / n|^2 + (c'' - (d + 1)/(2 n)) D_00^2.
        """
        sums, d = self.prior + theta, self.dimension
        n, halves = float(sums[0]), self._halves(sums[0])
        whitened = congruence(invert_lower(cholesky(self._unpacked(sums)))) * np.outer(self.stretch, self.stretch / 2)
        whitened[:, 0] -= self._packed(np.eye(d + 1)) / n
        whitened *= math.sqrt(n / 2)
        # The first row is 0, as (L^-1 D L^-T)_00 = D_00 / n, and has room for the last term.
        whitened[0, 0] = math.sqrt(d / (2 * n * n) + (trigamma_excess(halves) + 1 / halves - 2 / n).sum() / 4)
        return whitened

    def support(self, direction: Floats) -> float:
        """The largest log-likelihood of points with these summed statistics."""
        n, lower = float(direction[0]), cholesky(self._unpacked(direction))
        if np.isnan(lower).any():
            return np.inf if direction.any() else 0.0
        return -n * float(log_diagonal(lower[1:, 1:]) + self.dimension * (1 + math.log(2 * math.pi / n)) / 2)

    def _posterior_mean(self, sums: Floats, name: str) -> Floats:
        n, d, lower = float(sums[0]), self.dimension, cholesky(self._unpacked(sums))
        root = self.root @ lower[1:, 1:]  # of the scatter matrix
        if name == "mean":
            return np.asarray(self.centre + self.root @ lower[1:, 0] / lower[0, 0])
        if name == "precision":
            inverse = invert_lower(root)
            return n * inverse.T @ inverse
        if name == "cov":
            return np.asarray(root @ root.T / (n - d - 1)) if n > d + 1 else np.full((d, d), np.inf)
        # Each variance is inverse Gamma, with shape (n - d + 1) / 2.
        ratio = math.exp(math.lgamma((n - d) / 2) - math.lgamma((n - d + 1) / 2)) if n > d else np.inf
        return np.asarray(np.linalg.norm(root, axis=1) * ratio / math.sqrt(2))

    def _student(self, theta: Floats) -> tuple[Floats, Floats, float]:
        """The centre, the scale's triangular root and the degrees of freedom of a new observation."""
        sums = self.prior + theta
        n, freedom = float(sums[0]), float(sums[0]) - self.dimension + 1
        root = self.root @ cholesky(self._unpacked(sums))[1:, 1:] * math.sqrt((n + 1) / (n * freedom))
        return self.attribute(theta, "mean"), root, freedom

    def marginals(self, theta: Floats) -> Any:
        from scipy.stats import t

        centre, root, freedom = self._student(theta)
        return t(freedom, centre, np.linalg.norm(root, axis=1))

    def log_predictive(self, theta: Floats, x: Floats) -> Floats:
        from scipy.stats import multivariate_t

        centre, root, freedom = self._student(theta)
        standard = multivariate_t(np.zeros(self.dimension), df=freedom).logpdf((x - centre) @ invert_lower(root).T)
        return np.asarray(np.reshape(standard, len(x)) - log_diagonal(root))

    def conic_at(self, added_weight: float) -> ConicForm:
        import cvxpy as cp

        d = self.dimension
        n, form = self._fixed_weight(added_weight, d - 1), cp.Variable((d + 1, d + 1), self.name, symmetric=True)
        mean: Conic = cp.multiply(-self.stretch / 2, form[self.pairs])
        constant = n * (d + 1) * (math.log(n) - 1) / 2 - self._weight_term(n) + self._prior_log_normaliser
        return ConicForm(mean, -self.prior @ mean - n * cp.log_det(form) / 2 + constant, [])
