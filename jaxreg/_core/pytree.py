"""Frozen dataclasses that JAX can transform."""

import dataclasses
import reprlib
import textwrap
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core.inputs import is_traced

T = TypeVar("T")


def static(**options: Any) -> Any:
    """Mark a field as structure: a new value compiles a new program.

    Args:
        options: For `dataclasses.field`, such as `default`.
    """
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass that JAX can transform.

    Args:
        cls: Its annotated fields are leaves, unless marked `static`.
    """
    fields = dataclasses.fields(dataclasses.dataclass(frozen=True, repr=False)(cls))  # type: ignore[arg-type]
    fixed = [field.name for field in fields if field.metadata.get("static")]
    leaves = [field.name for field in fields if field.name not in fixed]
    keys = [jax.tree_util.GetAttrKey(name) for name in leaves]

    def flatten(node: T) -> tuple[list[Any], tuple[Any, ...]]:
        own = vars(node)
        return [own[name] for name in leaves], tuple([own[name] for name in fixed])

    def flatten_with_keys(node: T) -> tuple[list[Any], tuple[Any, ...]]:
        children, structure = flatten(node)
        return list(zip(keys, children, strict=True)), structure

    def unflatten(structure: tuple[Any, ...], children: Any) -> T:
        node = object.__new__(cls)
        vars(node).update(zip(fixed + leaves, (*structure, *children), strict=True))
        return node

    # Under `register_dataclass`, JAX takes two classes with like fields for equal. Only hashes
    # keep them apart in the cache of `jit`, which now and then runs one's program for the other.
    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    if "__repr__" not in vars(cls):
        cls.__repr__ = short_repr  # type: ignore[method-assign]
    return cls


def short_repr(record: Any) -> str:
    """A dataclass or a named tuple in a few lines: arrays of more than four entries by shape."""
    text = _describe(record, depth=0)
    return textwrap.fill(text, 100, subsequent_indent="    ", break_long_words=False)


def _describe(value: Any, depth: int) -> str:
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        if is_traced(value) or value.size > 4 or value.ndim > 1 or not hasattr(value.dtype, "kind"):
            return f"{value.dtype}[{','.join(map(str, value.shape))}]"
        return np.array2string(np.asarray(value), separator=",", formatter={"float": "{:g}".format})
    if not (dataclasses.is_dataclass(value) or hasattr(value, "_fields")):
        return reprlib.repr(value)
    names = getattr(value, "_fields", None) or [x.name for x in dataclasses.fields(value)]
    fields = {name: getattr(value, name) for name in names}
    if depth and len(fields) > 4:
        return f"{type(value).__name__}(...)"
    shown = [f"{name}={_describe(x, depth + 1)}" for name, x in fields.items() if x is not None]
    return f"{type(value).__name__}({', '.join(shown)})"


def select(condition: Array, if_true: T, if_false: T) -> T:
    """`jnp.where` over matching pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
