"""Families with one linear predictor per row.

All are exponential dispersion models, as in Jørgensen (1987).
"""

import abc
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import log_sigmoid
from jax.scipy.special import log_ndtr, logit, ndtr, ndtri

from jaxreg._core.numeric import ratio, square_root
from jaxreg._core.pytree import pytree
from jaxreg._core.status import Rule, Status
from jaxreg.families import divergence
from jaxreg.families.base import Dispersion, Family, Target
from jaxreg.families.divergence import exp_excess, safe_log, saturated_poisson, times_exp

LEAST_PROBABILITY = 1e-5  # in held-out deviance, as in glmnet: one wild row must not decide lambda


class ExponentialFamily(Family):
    """A link and a variance function, as in McCullagh and Nelder (1989).

    Ratios of them are formed in logs, and so survive a mean that underflows.
    """

    has_known_link: ClassVar[bool] = True
    saturates_at_zero: ClassVar[bool] = True

    @abc.abstractmethod
    def link(self, mean: Array) -> Array: ...

    @abc.abstractmethod
    def _log_slope(self, eta: Array) -> Array:
        """Of the mean in eta."""

    @abc.abstractmethod
    def _log_variance(self, eta: Array) -> Array: ...

    @abc.abstractmethod
    def _gap_over(self, eta: Array, y: Array, log_divisor: Array) -> Array:
        """y less the mean, over a divisor."""

    def _unit_information(self, eta: Array) -> Array:
        """The expected curvature of each row's loss."""
        return jnp.exp(2 * self._log_slope(eta) - self._log_variance(eta))

    def information(self, eta: Array, y: Array, weights: Array) -> Array:
        return weights * self._unit_information(jnp.where(weights == 0, 0, eta))

    def working_residuals(self, eta: Array, y: Array) -> Array:
        return self._gap_over(eta, y, self._log_slope(eta))

    def pearson_residuals(self, eta: Array, y: Array, weights: Array) -> Array:
        eta = jnp.where(weights == 0, 0, eta)
        return square_root(weights) * self._gap_over(eta, y, self._log_variance(eta) / 2)


@pytree
class Gaussian(ExponentialFamily):
    """Least squares."""

    expected: ClassVar[str] = "be finite"
    quadratic: ClassVar[bool] = True
    canonical: ClassVar[bool] = True
    dispersion: ClassVar[Dispersion] = "normal"

    def loss(self, eta: Array, y: Array) -> Array:
        return (y - eta) ** 2 / 2

    def link(self, mean: Array) -> Array:
        return mean

    def _log_slope(self, eta: Array) -> Array:
        return jnp.zeros_like(eta)

    _log_variance = _log_slope

    def _gap_over(self, eta: Array, y: Array, log_divisor: Array) -> Array:
        return (y - eta) * jnp.exp(-log_divisor)


