"""Algebra on a spec's source text. What it writes is again an expression of the language."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import islice
from typing import TypeAlias

from maxentdsl.errors import Source, SpecError
from maxentdsl.syntax import parse_expression, tree

Local: TypeAlias = tuple[str, ...]  # the loop variables in scope
Rule: TypeAlias = Callable[[tree.Expr, Local], str | None]

MOST_TERMS = 200  # of a sum that is written out; a longer one stays as the spec has it
LONGEST = 2_000  # characters, beyond which a definition is not written out
ATOM = r"\w+(\.\w+)*"
PRODUCT = rf"{ATOM}( ?[*/^] ?{ATOM})*"


def outline(text: str) -> str:
    """The text with a letter for each string and each pair of brackets."""
    text, changes = re.sub(r'"(\\.|[^"\\])*"', "s", text), 1
    while changes:
        text, changes = re.subn(r"[(\[{][^()\[\]{}]*[)\]}]", "b", text)
    return text


def atom(text: str) -> str:
    """In brackets, if any operator could tear it apart."""
    return text if re.fullmatch(ATOM, outline(text)) else f"({text})"


def factor(text: str) -> str:
    return text if re.fullmatch(PRODUCT, outline(text)) else f"({text})"


def product(*texts: str) -> str:
    return " * ".join(factor(text) for text in texts if text != "1") or "1"


def total(terms: Iterable[str]) -> str:
    """Each term is a product, or `-` and a product."""
    text = " ".join(f"- {term[1:]}" if term.startswith("-") else f"+ {term}" for term in terms)
    return f"-{text[2:]}" if text.startswith("-") else text[2:] or "0"


def summed(text: str, clauses: Sequence[tree.For], rank: int = 0) -> str:
    """Over the components of a vector or a matrix, and over the iterations of some clauses."""
    text = "sum(" * rank + text + ")" * rank
    return f"sum({text} {looping(clauses)})" if clauses else text


def looping(clauses: Sequence[tree.For]) -> str:
    return " ".join(map(written, clauses))


def variables(clauses: Sequence[tree.For]) -> Local:
    return tuple(clause.variable.name for clause in clauses)


def subscripted(name: str, indices: Sequence[str]) -> str:
    return f"{name}[{', '.join(indices)}]" if indices else name


def parsed(text: str) -> tree.Expr:
    return parse_expression(Source("<formula>", text))


def parts(node: tree.Node, local: Local) -> Iterator[tuple[tree.Expr, Local]]:
    """The expressions directly inside a node, in the text's order, each with its loop variables."""
    if isinstance(node, tree.Comprehension):
        yield node.element, local + variables(node.clauses)
        for clause in node.clauses:
            yield from parts(clause, local)
            local += (clause.variable.name,)
    elif isinstance(node, tree.For):
        yield node.collection, local
        if node.where:
            yield node.where, (*local, node.variable.name)
    else:
        values = [getattr(node, each.name) for each in fields(node)]
        items = [item for value in values for item in (value if isinstance(value, tuple) else [value])]
        found = [item[1] if isinstance(item, tuple) else item for item in items]  # of a keyword or field, its value
        inside = sorted((item for item in found if isinstance(item, tree.Expr)), key=lambda item: item.span.start)
        yield from ((item, local) for item in inside)


def descendants(node: tree.Expr, local: Local = ()) -> Iterator[tuple[tree.Expr, Local]]:
    yield node, local
    for part in parts(node, local):
        yield from descendants(*part)


def written(node: tree.Node, rule: Rule = lambda node, local: None, local: Local = ()) -> str:
    """The text on one line with no comments, and with each topmost part that `rule` answers for replaced."""
    if isinstance(node, tree.Expr) and (replaced := rule(node, local)) is not None:
        return replaced
    source, pieces, at = node.span.source.text, [], node.span.start
    if isinstance(node, tree.Text):
        return source[at : node.span.end]
    for part, names in parts(node, local):
        pieces += [_tidy(source[at : part.span.start]), written(part, rule, names)]
        at = part.span.end
    return "".join([*pieces, _tidy(source[at : node.span.end])])


