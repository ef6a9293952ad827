"""The package's private dataclasses, which mypy keeps frozen at no cost while they run.

A frozen dataclass takes five times as long to define, and three times as long to make, as one that
has only `__init__`. The package has over a hundred, and a turn makes dozens. A public type is still
a frozen dataclass, since its users may not run mypy.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar, dataclass_transform

__all__ = ["record", "replace"]

T = TypeVar("T", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(kind: T) -> T:
    """Use this as `@dataclass(frozen=True)`."""
    # Without a docstring, `dataclass` would work out the signature to make one.
    shared = {"__doc__": kind.__doc__ or kind.__name__, "__eq__": _equals, "__hash__": _hash}
    for name, value in (shared | {"__repr__": _describe}).items():
        setattr(kind, name, value)
    dataclass(kind, repr=False, eq=False)
    return kind


def _equals(one: object, other: object) -> bool:
    return vars(one) == vars(other) if type(one) is type(other) else NotImplemented


def _hash(one: object) -> int:
    return hash(tuple(vars(one).values()))


def _describe(one: object) -> str:
    values = ", ".join(f"{name}={value!r}" for name, value in vars(one).items())
    return f"{type(one).__qualname__}({values})"


if TYPE_CHECKING:
    from dataclasses import replace  # mypy checks the fields of this one.
else:

    def replace(original: Any, /, **changes: Any) -> Any:
        """Do as `dataclasses.replace`, but call neither `__init__` nor `__post_init__`."""
        copy = object.__new__(type(original))
        vars(copy).update(vars(original), **changes)
        return copy
