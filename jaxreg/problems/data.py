"""The rows of a regression, and passes over them in chunks that stay in cache."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control, shards
from jaxreg._core.inputs import is_symbolic
from jaxreg._core.numeric import present
from jaxreg._core.pytree import pytree, static
from jaxreg._core.reductions import total
from jaxreg._core.sparse import Packed, SparseMatrix
from jaxreg._core.sums import at_most

T = TypeVar("T")


@pytree
class Data:
    X: Any  # (n, p) an array, or the `Packed` rows of `sparse`
    y: Array  # (n, ...) for least squares, less the offset
    weights: Array  # (n,) summing to 1
    size: Array  # (p + 1,) mean |value| in each column of X and in y; not finite if one is not
    sparse: SparseMatrix | None = None

    @staticmethod
    def of(
        X: Array | SparseMatrix, y: Array, weights: Array | None, size: Array | None = None
    ) -> "Data":
        if weights is None:
            weights = jnp.full(y.shape[:1], 1 / y.shape[0], X.dtype)
        else:
            weights = present(weights) / lax.stop_gradient(weights.max())
            weights = weights / weights.sum()
        size = _sizes(*lax.stop_gradient((X, y, weights))) if size is None else size
        if isinstance(X, SparseMatrix):
            return Data(Packed.rows_of(X), y, weights, size, X)
        return Data(X, y, weights, size)

    @property
    def n_devices(self) -> int:
        return shards.count(self.X, 0)

    def locally(self, function: Callable[["Data"], T], out_axis: int | None = None) -> T:
        """`function` of each device's own rows, as in `shards.locally`."""

        def of_own(X: Array, y: Array, weights: Array) -> T:
            return function(Data(X, y, weights, self.size))

        return shards.locally(of_own, self.X, self.y, self.weights, out_axis=out_axis)


def _sizes(X: Array | SparseMatrix, y: Array, weights: Array) -> Array:
    if isinstance(X, SparseMatrix):
        terms = jnp.abs(X.values) * _take(weights, X.row)
        x_size = jnp.zeros(X.shape[1], X.dtype).at[X.column].add(terms, mode="drop")
    else:
        x_size = (jnp.abs(X) * weights[:, None]).sum(0)
    return jnp.append(x_size, mean_size(y, weights))


def mean_size(y: Array, weights: Array) -> Array:
    return (jnp.abs(y.T) * weights).sum()


@pytree
class Chunk:
    """A fixed number of rows. Padding repeats real rows, with weight 0."""

    X: Any
    y: Array
    weights: Array
    index: Array  # of each row in the data
    position: Array  # of each row within `Rows.order`


