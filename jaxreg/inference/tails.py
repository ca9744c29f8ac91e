"""Tails and quantiles of z = log F, where F has 2a and 2b degrees of freedom, finite or not.

Student's t and chi-squared are special cases. The density of z is exp(-drop(z)) times its height at
the mode, z = 0, and is log-concave. Neither factor needs a difference of large terms, so a fixed
quadrature rule keeps its relative accuracy in any tail, at any degrees of freedom and in float32.
`jax.scipy.special.betainc` does not.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core.numeric import once
from jaxreg.families.divergence import stirling_error

_LINEAR_FROM = 60.0  # from this exponent on, drop is a straight line to within rounding
_NEWTON_STEPS = 14  # enough to go from the mode to the least positive float


def _nodes(dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The trapezoid rule in t for an integral over s = exp(t - exp(-t)), from 0 to infinity."""
    t = np.linspace(-3.5, 5.6, 96) if dtype == np.float64 else np.linspace(-2.8, 4.6, 40)
    s = np.exp(t - np.exp(-t))
    return s.astype(dtype), (s * (1 + np.exp(-t)) * (t[1] - t[0])).astype(dtype)


def _exp_remainder(x: Array) -> Array:
    """(exp(x) - 1 - x) / x^2."""
    near = jnp.abs(x) < 0.5
    small, large = jnp.where(near, x, 0), jnp.where(near, 1, x)
    series = jnp.zeros_like(x)
    for k in range(15, 1, -1):
        series = series * small + 1 / math.factorial(k)
    return jnp.where(near, series, (jnp.exp(large) - 1 - large) / large**2)


def _shape(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """a / (a + b), b / (a + b) and the curvature at the mode, a b / (a + b)."""
    curvature = 1 / (1 / a + 1 / b)
    return curvature / b, curvature / a, curvature


def _drop(z: Array, a: Array, b: Array) -> Array:
    """(a + b) log(q exp(-p z) + p exp(q z)), for z >= 0 and p and q as in `_shape`."""
    p, q, curvature = _shape(a, b)
    beyond = q * z > _LINEAR_FROM
    bent = jnp.where(beyond, _LINEAR_FROM / jnp.where(beyond, q, 1), z)
    excess = bent**2 * (p * _exp_remainder(-p * bent) + q * _exp_remainder(q * bent))
    growth = jnp.maximum(p * q * excess, 1e-30)
    straight = jnp.where(beyond, b, 0) * (z - bent)
    return curvature * excess * (jnp.log1p(growth) / growth) + straight


def _outer_tail(z: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """The logs of the probability above z >= 0 and of the density there."""
    p, q, curvature = _shape(a, b)
    decay = jnp.exp(-jnp.minimum(z, _LINEAR_FROM))
    mixture = p + q * decay
    slope = curvature * (1 - decay) / mixture
    width = once(1 / (slope + 2 * jnp.sqrt(curvature * decay) / mixture))
    errors = stirling_error(jnp.stack([a + b, a, b]))
    height = jnp.log(curvature / (2 * math.pi)) / 2 + errors[0] - errors[1] - errors[2]

    nodes, weights = _nodes(z.dtype)
    drops = once(_drop(z[..., None] + width[..., None] * nodes, a[..., None], b[..., None]))
    drop = _drop(z, a, b)
    gain = jnp.where(drops > drop[..., None], drop[..., None] - drops, 0)
    area = width * (jnp.exp(gain) * weights).sum(-1)
    return height - drop + jnp.log(area), height - drop


def _log_upper(z: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """The logs of the probability above z and of the density there."""
    above = z >= 0
    distance = jnp.minimum(jnp.where(above, z, -z), 1e4)
    outer, density = _outer_tail(distance, jnp.where(above, a, b), jnp.where(above, b, a))
    outer = jnp.where(jnp.isinf(z), -jnp.inf, outer)
    return jnp.where(above, outer, jnp.log1p(-jnp.exp(outer))), density


def upper_tail(z: Array, a: Array, b: Array) -> Array:
    """The probability above z. That below it is `upper_tail(-z, b, a)`."""
    a, b = (jnp.broadcast_to(x, jnp.broadcast_shapes(z.shape, a.shape, b.shape)) for x in (a, b))
    return jnp.where((a > 0) & (b > 0), jnp.exp(_log_upper(z, a, b)[0]), jnp.nan)


def quantile(below: Array, above: Array, a: Array, b: Array) -> Array:
    """The z with these probabilities on either side. Only the smaller must be accurate."""
    below, above, a, b = jnp.broadcast_arrays(below, above, a, b)
    mirrored, tail = below < above, jnp.minimum(below, above)
    a, b = jnp.where(mirrored, b, a), jnp.where(mirrored, a, b)
    target = jnp.log(jnp.where(tail > 0, tail, 0.5))

    # log(-log(tail)) is close to concave in z for every a and b, so Newton's steps do not run away.
    def step(_: Array, z: Array) -> Array:
        log_tail, log_density = _log_upper(z, a, b)
        return z - jnp.log(target / log_tail) * log_tail * jnp.exp(log_tail - log_density)

    z = lax.fori_loop(0, _NEWTON_STEPS, step, jnp.zeros_like(tail))
    z = jnp.where((tail >= 0) & (a > 0) & (b > 0), jnp.where(tail == 0, jnp.inf, z), jnp.nan)
    return jnp.where(mirrored, -z, z)
