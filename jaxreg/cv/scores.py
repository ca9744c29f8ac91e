"""The mean and standard error of held-out losses, accumulated piece by piece."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._core.numeric import once, power_of_two, ratio, square_root
from jaxreg._core.reductions import total


def _unit(size: Array) -> Array:
    """Losses are squares already, and float32 may not hold their squares."""
    return jnp.where(size == 0, 1, power_of_two(size))


class RunningMoments(NamedTuple):
    """The weighted mean and spread of losses at each lambda."""

    terms: Array  # () or (k,) the number with a positive weight
    weight: Array  # () or (k,)
    mean: Array  # (k,)
    spread: Array  # (k,) the root of the sum of weight * (loss - mean)^2

    @staticmethod
    def of(losses: Array, weights: Array) -> "RunningMoments":
        """From (k, m) losses and (m,) weights."""
        weight, losses = total(weights), once(jnp.where(weights > 0, losses, 0))
        mean = once(ratio(total(losses * weights), weight))
        terms = total(weights > 0).astype(weight.dtype)
        unit = _unit(mean)
        squares = total(weights * ((losses - mean[:, None]) * once(1 / unit)[:, None]) ** 2)
        return RunningMoments(terms, weight, mean, square_root(squares) * unit)

    @staticmethod
    def empty(lambdas: Array) -> "RunningMoments":
        zeros = jnp.zeros_like(lambdas)
        return RunningMoments(zeros[0], zeros[0], zeros, zeros)

    def merge(self, other: "RunningMoments") -> "RunningMoments":
        weight = self.weight + other.weight
        share, gap = ratio(other.weight, weight), other.mean - self.mean
        unit = _unit(self.spread + other.spread + jnp.abs(gap))
        within = (self.spread / unit) ** 2 + (other.spread / unit) ** 2
        spread = square_root(within + self.weight * share * (gap / unit) ** 2) * unit
        return RunningMoments(self.terms + other.terms, weight, self.mean + share * gap, spread)

    def as_one_term(self, counted: Array) -> "RunningMoments":
        """This tally's mean as a single term of another tally, where it is `counted`."""
        weight = jnp.where(counted, self.weight, 0)
        mean = jnp.where(counted, self.mean, 0)
        return RunningMoments((weight > 0).astype(mean.dtype), weight, mean, jnp.zeros_like(mean))

    def standard_error(self) -> Array:
        # Weights sum to 1 over the data, so a larger total means that rows were held out again.
        # Such repeats steady the mean, but they are no new evidence.
        independent = self.terms / jnp.maximum(self.weight, 1)
        return self.spread / jnp.sqrt(self.weight * (independent - 1))
