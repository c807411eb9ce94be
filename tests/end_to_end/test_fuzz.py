"""A short seeded run of the fuzzer."""

from collections import Counter

import pytest
from end_to_end.fuzzing import outcome, spec_of


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_no_spec_gives_a_traceback(first):
    statuses = Counter(outcome(spec_of(seed)) for seed in range(first, first + 100))
    assert statuses["optimal"] >= 5, "too few of these specs reach the solver to test it"
