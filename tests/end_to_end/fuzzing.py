"""Generated and mutated specs. For a long run: `python tests/end_to_end/fuzzing.py FIRST_SEED LAST_SEED`."""

import random
import re
import sys
import time
import traceback
import warnings
from functools import cache
from pathlib import Path

import maxentdsl
from maxentdsl.results.outputs import output_table

HERE = Path(__file__).parent
TABLE = {
    "x": [0.5, -1.0, 2.0, 3.5, 0.0, 1.0],
    "n": [1, 0, 3, 1, 2, 0],
    "g": ["a", "b", "a", "c", "b", "a"],
    "gap": [1.0, None, 2.0, 2.0, None, 5.0],
}
COMMON = ["data d", "param c = 2", "feature h(r) = [r.x, r.n]", "random k in 1..4", "constraint known: E[k] == 2"]
DECLARATIONS = {
    "u": "random u in d",
    "z": "random z in interval(0, 2)",
    "s": "random s[i] in [-1, 1] for i in 1..2",
    "a": "prior a ~ Normal(0, 1)",
    "b": "prior b ~ Flat",
    "v": "random v in reals(2)\nprior v ~ Normal(0, 1)",
    "f": "prior f ~ GP(rbf(1))",
    "m": "prior m ~ Conjugate(Poisson, [1, 2])",
    "y": "model y(r) = Normal(mean = b + a * r.x, sd = 1)",
}
NUMBERS = ["0", "1", "2", "-1", "0.5", "3", "c", "t.x", "t.n", "mean(d.x)", "1e-9", "1e300", "inf"]
RANDOM = ["k", "u.x", "u.n", "z", "s[1]", "s[2]", "a", "b", "v[1]", "v[2]", "f(t.x)", "dot(v, h(t))", "logp(m, t.n)"]
ODD = [
    *("d", "u", "t", "s", "f", "m", "v", "h", "y", "y(t)", "E", "known", "Normal", "Flat", "reals", "true", "t.gap"),
    *('"a"', '""', "[]", "[1, 2]", '["a", "b"]', "u.g", "t.g", "u.gap", "d.g", "d.gap", "eye(2)", "1..3", "3..1"),
    *(
        "0..inf",
        "rbf(1)",
        "h(u)",
        "onehot(u.g, d.g)",
        "{x = 1}",
        "reals(2)",
        "interval(0, 1)",
        "matrix([1, 2], [3, 4])",
    ),
]
UNARY = """exp log sqrt abs sign floor lgamma missing sum mean sd var min max count argmax levels labels rownum trace
eye eigmin prior entropy kl ess ratio se multiplier h f y Poisson Bernoulli Weights GP rbf poly reals symmetric"""
BINARY = "min max dot outer quantile onehot pdf ratio logp matrix interval Normal Gamma Conjugate"
FORMS = [
    *("({} + {})", "({} - {})", "({} * {})", "({} / {})", "({}^{})", "({} % {})", "({} > {})", "({} == {})"),
    *("({} in {})", "({} and {})", "(not {})", "({} if {} else {})", "[{}, {}]", "{}[{}]", "{}[{}, {}]"),
    *("[{} for t in d where {}]", "[{} for t in {}]", "sum({} for t in d)", "max({} for t in d where {})"),
    *("E[{}]", "E[{} | {}]", "P[{}]", "Var[{}]", "Cov[{}]", "({}).mean", "({}).x", "{{t, e = {}}}", "({}..{})"),
    *("linspace({}, {}, {})", "Softmax({} for o in {})", "se({}, cluster = {})"),
]
STATEMENTS = [
    "report r = [{any} for t in d]",
    "report r = [E[{random}] for t in d]",
    "report r = [Var[{random}] for t in d]",
    "predict p(t) = {any}",
    "constraint: E[{random}] == {number} for t in d where t.n == 3",
    "constraint: E[{random}] >= {number} for t in d soft linear({number})",
    "constraint: {number} <= E[{random} | {random} > 0] <= {number} for t in d",
    "constraint: max(E[{random}], E[{random}]) <= {number} for t in d soft exponential({number})",
    "constraint: E[{random}] == E[{random}] within {number} for t in d soft quadratic({number})",
    "constraint: {any} >= {any} for t in d",
    "constraint: ratio(u) <= {number} for t in d",
    "reward sum(E[{random}] for t in d)",
    "observe {number} ~ Poisson(log_rate = {random}) weight {number} for t in d",
    "observe {number} ~ Normal(information = {random}, precision = {random}) for t in d",
    "observe 1 ~ Softmax(o * {random} for o in 0..2 where o <= {number}) for t in d",
    "observe {any} ~ {any} for t in d",
    "random w[rownum(t)] in {any} for t in d",
    "prior w[rownum(t)] ~ {any} for t in d",
    "prior u ~ Weights(sum({number} for t in d) + u.x)",
]
STRAY = ["(", ")", "[", "]", "{", ",", "|", '"', "\n", "\n  ", "#", "\t", "\\", "\0", "é", "~", "for", "1e999", "-"]
NUMBER = r"(?<![\w.])\d+(?:\.\d+)?"
MUTATIONS = [  # what to replace, and with what; None takes another match from the same spec
    (NUMBER, ["0", "-1", "1", "2", "7", "0.001", "1e6", "1e-12", "1e200", "inf", "(0 / 0)", "[1, 2]"]),
    (NUMBER, None),
    (NUMBER, ODD),
    (r" [-+*/] ", [" + ", " - ", " * ", " / ", "^", " % "]),
    (r"[<>=]=", ["<=", ">=", "=="]),
    (
        r"Flat|Normal\(0, \d+\)",
        ["Flat", "Normal(1, 1e6)", "Normal(0, 1e-6)", "Gamma(2, 1)", "Poisson(2)", "GP(rbf(1))"],
    ),
    (r"(?m)(?: soft .*)?$", ["", " soft linear(1)", " soft quadratic(1e-4)", " soft exponential(2)", " within 0.1"]),
    (r"(?m)^(?:constraint|observe|reward|prior).*\n", [""]),
    (r"\b[a-zA-Z]\b", None),
    (r"\w+|\S", ["", *STRAY]),
]


