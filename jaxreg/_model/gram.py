"""Least squares held as a Gram matrix, for data with at most a few more columns than rows."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._base.numeric import diagonal, matmul, once, power_of_two
from jaxreg._base.pytree import pytree
from jaxreg._base.reductions import combine_rows
from jaxreg._model.moments import Moments
from jaxreg._model.scaling import Scaling, Spread


@pytree
class GramProblem:
    """The loss coef' gram coef / 2 - null_score' coef, summed over the outputs if several."""

    quadratic: ClassVar[bool] = True
    gram: Array  # (p, p)
    null_score: Array  # (outputs * p,)

    def curve(self, move: Array) -> Array:
        """The Hessian times `move`, (..., outputs * p)."""
        if move.shape == self.gram.shape[:1]:
            return combine_rows(move, self.gram)
        return matmul(move.reshape(-1, len(self.gram)), self.gram).reshape(move.shape)

    def score(self, coef: Array) -> Array:
        """Minus the gradient at `coef`."""
        return self.null_score - self.curve(coef)

    def hessian(self, coef: Array, own: Array) -> Array:
        """Of one output."""
        return self.gram


def joint_factors(scaling: Scaling, size: Array) -> Array:
    """(p + 1,) what turns deviations of [X, y] / power_of_two(size) into standardised ones."""
    return once(power_of_two(size) * jnp.append(scaling.x.inverse_norm, 1 / scaling.unit))


def gram_problem(moments: Moments, size: Array, intercept: bool) -> tuple[GramProblem, Scaling]:
    mean = moments.anchor + moments.shift
    spread = Spread.of(mean, diagonal(moments.scatter) / moments.weight, size, intercept)
    x = jax.tree.map(lambda values: values[:-1], spread)
    scaling = Scaling.for_least_squares(x, spread.centre[-1], spread.norm[-1])
    factors = joint_factors(scaling, size)
    per_weight = once(factors / jnp.sqrt(moments.weight))
    products = moments.scatter * per_weight[:, None] * per_weight
    if not intercept:
        products += once(mean * factors)[:, None] * once(mean * factors)
    return GramProblem(products[:-1, :-1], products[-1, :-1]), scaling
