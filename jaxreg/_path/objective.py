"""The user's objective, restated in the solvers' coordinates."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._base.numeric import ratio
from jaxreg._base.reductions import max_abs, total
from jaxreg._model.gram import GramProblem
from jaxreg._model.penalty import Penalty
from jaxreg._model.scaling import Scaling
from jaxreg._model.wide import WideProblem
from jaxreg._path.request import Request


class Objective(NamedTuple):
    problem: GramProblem | WideProblem
    scaling: Scaling
    penalty: Penalty
    lasso_weight: Array  # (p,) the L1 weight per lambda at l1_ratio = 1
    eligible: Array  # (p,) neither constant nor infinitely penalised


def _factors(request: Request) -> tuple[Array, Array]:
    """The finite penalty factors, and where they were infinite."""
    given = request.penalty_factor
    factors = jnp.ones(request.X.shape[1], request.X.dtype) if given is None else given
    infinite = jnp.isinf(factors)
    factors = jnp.where(infinite, 1, factors)  # as glmnet counts them when it rescales
    return ratio(
        factors, total(factors) / len(factors)
    ) if request.glmnet_scaling else factors, infinite


def objective(request: Request, problem: GramProblem | WideProblem, scaling: Scaling) -> Objective:
    factors, infinite = _factors(request)
    eligible = ~infinite & (scaling.norm != 0)
    # The penalised quantity per standardised coefficient, in units of y_norm.
    size = jnp.where(eligible, ratio(scaling.sd if request.standardize else 1.0, scaling.norm), 1)
    lambda_unit = size / scaling.y_norm
    ridge = factors * size * (lambda_unit if request.glmnet_scaling else size)

    def bound(given: Array | None, default: float) -> Array:
        limit = jnp.full_like(size, default) if given is None else ratio(given, scaling.coef_unit)
        return jnp.where(eligible, limit, 0)

    penalty = Penalty(
        l1=request.l1_ratio * factors * lambda_unit,
        l2=jnp.zeros_like(size) if request.mix == "lasso" else (1 - request.l1_ratio) * ridge,
        lower=bound(request.lower, -jnp.inf),
        upper=bound(request.upper, jnp.inf),
        lambda_unit=lambda_unit * jnp.minimum(max_abs(jnp.where(eligible, factors, 0)), 1),
        score_scale=max_abs(jnp.where(eligible, problem.null_score, 0)),
        tol=request.tol,
        roundoff=4 if isinstance(problem, GramProblem) else 8,
    )
    return Objective(problem, scaling, penalty, factors * lambda_unit, eligible)


def user_coef(request: Request, objective: Objective, standardised: Array) -> Array:
    """Coefficients in the user's units. Those at a bound equal it exactly."""
    coef = standardised * objective.scaling.coef_unit
    for given, limit in [
        (request.lower, objective.penalty.lower),
        (request.upper, objective.penalty.upper),
    ]:
        if given is not None:
            coef = jnp.where(objective.eligible & (standardised == limit), given, coef)
    return coef
