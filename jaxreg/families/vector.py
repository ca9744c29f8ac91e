"""Families with several linear predictors per row."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.numeric import once
from jaxreg._core.pytree import pytree, static
from jaxreg._core.status import Rule, Status, finite, raise_if_broken
from jaxreg.families import divergence
from jaxreg.families.base import Dispersion, Family, Target
from jaxreg.families.scalar import LEAST_PROBABILITY


@pytree
class MultiGaussian(Family):
    """Least squares on the columns of an (n, responses) y, which share one choice of predictors."""

    target: ClassVar[Target] = "multi"
    dispersion: ClassVar[Dispersion] = "normal"
    expected: ClassVar[str] = "be finite"
    name: ClassVar[str] = "mgaussian"
    quadratic: ClassVar[bool] = True
    saturates_at_zero: ClassVar[bool] = True
    standardize_response: bool = static(default=False)

    def loss(self, eta: Array, y: Array) -> Array:
        return ((y - eta) ** 2).sum(0) / 2

    def check(self, y: Any, n: int) -> tuple[Self, Any]:
        y = inputs.numbers("y", y)
        if y.ndim != 2 or y.shape[0] != n or not y.shape[1]:
            raise ValueError(f"y must have shape ({n}, responses) for mgaussian, not {y.shape}.")
        return self, y

    def n_outputs(self, y: Array) -> int:
        return y.shape[1]

    @property
    def grouped_penalty(self) -> bool:
        return True

    @property
    def scales_each_output(self) -> bool:
        return self.standardize_response

    def response(self, y: Array) -> Array:
        return y.T


@pytree
class Multinomial(Family):
    """One coefficient vector per class, with no reference class.

    y holds class numbers from 0, or has a column of counts or proportions per class. `n_classes`
    is needed only for class numbers that are traced. With `grouped`, a predictor is in the model
    for all classes or for none.
    """

    target: ClassVar[Target] = "classes"
    shift_invariant: ClassVar[bool] = True
    saturates_at_zero: ClassVar[bool] = True
    canonical: ClassVar[bool] = True
    n_classes: int | None = static(default=None)
    grouped: bool = static(default=False)

    def loss(self, eta: Array, y: Array) -> Array:
        return divergence.of_count(y, jax.nn.log_softmax(eta, axis=0)).sum(0)

    def link(self, mean: Array) -> Array:
        return jnp.log(mean)

    def mean(self, eta: Array) -> Array:
        # Spelt out class by class, the softmax fuses into its neighbours.
        odds = once(jnp.exp(eta - once(jax.lax.stop_gradient(_fold(jnp.maximum, eta)))))
        return odds * once(1 / _fold(jnp.add, odds))

    def residual(self, eta: Array, y: Array, weights: Array) -> Array:
        return weights * (y - self.mean(eta))

    def held_out_deviance(self, eta: Array, y: Array) -> Array:
        chance = jnp.clip(self.mean(eta), LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        return 2 * (divergence.y_log_y(y) - y * jnp.log(chance)).sum(0)

    def log_likelihood(
        self, eta: Array, y: Array, weights: Array, trials: Array | None = None
    ) -> Array:
        return (weights * divergence.y_log_y(y)).sum() - self.total_loss(eta, y, weights)

    def in_support(self, y: Any) -> Any:
        return y >= 0 if y.ndim == 2 else (y >= 0) & (y < self.n_classes) & (y % 1 == 0)

    def rules(self) -> tuple[Rule, ...]:
        classes = f"class numbers from 0 to {(self.n_classes or 1) - 1}"
        expected = f"hold {classes}, or a column of counts per class, for a multinomial model"
        return (Rule("y", Status.BAD_Y, expected, lambda y: finite(y) & self.in_support(y)),)

    def check(self, y: Any, n: int) -> tuple[Self, Any]:
        y = inputs.numbers("y", y)
        if y.ndim == 2 and y.shape[1] > 1:
            if y.shape != (n, self.n_classes or y.shape[1]):
                raise ValueError(f"y must have shape ({n}, n_classes), not {y.shape}.")
            return dataclasses.replace(self, n_classes=y.shape[1]), y
        y = inputs.vector("y", y, n, "row")
        if self.n_classes is not None:
            inputs.count("n_classes", self.n_classes, minimum=2)
            return self, y
        if inputs.is_traced(y):
            raise TypeError("Under jit and vmap, pass family=jaxreg.Multinomial(n_classes=...).")
        labels = np.unique(np.asarray(y))
        family = dataclasses.replace(self, n_classes=max(len(labels), 2))
        try:
            raise_if_broken(family.rules(), {"y": y})
        except ValueError as error:
            raise ValueError(f"{error} If some classes have no rows, give n_classes.") from None
        return family, y

    def n_outputs(self, y: Array) -> int | None:
        return self.n_classes

    @property
    def grouped_penalty(self) -> bool:
        return self.grouped

    def response(self, y: Array) -> Array:
        if y.ndim == 1:
            return (y == jnp.arange(self.n_classes or 0)[:, None]).astype(y.dtype)
        totals = y.sum(1)
        return y.T / jnp.where(totals > 0, totals, 1)

    def row_weights(self, y: Array, weights: Array | None) -> Array | None:
        if y.ndim == 1:
            return weights
        return y.sum(1) if weights is None else weights * y.sum(1)

    def sample_size(self, y: Array, weights: Array) -> Array:
        """As in nnet, the weights are numbers of observations."""
        return weights.sum()

    def strata_for_folds(self, y: Any) -> Any:
        return y if y.ndim == 1 else y.argmax(1)

    def is_informative(self, y: Array, weights: Array) -> Array:
        return ((weights > 0) & (y > 0)).any(1).sum() > 1


def _fold(combine: Any, rows: Array) -> Array:
    if len(rows) > 16:
        return combine.reduce(rows, axis=0)
    result = rows[0]
    for row in rows[1:]:
        result = combine(result, row)
    return result
