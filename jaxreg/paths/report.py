"""From a solution to a `Path`."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxreg._core import control, implicit
from jaxreg._core.numeric import eps, nan_if, ratio
from jaxreg._core.status import Status
from jaxreg.paths.driver import PathFit
from jaxreg.paths.objective import Grid, Objective, user_fit
from jaxreg.paths.result import Path, RidgePath
from jaxreg.paths.spec import PathSpec
from jaxreg.problems.data import Data
from jaxreg.problems.design import mean_and_variance
from jaxreg.problems.glm import GlmProblem
from jaxreg.problems.least_squares import LeastSquares
from jaxreg.solvers.base import Solution


def _null_mse(spec: PathSpec, data: Data, objective: Objective) -> Array:
    """Of a least-squares problem, in its own units."""
    unit = objective.scaling.unit[..., None]
    y = jnp.atleast_2d(jnp.where(data.weights > 0, data.y.T, 0) / unit)
    mean, variance = mean_and_variance(y, data.weights)
    return (variance if spec.intercept else variance + mean**2).sum()


def _dev_ratio(spec: PathSpec, data: Data, objective: Objective, coef: Array) -> Array:
    problem = objective.problem
    if isinstance(problem, GlmProblem):
        with_null = jnp.pad(coef, [(1, 0), (0, 0)])
        deviance = control.each(problem.deviance, with_null, entries=problem.offset.size)
        return ratio(deviance[0] - deviance[1:], deviance[0])
    if isinstance(problem, LeastSquares):
        entries = problem.response.size + spec.sparse * coef.shape[1]
        explained = control.each(problem.explained, coef, entries=entries)
    else:
        explained = (coef * (problem.null_score + problem.score(coef))).sum(-1)
    if not spec.family.is_gaussian:
        explained = ratio(explained, _null_mse(spec, data, objective))
    return jnp.minimum(explained, 1)


def solver_status(spec: PathSpec, solution: Solution) -> Array:
    status = jnp.where(solution.kkt <= spec.tol, Status.OK, Status.NOT_CONVERGED)
    return jnp.where(solution.diverging, Status.SEPARATED, status).astype(jnp.int32)


def make_path(
    spec: PathSpec, data: Data, objective: Objective, grid: Grid, fit: PathFit, input_status: Array
) -> Path:
    """A path in the user's units and order. It still has its k axis."""
    solution, effective_df = fit.solution, fit.effective_df
    coef, intercept = user_fit(spec, objective, solution.coef)
    dev_ratio = _dev_ratio(spec, data, objective, solution.coef)
    numbers = {
        "lambdas": grid.lambdas,
        "coef": coef,
        "intercept": intercept,
        "dev_ratio": dev_ratio,
        "kkt": solution.kkt,
    }
    if effective_df is not None:
        left = 1 - (effective_df + spec.intercept) / spec.rows.present
        mse = _null_mse(spec, data, objective) * objective.scaling.unit**2 * (1 - dev_ratio)
        gcv = jnp.where(left > 1e3 * eps(left), ratio(mse, left**2), jnp.nan)
        if fit.exact_gcv is not None:
            exact = fit.exact_gcv * (objective.scaling.unit * spec.rows.present) ** 2
            cancels = (jnp.minimum(left**2, 1 - dev_ratio) < 0.01) & ~jnp.isnan(exact)
            gcv = implicit.moving_as(jnp.asarray, jnp.where(cancels, exact, gcv), gcv)
        numbers |= {"effective_df": effective_df, "gcv": gcv}

    bad = input_status != Status.OK
    fields: dict[str, Any] = {
        name: nan_if(bad, grid.as_given(values)) for name, values in numbers.items()
    }
    return (Path if effective_df is None else RidgePath)(
        **fields,
        status=jnp.where(bad, input_status, grid.as_given(solver_status(spec, solution))),
        family=spec.family,
        has_lambda_axis=True,
        has_offset=spec.offset is not None,
    )
