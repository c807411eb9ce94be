"""Files as people save them give the clean file's values, or a message."""

import datetime
import gzip
import re
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import maxentdsl
from maxentdsl.errors import DataError
from maxentdsl.tables import build, open_table, spell

CLEAN = "region,people,share\nÎle,4421,0.52\nNord,755,0.305\nSüd,1018,0.175\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
VALUES = {"region": ["Île", "Nord", "Süd"], "people": [4421, 755, 1018], "share": [0.52, 0.305, 0.175]}


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return open_table(tmp_path / "t.csv", "t.csv")

    return read


def values(table):
    columns = {name: table.column(name) for name in table.names}
    return {
        name: [None if v != v else v for v in c.values]
        if c.levels is None
        else [[*c.levels, None][i] for i in c.values]
        for name, c in columns.items()
    }


def warnings(table):
    return "\n".join([*table.warnings, *(text for name in table.names for text in table.column(name).warnings)])


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8", "utf-8-sig")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n", "\n\n", "\n  \n", "\n,,\n", ",,\n")),
        *(CLEAN.replace(",", delimiter) for delimiter in ("\t", ";", "|", " , ", ",\u00a0")),
        CLEAN.rstrip(),
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        SEMICOLONS.replace("4421", "4.421").replace("1018", "1.018"),
        SEMICOLONS.replace("4421", "4\u202f421"),
        CLEAN.replace("4421", '"4,421"'),
        CLEAN.replace("4421", "4'421"),
        CLEAN.replace("4421", '"$4,421.00"'),
        CLEAN.replace("4421", "\uff14\uff14\uff12\uff11"),
        CLEAN.replace("0.52", "52%").replace("0.305", "30.5 %").replace("0.175", "17.5%"),
        CLEAN.replace("755", ' "755"'),
        CLEAN.replace("ü", "u\u0308"),
        CLEAN.replace("0.305", "0.305,,"),
        CLEAN.replace("share", "share,"),
        re.sub("(?m)^(?=.)", ",", CLEAN),
    ],
)
def test_variations_give_the_clean_values_silently(read, content):
    table = read(content)
    assert (values(table), warnings(table)) == (VALUES, "")


@pytest.mark.parametrize("title", ["Census\n\n", "Census,,\n,,\n", "# a, b, c, d\n# e\n", "Census, 2024\nDraft\n"])
def test_a_title_is_skipped_and_counted(read, title):
    table = read(title + CLEAN)
    assert values(table) == VALUES
    assert table.place(1) == "t.csv, line 5"
    assert "the header is on line 3" in warnings(table)


@pytest.mark.parametrize(
    ("encoding", "name"), [("utf-16", "UTF-16"), ("utf-16-le", "UTF-16"), ("cp1252", "Windows-1252")]
)
def test_another_encoding_is_named(read, encoding, name):
    table = read(CLEAN.encode(encoding))
    assert values(table) == VALUES
    assert warnings(table).startswith(f"t.csv is read as {name}")


def test_a_stray_byte_is_found(read):
    content = "town,n\nZürich,1\n".encode() + b"x,1\n" * 60_000 + b"St John\x92s,2\n"
    assert "which gives `ZÃ¼rich`, since line 60003 has the byte 0x92" in warnings(read(content))
    with pytest.raises(DataError, match="line 60003 has the byte 0x92"):
        read(b"\xef\xbb\xbf" + content)


@pytest.mark.parametrize(
    "comments",
    [
        "# a, b, c\n",
        "#a,b,c\n",
        '# 5" pipe\n#,"open\n',
        "# a;b\n" * 150,
        "#x\n\n#y\n\n",
        '"# a, b",,\n',
        "# n = 3,2,1\n",
    ],
)
def test_comments_above_the_header_are_skipped(read, comments):
    table = read(comments + CLEAN)
    assert values(table) == VALUES
    assert table.place(0) == f"t.csv, line {comments.count(chr(10)) + 2}"


QUESTIONS = [
    "Where do you live?,How many are you?,Share",
    "Home,Size,Share\n" + ",".join(['"{""ImportId"":""Q""}"'] * 3),
]


@pytest.mark.parametrize("questions", QUESTIONS)
def test_question_texts_are_skipped(read, questions):
    table = read(CLEAN.replace("share\n", f"share\n{questions}\n"))
    assert values(table) == VALUES
    assert table.place(0) == f"t.csv, line {3 + questions.count(chr(10))}"
    assert "the question texts under the header are skipped" in warnings(table)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("word", ["ÉÈ", "é", "Île-de-France", "5€ \u2013"])
