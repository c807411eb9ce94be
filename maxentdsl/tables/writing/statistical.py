"""Writing an Arrow table as an SPSS or a Stata file."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from maxentdsl.arrays import Floats
from maxentdsl.errors import DataError
from maxentdsl.tables.arrow_columns import TEXT, as_text, to_column
from maxentdsl.tables.codebook import PROGRAMS, SPSS, STATA, Code, Codebook, Variable, readstat
from maxentdsl.tables.column import Arrow, are_whole
from maxentdsl.tables.labelled import (
    CLOCKS,
    DAY,
    MOMENT,
    declared_missing,
    plain_cells,
    tagged,
    tags,
    values_of,
    variable_of,
)
from maxentdsl.tables.table import Table

LONG = 2_147_483_620  # Stata's largest integer
SPSS_TEXT = 32_767  # bytes
NAMES = {  # the pattern of a name, the names that are reserved, and the rule in words
    SPSS: (
        r"[^\W\d_][\w.$#@]*",
        "(?i)all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with",
        "a letter and then letters, digits, `_` or `.`, in 64 bytes at most",
    ),
    STATA: (
        r"[^\W\d]\w{,31}",
        r"_all|_b|byte|_coef|_cons|double|float|if|in|int|long|_n|_N|_pi|_pred|_rc|_skip|str\d+|strL|using|with",
        "up to 32 letters, digits or `_`, with no digit first",
    ),
}
DATES = {(SPSS, DAY): "SDATE10", (SPSS, MOMENT): "DATETIME20", (STATA, DAY): "%td", (STATA, MOMENT): "%tc"}


def write_statistical(file: Path, target: Path, table: Arrow, base: Table | None) -> None:
    """`table` has no vectors and no dictionaries."""
    failure, program = f"cannot write {target}", PROGRAMS[target.suffix.lower()]
    module, codebook = readstat(failure), (base and base.codebook) or Codebook()
    import pandas as pd

    series, variables = {}, {}
    names = _names(table.column_names, base.names if base else (), program, failure)
    for name, field, cells in zip(names, table.schema, table.columns, strict=True):
        what = f"{failure}: column `{field.name}`"
        cells, variable = _translated(cells, variable_of(field) or Variable(), program, what)
        series[name] = _series(cells, variable, what)
        variables[name] = replace(variable, title=variable.title or field.name * (name != field.name))
    if program == SPSS:
        write, options = module.write_sav, _spss_options(variables, codebook, target.suffix.lower() == ".zsav")
    else:
        write, options = module.write_dta, _stata_options(variables, series, codebook)
    formats = {name: each.format for name, each in variables.items() if each.format}
    try:
        write(pd.DataFrame(series, copy=False), str(file), variable_format=formats, **options)
    except (module.ReadstatError, module.PyreadstatError) as error:
        raise DataError(f"{failure}: {error}") from None


def _names(wanted: Sequence[str], given: Collection[str], program: str, failure: str) -> list[str]:
    """The user's own names are kept or refused. New ones, such as `p_Strongly agree`, are made to fit."""
    pattern, reserved, rule = NAMES[program]
    fold = str.lower if program == SPSS else str
    taken: dict[str, str] = {}
    for own in wanted:
        name = own
        if own not in given:
            name = own if re.fullmatch(pattern, own) else re.sub(r"\W+", "_", own).rstrip("_")
            while fold(name) in taken:
                name += "_fitted"
        if fold(name) in taken:
            cause = f"{program} takes `{taken[fold(name)]}` and `{own}` for one name"
        elif re.fullmatch(reserved, name):
            cause = f"{program} reserves the name `{own}`"
        elif not re.fullmatch(pattern, name) or (program == SPSS and len(name.encode()) > 64):
            cause = f"`{own}` is no name for {program}, which takes {rule}"
        else:
            taken[fold(name)] = name
            continue
        raise DataError(f"{failure}: {cause}", hint="Rename the column, or write CSV, xlsx or Parquet.")
    return list(taken.values())


def _translated(cells: Arrow, variable: Variable, program: str, what: str) -> tuple[Arrow, Variable]:
    """The column as floats or texts in this program's conventions."""
    if variable.program == program:
        return cells, variable
    bare = Variable(program, variable.title)
    if not (variable.program or variable.labels):
        return _from_plain(cells, bare, what)
    codes = [code for code, _ in variable.labels if not isinstance(code, str)]
    dated = pa.types.is_temporal(values_of(cells, variable).type)
    if cells.type in TEXT or dated or (program == STATA and not are_whole(np.array(codes), LONG)):
        return _from_plain(plain_cells(cells, variable), bare, what)  # Stata labels only integers
    values = cells.to_numpy(zero_copy_only=False)
    values, variable = (_with_letters if program == STATA else _with_range)(values, variable)
    return pa.array(values), replace(_numeric(values, bare), labels=variable.labels, missing=variable.missing)


def _from_plain(cells: Arrow, variable: Variable, what: str) -> tuple[Arrow, Variable]:
    if pa.types.is_date(cells.type) or pa.types.is_timestamp(cells.type):
        kind = DAY if pa.types.is_date(cells.type) else MOMENT
        cells = pc.local_timestamp(cells) if getattr(cells.type, "tz", None) else cells
        counts = cells.cast(kind, safe=False).cast(f"int{kind.bit_width}").to_numpy(zero_copy_only=False)
        _, origin, unit = CLOCKS[variable.program, kind]
        values = np.round(counts / unit, 3) + origin
        return pa.array(values), replace(variable, format=DATES[variable.program, kind])
    if cells.type in TEXT or (column := to_column(cells, what)).levels is not None:
        return as_text(cells, what).fill_null(""), variable
    return pa.array(column.values), _numeric(column.values, variable)


