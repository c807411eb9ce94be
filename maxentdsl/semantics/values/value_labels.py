"""Levels that have both a label and a code, as in an SPSS or a Stata file, and answer to either."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Ints
from maxentdsl.semantics.values.array import Array, Labels, Levels, Scalar
from maxentdsl.tables import spell


def labelled(levels: Levels, codes: tuple[Scalar, ...]) -> Levels:
    """A column's levels with their codes. A number with no label stays a number."""
    pairs = zip(levels.items, codes, strict=True)
    items = tuple(code if item == repr(code).removesuffix(".0") else item for item, code in pairs)
    return replace(levels, items=items, codes=codes)


def codes_of(levels: Levels) -> Sequence[Scalar]:
    """What each item is apart from any label: its number if it has one."""
    pairs = zip(levels.items, levels.numbers.tolist(), strict=True)
    return levels.codes or [item if math.isnan(number) else number for item, number in pairs]


def is_mixed(levels: Levels) -> bool:
    """Whether a code has two labels, or a label two codes, as they may when the values of several columns meet."""
    return bool(levels.codes) and min(len(set(levels.codes or ())), len(set(levels.items))) < len(levels.items)


def numerals(levels: Levels) -> dict[Scalar, Scalar]:
    """The codes of labels such as "2019" by the labels' numbers, unless one of those numbers is a code itself."""
    pairs = zip(levels.items, levels.codes, strict=True) if levels.codes else ()
    spelt = ((spell(item), code) for item, code in pairs if isinstance(item, str))
    found: dict[Scalar, Scalar] = {number: code for number, code in spelt if number == number and number != code}
    return found if found.keys().isdisjoint(levels.codes or ()) else {}


def meanings(own: Levels, other: Levels) -> list[Scalar | tuple[Scalar]]:
    """What each item is compared by: its text if the other side has that too, and else its code."""
    shared = {item for item in own.items if isinstance(item, str)}.intersection(other.items)
    pairs = zip(own.items, codes_of(own), strict=True)
    if own.codes:
        return [(item,) if item in shared else code for item, code in pairs]
    # A plain number stands for the one level that has it as its code, whichever way that level is compared.
    counts, aliases = Counter(other.codes), numerals(other)
    coded = zip(codes_of(other), meanings(other, own), strict=True)
    theirs = {code: meaning for code, meaning in coded if counts[code] == 1}
    resolved = ((item, aliases.get(code, code)) for item, code in pairs)
    return [(item,) if item in shared else theirs.get(code, code) for item, code in resolved]


def by_code(first: Array, second: Array) -> list[Array]:
    """Keys that agree where a plain value is the code of a mixed level. `meanings` leaves those out if it has to.

    No one key can make "Yes" (1) equal to both "Yes" and 1, and "Male" (1) equal to 1 but not to "Yes".
    """
    if not (first.levels and second.levels) or bool(first.levels.codes) == bool(second.levels.codes):
        return []
    mixed, plain = (first.levels, second.levels) if first.levels.codes else (second.levels, first.levels)
    if not is_mixed(mixed):
        return []
    position = {code: key for key, code in enumerate(codes_of(mixed))}
    labels = {item for item, code in zip(mixed.items, codes_of(mixed), strict=True) if _spelt(item) != code}
    pairs = zip(plain.items, codes_of(plain), strict=True)
    keys = {
        mixed: np.array([*map(position.get, codes_of(mixed)), -1]),
        plain: np.array([*(-2 if item in labels else position.get(code, -2) for item, code in pairs), -2]),
    }
    sides = ((first, first.levels), (second, second.levels))
    return [replace(side, data=np.asarray(keys[levels][side.data]), levels=None) for side, levels in sides]


def _spelt(item: Scalar) -> Scalar:
    return item if not isinstance(item, str) or math.isnan(number := spell(item)) else number


def names_one(text: str, levels: Levels) -> bool:
    return text in levels.items or _spelt(text) in (levels.codes or ())


def names_levels(labels: Labels) -> bool:
    """Whether a labelled code is looked up among these labels. In `[10, 20][r.sex]` it is a position."""
    levels = labels.values.levels
    return bool(levels and (levels.codes or labels.keyed or labels.place))


def adopted(plain: Levels, other: Levels) -> Levels:
    """The plain levels, with the other side's in place of those that name one."""
    known = dict(zip(meanings(other, plain), _entries(other), strict=True))
    return _levels([known.get(*pair) for pair in zip(meanings(plain, other), _entries(plain), strict=True)])


def side_by_side(groups: Sequence[Levels]) -> tuple[Levels, list[Ints]]:
    """All the levels, and the places of each group's among them. One label with two codes is two levels."""
    entries = list(map(_entries, groups))
    distinct = {entry[:2]: entry for group in entries for entry in group}
    place = {key: position for position, key in enumerate(distinct)}
    places = [np.array([*(place[entry[:2]] for entry in group), -1]) for group in entries]
    return _levels(list(distinct.values())), places


def _entries(levels: Levels) -> list[tuple[Scalar, Scalar, float]]:
    return list(zip(levels.items, codes_of(levels), levels.numbers.tolist(), strict=True))


def _levels(entries: Sequence[tuple[Scalar, Scalar, float]]) -> Levels:
    items, codes = (tuple(entry[k] for entry in entries) for k in (0, 1))
    return Levels(items, np.array([entry[2] for entry in entries], float), codes=codes)
