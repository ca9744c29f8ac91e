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
from jaxreg.problems.design import Columns, DesignOperator
from jaxreg.problems.glm import GlmProblem
from jaxreg.problems.least_squares import GramProblem, LeastSquares, least_squares
from jaxreg.problems.null_model import null_intercept, typical_curvature
from jaxreg.problems.scaling import Scaling, Spread
from jaxreg.problems.sparse_design import SparseColumns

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


def hessian_over(
    problem: Problem, penalty: ScaledPenalty, coef: Array, need: Array, width: int, own: bool
) -> tuple[Array, Array]:
    """The coordinates of the `width` columns of greatest `need`, and the loss's Hessian on them."""
    flat = jnp.arange(len(coef), dtype=jnp.int32)
    if width < len(coef) // penalty.outputs:
        index = lax.top_k(need.astype(jnp.float32).reshape(penalty.outputs, -1).sum(0), width)[1]
        flat = penalty.coordinates(index)
        if isinstance(problem, GlmProblem):  # the columns left out still weigh the rows
            problem = dataclasses.replace(problem, offset=problem.predictor(coef.at[flat].set(0)))
        problem, coef = on_columns(problem, index), coef[flat]
    elif isinstance(problem, LeastSquares):
        problem = problem.narrow(problem.design)
    hessian = problem.hessian(coef, jnp.bool_(own))
    if len(hessian) < len(coef):
        hessian = jnp.kron(jnp.eye(penalty.outputs, dtype=coef.dtype), hessian)
    return flat, hessian


def side_by_side(problem: Problem, axis: str) -> Problem:
    """Tell `problem` that it is one of several training sets along a named `vmap` axis."""
    if isinstance(problem, GlmProblem):
        return dataclasses.replace(problem, splits_axis=axis)
    return problem
