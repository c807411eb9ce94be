"""Folders and patterns, as Spark, polars and notebooks leave them."""

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from maxentdsl.errors import DataError
from maxentdsl.tables import build, check_target, open_table, write_table
from maxentdsl.tables.reading.parts import readers


def put(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def cells(path):
    whole = build({}, open_table(path, "d")).to_pydict()
    parts = [build({}, read()).to_pydict() for read in readers(path, "d")]
    assert not parts or whole == {name: [cell for part in parts for cell in part[name]] for name in whole}
    return whole


@pytest.mark.parametrize("hidden", ["_temporary/0/a", ".ipynb_checkpoints/a", "sub/_delta_log/a", "_a", "sub/.a"])
def test_hidden_parts_are_left_out(tmp_path, hidden):
    for name in ("a", hidden):
        put(tmp_path / "_data" / f"{name}.parquet", x=[1])
    assert cells(tmp_path / "_data") == cells(tmp_path / "_data" / "**" / "*.parquet") == {"x": [1]}
    assert cells(tmp_path / "_d*" / "a.parquet") == {"x": [1]}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["01", "10"], ["01", "10"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["0", "7", "__HIVE_DEFAULT_PARTITION__"], [0, 7, None]),
        (["a%2Fb", "c"], ["a/b", "c"]),
    ],
)
def test_a_partition_key_keeps_its_spelling(tmp_path, keys, expected):
    for key in keys:
        put(tmp_path / f"zip={key}" / "a.parquet", x=[1])
    assert cells(tmp_path)["zip"] == expected


@pytest.mark.parametrize(
    "key", [pl.Series(["01", "10"]), pl.Series([1, 2**40]), pl.Series(["a", "b"], dtype=pl.Categorical), [0.5, 1.5]]
)
def test_a_folder_that_polars_partitioned(tmp_path, key):
    frame = pl.DataFrame({"zip": key, "x": [1, 2]})
    frame.write_parquet(tmp_path / "d", partition_by="zip")
    assert cells(tmp_path / "d") == frame.to_dict(as_series=False)


@pytest.mark.parametrize("second", [pa.dictionary(pa.int8(), pa.string()), pa.string(), pa.large_string()])
def test_parts_with_different_dictionaries(tmp_path, second):
    words = [[f"{letter}{k}" for k in range(100)] for letter in "ab"]
    put(tmp_path / "d" / "1.parquet", g=pa.array(words[0], pa.dictionary(pa.int8(), pa.string())))
    put(tmp_path / "d" / "2.parquet", g=pa.array(words[1], second))
    table = open_table(tmp_path / "d", "d")
    assert [table.column("g").levels[code] for code in table.column("g").values] == words[0] + words[1]
    write_table(tmp_path / "out.parquet", build({}, table, [199, 0]), table)
    assert cells(tmp_path / "out.parquet") == {"g": ["b99", "a0"]}


def test_brackets_in_names_are_themselves(tmp_path):
    folder = tmp_path / "survey [2024]"
    for x, name in enumerate(["w[1]", "w[1]b", "w1", "w2"]):
        put(folder / f"{name}.parquet", x=[x])
    for pattern, expected in {"w[1]": [0], "w[1]*": [0, 1], "w?": [2, 3], "w[0-9]": [2, 3], "w[12]": [2, 3]}.items():
        assert cells(folder / f"{pattern}.parquet") == {"x": expected}
    with pytest.raises(DataError, match="there is no file"):
        open_table(folder / "w[2].parquet", "d")
    with pytest.raises(DataError, match="it is an input"):
        check_target(folder / "w1.parquet", [folder / "*.parquet"])
