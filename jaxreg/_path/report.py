"""From a solution to a `Path`."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxreg._base.status import Status
from jaxreg._model.data import Data
from jaxreg._path.driver import Fit, Grid
from jaxreg._path.objective import Objective, user_coef
from jaxreg._path.request import Request
from jaxreg._path.result import Path, RidgePath


def make_path(
    request: Request,
    data: Data,
    objective: Objective,
    grid: Grid,
    fit: Fit,
    input_status: Array,
) -> Path:
    """A path in the user's units and order. It still has its k axis."""
    solution, effective_df, _ = fit
    problem, standardised = objective.problem, solution.coef
    explained = (standardised * (problem.null_score + problem.score(standardised))).sum(-1)
    coef = user_coef(request, objective, standardised)
    numbers = {
        "lambdas": grid.lambdas,
        "coef": coef,
        "intercept": objective.scaling.intercept(coef),
        "dev_ratio": jnp.minimum(explained, 1),
        "kkt": solution.kkt,
    }
    if effective_df is not None:
        left = 1 - (effective_df + request.intercept) / jnp.count_nonzero(data.weights)
        mse = objective.scaling.y_spread**2 * (1 - numbers["dev_ratio"])
        gcv = jnp.where(left > 1e3 * jnp.finfo(left.dtype).eps, mse / left**2, jnp.nan)
        numbers |= {"effective_df": effective_df, "gcv": gcv}

    bad = input_status != Status.OK
    status = jnp.where(solution.kkt <= request.tol, Status.OK, Status.NOT_CONVERGED)
    fields: dict[str, Any] = {
        name: jnp.where(bad, jnp.nan, grid.as_given(values)) for name, values in numbers.items()
    }
    return (Path if effective_df is None else RidgePath)(
        **fields,
        status=jnp.where(bad, input_status, grid.as_given(status.astype(jnp.int32))),
        has_lambda_axis=True,
        has_offset=request.offset is not None,
    )
