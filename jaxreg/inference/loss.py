"""A family's loss as a function of (outputs, n) free linear predictors, and its derivatives."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core import shards
from jaxreg._core.numeric import eps, matmul
from jaxreg._core.sums import symmetric_blocks, weighted_gram
from jaxreg.families import Family


def with_reference_class(eta: Array) -> Array:
    """The multinomial's first class has a linear predictor of 0, which identifies the others."""
    return jnp.pad(eta, [(1, 0), (0, 0)])


class Loss(NamedTuple):
    family: Family
    y: Any  # as the family's loss takes it
    weights: Array

    @property
    def n_outputs(self) -> int:
        return len(self.y) - 1 if self.family.shift_invariant else 1

    def at(self, log_theta: Array | None) -> "Loss":
        """With this estimate for a family that lacks theta."""
        if log_theta is None:
            return self
        family: Any = self.family
        return self._replace(family=dataclasses.replace(family, theta=jnp.exp(log_theta)))

    def theta_score(self, log_theta: Array, eta: Array) -> Array:
        return self.family.theta_score(log_theta, eta[0], self.y, self.weights)

    def predictor(self, eta: Array) -> Array:
        """`eta` in the form that the family takes."""
        return with_reference_class(eta) if self.family.shift_invariant else eta[0]

    def free_part(self, offset: Array) -> Array:
        """(outputs, n) from the user's offset."""
        n = self.weights.shape[0]
        if not self.family.shift_invariant:
            return jnp.broadcast_to(offset, (1, n))
        by_class = jnp.broadcast_to(offset, (n, len(self.y))).T
        return by_class[1:] - by_class[0]

    def score(self, eta: Array) -> Array:
        """(outputs, n) minus the gradient."""
        residual = self.family.residual(self.predictor(eta), self.y, self.weights)
        return residual[1:] if self.family.shift_invariant else residual[None]

    def hessian(self, eta: Array, columns: Array) -> Array:
        """In the coefficients of the (q, n) `columns`, ordered by column and then by output."""
        family, y, weights = self
        if family.shift_invariant:
            return self._hessian_of_outputs(eta, columns)
        if family.couples_rows:
            times = family.hessian_times(eta[0], y, weights)
            if shards.count(columns) > 1:  # risk sets span devices, so a column at a time travels
                return lax.map(lambda column: matmul(columns, times(column)), columns)
            return matmul(jax.vmap(times)(columns), columns.T)
        curvature = family.curvature(eta[0], y, weights)
        if not family.has_known_link:
            # A loss such as Huber's may have no curvature at all where the search begins.
            tiny = eps(curvature)
            curvature = jnp.where(
                curvature.sum() > 0, curvature + tiny * curvature.mean(), weights * tiny
            )
        return weighted_gram(columns, curvature)

    def _hessian_of_outputs(self, eta: Array, columns: Array) -> Array:
        k, q = len(eta), len(columns)
        if self.family.canonical:
            chance = self.family.mean(self.predictor(eta))[1:]
        else:
            score_change = jax.linearize(self.score, eta)[1]

        def block(pair: tuple[Array, Array]) -> Array:
            a, b = pair
            if self.family.canonical:
                return weighted_gram(columns, self.weights * chance[a] * ((a == b) - chance[b]))
            return weighted_gram(columns, -score_change(jnp.zeros_like(eta).at[a].set(1))[b])

        first, second = np.triu_indices(k)
        blocks = lax.map(block, (jnp.asarray(first), jnp.asarray(second)))
        return symmetric_blocks(blocks, k).transpose(2, 0, 3, 1).reshape(q * k, q * k)