def test_short_files_keep_their_letters(read, word, encoding):
    assert values(read(f"a;b\r\n{word};974\r\n{word};53\r\n".encode(encoding)))["a"] == [word, word]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id,x\n007,1\n12,NA\n", {"id": ["007", "12"], "x": [1, None]}),
        ("country,x\nNA,\nZA,NaN\n,2\n", {"country": ["NA", "ZA", None], "x": [None, None, 2]}),
        ('id,x\n9007199254740993,\u22121\n="012",1e20\n', {"id": ["9007199254740993", "012"], "x": [-1, 1e20]}),
        ("id\n9007199254740993\n2\n", {"id": ["9007199254740993", "2"]}),
        ('"","x"\n"a",1\n"b",2\n', {"column1": ["a", "b"], "x": [1, 2]}),
        ('"x"\t"y"\n"a"\t1\t3\n"b"\t2\t4\n', {"column1": ["a", "b"], "x": [1, 2], "y": [3, 4]}),
        ('"x" "y z"\n"a" 1.125 "p q"\n"b" 2 ""\n', {"column1": ["a", "b"], "x": [1.125, 2], "y z": ["p q", None]}),
        ("x\n1,5\nNA\n2,25\n\n\n", {"x": [1.5, None, 2.25]}),
        ("x\n1\n\n2\n", {"x": [1, None, 2]}),
        ("Title\nx,y\n1,2\n", {"x": [1], "y": [2]}),
        ("a,b,,\nx,y,,note\nz,w,,\n", {"a": ["x", "z"], "b": ["y", "w"], "column3": ["note", None]}),
        ("place,2020,2021\nx,1,2\n", {"place": ["x"], "2020": [1], "2021": [2]}),
        ("#,x\n1,2\n", {"#": [1], "x": [2]}),
        ("# note\n# of rooms,x\n1,a\n", {"# of rooms": [1], "x": ["a"]}),
        ("#id,x\n#1,a\n#2,b\n", {"#id": ["#1", "#2"], "x": ["a", "b"]}),
        ("# note\nx\n1\n", {"x": [1]}),
        ("# note\nx\na\n", {"x": ["a"]}),
        ("a,b\nWhy?,1\nok,2\n", {"a": ["Why?", "ok"], "b": [1, 2]}),
        ("a,b\n\u1112\u1161\u11ab,1\n\ud55c,2\n", {"a": ["\ud55c", "\ud55c"], "b": [1, 2]}),
        ("x,y\n", {"x": [], "y": []}),
    ],
)
def test_values(read, content, expected):
    assert values(read(content)) == expected


