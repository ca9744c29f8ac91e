"""The user's objective and grid of lambdas, restated in the solvers' coordinates."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core.numeric import eps, matmul, ratio
from jaxreg._core.reductions import max_abs, total
from jaxreg.paths.spec import PathSpec
from jaxreg.penalties.scaled import Curve, ScaledGroupPenalty, ScaledPenalty
from jaxreg.problems.forms import Problem, rescaled
from jaxreg.problems.glm import GlmProblem
from jaxreg.problems.least_squares import GramProblem, LeastSquares
from jaxreg.problems.scaling import Scaling
from jaxreg.solvers.base import Tolerance

# A score's rounding error, in eps per unit of the terms that it sums.
_ROUNDOFF = {GramProblem: 4, LeastSquares: 8, GlmProblem: 16}
_LEAST_L1_RATIO = 1e-3  # for the largest lambda, since no lambda makes a ridge fit 0


class Objective(NamedTuple):
    problem: Problem
    scaling: Scaling
    penalty: ScaledPenalty
    tolerance: Tolerance
    lasso_weight: Array  # the L1 weight per lambda, were the penalty the lasso
    eligible: Array  # neither left out as constant nor infinitely penalised
    start: Array | None  # None is the null model

    def sound_start(self, lam: Array) -> Array:
        """`start`, unless the null model is better at `lam`. Far out a loss may overflow, or be
        too flat to come back from.
        """
        problem, start, zeros = self.problem, self.start, self.penalty.zeros()
        if start is None:
            return zeros
        if isinstance(problem, GlmProblem):
            gain = problem.loss(zeros) - problem.loss(start)
        else:
            gain = total(start * (problem.null_score + problem.score(start))) / 2
        return jnp.where(gain >= self.penalty.change(zeros, start, lam), start, 0)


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


def _on_one_scale(
    groups: Array, problem: Problem, scaling: Scaling, size: Array, eligible: Array
) -> tuple[Any, ...]:
    """A group's norm has a simple prox only if its columns share one `size`."""
    counted = lax.stop_gradient(jnp.where(eligible, size, jnp.inf))
    least = counted.at[groups].min(counted)[groups]
    least = jnp.where(jnp.isinf(least), 1, least)
    size = jnp.where(eligible, size, least)
    x = dataclasses.replace(scaling.x, norm=scaling.x.norm * size / least)
    return rescaled(problem, least / size), dataclasses.replace(scaling, x=x), least


def _scaled_penalty(
    spec: PathSpec, scaling: Scaling, factors: Array, size: Array, eligible: Array
) -> ScaledPenalty:
    """With the weights of the lasso and of ridge, which `BasePenalty.scaled` makes its own."""

    def bound(given: Array | None, default: float) -> Array:
        limit = jnp.full_like(size, default)
        if given is not None:  # an infinite quotient would have NaN for its derivative
            finite = jnp.where(jnp.isinf(given), 0, given)
            limit = jnp.where(jnp.isinf(given), given, ratio(finite, scaling.coef_unit))
        return scaling.pack(jnp.where(eligible, limit, 0), default)

    ridge_unit = scaling.net_unit if spec.ridge_over_sd else scaling.l2_unit
    size_unit = scaling.pack(size * scaling.l2_unit / scaling.l1_unit, 1)
    slope_unit = scaling.pack(size * scaling.l1_unit, 1)
    fields: dict[str, Any] = {
        "l1": scaling.pack(factors * size * scaling.l1_unit, 0),
        "l2": scaling.pack(factors * size * size * ridge_unit, 0),
        "lower": bound(spec.lower, -jnp.inf),
        "upper": bound(spec.upper, jnp.inf),
        "curve": Curve(spec.penalty, scaling.pack(factors, 0), size_unit, slope_unit),
        "outputs": scaling.base.size,
    }
    if spec.groups is not None:
        group, q = scaling.pack(spec.groups, len(size)).reshape(spec.outputs, -1), len(size) + 1
        if not spec.family.grouped_penalty:  # each output has groups of its own
            group += q * jnp.arange(spec.outputs, dtype=group.dtype)[:, None]
        fields |= {"group": group.ravel(), "n_groups": q * spec.outputs}
    if spec.traits.separable:
        return ScaledPenalty(**fields)
    return ScaledGroupPenalty(**fields, bounded=spec.bounded)


