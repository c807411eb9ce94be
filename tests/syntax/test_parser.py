"""The trees that valid specs give."""

from dataclasses import fields, is_dataclass

import pytest

from maxentdsl.syntax import parse, parse_expression, spec_source, tree


def show(node):
    """A tree as nested brackets."""
    if isinstance(node, tree.Number):
        return f"{node.value:g}"
    if isinstance(node, tree.Name):
        return node.name
    if isinstance(node, tree.Text):
        return f"<{node.value}>"
    if isinstance(node, tree.Chain | tree.Comparison):
        rest = (f"{op} {show(operand)}" for op, operand in zip(node.operators, node.operands[1:], strict=True))
        return f"({show(node.operands[0])} {' '.join(rest)})"
    if is_dataclass(node):
        return f"{type(node).__name__}({' '.join(show(getattr(node, field.name)) for field in fields(node)[1:])})"
    if isinstance(node, tuple):
        return f"[{' '.join(map(show, node))}]"
    return "_" if node is None else node


def statements(text):
    return parse(spec_source("spec", text))


EXPRESSIONS = {
    "1 - 2 + 3 * 4 / 5 % 6": "(1 - 2 + (3 * 4 / 5 % 6))",
    "-x^2": "Unary(- (x ^ 2))",
    "2^-1": "(2 ^ Unary(- 1))",
    "a^b^c": "(a ^ (b ^ c))",
    "(a + b) + c": "((a + b) + c)",
    "1..n+1": "Range(1 (n + 1))",
    "a..b": "Range(a b)",
    "[1e-3, .5, 2., 1E2,]": "Vector([0.001 0.5 2 100])",
    "[1,500]": "Vector([1 500])",
    "not a in 1..3 or b not in c and d": "(Unary(not (a in Range(1 3))) or ((b not in c) and d))",
    "a < b <= c": "(a < b <= c)",
    "a if p else b if q else c": "Choice(a p Choice(b q c))",
    "order or nothing": "(order or nothing)",
    "r.weight.in[1, 2]": "Index(Field(Field(r weight) in) [1 2] _)",
    "E[a | b]": "Index(E [a] b)",
    "se(a, cluster = b == c,)": "Call(se [a] [[cluster (b == c)]])",
    "linear()": "Call(linear [] [])",
    "sum(x for x in c where p for y in d)": "Call(sum [Comprehension(x [For(x c p) For(y d _)])] [])",
    "quantile(x for x in c, 0.5)": "Call(quantile [Comprehension(x [For(x c _)]) 0.5] [])",
    "dot(w, [x for x in c])": "Call(dot [w Comprehension(x [For(x c _)])] [])",
    "[where for where in data where where]": "Comprehension(where [For(where data where)])",
    '{r, weight = 1, "net income" = 2}': "RowLiteral([[_ r] [weight 1] [net income 2]])",
    r'"data\new#(.csv"': r"<data\new#(.csv>",
    r'"C:\data\"': "<C:\\data\\>",
    "[\u201ca\u201d, \u2018O\u2019Neil\u2019, 'b', \"it's\"]": "Vector([<a> <O\u2019Neil> <b> <it's>])",
    "größe\u00a0\u2212\u00a0उम्र": "(größe - उम्र)",
    "1 +\n2 # two": "(1 + 2)",
}

STATEMENTS = {
    "param weight = 2": "Param(weight 2)",
    "data data": "Data(data _)",
    "data t = 'a.csv'": "Data(t <a.csv>)",
    "feature f = 1": "Definition(f feature _ 1)",
    "feature f() = 1": "Definition(f feature [] 1)",
    "predict p(r, new) = r": "Definition(p predict [r new] r)",
    "random s[i] in [-1, 1] for i in c": "Random(s [i] Vector([Unary(- 1) 1]) [For(i c _)] _)",
    "prior model ~ prior": "Prior(model [] prior [])",
    "constraint: 0 <= a <= 1": "Constraint(_ (0 <= a <= 1) _ [] _)",
    "constraint soft: soft == within within within for t in u soft linear(2)": (
        "Constraint(soft (soft == within) within [For(t u _)] Softening(linear 2))"
    ),
    "observe a == b ~ m weight weight for t in u": "Observe((a == b) m weight [For(t u _)])",
    "reward -a": "Reward(Unary(- a))",
    "report report = 1": "Report(report 1)",
}


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_expression(text):
    assert show(parse_expression(spec_source("expression", text))) == EXPRESSIONS[text]


@pytest.mark.parametrize("text", STATEMENTS)
def test_statement(text):
    assert show(statements(text)) == f"[{STATEMENTS[text]}]"


def test_a_statement_goes_on_in_brackets_and_on_indented_lines():
    text = """
# a comment at the margin (
        param a = [1,
        2]  # it's two
        report b = a -

            # the prior's value
            prior(a)
        reward b
    """
    assert [(s.span.line, s.span.text[-8:]) for s in statements(text)] == [
        (3, "= [1, 2]"),
        (5, "prior(a)"),
        (9, "reward b"),
    ]


def test_spans_hold_their_own_text():
    product = statements("param a = 1\nreport b = (a + 1) * f(a, k = 2).x")[1].value
    assert [operand.span.text for operand in product.operands] == ["(a + 1)", "f(a, k = 2).x"]
    keyword = product.operands[1].target.keywords[0][0].span
    assert (keyword.text, keyword.line, keyword.column) == ("k", 2, 27)


def test_a_long_sum_is_flat():
    assert len(statements("reward " + " + ".join(["a"] * 2000))[0].value.operands) == 2000


def test_a_spec_may_be_empty():
    assert statements("# nothing\n") == ()
