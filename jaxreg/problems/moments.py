"""Weighted means and centred cross-products of [X, y], which add up across sets of rows.

Each column is first divided by a power of two near its size, so that no square overflows. Sums are
merged as in Chan, Golub and LeVeque (1983).
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxreg._core import control, implicit, shards
from jaxreg._core.numeric import cross, entry, matmul, once, power_of_two, ratio, square_root
from jaxreg._core.pytree import pytree
from jaxreg._core.reductions import argmax_abs, combine_rows, total
from jaxreg.problems.data import Data, Rows

T = TypeVar("T")


@pytree
class CentredMoments:
    """The mean is kept as a row of the data plus a shift.

    Differences between means then lose nothing when the means are huge, and a constant column has
    a scatter of exactly 0.
    """

    weight: Array  # ()
    anchor: Array  # (p + 1,)
    shift: Array  # (p + 1,)
    scatter: Array  # (p + 1, p + 1) sum of weight * deviation * deviation

    def mean_from(self, other: "CentredMoments") -> Array:
        """This mean less that of `other`."""
        return (self.anchor - other.anchor) + (self.shift - other.shift)

    def __add__(self, other: "CentredMoments") -> "CentredMoments":
        weight = self.weight + other.weight
        share = ratio(other.weight, weight)
        gap = once(other.mean_from(self))
        scatter = self.scatter + other.scatter + once(self.weight * share * gap)[:, None] * gap
        keep = self.weight >= other.weight
        anchor = jnp.where(keep, self.anchor, other.anchor)
        shift = jnp.where(keep, self.shift + share * gap, other.shift - (1 - share) * gap)
        return CentredMoments(weight, anchor, shift, scatter)

    def __sub__(self, part: "CentredMoments") -> "CentredMoments":
        """The moments without `part`. Digits cancel if it holds most of a column's scatter."""
        return self + CentredMoments(-part.weight, part.anchor, part.shift, -part.scatter)


def _centre(values: Array, weights: Array, roots: Array, anchor: Array) -> CentredMoments:
    """Of `values`, measured from `anchor`, with a square root in place of the scatter."""
    weight = total(weights)
    shift = once(ratio(combine_rows(weights, values), weight))
    return CentredMoments(weight, anchor, shift, (values - shift) * once(roots)[:, None])


def _square(root: CentredMoments) -> CentredMoments:
    return dataclasses.replace(root, scatter=cross(root.scatter, root.scatter))


def moments_of(data: Data, rows: Rows) -> CentredMoments:
    gather = _by_chunks if data.n_devices == 1 else _by_devices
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


def _about_known_mean(data: Data, rows: Rows, anchor: Array, shift: Array) -> CentredMoments:
    """X and y stay apart, so that a derivative in y alone needs no product of X with itself."""
    chunk, shrink = rows.chunk(data, jnp.asarray(rows.start)), 1 / power_of_two(data.size)
    weights, counted = chunk.weights, chunk.weights > 0
    x = jnp.where(counted[:, None], chunk.X * shrink[:-1] - anchor[:-1] - shift[:-1], 0)
    y = jnp.where(counted, chunk.y * shrink[-1] - anchor[-1] - shift[-1], 0)
    weight, edge = weights.sum(), matmul(weights * y, x)
    drift = ratio(jnp.append(matmul(weights, x), matmul(weights, y)), weight)
    corner = (weights * y * y).sum()
    products = jnp.block([[_weighted_square(x, weights), edge[:, None]], [edge, corner]])
    return CentredMoments(weight, anchor, shift + drift, products - weight * drift[:, None] * drift)


def _by_devices(data: Data, rows: Rows) -> CentredMoments:
    """Each device sums its own rows, of a set or of all of a stack of blocks, before any waits."""

    def of_own(own: Data) -> CentredMoments:
        def alone(rows: Rows) -> CentredMoments:
            return _by_chunks(own, rows.within(own)[0])

        if jnp.ndim(rows.start) == 0:
            return _pool_devices(alone(rows))
        return control.in_lockstep(_pool_devices)(_map_blocks(alone, rows))

    return data.locally(of_own)


def _pool_devices(own: CentredMoments) -> CentredMoments:
    means = lax.all_gather((own.weight, own.anchor, own.shift), shards.ROWS)
    between = _square(_between(*means))
    return dataclasses.replace(
        between, scatter=lax.psum(own.scatter, shards.ROWS) + between.scatter
    )


def _by_chunks(data: Data, rows: Rows) -> CentredMoments:
    shrink = 1 / power_of_two(data.size)
    # Outside the loop, because JAX 0.10 would take each root again for every column.
    all_roots = jnp.sqrt(data.weights)

    def centred_chunk(first: Array) -> CentredMoments:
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
    empty = CentredMoments(zeros[0], zeros, zeros, jnp.zeros(2 * shrink.shape, shrink.dtype))
    return rows.reduce(data, lambda sofar, first: sofar + _square(centred_chunk(first)), empty)


def _between(weights: Array, anchors: Array, shifts: Array) -> CentredMoments:
    """Of a stack of means, with a square root in place of the scatter."""
    anchor = entry(anchors, argmax_abs(weights))
    return _centre((anchors - anchor) + shifts, weights, square_root(weights), anchor)


def pool(blocks: CentredMoments, included: Array) -> CentredMoments:
    """The sum of the `included` members of a stack of moments. Nothing is subtracted."""
    between = _between(jnp.where(included, blocks.weight, 0), blocks.anchor, blocks.shift)
    if control.differentiating() or not control.on_cpu():
        within = combine_rows(included.astype(blocks.scatter.dtype), blocks.scatter)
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
    of_x: CentredMoments  # with y = 0
    border: Border

    def blocks(self) -> CentredMoments:
        x, y = self.of_x, self.border
        scatter = x.scatter.at[:, -1].set(y.products).at[:, :, -1].set(y.products)
        anchor, shift = x.anchor.at[:, -1].set(y.anchor), x.shift.at[:, -1].set(y.shift)
        return CentredMoments(x.weight, anchor, shift, scatter)


def moments_by_block(data: Data, blocks: Rows) -> CentredMoments:
    """For `blocks` whose `start` and `stop` are vectors."""
    if data.n_devices > 1 and not control.differentiating():
        return _by_devices(data, blocks)
    return _map_blocks(functools.partial(moments_of, data), blocks)


def borders_by_block(data: Data, blocks: Rows, of_x: CentredMoments, x_size: Array) -> Border:
    """Under `vmap` over y, one matrix product per chunk serves all responses.

    `x_size` is the part of `data.size` that the batch shares.
    """
    return _map_blocks(lambda rows, own: _border(data, rows, own, x_size), blocks, of_x)


def _map_blocks(function: Callable[..., T], blocks: Rows, *stacks: Any) -> T:
    def of_block(each: tuple[Any, ...]) -> T:
        start, stop, *members = each
        return function(dataclasses.replace(blocks, start=start, stop=stop), *members)

    return lax.map(of_block, (blocks.start, blocks.stop, *stacks))


def _border(data: Data, rows: Rows, of_x: CentredMoments, x_size: Array) -> Border:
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
