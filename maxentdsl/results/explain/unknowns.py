"""The solution's factors: each unknown's distribution, and its share of log Z, in closed form where there is one."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from maxentdsl.problem.blocks.tabulated.block import Tabulated
from maxentdsl.results.explain.formulas import Algebra, Monomial, atom, subscripted, total, written
from maxentdsl.results.text import cell, counted
from maxentdsl.semantics.compiler import Compiled
from maxentdsl.semantics.variables.unknowns import ConjugatePrior, Kind, NormalPrior, ProcessPrior, Unknown
from maxentdsl.syntax import tree

# For each Conjugate family: the distribution of its parameters, their log normaliser, and the log base measure.
CONJUGATES = {
    "Bernoulli": ("each p is Beta(1/2 + X, 1/2 + n - X)", "sum(log Beta(1/2 + X, 1/2 + n - X))", ""),
    "Multinomial": ("p is Dirichlet(1/2 + X)", "log Beta(1/2 + X)", "lgamma(sum(x) + 1) - sum(lgamma(x + 1))"),
    "Poisson": ("each rate is Gamma(1/2 + X, n)", "sum(lgamma(1/2 + X) - (1/2 + X) * log(n))", "-sum(lgamma(x + 1))"),
    "Exponential": ("each rate is Gamma(n, X)", "sum(lgamma(n) - n * log(X))", ""),
    "Normal": (
        "a Normal-Wishart with n degrees of freedom, whose G is the weighted sum of outer([1, x], [1, x])",
        "(n - d) / 2 * log(n) - n / 2 * (logdet(G) + d * log(pi)) + sum(lgamma((n - j) / 2) for j in 0..d-1)",
        "",
    ),
}


@dataclass
class Factor:
    """Unknowns that are independent of all others in the solution."""

    unknowns: list[Unknown]
    lines: list[str] = field(default_factory=list)
    log_z: str | None = None  # its term in log Z
    condition: str | None = None  # without which that term is infinite

    @property
    def tag(self) -> str:
        return "_".join(unknown.name for unknown in self.unknowns)


def independent_factors(compiled: Compiled) -> list[Factor]:
    together = {unknown: {unknown} for unknown in compiled.spec.unknowns}
    for joint in set(compiled.assembly.layout.joints.values()):
        union = set().union(*(together[variable.unknown] for variable in joint.variables))
        together |= dict.fromkeys(union, union)
    groups = dict.fromkeys(tuple(sorted(group, key=lambda each: each.first)) for group in together.values())
    return [Factor(list(group)) for group in groups]


def factorised(compiled: Compiled, algebra: Algebra, exponent: Sequence[Monomial]) -> tuple[list[Factor], str | None]:
    """The factors, and the term of log Z that comes from the part of S with no unknown."""
    factors = independent_factors(compiled)
    tables = [{u.name for u in f.unknowns} for f in factors if f.unknowns[0].kind in (Kind.TABULATED, Kind.GAUSSIAN)]
    terms = [
        (term, algebra.involved(term.last, term.local) - {"E"})
        for whole in exponent
        for term in algebra.expanded(whole, lambda names: any(names <= table for table in tables))
    ]
    for factor in factors:
        names = {unknown.name for unknown in factor.unknowns}
        own = [(term, involved) for term, involved in terms if involved & names]
        apart = [term for term, _ in own] if all(involved <= names for _, involved in own) else None
        describe(factor, compiled, algebra, apart, alone=len(factors) == 1)
    if len(factors) == 1 and tables:
        return factors, None
    linear = all(
        any(involved <= table for table in tables)
        or (len(involved) == 1 and is_plain(term, algebra.unknowns[min(involved)], algebra))
        for term, involved in terms
        if involved
    )
    constants = [term.text() for term, involved in terms if not involved]
    return factors, (total(constants) if constants else None) if linear else "(the part of S with no unknown)"


def is_plain(term: Monomial, unknown: Unknown, algebra: Algebra) -> bool:
    if unknown.kind is Kind.CONJUGATE:
        return algebra.builtin(term.last, term.local) == "logp"
    return algebra.leaf(term, unknown.name) is not None


def describe(factor: Factor, compiled: Compiled, algebra: Algebra, terms: list[Monomial] | None, alone: bool) -> None:
    unknown, tag = factor.unknowns[0], factor.tag
    declarations = (tree.Random, tree.Prior)
    names = [each.name for each in factor.unknowns]
    factor.lines = [
        written(s) for s in compiled.spec.statements if isinstance(s, declarations) and s.name.name in names
    ]
    factor.log_z = f"log Z_{tag}"
    if unknown.kind not in (Kind.TABULATED, Kind.GAUSSIAN) and not all(
        is_plain(t, unknown, algebra) for t in terms or ()
    ):
        terms = None
    if unknown.kind in (Kind.NORMAL_MEAN, Kind.PROCESS):
        taken = set(re.findall(r"\w+", unknown.span.source.text))
        fresh = [name for name in "ijmnuvIJ" if name not in taken] + [f"index_{k}" for k in range(len(unknown.keys))]
        form = normal if unknown.kind is Kind.NORMAL_MEAN else process
        lines = list(form(factor, fresh[: len(unknown.keys)], algebra, terms))
    else:
        part = "S" if alone and unknown.kind is not Kind.CONJUGATE else f"S_{tag}"
        spelt = f"the terms of S in {', '.join(names)}" if terms is None else total(term.text() for term in terms)
        lines = [f"{part} = {spelt}"] * (part != "S")
        shape = {Kind.TABULATED: tabulated, Kind.GAUSSIAN: gaussian, Kind.CONJUGATE: conjugate}[unknown.kind]
        lines += shape(factor, part, compiled)
    factor.lines += [f"  {line}" for line in lines]


def coefficients(
    unknown: Unknown, indices: list[str], algebra: Algebra, terms: list[Monomial], kernel: str | None = None
) -> str:
    """The coefficient of one member in S; for a GP, with the kernel at each input."""
    texts = []
    for term in terms:
        keys, inputs = algebra.leaf(term, unknown.name) or ([], [])
        matches = [f"{atom(key)} == {index}" for key, index in zip(keys, indices, strict=True)]
        point = inputs[0] if len(inputs) == 1 else f"[{', '.join(inputs)}]"
        texts.append(term.text("1", *matches, *([f"kernel({point}, {kernel})"] if kernel else []), rank=0))
    return total(texts)


def over_members(text: str, indices: list[str]) -> str:
    return f"{text}, summed over {', '.join(indices)}" if indices else text


def normal(factor: Factor, indices: list[str], algebra: Algebra, terms: list[Monomial] | None) -> Iterator[str]:
    unknown = factor.unknowns[0]
    prior, rank = unknown.prior, len(unknown.space.dims)
    assert isinstance(prior, NormalPrior)
    member, theta = subscripted(unknown.name, indices), subscripted(f"theta_{unknown.name}", indices)
    spelt = f"the coefficient of {member} in S" if terms is None else coefficients(unknown, indices, algebra, terms)
    yield f"{theta} = {spelt}{', made symmetric' * (rank == 2)}"
    if prior.flat:
        factor.log_z, factor.condition = None, f"{theta} == 0" + f" for every {', '.join(indices)}" * bool(indices)
        yield f"Z is finite only if {theta} is 0, and E[{member}] is the multiplier of that condition"
        return
    inner = ("{} * {}", "dot({}, {})", "sum(sum({} * {}))")[rank].format
    if prior.root is not None:
        spread, shift = "cov", f"dot(cov, {theta})"
    else:
        spread = cell(float(prior.sd.flat[0])) if np.ptp(prior.sd) == 0 else "sd"
        shift = theta if spread == "1" else f"{atom(spread)}^2 * {theta}"
    square = inner(theta, shift) if rank else f"{shift}^2"
    centred = not prior.centre.any()
    mean = shift if centred else f"mean + {shift}"
    log_z = ("" if centred else f"{inner('mean', theta)} + ") + f"{square} / 2"
    yield f"P({member}) = Normal({mean}, {'cov = ' * (spread == 'cov')}{spread})"
    yield over_members(f"{factor.log_z} = {log_z}", indices)
    if named := [spread] * spread.isalpha() + ["mean"] * (not centred):
        yield f"with the prior's {' and '.join(named)}"


def process(factor: Factor, indices: list[str], algebra: Algebra, terms: list[Monomial] | None) -> Iterator[str]:
    unknown = factor.unknowns[0]
    assert isinstance(unknown.prior, ProcessPrior)
    member, theta, sd = subscripted(unknown.name, indices), f"theta_{unknown.name}", unknown.prior.sd
    variance = "sd^2" if np.ptp(sd) else f"{atom(cell(float(sd.flat[0])))}^2"
    scale, point = "" if variance == "1^2" else f"{variance} * ", "new_input"
    yield f"{theta}(u) is the coefficient of {member}(u) in S{', made symmetric' * (len(unknown.space.dims) == 2)}"
    expansion = f"sum({theta}(u) * kernel(u, {point}) for each input u)"
    if terms is not None:
        expansion = coefficients(unknown, indices, algebra, terms, point)
    yield f"P({member}) is a GP with the prior's covariance, and a mean that is a sum of kernels:"
    yield f"E[{member}({point})] = {scale}{atom(expansion) if scale else expansion}"
    pair = "{0}(u) . {0}(v)" if unknown.space.dims else "{0}(u) * {0}(v)"
    double = f"sum({pair.format(theta)} * kernel(u, v) for each pair of inputs u, v) / 2"
    yield over_members(f"{factor.log_z} = {scale}{double}", indices)


def tabulated(factor: Factor, part: str, compiled: Compiled) -> Iterator[str]:
    layout, tag = compiled.assembly.layout, factor.tag
    joints = list(dict.fromkeys(joint for v, joint in layout.joints.items() if v.unknown in factor.unknowns))
    blocks, names = [joint.block for joint in joints], ", ".join(unknown.name for unknown in factor.unknowns)
    lacking = [unknown.name for unknown in factor.unknowns if not unknown.densities]
    weight = "" if len(lacking) == len(factor.unknowns) else f"prior({names}) * "
    if limits := list(dict.fromkeys(limit.name for joint in joints for limit in joint.ratio_limits)):
        yield f"P({names}) = prior({names}) * clip(exp({part} + nu)), where nu makes the total 1"
        yield f"clip keeps the ratio within the bounds of {', '.join(limits)}"
        divergence = "- KL(P || prior)" if weight else "+ entropy(P)"
        yield f"{factor.log_z} stands for E[{part}] {divergence} at that P, which is its largest within those bounds"
    else:
        yield f"P({names}) = {weight}exp({part}) / Z_{tag}"
        outcomes = sum(block.outcomes for block in blocks if isinstance(block, Tabulated))
        operation = "sum" if all(joint.integer for joint in joints) else "integral"
        domain = counted(outcomes, "outcome") if all(j.finite for j in joints) and len(joints) == 1 else "the domain"
        yield f"Z_{tag} = the {operation} of {weight}exp({part}) over {domain}"
    if len(joints) > 1:
        yield f"This falls into {len(joints):,} independent distributions, each with its own terms of {part}."
    if lacking:
        yield f"With no prior for {', '.join(lacking)}, minus the entropy stands for KL."


def gaussian(factor: Factor, part: str, compiled: Compiled) -> Iterator[str]:
    unknown = factor.unknowns[0]
    name, each = unknown.name, " of each member" * bool(unknown.keys)
    yield f"{part}{each} is quadratic: c + dot(h, {name}) + dot({name}, dot(Q, {name})) / 2"
    if unknown.prior:
        yield "A = inverse(cov) - Q and g = inverse(cov) mean + h, with the prior's mean and cov"
        rest = "- (mean' inverse(cov) mean + logdet(cov)) / 2"
    else:
        yield "A = -Q and g = h. With no prior, minus the entropy stands for KL."
        rest = f"+ {unknown.space.width} * log(2 * pi) / 2"
    yield f"P({name}) = Normal(information = g, precision = A)"
    yield f"{factor.log_z} = c + (g' inverse(A) g - logdet(A)) / 2 {rest}{', summed over members' * bool(each)}"
    factor.condition = f"the precision A of {name} is positive definite"


def conjugate(factor: Factor, part: str, compiled: Compiled) -> Iterator[str]:
    unknown = factor.unknowns[0]
    assert isinstance(unknown.prior, ConjugatePrior)
    block = unknown.prior.blocks[0]
    posterior, normaliser, base = CONJUGATES[next(k.__name__ for k in block.family.__mro__ if k.__name__ in CONJUGATES)]
    yield f"Each logp in {part} adds its point x to the prior's observations, with its coefficient as a weight."
    yield f"With their total weight n and weighted sum X{', for each member' * bool(unknown.keys)}: {posterior}"
    yield f"N = {normaliser}" + f", with d = {block.dimension}" * ("(G)" in normaliser)
    added = base and f" + the added points' weighted sum of {atom(base)}"
    yield f"{factor.log_z} = N - (N of the prior){added}{', summed over members' * bool(unknown.keys)}"
    factor.condition = f"the weights leave {unknown.name} a proper distribution"