def test_levels_spell_numbers_in_the_conventions_of_the_file(read):
    column = read("a;b\n1,5;1\nTRUE;1\n007;1\nx;1\n").column("a")
    np.testing.assert_equal(column.numbers[column.values], [1.5, 1, 7, np.nan])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("755,", ""), "t.csv, line 3 has 2 cells, but the header has 3"),
        (CLEAN.replace("0.305", "0,305"), "line 3 has 4 cells"),
        ("a,b\n1,33,8\n2,34,5\n", "line 2 has 3 cells"),
        ('a,b\n"x\ny",1\n\n2\n', "line 5 has 1 cell"),
        ('a,b\n1,"x\n2,y\n', "line 2: a quote is opened and never closed"),
        (CLEAN.replace("Nord", "Nord\0"), "line 3 has a NUL"),
        (b"<stata_dta><header>\x00", "this Stata file is damaged"),
        (b"$FL2@(#) IBM SPSS\x00", "this SPSS file is damaged"),
        (gzip.compress(CLEAN.encode(), mtime=0), "it is compressed"),
        ('[{"a": 1, "b": 2}]', "it is JSON"),
        ("<table>\n<tr><td>a</td></tr>\n</table>\n", "it is a web page"),
        (CLEAN + "Total,6194,1\n", "line 5 is a total row"),
        (CLEAN + "All regions total,6194,1\n", "line 5 is a total row"),
        (CLEAN + "Total,,\n", "line 5 is a total row"),
        ("a,b\nw,1\nx,2\ny,3\nz,4\n,10\n", "line 6 is a total row"),
        (CLEAN + "Source: census\n", "If `Source: census` is a note"),
        (CLEAN + ",,\nRounded,,\n", "line 6: `Rounded` looks like a note"),
        (CLEAN + CLEAN, "line 5 repeats the header"),
        ("a,b\nkg,m\n" + "1,2\n" * 5, "line 2 looks like a second header"),
        ("place,people,\n,2020,2021\nx,1,2\ny,3,4\n", "line 2 looks like the second row of a header of two rows"),
        (",a,a\n,x,y\np,1,2\nq,3,4\n", "line 2 looks like the second row"),
        ("a,b,a\n1,2,3\n", "columns 1 and 3 are both called `a`"),
        ("a;b\nx;755\ny;4.421\n", "line 3: `4.421` in column `b` could be 4421 or 4.421"),
        ("a\tb\nx\t1,234\n", "line 2: `1,234` in column `b` could be 1234 or 1.234"),
        ("a;b\nx;1,5\ny;2.5\nz;3,5\n", "line 3: `2.5` in column `b` has another decimal mark"),
        (CLEAN.replace("755", "#DIV/0!"), "line 3: `#DIV/0!` in column `people` is a spreadsheet's error"),
        ("", "t.csv is empty"),
        (" \n\n", "t.csv is empty"),
        (b"a,b\n1,\0\0\n", "is not text"),
        (b"PK\x03\x04 cut short", "cannot be read as a workbook"),
    ],
)
def test_refusals(read, content, message):
    with pytest.raises(DataError, match=re.escape(message)):
        values(read(content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\nyes,1\nYes,2\nYes,3\n", "line 2: `yes` in column `a` differs from `Yes` only in case"),
        ('a,b\nx,"1,234"\n', "could be 1234 or 1.234, and is read as 1234"),
        ("a;b\nx;1,234\n", "could be 1.234 or 1234, and is read as 1.234"),
        ("a,b\nx,52%\ny,48\n", "line 3: `48` in column `b` has no % sign"),
        ("a,b\nx,$1\ny,€2\n", "another unit"),
        ("a,b\nx,1\ny,n/a\n", "line 3: `n/a` in column `b` is not a number"),
        ("a,b\nShell,1\nTotal,7\nBP,2\n", "line 3: `Total` looks like a total row"),
        ("a\n1\n2\n3\n4\n5\n15\n", "line 7: the last value of column `a` is the sum"),
        ("a\n1\n\n2\n", "line 3 is blank"),
        ('a,b\n1,"x\n2,y"\n', "line 2: a quoted cell runs over lines"),
        ("q1,q2\nYour sex,Your vote\n" + "f,yes\nm,no\n" * 3, "line 2 looks like a second header"),
        ("a,b\nkg,m\n1,2\n3,4\n", "line 2 looks like a second header"),
        (",Men,,Women,\nage,a,b,c,d\n1,2,3,4,5\n", "If line 1 is part of a header of two rows"),
        ("1,2\n3,4\n", "is the header missing?"),
    ],
)
def test_warnings(read, content, message):
    assert message in warnings(read(content))


def test_a_fault_in_an_unused_column_does_not_matter(read):
    assert read("a,a,b,c\n1,2,#REF!,4\n").column("c").values.tolist() == [4]


def test_places_count_blank_lines_and_breaks_inside_cells(read):
    table = read('a,b\n"x\ny",1\n \nz,2,\n\nw,3\n')
    assert [table.place(row) for row in range(3)] == ["t.csv, line 2", "t.csv, line 5", "t.csv, line 7"]
    assert build({}, table).to_pydict() == {"a": ["x\ny", "z", "w"], "b": ["1", "2", "3"]}


def test_decimals_are_correctly_rounded(read):
    digits = np.random.default_rng(0).integers(10**17, 10**18, 500).tolist()
    table = read("a;b;c\n" + "".join(f"0.{d};0,{d};0,{d}%\n" for d in digits))
    exact = [Fraction(d, 10**18) for d in digits]
    assert values(table) == {
        "a": [float(x) for x in exact],
        "b": [float(x) for x in exact],
        "c": [float(x / 100) for x in exact],
    }


def test_spell():
    assert [spell(text) for text in ("007", " -1.5e3", "52.3%", "TRUE", "1,234.5")] == [7, -1500, 0.523, 1, 1234.5]
    assert np.isnan([spell(text) for text in ("", "NA", "1,5", "1_000", "1-2", "0x10", ".")]).all()


