"""The lambdas of a path."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._base.numeric import eps, ratio
from jaxreg._path.objective import Objective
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
    lasso_top, scaling, mix = (
        _lasso_lambda_max(objective, null_score),
        objective.scaling,
        request.l1_ratio,
    )
    top = ridge_top = lasso_top / jnp.maximum(mix, _LEAST_L1_RATIO)
    if not request.glmnet_scaling:
        # In least squares the L1 term's lambda has the units of y, but the ridge term's has none.
        ridge_top = lasso_top / _LEAST_L1_RATIO * (scaling.l1_unit / scaling.l2_unit)
        top = jnp.where(mix == 0, ridge_top, top)
    low = request.lambda_min_ratio
    if low is None:
        low = jnp.where(_n_observations(request) < (scaling.x.sd != 0).sum(), 1e-2, 1e-4)
        # For a y in large units, the ridge term would otherwise flatten every fit on the grid.
        low *= jnp.where((mix < 1) & (ridge_top < top), ridge_top / top, 1)
    return Grid(top * low ** jnp.linspace(0, 1, request.n_lambdas, dtype=request.X.dtype), None)


def _n_observations(request: Request) -> Array | int:
    """Whole weights count as repeated rows, and rows of weight 0 as absent."""
    weights = request.weights
    if weights is None:
        return len(request.y)
    return jnp.where((weights == jnp.round(weights)).all(), weights, weights > 0).sum()


def _lasso_lambda_max(objective: Objective, null_score: Array) -> Array:
    """The least lambda at which the lasso has no penalised coefficient, bounds aside."""
    score = objective.penalty.magnitude(null_score)
    score = jnp.where(objective.eligible & (objective.lasso_weight > 0), score, 0)
    top = ratio(score, objective.lasso_weight).max()
    # With nothing left to explain, every lambda gives the same fit; any positive grid will do.
    top = jnp.where(score.max() > 16 * eps(score), top, 1 / objective.scaling.l1_unit)
    return top * (1 + 4 * eps(score))
