"""The names by which files know jaxreg's classes. They do not depend on where the code lives."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable, Iterator
from typing import Any

import jaxreg


class Mismatch(Exception):
    """The file is sound, but its records do not fit the classes at hand."""


@dataclasses.dataclass(frozen=True)
class Function:
    """In a description: a user's function, which is to go by this name and not by its own."""

    name: str
    code: Any


# From the layer of formulas, whose classes are saved by a description and not field by field:
# "describe" gives a model's kind and fields, and "restore" the model from those.
MODELS: dict[str, Callable[..., Any]] = {}


def is_described(cls: type) -> bool:
    return getattr(cls, "is_saved_by_description", False)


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
    # `vars` sees only what is imported already, so no name in a file can cause an import.
    public = {name: cls for name, cls in vars(jaxreg).items() if is_record(cls)}
    public = {name: cls for name, cls in public.items() if not is_described(cls)}
    found = dict(sorted(public.items()))

    def add_parts(name: str, owner: type, within: tuple[type, ...]) -> None:
        for field, part in _parts(owner):
            if part not in public.values() and part not in within:
                found.setdefault(f"{name}.{field}", part)
                add_parts(f"{name}.{field}", part, (*within, part))

    for name, cls in public.items():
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
