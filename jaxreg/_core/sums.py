"""Sums and cross-products that are quick when short, accurate when long, and differentiable."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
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
    update: Callable[..., T],
    initial: T,
    weights: Array,
    X: Array,
    *more: Array,
    axis: int = 0,
    most: int | None = None,
) -> T:
    """Call `update(result, weights, X, *more)` on blocks along `axis`, which stay in cache.

    A block has at `most` so many rows; by default, as suits the width of X.
    """
    if is_symbolic(n := weights.shape[-1]):
        return update(initial, weights, X, *more)
    p = X.size // n
    most = most or max(_BLOCK if control.on_cpu() else control.room() // p, 2 * p)
    n_blocks = -(-n // most)
    size = -(-n // n_blocks)
    if n_blocks == 1 or shards.count(X, axis) > 1:
        return update(initial, weights, X, *more)

    def step(k: Array, result: T) -> T:
        # The last block overlaps the one before, whose rows it gives no weight.
        start = jnp.minimum(k * size, n - size)
        own, *blocks = (
            lax.dynamic_slice_in_dim(x, start, size, axis % x.ndim) for x in (weights, X, *more)
        )
        return update(result, jnp.where(start + jnp.arange(size) >= k * size, own, 0), *blocks)

    return lax.fori_loop(0, n_blocks, step, initial)


def sum_rows(
    add: Callable[..., T], zeros: T, *arrays: Array, axis: int = 0, most: int | None = None
) -> T:
    """`fold_rows` for a sum. Rows on several devices are then still taken in blocks."""
    in_blocks = functools.partial(fold_rows, add, zeros, axis=axis, most=most)
    if all(shards.count(x, axis % x.ndim) == 1 for x in arrays) or control.differentiating():
        return in_blocks(*arrays)
    return shards.locally(lambda *own: lax.psum(in_blocks(*own), shards.ROWS), *arrays, axis=axis)


def weighted_gram(
    columns: Array, weights: Array, transform: Callable[[Array], Array] = lambda block: block
) -> Array:
    """Z' diag(w) Z: (q, q) for (n,) weights, or (m, q, q) for (m, n).

    Z' is `transform` of the (q, n) `columns`, which is applied to a block of rows at a time.
    """
    q, is_stack = len(columns), weights.ndim > 1

    def add(gram: Array, w: Array, block: Array) -> Array:
        block, w = transform(block), once(w)
        if is_stack or q <= MOST_IN_ONE_PRODUCT:
            weighted = once((w[..., None, :] * block).reshape(-1, block.shape[1]))
            return gram + matmul(weighted, block.T).reshape(gram.shape)
        first, second = once(block[: q // 2] * w), once(block[q // 2 :] * w)
        upper, corner = matmul(first, block.T), matmul(second, block[q // 2 :].T)
        return gram + jnp.block([[upper], [upper[:, q // 2 :].T, corner]])

    # A stack makes a weighted copy of each block for every w.
    most = max(2**18 // q // len(weights), 256) if is_stack else None
    zeros = jnp.zeros((*weights.shape[:-1], q, q), weights.dtype)
    return sum_rows(add, zeros, weights, columns, axis=1, most=most)


def symmetric_blocks(upper: Array, k: int) -> Array:
    """(k, k, ...) from the blocks at `np.triu_indices(k)`, one for each pair of outputs."""
    first, second = np.triu_indices(k)
    position = np.zeros((k, k), np.int32)
    position[first, second] = position[second, first] = np.arange(len(first))
    return upper[position]
