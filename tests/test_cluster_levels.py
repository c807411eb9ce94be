"""Loose targets on a partitioned table warn of the levels that only they, or only the rows, have."""

import pandas as pd
from distributed import Client

import maxentdsl
from maxentdsl.cluster.connect import local_cluster

SPEC = """
    data sample
    random unit in sample
    constraint c: P[unit.region == g] == 1 / 3 for g in ["north", "south", "wests"] soft quadratic(0.1)
"""


def test_a_level_counts_if_any_part_has_it(tmp_path):
    for number, regions in enumerate([["north", "west", "north"], [], ["south", "east", "west"]]):
        pd.DataFrame({"region": regions}, dtype="string").to_parquet(tmp_path / f"p{number}.parquet")
    with local_cluster(processes=False) as cluster, Client(cluster, set_as_default=False) as client:
        warnings = maxentdsl.compile(SPEC, data={"sample": tmp_path}, cluster=client).solve().warnings
    assert warnings == [
        'c[wests]: no row has this level (did you mean "west"?)',
        f'c: there is no target for "east", "west" in column `region` of {tmp_path} (3 of 6 rows)',
    ]