def _numeric(values: Floats, variable: Variable) -> Variable:
    """With a format that shows the values: SPSS's own has two decimals, which makes 0.00 of a probability."""
    whole, sizes = are_whole(values, LONG), np.abs(values[np.isfinite(values) & (values != 0)])
    if variable.program == STATA:
        return replace(variable, storage="int32" if whole else "double")
    decimals = 0 if whole else min(16, max(2, 4 - math.floor(math.log10(np.median(sizes) if sizes.size else 1))))
    return replace(variable, format=f"F{min(40, max(8, len(f'{sizes.max(initial=0):.0f}') + decimals + 2))}.{decimals}")


def _with_letters(values: Floats, variable: Variable) -> tuple[Floats, Variable]:
    """SPSS's missing codes as Stata's .a to .z, in order. A code with no label becomes the label."""
    labels = dict(variable.labels)
    codes = np.unique(np.concatenate([values, np.array(list(labels), float)]))
    codes = codes[declared_missing(pa.array(codes), variable)].tolist()
    result = np.where(declared_missing(pa.array(values), variable), np.nan, values)
    for code, letter in zip(codes, ascii_lowercase, strict=False):
        result[values == code] = tagged(np.array(ord(letter)))
        labels[letter] = labels.pop(code, f"{code:.15g}")
    return result, replace(variable, labels=list(labels.items()), missing=())


def _with_range(values: Floats, variable: Variable) -> tuple[Floats, Variable]:
    """Stata's .a to .z as a missing range for SPSS, above every value: 901 to 926, or 9001 to 9026, and so on."""
    letters = tags(values)
    labels: dict[Code, str] = {chr(each): f".{chr(each)}" for each in np.unique(letters[letters > 0])}
    labels |= variable.labels
    numbers = [code for code in labels if not isinstance(code, str)]
    if len(numbers) == len(labels):
        return values, variable
    largest = max([values[np.isfinite(values)].max(initial=99), *numbers])
    start = 9.0 * 10 ** (len(f"{largest:.0f}") - 1)
    start = (start if start >= max(largest, 900) else 10 * start) + 1 - ord("a")
    pairs = [(start + ord(code) if isinstance(code, str) else code, label) for code, label in labels.items()]
    missing = [(start + ord("a"), start + ord("z"))]
    return np.where(letters > 0, start + letters, values), replace(variable, labels=pairs, missing=missing)


def _series(cells: Arrow, variable: Variable, what: str) -> Any:
    """The column in a form from which pyreadstat infers the right type."""
    import pandas as pd

    if cells.type in TEXT:
        texts = cells.to_numpy(zero_copy_only=False).copy()
        if variable.program == SPSS and len(texts):
            if pc.max(pc.binary_length(cells)).as_py() > SPSS_TEXT:
                raise DataError(f"{what} has a text of over {SPSS_TEXT:,} bytes, which SPSS does not allow")
            if width := re.fullmatch(r"A(\d+)", variable.format):  # the longest text sets it, and SPSS pads them all
                texts[0] += " " * (int(width[1]) - len(texts[0].encode()))
        return pd.Series(texts, dtype="string")
    values = cells.to_numpy(zero_copy_only=False)
    if variable.program == SPSS:
        return pd.Series(values)
    if np.isinf(values).any():
        raise DataError(f"{what} has an infinite number, which Stata does not allow")
    whole = variable.storage.startswith("int")
    if not (letters := tags(values)).any():
        return pd.Series(values).astype("Int32" if whole else float)
    # As objects, a column that starts with letters would be taken for text; a categorical goes by its categories.
    numbers = np.unique(np.append(values[~np.isnan(values)], 0))
    at = np.where(letters > 0, len(numbers) + letters - ord("a"), np.searchsorted(numbers, values))
    categories = pd.Index([*numbers.astype(int if whole else float).tolist(), *ascii_lowercase], dtype=object)
    return pd.Series(pd.Categorical.from_codes(np.where(np.isnan(values) & (letters == 0), -1, at), categories))


def _clipped(text: str, size: int) -> str:
    """ReadStat would cut through a character."""
    return text.encode()[:size].decode(errors="ignore")


def _spss_options(variables: dict[str, Variable], codebook: Codebook, zipped: bool) -> dict[str, Any]:
    each = variables.items()
    return {
        "compress" if zipped else "row_compress": True,
        "file_label": _clipped(codebook.title, 64),
        "note": [_clipped(line, 80) for line in codebook.notes],
        "column_labels": {name: _clipped(it.title, 255) or None for name, it in each},
        "variable_value_labels": {name: {code: _clipped(text, 120) for code, text in it.labels} for name, it in each},
        "missing_ranges": {name: [{"lo": low, "hi": high} for low, high in it.missing] for name, it in each},
        "variable_measure": {name: it.measure for name, it in each},
        "variable_display_width": {name: it.width for name, it in each},
    }


def _stata_options(variables: dict[str, Variable], series: dict[str, Any], codebook: Codebook) -> dict[str, Any]:
    labels = {
        name: {code if isinstance(code, str) else int(code): text for code, text in variable.labels}
        for name, variable in variables.items()
    }
    lettered = [name for name in labels if series[name].dtype == "category" or str in map(type, labels[name])]
    return {
        "version": 14,  # the first with Unicode
        "file_label": _clipped(codebook.title[:80], 255),
        "column_labels": {name: variable.title[:80] or None for name, variable in variables.items()},
        "variable_value_labels": labels,
        "missing_user_values": {name: list(ascii_lowercase) for name in lettered},
    }
