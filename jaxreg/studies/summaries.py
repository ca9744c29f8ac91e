"""What a simulation study measures, each figure with its Monte Carlo standard error.

Replicates lie along the first axis. One that is NaN is left out of the figures that it touches.
The measures follow Morris, White and Crowther (2019).
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.numeric import once, power_of_two, ratio
from jaxreg._core.pytree import pytree
from jaxreg._core.status import warn


@pytree
class MonteCarlo:
    """A figure estimated from independent replicates."""

    value: Array
    se: Array  # its Monte Carlo standard error
    n: Array  # the replicates that it rests on


@pytree
class EstimationError:
    """`squared_bias + variance` is `mse`, and each of the three is estimated without bias."""

    bias: MonteCarlo  # of each entry, never summed
    squared_bias: MonteCarlo  # less its own Monte Carlo variance, so it can be slightly negative
    variance: MonteCarlo
    mse: MonteCarlo


@pytree
class SupportRecovery:
    """How the nonzero coefficients match the true ones. A rate with no cases to count is 0."""

    exact: MonteCarlo  # the share of replicates that select just the true support
    true_positive_rate: MonteCarlo
    false_positive_rate: MonteCarlo
    false_discovery_rate: MonteCarlo
    size: MonteCarlo  # the number selected
    selected: MonteCarlo  # (..., p) how often each column is


def monte_carlo(values: ArrayLike) -> MonteCarlo:
    """The mean over replicates. Of booleans, that is a rate, such as power.

    Args:
        values: (replicates, ...) numbers or booleans.
    """
    array = _replicates("values", values)
    return _warn_if_nan(_mean(array), len(array))


def estimation_error(
    estimates: ArrayLike, truth: ArrayLike, *, sum_over: int | Sequence[int] = ()
) -> EstimationError:
    """The bias, variance and mean squared error of `estimates - truth`.

    Args:
        estimates: (replicates, ...) coefficients, predictions or anything else.
        truth: Broadcasts to `estimates`, so it may also differ between replicates.
        sum_over: Axes of `estimates` to total the squared bias, variance and MSE over, such as -1
            for all coefficients. The standard errors allow for correlation along them.
    """
    array = _replicates("estimates", estimates)
    axes = np.lib.array_utils.normalize_axis_tuple(sum_over, array.ndim, "sum_over")
    if 0 in axes:
        raise ValueError("sum_over must not include the first axis, which holds the replicates.")
    result = _estimation_error(array, _truth(truth, array), axes)
    _warn_if_nan(result.mse, len(array))
    return result


def coverage(lower: ArrayLike, upper: ArrayLike, truth: ArrayLike) -> MonteCarlo:
    """The share of intervals that hold `truth`, ends included.

    Args:
        lower, upper: (replicates, ...) the ends of the intervals.
        truth: Broadcasts to them.
    """
    low, high = _replicates("lower", lower), _replicates("upper", upper)
    if low.shape != high.shape:
        raise ValueError(f"lower and upper must have one shape, not {low.shape} and {high.shape}.")
    return _warn_if_nan(_coverage(low, high, _truth(truth, low)), len(low))


def support_recovery(coef: ArrayLike, truth: ArrayLike) -> SupportRecovery:
    """Compare the nonzero entries of `coef` with those of `truth`.

    Args:
        coef: (replicates, ..., p) estimated coefficients.
        truth: The true ones, which broadcast to `coef`.
    """
    array = _replicates("coef", coef)
    if array.ndim < 2:
        raise ValueError(f"coef must have shape (replicates, ..., columns), not {array.shape}.")
    result = _support_recovery(array, _truth(truth, array))
    _warn_if_nan(result.exact, len(array))
    return result


def _replicates(name: str, value: ArrayLike) -> Any:
    array = inputs.numbers(name, value)
    if array.ndim == 0 or len(array) == 0:
        raise ValueError(f"{name} must have replicates along its first axis, not {array.shape}.")
    return inputs.as_dtype(array, inputs.float_dtype(array))


def _truth(value: ArrayLike, estimates: Any) -> Any:
    truth, shape = inputs.numbers("truth", value), estimates.shape
    pairs = zip(truth.shape[::-1], shape[::-1], strict=False)
    if truth.ndim > len(shape) or any(own not in (1, other) for own, other in pairs):
        raise ValueError(
            f"truth must have the shape of one replicate, {shape[1:]}, or broadcast to {shape}; "
            f"it has {truth.shape}."
        )
    return inputs.as_dtype(truth, estimates.dtype)


def _warn_if_nan(figure: MonteCarlo, total: int) -> MonteCarlo:
    if not inputs.is_traced(figure.n) and (lost := total - np.min(figure.n, initial=total)):
        warn(
            f"Up to {lost:,} of {total:,} replicates are NaN and were left out; see .n. "
            "The figures describe the replicates that succeeded."
        )
    return figure


@jax.jit
def _mean(values: Array) -> MonteCarlo:
    counted = ~jnp.isnan(values)
    n = counted.sum(0, dtype=jnp.int32)
    values = jnp.where(counted, values, 0)
    unit = power_of_two(jnp.abs(values).max(0))  # so that no square overflows or underflows
    values = once(values / unit)
    mean = values.sum(0) / n
    scatter = (jnp.where(counted, values - mean, 0) ** 2).sum(0)
    return MonteCarlo(once(mean) * unit, jnp.sqrt(scatter / (n - 1) / n) * unit, n)


@functools.partial(jax.jit, static_argnums=2)
def _estimation_error(estimates: Array, truth: Array, axes: tuple[int, ...]) -> EstimationError:
    errors = estimates - truth
    mse = _mean((errors**2).sum(axes))
    # A total needs all of its terms from the same replicates.
    errors = jnp.where(jnp.isnan(errors).any(axes, keepdims=True), jnp.nan, errors)
    bias, n = _mean(errors), mse.n
    deviations = errors - bias.value
    spread = _mean((deviations**2).sum(axes))
    variance = MonteCarlo(spread.value * n / (n - 1), spread.se * n / (n - 1), n)
    squared = (bias.value[None] ** 2).sum(axes)[0] - variance.value / n
    # By the delta method, which errs on the large side where the bias is near 0.
    se = _mean((2 * bias.value * deviations).sum(axes)).se
    return EstimationError(bias, MonteCarlo(squared, se, n), variance, mse)


@jax.jit
def _coverage(lower: Array, upper: Array, truth: Array) -> MonteCarlo:
    undefined = jnp.isnan(lower) | jnp.isnan(upper) | jnp.isnan(truth)
    covers = (lower <= truth) & (truth <= upper)
    return _mean(jnp.where(undefined, jnp.nan, covers.astype(lower.dtype)))


@jax.jit
def _support_recovery(coef: Array, truth: Array) -> SupportRecovery:
    failed = (jnp.isnan(coef) | jnp.isnan(truth)).any(-1)
    chosen, real = coef != 0, jnp.broadcast_to(truth != 0, coef.shape)

    def count(flags: Array) -> Array:
        return flags.sum(-1).astype(coef.dtype)

    def mean(values: Array) -> MonteCarlo:
        undefined = failed if values.ndim == failed.ndim else failed[..., None]
        return _mean(jnp.where(undefined, jnp.nan, values.astype(coef.dtype)))

    false = count(chosen & ~real)
    return SupportRecovery(
        exact=mean((chosen == real).all(-1)),
        true_positive_rate=mean(ratio(count(chosen & real), count(real))),
        false_positive_rate=mean(ratio(false, count(~real))),
        false_discovery_rate=mean(ratio(false, count(chosen))),
        size=mean(count(chosen)),
        selected=mean(chosen),
    )
