"""The user's objective and grid of lambdas, restated in the solvers' coordinates."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._core.numeric import eps, matmul, ratio
from jaxreg._core.reductions import max_abs, total
from jaxreg.paths.spec import PathSpec
from jaxreg.penalties.grouped import ScaledGroupPenalty
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.forms import Problem
from jaxreg.problems.glm import GlmProblem
from jaxreg.problems.least_squares import GramProblem, LeastSquares
from jaxreg.problems.scaling import Scaling

# A score's rounding error, in eps per unit of the terms that it sums.
_ROUNDOFF = {GramProblem: 4, LeastSquares: 8, GlmProblem: 16}


class Objective(NamedTuple):
    problem: Problem
    scaling: Scaling
    penalty: ScaledPenalty
    lasso_weight: Array  # the L1 weight per lambda at l1_ratio = 1
    eligible: Array  # neither left out as constant nor infinitely penalised


def _factors(spec: PathSpec) -> tuple[Array, Array]:
    """The finite penalty factors, and where they were infinite."""
    given = spec.penalty_factor
    factors = jnp.ones(spec.X.shape[1], spec.X.dtype) if given is None else given
    infinite = jnp.isinf(factors)
    factors = jnp.where(infinite, 1, factors)  # as glmnet counts them when it rescales
    if spec.glmnet_scaling:
        factors = ratio(factors, total(factors) / len(factors))
    return factors, infinite


def fitted_columns(spec: PathSpec, scaling: Scaling) -> Array:
    """(p,) all but the constant columns. Without an intercept, only glmnet leaves those out."""
    return (scaling.x.sd if spec.glmnet_scaling else scaling.x.norm) != 0


def objective(spec: PathSpec, problem: Problem, scaling: Scaling) -> Objective:
    factors, infinite = _factors(spec)
    eligible = ~infinite & fitted_columns(spec, scaling)
    # The penalised quantity per standardised coefficient.
    size = scaling.x.inverse_norm * (scaling.x.scale if spec.standardize else 1)
    size = jnp.where(eligible, size, 1)
    lasso_weight = scaling.pack(factors * size * scaling.l1_unit, 0)
    ridge_unit = scaling.net_unit if spec.ridge_over_sd else scaling.l2_unit
    ridge = scaling.pack(factors * size * size * ridge_unit, 0)
    largest_factor = jnp.minimum(max_abs(jnp.where(eligible, factors, 0)), 1)

    def bound(given: Array | None, default: float) -> Array:
        limit = jnp.full_like(size, default)
        if given is not None:  # an infinite quotient would have NaN for its derivative
            finite = jnp.where(jnp.isinf(given), 0, given)
            limit = jnp.where(jnp.isinf(given), given, ratio(finite, scaling.coef_unit))
        return scaling.pack(jnp.where(eligible, limit, 0), default)

    usable = scaling.pack(eligible, True)
    grouped = functools.partial(ScaledGroupPenalty, bounded=spec.bounded)
    penalty = (grouped if spec.grouped else ScaledPenalty)(
        l1=spec.l1_ratio * lasso_weight,
        l2=jnp.zeros_like(ridge) if spec.mix == "lasso" else (1 - spec.l1_ratio) * ridge,
        lower=bound(spec.lower, -jnp.inf),
        upper=bound(spec.upper, jnp.inf),
        lambda_unit=scaling.pack(size, 1) * scaling.l1_unit * largest_factor,
        score_scale=max_abs(jnp.where(usable, problem.null_score, 0)),
        tol=spec.tol,
        roundoff=_ROUNDOFF[type(problem)],
        outputs=scaling.base.size,
    )
    return Objective(problem, scaling, penalty, lasso_weight, usable)


def settle_classes(spec: PathSpec, objective: Objective, flat: Array) -> Array:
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
    if not spec.grouped and penalty.outputs % 2 == 0:
        shift = jnp.where((l1[0] > 0) & (l2[0] == 0), jnp.median(coef, axis=-2), shift)
    shift = jnp.clip(shift, (coef - upper).max(-2), (coef - lower).min(-2))
    return jnp.clip(coef - shift[..., None, :], lower, upper).reshape(flat.shape)


def user_fit(spec: PathSpec, objective: Objective, flat: Array) -> tuple[Array, Array]:
    """Coefficients (k, p[, outputs]) and intercepts (k[, outputs]) in the user's units."""
    scaling, penalty = objective.scaling, objective.penalty
    if spec.family.shift_invariant:
        flat = settle_classes(spec, objective, flat)
    coef = scaling.columns(flat) * scaling.coef_unit
    for given, limit in [(spec.lower, penalty.lower), (spec.upper, penalty.upper)]:
        if given is not None:  # a coefficient at its bound equals it exactly
            coef = jnp.where(scaling.columns(objective.eligible & (flat == limit)), given, coef)
    intercept = scaling.level(flat) - matmul(coef, scaling.x.centre)
    if spec.family.shift_invariant:
        intercept -= intercept.mean(-1, keepdims=True)
    if not spec.family.has_intercept:
        intercept = jnp.zeros_like(intercept)
    return jnp.moveaxis(coef, -1, 1), intercept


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


def automatic_grid(spec: PathSpec, objective: Objective, null_score: Array) -> Grid:
    scaling, mix, low = objective.scaling, spec.l1_ratio, spec.lambda_min_ratio
    lasso_top = _lasso_lambda_max(objective, null_score)
    top = lasso_top / jnp.maximum(mix, _LEAST_L1_RATIO)
    if low is None:
        is_wide = spec.rows.repeated + 0.5 < fitted_columns(spec, scaling).sum()
        low = jnp.where(is_wide, 1e-2, 1e-4) * (1 if spec.stretch is None else spec.stretch)
    if spec.family.quadratic and not (spec.ridge_over_sd or spec.glmnet_scaling):
        # The L1 term's lambda has the units of y here, but the ridge term's has none.
        ridge_top = lasso_top / _LEAST_L1_RATIO * scaling.l1_unit
        top = jnp.where(mix == 0, ridge_top, top)
        if spec.lambda_min_ratio is None:
            # For a y in large units, the ridge term would otherwise flatten every fit on the grid.
            low *= jnp.where((mix < 1) & (ridge_top < top), ridge_top / top, 1)
    return Grid(top * low ** jnp.linspace(0, 1, spec.n_lambdas, dtype=spec.X.dtype), None)


def _lasso_lambda_max(objective: Objective, null_score: Array) -> Array:
    """The least lambda at which the lasso has no penalised coefficient, bounds aside."""
    score = objective.penalty.magnitude(null_score)
    score = jnp.where(objective.eligible & (objective.lasso_weight > 0), score, 0)
    top = ratio(score, objective.lasso_weight).max()
    # With nothing left to explain, every lambda gives the same fit; any positive grid will do.
    top = jnp.where(score.max() > 16 * eps(score), top, 1 / objective.scaling.l1_unit)
    return top * (1 + 4 * eps(score))
