"""Sparse products by gathers alone, which XLA runs ten times as fast as scatters.

Each line of a matrix, a row or a column, is cut into segments of eight entries. The head holds the
first few segments of every line, and is summed in place. The tail holds what long lines have left.
"""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxreg._core import control
from jaxreg._core.numeric import entry, once
from jaxreg._core.pytree import pytree, static
from jaxreg._core.sparse import SparseMatrix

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
