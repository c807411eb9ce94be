"""Each spec in `bad/` is refused with exactly the message in its closing `#|` lines."""

from pathlib import Path

import pytest

import maxentdsl

FOLDER = Path(__file__).parent / "bad"


@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.glob("*.med")))
def test_message(name, monkeypatch):
    monkeypatch.chdir(FOLDER)
    expected = [line[3:] for line in Path(name).read_text("utf-8").splitlines() if line.startswith("#|")]
    with pytest.raises(maxentdsl.MaxentError) as caught:
        maxentdsl.load(name).solve()
    assert f"{caught.value.status}: {caught.value}".splitlines() == expected
