"""Pieces of deviances and likelihoods that keep their digits for large counts and tiny means.

Deviances are written in the log ratio of mean to y, and turn to a series where that is small, as in
Loader (2000), "Fast and accurate computation of binomial probabilities".
"""

import math

import jax.numpy as jnp
from jax import Array, lax

NEAR = 0.1  # the reach of the series, in the log ratio


def safe_log(y: Array) -> Array:
    """0 at 0, with a slope of 0, where an infinite one would make every derivative in y NaN."""
    return jnp.log(jnp.where(y == 0, 1, y))


def y_log_y(y: Array) -> Array:
    return y * safe_log(y)


def capped_exp(x: Array) -> Array:
    """Never so large that its square overflows."""
    return jnp.exp(jnp.minimum(x, math.log(jnp.finfo(x.dtype).max) / 2 - 1))


def times_exp(y: Array, x: Array) -> Array:
    """y exp(x), which is 0 where y is, however large x."""
    most = math.log(jnp.finfo(x.dtype).max) / 4
    return y * jnp.exp(jnp.where((y == 0) & (x > most), most, x))


def _series(x: Array) -> Array:
    """exp(x) - 1 - x, within `NEAR` of 0."""
    x, total = jnp.where(jnp.abs(x) < NEAR, x, 0), jnp.zeros_like(x)
    for k in range(10 if x.dtype == jnp.float64 else 5, 1, -1):
        total = total * x + 1 / math.factorial(k)
    return total * x**2


def exp_excess(x: Array) -> Array:
    """exp(x) - 1 - x."""
    return jnp.where(jnp.abs(x) < NEAR, _series(x), jnp.exp(x) - 1 - x)


def of_count(y: Array, log_mean: Array) -> Array:
    """y log(y / mean) - y + mean."""
    log_ratio = log_mean - safe_log(y)
    direct = jnp.exp(log_mean) - y - y * log_ratio
    if direct.dtype == jnp.float64:  # which has the digits to spare
        return direct
    return jnp.where((y > 0) & (jnp.abs(log_ratio) < NEAR), y * _series(log_ratio), direct)


def of_split(yes: Array, no: Array, log_ratio_yes: Array, log_ratio_no: Array) -> Array:
    """The same, summed over two counts whose means have the same total as they do."""
    direct = -yes * log_ratio_yes - no * log_ratio_no
    if direct.dtype == jnp.float64:
        return direct
    near = (yes > 0) & (no > 0) & (jnp.abs(log_ratio_yes) < NEAR) & (jnp.abs(log_ratio_no) < NEAR)
    return jnp.where(near, yes * _series(log_ratio_yes) + no * _series(log_ratio_no), direct)


def stirling_error(x: Array) -> Array:
    """log Gamma(x) less Stirling's approximation to it."""
    small, inverse = jnp.where(x < 12, x, 12), 1 / jnp.where(x < 1, 1, x)
    series = jnp.zeros_like(x)
    for term in (-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12):
        series = series * inverse**2 + term
    direct = lax.lgamma(small) - (small - 0.5) * jnp.log(small) + small - math.log(2 * math.pi) / 2
    return jnp.where(x < (12 if x.dtype == jnp.float64 else 3), direct, series * inverse)


def gaussian_log_likelihood(residual_norm: Array, weights: Array) -> Array:
    """At the variance that maximises it. A row's variance is that over its weight."""
    n = (weights > 0).sum().astype(weights.dtype)
    log_variance = 2 * jnp.log(residual_norm) - jnp.log(n)
    log_weights = jnp.log(jnp.where(weights > 0, weights, 1)).sum()
    return (log_weights - n * (jnp.log(2 * jnp.pi) + 1 + log_variance)) / 2


def saturated_poisson(count: Array) -> Array:
    """count log(count) - count - log(count!), without the cancellation."""
    positive = jnp.where(count > 0, count, 1)
    return jnp.where(count > 0, -jnp.log(2 * jnp.pi * positive) / 2 - stirling_error(positive), 0)