def test_workbook(tmp_path):
    path = tmp_path / "b.xlsx"
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("Cover").write(0, 0, "About these data")
        sheet = book.add_worksheet("Data")
        sheet.write(1, 1, "Title")
        for row, cells in enumerate([["id", "x", "ok", "day", "bad"], ["007", 1.234, True], ["8", 2, False]], 3):
            sheet.write_row(row, 1, cells)
        sheet.write_datetime(4, 4, datetime.date(2024, 2, 1), book.add_format({"num_format": "dd/mm/yy"}))
        sheet.write_formula(5, 5, "=1/0", None, "#DIV/0!")
    table = open_table(path, "b.xlsx")
    assert [table.column(name).levels for name in ("id", "ok", "day")] == [
        ("007", "8"),
        ("TRUE", "FALSE"),
        ("2024-02-01",),
    ]
    assert table.column("x").values.tolist() == [1.234, 2]
    assert "several sheets, and `Data` is read" in table.warnings[0]
    with pytest.raises(DataError, match="xlsx, row 6: `#DIV/0!`"):
        table.column("bad")
    assert open_table(f"{path}#Cover", "b").names == ("About these data",)
    with pytest.raises(DataError, match="The sheets are Cover, Data"):
        open_table(f"{path}#Dta", "b")


def test_a_sheets_decimal_commas_settle_its_other_text_cells(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "b.xlsx") as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([["share", "people", "stored"], ["0,52", "4.421", 4.421], ["0,48", "755", 755]]):
            sheet.write_row(row, 0, cells)
    table = open_table(tmp_path / "b.xlsx", "b.xlsx")
    assert values(table) == {"share": [0.52, 0.48], "people": [4421, 755], "stored": [4.421, 755]}
    assert "row 2: the text `4.421` in column `people` could have a thousands separator, and is" in warnings(table)


def test_a_header_alone_is_named_as_the_cause(read, tmp_path):
    assert warnings(read("level,share\n\n")) == "t.csv has a header but no rows"
    with pytest.raises(DataError, match=r"t\.csv has no rows"):
        maxentdsl.compile("data t\nrandom r in t", data={"t": tmp_path / "t.csv"})


def test_a_sheet_warns_of_ambiguous_text_but_not_of_numbers(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "b.xlsx") as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([["number", "text"], [755, "755"], [4.421, "4.421"]]):
            sheet.write_row(row, 0, cells)
    (warning,) = open_table(tmp_path / "b.xlsx", "b.xlsx").warnings
    assert warning.startswith("b.xlsx, row 3: the text `4.421` in column `text`")


def test_parquet_parts_are_read_in_order(tmp_path):
    for part, x in ((10, 0.5), (2, 1)):
        (tmp_path / f"g={part}").mkdir()
        pq.write_table(pa.table({"x": [x]}), tmp_path / f"g={part}" / "part.parquet")
    assert values(open_table(tmp_path, "d")) == {"x": [1, 0.5], "g": [2, 10]}
    assert values(open_table(tmp_path / "*" / "*.parquet", "d")) == {"x": [1, 0.5]}
    pq.write_table(pa.table({"y": [1]}), tmp_path / "other.parquet")
    with pytest.raises(DataError, match="only one of"):
        open_table(tmp_path, "d")


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "sample.csv").touch()
    with pytest.raises(DataError, match=r"Did you mean `sample\.csv`"):
        open_table(tmp_path / "sampel.csv", "sampel.csv")


def test_mangled_files_give_a_table_or_a_data_error(read):
    random, pieces = np.random.default_rng(0), [*',;"\n\t #', "", "", "\n\n", "Total", "NA", "1.234", "\u00a0"]
    outcomes = set()
    for _ in range(150):
        text = list(CLEAN[: random.integers(1, len(CLEAN) + 1)])
        for position in random.integers(len(text), size=random.integers(1, 8)):
            text[position] = random.choice(pieces)
        try:
            table = read("".join(text))
            outcomes.add(all(len(column) == table.size for column in values(table).values()))
        except DataError as error:
            outcomes.add(str(error)[:5])
    assert outcomes == {True, "t.csv"}


