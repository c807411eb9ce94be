import pytest

import maxentdsl

TABLE = {"y": [1, 1, 1, 2], "v": [1.0, 0.0, 1.0, 0.0]}


def test_a_list_takes_in_a_collection_whose_length_varies():
    spec = """
    data t
    feature seen(c) = [10 * c, [r.v + 1 for r in t where r.y == c], [5, 6], 1..c]
    report sums = [sum(seen(c)) for c in 1..3]
    report counts = [count(seen(c)) for c in 1..3]
    """
    reports = maxentdsl.compile(spec, data={"t": TABLE}).solve().reports
    assert list(reports["sums"]) == [10 + 5 + 11 + 1, 20 + 1 + 11 + 3, 30 + 11 + 6]
    assert list(reports["counts"]) == [7, 6, 6]


def test_pseudo_observations_beside_each_class():
    spec = """
    data t
    prior m[c] ~ Conjugate(Bernoulli, [0, 1, [r.v for r in t where r.y == c]]) for c in [1, 2]
    report means = [m[c].mean for c in [1, 2]]
    """
    jeffreys = [(3 + 0.5) / (5 + 1), (1 + 0.5) / (3 + 1)]
    assert maxentdsl.compile(spec, data={"t": TABLE}).solve().reports["means"] == pytest.approx(jeffreys)
