"""The decorator of the package's many small immutable classes."""

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform

Class = TypeVar("Class")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def record(cls: type[Class]) -> type[Class]:
    """A dataclass that is equal to itself alone, and that mypy keeps frozen.

    Freezing it at run time, with a repr of its own, would take four times as long to import and thrice as long to make.
    """
    cls.__doc__ = cls.__doc__ or cls.__name__  # or else one is made, slowly, from the signature
    if cls.__repr__ is object.__repr__:
        cls.__repr__ = _repr  # type: ignore[method-assign]
    return dataclass(eq=False, repr=False)(cls)


def _repr(self: Any) -> str:
    return f"{type(self).__name__}({', '.join(f'{each.name}={getattr(self, each.name)!r}' for each in fields(self))})"
