"""What each package makes public, and the names by which files, `jax.export` and flax know it.

Those names do not depend on where the code lives.
"""

import ast
import dataclasses
import functools
import importlib.util
import inspect
import sys
import typing
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import jax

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


_FLAX = "flax.serialization"


def register_serialisers() -> None:
    """With `jax.export` and flax. A class keeps the first of its names."""
    names = {
        cls: name
        for name, cls in reversed(list(classes().items()))
        if jax.tree_util.is_tree_node(cls)
    }
    for cls, name in names.items():
        if issubclass(cls, tuple):
            jax.export.register_namedtuple_serialization(cls, serialized_name=f"jaxreg.{name}")
        else:
            jax.export.register_pytree_node_serialization(
                cls,
                serialized_name=f"jaxreg.{name}",
                serialize_auxdata=_structure_as_text,
                deserialize_auxdata=lambda text: ast.literal_eval(text.decode()),
            )
    records: list[Any] = [cls for cls in names if dataclasses.is_dataclass(cls)]
    if _FLAX in sys.modules:
        _register_with_flax(sys.modules[_FLAX], records)
    else:
        sys.meta_path.insert(0, _OnFlaxImport(records))


def _structure_as_text(structure: tuple[Any, ...]) -> bytes:
    text = repr(structure)
    try:
        ast.literal_eval(text)
    except (SyntaxError, ValueError):
        raise TypeError(
            f"A result that holds a function cannot be serialised by jax.export: {text}. "
            "Return its arrays instead, such as .coef."
        ) from None
    return text.encode()


def _register_with_flax(flax: Any, classes: Iterable[type]) -> None:
    def children(node: Any) -> dict[str, Any]:
        fields = dataclasses.fields(node)
        return {f.name: getattr(node, f.name) for f in fields if not f.metadata.get("static")}

    def restore(node: Any, state: dict[str, Any]) -> Any:
        return dataclasses.replace(node, **flax.from_state_dict(children(node), state))

    for cls in classes:
        flax.register_serialization_state(
            cls, lambda node: flax.to_state_dict(children(node)), restore, override=True
        )


class _OnFlaxImport:
    """flax knows only the classes registered with it, and is too slow to import unasked."""

    def __init__(self, classes: list[type]) -> None:
        self._classes = classes

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != _FLAX:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_register(module: Any) -> None:
            execute(module)
            if module.__name__ == _FLAX:
                _register_with_flax(module, self._classes)

        spec.loader.exec_module = execute_and_register
        return spec