def _tidy(gap: str) -> str:
    return re.sub(r"\s+", " ", re.sub(r"#.*", "", gap))


def free_names(node: tree.Expr, local: Local = ()) -> set[str]:
    return {n.name for n, names in descendants(node, local) if isinstance(n, tree.Name) and n.name not in names}


@dataclass(frozen=True)
class Monomial:
    """The sum of `coefficient * last` over some clauses, and over the components of a value of some rank."""

    coefficient: str
    last: tree.Expr
    clauses: tuple[tree.For, ...] = ()
    rank: int = 0
    negative: bool = False

    @property
    def local(self) -> Local:
        return variables(self.clauses)

    def text(self, *last: str, rank: int | None = None) -> str:
        """Perhaps with other factors in place of the last one, and another rank."""
        body = product(self.coefficient, *(last or [written(self.last)]))
        return "-" * self.negative + summed(body, self.clauses, self.rank if rank is None else rank)


@dataclass(eq=False)
class Algebra:
    statements: Mapping[str, tree.Statement]  # by the name that each declares
    unknowns: Sequence[str]
    reached: dict[str, frozenset[str]] = field(default_factory=dict)

    def builtin(self, node: tree.Expr, local: Local) -> str | None:
        """The built-in that a call or an index applies."""
        head = node.function if isinstance(node, tree.Call) else node.target if isinstance(node, tree.Index) else None
        is_builtin = isinstance(head, tree.Name) and head.name not in local and head.name not in self.statements
        return head.name if is_builtin and isinstance(head, tree.Name) else None

    def involved(self, node: tree.Expr, local: Local = ()) -> frozenset[str]:
        """The unknowns in an expression, and "E" if it takes an expectation of any."""
        if isinstance(node, tree.Name):
            return frozenset() if node.name in local else self.behind(node.name)
        builtin = self.builtin(node, local)
        if builtin in ("prior", "solved"):
            return frozenset()
        found = frozenset().union(*(self.involved(*part) for part in parts(node, local)))
        asks = builtin in ("E", "P", "Total", "Var", "kl", "entropy")
        return found | {"E"} if found and (asks or self.at_means(node, local)) else found

    def at_means(self, node: tree.Expr, local: Local) -> bool:
        """Whether it is `logp` of a model whose arguments hold unknowns, and which is no unknown itself."""
        if self.builtin(node, local) != "logp" or not isinstance(node, tree.Call) or not node.arguments:
            return False
        model = node.arguments[0]
        while body := self.inlined(model, local):
            model = body
        return isinstance(model, tree.Call) and bool(self.involved(model, local))

    def behind(self, name: str) -> frozenset[str]:
        if name not in self.reached:
            statement, found = self.statements.get(name), frozenset({name} & set(self.unknowns))
            if isinstance(statement, tree.Definition):
                found = self.involved(statement.body, tuple(each.name for each in statement.parameters or ()))
            self.reached[name] = found
        return self.reached[name]

    def inlined(self, node: tree.Expr, local: Local) -> tree.Expr | None:
        """The body of the definition that a name or a call uses, unless a loop variable would capture a name."""
        head = node.function if isinstance(node, tree.Call) else node
        definition = self.statements.get(head.name) if isinstance(head, tree.Name) and head.name not in local else None
        if not isinstance(definition, tree.Definition):
            return None
        names = tuple(each.name for each in definition.parameters or ())
        given = arguments(node, names) if isinstance(node, tree.Call) else {}
        bound = {name for _, inner in descendants(definition.body) for name in inner}
        passed = {name for value in given.values() for name in free_names(value)}
        extra = isinstance(node, tree.Call) and len(node.arguments) > len(names)
        if extra or set(given) != set(names) or bound & passed or free_names(definition.body, names) & set(local):
            return None

        def rule(part: tree.Expr, inner: Local) -> str | None:
            is_parameter = isinstance(part, tree.Name) and part.name in given and part.name not in inner
            return atom(written(given[part.name])) if is_parameter and isinstance(part, tree.Name) else None

        text = written(definition.body, rule)
        try:
            return parsed(text) if len(text) <= LONGEST else None
        except SpecError:  # nested too deeply
            return None

    def expanded(self, term: Monomial, whole: Callable[[frozenset[str]], bool]) -> Iterator[Monomial]:
        """The term as a sum in which only last factors have unknowns. One that is `whole` is not split further."""
        found = list(islice(self.monomials(term, whole), MOST_TERMS + 1))
        return iter(found if len(found) <= MOST_TERMS else [term])

    def monomials(self, term: Monomial, whole: Callable[[frozenset[str]], bool]) -> Iterator[Monomial]:
        node, local = term.last, term.local
        involved = self.involved(node, local)
        pieces = self.split(term) if involved and not whole(involved) else None
        if pieces is None:
            yield term
        for piece in pieces or ():
            yield from self.monomials(piece, whole)

    def split(self, term: Monomial) -> list[Monomial] | None:
        node, local = term.last, term.local
        if isinstance(node, tree.Unary) and node.operator != "not":
            return [replace(term, last=node.operand, negative=term.negative != (node.operator == "-"))]
        if isinstance(node, tree.Chain) and node.operators[0] in ("+", "-"):
            signed = zip(("+", *node.operators), node.operands, strict=True)
            return [replace(term, last=each, negative=term.negative != (sign == "-")) for sign, each in signed]
        if isinstance(node, tree.Chain) and set(node.operators) <= {"*", "/"}:
            return self.factored(term, list(zip(("*", *node.operators), node.operands, strict=True)))
        if isinstance(node, tree.Call) and not term.rank and not node.keywords:
            builtin, first = self.builtin(node, local), node.arguments[:1]
            if builtin == "dot":
                return self.factored(replace(term, rank=1), [("*", each) for each in node.arguments])
            if builtin == "sum" and isinstance(loop := first[0], tree.Comprehension):
                captured = set(variables(loop.clauses)) & set(re.findall(r"\w+", term.coefficient))
                return None if captured else [replace(term, last=loop.element, clauses=term.clauses + loop.clauses)]
        body = self.inlined(node, local)
        return [replace(term, last=body)] if body else None

    def factored(self, term: Monomial, factors: list[tuple[str, tree.Expr]]) -> list[Monomial] | None:
        random = [(operator, each) for operator, each in factors if self.involved(each, term.local)]
        if len(random) != 1 or random[0][0] != "*":
            return None
        constants = "".join(f" {operator} {atom(written(each))}" for operator, each in factors if each != random[0][1])
        return [replace(term, last=random[0][1], coefficient=(term.coefficient + constants).removeprefix("1 * "))]

    def leaf(self, term: Monomial, name: str, indexed: bool, rank: int) -> tuple[list[str], list[str]] | None:
        """If the last factor is just this unknown, of the term's rank: its indices, and a GP's input."""
        node = term.last
        inputs = list(node.arguments) if isinstance(node, tree.Call) else []
        node = node.function if isinstance(node, tree.Call) and inputs else node
        indices = list(node.indices) if isinstance(node, tree.Index) and indexed else []
        node = node.target if isinstance(node, tree.Index) and indices else node
        plain = isinstance(node, tree.Name) and node.name == name and rank == term.rank
        return (list(map(written, indices)), list(map(written, inputs))) if plain else None


def arguments(call: tree.Call, names: Sequence[str]) -> dict[str, tree.Expr]:
    return dict(zip(names, call.arguments, strict=False)) | {key.name: value for key, value in call.keywords}
