"""The solution's factors: each unknown's distribution, and its share of log Z, in closed form where there is one."""

from __future__ import annotations

from collections.abc import Sequence

from maxentdsl.semantics.compiler import Compiled
from maxentdsl.semantics.kinds.derivation import SolutionFactor
from maxentdsl.syntax import tree
from maxentdsl.syntax.formulas import Algebra, Monomial, total, written


def independent_factors(compiled: Compiled, algebra: Algebra) -> list[SolutionFactor]:
    layout = compiled.assembly.layout
    together = {unknown: {unknown} for unknown in compiled.spec.unknowns}
    shared = [{variable.unknown for variable in joint.variables} for joint in set(layout.joints.values())]
    for unknowns in shared + [set(network.variables.members) for network in layout.unlisted]:
        union = set().union(*(together[unknown] for unknown in unknowns))
        together |= dict.fromkeys(union, union)
    groups = dict.fromkeys(tuple(sorted(group, key=lambda each: each.first)) for group in together.values())
    return [SolutionFactor(list(group), layout, algebra) for group in groups]


def factorised(
    compiled: Compiled, algebra: Algebra, exponent: Sequence[Monomial]
) -> tuple[list[SolutionFactor], str | None]:
    """The factors, each with its part of S, and the term of log Z that comes from the part with no unknown."""
    factors = independent_factors(compiled, algebra)
    tables = [{u.name for u in factor.unknowns} for factor in factors if not factor.unknowns[0].kind.linear]
    terms = [
        (term, algebra.involved(term.last, term.local) - {"E"})
        for whole in exponent
        for term in algebra.expanded(whole, lambda names: any(names <= table for table in tables))
    ]
    for factor in factors:
        names = {unknown.name for unknown in factor.unknowns}
        own = [(term, involved) for term, involved in terms if involved & names]
        if all(involved <= names and is_plain(term, factor) for term, involved in own):
            factor.terms = [term for term, _ in own]
        factor.log_z, factor.part = f"log Z_{factor.tag}", "S" if len(factors) == 1 and tables else f"S_{factor.tag}"
    if len(factors) == 1 and tables:
        return factors, None
    if any(factor.terms is None for factor in factors):
        return factors, "(the part of S with no unknown)"
    constants = [term.text() for term, involved in terms if not involved]
    return factors, total(constants) if constants else None


def is_plain(term: Monomial, factor: SolutionFactor) -> bool:
    kind = factor.unknowns[0].kind
    if kind.linear and not kind.normal:
        return factor.algebra.builtin(term.last, term.local) == "logp"
    return not kind.linear or factor.leaf(term) is not None


def factor_lines(factor: SolutionFactor, compiled: Compiled) -> list[str]:
    names, kind = [each.name for each in factor.unknowns], factor.unknowns[0].kind
    lines = list(kind.derivation(factor))
    if factor.part != "S" and not (kind.linear and kind.normal):  # those give their coefficients instead
        spelt = (
            f"the terms of S in {', '.join(names)}" if factor.terms is None else total(t.text() for t in factor.terms)
        )
        lines.insert(0, f"{factor.part} = {spelt}")
    statements = [s for s in compiled.spec.statements if isinstance(s, tree.Random | tree.Prior)]
    return ["", *(written(s) for s in statements if s.name.name in names), *(f"  {line}" for line in lines)]
