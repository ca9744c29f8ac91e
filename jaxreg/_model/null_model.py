"""The fit with an intercept and the offset alone."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._base.numeric import eps
from jaxreg._families.base import Family

_MOST_STEPS = 100


def null_intercept(family: Family, response: Any, weights: Array, offset: Array) -> Array:
    """() or (outputs,), by Newton's method inside a radius that adapts."""

    def eta(intercept: Array) -> Array:
        return offset + intercept.reshape(*offset.shape[:-1], 1)

    def score(intercept: Array) -> Array:
        return family.residual(eta(intercept), response, weights).sum(-1).ravel()

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        intercept, radius, _, count = state
        gradient, hessian = score(intercept), -jax.jacfwd(score)(intercept)
        if len(intercept) == 1:
            move = jnp.where(hessian[0] > 0, gradient / hessian[0], jnp.sign(gradient) * radius)
        else:  # singular, since adding a constant to every class changes nothing
            jitter = (
                100 * eps(hessian) * jnp.trace(hessian) * jnp.eye(len(hessian), dtype=hessian.dtype)
            )
            move = jnp.linalg.solve(hessian + jitter, gradient)
            move -= move.mean()
        length = jnp.abs(move).max()
        move *= jnp.minimum(1, radius / length)
        length = jnp.minimum(length, radius)
        # By convexity, a step is good unless the slope has turned by much.
        good = (score(intercept + move) * move).sum() >= -0.5 * (gradient * move).sum()
        small = ~(length > 10 * eps(move) * (1 + jnp.abs(intercept).max()))
        radius = jnp.where(good, jnp.maximum(radius, 4 * length), length / 4)
        return jnp.where(good & ~small, intercept + move, intercept), radius, small, count + 1

    start = -jnp.where(weights > 0, offset * weights, 0).sum(-1).ravel()
    state: tuple[Array, ...] = (start, jnp.ones((), start.dtype), jnp.bool_(False), jnp.int32(0))
    end = lax.while_loop(lambda state: ~state[2] & (state[3] < _MOST_STEPS), step, state)
    return end[0].reshape(offset.shape[:-1])


def typical_curvature(family: Family, response: Any, weights: Array, eta: Array) -> Array:
    """The mean diagonal of the Hessian in eta, probed with scattered signs; 1 if that is 0."""
    hashed = jnp.arange(1, eta.size + 1, dtype=jnp.uint32) ** 2 * jnp.uint32(2654435761)
    signs = jnp.where(hashed >> 31 == 0, 1, -1).astype(eta.dtype).reshape(eta.shape)
    curvature = (family.hessian_times(eta, response, weights)(signs) * signs).sum(-1).mean()
    return jnp.where(curvature > 0, curvature, 1)
