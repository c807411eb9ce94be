"""Covariance functions k(x, z) of vectors, closed under sums, products and positive multiples.

Inputs are (n, d) arrays. Some kernels are a finite sum k(x, z) = phi(x) . phi(z), and can give phi itself.
"""

from __future__ import annotations

import inspect
import itertools
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from maxentdsl.arrays import Floats, Sparse
from maxentdsl.errors import SpecError
from maxentdsl.threads import chunks, in_parallel

MAX_DEGREE = 50
MAX_SUMMANDS = 16  # a product with more is not multiplied out

# |a|^2 + |b|^2 - 2 a.b errs by eps |a|^2. It pays with many components, and is safe within this squared radius.
_EXPANDED_FROM = 3
_EXPANDED_RADIUS = 150.0


class Kernel(ABC):
    @abstractmethod
    def matrix(self, a: Floats, b: Floats) -> Floats:
        """k(a_i, b_j), as a new array."""

    @abstractmethod
    def paired(self, a: Floats, b: Floats) -> Floats:
        """k(a_i, b_i), with broadcasting. It must also serve arrays of DoubleDouble numbers."""

    def summands(self) -> list[Kernel]:
        """Kernels that add up to this one, with products multiplied out."""
        return [self]

    def slicer(self, a: Floats, b: Floats) -> Callable[[slice], Floats]:
        """A function from a slice of `a` to its rows of the matrix. Neither `a` nor `b` is empty."""
        return lambda rows: self.matrix(a[rows], b)

    def visit(self, a: Floats, b: Floats, use: Callable[[slice, Floats], None]) -> None:
        """Hands out the matrix in slices of rows that stay in the cache, on several threads."""
        if len(a) and len(b):
            block = self.slicer(a, b)
            in_parallel(lambda rows: use(rows, block(rows)), chunks(len(a), len(b), least=16))

    def times(self, a: Floats, b: Floats, weights: Floats | Sparse) -> Floats:
        """matrix(a, b) @ weights, without holding the matrix."""
        result = np.zeros((len(a), *weights.shape[1:]))

        def multiply(rows: slice, block: Floats) -> None:
            result[rows] = block @ weights

        self.visit(a, b, multiply)
        return result

    def diagonal(self, a: Floats) -> Floats:
        return self.paired(a, a)

    def feature_count(self, dimension: int) -> float:
        """The length of phi for inputs of this dimension; inf if there is no such phi."""
        return math.inf

    def features(self, a: Floats) -> Floats:
        """phi(a_i), where `feature_count` is finite."""
        raise TypeError(f"{self} has no finite features")

    def __add__(self, other: Kernel) -> Kernel:
        return Sum(self, other)

    def __mul__(self, other: Kernel) -> Kernel:
        return Product(self, other)

    def scaled(self, factor: float) -> Kernel:
        if not 0 < factor < math.inf:
            raise SpecError(f"a kernel can only be multiplied by a positive number, not {factor:g}")
        return Scaled(self, factor)


@dataclass(frozen=True)
class Stationary(Kernel):
    """A function of the distance in units of `length`, which is one number or one for each component."""

    length: float | tuple[float, ...]

    def __post_init__(self) -> None:
        for length in self.length if isinstance(self.length, tuple) else (self.length,):
            if not 0 < length < math.inf:
                raise SpecError(f"a kernel's length must be positive and finite, not {length:g}")

    @abstractmethod
    def profile(self, squared: Floats) -> Floats:
        """The kernel at these squared distances, which it may overwrite."""

    def matrix(self, a: Floats, b: Floats) -> Floats:
        result = np.empty((len(a), len(b)))
        self.visit(a, b, result.__setitem__)
        return result

    def slicer(self, a: Floats, b: Floats) -> Callable[[slice], Floats]:
        centre = b.mean(axis=0)
        return self._entries(self._in_lengths(a - centre), self._in_lengths(b - centre))

    def _entries(self, a: Floats, b: Floats) -> Callable[[slice], Floats]:
        """`slicer`, for inputs that are centred and in units of the length."""
        distances = _squared_distances(a, b)
        return lambda rows: self.profile(distances(rows))

    def paired(self, a: Floats, b: Floats) -> Floats:
        difference = self._in_lengths(a - b)
        return self.profile(np.vecdot(difference, difference))

    def _in_lengths(self, a: Floats) -> Floats:
        if isinstance(self.length, tuple) and len(self.length) != a.shape[-1]:
            raise SpecError(
                f"the kernel has {len(self.length)} lengths, but its input has {a.shape[-1]} component(s)",
                hint="Give one length, or one for each component.",
            )
        scaled: Floats = a / np.asarray(self.length)
        return scaled


