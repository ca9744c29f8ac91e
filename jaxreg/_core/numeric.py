"""Array primitives that are safer, more exact or quicker than their plain JAX forms."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

T = TypeVar("T")


def matmul(a: Array, b: Array) -> Array:
    """`a @ b` at full precision: by default GPUs round float32 operands to three digits."""
    return jnp.matmul(a, b, precision="highest")


def cross(a: Array, b: Array) -> Array:
    """`a.T @ b`, with the transpose made first, which XLA's CPU product runs faster on."""
    return matmul(once(a.T), b)


def eps(x: Array) -> float:
    return float(jnp.finfo(x.dtype).eps)


def ratio(numerator: Array | float, denominator: Array) -> Array:
    """The quotient, or 0 where the denominator is 0."""
    zero = denominator == 0
    return jnp.where(zero, 0, numerator / jnp.where(zero, 1, denominator))


@jax.custom_jvp
def square_root(x: Array) -> Array:
    """With a slope of 0 at 0, where an infinite one would make every derivative NaN."""
    return jnp.sqrt(x)


square_root.defjvps(lambda tangent, root, _: tangent * ratio(0.5, root))


def nan_if(bad: Array, values: Array) -> Array:
    """NaN if `bad`, in the derivatives too."""
    return values * jnp.where(bad, jnp.nan, 1).astype(values.dtype)


def present(weights: Array) -> Array:
    """The same weights. A row of weight 0 is absent from the derivatives too."""
    return jnp.where(weights == 0, 0, weights)


def entry(x: Array, index: Array) -> Array:
    """`x[index]` for an index known to be valid, without the code that wraps negative ones."""
    return lax.dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False)


def with_entry(x: Array, index: Array, value: Array) -> Array:
    """`x.at[index].set(value)` as an update in place rather than a scatter."""
    return lax.dynamic_update_index_in_dim(x, value, index, 0, allow_negative_indices=False)


def diagonal(matrix: Array) -> Array:
    return matrix.ravel()[:: len(matrix) + 1]


def masked(system: Array, free: Array, added: Array | float = 0) -> Array:
    """With `added` on the diagonal where `free`, and the identity elsewhere."""
    return jnp.where(free[:, None] & free, system, 0) + jnp.diag(
        jnp.where(free, added, 1).astype(system.dtype)
    )


def bits(x: Array) -> Array:
    """The bit pattern of |x|. These integers sort as the floats do, with NaN on top."""
    return lax.bitcast_convert_type(jnp.abs(x), np.dtype(f"int{8 * x.dtype.itemsize}"))


def clip(x: Array, low: Array | float, high: Array | float) -> Array:
    """`jnp.clip` in a third of the instructions, as it does not look for NaN in the limits."""
    return jnp.where(x < low, low, jnp.where(x > high, high, x))


def once(x: Array) -> Array:
    """Have `x` computed once. XLA would recompute it for each entry that it is broadcast to."""
    return lax.optimization_barrier(x)


def power_of_two(x: Array) -> Array:
    """The power of two just below |x|. Scaling by it is exact, and its inverse is normal."""
    info = jnp.finfo(x.dtype)
    exponent = bits(jnp.clip(jnp.abs(x), info.tiny, info.max / 8)) >> info.nmant
    return lax.bitcast_convert_type(exponent << info.nmant, x.dtype)


def elementwise_slope(function: Callable[[Array], Array], x: Array) -> Array:
    """The derivative of a `function` that acts on each entry alone."""
    return jax.jvp(function, (x,), (jnp.ones_like(x),))[1]


def bisect(is_below: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """For each entry, where `is_below` turns false, to rounding. It has no derivatives."""

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        below = is_below(middle := (ends[0] + ends[1]) / 2)
        return jnp.where(below, middle, ends[0]), jnp.where(below, ends[1], middle)

    return lax.fori_loop(0, jnp.finfo(low.dtype).nmant + 4, halve, (low, high))[1]


def _if_finite(factorise: Callable[[Array], T], matrix: Array) -> T:
    """NaN for a matrix that is not finite: a GPU's iteration on it may never end."""
    bad = ~jnp.isfinite(matrix).all()
    return jax.tree.map(lambda x: nan_if(bad, x), factorise(jnp.where(bad, 0, matrix)))


def eigh(matrix: Array) -> tuple[Array, Array]:
    """The rising eigenvalues and the eigenvectors of one symmetric matrix."""
    # The mean with the transpose comes before the check, as it may overflow.
    factorise = functools.partial(jnp.linalg.eigh, symmetrize_input=False)
    return _if_finite(factorise, (matrix + matrix.T) / 2)


def singular_values(matrix: Array) -> Array:
    """Of one matrix, from the largest down."""
    return _if_finite(jnp.linalg.svdvals, matrix)
