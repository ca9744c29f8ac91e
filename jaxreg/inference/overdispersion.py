"""The negative binomial's theta by maximum likelihood.

See Lawless (1987), "Negative binomial and mixed Poisson regression". The work is in log theta, in
terms that do not cancel as theta grows, because the maximum may be at infinity.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import implicit
from jaxreg._core.numeric import eps
from jaxreg.families.divergence import capped_exp, exp_excess
from jaxreg.inference import derivatives
from jaxreg.inference.curvature import Loss
from jaxreg.inference.design import Basis
from jaxreg.inference.tails import stirling_error

_MOST_STEPS = 60
_LONGEST_STEP = 2.0
_LEAST = -25.0  # of log theta
_NEARLY_POISSON = 100  # beyond this multiple of every count, the likelihood is linear in 1 / theta


def _slope(log_theta: Array, loss: Loss, eta: Array) -> Array:
    """Of the log-likelihood, with the means held."""
    y, theta = loss.y, jnp.exp(log_theta)
    mean = capped_exp(eta[0])
    gap = (y - mean) / (mean + theta)
    near = jnp.abs(gap) < 0.5
    log_ratio = jnp.where(
        near, jnp.log1p(jnp.where(near, gap, 0)), jnp.log(y + theta) - jnp.log(mean + theta)
    )
    ends = jnp.append(y + theta, theta)
    errors = jax.jvp(stirling_error, (ends,), (jnp.ones_like(ends),))[1]
    rows = theta * (errors[:-1] - errors[-1] - exp_excess(log_ratio)) + y / (y + theta) / 2
    return jnp.where(loss.weights > 0, loss.weights * rows, 0).sum()


def _slope_and_bend(log_theta: Array, loss: Loss, eta: Array) -> tuple[Array, Array]:
    return jax.jvp(lambda t: _slope(t, loss, eta), (log_theta,), (jnp.ones_like(log_theta),))


def _finite(log_theta: Array) -> Array:
    return jnp.where(jnp.isinf(log_theta), 0, log_theta)


def maximise(loss: Loss, eta: Array, start: Array) -> Array:
    """Log theta at these means, by Newton's method within a bracket. It may be infinite."""
    present = loss.weights > 0
    y, mean = jnp.where(present, loss.y, 0), jnp.where(present, capped_exp(eta[0]), 0)
    top = jnp.maximum(jnp.maximum(y, mean).max(), 1)
    excess = (loss.weights * (((y - mean) / top) ** 2 - y / top / top)).sum()
    ceiling = jnp.log(top) + jnp.where(excess > 0, -jnp.log(eps(y)), jnp.log(_NEARLY_POISSON))

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        now, low, high, _, count = state
        slope, bend = _slope_and_bend(now, loss, eta)
        low, high = jnp.where(slope > 0, now, low), jnp.where(slope > 0, high, now)
        move = slope / jnp.maximum(-bend, jnp.abs(slope) / _LONGEST_STEP)
        new = now + jnp.where(slope == 0, 0, move)
        new = jnp.where((new < low) | (new > high), (low + high) / 2, new)
        return new, low, high, jnp.abs(new - now), count + 1

    def unfinished(state: tuple[Array, ...]) -> Array:
        now, _, _, change, count = state
        return (change > eps(y) ** 0.5) & (now < ceiling) & (count < _MOST_STEPS)

    # Infinity can be a local maximum beside a higher one, so the search never starts there.
    far = jnp.full_like(start, jnp.inf)
    first: tuple[Array, ...] = (
        _finite(start),
        jnp.full_like(start, _LEAST),
        far,
        far,
        jnp.int32(0),
    )
    found = lax.while_loop(unfinished, step, first)[0]
    found = jnp.where(found >= ceiling, jnp.inf, found)
    return jnp.where(y.any(), found, jnp.inf)


def standard_error(loss: Loss, eta: Array) -> Array:
    """Of the estimate of theta in `loss`, from the observed information at these means."""
    family: Any = loss.family
    is_poisson = jnp.isinf(family.theta)
    theta = jnp.where(is_poisson, 1, family.theta)
    bend = _slope_and_bend(jnp.log(theta), loss, eta)[1]
    return jnp.where(is_poisson, jnp.inf, theta * lax.rsqrt(jnp.where(is_poisson, 1, -bend)))


def _profile_slope(log_theta: Array, given: tuple[Any, ...]) -> Array:
    """With the coefficients following theta. An infinite theta stays where it is."""
    is_poisson, loss, *rest = given
    eta = derivatives.attach(loss.at(log_theta), *rest)[1]
    return jnp.where(is_poisson, -log_theta, _slope(log_theta, loss, eta))


def _solve(log_theta: Array, given: tuple[Any, ...], push: Array) -> Array:
    one = jnp.ones_like(log_theta)
    return -push / jax.jvp(lambda t: _profile_slope(t, given), (log_theta,), (one,))[1]


def attach(
    log_theta: Array, loss: Loss, X: Array, offset: Array, params: Array, eta: Array, basis: Basis
) -> Array:
    """`log_theta`, with derivatives in `loss`, `X` and `offset`."""
    is_poisson = jnp.isinf(log_theta)
    given = (is_poisson, loss, X, offset, params, eta, basis)
    moving = implicit.at_optimum(_profile_slope, _solve, _finite(log_theta), given)
    return jnp.where(is_poisson, jnp.inf, moving)
