"""Warnings and explanations for a partitioned table."""

import json

import pandas as pd
import pytest
from distributed import Client

import maxentdsl
from maxentdsl.cli import main
from maxentdsl.cluster.connect import local_cluster

HEAD = "data sample\nrandom unit in sample\n"
LOOSE = 'constraint c: P[unit.region == g] == 1 / 3 for g in ["north", "south", "wests"] soft quadratic(0.1)'


@pytest.fixture(scope="module")
def client():
    with local_cluster(processes=False) as cluster, Client(cluster, set_as_default=False) as found:
        yield found


@pytest.fixture
def parts(tmp_path):
    (folder := tmp_path / "parts").mkdir()
    for number, regions in enumerate([["north", "west", "north"], [], ["south", "east", "west"]]):
        pd.DataFrame({"region": regions}, dtype="string").to_parquet(folder / f"p{number}.parquet")
    return folder


def test_loose_targets_warn_of_levels_that_only_they_or_only_the_rows_have(client, parts):
    assert maxentdsl.compile(HEAD + LOOSE, data={"sample": parts}, cluster=client).solve().warnings == [
        'c[wests]: no row has this level (did you mean "west"?)',
        f'c: there is no target for "east", "west" in column `region` of {parts} (3 of 6 rows)',
    ]


@pytest.mark.parametrize("constraint", ["", LOOSE])
def test_explain_leaves_the_rows_in_their_parts(constraint, client, parts, tmp_path, capsys):
    (spec := tmp_path / "spec.med").write_text(HEAD + constraint)
    assert main(["explain", str(spec), "--json", f"--data=sample={parts}", "--cluster", client.scheduler.address]) == 0
    reply = json.loads(capsys.readouterr().out)
    assert reply["sizes"] is None
    assert "stay in their parts" in reply["derivation"]["program"][-1]
