"""Tables in and out: the only code that touches data files and data frames.

Importing this package does not import pyarrow; the modules that need it are loaded on first use.
"""

from maxentdsl.tables.column import Column
from maxentdsl.tables.reading.sources import open_table
from maxentdsl.tables.spelling import spell
from maxentdsl.tables.table import Table
from maxentdsl.tables.writing.packing import pack, unpack
from maxentdsl.tables.writing.results import as_rows, build, like, side_by_side, write_table
from maxentdsl.tables.writing.targets import atomic_write, check_target

__all__ = [
    "Column",
    "Table",
    "as_rows",
    "atomic_write",
    "build",
    "check_target",
    "like",
    "open_table",
    "pack",
    "side_by_side",
    "spell",
    "unpack",
    "write_table",
]
