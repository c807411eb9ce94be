"""Typing a column of text cells. All work but the first cast and the last gather is on distinct values."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from maxentdsl.arrays import Floats, Ints, Mask
from maxentdsl.errors import DataError
from maxentdsl.tables.column import EXACT, Arrow, Column
from maxentdsl.tables.spelling import AMBIGUOUS, MARKS, OTHER_MARK, TRUTHS, Dialect, number_pattern, rewrites, spell

PIECE = 100_000  # the fewest texts that are worth a thread
SPACES = " \t\n\u00a0\u2007\u2009\u202f\u3000"
INVISIBLE = "\u200b\u200e\u200f\u2060\ufeff"
BLANKS = SPACES + INVISIBLE
NO_NUMBER = "^(?:NA|NaN|nan|NAN|null|NULL)$"  # missing, in an otherwise numeric column
FULL_WIDTH_NUMBER = "^[\uff05\uff0b-\uff0e\uff10-\uff19 0-9.,-]+$"
CODE = "^[-+]?0[0-9]+$"
PLACEHOLDER = "(?i)^(?:n/?a|n\\.a\\.|none|missing|[-.?*\u2013\u2014]+)$"
TWIN_RULE = "The column keeps its spellings, so they are two levels; arithmetic takes the number"
ERROR_CELL = r"^(?:#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!|ERROR!|NV|WERT!|#{3,})|Err:5[0-9]{2})$"


def matches(texts: Arrow, pattern: str, among: Arrow | None = None) -> Mask:
    """Which texts match. On a whole column, a cheap condition `among` that all matches meet saves most of the time."""
    if among is None:
        return np.asarray(pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False), dtype=bool)
    found: Mask = among.to_numpy(zero_copy_only=False).copy()
    found[found] = matches(texts.filter(among), pattern)
    return found


def blank(texts: Arrow) -> Mask:
    return matches(texts, f"^[{BLANKS}]*$", pc.or_(pc.less(texts, "!"), pc.greater(texts, "~")))


def tidy(texts: Arrow) -> Arrow:
    """Texts as they look: without outer spaces, invisible characters, or the `="007"` that protects a code."""
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        texts = _composed(pc.replace_substring_regex(texts, f"[{INVISIBLE}]", ""))
        texts = pc.if_else(pc.match_substring_regex(texts, FULL_WIDTH_NUMBER), pc.utf8_normalize(texts, "NFKC"), texts)
    texts = pc.utf8_trim(texts, SPACES)
    if matches(texts, f"[{SPACES[1:]}=]|  ").any():
        texts = pc.replace_substring_regex(texts, f"[{SPACES}]+", " ")
        texts = pc.replace_substring_regex(texts, '^="(.*)"$', r"\1")
    return texts


def _composed(texts: Arrow) -> Arrow:
    """In Unicode's form NFC, which Arrow's `utf8_normalize` does not reach in versions 18 to 25."""
    doubtful = pc.unique(texts.filter(pc.match_substring_regex(texts, r"[^\x00-\x{2ff}]")))  # the rest never change
    composed = pa.array([unicodedata.normalize("NFC", text) for text in doubtful.to_pylist()], texts.type)
    return pc.coalesce(composed.take(pc.index_in(texts, doubtful)), texts)


def encode(texts: Arrow) -> tuple[Ints, Arrow]:
    """Codes (-1 for null) and the texts that they stand for."""
    coded = _dictionary_encode(texts)
    if isinstance(coded, pa.ChunkedArray):
        coded = coded.combine_chunks()
    codes = coded.indices.cast(pa.int32()).fill_null(-1) if coded.indices.null_count else coded.indices
    levels = coded.dictionary.cast(pa.large_string())
    return codes.to_numpy().astype(np.int32, copy=False), levels.fill_null("") if levels.null_count else levels


def _dictionary_encode(texts: Arrow) -> Arrow:
    """Long columns are split among the cores, unless their texts seldom repeat: merging the dictionaries costs more."""
    count = min(pa.cpu_count(), len(texts) // PIECE)
    if count < 2 or pa.types.is_dictionary(texts.type) or len(pc.unique(texts[:2000])) > 1000:
        return pc.dictionary_encode(texts)
    length = -(-len(texts) // count)
    with ThreadPoolExecutor(count) as pool:
        pieces = list(pool.map(pc.dictionary_encode, [texts[k * length : (k + 1) * length] for k in range(count)]))
    return pa.chunked_array([chunk for piece in pieces for chunk in getattr(piece, "chunks", [piece])])


def numbers_in(texts: Arrow, mark: str) -> Floats:
    """The number that each text spells with this decimal mark, else NaN."""
    spelt = pc.match_substring_regex(texts, number_pattern(mark))
    plain = texts.filter(spelt)
    for pattern, replacement in rewrites(mark):
        plain = pc.replace_substring_regex(plain, pattern, replacement)
    numbers = np.full(len(texts), np.nan)
    numbers[spelt.to_numpy(zero_copy_only=False)] = plain.cast(pa.float64()).to_numpy()
    return numbers


def absent(levels: Arrow, numbers: Floats) -> Mask:
    """The levels that stand for a missing value."""
    empty, no_number = matches(levels, "^$"), matches(levels, NO_NUMBER)
    return empty | no_number if (empty | no_number | ~np.isnan(numbers)).all() else empty


def text_column(codes: Ints, levels: Arrow, numbers: Floats, missing: Mask) -> Column:
    """A column without its missing levels, and with equal levels merged."""
    merged, distinct = encode(levels.filter(pa.array(~missing)))
    spelt = np.empty(len(distinct))
    spelt[merged] = numbers[~missing]
    for word, number in TRUTHS.items():
        spelt[matches(distinct, f"(?i)^{word}$")] = number
    if len(distinct) < len(levels):
        recode = np.full(len(levels) + 1, -1, dtype=np.int32)
        recode[:-1][~missing] = merged
        codes = recode[codes]
    return Column(codes, tuple(distinct.to_pylist()), spelt)


def with_spellings(cells: Arrow, values: Floats) -> Column:
    """A file's column of numbers, as the texts that spell them."""
    codes, levels = encode(cells)
    numbers = np.full(len(levels), np.nan)
    numbers[codes] = values
    return text_column(codes, tidy(levels), numbers, np.isnan(numbers))


