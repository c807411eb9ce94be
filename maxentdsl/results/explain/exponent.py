"""What each fitted statement adds to the exponent S of the solution P = prior * exp(S) / Z, and to the dual.

A cost g(E[T]) is the largest -lambda * E[T] - g*(-lambda) over a multiplier lambda. So it adds lambda * T to S, and
-g*(-lambda) to the dual, whose other term is -log Z.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from maxentdsl.semantics.evaluate.models.parametric import Parametric
from maxentdsl.semantics.evaluate.models.softmax import Softmax
from maxentdsl.semantics.statements.fitting.constraints import Lowered
from maxentdsl.semantics.statements.fitting.observations import Observation
from maxentdsl.semantics.values.graph import Lazy, dims_of
from maxentdsl.syntax import tree
from maxentdsl.syntax.formulas import (
    Algebra,
    Local,
    Monomial,
    arguments,
    atom,
    factor,
    looping,
    parsed,
    product,
    subscripted,
    summed,
    variables,
    written,
)

# What multiplies each natural argument in the log-density of an outcome y.
STATISTICS = {
    "mean": "precision * y",
    "precision": "-outer(y, y) / 2",
    "rate": "-y",
    "shape": "log(y)",
    "concentration": "log(y)",
    "a": "log(y)",
    "b": "log(1 - y)",
}
# For each softening of strength c: the cost of a miss, the size of the multiplier, and how c bounds that size.
SOFTENINGS = {
    "linear": ("{c} * miss for each miss of {name}", "{c} at a miss, and never more", "<="),
    "quadratic": ("miss^2 / (2 * {c}^2) for each miss of {name}", "miss / {c}^2", ""),
    "exponential": (
        "{c} * miss - 1 - log({c} * miss) for each miss of {name} over 1 / {c}",
        "{c} - 1 / miss at a miss over 1 / {c}, and else 0",
        "<",
    ),
}
TANGENT = "tangent(logp(...)) is the affine function of the model's arguments that touches `logp` at their means"


@dataclass
class Contribution:
    cost: list[str] = field(default_factory=list)  # terms of the objective
    exponent: list[Monomial] = field(default_factory=list)
    dual: list[str] = field(default_factory=list)  # terms
    conditions: list[str] = field(default_factory=list)  # of the dual
    remarks: list[str] = field(default_factory=list)  # on its multipliers
    shares: list[str] = field(default_factory=list)  # what defines the weights and slopes of its tangents


@dataclass
class Stripper:
    """Writes an expression that is affine in expectations as the random quantity whose mean it is."""

    algebra: Algebra
    tag: str
    conditions: list[tuple[str, Local]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    exact: bool = True  # no expectation hides in a definition that could not be written out

    def text(self, node: tree.Expr, local: Local) -> str:
        if self.algebra.builtin(node, local) in ("E", "P") and isinstance(node, tree.Index) and not node.given:
            node = node.indices[0]
        return written(node, self.rule, local)

    def rule(self, node: tree.Expr, local: Local) -> str | None:
        if "E" not in self.algebra.involved(node, local):
            return written(node)
        builtin = self.algebra.builtin(node, local)
        if builtin in ("E", "P") and isinstance(node, tree.Index):
            self.conditions += [(written(node.given), local)] if node.given else []
            return atom(self.text(node.indices[0], local))
        if builtin == "Total" and isinstance(node, tree.Index):
            factors = ["Total[1]", *(atom(written(each)) for each in (node.indices[0], node.given) if each)]
            return atom(" * ".join(factors))
        if builtin == "Var" and isinstance(node, tree.Index):
            value = written(node.indices[0])
            self.remarks.append(f"mean_of({value}) is E[{value}] at the solution")
            return f"({difference(value, f'mean_of({value})')})^2"
        if builtin in ("kl", "entropy") and isinstance(node, tree.Call):
            own = written(node.arguments[0])
            self.remarks.append(
                f"log_p({own}) is the log of the solution itself, so its multiplier tempers the rest of S"
            )
            return f"(log_p({own}) - log_prior({own}))" if builtin == "kl" else f"(-log_p({own}))"
        if self.algebra.at_means(node, local):
            self.remarks += [TANGENT] * (TANGENT not in self.remarks)
            return f"tangent({written(node)})"
        if builtin in ("max", "min", "eigmin", "logsumexp", "abs") and isinstance(node, tree.Call):
            return self.mixture(builtin, node, local)
        if body := self.algebra.inlined(node, local):
            return atom(self.text(body, local))
        self.exact &= not isinstance(node, tree.Name)
        return None

    def mixture(self, function: str, node: tree.Call, local: Local) -> str:
        """An extreme is the most extreme average, and its weights are more variables of the dual."""
        name, first = f"share{len(self.remarks) + 1 if self.remarks else ''}_{self.tag}", node.arguments[0]
        if function == "eigmin":
            self.remarks.append(f"{subscripted(name, local)} is a positive semidefinite matrix of trace 1")
            return f"sum(sum({product(subscripted(name, local), self.text(first, local))}))"
        if function == "abs":
            sign = subscripted(name.replace("share", "sign"), local)
            self.remarks.append(f"-1 <= {sign} <= 1, and is the sign of {written(first)} unless that is 0")
            return f"({product(sign, self.text(first, local))})"
        looped = len(node.arguments) == 1 and isinstance(first, tree.Comprehension)
        element, clauses = (first.element, first.clauses) if isinstance(first, tree.Comprehension) else (first, ())
        inner, soft = local + variables(clauses), function == "logsumexp"
        rule = f"{subscripted(name, inner)} is proportional to exp({written(element) if looped else 'its entry'})"
        self.remarks.append(
            f"{name} >= 0 sums to 1 over the entries of each `{function}`, and "
            + (rule if soft else "is 0 unless one attains it")
        )

        def entry(weight: str, option: tree.Expr) -> str:
            """`logsumexp` is the greatest average plus the weights' entropy."""
            text = self.text(option, inner)
            return product(weight, f"{text} - log({weight})" if soft else text)

        if len(node.arguments) > 1:
            entries = (entry(subscripted(name, (*local, str(k + 1))), each) for k, each in enumerate(node.arguments))
            return f"({' + '.join(entries)})"
        return summed(entry(subscripted(name, inner), element), clauses, int(not looped))


