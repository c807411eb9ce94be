"""Reading SPSS and Stata files."""

from __future__ import annotations

import io
import re
import warnings
from typing import Any

import numpy as np
import pyarrow as pa

from maxentdsl.errors import DataError
from maxentdsl.tables.codebook import SPSS, STATA, Code, Codebook, Variable, readstat
from maxentdsl.tables.column import Arrow
from maxentdsl.tables.labelled import tagged
from maxentdsl.tables.table import Table

STARTS = {SPSS: rb"\$FL[23]@", STATA: rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\x00"}


def program_of(content: bytes) -> str | None:
    return next((program for program, start in STARTS.items() if re.match(start, content)), None)


def read_statistical(content: bytes, name: str, program: str) -> Table:
    module = readstat(f"{name} cannot be read")
    read = module.read_sav if program == SPSS else module.read_dta
    failure, hint = f"{name} cannot be read: this {program} file is damaged or cut short", "Copy or save it again."
    if content.startswith(b"<") and b"</stata_dta>" not in content[-4096:]:  # its labels come last
        raise DataError(failure, hint=hint)
    warnings.filterwarnings("ignore", "column .* is duplicated, renamed to")  # the table has this warning itself
    try:
        frame, meta = read(io.BytesIO(content), user_missing=True, disable_datetime_conversion=True)
    except (module.ReadstatError, module.PyreadstatError, UnicodeError) as error:
        if isinstance(error, UnicodeError) or "encoding" in str(error) or "character set" in str(error):
            cause = f"{name} cannot be read: its text is not in the encoding that it declares"
            raise DataError(cause, hint=f"Save it from {program} as Unicode.") from None
        raise DataError(f"{failure} ({error})", hint=hint) from None
    variables = {column: _variable(meta, column, program) for column in frame.columns}
    cells = [_cells(frame[column], variable) for column, variable in variables.items()]
    codebook = Codebook(meta.file_label or "", meta.notes, variables)
    cautions = tuple(
        f"{name}: there is a second column `{first}`, which is read as `{column}`"
        for column in variables
        if (first := column.rpartition("_duplicated")[0]) in variables
    )
    if lost := [column for column, labels in meta.variable_to_label.items() if labels not in meta.value_labels]:
        whole = program == SPSS or content.startswith(b"<")  # before Stata 13, nothing marks a file's end
        cautions += () if whole else (f"{name} lacks the value labels of `{lost[0]}`, so it may have been cut short",)
    return Table(name, len(frame), tuple(variables), cells, f"{name}, row", warnings=cautions, codebook=codebook)


def _variable(meta: Any, name: str, program: str) -> Variable:
    def code(value: Any) -> Code:
        return value if isinstance(value, str) else float(value)

    return Variable(
        program,
        meta.column_names_to_labels[name] or "",
        meta.original_variable_types[name] or "",
        [(code(value), label) for value, label in meta.variable_value_labels.get(name, {}).items() if value == value],
        [(code(each["lo"]), code(each["hi"])) for each in meta.missing_ranges.get(name, ())],
        meta.readstat_variable_types[name],
        meta.variable_measure[name],
        meta.variable_display_width[name],
    )


def _cells(series: Any, variable: Variable) -> Arrow:
    if variable.storage == "string":
        return pa.array(series.to_numpy(object), pa.large_string(), from_pandas=True).fill_null("")
    if series.dtype.kind in "if":
        return pa.array(series.to_numpy(float))
    at, distinct = series.factorize()  # numbers, and the letters of .a to .z
    values = [tagged(np.array(ord(each))) if isinstance(each, str) else each for each in distinct]
    return pa.array(np.array([*values, np.nan], float)[at])
