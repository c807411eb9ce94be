"""Texts and numbers as integer keys that agree where the values are equal, and joins and look-ups on those keys."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Ints
from maxentdsl.errors import DataError, MaxentError, SpecError
from maxentdsl.semantics.values import limits, value_labels
from maxentdsl.semantics.values.array import Array, Data, Levels, Scalar, show

MANY = 4096  # elements, above which `range_coded` is faster than a sort


def numeric(array: Array) -> Array:
    """Text that spells a number is that number; any other text is a fault."""
    levels = array.levels
    if levels is None:
        return array if array.data.dtype == float else replace(array, data=array.data.astype(float))
    data = np.asarray(np.append(levels.numbers, np.nan)[array.data])

    def error(position: int) -> MaxentError:
        code = int(array.data.flat[position])
        cause = f'"{levels.items[code]}" is text, and a number is needed'
        return DataError(f"{levels.locate(code)}: {cause}") if levels.locate else SpecError(cause)

    return replace(array, data=data, levels=None).flagged(np.isnan(data) & (array.data >= 0), error)


def coded(array: Array) -> tuple[Ints, Levels]:
    """The array as codes, numbers included."""
    if array.levels is not None:
        return array.data, array.levels
    distinct, codes = np.unique(array.data.astype(float), return_inverse=True)
    return codes.reshape(array.data.shape), Levels(tuple(distinct.tolist()), distinct)


def range_coded(array: Array) -> Array:
    """Many whole numbers in a short range as codes into that range, which takes no sort; all else as it is."""
    data = array.data
    if array.levels is not None or data.size < MANY:
        return array
    low, high = float(data.min()), float(data.max())
    if not (high - low < data.size / 64 and max(-low, high) < 2**30):
        return array
    codes = data.astype(np.int32)
    if not np.array_equal(codes, data):
        return array
    codes -= int(low)
    numbers = np.arange(low, high + 1)
    return replace(array, data=codes, levels=Levels(tuple(numbers.tolist()), numbers))


def common(arrays: Sequence[Array]) -> list[Array]:
    """The arrays in one encoding, so that their elements can stand side by side."""
    if all(array.levels is arrays[0].levels for array in arrays):
        return list(arrays)
    encoded = [coded(array) for array in arrays]
    if any(levels.codes for _, levels in encoded):
        joint, places = value_labels.side_by_side([levels for _, levels in encoded])
        moved = zip(arrays, encoded, places, strict=True)
        return [replace(array, data=np.asarray(place[codes]), levels=joint) for array, (codes, _), place in moved]
    numbers: dict[Scalar, float] = {}
    for _, levels in encoded:
        numbers.update(zip(levels.items, levels.numbers.tolist(), strict=True))
    position = {item: code for code, item in enumerate(numbers)}
    joint = Levels(tuple(numbers), np.array(list(numbers.values()), float))
    return [
        replace(array, data=np.asarray(np.array([*map(position.get, levels.items), -1])[codes]), levels=joint)
        for array, (codes, levels) in zip(arrays, encoded, strict=True)
    ]


def in_terms_of(array: Array, other: Array) -> Array:
    """Plain texts and numbers as the labelled codes that they name, if the other array is one labelled column."""
    theirs = other.levels
    if not (theirs and theirs.codes) or value_labels.is_mixed(theirs) or (array.levels and array.levels.codes):
        return array
    codes, own = coded(array)
    return replace(array, data=codes, levels=value_labels.adopted(own, theirs))


def keys(sought: Array, known: Array) -> tuple[Ints, Ints, int]:
    """Keys in [0, n) that agree where the elements are equal, and n. A sought element that is not known gets -1."""
    sought, known = range_coded(_respelt(sought, known)), _respelt(known, sought)
    if sought.levels is None and known.levels is None:
        return _numeric_keys(sought.data, known.data)
    codes, levels = coded(known)
    if sought.levels is levels and not value_labels.is_mixed(levels):
        return sought.data, codes, len(levels.items)
    if sought.levels is None and value_labels.numerals(levels):
        sought = replace(sought, data=(pair := coded(sought))[0], levels=pair[1])
    if sought.levels is None:
        sought_keys, level_keys, size = _numeric_keys(sought.data, np.append(levels.numbers, np.nan))
        return sought_keys, level_keys[codes], size
    meanings = _meanings(sought.levels, levels), _meanings(levels, sought.levels)
    position = {meaning: key for key, meaning in enumerate(meanings[1])}
    sought_keys, known_keys = (np.array([*(position.get(meaning, -1) for meaning in each), -1]) for each in meanings)
    return sought_keys[sought.data], known_keys[codes], len(levels.items)


def _meanings(own: Levels, other: Levels) -> Sequence[Hashable]:
    """What each item is compared by: texts with texts by their spelling, and all else by its number if it has one."""
    if own.codes or other.codes:
        return value_labels.meanings(own, other)
    if own.textual and other.textual:
        return own.items
    # Where texts and numbers are mixed, a number that has two spellings still goes by them if both sides spell it.
    spelt = own.twins.keys() | other.twins.keys()
    for side in (own, other) if spelt else ():
        spelt &= {value for item, value in zip(side.items, side.numbers.tolist(), strict=True) if isinstance(item, str)}
    pairs = zip(own.items, own.numbers.tolist(), strict=True)
    return [item if value != value else show(item) if value in spelt else value for item, value in pairs]


def _respelt(array: Array, other: Array) -> Array:
    """A file's column of numbers, with its own spelling of those that the other side spells in two ways."""
    if array.levels or not (array.spellings and other.levels and other.levels.twins):
        return array
    (codes, levels), spellings, twins = coded(array), array.spellings(), other.levels.twins
    texts = ((value, spellings.get(value, show(value))) for value in levels.numbers.tolist())
    items = tuple(text if text in twins.get(value, ()) else value for value, text in texts)
    return replace(array, data=codes, levels=Levels(items, levels.numbers))


