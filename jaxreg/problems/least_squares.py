"""Least squares, held as a Gram matrix, or as its rows for wide data or several responses."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._core.numeric import diagonal, matmul, once, power_of_two, square_root
from jaxreg._core.pytree import pytree
from jaxreg._core.reductions import combine_rows, total
from jaxreg.problems.data import Data
from jaxreg.problems.design import DesignOperator, SparseOperator, mean_and_variance
from jaxreg.problems.moments import CentredMoments
from jaxreg.problems.scaling import Scaling, Spread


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

    def hessian(self, coef: Array, own: Array | bool = True) -> Array:
        """Of one output."""
        return self.gram


def joint_factors(scaling: Scaling, size: Array) -> Array:
    """(p + 1,) what turns deviations of [X, y] / power_of_two(size) into standardised ones."""
    return once(power_of_two(size) * jnp.append(scaling.x.inverse_norm, 1 / scaling.unit))


def gram_problem(
    moments: CentredMoments, size: Array, intercept: bool
) -> tuple[GramProblem, Scaling]:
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


@pytree
class LeastSquares:
    """The loss |response - Z coef|^2 / 2."""

    quadratic: ClassVar[bool] = True
    design: DesignOperator
    response: Array  # (n,) or (outputs, n)

    @property
    def null_score(self) -> Array:
        return self.design.correlate(self.response).ravel()

    def score(self, coef: Array, within: DesignOperator | None = None) -> Array:
        """Minus the gradient over all columns. `coef` may be for the columns `within` alone."""
        batch = coef.shape[:-1]
        fitted = (within or self.design).times(coef.reshape(*batch, *self.response.shape[:-1], -1))
        return self.design.correlate(self.response - fitted).reshape(*batch, -1)

    def explained(self, coef: Array) -> Array:
        """How much the sum of squares falls from 0 to `coef`."""
        fitted = self.design.times(coef.reshape(*self.response.shape[:-1], -1))
        return total((fitted * (2 * self.response - fitted)).ravel())

    def narrow(self, design: DesignOperator) -> GramProblem:
        """The same loss on a design that has few enough columns for a Hessian."""
        if isinstance(design, SparseOperator):
            return GramProblem(
                design.sandwich(lambda x: x), design.correlate(self.response).ravel()
            )
        columns = once(design.dense())
        return GramProblem(matmul(columns, columns.T), matmul(self.response, columns.T).ravel())

    def root_curvature(self, coef: Array) -> Array:
        """(n,) what weighs the rows of the unweighted design in the Hessian."""
        assert self.design.root_weights is not None
        return self.design.root_weights


def least_squares(
    design: DesignOperator, x: Spread, data: Data, weights: Array, centred: bool, each_alone: bool
) -> tuple[LeastSquares, Scaling]:
    """With `each_alone`, the penalty is on the coefficients for standardised responses."""
    y = jnp.where(weights > 0, data.y.T, 0)
    size = (jnp.abs(y) * weights).sum(-1)
    moments = mean_and_variance(jnp.atleast_2d(y / power_of_two(size)[..., None]), weights)
    mean, variance = (values.reshape(size.shape) for values in moments)
    spread = Spread.of(mean, variance, size, centred)
    if each_alone:
        one = jnp.ones((), y.dtype)
        unit = jnp.where(spread.norm == 0, 1, spread.scale)
        scaling = Scaling(x, spread.centre, unit, one, one, one)
    else:
        scaling = Scaling.for_least_squares(x, spread.centre, spread.norm)
    root_weights = once(square_root(weights))
    response = (y - scaling.base[..., None]) / scaling.unit[..., None] * root_weights
    return LeastSquares(dataclasses.replace(design, root_weights=root_weights), response), scaling
