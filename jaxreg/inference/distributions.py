"""Student's t, F and chi-squared, with SciPy's method names. All arguments broadcast."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.pytree import pytree
from jaxreg._core.status import Rule, Status, raise_if_broken
from jaxreg.inference import tails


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
    return tails.upper_tail(jnp.where(upper, z, -z), a.astype(z.dtype), b.astype(z.dtype))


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
        z = tails.quantile(inside, outside, jnp.full_like(df, 0.5), df / 2)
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
        return jnp.exp(tails.quantile(below, above, df1 / 2, df2 / 2))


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
        return df * jnp.exp(tails.quantile(below, above, df / 2, jnp.full_like(df, jnp.inf)))
