"""The negative binomial, and its theta by maximum likelihood.

See Lawless (1987), "Negative binomial and mixed Poisson regression". The work is in log theta, in
terms that do not cancel as theta grows, because the maximum may be at infinity.
"""

import dataclasses
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import log_sigmoid

from jaxreg._core.numeric import elementwise_slope, eps
from jaxreg._core.pytree import pytree
from jaxreg._core.status import Rule, Status
from jaxreg.families.divergence import (
    capped_exp,
    exp_excess,
    of_split,
    safe_log,
    saturated_poisson,
    stirling_error,
)
from jaxreg.families.scalar import LogLink

_MOST_STEPS = 60
_LONGEST_STEP = 2.0
_LEAST = -25.0  # of log theta
_NEARLY_POISSON = 100  # beyond this multiple of every count, the likelihood is linear in 1 / theta


@pytree
class NegativeBinomial(LogLink):
    """Counts with variance mu + mu^2 / theta and a log link. An infinite `theta` is Poisson.

    Without a `theta`, `glm` estimates it. Other fits need it given.
    """

    expected: ClassVar[str] = "be finite and not negative for a negative binomial model"
    theta: Array | float | None = None

    @property
    def lacks_theta(self) -> bool:
        return self.theta is None and not self.overridden

    def finite_theta(self, like: Array) -> Array:
        """`theta`, with a value that no count comes near in the place of infinity."""
        if self.theta is None:
            raise ValueError(
                "NegativeBinomial() has no theta, which only glm estimates, and only for the "
                "built-in loss. Fit glm(..., family=NegativeBinomial()) first, and pass "
                "NegativeBinomial(fit.theta) here."
            )
        return jnp.minimum(self.theta, jnp.finfo(like.dtype).eps ** -2).astype(like.dtype)

    def loss(self, eta: Array, y: Array) -> Array:
        # That of y successes and theta failures, at odds of mean / theta.
        theta = self.finite_theta(eta)
        log_odds, known = eta - jnp.log(theta), jnp.where(y == 0, theta, y)
        no = log_sigmoid(-log_odds) + jnp.log1p(y / theta)
        yes = jnp.where(
            y > theta, log_sigmoid(log_odds) + jnp.log1p(theta / known), no + eta - safe_log(y)
        )
        return of_split(y, theta, yes, no)

    def _score(self, eta: Array, y: Array) -> Array:
        mean = capped_exp(eta)
        return (y - mean) / (1 + mean / self.finite_theta(eta))

    def _log_variance(self, eta: Array) -> Array:
        return eta - log_sigmoid(jnp.log(self.finite_theta(eta)) - eta)

    def rules(self) -> tuple[Rule, ...]:
        return (Rule("theta", Status.BAD_FAMILY, "be positive", lambda t: t > 0), *super().rules())

    def log_likelihood(
        self, eta: Array, y: Array, weights: Array, trials: Array | None = None
    ) -> Array:
        theta = self.finite_theta(eta)
        rest = stirling_error(y + theta) - stirling_error(theta) - jnp.log1p(y / theta) / 2
        return (weights * (saturated_poisson(y) + rest)).sum() - self.total_loss(eta, y, weights)

    def theta_score(self, log_theta: Array, eta: Array, y: Array, weights: Array) -> Array:
        theta, mean = jnp.exp(log_theta), capped_exp(eta)
        gap = (y - mean) / (mean + theta)
        near = jnp.abs(gap) < 0.5
        log_ratio = jnp.where(
            near, jnp.log1p(jnp.where(near, gap, 0)), jnp.log(y + theta) - jnp.log(mean + theta)
        )
        ends = jnp.append(y + theta, theta)
        errors = elementwise_slope(stirling_error, ends)
        rows = theta * (errors[:-1] - errors[-1] - exp_excess(log_ratio)) + y / (y + theta) / 2
        return jnp.where(weights > 0, weights * rows, 0).sum()

    def update(self, eta: Array, y: Array, weights: Array) -> Self:
        """By Newton's method within a bracket. Theta may come out infinite."""
        counts, mean = jnp.where(weights > 0, y, 0), jnp.where(weights > 0, capped_exp(eta), 0)
        top = jnp.maximum(jnp.maximum(counts, mean).max(), 1)
        excess = (weights * (((counts - mean) / top) ** 2 - counts / top / top)).sum()
        ceiling = jnp.log(top) + jnp.where(excess > 0, -jnp.log(eps(y)), jnp.log(_NEARLY_POISSON))

        def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
            now, low, high, _, count = state
            slope, curvature = jax.jvp(
                lambda t: self.theta_score(t, eta, y, weights), (now,), (jnp.ones_like(now),)
            )
            low, high = jnp.where(slope > 0, now, low), jnp.where(slope > 0, high, now)
            move = slope / jnp.maximum(-curvature, jnp.abs(slope) / _LONGEST_STEP)
            new = now + jnp.where(slope == 0, 0, move)
            new = jnp.where((new < low) | (new > high), (low + high) / 2, new)
            return new, low, high, jnp.abs(new - now), count + 1

        def unfinished(state: tuple[Array, ...]) -> Array:
            now, _, _, change, count = state
            return (change > eps(y) ** 0.5) & (now < ceiling) & (count < _MOST_STEPS)

        # Infinity can be a local maximum beside a higher one, so the search never starts there.
        start = jnp.log(jnp.asarray(1 if self.theta is None else self.theta, eta.dtype))
        start, far = jnp.where(jnp.isinf(start), 0, start), jnp.full_like(start, jnp.inf)
        first: tuple[Array, ...] = (start, jnp.full_like(start, _LEAST), far, far, jnp.int32(0))
        found = lax.while_loop(unfinished, step, first)[0]
        is_poisson = (found >= ceiling) | ~counts.any()
        return dataclasses.replace(self, theta=jnp.where(is_poisson, jnp.inf, jnp.exp(found)))
