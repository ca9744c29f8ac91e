"""Tell `jax.export` and flax how to serialise jaxreg's pytrees."""

import ast
import dataclasses
import importlib.util
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import jax

_FLAX = "flax.serialization"


def register(classes: Mapping[str, type]) -> None:
    """`classes` by the names that files know them by. A class keeps the first of its names."""
    names = {
        cls: name
        for name, cls in reversed(list(classes.items()))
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
