"""The user's objective, restated in the solvers' coordinates."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._base.numeric import matmul, ratio
from jaxreg._base.reductions import max_abs, total
from jaxreg._families import Multinomial
from jaxreg._model.glm import GlmProblem
from jaxreg._model.gram import GramProblem
from jaxreg._model.group_penalty import GroupPenalty
from jaxreg._model.least_squares import LeastSquares
from jaxreg._model.penalty import Penalty
from jaxreg._model.problems import Problem
from jaxreg._model.scaling import Scaling
from jaxreg._path.request import Request

# A score's rounding error, in eps per unit of the terms that it sums.
_ROUNDOFF = {GramProblem: 4, LeastSquares: 8, GlmProblem: 16}


class Objective(NamedTuple):
    problem: Problem
    scaling: Scaling
    penalty: Penalty
    lasso_weight: Array  # the L1 weight per lambda at l1_ratio = 1
    eligible: Array  # neither left out as constant nor infinitely penalised


def _factors(request: Request) -> tuple[Array, Array]:
    """The finite penalty factors, and where they were infinite."""
    given = request.penalty_factor
    factors = jnp.ones(request.X.shape[1], request.X.dtype) if given is None else given
    infinite = jnp.isinf(factors)
    factors = jnp.where(infinite, 1, factors)  # as glmnet counts them when it rescales
    if request.glmnet_scaling:
        factors = ratio(factors, total(factors) / len(factors))
    return factors, infinite


def fitted_columns(request: Request, scaling: Scaling) -> Array:
    """(p,) all but the constant columns. Without an intercept, only glmnet leaves those out."""
    return (scaling.x.sd if request.glmnet_scaling else scaling.x.norm) != 0


def objective(request: Request, problem: Problem, scaling: Scaling) -> Objective:
    factors, infinite = _factors(request)
    eligible = ~infinite & fitted_columns(request, scaling)
    # The penalised quantity per standardised coefficient.
    size = scaling.x.inverse_norm * (scaling.x.scale if request.standardize else 1)
    size = jnp.where(eligible, size, 1)
    lasso_weight = scaling.pack(factors * size * scaling.l1_unit, 0)
    ridge_unit = scaling.net_unit if request.ridge_over_sd else scaling.l2_unit
    ridge = scaling.pack(factors * size * size * ridge_unit, 0)
    largest_factor = jnp.minimum(max_abs(jnp.where(eligible, factors, 0)), 1)

    def bound(given: Array | None, default: float) -> Array:
        limit = jnp.full_like(size, default)
        if given is not None:  # an infinite quotient would have NaN for its derivative
            finite = jnp.where(jnp.isinf(given), 0, given)
            limit = jnp.where(jnp.isinf(given), given, ratio(finite, scaling.coef_unit))
        return scaling.pack(jnp.where(eligible, limit, 0), default)

    usable = scaling.pack(eligible, True)
    grouped = functools.partial(GroupPenalty, bounded=request.bounded)
    penalty = (grouped if request.grouped else Penalty)(
        l1=request.l1_ratio * lasso_weight,
        l2=jnp.zeros_like(ridge) if request.mix == "lasso" else (1 - request.l1_ratio) * ridge,
        lower=bound(request.lower, -jnp.inf),
        upper=bound(request.upper, jnp.inf),
        lambda_unit=scaling.pack(size, 1) * scaling.l1_unit * largest_factor,
        score_scale=max_abs(jnp.where(usable, problem.null_score, 0)),
        tol=request.tol,
        roundoff=_ROUNDOFF[type(problem)],
        outputs=scaling.base.size,
    )
    return Objective(problem, scaling, penalty, lasso_weight, usable)


def settle_classes(request: Request, objective: Objective, flat: Array) -> Array:
    """Adding one number to a column's coefficients for all classes changes no probability.

    Where the penalty does not decide that number either, choose it as glmnet does: a mean of 0 if
    the column is unpenalised, a median of 0 under the lasso.
    """
    penalty = objective.penalty
    coef, l1, l2, lower, upper = (
        values.reshape(*values.shape[:-1], penalty.outputs, -1)
        for values in (flat, penalty.l1, penalty.l2, penalty.lower, penalty.upper)
    )
    shift = jnp.where(l1[0] + l2[0] == 0, coef.mean(-2), 0)
    if not request.grouped and penalty.outputs % 2 == 0:
        shift = jnp.where((l1[0] > 0) & (l2[0] == 0), jnp.median(coef, axis=-2), shift)
    shift = jnp.clip(shift, (coef - upper).max(-2), (coef - lower).min(-2))
    return jnp.clip(coef - shift[..., None, :], lower, upper).reshape(flat.shape)


def user_fit(request: Request, objective: Objective, flat: Array) -> tuple[Array, Array]:
    """Coefficients (k, p[, outputs]) and intercepts (k[, outputs]) in the user's units."""
    scaling, penalty = objective.scaling, objective.penalty
    if isinstance(request.family, Multinomial):
        flat = settle_classes(request, objective, flat)
    coef = scaling.columns(flat) * scaling.coef_unit
    for given, limit in [(request.lower, penalty.lower), (request.upper, penalty.upper)]:
        if given is not None:  # a coefficient at its bound equals it exactly
            coef = jnp.where(scaling.columns(objective.eligible & (flat == limit)), given, coef)
    intercept = scaling.level(flat) - matmul(coef, scaling.x.centre)
    if isinstance(request.family, Multinomial):
        intercept -= intercept.mean(-1, keepdims=True)
    if not request.family.has_intercept:
        intercept = jnp.zeros_like(intercept)
    return jnp.moveaxis(coef, -1, 1), intercept