@pytree
class Binomial(ExponentialFamily):
    """Logistic regression on 0 and 1, or on proportions with their trials as weights."""

    expected: ClassVar[str] = "lie in [0, 1] for a binomial model"
    target: ClassVar[Target] = "binary"
    canonical: ClassVar[bool] = True

    def log_mean(self, eta: Array) -> Array:
        return log_sigmoid(eta)

    def mean(self, eta: Array) -> Array:
        return jax.nn.sigmoid(eta)

    def link(self, mean: Array) -> Array:
        return logit(mean)

    def decision(self, eta: Array) -> Array:
        return eta

    def loss(self, eta: Array, y: Array) -> Array:
        return _of_proportion(y, self.log_mean(eta), self.log_mean(-eta))

    def residual(self, eta: Array, y: Array, weights: Array) -> Array:
        # Differentiating the loss would cost three times as much, in the innermost loop.
        return weights * (y - jax.nn.sigmoid(eta))

    def _unit_information(self, eta: Array) -> Array:
        odds = jnp.exp(-jnp.abs(eta))
        return odds / (1 + odds) ** 2

    def _log_variance(self, eta: Array) -> Array:
        return self.log_mean(eta) + self.log_mean(-eta)

    _log_slope = _log_variance

    def _gap_over(self, eta: Array, y: Array, log_divisor: Array) -> Array:
        log_yes, log_no = self.log_mean(eta), self.log_mean(-eta)
        return times_exp(y, log_no - log_divisor) - times_exp(1 - y, log_yes - log_divisor)

    def held_out_deviance(self, eta: Array, y: Array) -> Array:
        chance = jnp.clip(self.mean(eta), LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        return 2 * _of_proportion(y, jnp.log(chance), jnp.log1p(-chance))

    def log_likelihood(
        self, eta: Array, y: Array, weights: Array, trials: Array | None = None
    ) -> Array:
        size = weights if trials is None else trials
        yes, no = saturated_poisson(size * y), saturated_poisson(size * (1 - y))
        saturated = (ratio(weights, size) * (yes + no - saturated_poisson(size))).sum()
        return saturated - self.total_loss(eta, y, weights)


def _of_proportion(y: Array, log_yes: Array, log_no: Array) -> Array:
    # log1p is slow, and only float32 needs it.
    log_rest = safe_log(1 - y) if y.dtype == jnp.float64 else jnp.log1p(-jnp.where(y == 1, 0, y))
    return divergence.of_split(y, 1 - y, log_yes - safe_log(y), log_no - log_rest)


@pytree
class Probit(Binomial):
    """The binomial model with the normal distribution function as its inverse link."""

    canonical: ClassVar[bool] = False

    def log_mean(self, eta: Array) -> Array:
        return log_ndtr(eta)

    def mean(self, eta: Array) -> Array:
        return ndtr(eta)

    def link(self, mean: Array) -> Array:
        return ndtri(mean)

    def residual(self, eta: Array, y: Array, weights: Array) -> Array:
        above, below = _hazards(eta)
        return jnp.where(weights > 0, weights * (y * below - (1 - y) * above), 0)

    def _unit_information(self, eta: Array) -> Array:
        return jnp.multiply(*_hazards(eta))

    def working_residuals(self, eta: Array, y: Array) -> Array:
        def over(share: Array, hazard: Array) -> Array:
            return share / jnp.where(share == 0, 1, hazard)

        above, below = _hazards(eta)
        return over(y, above) - over(1 - y, below)


def _hazards(x: Array) -> tuple[Array, Array]:
    """The normal density over the tail above x, and over the tail below."""
    edge, terms = (15, 8) if x.dtype == jnp.float64 else (6, 6)
    size = jnp.where(x < 0, -x, x)
    density, is_near = jnp.exp(-(size**2) / 2) / math.sqrt(2 * math.pi), size < edge
    tail = jax.lax.erfc(size * math.sqrt(0.5)) / 2
    # Further out both underflow, and Laplace's continued fraction gives their ratio.
    inverse = 1 / jnp.where(is_near, edge, size) ** 2
    upper, lower = jnp.ones_like(x), jnp.ones_like(x)
    for k in range(terms, 0, -1):
        upper, lower = upper + k * inverse * lower, upper
    outer = jnp.where(is_near, density, size * upper) / jnp.where(is_near, tail, lower)
    inner = density / (1 - tail)
    return jnp.where(x < 0, inner, outer), jnp.where(x < 0, outer, inner)


class LogLink(ExponentialFamily):
    """For a y that is not negative."""

    target: ClassVar[Target] = "positive"

    def mean(self, eta: Array) -> Array:
        return jnp.exp(eta)

    def link(self, mean: Array) -> Array:
        return jnp.log(mean)

    def _log_slope(self, eta: Array) -> Array:
        return eta

    def _gap_over(self, eta: Array, y: Array, log_divisor: Array) -> Array:
        return times_exp(y, -log_divisor) - jnp.exp(eta - log_divisor)

    def residual(self, eta: Array, y: Array, weights: Array) -> Array:
        score = self._score(jnp.where(weights > 0, eta, 0), y)
        return jnp.where(weights > 0, weights * score, 0)

    def _score(self, eta: Array, y: Array) -> Array:
        return self._gap_over(eta, y, self._log_variance(eta) - eta)


@pytree
class Poisson(LogLink):
    """Counts or rates, with a log link."""

    expected: ClassVar[str] = "be finite and not negative for a Poisson model"
    canonical: ClassVar[bool] = True

    def loss(self, eta: Array, y: Array) -> Array:
        return divergence.of_count(y, eta)

    def log_likelihood(
        self, eta: Array, y: Array, weights: Array, trials: Array | None = None
    ) -> Array:
        return (weights * saturated_poisson(y)).sum() - self.total_loss(eta, y, weights)

    def _score(self, eta: Array, y: Array) -> Array:
        return y - jnp.exp(eta)

    def _log_variance(self, eta: Array) -> Array:
        return eta


@pytree
class Gamma(LogLink):
    """Positive values whose variance grows as the squared mean, with a log link."""

    expected: ClassVar[str] = "be finite and positive for a Gamma model"
    dispersion: ClassVar[Dispersion] = "gamma"
    name: ClassVar[str] = "Gamma"
    unusual_link: ClassVar[str | None] = "log"  # R's default is the inverse

    def loss(self, eta: Array, y: Array) -> Array:
        return exp_excess(jnp.log(y) - eta)

    def log_likelihood(
        self, eta: Array, y: Array, weights: Array, trials: Array | None = None
    ) -> Array:
        return super().log_likelihood(eta, y, weights) - (weights * jnp.log(y)).sum()

    def _score(self, eta: Array, y: Array) -> Array:
        return jnp.exp(jnp.log(y) - eta) - 1

    def _log_variance(self, eta: Array) -> Array:
        return 2 * eta

    def in_support(self, y: Any) -> Any:
        return y > 0


@pytree
class Tweedie(LogLink):
    """Amounts with exact zeros and variance proportional to mu^power, with a log link."""

    expected: ClassVar[str] = "be finite and not negative for a Tweedie model"
    dispersion: ClassVar[Dispersion] = "normal"
    power: Array | float = 1.5

    def loss(self, eta: Array, y: Array) -> Array:
        a, b = 1 - self.power, 2 - self.power
        log_y = safe_log(y)
        log_ratio = jnp.where(y == 0, 0, eta - log_y)
        positive = jnp.exp(b * log_y) * (
            exp_excess(b * log_ratio) / b - exp_excess(a * log_ratio) / a
        )
        return jnp.where(y == 0, jnp.exp(b * eta) / b - times_exp(y, a * eta) / a, positive)

    def log_likelihood(
        self, eta: Array, y: Array, weights: Array, trials: Array | None = None
    ) -> Array:
        """NaN: the density is an infinite series, which R leaves out too."""
        return jnp.nan * self.total_loss(eta, y, weights)

    def _log_variance(self, eta: Array) -> Array:
        return self.power * eta

    def rules(self) -> tuple[Rule, ...]:
        between = "lie strictly between 1 (Poisson) and 2 (Gamma)"
        rule = Rule("power", Status.BAD_FAMILY, between, lambda power: (power > 1) & (power < 2))
        return (rule, *super().rules())
