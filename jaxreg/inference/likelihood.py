"""What inference needs of a family beyond its loss: links, information and constants."""

from typing import TypeGuard

import jax.numpy as jnp
from jax import Array

from jaxreg._core.numeric import ratio, square_root
from jaxreg.families import (
    Binomial,
    Family,
    Gamma,
    Gaussian,
    Multinomial,
    NegativeBinomial,
    Poisson,
    Probit,
    Tweedie,
)
from jaxreg.families.divergence import y_log_y
from jaxreg.families.scalar import ExponentialFamily
from jaxreg.inference.tails import stirling_error


def has_known_link(family: Family) -> TypeGuard[ExponentialFamily]:
    """Whether this is one of our families with one mean for each row."""
    return family.has_known_link


def has_free_dispersion(family: Family) -> bool:
    return family.has_free_dispersion


def observed_is_expected(family: Family) -> bool:
    """Whether the Hessian serves as the information: it is equal, or the other is unknown."""
    differs = isinstance(family, Probit | Gamma | NegativeBinomial | Tweedie)
    return not (differs and family.has_known_link)


def starting_mean(family: Family, y: Array, weights: Array) -> Array:
    """y, moved in from the edge of its range."""
    if isinstance(family, Binomial):
        return (y + 0.5) / 2
    if isinstance(family, Gaussian):
        return y
    average = (weights * y).sum() / weights.sum()
    return (y + jnp.where(average > 0, average, 1)) / 2


def observed_information(family: Family, eta: Array, y: Array, weights: Array) -> Array:
    """(n,) the second derivative of each row's weighted loss."""
    return family.hessian_times(eta, y, weights)(jnp.ones_like(eta))


def information(family: Family, eta: Array, y: Array, weights: Array) -> Array:
    """(n,) R's working weights; for a user's family, the observed information."""
    if not has_known_link(family):
        return observed_information(family, eta, y, weights)
    return weights * family.information(jnp.where(weights == 0, 0, eta))


def pearson_residuals(family: Family, eta: Array, y: Array, weights: Array) -> Array:
    if has_known_link(family):
        return square_root(weights) * family.pearson_residual(jnp.where(weights == 0, 0, eta), y)
    spread = square_root(observed_information(family, eta, y, weights))
    return ratio(family.residual(eta, y, weights), spread)


def working_residuals(family: Family, eta: Array, y: Array) -> Array:
    if has_known_link(family):
        return family.working_residual(eta, y)
    ones = jnp.ones_like(eta)
    return ratio(family.residual(eta, y, ones), observed_information(family, eta, y, ones))


def gaussian_log_likelihood(residual_norm: Array, weights: Array) -> Array:
    """At the variance that maximises it. A row's variance is that over its weight."""
    n = (weights > 0).sum().astype(weights.dtype)
    log_variance = 2 * jnp.log(residual_norm) - jnp.log(n)
    log_weights = jnp.log(jnp.where(weights > 0, weights, 1)).sum()
    return (log_weights - n * (jnp.log(2 * jnp.pi) + 1 + log_variance)) / 2


def _saturated_poisson(count: Array) -> Array:
    """count log(count) - count - log(count!), without the cancellation."""
    positive = jnp.where(count > 0, count, 1)
    return jnp.where(count > 0, -jnp.log(2 * jnp.pi * positive) / 2 - stirling_error(positive), 0)


def log_likelihood(
    family: Family, eta: Array, y: Array, weights: Array, trials: Array | None = None
) -> Array:
    """R's `logLik`. Cox's is partial, and that of a user's family is minus its loss.

    A binomial row counts weights / trials times. By default, its weight is its trials.
    """
    loss = family.total_loss(eta, y, weights)
    if family.overridden == "loss":
        return -loss
    if isinstance(family, Gaussian):
        return gaussian_log_likelihood(jnp.sqrt(2 * loss), weights)
    if isinstance(family, Tweedie):
        return jnp.nan * loss  # the density is an infinite series, which R leaves out too
    if isinstance(family, Gamma):
        shape = weights.sum() / (2 * loss)
        peak = jnp.log(shape) + _saturated_poisson(shape)
        return (weights * (peak - jnp.log(y))).sum() - shape * loss
    if isinstance(family, Binomial):
        size = weights if trials is None else trials
        yes, no = _saturated_poisson(size * y), _saturated_poisson(size * (1 - y))
        return (ratio(weights, size) * (yes + no - _saturated_poisson(size))).sum() - loss
    if isinstance(family, Poisson):
        return (weights * _saturated_poisson(y)).sum() - loss
    if isinstance(family, NegativeBinomial):
        theta = family.finite_theta(eta)
        rest = stirling_error(y + theta) - stirling_error(theta) - jnp.log1p(y / theta) / 2
        return (weights * (_saturated_poisson(y) + rest)).sum() - loss
    if isinstance(family, Multinomial):
        return (weights * y_log_y(y)).sum() - loss
    return -loss