def shown_mark(columns: Iterable[Arrow]) -> str | None:
    """The decimal mark of the numeric columns that can be read in only one way, if they agree."""
    shown = set()
    for texts in map(tidy, columns):
        missing = matches(texts, f"^$|{NO_NUMBER}")
        fitting = [mark for mark in MARKS if (missing | matches(texts, number_pattern(mark))).all()]
        if len(fitting) == 1:
            shown.add(fitting[0])
    return shown.pop() if len(shown) == 1 else None


@dataclass(frozen=True)
class _Coded:
    """A file's column as codes into tidied texts, in order of first appearance."""

    name: str
    codes: Ints
    levels: Arrow
    place: Callable[[int], str]

    def first(self, chosen: Mask) -> tuple[str, str]:
        """The place and the text of the first cell that has one of the chosen levels."""
        row = int(chosen[self.codes].argmax())
        return self.place(row), self.levels[int(self.codes[row])].as_py()

    def cite(self, chosen: Mask) -> str:
        place, text = self.first(chosen)
        return f"{place}: `{text}` in column `{self.name}`"


def read_column(cells: Arrow, name: str, dialect: Dialect, place: Callable[[int], str]) -> Column:
    """A column of a file: numbers if every cell is a number or missing and none is a code, else text.

    Codes have leading zeros, or too many digits for a float, or spell one number in two ways.
    """
    if (values := _plain_numbers(cells, dialect)) is not None:
        return Column(values, warnings=_unlabelled_total(values, name, place))
    codes, levels = encode(cells)
    coded = _Coded(name, codes, levels := tidy(levels), place)
    if (faulty := matches(levels, ERROR_CELL)).any():
        raise DataError(f"{coded.cite(faulty)} is a spreadsheet's error", hint="Correct the cell, or empty it.")
    numbers, warnings = _spelt_numbers(coded, dialect)
    missing = absent(levels, numbers)
    words = np.isnan(numbers) & ~missing
    twins = () if words.any() else _number_twins(coded, numbers)
    if words.any() or twins or _has_codes(levels, numbers):
        warnings += (*twins, *_mixed_units(coded, missing)) if twins else ()
        column = text_column(codes, levels, numbers, missing)
        return replace(column, warnings=warnings + _stray_words(coded, words, missing) + _case_twins(coded, words))
    if missing.all() and (spelt_out := matches(levels, NO_NUMBER)).any():
        warnings += (f"{coded.cite(spelt_out)} is read as missing, since the column holds nothing else",)
    values = numbers[codes]
    return Column(values, warnings=warnings + _mixed_units(coded, missing) + _unlabelled_total(values, name, place))


def _plain_numbers(cells: Arrow, dialect: Dialect) -> Floats | None:
    """The column's values, if all are plain decimals that can be read in only one way."""
    try:
        cells.slice(0, 100).cast(pa.float64())  # a failing cast is slow, so try a few cells first
        values: Floats = cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    has_point = dialect.mark == "." or (dialect.mark is None and dialect.delimiter == ",")
    if not has_point and pc.any(pc.match_substring(cells, ".")).as_py():
        return None
    if not np.isfinite(values).all() or _has_codes(cells, values):
        return None
    distinct = 1 + np.count_nonzero(np.diff(np.sort(values)))
    return values if distinct >= len(values) or distinct == pc.count_distinct(cells).as_py() else None


def _has_codes(texts: Arrow, numbers: Floats) -> bool:
    """Whether a number would lose a leading zero or, being a long integer, a digit."""
    if not (numbers == np.floor(numbers)).any():
        return False
    if (np.abs(numbers) >= EXACT).any() and matches(texts, "^[-+]?[0-9]+$")[~np.isnan(numbers)].all():
        return True
    return bool(matches(texts, CODE, pc.less(texts, "1")).any())


