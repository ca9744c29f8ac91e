"""Precision follows the data: float64 for a plain call that needs it, whatever JAX's x64 flag says.

JAX would round a float64 array that left the scope at its next operation, so results leave as
NumPy's. Traced code never opens the scope, as JAX runs derivative and batching rules outside it.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core.inputs import as_dtype, is_single

R = TypeVar("R")

_WIDE = (np.dtype(np.int64), np.dtype(np.uint64))


def float64() -> Any:
    """A context in which this thread computes in float64. Let no JAX array leave it."""
    return jax.enable_x64(True)


def needs_float64(*data: Any) -> bool:
    """Whether concrete `data`, in arrays, frames, lists or results, call for a float64 fit.

    Python's numbers have no precision of their own, and JAX's integers and keys take its default.
    """
    leaves = jax.tree.leaves(data, is_leaf=_is_list_of_numbers)
    arrays = [x for x in map(_as_array, leaves) if x is not None]
    if any(jnp.issubdtype(x.dtype, jnp.floating) for x in arrays):
        return not is_single(*arrays)
    return not arrays or not all(isinstance(x, Array) and x.dtype not in _WIDE for x in arrays)


def _is_list_of_numbers(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], int | float)


def _as_array(leaf: Any) -> Any:
    """Something with a dtype, or None if `leaf` holds no data."""
    if isinstance(leaf, int | float | type):
        return None
    if isinstance(leaf, Array):
        return leaf
    if not isinstance(getattr(leaf, "dtype", None), np.dtype):
        if not (isinstance(leaf, list) or hasattr(leaf, "__array__")):
            return None
        try:
            leaf = np.asarray(leaf)
        except (TypeError, ValueError):  # the function itself says what is wrong with it
            return None
    return np.zeros(0) if leaf.dtype == object else leaf


def in_float64(function: Callable[..., R], *args: Any, **options: Any) -> R:
    """`function(*args, **options)` in float64, with every array in the result as NumPy's."""
    with float64():
        return to_numpy(function(*map(_fresh, args), **{k: _fresh(x) for k, x in options.items()}))


def via_float64(function: Callable[..., R], *args: Any) -> R:
    """`function` of concrete float32 pytrees, worked out in float64 and rounded to float32."""

    def widen(leaf: Any) -> Any:
        single = getattr(leaf, "dtype", None) == np.float32
        return as_dtype(leaf, np.dtype(np.float64)) if single else leaf

    def narrow(leaf: Array) -> Array:
        if leaf.dtype == np.float64:
            return leaf.astype(np.float32)
        return leaf.astype(np.int32) if leaf.dtype == np.int64 and not x64 else leaf

    x64 = jax.enable_x64.value
    with float64():
        return jax.tree.map(narrow, function(*jax.tree.map(widen, args)))


def _fresh(tree: Any) -> Any:
    """JAX remembers an array that a `jit` has closed over by its identity, and as float32."""
    if not any(type(leaf) is np.ndarray for leaf in jax.tree.leaves(tree)):
        return tree
    return jax.tree.map(lambda leaf: leaf.view() if type(leaf) is np.ndarray else leaf, tree)


def to_numpy(result: R) -> R:
    """The arrays inside a result are read-only, like JAX's. A bare array is the caller's own."""

    def convert(leaf: Any) -> Any:
        if not isinstance(leaf, Array) or jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return leaf
        if not (leaf.is_fully_addressable or leaf.is_fully_replicated):
            return leaf
        return np.array(leaf) if leaf is result else np.asarray(leaf)

    return jax.tree.map(convert, result)
