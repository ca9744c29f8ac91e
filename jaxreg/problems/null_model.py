"""The fit with an intercept and the offset alone."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control, implicit
from jaxreg._core.numeric import eps
from jaxreg.families.base import Family

_MOST_STEPS = 100


class _Loss(NamedTuple):
    family: Family
    response: Any
    weights: Array
    offset: Array


def _score(intercept: Array, loss: _Loss) -> Array:
    eta = loss.offset + intercept.reshape(*loss.offset.shape[:-1], 1)
    return loss.family.residual(eta, loss.response, loss.weights).sum(-1).ravel()


def _newton(intercept: Array, loss: _Loss, gradient: Array) -> Array:
    hessian = -jax.jacfwd(_score)(intercept, loss)
    if len(intercept) == 1:
        return gradient / jnp.maximum(hessian[0], 0)
    # It is singular, since adding a constant to every class changes nothing.
    jitter = 100 * eps(hessian) * jnp.trace(hessian) * jnp.eye(len(hessian), dtype=hessian.dtype)
    move = jnp.linalg.solve(hessian + jitter, gradient - gradient.mean())
    return move - move.mean()


def null_intercept(family: Family, response: Any, weights: Array, offset: Array) -> Array:
    """() or (outputs,)."""
    loss = _Loss(family, response, weights, offset)
    intercept = control.constant(lambda: _minimise(loss))
    return implicit.at_optimum(_score, _newton, intercept, loss).reshape(offset.shape[:-1])


def _minimise(loss: _Loss) -> Array:
    """By Newton's method inside a radius that adapts."""

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        intercept, radius, _, count = state
        gradient = _score(intercept, loss)
        move = _newton(intercept, loss, gradient)
        move = jnp.where(jnp.isfinite(move), move, jnp.sign(gradient) * radius)
        length = jnp.abs(move).max()
        move *= jnp.minimum(1, radius / length)
        length = jnp.minimum(length, radius)
        # By convexity, a step is good unless the slope has turned by much.
        good = (_score(intercept + move, loss) * move).sum() >= -0.5 * (gradient * move).sum()
        small = ~(length > 10 * eps(move) * (1 + jnp.abs(intercept).max()))
        radius = jnp.where(good, jnp.maximum(radius, 4 * length), length / 4)
        return jnp.where(good & ~small, intercept + move, intercept), radius, small, count + 1

    start = -jnp.where(loss.weights > 0, loss.offset * loss.weights, 0).sum(-1).ravel()
    state: tuple[Array, ...] = (start, jnp.ones((), start.dtype), jnp.bool_(False), jnp.int32(0))
    end = lax.while_loop(lambda state: ~state[2] & (state[3] < _MOST_STEPS), step, state)
    return end[0]


def typical_curvature(family: Family, response: Any, weights: Array, eta: Array) -> Array:
    """The mean diagonal of the Hessian in eta, probed with scattered signs; 1 if that is 0."""
    hashed = jnp.arange(1, eta.size + 1, dtype=jnp.uint32) ** 2 * jnp.uint32(2654435761)
    signs = jnp.where(hashed >> 31 == 0, 1, -1).astype(eta.dtype).reshape(eta.shape)
    curvature = (family.hessian_times(eta, response, weights)(signs) * signs).sum(-1).mean()
    return jnp.where(curvature > 0, curvature, 1)
