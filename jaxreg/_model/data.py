"""The rows of a regression, and passes over them in chunks that stay in cache."""

from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._base import control
from jaxreg._base.numeric import max_abs
from jaxreg._base.pytree import pytree, static

T = TypeVar("T")


@pytree
class Data:
    X: Array  # (n, p)
    y: Array  # (n,) less the offset
    weights: Array  # (n,) summing to 1
    peak: Array  # (p + 1,) largest |value| in each column of X and in y; not finite if one is not

    @staticmethod
    def of(X: Array, y: Array, weights: Array | None) -> "Data":
        def peak(values: Array) -> Array:
            if weights is not None:
                counted = (weights > 0)[:, None] | ~jnp.isfinite(values)
                values = jnp.where(counted, values, 0)
            return max_abs(values, axis=0)

        relative = jnp.ones_like(y) if weights is None else weights / weights.max()
        return Data(X, y, relative / relative.sum(), jnp.concatenate([peak(X), peak(y[:, None])]))


@pytree
class Chunk:
    """A fixed number of rows. Padding repeats real rows, with weight 0."""

    X: Array
    y: Array
    weights: Array
    position: Array  # of each row within `Rows.order`


@pytree
class Rows:
    """The rows `order[start:stop]`. Their number may be traced."""

    order: Array | None  # None is the data's own order
    start: Array | int
    stop: Array | int
    typical: int = static()  # a number of rows that is rarely exceeded

    @staticmethod
    def all(data: Data) -> "Rows":
        return Rows(None, 0, len(data.y), len(data.y))

    def reduce(self, data: Data, update: Callable[[T, Chunk], T], initial: T) -> T:
        """Pass each chunk to `update` in turn."""
        size = _chunk_size(self.typical, data.X.shape[1])

        def step(carry: tuple[Array, T]) -> tuple[Array, T]:
            first, result = carry
            position = first + jnp.arange(size, dtype=jnp.int32)
            index = position if self.order is None else _take(self.order, position)
            weights = jnp.where(position < self.stop, _take(data.weights, index), 0)
            chunk = Chunk(_take(data.X, index), _take(data.y, index), weights, position)
            return first + size, update(result, chunk)

        start = jnp.asarray(self.start, jnp.int32)
        return lax.while_loop(lambda carry: carry[0] < self.stop, step, (start, initial))[1]


def _take(array: Array, index: Array) -> Array:
    return jnp.take(array, index, axis=0, mode="clip")


def _chunk_size(n_rows: int, n_columns: int) -> int:
    """The size of equal chunks that cover `n_rows` with next to no padding."""
    entries = 2**26 if control.lockstep() else 2**21
    most = max(entries // n_columns, 64)
    most = most if control.lockstep() else min(most, 2048)
    n_chunks = -(-n_rows // most)
    return -(-n_rows // n_chunks)
