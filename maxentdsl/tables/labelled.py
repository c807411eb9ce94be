"""What the cells of an SPSS or a Stata file mean.

The cells stay as they were stored, so that they can be written again: codes, declared missing values, and dates as
counts. Stata's .a to .z are NaNs whose lowest byte is the letter, so they move with their rows.
"""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from maxentdsl.arrays import Floats, Ints, Mask
from maxentdsl.tables.arrow_columns import TEXT, from_column, to_column
from maxentdsl.tables.codebook import SPSS, STATA, Code, Variable
from maxentdsl.tables.column import Arrow, Column, are_whole
from maxentdsl.tables.spelling import spell
from maxentdsl.tables.text_columns import tidy

KEY = b"variable"  # in an Arrow field's metadata
NAN = np.array(np.nan).view(np.int64)
DAY, MOMENT = pa.date32(), pa.timestamp("ms")
CLOCKS = {  # the formats that show it, its count at the start of 1970, and Arrow's units in one count
    (SPSS, DAY): (r"(?:[AEJS]?DATE|MOYR|QYR|WKYR)\d*$", 12_219_379_200, 1 / 86_400),
    (SPSS, MOMENT): ("DATETIME|YMDHMS", 12_219_379_200, 1000),
    (STATA, DAY): ("%-?t?d", 3653, 1),
    (STATA, MOMENT): ("%-?tc", 315_619_200_000, 1),
}


def tagged(letters: Ints) -> Floats:
    return np.asarray(NAN | letters, np.int64).view(np.float64)


def tags(values: Floats) -> Ints:
    """The character code of each value's letter, or 0."""
    return np.where(np.isnan(values), values.view(np.int64) & 0xFF, 0)


def described(name: str, cells: Arrow, variable: Variable | None) -> Arrow:
    """The field of a column that is to be written."""
    return pa.field(name, cells.type, metadata=variable and {KEY: json.dumps(asdict(variable))})


def variable_of(field: Arrow) -> Variable | None:
    return Variable(**json.loads(field.metadata[KEY])) if KEY in (field.metadata or ()) else None


def declared_missing(cells: Arrow, variable: Variable) -> Mask:
    found = np.zeros(len(cells), bool)
    for low, high in variable.missing:
        inside = pc.and_(pc.greater_equal(cells, low), pc.less_equal(cells, high))
        found |= inside.fill_null(False).to_numpy(zero_copy_only=False)
    return found


def values_of(cells: Arrow, variable: Variable) -> Arrow:
    """The cells in their own type, with nulls for all that is missing."""
    absent = pc.equal(cells, "") if cells.type in TEXT else pc.is_nan(cells)
    cells = pc.if_else(pc.or_(absent, declared_missing(cells, variable)), None, cells)
    if cells.type in TEXT:
        return cells
    values = cells.to_numpy(zero_copy_only=False)
    for (program, kind), (formats, origin, unit) in CLOCKS.items():
        if program == variable.program and re.match(formats, variable.format):
            counts = np.floor((values - origin) * unit + (1e-6 if kind == DAY else 0.5))
            if not (np.abs(counts) > (700_000 if kind == DAY else 6e13)).any():  # else they are no dates
                return pa.array(counts, from_pandas=True).cast(f"int{kind.bit_width}").cast(kind)
    if variable.storage == "float":
        return cells.cast(pa.float32())
    counted = re.fullmatch(r"[FN]\d+(\.0)?", variable.format) or variable.storage.startswith("int") or variable.labels
    return cells.cast(pa.int64()) if counted and are_whole(values) else cells


def valid_labels(values: Arrow, variable: Variable) -> dict[Code, str]:
    """The labels of the codes that are not missing."""
    textual = values.type in TEXT
    pairs = [(code, label) for code, label in variable.labels if isinstance(code, str) == textual and code != ""]
    if not pairs or pa.types.is_temporal(values.type):
        return {}
    codes, labels = map(pa.array, zip(*pairs, strict=True))
    each = zip(codes.to_pylist(), tidy(labels).to_pylist(), declared_missing(codes, variable), strict=True)
    return {code: label for code, label, missing in each if label and not missing}


def labelled_column(cells: Arrow, variable: Variable, what: str) -> Column:
    """A level for each label, whether or not a row has it, and for each value with none, in the order of the codes."""
    values = values_of(cells, variable)
    if not (labels := valid_labels(values, variable)):
        return to_column(values, what)
    values = values if values.type in TEXT else values.cast(pa.float64())
    codes = sorted({*labels, *pc.unique(values).drop_null().to_pylist()})
    texts = [labels.get(code) or _text(code) for code in codes]
    counts, warnings = Counter(texts), []
    if shared := [code for code, text in zip(codes, texts, strict=True) if code in labels and counts[text] > 1]:
        apart = {code: f"{labels[code]} ({_text(code)})" for code in shared}
        texts = [apart.get(code, text) for code, text in zip(codes, texts, strict=True)]
        warnings.append(
            f'{what}: "{labels[shared[0]]}" stands for several codes.'
            f' They stay apart, under names such as "{apart[shared[0]]}"'
        )
    numbers = [spell(code) if isinstance(code, str) else code for code in codes]
    own = {number: code for number, code in zip(numbers, codes, strict=True) if not math.isnan(number)}
    if clash := [code for code, label in labels.items() if own.get(spell(label), code) != code]:
        warnings.append(
            f'{what}: the code {_text(clash[0])} has the label "{labels[clash[0]]}", which is another code too.'
            " A number means the code, and a text means the label"
        )
    at = pc.index_in(values, pa.array(codes, values.type)).fill_null(-1).to_numpy()
    canonical = tuple(code if math.isnan(number) else number for code, number in zip(codes, numbers, strict=True))
    return Column(at, tuple(texts), np.array(numbers), tuple(warnings), canonical)


def _text(code: Code) -> str:
    return code if isinstance(code, str) else repr(code + 0.0).removesuffix(".0")


def plain_cells(cells: Arrow, variable: Variable) -> Arrow:
    """For a format with no labels: the labels, unless some numbers have none, as on a scale with labelled ends."""
    values = values_of(cells, variable)
    labels = valid_labels(values, variable)
    if labels and (values.type in TEXT or set(pc.unique(values).drop_null().to_pylist()) <= labels.keys()):
        return from_column(labelled_column(cells, variable, ""))
    return values


def plain(table: Arrow) -> Arrow:
    for position, field in enumerate(table.schema):
        if variable := variable_of(field):
            table = table.set_column(position, field.name, plain_cells(table[position], variable))
    return table


def stored(column: Column) -> tuple[Arrow, Variable | None]:
    """A new column's cells: its codes with their labels, if it has labelled numbers."""
    if not (column.codes and column.levels and column.numbers is not None) or np.isnan(column.numbers).any():
        return from_column(column), None
    pairs = zip(column.numbers.tolist(), column.levels, strict=True)
    labels = sorted((code, text) for code, text in pairs if not math.isclose(spell(text), code, rel_tol=1e-14))
    return pa.array(np.append(column.numbers, np.nan)[column.values]), Variable(labels=labels)
