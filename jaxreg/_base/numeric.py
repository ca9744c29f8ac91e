"""Array primitives that are more exact or quicker than their plain JAX forms."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def matmul(a: Array, b: Array) -> Array:
    """`a @ b` at full precision: by default GPUs round float32 operands to three digits."""
    return jnp.matmul(a, b, precision="highest")


def cross(a: Array, b: Array) -> Array:
    """`a.T @ b`, with the transpose made first, which XLA's CPU product runs faster on."""
    return matmul(lax.optimization_barrier(a.T), b)


def eps(x: Array) -> float:
    return float(jnp.finfo(x.dtype).eps)


def ratio(numerator: Array | float, denominator: Array) -> Array:
    """The quotient, or 0 where the denominator is 0."""
    zero = denominator == 0
    return jnp.where(zero, 0, numerator / jnp.where(zero, 1, denominator))


def entry(x: Array, index: Array) -> Array:
    """`x[index]` for an index known to be valid, without the code that wraps negative ones."""
    return lax.dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False)


def with_entry(x: Array, index: Array, value: Array) -> Array:
    """`x.at[index].set(value)` as an update in place rather than a scatter."""
    return lax.dynamic_update_index_in_dim(x, value, index, 0, allow_negative_indices=False)


def _bits(x: Array) -> Array:
    # Non-negative floats sort as their bit patterns do, with NaN on top. Integer reductions are
    # vectorised on CPUs; floating-point ones, which must look out for NaN, are not.
    return lax.bitcast_convert_type(jnp.abs(x), np.dtype(f"int{8 * x.dtype.itemsize}"))


def max_abs(x: Array, axis: int = -1) -> Array:
    """The largest absolute value along `axis`; NaN if there is one."""
    return lax.bitcast_convert_type(_bits(x).max(axis), x.dtype)


def argmax_abs(x: Array) -> Array:
    """The first index of the largest absolute value, ignoring its last log2(len(x)) bits."""
    mask = (1 << len(x).bit_length()) - 1
    bits = _bits(x)
    tagged = (bits | mask) - jnp.arange(len(x), dtype=bits.dtype)
    return (mask - (tagged.max() & mask)).astype(jnp.int32)


def power_of_two(x: Array) -> Array:
    """The power of two just below |x|. Scaling by it is exact, and its inverse is a normal number."""
    info = jnp.finfo(x.dtype)
    exponent = _bits(jnp.clip(jnp.abs(x), info.tiny, info.max / 8)) >> info.nmant
    return lax.bitcast_convert_type(exponent << info.nmant, x.dtype)