@pytree
class Rows:
    """The rows `order[start:stop]`. Their number may be traced."""

    order: Array | None  # None is the data's own order, from its first row
    start: Array | int
    stop: Array | int
    typical: int = static()  # a number of rows that is rarely exceeded
    most: int | None = static(default=None)  # and one that never is, if less than all

    @staticmethod
    def all(data: Data) -> "Rows":
        return Rows(None, 0, data.y.shape[0], data.y.shape[0])

    def chunk(self, data: Data, first: Array, size: int | None = None) -> Chunk:
        """The chunk that begins at position `first`.

        No row leaves its device: each adds `size` of its own, after skipping `first - start`.
        """
        size = size or self._chunk_size(data)
        if data.n_devices > 1:
            return data.locally(lambda own: self._own_chunk(own, first - self.start, size), 0)
        position = first + jnp.arange(size, dtype=jnp.int32)
        if (
            self.order is None
            and position.shape == data.weights.shape
            and control.differentiating()
        ):
            weights = jnp.where(position < self.stop, data.weights, 0)
            return Chunk(data.X, data.y, weights, position, position)
        index = (
            jnp.minimum(position, data.y.shape[0] - 1)
            if self.order is None
            else _take(self.order, position)
        )
        weights = jnp.where(position < self.stop, _take(data.weights, index), 0)
        X = _take(data.X, index) if data.sparse is None else data.X.take(index)
        return Chunk(X, _take(data.y, index), weights, index, position)

    def within(self, own: Data) -> tuple["Rows", Array]:
        """Inside `Data.locally`: those of the rows that are in `own`, and their positions here."""
        n, typical = len(own.y), self._typical_share(lax.axis_size(shards.ROWS))
        lowest = n * lax.axis_index(shards.ROWS)
        if self.order is None:
            positions = lowest + jnp.arange(n, dtype=jnp.int32)
            return Rows(None, 0, jnp.clip(self.stop - lowest, 0, n), typical), positions
        # A search of all of `order` is the same for every fold, so XLA can hoist it.
        window = jnp.arange(self.most or len(self.order), dtype=jnp.int32)
        window += self.start if len(window) < len(self.order) else 0
        index = _take(self.order, window) - lowest
        is_own = (index >= 0) & (index < n)
        (found,) = jnp.nonzero(is_own, size=len(window))
        start, stop = (total(is_own & (window < end)) for end in (self.start, self.stop))
        order = jnp.clip(_take(index, found), 0, n - 1)
        return Rows(order, start, stop, typical), _take(window, found)

    def _own_chunk(self, own: Data, skipped: Array, size: int) -> Chunk:
        rows, positions = self.within(own)
        chunk = rows.chunk(own, rows.start + skipped, min(size, len(positions), len(own.y)))
        index = chunk.index + len(own.y) * lax.axis_index(shards.ROWS)
        position = jnp.where(
            chunk.position < rows.stop, _take(positions, chunk.position), self.stop
        )
        return dataclasses.replace(chunk, index=index, position=position)

    def _longest_share(self, own: Data) -> Array:
        rows, _ = self.within(own)
        return lax.pmax(rows.stop - rows.start, shards.ROWS)

    def _typical_share(self, n_devices: int) -> int:
        """`typical` for one of the devices, which shuffled rows do not fall on quite evenly."""
        if n_devices == 1:
            return self.typical
        even = -(-self.typical // n_devices)
        return even if self.order is None else min(even + 3 * math.isqrt(even), self.typical)

    def reduce(
        self, data: Data, update: Callable[[T, Array], T], initial: T, seldom: bool = False
    ) -> T:
        """Call `update` with the first position of each chunk in turn.

        An empty chunk must change nothing. `seldom` says that there are usually no rows.
        """

        def step(carry: tuple[Array, T]) -> tuple[Array, T]:
            first, result = carry
            return first + self._chunk_size(data), update(result, first)

        start, stop = jnp.asarray(self.start, jnp.int32), self.stop
        if control.differentiating() and seldom:
            return control.once_if(start < stop, lambda sofar: update(sofar, start), initial)
        if control.differentiating() or (self._is_one_chunk(data) and not seldom):
            return update(initial, start)
        if data.n_devices > 1:
            stop = start + data.locally(self._longest_share)
        return lax.while_loop(lambda carry: carry[0] < stop, step, (start, initial))[1]

    def _is_one_chunk(self, data: Data) -> bool:
        """Whether an accelerator may spare itself the loop, and its waits."""
        most = data.y.shape[0] if self.most is None else self.most
        alone = not control.on_cpu() and data.n_devices == 1
        return alone and at_most(most, self._chunk_size(data))

    def _chunk_size(self, data: Data) -> int:
        """The size of equal chunks that cover the typical number of rows with little padding."""
        if control.differentiating():
            return data.y.shape[0] if self.most is None else self.most
        p, typical = data.X.shape[1], self._typical_share(data.n_devices)
        in_cache = 1024 if data.n_devices == 1 else 4096  # devices wait for each other every chunk
        most = min(2**21 // p, in_cache) if control.on_cpu() else control.room() // p
        most = most if data.sparse is None else 8192
        if is_symbolic(typical):
            return min(max(most, 64), 1024)
        n_chunks = -(-typical // max(most, 64))
        return -(-typical // n_chunks)


def _take(array: Array, index: Array) -> Array:
    return jnp.take(array, index, axis=0, mode="clip")
