"""From a solution to what the user gets: a `Path`, and errors or warnings in a plain call."""

import sys
import warnings
from pathlib import PurePath
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._base.inputs import is_traced
from jaxreg._base.rules import raise_if_broken
from jaxreg._base.status import ConvergenceWarning, Status
from jaxreg._model.data import Data
from jaxreg._path.driver import Grid
from jaxreg._path.objective import Objective, user_coef
from jaxreg._path.request import DATA_RULES, FIRST_ORDER, OPTION_RULES, Request
from jaxreg._path.result import Path, RidgePath
from jaxreg._solvers.solution import Solution


def make_path(
    request: Request,
    data: Data,
    objective: Objective,
    grid: Grid,
    solution: Solution,
    effective_df: Array | None,
    input_status: Array,
) -> Path:
    """A path in the user's units and order. It still has its k axis."""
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


def announce(request: Request, lambdas: Array, status: Array) -> None:
    """In a plain call, raise on bad input and warn of lambdas without a good answer."""
    if is_traced(status):
        return
    codes = np.atleast_1d(np.asarray(status))
    if not codes.any():
        return
    if codes.max() >= Status.BAD_X:
        raise_if_broken(DATA_RULES + OPTION_RULES, vars(request))
        raise ValueError(_OTHER_CAUSES[codes.max()])
    remedy = "Try a larger max_iter or tol" + (
        ", or solver='auto'" if request.solver in FIRST_ORDER else ""
    )
    remedy += ", or float64" if request.X.dtype == np.float32 else ""
    for code, what, advice in [
        (Status.NOT_CONVERGED, "The fit did not converge", f"{remedy}."),
        (Status.UNDEFINED_SCORE, "The held-out score is undefined", "They are never chosen."),
    ]:
        if (hit := codes == code).any():
            largest = np.atleast_1d(np.asarray(lambdas))[hit].max()
            where = f"at {hit.sum()} of {hit.size} lambdas, the largest being {largest:.4g}"
            message = f"{what} {where}; see .status. {advice}"
            warnings.warn(message, ConvergenceWarning, stacklevel=_caller_level())


_OTHER_CAUSES = {
    Status.BAD_Y: "y - offset overflows.",
    Status.BAD_FOLDS: (
        "folds must leave rows of positive weight to train on in every split, and hold some out."
    ),
}


def _caller_level() -> int:
    """The `stacklevel` of the first frame outside this package."""
    package, frame, level = str(PurePath(__file__).parents[1]), sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    return level
