"""What every model answers, and how its arguments are laid out for a family."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.errors import SpecError
from maxentdsl.problem.families import Family
from maxentdsl.records import record
from maxentdsl.semantics.evaluate.evaluator import Entity
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.values.array import Array, Axes, enumerated, union
from maxentdsl.semantics.values.graph import (
    Value,
    describe,
)
from maxentdsl.semantics.values.pointwise import by_label, meet


class Model(Entity):
    noun = "a distribution"

    @abstractmethod
    def logp(self, value: Value, scope: Scope) -> Value: ...

    def quantile(self, level: Array, scope: Scope) -> Value:
        """Of each component. The level is one number, strictly between 0 and 1."""
        raise SpecError(f"{self.noun} has no quantiles", hint="Write `quantile(predictive(model), q)`.")

    def predictive(self) -> Model:
        return self


@record
class Batch:
    """Arrays laid out as a family wants them: a row for each distribution. `template` has an element for each."""

    template: Array
    arrays: list[Array]
    rank: int

    @staticmethod
    def of(arrays: list[Array], rank: int, axes: Axes = ()) -> Batch:
        axes = union(axes, *(array.axes for array in arrays))
        if rank == 0:  # components are independent distributions
            met = [array.on(axes) for array in meet(arrays)]
            return Batch(enumerated(axes, met[0].dims).inheriting(*arrays), met, rank)
        labels = max((array.dims[0] for array in arrays if array.dims), key=lambda each: each.keyed)
        for array in arrays:
            if set(array.shape) - {labels.size}:
                raise SpecError(f"this distribution has {labels.size} components, so it does not fit {describe(array)}")
        arrays = [by_label(array, 0, labels) if len(array.dims) == 1 else array for array in arrays]
        return Batch(enumerated(axes).inheriting(*arrays), [array.on(axes) for array in arrays], rank)

    @property
    def columns(self) -> list[Floats]:
        size = self.template.data.size
        return [array.data.reshape(size, *array.shape * self.rank) for array in self.arrays]

    def result(self, data: Floats, model: Family) -> Array:
        """A value for each distribution, with a fault where its parameters are invalid."""
        labels = [array.dims[0] for array in self.arrays if array.dims and self.rank]
        dims = self.template.dims + tuple(max(labels, key=lambda each: each.make is not None) for _ in data.shape[1:])
        shaped = Array(data.reshape(self.template.data.shape + data.shape[1:]), self.template.axes, dims)
        mask, cause = model.invalid
        hint = "No value is clipped. Use an input nearer to the data, or a stronger prior."

        def error(_: int) -> SpecError:
            return SpecError(
                f"the model is not a distribution here: {cause}", hint=hint if "precision" in cause else None
            )

        invalid = np.broadcast_to(mask, len(data)).reshape(self.template.data.shape)
        return shaped.inheriting(self.template).flagged(invalid, error, tolerated=True)