def _numeric_keys(sought: Data, known: Data) -> tuple[Ints, Ints, int]:
    ranked = np.unique(np.concatenate([known.ravel(), [np.nan]]))  # NaN sorts last, so every search ends inside
    if sought.size >= MANY and len(ranked) > 1 and (np.diff(ranked[:-1]) == 1).all():  # a range needs no search
        found = np.fmin(np.fmax(sought - ranked[0] + 0.5, 0), len(ranked) - 1).astype(np.intp)
    else:
        found = ranked.searchsorted(sought)
    return np.where(ranked[found] == sought, found, -1), ranked.searchsorted(known), len(ranked)


def joint_keys(pairs: Sequence[tuple[Array, Array]]) -> tuple[Ints, Ints, int]:
    """`keys` for equality in every one of several (sought, known) pairs, flattened."""
    sought, known, size = keys(*pairs[0])
    for pair in pairs[1:]:
        more_sought, more_known, more = keys(*pair)
        sought = np.where((sought < 0) | (more_sought < 0), -1, sought.astype(np.int64) * more + more_sought)
        distinct, known = np.unique(known.astype(np.int64) * more + more_known, return_inverse=True)
        found, size = np.searchsorted(distinct, sought), len(distinct)
        sought = np.where((np.append(distinct, -1)[found] == sought) & (sought >= 0), found, -1)
    return np.ravel(sought), np.ravel(known), size


def locate(pairs: Sequence[tuple[Array, Array]]) -> Ints:
    """For each sought element, the first position at which it is known, or -1."""
    sought, known, size = joint_keys(pairs)
    first = np.full(size + 1, -1)
    first[known[::-1]] = np.arange(len(known))[::-1]
    first[-1] = -1
    found: Ints = first[sought].reshape(pairs[0][0].data.shape)
    return found


def join(pairs: Sequence[tuple[Array, Array]]) -> tuple[Ints, Ints]:
    """All the flat positions (i, j) at which sought[i] equals known[j], in order of i and then j."""
    sought, known, size = joint_keys(pairs)
    known = np.where(known < 0, size, known)
    order = np.argsort(known, kind="stable")
    counts = np.append(np.bincount(known, minlength=size)[:size], 0)
    starts = np.cumsum(counts) - counts
    sought_at, known_at = ramps(starts[sought], counts[sought])
    return sought_at, order[known_at]


def ramps(starts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """The runs start, start + 1, ... end to end, each element with the number of its run."""
    limits.check(int(counts.sum()), limits.PAIRS, "iterations")
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) + (starts - np.cumsum(counts) + counts)[run]


def distinct_codes(codes: Ints, size: int) -> tuple[Ints, Ints]:
    """`np.unique` with its inverse, for codes from 0 to `size`; with no sort unless they are few."""
    if 16 * codes.size < size:
        return np.unique(codes, return_inverse=True)
    present = np.zeros(size, bool)
    present[codes] = True
    return np.flatnonzero(present), (np.cumsum(present) - 1)[codes]


def distinct_rows(columns: Sequence[Data], size: int) -> tuple[Ints, Ints]:
    """Where each distinct row of the columns first stands, and which of those each row is."""
    key: Ints = np.zeros(size, np.int64)
    first: Ints = key[:1]
    for column in columns:
        for part in column.reshape(size, -1).T if size else ():
            codes = np.unique(part, return_inverse=True)[1]
            _, first, key = np.unique(key * size + codes, return_index=True, return_inverse=True)
    return first, key


def joined(arrays: Sequence[Array]) -> Array:
    """Flat arrays of one length as one text each: `region, north`."""
    if len(arrays) == 1:
        return arrays[0]
    first, codes = distinct_rows([array.data for array in arrays], len(arrays[0].data))
    parts = [map(show, replace(array, data=array.data[first]).scalars().tolist()) for array in arrays]
    items = tuple(map(", ".join, zip(*parts, strict=True)))
    return Array(codes, levels=Levels(items, np.full(len(items), np.nan)))


def quoted(value: Scalar) -> str:
    return f'"{value}"' if isinstance(value, str) else show(value)


def listing(items: Sequence[str], most: int = 8) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")
