"""The arguments of an unpenalised fit, and what becomes of bad values among them."""

from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._base import inputs
from jaxreg._base.inputs import ArrayLike
from jaxreg._base.numeric import blank_if
from jaxreg._base.pytree import pytree, static
from jaxreg._base.rules import Rule, raise_if_broken
from jaxreg._base.status import Status
from jaxreg._families import Gaussian
from jaxreg._path.request import RULES

T = TypeVar("T")

LEAST_SQUARES_RULES = Gaussian().rules() + RULES


@pytree
class Sample:
    X: Array
    y: Array
    weights: Array | None
    offset: Array | None
    intercept: bool = static()

    @staticmethod
    def of(X: Any, y: Any, weights: Any, offset: Any, intercept: bool) -> "Sample":
        """From an X, a y and an offset whose shapes have been checked."""
        dtype = inputs.float_dtype(X, y)
        if weights is not None:
            weights = inputs.as_dtype(inputs.vector("weights", weights, X.shape[0], "row"), dtype)
        return Sample(
            y=inputs.as_dtype(y, dtype),
            weights=weights,
            offset=None if offset is None else inputs.as_dtype(offset, dtype),
            intercept=inputs.flag("intercept", intercept),
            X=inputs.as_dtype(X, dtype),
        )


def responses(y: ArrayLike, n: int) -> Any:
    """(n,) for one response, or (n, m) for several."""
    array = inputs.numbers("y", y)
    if array.ndim == 2 and array.shape[0] == n and array.shape[1] > 1:
        return array
    return inputs.vector("y", array, n, "row")


def blank_if_bad(status: Array, result: T) -> T:
    """`result` with NaN for every float and no flag set, if `status` tells of bad input."""

    def blank(leaf: Array) -> Array:
        if leaf.dtype == bool:
            return leaf & (status < Status.BAD_X)
        is_float = jnp.issubdtype(leaf.dtype, jnp.floating)
        return blank_if(status >= Status.BAD_X, leaf) if is_float else leaf

    return jax.tree.map(blank, result)


def raise_if_bad(
    status: Array, rules: tuple[Rule, ...], arguments: Mapping[str, Any], cause: str | None = None
) -> None:
    """In a plain call, raise on a status of bad input: for a broken rule, or else `cause`."""
    if not inputs.any_traced(status, arguments) and np.asarray(status).max() >= Status.BAD_X:
        raise_if_broken(rules, arguments)
        raise ValueError(cause or "The data overflow this precision. Rescale them, or use float64.")


def checked(rule: Rule, value: Any) -> Any:
    """`value`, which raises if it breaks `rule`; or if traced, is NaN where it does."""
    if inputs.is_traced(value):
        return jnp.where(rule.holds(value), value, jnp.nan)
    raise_if_broken([rule], {rule.argument: value})
    return value
