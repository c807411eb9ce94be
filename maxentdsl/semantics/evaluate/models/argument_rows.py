"""A family's natural arguments as affine rows: for `observe`, and for `logp` in constraints and rewards."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import DataError, SpecError
from maxentdsl.problem.curves.surprise import Surprise
from maxentdsl.semantics.affine.atoms import Convex
from maxentdsl.semantics.affine.epigraphs import same
from maxentdsl.semantics.affine.linearise import Lineariser, Place
from maxentdsl.semantics.affine.rows import Affine, Rows
from maxentdsl.semantics.evaluate.models.model import Batch
from maxentdsl.semantics.values.array import count
from maxentdsl.semantics.values.graph import (
    Lazy,
    applies,
    dims_of,
    known_array,
)
from maxentdsl.semantics.values.pointwise import operand
from maxentdsl.semantics.values.text_keys import numeric
from maxentdsl.semantics.values.vectors import inner
from maxentdsl.semantics.variables.unknowns import expect

WRONG_SIDE = (
    "`logp` is concave in the unknowns, so it must be rewarded, or on the larger side of an inequality",
    "For a ratio of models, give them `Conjugate` priors and write `E[logp(...)]`.",
)


def log_densities(node: Lazy, linearise: Lineariser) -> Affine:
    """A node of `family_logp`, as placeholders."""
    (value, *given), family, rank = node.arguments, node.options["family"], node.options["rank"]
    arguments = dict(zip(node.options["names"], given, strict=True))
    affines = {
        name: linearise(each.arguments[0] if applies(each, expect) else each, Place.MODEL)
        for name, each in arguments.items()
        if isinstance(each, Lazy)
    }
    arrays = [affines[name].ids if name in affines else operand(each) for name, each in arguments.items()]
    batch = Batch.of([numeric(known_array(value, "the outcome in `logp`")), *arrays], rank, node.axes)
    y, *others = batch.columns
    columns, outside = dict(zip(arguments, others, strict=True)), family.outside(y)

    def error(at: int) -> DataError:
        shown = np.array2string(y[at], separator=", ", threshold=12)
        return DataError(f"{shown} is outside the support of {family.__name__}, which needs {family.support.text}")

    template = batch.template.flagged(outside.reshape(batch.template.data.shape), error)
    sound = np.flatnonzero(template.codes == 0) if template.faults else np.arange(len(y))
    rows, width = Rows.constants(np.zeros(count(node.axes))), len(y) // max(count(node.axes), 1)
    if len(sound):
        y, columns = y[sound], {name: column[sound] for name, column in columns.items()}
        constants = {name: column for name, column in columns.items() if name not in affines}
        names = family.likelihood(tuple(affines), constants, y, np.ones(len(y)))[1]
        sources, ids = argument_rows(names, columns, affines, y)
        function = Surprise(family, tuple(affines), constants, {name: each.shape[1:] for name, each in ids.items()}, y)
        start = linearise.atoms.add(Convex(function, interleaved(sources, ids), node.span, -1, *WRONG_SIDE))
        entries = np.ones(len(sound)), (sound // width, start + np.arange(len(sound)))
        rows = Rows(sparse.csr_array(entries, shape=(len(rows), linearise.atoms.size)), rows.constant)
    marks = inner(template, replace(template, faults=None)) if len(template.dims) == 1 else template
    if dims_of(marks):
        raise SpecError("`logp` with unknowns takes a number or a vector")
    return Affine.shaped(operand(marks), rows)


def argument_rows(
    names: Sequence[str], columns: Mapping[str, Floats], affines: Mapping[str, Affine], observed: Floats
) -> tuple[dict[str, Rows], dict[str, Ints]]:
    """Each argument as some row numbers into its source."""
    sources, ids = {}, {}
    for name in names:
        column = columns[name]
        column = np.broadcast_to(column[:, None], observed.shape) if column.ndim < observed.ndim else column
        if name in affines:
            sources[name], ids[name] = affines[name].rows, column.astype(int, copy=False)
        else:
            sources[name], ids[name] = Rows.constants(column.ravel()), np.arange(column.size).reshape(column.shape)
    return sources, ids


def interleaved(sources: Mapping[str, Rows], ids: Mapping[str, Ints]) -> Rows:
    """Each observation's rows of every argument in turn."""
    parts: list[Rows] = []
    layout = []
    for name, own in ids.items():
        part = sources[name][own.ravel()]
        if own.ndim == 3 and not same(part, sources[name][own.mT.ravel()]):
            raise SpecError(f"the `{name}` matrix is not symmetric", hint="Declare its unknown on `symmetric(d)`.")
        layout.append(sum(len(each) for each in parts) + np.arange(own.size).reshape(len(own), -1))
        parts.append(part)
    return Rows.stack(parts)[np.hstack(layout).ravel()] if len(parts) > 1 else parts[0]
