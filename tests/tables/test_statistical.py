"""SPSS and Stata files, against what pyreadstat and pandas write and read."""

import datetime as dt
import sys

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from pandas.io.stata import StataMissingValue

from maxentdsl.cli import main
from maxentdsl.errors import DataError
from maxentdsl.tables import Column, build, open_table, pack, unpack, write_table

DAYS = [dt.date(2024, 2, 29), None, dt.date(1950, 1, 1), dt.date(1970, 1, 1)]
MOMENTS = [dt.datetime(2024, 2, 29, 13, 5, 7), None, dt.datetime(1950, 1, 1, 0, 0, 1), dt.datetime(2001, 1, 1)]
ESSAYS = ["é€" * 900, "", "x" * 300, "日本語"]
SHARED = {"day": DAYS, "moment": pd.to_datetime(MOMENTS), "essay": ESSAYS, "größe": [1.5, np.nan, 1e-9, 3]}
LABELS = {"sex": {1: "Männlich", 2: "Weiblich"}, "trust": {0: "None", 10: "Complete"}}
DESCRIPTIONS = ("column_names_to_labels", "variable_value_labels", "missing_ranges", "original_variable_types")
DESCRIPTIONS += ("variable_measure", "variable_display_width", "file_label", "notes")


@pytest.fixture
def sav(tmp_path):
    cells = {"sex": [1.0, 2, 9, 2], "trust": [0.0, 4, -1, 98], "town": ["A", "NR", "", "B"]}
    pyreadstat.write_sav(
        pd.DataFrame(cells | SHARED),
        path := tmp_path / "in.sav",
        file_label="Enquête",
        note="Wave 1",
        column_labels={"sex": "Geschlecht ♀♂"},
        variable_value_labels=LABELS | {"sex": LABELS["sex"] | {9: "Refused"}, "town": {"A": "Ayr", "NR": "None"}},
        missing_ranges={"sex": [9], "trust": [{"lo": -np.inf, "hi": -1}, 98], "town": ["NR"]},
        variable_format={"sex": "F1.0", "größe": "F9.4", "day": "ADATE10"},
        variable_measure={"sex": "nominal"},
        variable_display_width={"sex": 12},
    )
    return path


@pytest.fixture
def dta(tmp_path):
    cells = {"sex": [1, 2, "r", 2], "trust": [0.0, 4.0, "a", "z"], "town": ["Ayr", "", "", "B"]}
    pyreadstat.write_dta(
        pd.DataFrame(cells | SHARED),
        path := tmp_path / "in.dta",
        file_label="Enquête",
        column_labels={"sex": "Geschlecht ♀♂"},
        variable_value_labels=LABELS | {"sex": LABELS["sex"] | {"r": "Refused"}},
        missing_user_values={"sex": ["r"], "trust": ["a", "z"]},
        variable_format={"größe": "%9.4f"},
    )
    return path


@pytest.fixture(params=["sav", "dta"])
def source(request):
    return request.getfixturevalue(request.param)


def read(path, **options):
    return (pyreadstat.read_dta if path.suffix == ".dta" else pyreadstat.read_sav)(path, **options)


def copied(source, target, new=None, rows=None):
    table = open_table(source, "s")
    write_table(target, build(new or {}, table, rows), table)
    return target


def cells_of(table, name):
    column = table.column(name)
    if column.levels is None:
        return [None if np.isnan(each) else each for each in column.values]
    return [None if code < 0 else column.levels[code] for code in column.values]