def _start(spec: PathSpec, scaling: Scaling, penalty: ScaledPenalty) -> Any:
    if spec.start is None:
        return None
    coef = spec.start.T
    flat = scaling.pack(ratio(coef, scaling.coef_unit), 0)
    if scaling.explicit_intercept and spec.start_intercept is not None:
        level = spec.start_intercept + matmul(coef, scaling.x.centre) - scaling.base
        flat = flat.reshape(*level.shape, -1).at[..., -1].set(level).ravel()
    return lax.stop_gradient(jnp.clip(flat, penalty.lower, penalty.upper))


def objective(spec: PathSpec, problem: Problem, scaling: Scaling) -> Objective:
    factors, infinite = _factors(spec)
    eligible = ~infinite & fitted_columns(spec, scaling)
    # The penalised quantity per standardised coefficient.
    size = scaling.x.inverse_norm * (scaling.x.scale if spec.standardize else 1)
    size = jnp.where(eligible, size, 1)
    largest_factor = jnp.minimum(max_abs(jnp.where(eligible, factors, 0)), 1)
    if (groups := spec.groups) is not None:
        factors *= jnp.sqrt(jnp.zeros_like(factors).at[groups].add(1)[groups])
        problem, scaling, size = _on_one_scale(groups, problem, scaling, size, eligible)
    unit = _scaled_penalty(spec, scaling, factors, size, eligible)
    usable = scaling.pack(eligible, True)
    penalty = spec.penalty.scaled(unit)
    tolerance = Tolerance(
        spec.tol,
        spec.max_iter,
        lambda_unit=scaling.pack(size, 1) * scaling.l1_unit * largest_factor,
        score_scale=max_abs(jnp.where(usable, problem.null_score, 0)),
        roundoff=_ROUNDOFF[type(problem)],
    )
    start = _start(spec, scaling, penalty)
    return Objective(problem, scaling, penalty, tolerance, unit.l1, usable, start)


def user_fit(spec: PathSpec, objective: Objective, flat: Array) -> tuple[Array, Array]:
    """Coefficients (k, p[, outputs]) and intercepts (k[, outputs]) in the user's units."""
    scaling, penalty = objective.scaling, objective.penalty
    if spec.family.shift_invariant:
        flat = penalty.centred_over_classes(flat)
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
    has_plain_ridge = spec.form != "l1" and not (spec.ridge_over_sd or spec.glmnet_scaling)
    if spec.family.quadratic and has_plain_ridge:
        # The L1 term's lambda has the units of y here, but the ridge term's has none.
        ridge_top = lasso_top / _LEAST_L1_RATIO * scaling.l1_unit
        top = jnp.where(mix == 0, ridge_top, top)
        if spec.lambda_min_ratio is None:
            # For a y in large units, the ridge term would otherwise flatten every fit on the grid.
            low *= jnp.where((mix < 1) & (ridge_top < top), ridge_top / top, 1)
    return Grid(top * low ** jnp.linspace(0, 1, spec.n_lambdas, dtype=spec.X.dtype), None)


def _lasso_lambda_max(objective: Objective, null_score: Array) -> Array:
    """The least lambda at which the lasso has no penalised coefficient, bounds aside."""
    score = objective.penalty.magnitude(jnp.where(objective.eligible, null_score, 0))
    score = jnp.where(objective.eligible & (objective.lasso_weight > 0), score, 0)
    top = ratio(score, objective.lasso_weight).max()
    # With nothing left to explain, every lambda gives the same fit; any positive grid will do.
    top = jnp.where(score.max() > 16 * eps(score), top, 1 / objective.scaling.l1_unit)
    return top * (1 + 4 * eps(score))
