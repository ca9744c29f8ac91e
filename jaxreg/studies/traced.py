"""A study inside a trace: a loop over chunks, each sliced from where the batch lies."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.studies.arguments import Arguments
from jaxreg.studies.member import Member, bits


def in_chunks(member: Member, shared: list[Any], arguments: Arguments, most: int) -> list[Array]:
    """The stacked results. `lax.map` would copy the batch, unless the chunks divided it."""
    batch, axes = zip(*((bits(x), axis) for x, axis in arguments.as_given), strict=True)
    together, size = jax.vmap(member, (None, list(axes))), arguments.size
    if size <= most:
        return together(shared, list(batch))
    n_chunks = -(-size // most)
    length = -(-size // n_chunks)

    def chunk(start: Array) -> list[Array]:
        pairs = zip(batch, axes, strict=True)
        return together(shared, [lax.dynamic_slice_in_dim(x, start, length, k) for x, k in pairs])

    def add(k: Array, stacks: list[Array]) -> list[Array]:
        start = jnp.minimum(k * length, size - length)  # the last overlaps the one before
        # Reverse mode would otherwise keep the working memory of every chunk.
        pairs = zip(stacks, jax.checkpoint(chunk, prevent_cse=False)(start), strict=True)
        return [lax.dynamic_update_slice_in_dim(stack, x, start, 0) for stack, x in pairs]

    empty = [jnp.zeros((size, *x.shape), x.dtype) for x in member.outputs]
    return lax.fori_loop(0, n_chunks, add, empty)
