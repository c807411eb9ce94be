"""Written tables and saved ones, read back by other tools."""

import gc
import io
import json
import os
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from python_calamine import CalamineWorkbook

from maxentdsl.errors import DataError
from maxentdsl.tables import Column, atomic_write, build, check_target, open_table, pack, unpack, write_table

NEW = {"weight": Column(np.array([1.234, np.nan])), "n": Column(np.array([3.0, 1e15]))}


@pytest.fixture
def base(tmp_path):
    (tmp_path / "in.csv").write_text('id;weight;note\n007;1,50;=1+1\n\n12;52%;"a;""b"""\n')
    return open_table(tmp_path / "in.csv", "in.csv")


def test_csv_keeps_the_cells_and_conventions_of_its_base(base, tmp_path):
    write_table(tmp_path / "out.csv", build(NEW, base), base)
    assert (tmp_path / "out.csv").read_text() == (
        'id;weight;note;weight_fitted;n\n007;1,50;=1+1;1,2340;3\n12;52%;"a;""b""";;1000000000000000\n'
    )


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet"])
def test_every_format_reads_back(base, tmp_path, suffix):
    write_table(tmp_path / f"out{suffix}", build(NEW, base, np.array([1, 0])), base)
    table = open_table(tmp_path / f"out{suffix}", "out")
    assert table.column("id").levels == ("12", "007")
    assert table.column("note").levels == ('a;"b"', "=1+1")
    assert table.column("weight").values.tolist() == [0.52, 1.5]
    np.testing.assert_equal(table.column("weight_fitted").values, [1.234, np.nan])


def test_typed_formats_have_numbers_as_numbers_and_text_as_text(base, tmp_path):
    for name in ("out.xlsx", "out.parquet"):
        write_table(tmp_path / name, build(NEW, base), base)
    first = ["007", 1.5, "=1+1", 1.234, 3]
    sheet = CalamineWorkbook.from_path(tmp_path / "out.xlsx").get_sheet_by_index(0, load_merged_cells=False)
    assert sheet.to_python()[1] == first
    assert list(pq.read_table(tmp_path / "out.parquet").to_pylist()[0].values()) == first
    with zipfile.ZipFile(tmp_path / "out.xlsx") as book:
        assert b"<f>" not in book.read("xl/worksheets/sheet1.xml")


def test_csv_without_a_base(tmp_path):
    write_table(tmp_path / "a.csv", build({"x": Column(np.array([2, 0.1 + 0.2])), "v": Column(np.eye(2))}))
    assert (tmp_path / "a.csv").read_text() == "x,v[1],v[2]\n2,1,0\n0.30000000000000004,0,1\n"


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_a_data_frame_is_handed_on(tmp_path, suffix):
    frame = pd.DataFrame(
        {"day": pd.to_datetime(["2024-02-01", None]).as_unit("ns"), "band": pd.cut([1, 7], [0, 5, 10])}
    )
    base = open_table(frame, "d")
    write_table(tmp_path / f"out{suffix}", build(NEW, base), base)
    table = open_table(tmp_path / f"out{suffix}", "out")
    assert (table.column("day").levels, table.column("band").levels) == (("2024-02-01",), ("(0, 5]", "(5, 10]"))


def test_keep_chooses_the_original_columns(base):
    assert build(NEW, base, keep=["note", "id"]).column_names == ["note", "id", "weight", "n"]


def test_bad_targets_are_refused(base, tmp_path):
    (tmp_path / "soft.csv").symlink_to(base.path)
    (tmp_path / "hard.csv").hardlink_to(base.path)
    (tmp_path / "folder.csv").mkdir()
    cases = dict.fromkeys(["in.csv", "soft.csv", "hard.csv"], "it is an input")
    for name, message in (cases | {"a.doc": "must end in", "no/a.csv": "no folder", "folder.csv": "a folder"}).items():
        with pytest.raises(DataError, match=message):
            write_table(tmp_path / name, build(NEW), base)
    for parts in (tmp_path, tmp_path / "*.parquet"):
        with pytest.raises(DataError, match="it is an input"):
            check_target(tmp_path / "out.parquet", [parts])


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "page.html").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "page.html") as temporary:
        temporary.write_text("new")
        raise KeyboardInterrupt
    assert (os.listdir(tmp_path), (tmp_path / "page.html").read_text()) == (["page.html"], "old")


def test_a_new_file_has_normal_permissions(base, tmp_path):
    write_table(tmp_path / "out.csv", build(NEW))
    assert (tmp_path / "out.csv").stat().st_mode == base.path.stat().st_mode


def reloaded(table):
    header, arrays = pack(table)
    np.savez(stream := io.BytesIO(), **arrays)
    return unpack(json.loads(json.dumps(header)), np.load(io.BytesIO(stream.getvalue()), allow_pickle=False))


def test_a_saved_table_needs_no_file(base):
    frame = open_table({"x": np.array([0.5, 1]), "n": [1, 2], "m": np.eye(2), "t": ["a", None]}, "d")
    for table in (base, frame):
        saved = reloaded(table)
        assert (saved.place(1), saved.dialect, build({}, saved)) == (table.place(1), table.dialect, build({}, table))
        for name in table.names:
            np.testing.assert_equal(vars(saved.column(name)), vars(table.column(name)))


def test_a_saved_table_keeps_its_faults(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n#REF!,1\n")
    saved = reloaded(open_table(tmp_path / "a.csv", "a.csv"))
    assert saved.column("b").values.tolist() == [1]
    with pytest.raises(DataError, match="line 2: `#REF!`"):
        saved.column("a")


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_string_views_are_handed_on(tmp_path, suffix):
    views = pa.array(["a", None, "b"], pa.string_view())
    base = open_table(pa.table({"v": views, "d": views.dictionary_encode()}), "d")
    write_table(tmp_path / f"out{suffix}", build(NEW, base, np.array([2, 0])), base)
    table = open_table(tmp_path / f"out{suffix}", "out")
    assert [[table.column(n).levels[code] for code in table.column(n).values] for n in "vd"] == [["b", "a"]] * 2


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # xlsxwriter leaves its scratch file to the collector
@pytest.mark.parametrize("room", [100, 4000])
@pytest.mark.parametrize(("suffix", "rows"), [(".csv", 900), (".parquet", 900), (".xlsx", 900), (".xlsx", 1)])
def test_a_full_disk_leaves_the_old_file(tmp_path, suffix, rows, room):
    resource = pytest.importorskip("resource")
    (target := tmp_path / f"out{suffix}").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    table = build({"x": Column(np.random.default_rng(0).random(rows))})
    with pytest.raises(DataError, match=r"cannot write .*too large"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
            write_table(target, table)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    gc.collect()
    assert (os.listdir(tmp_path), target.read_text()) == ([target.name], "old")
