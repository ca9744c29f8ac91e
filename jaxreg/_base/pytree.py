"""Frozen dataclasses that JAX can transform."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
from jax import Array

T = TypeVar("T")


def static(**options: Any) -> Any:
    """Mark a field as structure: a new value compiles a new program."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass whose fields are leaves unless marked `static`."""
    fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))  # type: ignore[arg-type]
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
    return cls


def select(condition: Array, if_true: T, if_false: T) -> T:
    """`jnp.where` over matching pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