class Rbf(Stationary):
    def profile(self, squared: Floats) -> Floats:
        # The cap keeps exp, and later products of its values, away from slow subnormal numbers.
        np.minimum(squared, 600.0, out=squared)
        squared *= -0.5
        np.exp(squared, out=squared)
        return squared

    def _entries(self, a: Floats, b: Floats) -> Callable[[slice], Floats]:
        """Where the distances are a product they need no cap, and a rounding below 0 does no harm."""
        if (factors := _expanded(a, b)) is None:
            return super()._entries(a, b)
        left, right = factors[0] * -0.5, factors[1]
        return lambda rows: np.exp(exponents := left[rows] @ right, out=exponents)


class Matern32(Stationary):
    def profile(self, squared: Floats) -> Floats:
        r: Floats = np.minimum(np.sqrt(3 * squared), 300.0)
        return (1 + r) * np.exp(-r)


class Matern52(Stationary):
    def profile(self, squared: Floats) -> Floats:
        r: Floats = np.minimum(np.sqrt(5 * squared), 300.0)
        return (1 + r + r * r / 3) * np.exp(-r)


@dataclass(frozen=True)
class Periodic(Kernel):
    """exp(-2 sin(pi dist / period)^2 / length^2). With more than one component that is not positive definite."""

    length: float
    period: float

    def __post_init__(self) -> None:
        for name, value in (("length", self.length), ("period", self.period)):
            if isinstance(value, tuple) or not 0 < value < math.inf:
                raise SpecError(f"the {name} of `periodic` must be one positive and finite number")

    def matrix(self, a: Floats, b: Floats) -> Floats:
        return self.paired(a[:, None], b)

    def paired(self, a: Floats, b: Floats) -> Floats:
        if a.shape[-1] != 1:
            hint = "Add one GP for each periodic input."
            raise SpecError(f"`periodic` takes one number, and its input has {a.shape[-1]} components", hint=hint)
        turns = (np.fmod(a, self.period) - np.fmod(b, self.period)) / self.period  # a remainder has no rounding
        chord = np.sin(turns * np.pi) * 2 / self.length
        return Rbf(1.0).profile(np.vecdot(chord, chord))


@dataclass(frozen=True)
class Linear(Kernel):
    def matrix(self, a: Floats, b: Floats) -> Floats:
        return a @ b.T

    def paired(self, a: Floats, b: Floats) -> Floats:
        products: Floats = np.vecdot(a, b)
        return products

    def feature_count(self, dimension: int) -> float:
        return dimension

    def features(self, a: Floats) -> Floats:
        return a


@dataclass(frozen=True)
class Polynomial(Kernel):
    """(1 + x . z)^degree, whose features are the monomials times the roots of their multinomial coefficients."""

    degree: float

    def __post_init__(self) -> None:
        if self.degree not in range(1, MAX_DEGREE + 1):
            raise SpecError(f"the degree of `poly` must be a whole number from 1 to {MAX_DEGREE}, not {self.degree}")

    def matrix(self, a: Floats, b: Floats) -> Floats:
        return (1 + a @ b.T) ** int(self.degree)

    def paired(self, a: Floats, b: Floats) -> Floats:
        return (1 + Linear().paired(a, b)) ** int(self.degree)

    def feature_count(self, dimension: int) -> float:
        return min(math.comb(dimension + int(self.degree), dimension), 1e300)

    def features(self, a: Floats) -> Floats:
        degree = int(self.degree)
        padded = np.column_stack([np.ones(len(a)), a])
        monomials = list(itertools.combinations_with_replacement(range(padded.shape[1]), degree))
        orderings = [math.factorial(degree) / math.prod(map(math.factorial, Counter(m).values())) for m in monomials]
        result: Floats = np.tile(np.sqrt(orderings), (len(a), 1))
        for components in np.transpose(monomials):
            result *= padded[:, components]
        return result


