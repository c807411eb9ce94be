"""A user's slips in a raking job are traced to the cell or the argument that holds them."""

from pathlib import Path

import pandas as pd
import pytest

import maxentdsl

SPEC = """
data sample
data targets
random person in sample
prior person ~ Weights(person.design)
constraint margin: P[person[t.variable] == t.level] == t.share for t in targets
"""
SAMPLE = {"sex": [1, 2, 1, 2, 2], "age": [1, 1, 2, 2, 2], "design": [1, 1, 1, 1, 1]}
TARGETS = {"variable": ["sex", "sex", "age", "age"], "level": [1, 2, 1, 2], "share": [0.5, 0.5, 0.4, 0.6]}


def rake(sample=(), targets=()):
    return maxentdsl.compile(SPEC, data={"sample": SAMPLE | dict(sample), "targets": TARGETS | dict(targets)}).solve()


@pytest.mark.parametrize(("ages", "level"), [([1, 1, 2, 2, -99], "-99"), (["1", "1", "2", "2", "n/a"], '"n/a"')])
def test_rows_whose_level_has_no_target_are_named(ages, level):
    expected = f"weight 0 to 1 of 5 rows, the first at table `sample`, row 5: every row with {level} in column `age`."
    assert expected in rake({"age": ages}).warnings[-1]


def test_rows_that_the_prior_rules_out_are_not_counted_as_dropped():
    assert not rake({"age": [1, 1, 2, 2, -99], "design": [1, 1, 1, 1, 0]}).warnings
    sample = {"sex": [1, 2, 1, 2, 2, 1], "age": [1, 1, 2, 2, 2, 9], "design": [1, 1, 1, 1, 0, 1]}
    assert "weight 0 to 1 of 6 rows, the first at table `sample`, row 6" in rake(sample).warnings[-1]


def test_coded_levels_are_named_by_their_codes():
    assert "  age, 2 (table `targets`, row 4)  " in repr(rake())
    with pytest.raises(maxentdsl.Infeasible, match=r"^margin\[age, ...\]: the shares add up to 1.1, not 1$"):
        rake(targets={"share": [0.5, 0.5, 0.4, 0.7]})


def test_a_series_by_level_meets_onehot_by_label():
    spec = "data t\nparam shares = 0\nrandom u in t\nconstraint: E[onehot(u.g, t.g)] == shares"
    program = maxentdsl.compile(spec, data={"t": {"g": ["a", "b"]}}, params={"shares": pd.Series({"b": 0.8, "a": 0.2})})
    assert program.solve().probabilities("u") == pytest.approx([0.2, 0.8])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: maxentdsl.compile("rake.med"), "Use `load`"),
        (lambda: maxentdsl.compile(Path("rake.med")), "Use `load`"),
        (lambda: maxentdsl.load(SPEC), "Use `compile`"),
        (lambda: maxentdsl.compile(SPEC, data=pd.DataFrame(SAMPLE)), "`data` must be a dict"),
        (lambda: rake().probabilities("sample"), "The spec has `person`"),
    ],
)
def test_a_mistaken_call_is_told_the_right_one(call, message):
    with pytest.raises(maxentdsl.SpecError, match=message):
        call()
