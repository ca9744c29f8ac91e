"""Weighted means and centred cross-products of [X, y], which add up across sets of rows.

Each column is first divided by a power of two near its size, so that no square overflows.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxreg._base import control, implicit, shards
from jaxreg._base.numeric import cross, entry, matmul, once, power_of_two, ratio, square_root
from jaxreg._base.pytree import pytree
from jaxreg._base.reductions import argmax_abs, combine_rows, total
from jaxreg._model.data import Data, Rows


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
        gap = once(other.mean_from(self))
        scatter = self.scatter + other.scatter + once(self.weight * share * gap)[:, None] * gap
        keep = self.weight >= other.weight
        anchor = jnp.where(keep, self.anchor, other.anchor)
        shift = jnp.where(keep, self.shift + share * gap, other.shift - (1 - share) * gap)
        return Moments(weight, anchor, shift, scatter)

    def __sub__(self, part: "Moments") -> "Moments":
        """The moments without `part`. Digits cancel if it holds most of a column's scatter."""
        return self + Moments(-part.weight, part.anchor, part.shift, -part.scatter)


def _centre(values: Array, weights: Array, roots: Array, anchor: Array) -> Moments:
    """Moments of `values`, measured from `anchor`, with a square root in place of the scatter."""
    weight = total(weights)
    shift = once(ratio(combine_rows(weights, values), weight))
    return Moments(weight, anchor, shift, (values - shift) * once(roots)[:, None])


def _square(root: Moments) -> Moments:
    return dataclasses.replace(root, scatter=cross(root.scatter, root.scatter))


def moments_of(data: Data, rows: Rows) -> Moments:
    gather = _by_chunks if shards.count(data.X) == 1 else _by_devices
    moments = control.constant(lambda: gather(data, rows))
    if not control.differentiating():
        return moments
    return implicit.moving_as(_about_known_mean, moments, data, rows, moments.anchor, moments.shift)


@jax.custom_jvp
def _weighted_square(values: Array, weights: Array) -> Array:
    return matmul(values.T * weights, values)


@functools.partial(_weighted_square.defjvp, symbolic_zeros=True)
def _(primals: tuple[Array, Array], tangents: Any) -> tuple[Array, Array]:
    # By symmetry one product does, where autodiff would make three.
    values, weights = primals
    halves = [weights[:, None], values / 2]
    terms = [
        half * (change if change.ndim == 2 else change[:, None])
        for half, change in zip(halves, tangents, strict=True)
        if not isinstance(change, SymbolicZero)
    ]
    half = matmul(values.T, functools.reduce(jnp.add, terms))
    return _weighted_square(values, weights), half + half.T


def _about_known_mean(data: Data, rows: Rows, anchor: Array, shift: Array) -> Moments:
    """X and y stay apart, so that a derivative in y alone needs no product of X with itself."""
    chunk, shrink = rows.chunk(data, jnp.asarray(rows.start)), 1 / power_of_two(data.size)
    weights, counted = chunk.weights, chunk.weights > 0
    x = jnp.where(counted[:, None], chunk.X * shrink[:-1] - anchor[:-1] - shift[:-1], 0)
    y = jnp.where(counted, chunk.y * shrink[-1] - anchor[-1] - shift[-1], 0)
    weight, edge = weights.sum(), matmul(weights * y, x)
    drift = ratio(jnp.append(matmul(weights, x), matmul(weights, y)), weight)
    corner = (weights * y * y).sum()
    products = jnp.block([[_weighted_square(x, weights), edge[:, None]], [edge, corner]])
    return Moments(weight, anchor, shift + drift, products - weight * drift[:, None] * drift)


def _by_devices(data: Data, rows: Rows) -> Moments:
    """Each device makes the moments of those of its own rows that count."""
    n_devices = shards.count(data.X)

    def local(X: Array, y: Array, weights: Array) -> Moments:
        (order,) = jnp.nonzero(weights > 0, size=len(y))
        own = Rows(order.astype(jnp.int32), 0, total(weights > 0), -(-rows.typical // n_devices))
        return _by_chunks(Data(X, y, weights, data.size), own)

    weights = rows.chunk(data, jnp.asarray(rows.start)).weights
    return pool(shards.each(local, data.X, data.y, weights), jnp.ones(n_devices, bool))


def _by_chunks(data: Data, rows: Rows) -> Moments:
    shrink = 1 / power_of_two(data.size)
    # Outside the loop, because JAX 0.10 would take each root again for every column.
    all_roots = jnp.sqrt(data.weights)

    def centred_chunk(first: Array) -> Moments:
        chunk = rows.chunk(data, first)
        heaviest = argmax_abs(chunk.weights)
        anchor = jnp.append(entry(chunk.X, heaviest), entry(chunk.y, heaviest))
        anchor = once(jnp.where(entry(chunk.weights, heaviest) > 0, anchor * shrink, 0))
        counted = once(chunk.weights > 0)[:, None]
        x = jnp.where(counted, chunk.X * shrink[:-1] - anchor[:-1], 0)
        y = jnp.where(counted, chunk.y[:, None] * shrink[-1] - anchor[-1], 0)
        roots = jnp.take(all_roots, chunk.index, mode="clip") * (chunk.position < rows.stop)
        return _centre(jnp.concatenate([once(x), once(y)], axis=1), chunk.weights, roots, anchor)

    zeros = jnp.zeros_like(shrink)
    empty = Moments(zeros[0], zeros, zeros, jnp.zeros(2 * shrink.shape, shrink.dtype))
    return rows.reduce(data, lambda sofar, first: sofar + _square(centred_chunk(first)), empty)


def pool(blocks: Moments, included: Array) -> Moments:
    """The sum of the `included` members of a stack of moments. Nothing is subtracted."""
    weights = jnp.where(included, blocks.weight, 0)
    anchor = entry(blocks.anchor, argmax_abs(weights))
    means = (blocks.anchor - anchor) + blocks.shift
    between = _centre(means, weights, square_root(weights), anchor)
    if control.differentiating():
        within = jnp.where(included[:, None, None], blocks.scatter, 0).sum(0)
        return dataclasses.replace(between, scatter=within + _square(between).scatter)

    def add(k: Array, scatter: Array) -> Array:
        gap = entry(between.scatter, k)
        return scatter + (
            jnp.where(entry(included, k), entry(blocks.scatter, k), 0) + gap[:, None] * gap
        )

    scatter = lax.fori_loop(
        jnp.int32(0), jnp.int32(len(included)), add, jnp.zeros_like(blocks.scatter[0])
    )
    return dataclasses.replace(between, scatter=scatter)