def each(text: str, clauses: tuple[tree.For, ...]) -> str:
    return f"{text} {looping(clauses)}".strip()


def difference(left: str, right: str) -> str:
    return factor(left) if right == "0" else f"{factor(left)} - {factor(right)}"


def of_constraint(statement: tree.Constraint, lowered: Lowered, algebra: Algebra) -> Contribution:
    relation, clauses, result = lowered.relation, statement.clauses, Contribution()
    if relation.bounds_ratio:
        result.remarks = [f"{relation.name} has none: it clips the ratio of each outcome"]
        return result
    tag, local, rank = relation.name.replace(" ", ""), variables(clauses), len(lowered.instances.dims)
    nodes, operator = statement.relation.operands, statement.relation.operators[0]
    stripper = Stripper(algebra, tag)
    sides, random = [stripper.text(node, local) for node in nodes], [bool(algebra.involved(n, local)) for n in nodes]
    within = written(statement.within) if statement.within else None
    strength = atom(written(statement.softening.strength)) if statement.softening else ""
    softening = statement.softening.kind.name if statement.softening else ""
    cost, at_miss, cap = (text.format(c=strength, name=relation.name) for text in SOFTENINGS.get(softening, ("",) * 3))
    multiplier = subscripted(f"lambda_{tag}", local)

    def add(name: str, sign: str, quantity: str, gain: str | None) -> None:
        """A multiplier, its sign, the quantity that it tilts by, and what it gains in the dual."""
        result.exponent.append(Monomial(name, parsed(quantity), clauses, rank))
        size = {">=": name, "<=": f"-{name}"}.get(sign, f"abs({name})")
        result.dual += [summed(gain, clauses, rank)] if gain else []
        if softening == "quadratic":
            result.dual.append(f"-{summed(f'({strength} * {name})^2', clauses, rank)} / 2")
        elif softening == "exponential":
            result.dual.append(summed(f"log(1 {'+' if sign == '<=' else '-'} {name} / {strength})", clauses, rank))
        capped = {">=": f"0 <= {name} {cap} {strength}", "<=": f"-{strength} {cap} {name} <= 0"}
        condition = capped.get(sign, f"{size} {cap} {strength}") if cap else f"{name} {sign} 0" * (sign != "==")
        result.conditions += [each(condition, clauses)] if condition else []

    plain = not stripper.conditions and not stripper.remarks
    if len(nodes) == 3 and plain and random == [False, True, False]:
        add(multiplier, "==", sides[1], f"min({product(multiplier, sides[0])}, {product(multiplier, sides[2])})")
        meaning = "above 0 where the lower end binds, below 0 where the upper end does, and else 0"
    elif len(nodes) == 3 or (stripper.conditions and within):
        if len(nodes) == 3:
            low, high = (sides[0], sides[2]) if operator == "<=" else (sides[2], sides[0])
            misses = [difference(sides[1], low), difference(sides[1], high)]
        else:
            misses = [f"{difference(*sides)} {sign} {factor(within or '0')}" for sign in "+-"]
        ends = [subscripted(f"{end}_{tag}", local) for end in ("lower", "upper")]
        for end, sign, miss in zip(ends, (">=", "<="), misses, strict=True):
            add(end, sign, conditioned(miss, stripper, local), None)
        meaning = f"each is {ends[0]} + {ends[1]}, which are 0 unless their end binds"
    else:
        if random == [True, False] and not stripper.conditions:
            add(multiplier, operator, sides[0], None if sides[1] == "0" else product(multiplier, sides[1]))
        else:
            add(multiplier, operator, conditioned(difference(*sides), stripper, local), None)
        result.dual += [f"-{summed(product(within, f'abs({multiplier})'), clauses, rank)}"] if within else []
        meaning = {">=": "0 or more", "<=": "0 or less", "==": "of either sign"}[operator]
        meaning += "; 0 where the constraint is slack" if operator != "==" or within else ""
    if softening:
        result.cost, meaning = [f"sum({cost})"], f"{meaning}; of size {at_miss}"
    count = lowered.instances.labels.size
    shape = "" if lowered.instances.kept is None else ", one for each pair, and 0 below the diagonal"
    result.remarks = [f"lambda_{tag} ({count:,}{shape}): {meaning}"]
    result.shares = stripper.remarks
    result.remarks += [] if stripper.exact else [f"In S, read the expectations of {relation.name} without their E."]
    return result


