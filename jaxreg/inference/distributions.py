"""Student's t, F and chi-squared, with SciPy's method names. All arguments broadcast.

All three are cases of z = log F, where F has 2a and 2b degrees of freedom, finite or not. The
density of z is exp(-drop(z)) times its height at the mode, z = 0, and is log-concave. Neither
factor needs a difference of large terms, so a fixed quadrature rule keeps its relative accuracy in
any tail, at any degrees of freedom and in float32. `jax.scipy.special.betainc` does not.
"""

import abc
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.numeric import once
from jaxreg._core.pytree import pytree
from jaxreg._core.status import Rule, Status, raise_if_broken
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


def _upper_tail(z: Array, a: Array, b: Array) -> Array:
    """The probability above z. That below it is `_upper_tail(-z, b, a)`."""
    a, b = (jnp.broadcast_to(x, jnp.broadcast_shapes(z.shape, a.shape, b.shape)) for x in (a, b))
    return jnp.where((a > 0) & (b > 0), jnp.exp(_log_upper(z, a, b)[0]), jnp.nan)


def _log_f_quantile(below: Array, above: Array, a: Array, b: Array) -> Array:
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


class _Distribution(abc.ABC):
    """Degrees of freedom that are not positive raise, or give NaN when traced."""

    @staticmethod
    @abc.abstractmethod
    def _tail(x: Array, upper: Array, /, **degrees: Array) -> Array: ...

    @staticmethod
    @abc.abstractmethod
    def _quantile(below: Array, above: Array, /, **degrees: Array) -> Array: ...

    def _arrays(self, name: str, value: ArrayLike) -> tuple[Any, dict[str, Any]]:
        degrees = {key: inputs.numbers(key, df) for key, df in vars(self).items()}
        if not any(map(inputs.is_traced, degrees.values())):
            rules = [Rule(key, Status.BAD_FAMILY, "be positive", _positive) for key in degrees]
            raise_if_broken(rules, degrees)
        array = inputs.numbers(name, value)
        dtype = inputs.float_dtype(array)
        degrees = {key: inputs.as_dtype(df, dtype) for key, df in degrees.items()}
        return inputs.as_dtype(array, dtype), degrees

    def sf(self, x: ArrayLike) -> Array:
        """The probability above x."""
        value, degrees = self._arrays("x", x)
        return self._tail(value, jnp.bool_(True), **degrees)

    def cdf(self, x: ArrayLike) -> Array:
        """The probability below x."""
        value, degrees = self._arrays("x", x)
        return self._tail(value, jnp.bool_(False), **degrees)

    def ppf(self, probability: ArrayLike) -> Array:
        """The value with this probability below it; NaN outside [0, 1]."""
        below, degrees = self._arrays("probability", probability)
        return self._quantile(below, 1 - below, **degrees)

    def isf(self, probability: ArrayLike) -> Array:
        """The value with this probability above it; NaN outside [0, 1]."""
        above, degrees = self._arrays("probability", probability)
        return self._quantile(1 - above, above, **degrees)


def _positive(df: Any) -> Any:
    return df > 0


def _log_f_tail(z: Array, upper: Array, df1: Array | float, df2: Array | float) -> Array:
    a, b = jnp.where(upper, df1, df2) / 2, jnp.where(upper, df2, df1) / 2
    return _upper_tail(jnp.where(upper, z, -z), a.astype(z.dtype), b.astype(z.dtype))


@pytree
class StudentT(_Distribution):
    """With `df=inf`, the standard normal."""

    df: ArrayLike

    @staticmethod
    @jax.jit
    def _tail(x: Array, upper: Array, df: Array) -> Array:
        outer = _log_f_tail(2 * jnp.log(jnp.abs(x)), jnp.bool_(True), 1.0, df) / 2
        return jnp.where((x > 0) == upper, outer, 1 - outer)

    @staticmethod
    @jax.jit
    def _quantile(below: Array, above: Array, df: Array) -> Array:
        outside = 2 * jnp.minimum(below, above)
        inside = jnp.abs(below - above)
        z = _log_f_quantile(inside, outside, jnp.full_like(df, 0.5), df / 2)
        return jnp.sign(below - above) * jnp.exp(z / 2)


@pytree
class FisherF(_Distribution):
    """With `df2=inf`, chi-squared over its degrees of freedom."""

    df1: ArrayLike
    df2: ArrayLike

    @staticmethod
    @jax.jit
    def _tail(x: Array, upper: Array, df1: Array, df2: Array) -> Array:
        return _log_f_tail(jnp.log(jnp.maximum(x, 0)), upper, df1, df2)

    @staticmethod
    @jax.jit
    def _quantile(below: Array, above: Array, df1: Array, df2: Array) -> Array:
        return jnp.exp(_log_f_quantile(below, above, df1 / 2, df2 / 2))


@pytree
class ChiSquared(_Distribution):
    df: ArrayLike

    @staticmethod
    @jax.jit
    def _tail(x: Array, upper: Array, df: Array) -> Array:
        # With many degrees of freedom, x / df would round away most of what matters.
        z = jnp.where(x > df / 2, jnp.log1p((x - df) / df), jnp.log(jnp.maximum(x, 0) / df))
        return _log_f_tail(z, upper, df, jnp.inf)

    @staticmethod
    @jax.jit
    def _quantile(below: Array, above: Array, df: Array) -> Array:
        return df * jnp.exp(_log_f_quantile(below, above, df / 2, jnp.full_like(df, jnp.inf)))
