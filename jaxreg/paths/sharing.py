"""A batch of least-squares fits to one X and one set of weights forms its Gram matrix once."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._core import control
from jaxreg._core.program import Program
from jaxreg.paths.spec import PathSpec
from jaxreg.problems.data import Data, Rows, mean_size
from jaxreg.problems.moments import (
    Border,
    CentredMoments,
    SharedMoments,
    borders_by_block,
    moments_by_block,
)


def _of_x(X: Array, weights: Array | None, blocks: Rows) -> tuple[Array, Array, CentredMoments]:
    data = Data.of(X, jnp.zeros_like(X[:, 0]), weights)
    return data.weights, data.size[:-1], moments_by_block(data, blocks)


_OF_X = Program(_of_x)


def _of_responses(
    X: Array, ys: Array, blocks: Rows, weights: Array, x_size: Array, of_x: CentredMoments
) -> tuple[Array, Border]:
    def of_response(y: Array) -> tuple[Array, Border]:
        size = jnp.append(x_size, mean_size(y, weights))
        return size, borders_by_block(Data(X, y, weights, size), blocks, of_x, x_size)

    return control.each(of_response, ys, entries=X.shape[0] // 16 + 1)


_OF_RESPONSES = Program(_of_responses)


def with_shared_gram(
    batched: PathSpec, spec: PathSpec, blocks: Rows | None = None
) -> tuple[PathSpec, PathSpec] | None:
    """`batched` and `spec` with the moments of `blocks`, or of all rows, if shareable."""
    if any(jax.tree.leaves((batched.X, batched.weights))) or not spec.uses_moments:
        return None
    n = spec.X.shape[0]
    blocks = blocks or Rows(None, jnp.zeros(1, jnp.int32), jnp.full(1, n, jnp.int32), n)
    weights, x_size, of_x = _OF_X(spec.X, spec.weights, blocks)
    ys = jnp.atleast_2d(spec.y)
    if spec.offset is not None:
        ys = ys - (spec.offset.reshape(len(spec.offset), -1) if batched.offset else spec.offset)
    own = _OF_RESPONSES(spec.X, ys, blocks, weights, x_size, of_x)
    differ = bool(batched.y or batched.offset)
    size, border = own if differ else jax.tree.map(lambda values: values[0], own)
    shared = SharedMoments(size, of_x, border)
    flags = jax.tree.map(lambda _: differ, shared)
    flags = dataclasses.replace(flags, of_x=jax.tree.map(lambda _: False, of_x))
    return dataclasses.replace(batched, shared=flags), dataclasses.replace(spec, shared=shared)
