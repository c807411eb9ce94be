"""Spec files as editors save them."""

import pytest

from maxentdsl.errors import SpecError
from maxentdsl.syntax import read_spec, spec_source
from maxentdsl.syntax.spec_limits import MAX_SPEC_SIZE

TEXTS = [
    "data t",
    'param a="é"',
    'param ab="é"',
    "data t = \u201ca.csv\u201d\n",
    "param größe = 1 # £, €, ½\n",
    "param a =\u00a01 \u2013 2\n",
    "# coding: cp1252\nparam ñ = [[-1,+1],[(2)*(3)^(4)]]\n",
    "param a = 1\n" * 500 + 'param b = "Zürich"\n' + "param a = 1\n" * 500,
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_encodings(tmp_path, text, encoding):
    path = tmp_path / "spec.med"
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_spec(path).text == text


def test_short_utf8_is_not_taken_for_cp1252(tmp_path):
    text = "# β\nreport β=E[x]\n"
    (tmp_path / "spec.med").write_bytes(text.encode())
    assert read_spec(tmp_path / "spec.med").text == text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PK\x03\x04\x00\x00", "not a text file"),
        (b"\x81\x8d", "not a text file"),
        (rb"{\rtf1\ansi data t}", "plain text"),
        (b"data t\r\n\x1b[0m", "line 2 has the control character"),
        (b"#" * (MAX_SPEC_SIZE + 1), "large"),
        (b"", "spec.med is empty"),
        (b"\xef\xbb\xbf\r\n", "spec.med is empty"),
    ],
    ids=["zip", "undecodable", "rich", "control", "large", "empty", "blank"],
)
def test_other_files_are_refused(tmp_path, content, cause):
    (tmp_path / "spec.med").write_bytes(content)
    with pytest.raises(SpecError, match=cause):
        read_spec(tmp_path / "spec.med")


@pytest.mark.parametrize("name", ["missing.med", "."])
def test_unreadable_paths_are_refused(tmp_path, name):
    with pytest.raises(SpecError, match="cannot read the spec"):
        read_spec(tmp_path / name)


def test_a_string_is_dedented():
    assert spec_source("spec", "\ufeff  a\r\n    b\r  c").text == "a\n  b\nc"
