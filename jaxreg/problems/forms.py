"""The problem on any weighting of the rows, from one shared copy of the columns."""

import dataclasses
from collections.abc import Callable
from typing import TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control
from jaxreg._core.numeric import once, power_of_two
from jaxreg.families import Family
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.data import Data
from jaxreg.problems.design import Columns, DesignOperator, SparseColumns
from jaxreg.problems.glm import GlmProblem, null_intercept, typical_curvature
from jaxreg.problems.least_squares import GramProblem, LeastSquares, least_squares
from jaxreg.problems.scaling import Scaling, Spread

NarrowProblem: TypeAlias = GramProblem | GlmProblem  # these have a Hessian
RowProblem: TypeAlias = LeastSquares | GlmProblem  # and these a design
Problem: TypeAlias = GramProblem | LeastSquares | GlmProblem


def _standardise(
    columns: Columns | SparseColumns, size: Array, weights: Array, centred: bool
) -> tuple[DesignOperator, Spread]:
    p, extra = len(columns.origin), len(columns.x) - len(columns.origin)
    mean, variance = (values[:p] for values in columns.mean_and_variance(weights))
    spread = Spread.of(columns.origin + mean, variance, size, centred)
    # The intercept's row of zeros becomes ones.
    centre = jnp.pad(mean if centred else -columns.origin, (0, extra), constant_values=-1)
    factors = jnp.pad(power_of_two(size) * spread.inverse_norm, (0, extra), constant_values=1)
    return columns.design(once(centre), once(factors)), spread


def row_problems(
    data: Data, family: Family, offset: Array | None, intercept: bool
) -> Callable[[Array], tuple[RowProblem, Scaling]]:
    """Do the work that all weightings share. For least squares, `data.y` is net of the offset."""
    explicit = intercept and family.has_intercept and not family.quadratic
    # Without an intercept of its own, Cox's model is blind to the columns' centres.
    centred = intercept or not family.has_intercept
    columns = (
        Columns.of(data, explicit)
        if data.sparse is None
        else SparseColumns.of(data.sparse, data.size[:-1], explicit)
    )

    def standardised(weights: Array) -> tuple[DesignOperator, Spread]:
        return _standardise(columns, data.size[:-1], weights, centred)

    if family.quadratic:
        each_alone = family.scales_each_output

        def for_least_squares(weights: Array) -> tuple[RowProblem, Scaling]:
            weights = weights / weights.sum()
            return least_squares(*standardised(weights), data, weights, centred, each_alone)

        return for_least_squares

    response, outputs = family.response(data.y), family.n_outputs(data.y)
    shape = data.weights.shape if outputs is None else (outputs, *data.weights.shape)
    eta = jnp.zeros(shape, data.X.dtype)
    if offset is not None:
        eta += jnp.where(data.weights > 0, offset.T, 0)
    base = jnp.zeros(shape[:-1], eta.dtype)
    if explicit:
        base = null_intercept(family, response, data.weights, eta)
    eta += base[..., None]
    per_loss = 1 / control.constant(lambda: typical_curvature(family, response, data.weights, eta))

    def for_any_loss(weights: Array) -> tuple[RowProblem, Scaling]:
        weights = weights / weights.sum()
        design, spread = standardised(weights)
        scaling = Scaling(spread, base, jnp.ones_like(base), per_loss, per_loss, per_loss, explicit)
        return GlmProblem(design, family, response, weights * per_loss, eta), scaling

    return for_any_loss


def on_columns(problem: Problem, index: Array) -> NarrowProblem:
    """The same loss with the columns in `index` alone."""
    if isinstance(problem, GramProblem):
        null_score = problem.null_score.reshape(-1, len(problem.gram))[:, index]
        return GramProblem(problem.gram[index][:, index], null_score.ravel())
    return problem.narrow(problem.design.restrict(index))


def rescaled(problem: Problem, factors: Array) -> Problem:
    """With its columns times `factors`."""
    if isinstance(problem, GramProblem):
        null_score = (problem.null_score.reshape(-1, len(factors)) * factors).ravel()
        return GramProblem(problem.gram * factors[:, None] * factors, null_score)
    own = problem.design.factors.at[: len(factors)].multiply(factors)
    return dataclasses.replace(problem, design=dataclasses.replace(problem.design, factors=own))


def full_hessian(problem: Problem, coef: Array, own: bool = True) -> Array:
    """Of the loss, over all coordinates. `own` is as in `GlmProblem.hessian`."""
    if isinstance(problem, LeastSquares):
        problem = problem.narrow(problem.design)
    return for_all_outputs(problem.hessian(coef, own), len(coef))


def for_all_outputs(hessian: Array, size: int) -> Array:
    """Least squares keeps one Hessian for all its outputs."""
    if len(hessian) == size:
        return hessian
    return jnp.kron(jnp.eye(size // len(hessian), dtype=hessian.dtype), hessian)


def top_columns(penalty: ScaledPenalty, need: Array, width: int) -> tuple[Array, Array]:
    """The `width` columns of greatest `need`, and their coordinates."""
    index = lax.top_k(need.astype(jnp.float32), width)[1]  # XLA is quick at this in float32 only
    return index, penalty.coordinates(index)


def hessian_over(
    problem: Problem, penalty: ScaledPenalty, coef: Array, need: Array, width: int, own: bool
) -> tuple[Array, Array]:
    """The coordinates of the `width` columns of greatest `need`, and the loss's Hessian on them."""
    flat = jnp.arange(len(coef), dtype=jnp.int32)
    if width < len(coef) // penalty.outputs:
        index, flat = top_columns(penalty, need.reshape(penalty.outputs, -1).sum(0), width)
        if isinstance(problem, GlmProblem):  # the columns left out still weigh the rows
            problem = dataclasses.replace(problem, offset=problem.predictor(coef.at[flat].set(0)))
        problem, coef = on_columns(problem, index), coef[flat]
    return flat, full_hessian(problem, coef, own)


def side_by_side(problem: Problem, axis: str) -> Problem:
    """Tell `problem` that it is one of several training sets along a named `vmap` axis."""
    if isinstance(problem, GlmProblem):
        return dataclasses.replace(problem, splits_axis=axis)
    return problem
