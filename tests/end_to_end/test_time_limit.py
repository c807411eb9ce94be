import math
from types import SimpleNamespace

import pytest

import maxentdsl
from maxentdsl.numerics.quadrature import adaptive as quadrature


def test_the_time_limit_covers_the_integral_of_a_report(monkeypatch):
    monkeypatch.setattr(quadrature, "time", SimpleNamespace(monotonic=lambda: 1e300))
    program = maxentdsl.compile("prior a ~ Normal(0, 1)\nreport r = E[exp(a)]")
    with pytest.raises(maxentdsl.Inaccurate, match="the time limit was reached in the integral of a report"):
        program.solve(time_limit=600)
    assert program.solve().reports["r"] == pytest.approx(math.exp(0.5))
