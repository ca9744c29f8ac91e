"""Call the functional layer in float64, whatever the user's setting, and get NumPy back."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jaxreg._adapter import padding
from jaxreg._core.modes import under_default_modes
from jaxreg._core.precision import float64 as float64, in_float64

R = TypeVar("R")

_FEWEST_TO_LEND = 2**15  # entries

compute = under_default_modes(in_float64)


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
