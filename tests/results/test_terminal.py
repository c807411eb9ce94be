"""What a solution prints."""

import re

import numpy as np
import pytest

import maxentdsl
from maxentdsl.results.terminal import constraint_grid
from maxentdsl.results.text import TextTable

SVM = """
data t
prior w ~ Normal(0, 1)
constraint margin: E[r.y * w * r.u] >= 1 for r in t soft linear(0.001)
"""


def columns(text, **options):
    grid = constraint_grid(maxentdsl.compile(text, **options).solve()._solved)
    return dict(zip(grid.header, zip(*grid.rows, strict=True), strict=True)), grid.notes


@pytest.mark.parametrize(
    "text",
    [
        "random z in reals(2)\nconstraint: E[z] == 0\nconstraint: E[outer(z, z)] == matrix([1, 0.3], [0.3, 2])",
        "random z in reals\nconstraint: E[z] == 0\nconstraint: E[z^2] == 3",
        "random z in [-0.7, -0.1, 0.1, 0.7]\nconstraint: E[z] == 0\nconstraint: E[z^2] == 0.2",
        "random z in [-7e9, -1e9, 1e9, 7e9]\nconstraint: E[z] == 0\nconstraint: E[z^2] == 2e19",
    ],
)
def test_a_symmetric_problems_mean_and_its_multiplier_print_as_zero(text):
    found, _ = columns(text)
    assert (found["achieved"][0], found["multiplier"][0]) == (0, 0)
    assert found["multiplier"][-1] != 0


def test_small_units_are_not_taken_for_noise():
    found, _ = columns("random coin in 0..1\nconstraint: E[coin * 1e-20] == 0.75e-20")
    assert found["achieved"][0] == pytest.approx(0.75e-20, rel=1e-6, abs=0)
    found, _ = columns("random coin in 0..1\nconstraint: E[coin * 1e20] == 0.75e20")
    assert found["multiplier"][0] == pytest.approx(np.log(3) * 1e-20, rel=1e-6, abs=0)


def test_a_rare_events_probability_is_not_noise():
    found, _ = columns("random coin in 0..1\nprior coin ~ Weights(1e-25^coin)\nconstraint: P[coin == 1] <= 0.5")
    assert found["prior"][0] == found["achieved"][0] == pytest.approx(1e-25, rel=1e-6, abs=0)


def test_nor_is_its_multiplier():
    found, _ = columns("random coin in 0..1\nprior coin ~ Weights(1e-25^coin)\nconstraint: P[coin == 1] == 0.5")
    assert (found["prior"][0], found["multiplier"][0]) == pytest.approx((1e-25, np.log(1e25)), rel=1e-6, abs=0)


def test_a_target_shows_its_allowance():
    assert columns("random face in 1..6\nconstraint: E[face] == 5 within 0.5")[0]["target"] == ("5 within 0.5",)


def test_rows_with_the_same_label_show_their_places():
    rows = {"kind": ["a", "a", "b"], "u": [1.5, 2, 3], "y": [1, 1, -1]}
    assert columns(SVM, data={"t": rows})[0][""][:2] == ("a (table `t`, row 1)", "a (table `t`, row 2)")
    assert columns(SVM, data={"t": rows | {"kind": ["a", "c", "b"]}})[0][""] == ("a", "c", "b")


def test_a_large_family_is_summarised():
    """With 50 rows at u = 1 paying 0.001 each, w is 0.05, and the 50 rows at u = 100 have room to spare."""
    found, notes = columns(SVM, data={"t": {"u": np.repeat([100.0, 1.0], 50), "y": np.ones(100)}})
    assert found["achieved"] == pytest.approx([0.05] * 10)
    assert re.search("of 100, of which 50 are not 0; 50 miss their target, by up to 0.95$", notes[0])


def test_columns_line_up_and_control_characters_are_spelt_out():
    lines = list(TextTable(["name", "n"], [["東京", 1], ["\x1b[2J", 22]]).lines())
    assert lines == ["name      n", "東京      1", "\\x1b[2J  22"]


def test_a_cell_cannot_turn_its_line_round():
    assert list(TextTable([], [["\u202eab", 12.0]]).lines()) == ["\\u202eab  12"]
