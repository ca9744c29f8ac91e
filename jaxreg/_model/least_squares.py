"""Least squares held as its rows, for wide data or several responses."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxreg._base.numeric import matmul, once, power_of_two, square_root
from jaxreg._base.pytree import pytree
from jaxreg._base.reductions import total
from jaxreg._model.data import Data
from jaxreg._model.design import Design, mean_and_variance
from jaxreg._model.gram import GramProblem
from jaxreg._model.scaling import Scaling, Spread
from jaxreg._model.sparse_design import SparseDesign


@pytree
class LeastSquares:
    """The loss |response - Z coef|^2 / 2."""

    quadratic: ClassVar[bool] = True
    design: Design
    response: Array  # (n,) or (outputs, n)

    @property
    def null_score(self) -> Array:
        return self.design.correlate(self.response).ravel()

    def score(self, coef: Array, within: Design | None = None) -> Array:
        """Minus the gradient over all columns. `coef` may be for the columns `within` alone."""
        batch = coef.shape[:-1]
        fitted = (within or self.design).times(coef.reshape(*batch, *self.response.shape[:-1], -1))
        return self.design.correlate(self.response - fitted).reshape(*batch, -1)

    def explained(self, coef: Array) -> Array:
        """How much the sum of squares falls from 0 to `coef`."""
        fitted = self.design.times(coef.reshape(*self.response.shape[:-1], -1))
        return total((fitted * (2 * self.response - fitted)).ravel())

    def narrow(self, design: Design) -> GramProblem:
        """The same loss on a design that has few enough columns for a Hessian."""
        if isinstance(design, SparseDesign):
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
    design: Design, x: Spread, data: Data, weights: Array, centred: bool, each_alone: bool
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