@pytest.mark.parametrize("suffix", [None, ".sav", ".zsav", ".dta", ".csv", ".xlsx", ".parquet"])
def test_every_format_gives_the_same_values(source, tmp_path, suffix):
    table = open_table(copied(source, tmp_path / f"out{suffix}") if suffix else source, "s")
    assert cells_of(table, "sex") == ["Männlich", "Weiblich", None, "Weiblich"]
    assert cells_of(table, "trust") == (["None", "4", None, None] if table.codebook else [0, 4, None, None])
    assert cells_of(table, "town") == ["Ayr", None, None, "B"]
    assert cells_of(table, "day") == ["2024-02-29", None, "1950-01-01", "1970-01-01"]
    assert cells_of(table, "moment") == ["2024-02-29 13:05:07", None, "1950-01-01 00:00:01", "2001-01-01"]
    assert cells_of(table, "essay") == [each or None for each in ESSAYS]
    assert cells_of(table, "größe") == [1.5, None, 1e-9, 3]


@pytest.mark.parametrize("saved", [False, True])
def test_a_copy_loses_nothing(source, tmp_path, saved):
    table = unpack(*pack(open_table(source, "s"))) if saved else source
    target = copied(table, tmp_path / f"out{source.suffix}", rows=np.array([3, 2, 1, 0]))
    (before, said), (after, says) = (read(each, user_missing=True) for each in (source, target))
    pd.testing.assert_frame_equal(after, before[::-1].reset_index(drop=True))
    assert {key: getattr(says, key) for key in DESCRIPTIONS} == {key: getattr(said, key) for key in DESCRIPTIONS}


def test_missing_codes_pass_between_the_programs(sav, dta, tmp_path):
    frame, meta = read(copied(sav, tmp_path / "out.dta"), user_missing=True)
    assert (frame.sex.tolist(), frame.trust.tolist()) == ([1, 2, "a", 2], [0, 4, "a", "b"])
    assert (meta.variable_value_labels["sex"]["a"], meta.variable_value_labels["trust"]["b"]) == ("Refused", "98")
    assert pd.read_stata(tmp_path / "out.dta").essay.tolist() == ESSAYS
    frame, meta = read(copied(dta, tmp_path / "out.sav"), user_missing=True)
    assert (frame.trust.tolist(), meta.missing_ranges["trust"]) == ([0, 4, 901, 926], [{"lo": 901, "hi": 926}])
    assert (meta.variable_value_labels["sex"][918], meta.column_labels[0]) == ("Refused", "Geschlecht ♀♂")


def test_a_column_that_starts_with_many_letters_stays_numeric(tmp_path):
    frame = pd.DataFrame({"x": [1.5] + [9.0] * 200, "none": 9.0})
    pyreadstat.write_sav(frame, path := tmp_path / "in.sav", missing_ranges={"x": [9], "none": [9]})
    target = copied(path, tmp_path / "out.dta", rows=np.arange(201)[::-1].copy())
    written = pd.read_stata(target, convert_missing=True, convert_categoricals=False)
    assert isinstance(written.x[0], StataMissingValue)
    assert (str(written.x[0]), written.x[200], str(written["none"][200])) == (".a", 1.5, ".a")


@pytest.mark.parametrize("version", [114, 117, 118, 119])
def test_files_from_pandas(tmp_path, version):
    frame = pd.DataFrame({"kind": pd.Categorical(["é", None, "b"]), "x": np.float32([0.1, 2, np.nan])})
    frame["day"] = pd.to_datetime(DAYS[:3])
    frame.to_stata(path := tmp_path / "in.dta", version=version, write_index=False, convert_dates={"day": "td"})
    assert copied(path, tmp_path / "out.csv").read_text() == "kind,x,day\né,0.1,2024-02-29\n,2,\nb,,1950-01-01\n"
    pd.testing.assert_frame_equal(
        pd.read_stata(copied(path, tmp_path / "out.dta")), pd.read_stata(path), check_dtype=False
    )


