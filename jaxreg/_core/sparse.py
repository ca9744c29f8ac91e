"""Sparse matrices: the one plain form that they are brought to, and products with it.

Products use gathers alone, which XLA runs ten times as fast as scatters.
Each line of a matrix, a row or a column, is cut into segments of eight entries. The head holds the
first few segments of every line, and is summed in place. The tail holds what long lines have left.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxreg._core import control, inputs
from jaxreg._core.numeric import entry, once
from jaxreg._core.pytree import pytree, static

MAX_STORED = 2**30  # packing pads them, and JAX indexes with 32 bits
# A matrix with no more entries than this is made dense: that compiles and runs sooner.
MOST_TO_FILL = 2**18
_INDEX = np.dtype(np.int32)


@pytree
class SparseMatrix:
    """Entries sorted by row, none repeated. Padding follows, with value 0 and row n, column p."""

    values: Array
    row: Array
    column: Array
    by_column: Array  # the order that sorts the entries by column
    shape: tuple[int, int] = static()

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def __len__(self) -> int:
        return self.shape[0]


def is_sparse(value: Any) -> bool:
    return hasattr(value, "tocsr") or type(value).__module__.startswith("jax.experimental.sparse")


def checked(name: str, value: Any) -> Any:
    """`inputs.matrix`, but a sparse matrix is allowed, and left as it is."""
    if not is_sparse(value):
        return inputs.matrix(name, value)
    if len(value.shape) != 2 or 0 in value.shape or max(value.shape) > MAX_STORED:
        raise ValueError(
            f"{name} must have shape (rows, columns), each from 1 to {MAX_STORED:,}, not "
            f"{value.shape}."
        )
    inputs.numbers(name, np.zeros(0, value.dtype))
    return value


def as_dtype(name: str, value: Any, dtype: np.dtype) -> Any:
    """`inputs.as_dtype` of a `checked` matrix. A large sparse one becomes a `SparseMatrix`."""
    if not is_sparse(value):
        return inputs.as_dtype(value, dtype)
    small = math.prod(value.shape) <= MOST_TO_FILL
    if not hasattr(value, "tocsr"):
        value = value.to_bcoo() if hasattr(value, "to_bcoo") else value
        if not hasattr(value, "update_layout"):
            raise TypeError(f"{name} must be BCOO or BCSR, not {type(value).__name__}.")
        with jax.ensure_compile_time_eval():
            value = value.update_layout(n_batch=0, n_dense=0)
        if inputs.any_traced(value):
            return value.astype(dtype).todense() if small else _from_traced(value.astype(dtype))
        value = _as_scipy(value)
    if small:
        return inputs.as_dtype(value.toarray(), dtype)
    return _from_scipy(name, value.tocsr(), dtype)


def _as_scipy(matrix: Any) -> Any:
    from scipy.sparse import coo_array

    indices = np.asarray(matrix.indices)
    real = (indices < matrix.shape).all(1)  # BCOO pads with indices that are out of bounds
    return coo_array((np.asarray(matrix.data)[real], indices[real].T), matrix.shape)


def _from_scipy(name: str, matrix: Any, dtype: np.dtype) -> SparseMatrix:
    if matrix.nnz > MAX_STORED:
        raise ValueError(f"{name} stores {matrix.nnz:,} entries; the limit is {MAX_STORED:,}.")
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    (n, p), count = matrix.shape, int(matrix.nnz)
    # Rounded up by at most an eighth, so that similar matrices share a compiled program.
    step = max(1 << max(count.bit_length() - 4, 0), 256)
    size = max(-(-count // step), 1) * step
    positions = np.arange(size, dtype=np.int32)
    numbered = type(matrix)((positions[:count], matrix.indices, matrix.indptr), matrix.shape)

    def padded(values: np.ndarray, fill: Any, dtype: np.dtype = _INDEX) -> Any:
        result = inputs.aligned_empty((size,), dtype)
        result[:count], result[count:] = values, fill
        return result

    return SparseMatrix(
        values=padded(matrix.data[:count], 0, dtype),
        row=padded(np.repeat(np.arange(n, dtype=np.int32), np.diff(matrix.indptr)), n),
        column=padded(matrix.indices[:count], p),
        by_column=padded(numbered.tocsc().data, size - 1),
        shape=(int(n), int(p)),
    )


@jax.jit
def _from_traced(matrix: Any) -> SparseMatrix:
    matrix = matrix.sum_duplicates(nse=max(matrix.nse, 1))
    row, column = matrix.indices.astype(jnp.int32).T
    real = (row < matrix.shape[0]) & (column < matrix.shape[1])
    row, column = jnp.where(real, row, matrix.shape[0]), jnp.where(real, column, matrix.shape[1])
    by_column = jnp.argsort(column).astype(jnp.int32)
    return SparseMatrix(jnp.where(real, matrix.data, 0), row, column, by_column, matrix.shape)


_SEGMENT = 8
_TAIL_BLOCK = 2048  # segments per turn of a loop that stops at the last one in use


def _gather(values: Array, index: Array) -> Array:
    return jnp.asarray(values).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


@pytree
class Segments:
    index: Array  # (..., 8)
    values: Array  # (..., 8) 0 where padded

    def times(self, table: Array) -> Array:
        terms = [
            self.values[:, k, None] * _gather(table, self.index[:, k]) for k in range(_SEGMENT)
        ]
        while len(terms) > 1:  # in pairs, so that no addition waits for all before it
            terms = [a + b for a, b in zip(terms[::2], terms[1::2], strict=True)]
        return terms[0]


@pytree
class Packed:
    """A matrix of shape (lines, width)."""

    head: Segments  # (layers, lines, 8)
    depth: Array  # () the layers that are in use
    tail: Segments  # (capacity, 8)
    used: Array  # (capacity,) the tail's segments that belong to these lines, then padding
    owner: Array  # (capacity,) the line of each of those; `lines` for padding
    width: int = static()

    @staticmethod
    def of(line: Array, index: Array, values: Array, shape: tuple[int, int]) -> "Packed":
        """From entries sorted by line. Those whose line is out of bounds come last."""
        lines, depth = shape[0], -(-9 * len(line) // (8 * _SEGMENT * shape[0]))
        lengths = jnp.zeros(lines, jnp.int32).at[line].add(jnp.int32(1), mode="drop")
        stops = jnp.cumsum(lengths, dtype=jnp.int32)

        def segments(line: Array, number: Array) -> Segments:
            first = (stops - lengths).at[line].get(mode="clip") + _SEGMENT * number
            position = once(first)[..., None] + jnp.arange(_SEGMENT, dtype=jnp.int32)
            real = position < once(stops.at[line].get(mode="fill", fill_value=0))[..., None]
            position = jnp.where(real, position, 0)
            return Segments(*(jnp.where(real, _gather(x, position), 0) for x in (index, values)))

        counts = jnp.maximum(-(-lengths // _SEGMENT) - depth, 0)
        ends = jnp.cumsum(counts, dtype=jnp.int32)
        used = jnp.arange(-(-len(line) // _SEGMENT), dtype=jnp.int32)
        owner = jnp.cumsum(jnp.zeros_like(used).at[ends].add(1, mode="drop"), dtype=jnp.int32)
        number = depth + used - (ends - counts).at[owner].get(mode="clip")
        grid = jnp.indices((depth, lines), jnp.int32)
        head, tail = segments(grid[1], grid[0]), segments(owner, number)
        return Packed(head, jnp.int32(depth), tail, used, owner, shape[1])

    @staticmethod
    def rows_of(matrix: SparseMatrix) -> "Packed":
        return Packed.of(matrix.row, matrix.column, matrix.values, matrix.shape)

    def __len__(self) -> int:
        return self.head.index.shape[1]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def dtype(self) -> Any:
        return self.head.values.dtype

    def inner(self, vectors: Array) -> Array:
        """(..., lines) the product of each line with (..., width) `vectors`."""
        product = _product if control.differentiating() else _batched_product
        table = once(vectors.reshape(-1, self.width).T)
        return product(self, table).T.reshape(*vectors.shape[:-1], len(self))

    def take(self, lines: Array) -> "Packed":
        """A line that is asked for twice is whole only the first time."""
        count, capacity = len(lines), len(self.used)
        slot = jnp.full(len(self) + 1, count, jnp.int32)
        owner = slot.at[lines].min(jnp.arange(count, dtype=jnp.int32))[self.owner]
        (order,) = jnp.nonzero(owner < count, size=capacity, fill_value=capacity)
        return dataclasses.replace(
            self,
            head=jax.tree.map(lambda x: jnp.take(x, lines, axis=1, mode="clip"), self.head),
            used=self.used.at[order].get(mode="clip"),
            owner=owner.at[order].get(mode="fill", fill_value=count),
        )

    def take_across(self, positions: Array) -> "Packed":
        """With the given positions of every line alone. One more comes last, for all the others."""
        count = len(positions)
        slot = jnp.full(self.width, count, jnp.int32)
        slot = slot.at[positions].set(jnp.arange(count, dtype=jnp.int32))
        head, tail = (Segments(_gather(slot, s.index), s.values) for s in (self.head, self.tail))
        head, depth = _closed_up(head, (head.index < count) & (head.values != 0))
        return dataclasses.replace(self, head=head, depth=depth, tail=tail, width=count + 1)

    def map(self, function: Callable[[Array], Array]) -> "Packed":
        """`function` of every entry. It must leave 0 as it is."""
        head, tail = (Segments(s.index, function(s.values)) for s in (self.head, self.tail))
        return dataclasses.replace(self, head=head, tail=tail)

    def sums(self, term: Callable[..., Array], along: Array, *by_line: Array) -> Array:
        """(lines,) sums of `term(value, along[position], *by_line[line])` over the nonzeros."""

        def summed(segments: Segments, *own: Array) -> Array:
            terms = term(segments.values, _gather(along, segments.index), *own)
            return jnp.where(segments.values == 0, 0, terms).sum(-1)

        head = summed(self.head, *(values[:, None] for values in by_line)).sum(0)
        tail = jax.tree.map(lambda x: x[self.used], self.tail)
        owned = (values.at[self.owner].get(mode="clip")[:, None] for values in by_line)
        return head.at[self.owner].add(summed(tail, *owned), mode="drop")

    def dense(self) -> Array:
        line = jnp.arange(len(self))[:, None]
        head = jnp.zeros(self.shape, self.dtype).at[line, self.head.index].add(self.head.values)

        def add(result: Array, owner: Array, tail: Segments) -> Array:
            return result.at[owner[:, None], tail.index].add(tail.values, mode="drop")

        return self._over_tail(add, head)

    def _over_tail(self, add: Callable[[Array, Array, Segments], Array], start: Array) -> Array:
        capacity = len(self.used)
        size = min(_TAIL_BLOCK, capacity) if control.on_cpu() else capacity

        def block(k: Array | int, result: Array, size: int = size) -> Array:
            position = k * size + jnp.arange(size, dtype=jnp.int32)
            owner = self.owner.at[position].get(mode="fill", fill_value=len(self))
            used = self.used.at[position].get(mode="clip")
            return add(result, owner, jax.tree.map(lambda x: _gather(x, used), self.tail))

        if control.differentiating():
            return block(0, start, capacity)
        count = jnp.searchsorted(self.owner == len(self), True, method="scan_unrolled")
        return lax.fori_loop(jnp.int32(0), -(-count.astype(jnp.int32) // size), block, start)


def _closed_up(head: Segments, kept: Array) -> tuple[Segments, Array]:
    """Each line's `kept` entries moved to its front, and how many layers they fill."""
    layers, lines, _ = kept.shape
    first = _SEGMENT * jnp.arange(lines, dtype=jnp.int32)[:, None]

    def add_layer(k: Array, state: tuple[Segments, Array]) -> tuple[Segments, Array]:
        (packed, count), (layer, keep) = state, jax.tree.map(lambda x: entry(x, k), (head, kept))
        counts = list(itertools.accumulate(keep.T.astype(jnp.int32), initial=count))
        rank = jnp.stack(counts[:-1], axis=1)
        place = rank // _SEGMENT * (lines * _SEGMENT) + first + rank % _SEGMENT
        place = once(jnp.where(keep, place, kept.size))

        def placed(old: Array, new: Array) -> Array:
            return old.at[place].set(new, mode="drop", wrap_negative_indices=False)

        return jax.tree.map(placed, packed, layer), counts[-1]

    empty = jax.tree.map(lambda x: jnp.zeros(x.size, x.dtype), head)
    packed, count = lax.fori_loop(0, layers, add_layer, (empty, jnp.zeros(lines, jnp.int32)))
    return jax.tree.map(lambda x: x.reshape(kept.shape), packed), -(-count.max() // _SEGMENT)


def _product(matrix: Packed, table: Array) -> Array:
    """Several vectors, side by side in the rows of `table`, share each gather."""

    def add_layer(k: Array, result: Array) -> Array:
        return result + jax.tree.map(lambda x: entry(x, k), matrix.head).times(table)

    def add_tail(result: Array, owner: Array, tail: Segments) -> Array:
        return result.at[owner].add(once(tail.times(table)), mode="drop")

    zeros = jnp.zeros((len(matrix), table.shape[1]), table.dtype)
    depth = len(matrix.head.index) if control.differentiating() else matrix.depth
    head = lax.fori_loop(0, depth, control.recomputed(add_layer), zeros)
    return matrix._over_tail(add_tail, head)


_batched_product = custom_vmap(_product)


@_batched_product.def_vmap
def _(size: int, batched: list[Any], matrix: Packed, table: Array) -> tuple[Array, bool]:
    if any(jax.tree.leaves(batched[0])):
        axes = jax.tree.map(lambda each: 0 if each else None, tuple(batched))
        return jax.vmap(_product, axes)(matrix, table), True
    side_by_side = _batched_product(matrix, jnp.moveaxis(table, 0, 1).reshape(matrix.width, -1))
    return jnp.moveaxis(side_by_side.reshape(len(matrix), size, -1), 1, 0), True
