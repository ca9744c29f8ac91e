"""The fit with an intercept and the offset alone."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._core import control, implicit, newton
from jaxreg._core.numeric import eps
from jaxreg._core.status import Status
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


def _solve(intercept: Array, loss: _Loss, gradient: Array) -> Array:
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
    return implicit.at_optimum(_score, _solve, intercept, loss).reshape(offset.shape[:-1])


def _minimise(loss: _Loss) -> Array:
    """No step is more than four times the last, which tames a Hessian of nearly 0."""

    def advance(now: newton.Iterate, score: Array, _: Array) -> newton.Iterate:
        intercept, move = now.trial, _solve(now.trial, loss, score)
        radius = jnp.where(now.steps == 0, 1, 4 * now.length * jnp.abs(now.direction).max())
        move = jnp.where(jnp.isfinite(move), move, jnp.sign(score) * radius)
        size = jnp.abs(move).max()
        move *= jnp.minimum(1, radius / size)
        moving = jnp.minimum(size, radius) > 10 * eps(move) * (1 + jnp.abs(intercept).max())
        status = jnp.where(moving, newton.RUNNING, jnp.int32(Status.OK))
        return newton.Iterate(
            intercept, move, (score * move).sum(), jnp.ones_like(size), status, now.steps, None
        )

    start = -jnp.where(loss.weights > 0, loss.offset * loss.weights, 0).sum(-1).ravel()
    first = newton.Iterate.at(start)
    return newton.minimise(lambda now: _score(now.trial, loss), advance, first, _MOST_STEPS).point


def typical_curvature(family: Family, response: Any, weights: Array, eta: Array) -> Array:
    """The mean diagonal of the Hessian in eta, probed with scattered signs; 1 if that is 0."""
    hashed = jnp.arange(1, eta.size + 1, dtype=jnp.uint32) ** 2 * jnp.uint32(2654435761)
    signs = jnp.where(hashed >> 31 == 0, 1, -1).astype(eta.dtype).reshape(eta.shape)
    curvature = (family.hessian_times(eta, response, weights)(signs) * signs).sum(-1).mean()
    return jnp.where(curvature > 0, curvature, 1)
