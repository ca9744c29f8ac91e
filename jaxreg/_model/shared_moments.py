"""Moments for many responses on one X, whose products with itself are formed once."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._base.numeric import matmul, power_of_two, ratio
from jaxreg._base.pytree import pytree
from jaxreg._model.data import Data, Rows
from jaxreg._model.moments import Moments, moments_of


@pytree
class Border:
    """What a response adds to the moments of X."""

    anchor: Array  # ()
    shift: Array  # ()
    products: Array  # (p + 1,) the last row of the scatter


@pytree
class SharedMoments:
    """Of each of some blocks of rows. In a batch, `of_x` is the same for all members."""

    size: Array  # as in `Data`
    of_x: Moments  # with y = 0
    border: Border

    def blocks(self) -> Moments:
        x, y = self.of_x, self.border
        scatter = x.scatter.at[:, -1].set(y.products).at[:, :, -1].set(y.products)
        anchor, shift = x.anchor.at[:, -1].set(y.anchor), x.shift.at[:, -1].set(y.shift)
        return Moments(x.weight, anchor, shift, scatter)


def moments_by_block(data: Data, blocks: Rows) -> Moments:
    """For `blocks` whose `start` and `stop` are vectors."""
    return lax.map(
        lambda ends: moments_of(data, _block(blocks, *ends)), (blocks.start, blocks.stop)
    )


def borders_by_block(data: Data, blocks: Rows, of_x: Moments, x_size: Array) -> Border:
    """Under `vmap` over y, one matrix product per chunk serves all responses.

    `x_size` is the part of `data.size` that the batch shares.
    """
    return lax.map(
        lambda each: _border(data, _block(blocks, *each[:2]), each[2], x_size),
        (blocks.start, blocks.stop, of_x),
    )


def _block(blocks: Rows, start: Array, stop: Array) -> Rows:
    return dataclasses.replace(blocks, start=start, stop=stop)


def _border(data: Data, rows: Rows, of_x: Moments, x_size: Array) -> Border:
    shrink, shrink_y = 1 / power_of_two(x_size), 1 / power_of_two(data.size[-1])

    def add_mean(sofar: tuple[Array, Array, Array], first: Array) -> tuple[Array, Array, Array]:
        (seen, anchor, offset), chunk = sofar, rows.chunk(data, first)
        y = jnp.where(chunk.weights > 0, chunk.y * shrink_y, 0)
        anchor = jnp.where(seen, anchor, y[jnp.argmax(chunk.weights)])
        return seen | chunk.weights.any(), anchor, offset + (chunk.weights * (y - anchor)).sum()

    zero = jnp.zeros((), data.y.dtype)
    _, anchor, offset = rows.reduce(data, add_mean, (jnp.bool_(False), zero, zero))
    shift = ratio(offset, of_x.weight)

    def add_products(sofar: Array, first: Array) -> Array:
        chunk = rows.chunk(data, first)
        counted = chunk.weights > 0
        x = jnp.where(counted[:, None], chunk.X * shrink - of_x.anchor[:-1] - of_x.shift[:-1], 0)
        y = jnp.where(counted, chunk.y * shrink_y - anchor - shift, 0)
        return sofar + jnp.append(matmul(chunk.weights * y, x), (chunk.weights * y * y).sum())

    return Border(anchor, shift, rows.reduce(data, add_products, jnp.zeros_like(of_x.anchor)))