@dataclass(frozen=True)
class Sum(Kernel):
    left: Kernel
    right: Kernel

    def matrix(self, a: Floats, b: Floats) -> Floats:
        result = self.left.matrix(a, b)
        result += self.right.matrix(a, b)
        return result

    def paired(self, a: Floats, b: Floats) -> Floats:
        return self.left.paired(a, b) + self.right.paired(a, b)

    def summands(self) -> list[Kernel]:
        return self.left.summands() + self.right.summands()

    def feature_count(self, dimension: int) -> float:
        return self.left.feature_count(dimension) + self.right.feature_count(dimension)

    def features(self, a: Floats) -> Floats:
        return np.hstack([self.left.features(a), self.right.features(a)])


@dataclass(frozen=True)
class Product(Kernel):
    left: Kernel
    right: Kernel

    def matrix(self, a: Floats, b: Floats) -> Floats:
        result = self.left.matrix(a, b)
        result *= self.right.matrix(a, b)
        return result

    def paired(self, a: Floats, b: Floats) -> Floats:
        return self.left.paired(a, b) * self.right.paired(a, b)

    def summands(self) -> list[Kernel]:
        pairs = list(itertools.product(self.left.summands(), self.right.summands()))
        return [left * right for left, right in pairs] if len(pairs) <= MAX_SUMMANDS else [self]

    def feature_count(self, dimension: int) -> float:
        return self.left.feature_count(dimension) * self.right.feature_count(dimension)

    def features(self, a: Floats) -> Floats:
        left, right = self.left.features(a), self.right.features(a)
        return (left[:, :, None] * right[:, None, :]).reshape(len(a), left.shape[1] * right.shape[1])


@dataclass(frozen=True)
class Scaled(Kernel):
    kernel: Kernel
    factor: float

    def matrix(self, a: Floats, b: Floats) -> Floats:
        result = self.kernel.matrix(a, b)
        result *= self.factor
        return result

    def paired(self, a: Floats, b: Floats) -> Floats:
        return self.factor * self.kernel.paired(a, b)

    def summands(self) -> list[Kernel]:
        return [Scaled(each, self.factor) for each in self.kernel.summands()]

    def slicer(self, a: Floats, b: Floats) -> Callable[[slice], Floats]:
        block = self.kernel.slicer(a, b)
        return lambda rows: np.multiply(own := block(rows), self.factor, out=own)

    def feature_count(self, dimension: int) -> float:
        return self.kernel.feature_count(dimension)

    def features(self, a: Floats) -> Floats:
        return math.sqrt(self.factor) * self.kernel.features(a)


def _paired_dot(a: Floats, b: Floats) -> Floats:
    result: Floats = np.einsum("ij,ij->i", a, b)
    return result


def _squared_distances(a: Floats, b: Floats) -> Callable[[slice], Floats]:
    """A function from a slice of `a` to its squared distances from all of `b`. Both are centred."""
    if a.shape[1] == 1:
        return lambda chunk: np.square(a[chunk] - b.T)
    if len(b) == 1:
        return lambda chunk: _paired_dot(a[chunk], a[chunk])[:, None]
    if factors := _expanded(a, b):
        return lambda chunk: np.abs(factors[0][chunk] @ factors[1])
    from scipy.spatial.distance import cdist

    return lambda chunk: cdist(a[chunk], b, "sqeuclidean")


def _expanded(a: Floats, b: Floats) -> tuple[Floats, Floats] | None:
    """Two matrices whose product is the squared distances, if that is quicker and as accurate."""
    if a.shape[1] < _EXPANDED_FROM or len(b) == 1:
        return None
    norms_a, norms_b = _paired_dot(a, a), _paired_dot(b, b)
    if not max(norms_a.max(), norms_b.max()) <= _EXPANDED_RADIUS:
        return None
    return np.column_stack([-2 * a, norms_a, np.ones(len(a))]), np.vstack([b.T, np.ones(len(b)), norms_b])


def _builder(name: str, kind: Callable[..., Kernel]) -> Callable[..., Kernel]:
    signature = inspect.signature(kind)

    def build(*arguments: object, **keywords: object) -> Kernel:
        try:
            signature.bind(*arguments, **keywords)
        except TypeError:
            raise SpecError(f"this kernel is written `{name}({', '.join(signature.parameters)})`") from None
        return kind(*arguments, **keywords)

    return build


KERNELS: dict[str, Callable[..., Kernel]] = {
    "rbf": _builder("rbf", Rbf),
    "matern32": _builder("matern32", Matern32),
    "matern52": _builder("matern52", Matern52),
    "periodic": _builder("periodic", Periodic),
    "linear": _builder("linear", Linear),
    "poly": _builder("poly", Polynomial),
}
