"""Adjustment of p-values for multiple testing."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.status import Rule, Status, checked

_PROBABILITIES = Rule("p_values", Status.BAD_Y, "lie in [0, 1]", lambda p: ~((p < 0) | (p > 1)))


def p_adjust(p_values: ArrayLike, method: str = "holm") -> Array:
    """Adjust each family of p-values along the last axis. NaN is no test, and stays NaN.

    "holm" bounds the chance of any false rejection. "BH", from Benjamini and Hochberg, bounds the
    expected share of false ones among the rejections.
    """
    method = inputs.choice("method", method, ["holm", "BH"])
    array = inputs.numbers("p_values", p_values)
    if not array.ndim:
        raise ValueError("p_values must be a vector of tests, not a single number.")
    array = checked(_PROBABILITIES, inputs.as_dtype(array, inputs.float_dtype(array)))
    return _adjust(array, method)


@functools.partial(jax.jit, static_argnums=1)
def _adjust(p_values: Array, method: str) -> Array:
    axis, missing = p_values.ndim - 1, jnp.isnan(p_values)
    filled = jnp.where(missing, jnp.inf, p_values)
    order = jnp.argsort(filled)
    rising = jnp.take_along_axis(filled, order, axis)
    count = (~missing).sum(axis, keepdims=True).astype(rising.dtype)
    place = jnp.arange(1, rising.shape[axis] + 1, dtype=rising.dtype)
    if method == "holm":
        adjusted = lax.cummax(rising * jnp.maximum(count - place + 1, 1), axis)
    else:
        adjusted = lax.cummin(rising * count / place, axis, reverse=True)
    adjusted = jnp.take_along_axis(jnp.minimum(adjusted, 1), jnp.argsort(order), axis)
    return jnp.where(missing, jnp.nan, adjusted)
