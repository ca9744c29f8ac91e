"""Families with one linear predictor per row."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import log_ndtr, ndtr

from jaxreg._base.pytree import pytree
from jaxreg._base.rules import Rule, finite
from jaxreg._base.status import Status
from jaxreg._families.base import Family

LEAST_PROBABILITY = 1e-5  # in held-out deviance, as in glmnet: one wild row must not decide lambda


def y_log_y(y: Array) -> Array:
    """With a slope of 0 at 0, where an infinite one would make every derivative in y NaN."""
    return y * jnp.log(jnp.where(y == 0, 1, y))


@pytree
class Gaussian(Family):
    """Least squares."""

    def loss(self, eta: Array, y: Array) -> Array:
        return (y - eta) ** 2 / 2


@pytree
class Binomial(Family):
    """Logistic regression on 0 and 1, or on proportions with their trials as weights."""

    expected: ClassVar[str] = "lie in [0, 1] for a binomial model"
    classifies: ClassVar[bool] = True

    def log_mean(self, eta: Array) -> Array:
        return jax.nn.log_sigmoid(eta)

    def mean(self, eta: Array) -> Array:
        return jax.nn.sigmoid(eta)

    def loss(self, eta: Array, y: Array) -> Array:
        return _divergence(y, self.log_mean(eta), self.log_mean(-eta))

    def residual(self, eta: Array, y: Array, weights: Array) -> Array:
        # Differentiating the loss would cost three times as much, in the innermost loop.
        return weights * (y - jax.nn.sigmoid(eta))

    def held_out_deviance(self, eta: Array, y: Array) -> Array:
        chance = jnp.clip(self.mean(eta), LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        return 2 * _divergence(y, jnp.log(chance), jnp.log1p(-chance))

    def in_support(self, y: Any) -> Any:
        return (y >= 0) & (y <= 1)

    def strata_for_folds(self, y: Any) -> Any:
        return y

    def is_informative(self, y: Array, weights: Array) -> Array:
        return ((weights > 0) & (y > 0)).any() & ((weights > 0) & (y < 1)).any()


def _divergence(y: Array, log_yes: Array, log_no: Array) -> Array:
    return y_log_y(y) + y_log_y(1 - y) - y * log_yes - (1 - y) * log_no


@pytree
class Probit(Binomial):
    """The binomial model with the normal distribution function as its inverse link."""

    def log_mean(self, eta: Array) -> Array:
        return log_ndtr(eta)

    def mean(self, eta: Array) -> Array:
        return ndtr(eta)

    def residual(self, eta: Array, y: Array, weights: Array) -> Array:
        return Family.residual(self, eta, y, weights)


class _LogLink(Family):
    def mean(self, eta: Array) -> Array:
        return jnp.exp(eta)

    def in_support(self, y: Any) -> Any:
        return y >= 0

    def is_informative(self, y: Array, weights: Array) -> Array:
        return ((weights > 0) & (y > 0)).any()


@pytree
class Poisson(_LogLink):
    """Counts or rates, with a log link."""

    expected: ClassVar[str] = "be finite and not negative for a Poisson model"

    def loss(self, eta: Array, y: Array) -> Array:
        return jnp.exp(eta) - y * eta + y_log_y(y) - y


@pytree
class Gamma(_LogLink):
    """Positive values whose variance grows as the squared mean, with a log link."""

    expected: ClassVar[str] = "be finite and positive for a Gamma model"

    def loss(self, eta: Array, y: Array) -> Array:
        log_ratio = jnp.log(y) - eta
        return jnp.exp(log_ratio) - 1 - log_ratio

    def in_support(self, y: Any) -> Any:
        return y > 0


@pytree
class NegativeBinomial(_LogLink):
    """Counts with variance mu + mu^2 / theta and a log link. `theta` is given, not estimated."""

    expected: ClassVar[str] = "be finite and not negative for a negative binomial model"
    theta: Array | float = 1.0

    def loss(self, eta: Array, y: Array) -> Array:
        # This form keeps its digits when theta is huge, and does not overflow when eta is.
        excess = jax.nn.softplus(eta - jnp.log(self.theta)) - jnp.log1p(y / self.theta)
        return (y + self.theta) * excess - y * eta + y_log_y(y)

    def rules(self) -> tuple[Rule, ...]:
        rule = Rule(
            "theta", Status.BAD_FAMILY, "be positive and finite", lambda t: finite(t) & (t > 0)
        )
        return (rule, *super().rules())


@pytree
class Tweedie(_LogLink):
    """Amounts with exact zeros and variance proportional to mu^power, with a log link."""

    expected: ClassVar[str] = "be finite and not negative for a Tweedie model"
    power: Array | float = 1.5

    def loss(self, eta: Array, y: Array) -> Array:
        a, b = 1 - self.power, 2 - self.power
        saturated = y * jnp.where(y == 0, 1, y) ** a / (a * b)
        return jnp.exp(b * eta) / b - y * jnp.exp(a * eta) / a + saturated

    def rules(self) -> tuple[Rule, ...]:
        between = "lie strictly between 1 (Poisson) and 2 (Gamma)"
        rule = Rule("power", Status.BAD_FAMILY, between, lambda power: (power > 1) & (power < 2))
        return (rule, *super().rules())
