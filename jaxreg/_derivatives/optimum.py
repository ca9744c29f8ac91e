"""A problem's optimum at several lambdas, and the condition that holds there."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxreg._model.penalty import Penalty
from jaxreg._model.problems import Problem


class Optimum(NamedTuple):
    problem: Problem
    penalty: Penalty
    lambdas: Array  # (k,)
    coef: Array  # (k, p)
    moving: Array  # (k, p)

    def slope(self) -> Array:
        """Minus the gradient along the moving coefficients."""
        problem, penalty, lambdas, coef, moving = self
        slope = problem.score(coef) - penalty.gradient(coef, lambdas)
        return jnp.where(moving, slope, 0)

    def at(self, slots: Array) -> Self:
        lambdas, coef, moving = (values[slots] for values in self[2:])
        return self._replace(lambdas=lambdas, coef=coef, moving=moving)

    @property
    def in_use(self) -> Array:
        """Coefficients at a bound do not move, but they are part of the fit."""
        return self.moving | (self.coef != 0)

    def columns_in_use(self) -> Array:
        return self.in_use.reshape(len(self.coef), self.penalty.outputs, -1).any(1)