def conditioned(miss: str, stripper: Stripper, local: Local) -> str:
    """E[a | b] is c where E[(a - c) * b] is 0."""
    if not stripper.conditions:
        return miss
    (condition, names), *others = stripper.conditions
    if not others and names == local and not re.search(r"(?<![\w\])])\[|\bif\b", miss):
        return product(miss, condition)
    note = f"given_{stripper.tag} is the condition after `|` of each instance, or 1 if it has none"
    stripper.remarks += [note] * (note not in stripper.remarks)
    return product(miss, subscripted(f"given_{stripper.tag}", local))


def of_reward(statement: tree.Reward, algebra: Algebra) -> Contribution:
    stripper, line = Stripper(algebra, f"line{statement.span.line}"), statement.span.line
    exponent = Monomial("1", parsed(stripper.text(statement.value, ())))
    remarks = [f"The reward on line {line} has none: it enters S as it is{', without its E' * (not stripper.exact)}."]
    return Contribution([f"-{factor(written(statement.value))}"], [exponent], remarks=remarks, shares=stripper.remarks)


def of_observation(statement: tree.Observe, observation: Observation, algebra: Algebra) -> Contribution:
    clauses, local, line = statement.clauses, variables(statement.clauses), statement.span.line
    value, model, kind = written(statement.value), written(statement.model), observation.model
    weight, logp = written(statement.weight) if statement.weight else "1", f"logp({model}, {value})"
    if not isinstance(kind, Parametric | Softmax):
        remark = f"The `observe` on line {line} has none: its log-likelihood enters S as it is, which is Bayes' rule."
        exponent = Monomial(factor(weight), parsed(logp), clauses)
        return Contribution([f"-{summed(product(weight, f'E[{logp}]'), clauses)}"], [exponent], remarks=[remark])

    call = statement.model
    while body := algebra.inlined(call, local):
        call = body
    name, result = f"alpha_line{line}", Contribution([f"-{summed(product(weight, logp), clauses)}"])
    alpha, known = subscripted(name, local), call if algebra.builtin(call, local) else None
    if isinstance(kind, Softmax):
        loop = known.arguments[0] if isinstance(known, tree.Call) and known.arguments else None
        if isinstance(loop, tree.Comprehension) and not set(variables(loop.clauses)) & set(local):
            inner = clauses + loop.clauses
            result.exponent = [Monomial(subscripted(name, variables(inner)), loop.element, inner)]
        at = "a point mass at y, less the model's density; its sums are integrals"
        residual = at if kind.domain else "1 at the outcome y, less the model's probability of each outcome"
        eta = "scores"
    else:
        given = arguments(known, kind.family.usual) if isinstance(known, tree.Call) else {}
        natural = {key: argument for key, argument in kind.arguments.items() if isinstance(argument, Lazy)}
        for key in natural.keys() & given.keys():
            coefficient = subscripted(f"{name}_{key}", local) if len(natural) > 1 else alpha
            result.exponent.append(Monomial(coefficient, given[key], clauses, len(dims_of(natural[key]))))
        result.exponent.sort(key=lambda term: term.last.span.start)
        statistics = {key: statistic(key, kind) for key in natural}
        residual = "T(y) less the model's mean of T, where T is " + " and ".join(
            f"{text} for `{key}`" for key, text in statistics.items()
        )
        eta = " and ".join(natural)
    result.exponent = result.exponent or [Monomial(alpha, parsed(f"natural({model})"), clauses, 1)]
    result.dual = [summed(f"bound_line{line}({alpha})", clauses)]
    result.conditions = [
        f"bound_line{line}(alpha) is the least alpha . eta - {product(weight, f'logp(eta, {value})')},"
        f" as eta ranges over the model's {eta}"
    ]
    scaled = "" if weight == "1" else f", times {weight}"
    result.remarks = [f"{name}: the residual of y = {value}{scaled}. That is {residual}"]
    return result


def statistic(key: str, model: Parametric) -> str:
    text = STATISTICS.get(key, "y")
    text = text if model.rank else text.replace("outer(y, y)", "y^2")
    return text.replace("y", "(y - mean)") if key == "precision" and "mean" in model.arguments else text
