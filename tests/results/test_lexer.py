from pathlib import Path

import pytest
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.token import Comment, Keyword, Name, Number, String

from maxentdsl.syntax.diagnose import CLAUSE_WORDS, FORMS

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.med"))


def words(text, kind):
    return [word for own, word in get_lexer_for_filename("a.med").get_tokens(text) if own is kind]


def test_no_text_is_lost():
    for text in [*(path.read_text("utf-8") for path in EXAMPLES), 'report a = ([ "open\n)))\x00 §\n']:
        assert "".join(word for _, word in get_lexer_by_name("med").get_tokens(text)) == text


@pytest.mark.parametrize("word", FORMS)
def test_a_statements_word_is_a_keyword_only_at_its_start(word):
    assert words(f"{word} {word} = [\n{word}] +\n  {word}\n{word} a", Keyword) == [word] * 2


@pytest.mark.parametrize("word", [*sorted(set(CLAUSE_WORDS) - {"for"}), "total", "over"])
def test_a_clauses_word_is_a_keyword_only_after_a_value(word):
    assert words(f"reward {word} + r.{word} {word} 2 for {word} in x", Keyword) == ["reward", word, "for", "in"]


def test_the_other_tokens():
    text = "random x in 1..6 # it's\nreport y = E[x.b == '#'] + 1.5e3 * evidence()"
    found = [words(text, kind) for kind in (Number, Comment.Single, String, Name.Builtin)]
    assert found == [["1", "6", "1.5e3"], ["# it's"], ["'#'"], ["E", "evidence"]]
