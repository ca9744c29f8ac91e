"""Held-out losses, and their mean and standard error."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._base.numeric import diagonal, eps, matmul, once, ratio
from jaxreg._base.reductions import combine_rows, total
from jaxreg._cv.training import Training
from jaxreg._model.data import Chunk, Data, Rows

MEASURES: dict[str, Callable[[Array], Array]] = {
    "deviance": jnp.square,
    "mse": jnp.square,
    "mae": jnp.abs,
}


class Tally(NamedTuple):
    """The weighted mean and spread of losses at each lambda. Tallies add up."""

    terms: Array  # () the number with a positive weight
    weight: Array  # ()
    mean: Array  # (k,)
    spread: Array  # (k,) sum of weight * (loss - mean)^2

    @staticmethod
    def of(losses: Array, weights: Array) -> "Tally":
        """From (m, k) losses and (m,) weights."""
        weight = total(weights)
        losses = jnp.where((weights > 0)[:, None], losses, 0)
        mean = once(ratio(combine_rows(weights, losses), weight))
        count = total(weights > 0).astype(weight.dtype)
        return Tally(count, weight, mean, combine_rows(weights, (losses - mean) ** 2))

    @staticmethod
    def empty(lambdas: Array) -> "Tally":
        zeros = jnp.zeros_like(lambdas)
        return Tally(zeros[0], zeros[0], zeros, zeros)

    def merge(self, other: "Tally") -> "Tally":
        weight = self.weight + other.weight
        share, gap = ratio(other.weight, weight), other.mean - self.mean
        spread = self.spread + other.spread + self.weight * share * gap**2
        return Tally(self.terms + other.terms, weight, self.mean + share * gap, spread)

    def as_one_term(self) -> "Tally":
        """This tally's mean, as a single term of another tally."""
        count = (self.weight > 0).astype(self.weight.dtype)
        return Tally(count, self.weight, self.mean, jnp.zeros_like(self.spread))

    def standard_error(self) -> Array:
        # Weights sum to 1 over the data, so a larger total means that rows were held out again.
        # Such repeats steady the mean, but they are no new evidence.
        independent = self.terms / jnp.maximum(self.weight, 1)
        return jnp.sqrt(self.spread / self.weight / (independent - 1))


def score_rows(
    data: Data,
    rows: Rows,
    residuals: Callable[[Chunk], Array],
    measure: str,
    tally: Tally,
    kept: Array | None,
) -> tuple[Tally, Array | None]:
    """Add the rows' losses to `tally`, and write their residuals to their positions in `kept`."""

    def count_in(tally: Tally, residual: Array, weights: Array) -> Tally:
        return tally.merge(Tally.of(MEASURES[measure](residual), weights))

    def add(carry: tuple[Tally, Array | None], first: Array) -> tuple[Tally, Array | None]:
        (tally, kept), chunk = carry, rows.chunk(data, first)
        residual = residuals(chunk)
        if kept is not None:
            position = jnp.where(chunk.position < rows.stop, chunk.position, len(kept))
            kept = kept.at[position].set(residual, mode="drop")
        return count_in(tally, residual, chunk.weights), kept

    return rows.reduce(data, add, (tally, kept))


def mse_from_moments(
    training: Training, size: Array, coef: Array, intercept: bool
) -> tuple[Array, Array]:
    """The held-out mean squared error of standardised `coef`, and whether it can be trusted."""
    train, test, scaling = training.moments, training.test_moments, training.objective.scaling
    assert train is not None and test is not None
    contrast = jnp.pad(coef, [(0, 0), (0, 1)], constant_values=-1) * once(scaling.factors(size))

    def finish(product: Array) -> tuple[Array, Array]:
        bias = total(contrast * (test.mean_from(train) if intercept else test.anchor + test.shift))
        mse = total(product * contrast) / test.weight + bias**2
        terms = total(contrast**2 * diagonal(test.scatter)) / test.weight
        # A close fit is a small difference of large terms, which only the rows give accurately.
        return mse * scaling.y_norm**2, total(mse > eps(mse) ** 0.5 * terms) == len(mse)

    return finish(matmul(contrast, test.scatter))