def _spelt_numbers(coded: _Coded, dialect: Dialect) -> tuple[Floats, tuple[str, ...]]:
    """Each level's number, under the decimal mark that the column shows, or else the file, or else its delimiter."""
    levels, usual = coded.levels, {",": ".", " ": ".", ";": ","}.get(dialect.delimiter)
    fits = {mark: matches(levels, number_pattern(mark)) for mark in MARKS}
    only = {mark: fits[mark] & ~fits[OTHER_MARK[mark]] for mark in MARKS}
    shown = [mark for mark in MARKS if only[mark].any()]
    numeric = (fits["."] | fits[","] | matches(levels, f"^$|{NO_NUMBER}")).all()
    if len(shown) == 2 and numeric:
        rare, common = sorted(MARKS, key=lambda mark: only[mark][coded.codes].sum())
        place, text = coded.first(only[common])
        cause = f"{coded.cite(only[rare])} has another decimal mark than `{text}` ({place})"
        raise DataError(cause, hint="Write all of the column's numbers in one way.")
    if len(shown) == 1:
        odd = shown == [","] and dialect.delimiter == "," and numeric
        return numbers_in(levels, shown[0]), ((f"{coded.cite(only[','])} is read with a decimal comma",) if odd else ())

    mark, ambiguous = dialect.mark or usual or ".", fits["."] & fits[","] & matches(levels, AMBIGUOUS)
    if not ambiguous.any():
        return numbers_in(levels, mark), ()
    text = coded.first(ambiguous)[1]
    grouped, other = OTHER_MARK[mark] in text, spell(text, OTHER_MARK[mark])
    doubt = f"{coded.cite(ambiguous)} could be {spell(text, mark):g} or {other:g}"
    remedy = "Write the column without thousands separators, or with one more decimal place."
    if dialect.mark is None and grouped and dialect.delimiter != ",":
        raise DataError(doubt, hint=remedy)
    settled = (mark == usual and not grouped and mark == ".") or (dialect.mark and usual in (mark, None))
    return numbers_in(levels, mark), () if settled else (f"{doubt}, and is read as {spell(text, mark):g}. {remedy}",)


def _stray_words(coded: _Coded, words: Mask, missing: Mask) -> tuple[str, ...]:
    """Warns of a column that is numeric but for a placeholder or a slip."""
    numeric = ~words & ~missing
    strays = words & ~matches(coded.levels, NO_NUMBER)
    rare = strays[coded.codes].sum() <= 2 and numeric[coded.codes].sum() >= 10
    if strays.any() and numeric.any() and (rare or matches(coded.levels, PLACEHOLDER)[strays].all()):
        return (f"{coded.cite(strays)} is not a number, so the column is text; a missing value is an empty cell or NA",)
    return ()


def _number_twins(coded: _Coded, numbers: Floats) -> tuple[str, ...]:
    """Warns of the first two spellings of one number."""
    exact = encode(coded.levels)[0]
    _, first, which = np.unique(numbers, return_index=True, return_inverse=True)
    leader = exact[first][which]
    twins = ~np.isnan(numbers) & (exact != leader)
    if not twins.any():
        return ()
    other = coded.first(exact == leader[twins.argmax()])[1]
    return (f"{coded.cite(twins)} is the same number as `{other}`. {TWIN_RULE}",)


def _case_twins(coded: _Coded, words: Mask) -> tuple[str, ...]:
    """Warns of the first pair of levels that differ only in case, at the rarer one."""
    exact, folded = encode(coded.levels)[0], encode(pc.utf8_lower(coded.levels))[0]
    leader = exact[np.unique(folded, return_index=True)[1]][folded]
    twins = words & (exact != leader)
    if not twins.any():
        return ()
    pair = (exact == exact[twins.argmax()], exact == leader[twins.argmax()])
    rare, common = sorted(pair, key=lambda chosen: chosen[coded.codes].sum())
    return (f"{coded.cite(rare)} differs from `{coded.first(common)[1]}` only in case; they count as two levels",)


def _mixed_units(coded: _Coded, missing: Mask) -> tuple[str, ...]:
    """Warns of bare numbers among percentages, and of a second currency."""
    units = [unit for sign in "%$€£¥₹" if (unit := matches(coded.levels, f"[{sign}]")).any()]
    if len(units) > 1:
        return (f"{coded.cite(units[1])} has another unit than `{coded.first(units[0])[1]}`; nothing is converted",)
    percent = matches(coded.levels, "%")
    if percent.any() and (bare := ~percent & ~missing & matches(coded.levels, "[1-9]")).any():
        return (f"{coded.cite(bare)} has no % sign, unlike `{coded.first(percent)[1]}`, and is not divided by 100",)
    return ()


def _unlabelled_total(values: Floats, name: str, place: Callable[[int], str]) -> tuple[str, ...]:
    above = values[:-1]
    if (above > 0).sum() < 5 or (above < 0).any() or not np.isclose(np.nansum(above), values[-1], rtol=1e-6, atol=0):
        return ()
    return (f"{place(len(above))}: the last value of column `{name}` is the sum of the others; is it a total row?",)
