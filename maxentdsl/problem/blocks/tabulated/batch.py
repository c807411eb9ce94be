"""Many independent distributions with the same features, as one block: an area's weights, for each of many areas.

A(theta) is the sum of the members' log-partition functions, so its Hessian has a small block for each member. The
moments run through the first member's features, then the second's. An array with a leading 1 serves all members.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import field, replace
from functools import cached_property, partial

import numpy as np
from scipy.linalg import block_diag

from maxentdsl.arrays import Floats, Ints, Mask
from maxentdsl.numerics.tolerances import FACE_FALL, FACE_MASS, SPECK, STILL
from maxentdsl.problem.blocks.protocol import Audit, BlockFit, Curved, Tilt
from maxentdsl.problem.blocks.tabulated.block import Tabulated
from maxentdsl.problem.blocks.tabulated.outcomes import LocalShards, Outcomes
from maxentdsl.problem.cones import Cone
from maxentdsl.problem.operators.features import Features
from maxentdsl.problem.operators.hessian import Hessian
from maxentdsl.records import record

State = Mapping[str, Floats]


def scores_of(theta: Floats, features: Floats) -> Floats:
    """By member and outcome."""
    return theta @ features[0] if len(features) == 1 else (theta[:, None] @ features)[:, 0]


def sums_of(masses: Floats, features: Floats) -> Floats:
    """By member and feature."""
    return masses @ features[0].T if len(features) == 1 else (features @ masses[:, :, None])[:, :, 0]


@record
class BlockDiagonal(Hessian):
    blocks: Floats  # by row, column and member, which is the quickest order for small ones

    def times(self, vector: Floats) -> Floats:
        by_feature = np.ascontiguousarray(vector.reshape(self.blocks.shape[:0:-1]).T)
        return np.asarray(np.einsum("ijm,jm->im", self.blocks, by_feature).T.ravel())

    def diagonal(self) -> Floats:
        return np.maximum(self.blocks.diagonal(), 0).ravel()


@record
class _Tilted:
    theta: Floats
    masses: Floats
    log_normalisers: Floats
    tilt: Tilt


@record
class TabulatedBatch(Curved):
    """`features` are by member, feature and outcome. Where `log_prior` is -inf, a member has no such outcome.

    Each face has a direction and a threshold for every member.
    """

    name: str
    count: int
    features: Floats
    log_prior: Floats
    normalise: bool
    member_name: Callable[[int], str]
    faces: tuple[tuple[Floats, Floats], ...] = ()
    _latest: list[_Tilted] = field(default_factory=list, init=False, repr=False)
    _rebuilt: list[tuple[Floats, State, Floats]] = field(default_factory=list, init=False, repr=False)

    @property
    def members(self) -> int:
        return self.count

    @property
    def width(self) -> int:
        return int(self.features.shape[1])

    @property
    def size(self) -> int:
        return self.count * self.width

    @property
    def cone(self) -> Cone:
        return "exp"

    @property
    def cheap_factor(self) -> bool:
        return False

    def names(self, moments: Ints) -> list[str]:
        return list(map(self.member_name, np.unique(moments // self.width)[:100].tolist()))

    def member(self, position: int) -> Tabulated:
        features, log_prior = (each[position % len(each)] for each in (self.features, self.log_prior))
        outcomes = Outcomes(log_prior, Features(features))
        return Tabulated(self.member_name(position), LocalShards([outcomes]), self.normalise)

    @cached_property
    def log_totals(self) -> Floats:
        return np.broadcast_to(_normalised(self.log_prior.copy())[1], self.count)

    def _scores(self, theta: Floats) -> Floats:
        return scores_of(theta.reshape(self.count, self.width), self.features)

    def _restricted(self, faces: tuple[tuple[Floats, Floats], ...]) -> Floats:
        """The log prior, with -inf off the faces."""
        logs = self.log_prior
        for direction, thresholds in faces:
            logs = np.where(self._scores(direction) < thresholds[:, None], -np.inf, logs)
        return logs

    @cached_property
    def _live(self) -> Floats:
        return self._restricted(self.faces)

    @cached_property
    def _centred(self) -> Floats:
        """Features that are far from 0 less a value of theirs, so that their second moments keep their digits."""
        features = self.features
        far = (features.min(axis=2, keepdims=True) > 0) | (features.max(axis=2, keepdims=True) < 0)
        return features - far * np.median(features, axis=2, keepdims=True) if far.any() else features

    def _tilted(self, theta: Floats) -> _Tilted:
        for known in self._latest[:]:
            if np.array_equal(known.theta, theta):
                return known
        logs = self._scores(theta)
        masses, log_sums = _normalised(np.add(logs, self._live, out=logs))
        value = float(np.sum(log_sums - self.log_totals * self.normalise))
        tilt = Tilt(value if np.isfinite(value) else np.inf, sums_of(masses, self.features).ravel())
        self._latest[:] = [tilted := _Tilted(theta.copy(), masses, log_sums - self.log_totals, tilt)]
        return tilted

    def tilt(self, theta: Floats) -> Tilt:
        return self._tilted(theta).tilt

    def hessian(self, theta: Floats) -> BlockDiagonal:
        masses, centred = self._tilted(theta).masses, self._centred
        if len(centred) == 1:
            pairs = (centred[0, :, None] * centred[0]).reshape(self.width**2, centred.shape[2])
            second = (pairs @ masses.T).reshape(self.width, self.width, self.count)
        else:
            second = np.moveaxis((centred * masses[:, None]) @ centred.mT, 0, 2).copy()
        first = sums_of(masses, centred).T.copy()
        second -= first[:, None] * first
        return BlockDiagonal(second)

    def plain_hessian(self, theta: Floats) -> BlockDiagonal:
        """The members are most alike at the start."""
        return self.hessian(self.start())

    def factor(self, theta: Floats) -> Floats:
        values, vectors = np.linalg.eigh(self.hessian(theta).blocks.T)
        return np.asarray(block_diag(*(vectors * np.sqrt(np.maximum(values, 0))[:, None]).mT))

    def support(self, direction: Floats) -> float:
        return float(self._scores(direction).max(axis=1, initial=-np.inf, where=self._live > -np.inf).sum())

    def face(self, theta: Floats, step: Floats, energy: float = np.inf) -> TabulatedBatch | None:
        """As for one table. A member that is not clearly on its way to a face keeps all its outcomes."""
        masses, live = self._tilted(theta).masses, self._live > -np.inf
        if 10 * energy < masses.min(initial=1, where=live) * FACE_FALL**2:
            return None
        scores = self._scores(step)
        thresholds = np.einsum("ij,ij->i", scores, masses) - FACE_FALL
        heights = np.where(live, scores - thresholds[:, None], np.inf)
        off: Mask = heights < 0
        clear = off.any(axis=1) & ((masses * off).sum(axis=1) <= FACE_MASS) & (off | (heights >= FACE_FALL / 2)).all(1)
        face = step.copy(), np.where(clear, thresholds, -np.inf)
        return replace(self, faces=(*self.faces, face)) if clear.any() else None

    def state(self, theta: Floats) -> State:
        return {
            "log_prior_total": self.log_totals,
            "log_normaliser": self._tilted(theta).log_normalisers,
            "face_directions": np.array([each for each, _ in self.faces]).reshape(len(self.faces), self.size),
            "face_thresholds": np.array([each for _, each in self.faces]).reshape(len(self.faces), self.count),
        }

    def member_fit(self, position: int, theta: Floats, state: State) -> tuple[Floats, State]:
        """The theta and the state of one member, as a table of its own."""
        own = slice(position * self.width, (position + 1) * self.width)
        return theta[own], {
            name: each[:, own] if name == "face_directions" else np.asarray(each[..., position])
            for name, each in state.items()
        }

    def masses(self, theta: Floats, state: State) -> Floats:
        """By member and outcome. The very ones that are certified are reported, each row over its total."""
        for known in self._rebuilt[:]:
            if known[0] is theta and known[1] is state:
                return known[2]
        logs = self._scores(theta)
        logs += self._restricted(_faces(state))
        logs -= (state["log_normaliser"] + state["log_prior_total"])[:, None]
        self._rebuilt[:] = [(theta, state, masses := np.exp(logs, out=logs))]
        return masses

    def audit(self, fit: BlockFit) -> Audit:
        masses, faces = self.masses(fit.theta, fit.state), _faces(fit.state)
        totals = masses.sum(axis=1)
        mean = (sums_of(masses, self.features) / totals[:, None]).ravel()
        logs = fit.state["log_normaliser"] + np.log(totals) + fit.state["log_prior_total"]
        divergence = float(fit.theta @ mean - np.sum(logs - self.log_totals * self.normalise))
        centred = self._centred
        if centred is self.features and np.array_equal(centred, centred**2):  # an indicator is its own square
            first = second = absolute = mean
        else:
            first, second, absolute = (sums_of(masses, each).ravel() for each in (centred, centred**2, np.abs(centred)))
        scales = np.minimum(np.sqrt(np.maximum(second - first**2, 0)), SPECK * absolute) + STILL * (absolute + STILL)

        def residual(over: tuple[tuple[Floats, Floats], ...], theta: Floats, negligible: float) -> float:
            """Where theta is the fit's but for rounding, it is half the variance of the change in the scores."""
            change = np.abs(theta - fit.theta)
            if over is faces and change @ (np.abs(mean) + scales) <= negligible:
                return float(change @ scales) ** 2 / 2
            return abs(divergence + replace(self, faces=over).tilt(theta).value - float(theta @ mean))

        error = float(np.max(np.abs(totals - 1) + np.abs(self.log_totals - fit.state["log_prior_total"])))
        whole = partial(residual, ()) if faces else None
        return Audit(mean, divergence, partial(residual, faces), lambda: scales, error, whole)


def _faces(state: State) -> tuple[tuple[Floats, Floats], ...]:
    return tuple(zip(state["face_directions"], state["face_thresholds"], strict=True))


def _normalised(logs: Floats) -> tuple[Floats, Floats]:
    """Each row's exponentials over their sum, in place of the logs; and the logs of those sums."""
    peaks = logs.max(axis=1, keepdims=True)
    masses = np.exp(np.subtract(logs, peaks, out=logs), out=logs)
    totals = masses.sum(axis=1, keepdims=True)
    return np.divide(masses, totals, out=masses), (peaks + np.log(totals))[:, 0]
