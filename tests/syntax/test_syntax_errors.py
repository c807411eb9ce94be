"""Every fault in the syntax is a SpecError at its place, with a remedy."""

import random
import re

import pytest

from maxentdsl.errors import SpecError
from maxentdsl.syntax import parse, parse_expression, spec_source
from maxentdsl.syntax.spec_limits import MAX_DEPTH, MAX_SPEC_SIZE

# `@` marks the place that the error must point at.
FAULTS = {
    "@```med": "Delete the lines of backticks",
    "constraint a: E[x] @= 1": "To compare, write `==`",
    "report a = P[x @= 1]": "To compare, write `==`",
    "report a = x *@* 2": "power with `^`",
    "constraint a: E[x] @< 1": "Write `<=`",
    "constraint a: E[x] @!= 1": "cannot use `!=`",
    "constraint a: @E[x]": "must be one relation",
    "constraint a: @E[x] >= 0 and E[x] <= 1": "one constraint for each",
    "constraint a: @0 <= E[x] >= 1": "only two `<=` or two `>=`",
    "constraint a: E[x] >= 1 within @2": "an equality only",
    "report a = x @&& y": "Write `and`",
    "report a = P[x @& y]": "Write `and`",
    "constraint a: P[x] == 5%@": "0.05 for 5%",
    "constraint a: P[x] == 5% within @1%": "0.05 for 5%",
    "report a = @5% + 3": "0.05 for 5%",
    "param n = 1@,000": "no separators",
    "param n = [1,@000]": "no separators",
    "param n = @1e999": "too large",
    "constraint a @E[x] == 1": "a `:` must follow",
    "@constrain a: E[x] == 1": "Did you mean `constraint`?",
    "@x = 3": "`param x = ...`",
    "constraint a: E[x] == 1 for t in u @within 2": "[within d] [for ...]",
    "observe x ~ m for t in u @weight 2": "[weight w] [for ...]",
    "constraint a: E[x] == 1 @withn 2": "Did you mean `within`?",
    "report a = [x for x in c @if x > 1]": "write `where`",
    "report a = 1 @if x": "has no `else`",
    "report a = [x for i in c@, j in d]": "a `for` of its own",
    "report a = max(0, @x for x in c)": "square brackets",
    "report a = f(a = 1, @a = 2)": "`a` is given twice",
    "report a = f(a = 1, @2)": "cannot follow a named one",
    "report a = {a = 1, @a = 2}": "`a` is given twice",
    "feature f(a, @a) = 1": "`a` is given twice",
    "report a = E@[x\nreport b = f(x)": "`[` is never closed",
    "report a = E[f@(x]": "`(` is never closed",
    "report a = f(x)@)": "closes no bracket",
    'report a = @"abc\nreport b = "d"': "text is never closed",
    "param a = 1\n  @report b = 2": "Remove the indentation",
    "constraint a: E[x] == 1\n@for t in u": "Indent the line",
    "param @in = 2": "reserved word",
    "report a = r@.1999": 'r["1999"]',
    "report a = 2@x": "`2 * x`",
    "report a = x @order": "`order` cannot stand here",
    "random x in 1@:6": "1..6",
    "report a =@": "a value is missing",
}


@pytest.mark.parametrize("marked", FAULTS)
def test_fault(marked):
    with pytest.raises(SpecError, match=re.escape(FAULTS[marked])) as caught:
        parse(spec_source("spec", marked.replace("@", "")))
    assert caught.value.span.start == marked.index("@")


@pytest.mark.parametrize("text", ["", "# nothing", "1 +", "a = 1", ")"])
def test_bad_expression(text):
    with pytest.raises(SpecError):
        parse_expression(spec_source("expression", text))


@pytest.mark.parametrize(
    ("before", "after"),
    [("(", ")"), ("-", ""), ("not ", ""), ("2^", ""), ("", ".a"), ("", "[1]"), ("1 if a else ", "")],
)
def test_depth_is_limited(before, after):
    def nested(levels):
        return parse(spec_source("spec", f"reward {before * levels}x{after * levels}"))

    assert len(nested(MAX_DEPTH - 2)) == 1
    with pytest.raises(SpecError, match="levels deep"):
        nested(1500)


def test_size_is_limited():
    with pytest.raises(SpecError, match="too large"):
        spec_source("spec", "#" * (MAX_SPEC_SIZE + 1))


def test_mutated_specs_parse_or_get_a_placed_error():
    rng = random.Random(0)
    seeds = [re.findall(r"\w+|\W", marked.replace("@", "")) for marked in FAULTS]
    pieces = sorted({piece for seed in seeds for piece in seed} | set("\0\t\u200b\u2019\u2264²\\~|#"))
    for _ in range(1500):
        words = list(rng.choice(seeds))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(words) + 1)
            words[at : at + rng.randint(0, 2)] = rng.choices(pieces, k=rng.randint(0, 2))
        source = spec_source("spec", "".join(words))
        try:
            parse(source)
        except SpecError as error:
            assert 0 <= error.span.start <= error.span.end <= len(source.text)
            assert "^" in str(error)
