"""The lambdas of a path."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._base.numeric import eps, ratio
from jaxreg._model.problems import is_least_squares
from jaxreg._path.objective import Objective, fitted_columns
from jaxreg._path.request import Request

_LEAST_L1_RATIO = 1e-3  # for the largest lambda, since no lambda makes a ridge fit 0


class Grid(NamedTuple):
    lambdas: Array  # (k,) in falling order
    rank: Array | None  # (k,) where each of the user's lambdas is in it; None if the same

    def as_given(self, values: Array, axis: int = 0) -> Array:
        return values if self.rank is None else jnp.take(values, self.rank, axis=axis, mode="clip")


def given_grid(lambdas: Array) -> Grid:
    given = jnp.atleast_1d(lambdas)
    order = jnp.argsort(-given)
    return Grid(given[order], jnp.argsort(order))


def automatic_grid(request: Request, objective: Objective, null_score: Array) -> Grid:
    scaling, mix, low = objective.scaling, request.l1_ratio, request.lambda_min_ratio
    lasso_top = _lasso_lambda_max(objective, null_score)
    top = lasso_top / jnp.maximum(mix, _LEAST_L1_RATIO)
    if low is None:
        is_wide = request.rows.repeated + 0.5 < fitted_columns(request, scaling).sum()
        low = jnp.where(is_wide, 1e-2, 1e-4) * (1 if request.stretch is None else request.stretch)
    if is_least_squares(request.family) and not (request.ridge_over_sd or request.glmnet_scaling):
        # The L1 term's lambda has the units of y here, but the ridge term's has none.
        ridge_top = lasso_top / _LEAST_L1_RATIO * scaling.l1_unit
        top = jnp.where(mix == 0, ridge_top, top)
        if request.lambda_min_ratio is None:
            # For a y in large units, the ridge term would otherwise flatten every fit on the grid.
            low *= jnp.where((mix < 1) & (ridge_top < top), ridge_top / top, 1)
    return Grid(top * low ** jnp.linspace(0, 1, request.n_lambdas, dtype=request.X.dtype), None)


def _lasso_lambda_max(objective: Objective, null_score: Array) -> Array:
    """The least lambda at which the lasso has no penalised coefficient, bounds aside."""
    score = objective.penalty.magnitude(null_score)
    score = jnp.where(objective.eligible & (objective.lasso_weight > 0), score, 0)
    top = ratio(score, objective.lasso_weight).max()
    # With nothing left to explain, every lambda gives the same fit; any positive grid will do.
    top = jnp.where(score.max() > 16 * eps(score), top, 1 / objective.scaling.l1_unit)
    return top * (1 + 4 * eps(score))