@pytest.mark.parametrize("suffix", [".sav", ".dta"])
def test_plain_tables_are_written_with_their_types(tmp_path, suffix):
    (csv := tmp_path / "in.csv").write_text("zip;x;n\n007;1,5;3\n010;;4000000000\n")
    frame, _ = read(copied(csv, tmp_path / f"a{suffix}"))
    pd.testing.assert_frame_equal(frame, pd.DataFrame({"zip": ["007", "010"], "x": [1.5, np.nan], "n": [3, 4e9]}))
    given = pd.DataFrame(SHARED | {"yes": [True, False] * 2, "kind": pd.Categorical(["a", "b", None, "a"])})
    given["id"] = 2**60 + np.arange(4)
    frame, _ = read(copied(given, tmp_path / f"b{suffix}"))
    assert (frame.day[0], frame.moment[2], frame.id[1]) == (DAYS[0], MOMENTS[2], str(2**60 + 1))
    assert (frame.yes.tolist(), frame.kind.tolist()) == ([1, 0, 1, 0], ["a", "b", "", "a"])
    assert read(copied(given, tmp_path / f"c{suffix}", rows=np.zeros(0, int)))[0].shape == (0, 7)


def test_new_columns_get_names_and_formats_that_fit(tmp_path):
    new = {name: Column(np.array([1e-4, 3e-4])) for name in ("weight", "p_Don't know")}
    frame, meta = read(copied({"WEIGHT": [1, 2]}, tmp_path / "out.sav", new))
    assert list(frame) == ["WEIGHT", "weight_fitted", "p_Don_t_know"]
    assert (meta.column_labels[2], meta.original_variable_types["weight_fitted"]) == ("p_Don't know", "F11.8")


@pytest.mark.parametrize(
    ("columns", "suffix", "message"),
    [
        ({"sch.wide": [1]}, ".dta", "`sch.wide` is no name for Stata"),
        ({"x" * 33: [1]}, ".dta", "up to 32 letters"),
        ({"in": [1]}, ".dta", "Stata reserves the name `in`"),
        ({"x": [np.inf]}, ".dta", "column `x` has an infinite number"),
        ({"age group": [1]}, ".sav", "`age group` is no name for SPSS"),
        ({"To": [1]}, ".sav", "SPSS reserves the name `To`"),
        ({"a": [1], "A": [1]}, ".sav", "SPSS takes `a` and `A` for one name"),
        ({"x": ["é" * 20_000]}, ".sav", "column `x` has a text of over 32,767 bytes"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, columns, suffix, message):
    with pytest.raises(DataError, match=message):
        copied(columns, tmp_path / f"out{suffix}")
    assert not list(tmp_path.iterdir())


def test_a_file_is_known_by_its_content_and_must_be_whole(source, tmp_path):
    content, path = source.read_bytes(), tmp_path / "misnamed.csv"
    path.write_bytes(content)
    assert cells_of(open_table(path, "s"), "größe")[0] == 1.5
    for size in [*range(20, len(content), len(content) // 40), len(content) - 1]:
        path.write_bytes(content[:size])
        with pytest.raises(DataError, match="damaged or cut short"):
            open_table(path, "s")
    with pytest.raises(DataError, match="a pattern cannot join"):
        open_table(tmp_path / f"*{source.suffix}", "s")


def test_an_old_stata_file_cut_in_its_labels_gets_a_warning(tmp_path):
    pd.DataFrame({"kind": pd.Categorical(["a", "b"])}).to_stata(path := tmp_path / "in.dta", version=114)
    assert not open_table(path, "s").warnings
    path.write_bytes(path.read_bytes()[:-3])
    assert "lacks the value labels of `kind`" in open_table(path, "s").warnings[0]


def test_without_pyreadstat(sav, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    (csv := tmp_path / "s.csv").write_text("x\n1\n2\n")
    (spec := tmp_path / "a.med").write_text("data s\nrandom u in s\n")
    for arguments in (["--data", f"s={sav}"], ["--data", f"s={csv}", "--out", str(tmp_path / "out.dta")]):
        assert main(["solve", str(spec), *arguments]) != 0
        assert "pip install 'maxentdsl[readstat]'" in capsys.readouterr().err
