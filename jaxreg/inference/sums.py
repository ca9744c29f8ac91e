"""Sums that are quick when short, accurate when long, and differentiable."""

from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control, shards
from jaxreg._core.inputs import is_symbolic
from jaxreg._core.numeric import matmul, once, power_of_two, square_root
from jaxreg._core.reductions import differentiable_total, max_abs

T = TypeVar("T")

MOST_IN_ONE_PRODUCT = 96  # columns; a cross-product of more skips a quarter by symmetry
_BLOCK = 2048  # rows
_LONGEST_RUN = 1024  # terms; the library sums more than this quicker


def at_most(size: int, limit: int) -> bool:
    """A size that `jax.export` leaves open counts as large."""
    return not is_symbolic(size) and size <= limit


def summed(x: Array, axis: int) -> Array:
    return differentiable_total(x, axis) if at_most(x.shape[axis], _LONGEST_RUN) else x.sum(axis)


def largest(x: Array, axis: int = -1) -> Array:
    """The largest absolute value, as a constant."""
    return max_abs(lax.stop_gradient(x), axis)


def norm(x: Array, axis: int = -1) -> Array:
    """The Euclidean norm, which overflows or underflows only if the result does."""
    unit = once(power_of_two(largest(x, axis)))
    return square_root(summed((x * jnp.expand_dims(once(1 / unit), axis)) ** 2, axis)) * unit


def times(matrix: Array, columns: Array) -> Array:
    """`matrix @ columns`. For one column, a reduction spares a call to the library."""
    if columns.shape[1] > 1:
        return matmul(matrix, columns)
    return summed(matrix * columns[:, 0], 1)[:, None]


def weighted_sum(weights: Array, rows: Array) -> Array:
    """`weights @ rows`, which a CPU would form as one running sum however many rows there are."""
    if rows.dtype == jnp.float64 or at_most(rows.shape[0], _LONGEST_RUN):
        return matmul(weights, rows)
    return (weights[:, None] * rows).sum(0)


def fold_rows(
    update: Callable[..., T], initial: T, weights: Array, X: Array, *more: Array, axis: int = 0
) -> T:
    """Call `update(result, weights, X, *more)` on cache-sized blocks along `axis`."""
    if is_symbolic(n := weights.shape[0]):
        return update(initial, weights, X, *more)
    p = X.size // n
    most = max(_BLOCK if control.on_cpu() else 2**26 // p, 2 * p)
    n_blocks = -(-n // most)
    size = -(-n // n_blocks)
    if n_blocks == 1 or shards.count(X) > 1:
        return update(initial, weights, X, *more)

    def step(k: Array, result: T) -> T:
        # The last block overlaps the one before, whose rows it gives no weight.
        start = jnp.minimum(k * size, n - size)
        own, *blocks = (
            lax.dynamic_slice_in_dim(x, start, size, axis % x.ndim) for x in (weights, X, *more)
        )
        return update(result, jnp.where(start + jnp.arange(size) >= k * size, own, 0), *blocks)

    return lax.fori_loop(0, n_blocks, step, initial)
