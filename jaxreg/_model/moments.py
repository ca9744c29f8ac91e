"""Weighted means and centred cross-products of [X, y], which add up across sets of rows.

Each column is first divided by a power of two near its peak, so that no square overflows.
"""

import jax.numpy as jnp
from jax import Array

from jaxreg._base.numeric import argmax_abs, cross, entry, matmul, power_of_two, ratio
from jaxreg._base.pytree import pytree
from jaxreg._model.data import Chunk, Data, Rows


@pytree
class Moments:
    """The mean is kept as a row of the data plus a shift.

    Differences between means then lose nothing when the means are huge, and a constant column has
    a scatter of exactly 0.
    """

    weight: Array  # ()
    anchor: Array  # (p + 1,)
    shift: Array  # (p + 1,)
    scatter: Array  # (p + 1, p + 1) sum of weight * deviation * deviation

    def mean_from(self, other: "Moments") -> Array:
        """This mean less that of `other`."""
        return (self.anchor - other.anchor) + (self.shift - other.shift)

    def __add__(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        share = ratio(other.weight, weight)
        gap = other.mean_from(self)
        scatter = self.scatter + other.scatter + (self.weight * share * gap)[:, None] * gap
        keep = self.weight >= other.weight
        anchor = jnp.where(keep, self.anchor, other.anchor)
        shift = jnp.where(keep, self.shift + share * gap, other.shift - (1 - share) * gap)
        return Moments(weight, anchor, shift, scatter)

    def __sub__(self, part: "Moments") -> "Moments":
        """The moments without `part`. Digits cancel if it holds most of a column's scatter."""
        return self + Moments(-part.weight, part.anchor, part.shift, -part.scatter)


def moments_of(data: Data, rows: Rows) -> Moments:
    shrink = 1 / power_of_two(data.peak)

    def add(total: Moments, chunk: Chunk) -> Moments:
        weights = chunk.weights
        values = jnp.concatenate([chunk.X, chunk.y[:, None]], axis=1)
        values = jnp.where((weights > 0)[:, None], values * shrink, 0)
        anchor = entry(values, argmax_abs(weights))
        weight = weights.sum()
        shift = ratio(matmul(weights, values - anchor), weight)
        centred = (values - anchor - shift) * jnp.sqrt(weights)[:, None]
        return total + Moments(weight, anchor, shift, cross(centred, centred))

    zeros = jnp.zeros_like(shrink)
    return rows.reduce(data, add, Moments(zeros[0], zeros, zeros, jnp.outer(zeros, zeros)))


def pool(blocks: Moments, included: Array) -> Moments:
    """The sum of the `included` members of a stack of moments. Nothing is subtracted."""
    weights = jnp.where(included, blocks.weight, 0)
    weight = weights.sum()
    anchor = entry(blocks.anchor, argmax_abs(weights))
    means = (blocks.anchor - anchor) + blocks.shift
    shift = ratio(matmul(weights, means), weight)
    between = (means - shift) * jnp.sqrt(weights)[:, None]
    within = matmul(included.astype(weight.dtype), blocks.scatter.reshape(len(included), -1))
    scatter = within.reshape(blocks.scatter.shape[1:]) + cross(between, between)
    return Moments(weight, anchor, shift, scatter)
