"""What each package makes public, and the names by which files know its classes.

Those names do not depend on where the code lives.
"""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Collection, Iterator
from typing import Any

from jaxreg._core.entry import add_entry_points, entry_point
from jaxreg._core.modes import under_default_modes
from jaxreg._core.pytree import short_repr

_RECORDS: dict[str, type] = {}


def publish(namespace: dict[str, Any], as_they_are: Collection[str] = ()) -> None:
    """Make entry points of the functions and results in a package's `__all__`.

    Args:
        namespace: The package's `globals()`.
        as_they_are: Names that open no float64 scope: classes that are arguments, and functions
            that fit nothing at once or whose arrays must stay on their devices.
    """
    for name in namespace["__all__"]:
        value, is_entry = namespace[name], name not in as_they_are
        if inspect.isfunction(value):
            namespace[name] = (entry_point if is_entry else under_default_modes)(value)
            namespace[name].__module__ = namespace["__name__"]  # where pickle will look for it
        elif is_record(value):
            _RECORDS[name] = value
            value.__repr__ = short_repr
            if is_entry and not issubclass(value, tuple):
                add_entry_points(value)


def is_record(cls: Any) -> bool:
    """Whether `cls` is a dataclass or a named tuple."""
    return isinstance(cls, type) and (
        dataclasses.is_dataclass(cls) or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
    )


def field_names(cls: Any) -> list[str]:
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls) if field.init]
    return list(cls._fields)


def classes() -> dict[str, type]:
    """Exported classes by their public names, and private parts by the field that holds them."""
    found = dict(sorted(_RECORDS.items()))

    def add_parts(name: str, owner: type, within: tuple[type, ...]) -> None:
        for field, part in _parts(owner):
            if part not in _RECORDS.values() and part not in within:
                found.setdefault(f"{name}.{field}", part)
                add_parts(f"{name}.{field}", part, (*within, part))

    for name, cls in _RECORDS.items():
        add_parts(name, cls, ())
    return found


@functools.cache
def _parts(owner: Any) -> list[tuple[str, type]]:
    """The records that the annotations of `owner`'s fields mention."""

    def mentioned(hint: Any) -> Iterator[type]:
        if is_record(hint) and hint.__module__.startswith("jaxreg."):
            yield hint
        for argument in typing.get_args(hint):
            yield from mentioned(argument)

    # Annotations are not evaluated: a quoted one may name what only type checkers import.
    hints = {k: v for base in owner.__mro__[::-1] for k, v in inspect.get_annotations(base).items()}
    return [(name, part) for name in field_names(owner) for part in mentioned(hints.get(name))]
