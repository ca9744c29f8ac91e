"""The change of units between the user's columns and the solvers' coordinates."""

import jax.numpy as jnp
from jax import Array

from jaxreg._base.numeric import matmul, power_of_two, ratio
from jaxreg._base.pytree import pytree


@pytree
class Scaling:
    """Solvers see (column - centre) / norm and likewise y, each with a mean square of 1.

    They do so whatever `standardize` says, which only changes the penalty.
    """

    centre: Array  # (p,) the mean, or 0 without an intercept
    norm: Array  # (p,) root mean square about the centre; 0 for a constant column
    sd: Array  # (p,) about the mean, with or without an intercept
    y_centre: Array
    y_spread: Array  # root mean square about the centre

    @staticmethod
    def of(mean: Array, variance: Array, size: Array, intercept: bool) -> "Scaling":
        """From the moments of [X, y] / power_of_two(size)."""
        unit = power_of_two(size)
        centre = mean * unit if intercept else jnp.zeros_like(mean)
        sd = jnp.sqrt(variance) * unit
        norm = sd if intercept else jnp.sqrt(variance + mean**2) * unit
        x_norm = jnp.where(sd[:-1] == 0, 0, norm[:-1])
        return Scaling(centre[:-1], x_norm, sd[:-1], centre[-1], norm[-1])

    @property
    def y_norm(self) -> Array:
        return jnp.where(self.y_spread == 0, 1, self.y_spread)

    @property
    def coef_unit(self) -> Array:
        """(p,) the user's coefficient for a standardised coefficient of 1."""
        return ratio(self.y_norm, self.norm)

    def factors(self, size: Array) -> Array:
        """(p + 1,) what turns deviations of [X, y] / power_of_two(size) into standardised ones."""
        return ratio(power_of_two(size), jnp.append(self.norm, self.y_norm))

    def intercept(self, coef: Array) -> Array:
        """The intercept that goes with coefficients in the user's units."""
        return self.y_centre - matmul(coef, self.centre)
