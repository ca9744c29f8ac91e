"""`vmap` as a loop over equal chunks, which bounds its memory."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import jaxpr_as_fun

from jaxreg._core import shards
from jaxreg._core.footprint import working_bytes
from jaxreg._core.inputs import is_symbolic

T = TypeVar("T")


def most_within(budget: int, jaxpr: Any, own: Sequence[Any]) -> int:
    """How many members of a batch fit `budget` bytes, if each has its `own` inputs to `jaxpr`."""
    return max(budget // max(working_bytes(jaxpr, own), 1), 1)


def map_within(budget: int, function: Callable[..., T], batched: Sequence[bool], args: Any) -> T:
    """`vmap(function)(*args)` over the leaves that are `batched`, in `budget` bytes."""
    leaves, structure = jax.tree.flatten(args)
    batch = list(itertools.compress(leaves, batched))

    def member(own: Sequence[Array]) -> T:
        given = iter(own)
        filled = [next(given) if each else x for x, each in zip(leaves, batched, strict=True)]
        return function(*jax.tree.unflatten(structure, filled))

    if any(is_symbolic(x.size) for x in leaves):
        return jax.vmap(member)(batch)
    types = [x.update(shape=x.shape[1:]) for x in map(jax.typeof, batch)]
    program, shapes = jax.make_jaxpr(member, return_shape=True)(types)
    most = most_within(budget, program.jaxpr, program.jaxpr.invars[-len(batch) :])

    def run(batch: list[Array]) -> list[Array]:
        return loop(lambda own: jaxpr_as_fun(program)(*own), batch, [0] * len(batch), most)

    size, n_shares = batch[0].shape[0], _count_shares(batch)
    if n_shares == 1 or size <= most:
        results = run(batch)
    else:  # a slice across the shares would copy the batch to every device
        shares = [x.reshape(n_shares, size // n_shares, *x.shape[1:]) for x in batch]
        results = [x.reshape(size, *x.shape[2:]) for x in jax.vmap(run)(shares)]
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _count_shares(batch: list[Array]) -> int:
    """The devices that XLA may have spread the members over. Types show only the mesh."""
    meshes = [jax.typeof(x).sharding.mesh for x in batch]
    counts = (
        math.prod(mesh.shape[axis] for axis in mesh.auto_axes if axis != shards.ROWS)
        for mesh in meshes
    )
    return math.gcd(max(counts), batch[0].shape[0])


def loop(
    member: Callable[[list[Array]], list[Array]],
    batch: Sequence[Array],
    axes: Sequence[int],
    most: int,
) -> list[Array]:
    """Slice chunks from where the batch lies. `lax.map` would copy it, unless they divided it."""
    together, size = jax.vmap(member, (list(axes),)), batch[0].shape[axes[0]]
    if size <= most:
        return together(list(batch))
    n_chunks = -(-size // most)
    length = -(-size // n_chunks)
    slicers = [_slicer(x, axis, length) for x, axis in zip(batch, axes, strict=True)]

    def chunk(start: Array) -> list[Array]:
        return together([slicer(start) for slicer in slicers])

    # Reverse mode would otherwise keep the working memory of every chunk.
    chunk = jax.checkpoint(chunk, prevent_cse=False)

    def add(stacks: list[Array], start: Array) -> tuple[list[Array], None]:
        pairs = zip(stacks, chunk(start), strict=True)
        return [lax.dynamic_update_slice_in_dim(stack, x, start, 0) for stack, x in pairs], None

    # The last chunk overlaps the one before.
    starts = jnp.minimum(jnp.arange(n_chunks) * length, size - length)
    shapes = jax.eval_shape(chunk, starts[0])
    return lax.scan(add, [jnp.zeros((size, *x.shape[1:]), x.dtype) for x in shapes], starts)[0]


def _slicer(x: Array, axis: int, length: int) -> Callable[[Array], Array]:
    # With the later axes merged, XLA cannot transpose the whole batch to suit a chunk's layout.
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    flat = x.reshape(*before, x.shape[axis], math.prod(after))
    return lambda start: lax.dynamic_slice_in_dim(flat, start, length, axis).reshape(
        *before, length, *after
    )