def test_points_that_may_group_thousands_between_commas_get_a_warning(read):
    assert "line 2: `4.421` in column `n` could have a thousands" in warnings(read("a,n\nx,4.421\ny,755\n"))
    assert not warnings(read("a,n\nx,4.421\ny,7\n"))
    assert not warnings(read("a,n,p\nx,4.421,0.5\ny,755,0.5\n"))


@pytest.fixture
def sheet(tmp_path):
    def sheet(rows, edit):
        with xlsxwriter.Workbook(tmp_path / "b.xlsx") as book:
            page = book.add_worksheet()
            for i, row in enumerate(rows):
                page.write_row(i, 0, row)
            edit(page)
        return open_table(tmp_path / "b.xlsx", "b.xlsx")

    return sheet


def test_a_merged_label_belongs_to_each_of_its_rows(sheet):
    rows = [["variable", "level", "share"], [None, "f", 0.52], [None, "m", 0.48], [None, "old", 1]]
    table = sheet(rows, lambda page: page.merge_range("A2:A3", "sex"))
    assert values(table)["variable"] == ["sex", "sex", None]
    assert not warnings(table)


def test_a_merged_number_is_not_counted_twice(sheet):
    table = sheet([["level", "share"], ["a", 0.6], ["b"], ["c"]], lambda page: page.merge_range("B3:B4", 0.4))
    assert values(table)["share"] == [0.6, 0.4, None]
    assert "the cells B3:B4 are merged" in warnings(table)


def test_hidden_rows_are_read_with_a_warning(sheet):
    rows = [["level", "n"], [], ["a", 1], ["b", 2], ["c", 4]]
    table = sheet(rows, lambda page: [page.set_row(row, options={"hidden": True}) for row in (1, 3, 4)])
    assert values(table)["n"] == [1, 2, 4]
    assert warnings(table) == "b.xlsx, row 4 is hidden or filtered out, but is read as data (in all, 2 of 3 rows)"


@pytest.mark.parametrize(("stored", "reading"), [(0, "0"), ("", "missing"), (0.25, None)])
def test_a_formula_that_was_never_computed_gets_a_warning(sheet, stored, reading):
    table = sheet(
        [["level", "share"], ["a", 0.75], ["b"]], lambda page: page.write_formula("B3", "=1-B2", None, stored)
    )
    expected = f"the formula in B3 seems never to have been computed, and is read as {reading}."
    assert expected in warnings(table) if reading else not warnings(table)


@pytest.mark.parametrize("first", [1, 2])
def test_working_beside_a_short_table_does_not_move_its_header(sheet, first):
    rows = [["level", "share"], ["a", 0.5], ["b", 0.3], ["c", 0.2]]
    table = sheet(rows, lambda page: [page.write_row(first + i, 3, ["check", "sum", "ok", 1]) for i in (0, 1)])
    assert (values(table)["level"], values(table)["share"]) == (["a", "b", "c"], [0.5, 0.3, 0.2])
    assert "title" not in warnings(table)


def test_a_title_stays_above_a_header_of_years(read):
    table = read("Census,,,,\nregion,2019,,2020,2021\nNord,1,,2,3\nSüd,4,,5,6\n")
    assert table.names == ("region", "2019", "2020", "2021")


PEOPLE = "name,sex,age\nAl,m,20\nBo,f,31\nCy,m,60\n"


@pytest.mark.parametrize("foot", ["Mean,,37\n", "Average:,,37\nSD,,20.7\n", "Total,,111\nMean,,37\n"])
def test_a_row_of_averages_is_refused(read, foot):
    with pytest.raises(DataError, match=r"line [56] is a row of averages"):
        read(PEOPLE + foot)


def test_average_may_be_a_level(read):
    assert not warnings(read(PEOPLE + "Average,,50\n"))
    assert "line 5 looks like a row of averages, but is read" in warnings(read(PEOPLE + "Average,m,37\n"))


def test_a_first_respondent_who_gave_no_numbers_is_not_a_second_header(read):
    table = read("sex,age,income\nf,Refused,Refused\nm,20,5\nf,31,7\nm,60,9\nf,44,2\n")
    assert values(table)["sex"] == ["f", "m", "f", "m", "f"]
    assert "header" not in warnings(table)


def test_control_characters_are_no_sign_of_another_encoding(tmp_path):
    (tmp_path / "t.csv").write_bytes(b"g,x\n" + b"\x1b[32mgreen\x1b[0m,1\n" * 400)
    assert open_table(tmp_path / "t.csv", "t").warnings == ()
