"""A family is a batch of distributions, batch axis first, and a likelihood that is convex in its natural arguments.

Where an outcome is a scalar, each argument is (n,). Where it is a vector, vectors are (n, d) and matrices (n, d, d).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from maxentdsl.arrays import Floats, Mask
from maxentdsl.errors import SpecError, did_you_mean
from maxentdsl.problem.costs.likelihood import Likelihood
from maxentdsl.records import record

Arguments: TypeAlias = Mapping[str, Floats]
Shapes: TypeAlias = Mapping[str, tuple[int, ...]]

SUM_TOLERANCE = 1e-6  # how far from 1 a vector of shares may sum


class Support(NamedTuple):
    """The range of an outcome, or of each of its components."""

    lower: float
    upper: float
    integer: bool
    text: str  # what an observation must be: "a positive number"


class Invalid(NamedTuple):
    """The members of a batch that are no distribution, and what is wrong with the first of them."""

    mask: Mask
    text: str


class Range(NamedTuple):
    """The values that an argument may take."""

    contains: Callable[[Floats], Mask]
    text: str


FINITE = Range(np.isfinite, "finite")
POSITIVE = Range(lambda value: (value > 0) & (value < np.inf), "positive and finite")


def all_components(mask: Mask) -> Mask:
    return np.asarray(mask.all(axis=tuple(range(1, mask.ndim))))


def sums_to_one(shares: Floats) -> Mask:
    return np.asarray(np.abs(shares.sum(axis=-1, keepdims=True) - 1) <= SUM_TOLERANCE)


@record
class Family(ABC):
    """A subclass states the class variables, `_log_density` and `_likelihood`, and a property for each attribute."""

    parameters: ClassVar[tuple[dict[str, Range], ...]]  # for each parameter, the ways to give it, the usual one first
    natural: ClassVar[tuple[str, ...]]
    not_convex: ClassVar[tuple[str, ...]] = ()  # of the other arguments, those in which the likelihood is not
    support: ClassVar[Support]
    rank: ClassVar[int] = 0

    usual: ClassVar[tuple[str, ...]]
    keywords: ClassVar[tuple[str, ...]]
    attributes: ClassVar[tuple[str, ...]]

    arguments: Arguments

    def __init_subclass__(cls) -> None:
        cls.usual = tuple(next(iter(ways)) for ways in cls.parameters)
        cls.keywords = tuple(name for ways in cls.parameters for name in ways)
        cls.attributes = tuple(dict.fromkeys(("mean", "sd", "cov", "mode", *cls.keywords)))

    @classmethod
    def of(cls, arguments: Arguments) -> Family:
        """Bad values do not raise: `invalid` marks them, and all that is computed from them is NaN."""
        return cls(arguments)

    @classmethod
    def event_rank(cls, shapes: Shapes) -> int:
        """0 if an outcome is a scalar and 1 if it is a vector, once the arguments are found to fit together."""
        cls._check_names(shapes)
        if cls.rank == 1:
            for name, shape in shapes.items():
                if len(shape) != 1 or not shape[0]:
                    raise SpecError(f"`{name}` of {cls.__name__} must be a vector, not {describe(shape)}")
        elif len(set(shapes.values()) - {()}) > 1:
            found = " and ".join(f"`{name}` is {describe(shape)}" for name, shape in shapes.items())
            raise SpecError(f"the arguments of {cls.__name__} do not match: {found}")
        return cls.rank

    @classmethod
    def _check_names(cls, shapes: Shapes) -> None:
        for name in shapes:
            if name not in cls.keywords:
                hint = did_you_mean(name, cls.keywords) or f"It takes {listed(cls.keywords, 'and')}."
                raise SpecError(f"{cls.__name__} has no argument `{name}`", hint=hint)
        for ways in cls.parameters:
            given = tuple(name for name in ways if name in shapes)
            if not given:
                raise SpecError(f"{cls.__name__} needs {listed(tuple(ways), 'or')}")
            if len(given) > 1:
                raise SpecError(f"{cls.__name__} takes only one of {listed(given, 'and')}")

    @classmethod
    def outside(cls, y: Floats) -> Mask:
        """Which observations, (n,) or (n, d), no member of the family can have."""
        with np.errstate(invalid="ignore"):
            return ~all_components(cls._possible(y))

    @classmethod
    def _possible(cls, y: Floats) -> Mask:
        """Which components are in the support."""
        lower, upper, integer, _ = cls.support
        inside: Mask = np.isfinite(y) & (y >= lower) & (y <= upper)
        return inside & (y == np.floor(y)) if integer else inside

    @cached_property
    def invalid(self) -> Invalid:
        return self._faults(self.arguments)

    @classmethod
    def _faults(cls, arguments: Arguments) -> Invalid:
        ranges = {name: allowed for ways in cls.parameters for name, allowed in ways.items()}
        with np.errstate(all="ignore"):
            masks = np.broadcast_arrays(*(~all_components(ranges[k].contains(v)) for k, v in arguments.items()))
        mask = np.any(masks, axis=0)
        if not mask.any():
            return Invalid(mask, "")
        name = next(name for name, bad in zip(arguments, masks, strict=True) if bad[mask.argmax()])
        subject = f"the {name}" if len(name) > 1 else f"`{name}`"
        return Invalid(mask, f"{subject} is not {ranges[name].text}")

    def logp(self, y: Floats) -> Floats:
        """The log-probability or log-density, with all constants. `y` broadcasts against the batch."""
        with np.errstate(all="ignore"):
            # The ends of a continuous support keep the density's limit, though they cannot be observed.
            inside = self._possible(y) if self.support.integer else self._in_closure(y)
            result = np.where(inside.all(axis=-1) if self.rank else inside, self._log_density(y), -np.inf)
        return np.where(self.invalid.mask, np.nan, result)

    @classmethod
    def _in_closure(cls, y: Floats) -> Mask:
        return np.isfinite(y) & (y >= cls.support.lower) & (y <= cls.support.upper)

    def attribute(self, name: str) -> Floats:
        if name not in self.attributes:
            hint = did_you_mean(name, self.attributes) or f"It has {listed(self.attributes, 'and')}."
            raise SpecError(f"this model has no `.{name}`", hint=hint)
        with np.errstate(all="ignore"):
            value = self.arguments[name] if name in self.arguments else getattr(self, name)
        return np.where(self.invalid.mask.reshape(-1, *[1] * (value.ndim - 1)), np.nan, value)

    @classmethod
    def likelihood(
        cls, unknown: tuple[str, ...], constants: Arguments, y: Floats, weight: Floats
    ) -> tuple[Likelihood, tuple[str, ...]]:
        """The weighted observations' cost, and the arguments that make up each observation's rows, in order."""
        for name in unknown:
            if name not in cls.natural:
                why = (
                    "the fit would not be convex"
                    if name in cls.not_convex
                    else "that is convex, but outside the language"
                )
                raise SpecError(
                    f"`{name}` of {cls.__name__} cannot hold an unknown: {why}",
                    hint=f"Unknowns may fill {listed(cls.natural, 'or')}.",
                )
        if constants and (fault := cls._faults(constants).text):
            raise SpecError(fault)
        return cls._likelihood(unknown, constants, y, weight)

    @classmethod
    @abstractmethod
    def _likelihood(
        cls, unknown: tuple[str, ...], constants: Arguments, y: Floats, weight: Floats
    ) -> tuple[Likelihood, tuple[str, ...]]: ...

    @abstractmethod
    def _log_density(self, y: Floats) -> Floats:
        """`logp` where the arguments are valid and `y` is in the support."""

    @property
    @abstractmethod
    def cov(self) -> Floats: ...

    @classmethod
    def must_be_positive(cls, name: str) -> bool:
        return name == "precision" or any(ways.get(name) is POSITIVE for ways in cls.parameters)

    def cdf(self, y: Floats) -> Floats:
        """Of each component, at any real y."""
        raise SpecError(f"a {type(self).__name__} has no quantiles")

    @property
    def sd(self) -> Floats:
        return np.sqrt(np.diagonal(self.cov, axis1=1, axis2=2) if self.rank else self.cov)


def listed(names: tuple[str, ...], conjunction: str) -> str:
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def describe(shape: tuple[int, ...]) -> str:
    if len(shape) == 1:
        return f"a vector of {shape[0]}"
    return f"a {' by '.join(map(str, shape))} matrix" if shape else "a number"
