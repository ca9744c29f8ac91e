"""Call the functional layer in float64, whatever the user's setting, and get NumPy back."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jaxreg._estimators import padding

R = TypeVar("R")

_FEWEST_TO_LEND = 2**15  # entries


def float64() -> Any:
    """A context in which this thread computes in float64. Let no JAX array leave it."""
    return jax.enable_x64(True)


def compute(function: Callable[..., R], *args: Any, **options: Any) -> R:
    """`function(*args, **options)` in float64, with every array in the result as NumPy's."""
    with float64():
        return jax.tree.map(_to_numpy, function(*args, **options))


def _to_numpy(leaf: Any) -> Any:
    return np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf


def lent(X: Any) -> Any:
    """A large padded array as one of JAX's that shares its memory. A fit would copy NumPy's."""
    if not isinstance(X, np.ndarray) or X.size < _FEWEST_TO_LEND:
        return X
    with float64():
        return jax.device_put(X.view(), may_alias=True)


def by_rows(function: Callable[..., R], *arrays: Any) -> R:
    """`compute` for a jitted function of each row alone, so that most lengths share a program."""
    arrays = tuple(np.asarray(x, float) for x in arrays)
    n = len(arrays[0])
    results = compute(function, *(padding.extended(x, padding.n_rows(n, 1)) for x in arrays))
    return jax.tree.map(lambda x: x[:n].copy(), results)
