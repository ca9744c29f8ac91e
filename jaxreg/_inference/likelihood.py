"""What inference needs of a family beyond its loss: links, information and constants."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import logit, ndtri, xlogy

from jaxreg._families import (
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
from jaxreg._inference.tails import stirling_error

_LOG_LINKED = Poisson | Gamma | NegativeBinomial | Tweedie


def has_known_link(family: Family) -> bool:
    """Whether this is one of our families with one mean for each row."""
    return isinstance(family, Gaussian | Binomial | _LOG_LINKED)


def has_free_dispersion(family: Family) -> bool:
    return isinstance(family, Gaussian | Gamma | Tweedie)


def observed_is_expected(family: Family) -> bool:
    """Whether the Hessian serves as the information: it is equal, or the other is unknown."""
    return not isinstance(family, Probit | Gamma | NegativeBinomial | Tweedie)


def link(family: Family, mean: Array) -> Array:
    if isinstance(family, Binomial):
        return ndtri(mean) if isinstance(family, Probit) else logit(mean)
    return jnp.log(mean) if isinstance(family, _LOG_LINKED) else mean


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
    # The binomial links are symmetric, and a mean near 0 keeps digits that one near 1 loses.
    eta = -jnp.abs(eta) if isinstance(family, Binomial) else eta
    # The curvature is linear in y, so its expectation is its value at the mean.
    return observed_information(family, eta, family.mean(eta), weights)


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


def log_likelihood(family: Family, eta: Array, y: Array, weights: Array) -> Array:
    """R's `logLik`. Cox's is partial, and that of a user's family is minus its loss."""
    loss = family.total_loss(eta, y, weights)
    if isinstance(family, Gaussian):
        return gaussian_log_likelihood(jnp.sqrt(2 * loss), weights)
    if isinstance(family, Tweedie):
        return jnp.nan * loss  # the density is an infinite series, which R leaves out too
    if isinstance(family, Gamma):
        shape = weights.sum() / (2 * loss)
        peak = jnp.log(shape) + _saturated_poisson(shape)
        return (weights * (peak - jnp.log(y))).sum() - shape * loss
    if isinstance(family, Binomial):
        yes, no = _saturated_poisson(weights * y), _saturated_poisson(weights * (1 - y))
        return (yes + no - _saturated_poisson(weights)).sum() - loss
    if isinstance(family, Poisson):
        return (weights * _saturated_poisson(y)).sum() - loss
    if isinstance(family, NegativeBinomial):
        theta = jnp.asarray(family.theta)
        rest = stirling_error(y + theta) - stirling_error(theta) - jnp.log1p(y / theta) / 2
        return (weights * (_saturated_poisson(y) + rest)).sum() - loss
    if isinstance(family, Multinomial):
        return (weights * xlogy(y, y)).sum() - loss
    return -loss
