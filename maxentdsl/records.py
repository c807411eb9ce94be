"""The decorator of the package's many small immutable classes."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

Class = TypeVar("Class")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def record(cls: type[Class]) -> type[Class]:
    """A dataclass that is equal to itself alone, so that it can hold arrays and still key a dict.

    It is mypy that refuses an assignment to a field. `frozen=True` would slow the making of every record.
    """
    return dataclass(eq=False)(cls)
