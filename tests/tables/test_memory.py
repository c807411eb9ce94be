"""Tables in memory are taken as given."""

import datetime
import decimal
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from maxentdsl.errors import DataError
from maxentdsl.tables import Column, build, like, open_table

GIVEN = {
    "x": [1, None, 3],
    "ok": [True, False, True],
    "text": [" a", None, "NA"],
    "day": [datetime.date(2024, 2, 1), None, datetime.date(2024, 2, 1)],
    "time": [datetime.datetime(2024, 2, 1), datetime.datetime(2024, 2, 1, 9, 30), None],
    "id": [2**53 + 1, 1, 2],
}


def texts(column):
    return [[*column.levels, None][code] for code in column.values]


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_every_kind_of_table_gives_the_same_columns(kind):
    table = open_table(kind(GIVEN), "d")
    assert (table.size, table.names, table.place(2)) == (3, tuple(GIVEN), "table `d`, row 3")
    np.testing.assert_equal(table.column("x").values, [1, np.nan, 3])
    assert table.column("ok").values.tolist() == [1, 0, 1]
    assert texts(table.column("text")) == [" a", None, "NA"]
    assert texts(table.column("day")) == ["2024-02-01", None, "2024-02-01"]
    assert texts(table.column("time")) == ["2024-02-01", "2024-02-01 09:30:00", None]
    assert texts(table.column("id")) == ["9007199254740993", "1", "2"]
    assert build({}, table).to_pydict() == GIVEN


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (np.array(["b", "", "a"]), ["b", None, "a"]),
        (["a", np.nan, 1], ["a", None, "1"]),
        ([10**30, 1], [str(10**30), "1"]),
        (np.array(["a", "b"], dtype=np.dtypes.StringDType()), ["a", "b"]),
        (np.array(["2024-02-01", "NaT"], dtype="datetime64[D]"), ["2024-02-01", None]),
        (pd.Series(["b", None], dtype=pd.CategoricalDtype(["a", "b"])), ["b", None]),
        (pd.cut(pd.Series([1, 7]), [0, 5, 10]), ["(0, 5]", "(5, 10]"]),
        (pl.Series(["b", None], dtype=pl.Categorical), ["b", None]),
        (pa.chunked_array([pa.array([word]).dictionary_encode() for word in "ab"]), ["a", "b"]),
        (pa.array(["a", None], pa.string_view()), ["a", None]),
    ],
)
def test_text_columns(cells, expected):
    column = open_table({"a": cells}, "d").column("a")
    assert texts(column) == expected
    assert column.values.dtype == np.int32


@pytest.mark.parametrize(
    "cells",
    [
        np.ma.array([0.1, 5], mask=[False, True]),
        pd.Series([0.1, None], dtype="Float64"),
        pd.Series([0.1, None], dtype="category"),
        [decimal.Decimal("0.1"), None],
    ],
)
def test_numeric_columns(cells):
    np.testing.assert_equal(open_table({"a": cells}, "d").column("a").values, [0.1, np.nan])


def test_floats_are_not_copied():
    vector, matrix = np.arange(3.0), np.ones((3, 2))
    table = open_table({"v": vector, "m": matrix}, "d")
    assert table.column("v").values is vector
    assert table.column("m").values is matrix
    assert open_table(build({}, table), "d").column("m").values.tolist() == matrix.tolist()


def test_numbers_need_no_pyarrow():
    code = (
        "import sys; from maxentdsl.tables import *; t = unpack(*pack(open_table({'a': [1, 2]}, 'd')));"
        "like({}, {'a': t.column('a')}); spell('1'); sys.exit('pyarrow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"a": [1, 2], "b": [1]}, "column `b` has 1 rows, but `a` has 2"),
        ({"a": 1}, "must hold one value"),
        ({"a": [[1], [1, 2]]}, "rows of different lengths"),
        ({"a": [datetime.timedelta(1)]}, "holds durations"),
        ({"aa": [1]}, "Did you mean `aa`"),
        (np.ones(3), "not a table"),
    ],
)
def test_refusals(source, message):
    with pytest.raises(DataError, match=message):
        open_table(source, "d").column("a")


def test_like_returns_the_kind_that_was_given():
    columns = {"p": Column(np.array([0.5, np.nan])), "c": Column(np.array([-1, 0], dtype=np.int32), ("a",))}
    expected = {"p": [0.5, None], "c": [None, "a"]}
    assert like({}, columns)["c"].tolist() == expected["c"]
    assert like(pd.DataFrame(index=[7, 3]), columns).loc[3, "c"] == "a"
    assert like(pl.DataFrame(), columns).to_dict(as_series=False) == expected
    assert like("new.csv", columns).to_pydict() == expected
