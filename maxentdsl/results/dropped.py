"""Which rows of a reweighted table lose all their weight, and which levels they have in common.

Shares that add up to 1 leave nothing for a level that has no target, such as a slip or "Don't know". The solver sees
only a target on the boundary; the user needs the cell.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from maxentdsl.arrays import Ints, Mask
from maxentdsl.semantics.values.array import Array, Axis, Levels
from maxentdsl.semantics.values.frames import Frame
from maxentdsl.semantics.values.text_keys import coded, listing, quoted

MOST_CODES = 100  # a numeric column with more distinct values has no levels to speak of


def dropped_warning(name: str, frame: Frame, rows: Ints, dropped: Mask, kept: Mask) -> str:
    """`rows` are the outcomes' positions in the frame. One that its prior rules out is neither dropped nor kept."""
    text = f"`{name}` gives weight 0 to {dropped.sum():,} of {len(rows):,} rows"
    text += f", the first at {frame.place(int(rows[dropped.argmax()]))}"
    unexplained, causes = dropped.copy(), []
    for column, codes, levels in sorted(_categories(frame, rows), key=lambda each: len(each[2].items)):
        lost = unexplained & (codes >= 0) & ~np.isin(codes, codes[kept])
        if lost.any():
            values = [quoted(levels.items[code]) for code in np.unique(codes[lost])]
            causes.append(f"{listing(values, 5)} in column `{column}`")
            unexplained &= ~lost
    if unexplained.any():
        return text
    return f"{text}: every row with {' or '.join(causes)}. If that is not meant, correct the cells or add a target."


def _categories(frame: Frame, rows: Ints) -> Iterator[tuple[str, Ints, Levels]]:
    """The columns in use that have levels, as codes."""
    index = Array(rows, (Axis(len(rows)),))
    for name in dict.fromkeys([*(frame.source.columns if frame.source else ()), *frame.extra]):
        cells = frame.cells(name, index)
        if not cells.dims:
            codes, levels = coded(cells)
            if cells.levels or len(levels.items) <= MOST_CODES:
                yield name, codes, levels
