"""A column whose name has a dot is reached with brackets, and the message says so."""

import pytest

import maxentdsl


@pytest.mark.parametrize("others", [(), ("sch",), ("sch", "a", "a.b")])
@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("E[s.sch.wide]", 's["sch.wide"]'),
        ("E[s.sch.wid]", 's["sch.wide"]'),
        ("E[s.a.b.c]", 's["a.b.c"]'),
        ("sum(t.sch.wide)", 't["sch.wide"]'),
        ("sum(r.sch.wide for r in t)", 'r["sch.wide"]'),
        ("t[1].sch.wide", '["sch.wide"]'),
    ],
)
def test_the_message_gives_the_brackets(others, expression, advice):
    table = {name: [0, 1] for name in ("sch.wide", "a.b.c", *others)}
    with pytest.raises(maxentdsl.SpecError) as caught:
        maxentdsl.compile(f"data t\nrandom s in t\nreport x = {expression}", data={"t": table}).solve()
    assert advice in str(caught.value)