def expression(draw, depth, leaves, forms):
    if depth == 0 or draw.random() < 0.25:
        return draw.choice(leaves if draw.random() > 0.03 else ODD)
    form = draw.choice(forms)
    return form.format(*(expression(draw, depth - 1, leaves, forms) for _ in range(form.count("{}"))))


def generated(draw):
    sane = [*FORMS[:8], "({} if {} > 0 else {})", "exp({})", "abs({})", "max({}, {})"]
    calls = [f"{name}({{}})" for name in UNARY.split()] + [f"{name}({{}}, {{}})" for name in BINARY.split()]
    kinds = {
        "any": lambda: expression(draw, draw.randint(1, 3), NUMBERS + RANDOM + ODD, FORMS + calls),
        "random": lambda: expression(draw, draw.randint(0, 2), RANDOM + draw.sample(NUMBERS, 4), sane),
        "number": lambda: expression(draw, draw.randint(0, 1), NUMBERS, sane),
    }
    lines = "\n".join(draw.sample(STATEMENTS, draw.choice([1, 1, 2])))
    lines = re.sub(r"{(any|random|number)}", lambda found: kinds[found[1]](), lines)
    used = set(re.findall(r"\w+", lines))
    used |= {"a", "b"} if "y" in used else set()
    return "\n".join([*COMMON, *(line for name, line in DECLARATIONS.items() if name in used), lines])


@cache
def corpus():
    """The test specs, each on the first rows of its table."""
    texts = [re.sub(r"#.*", "", path.read_text("utf-8")) for path in sorted(HERE.glob("specs/*.med"))]
    short = rf'data whole = "{HERE.as_posix()}/specs/\2"\ndata \1 = [r for r in whole where rownum(r) % 9 < 2]'
    return [re.sub(r'data (\w+) = "(.*)"', short, text) for text in texts]


def mutated(draw):
    text = draw.choice(corpus())
    for _ in range(draw.choice([1, 1, 2, 3])):
        pattern, replacements = draw.choice(MUTATIONS)
        start, end = draw.choice([found.span() for found in re.finditer(pattern, text)] or [(0, 0)])
        text = text[:start] + draw.choice(replacements or re.findall(pattern, text) or [""]) + text[end:]
    return text


def spec_of(seed):
    return (generated if seed % 2 else mutated)(random.Random(seed))


def outcome(text):
    """The status. Anything else that is raised, and any warning from numpy, is a fault of the product."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", RuntimeWarning)
        try:
            data = {"d": TABLE} if text.startswith("data d\n") else {}
            solution = maxentdsl.compile(text, data=data).solve("newton", time_limit=2)
            repr(solution)
            if "\npredict" in text:
                solution.predict(TABLE)
            for name in [*solution.reports, *list(solution._solved.distributions)[:2]]:
                output_table(solution._solved, name)
        except maxentdsl.MaxentError as error:
            str(error)
            return error.status
    return "optimal"


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        started = time.process_time()
        try:
            status = outcome(spec_of(seed))
        except Exception as error:
            status = "".join(traceback.format_exception(error, limit=-2))
        print(seed, f"{time.process_time() - started:.1f} s", status, flush=True)
