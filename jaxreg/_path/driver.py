"""The one place that chooses the lambdas and the method, and runs it."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._base.numeric import eps, ratio
from jaxreg._base.rules import first_broken
from jaxreg._base.status import Status
from jaxreg._model.data import Data, Rows
from jaxreg._model.gram import GramProblem, gram_problem
from jaxreg._model.moments import moments_of
from jaxreg._model.wide import Columns, WideProblem, wide_problem
from jaxreg._path.objective import Objective, objective
from jaxreg._path.request import DATA_RULES, OPTION_RULES, Request
from jaxreg._solvers import (
    active_set,
    coordinate,
    dual_newton,
    proximal_gradient,
    spectral,
    working_set,
)
from jaxreg._solvers.solution import Solution, Solver

_METHODS = {
    "auto": active_set,
    "active_set": active_set,
    "coordinate": coordinate,
    "proximal_gradient": proximal_gradient,
}


class Grid(NamedTuple):
    lambdas: Array  # (k,) in falling order
    rank: Array | None  # (k,) where each of the user's lambdas is in it; None if the same

    def as_given(self, values: Array, axis: int = 0) -> Array:
        return values if self.rank is None else jnp.take(values, self.rank, axis=axis, mode="clip")


class Fit(NamedTuple):
    solution: Solution
    # Only ridge's closed form gives these.
    effective_df: Array | None = None
    spectrum: spectral.Spectrum | None = None


def load(request: Request) -> tuple[Data, Array]:
    """The data, and the status of the first bad value in the request."""
    y = request.y if request.offset is None else request.y - request.offset
    data = Data.of(request.X, y, request.weights)
    # The sizes stand in for X and y, which spares a pass over them.
    checked = vars(request) | {"X": data.size[:-1], "y": data.size[-1]}
    status = first_broken(OPTION_RULES + DATA_RULES, checked)
    # Solvers stop at once on NaN, so a bad member of a batch does not hold up the rest.
    size = jnp.where(status == Status.OK, data.size, jnp.nan)
    y = jnp.where(status == Status.OK, y, jnp.nan)
    return dataclasses.replace(data, y=y, size=size), status


def is_wide(request: Request) -> bool:
    """Whether to work from the columns rather than from their Gram matrix."""
    n, p = request.X.shape
    if request.closed_form:
        return p > (n if _uniform_ridge(request) else 2 * n)
    return p > 1.5 * working_set.capacity(n)


def is_traceable(request: Request) -> bool:
    """Whether one homotopy gives the whole path."""
    return request.mix == "lasso" and _METHODS[request.solver] is active_set


def _uniform_ridge(request: Request) -> bool:
    return request.standardize and request.intercept and request.penalty_factor is None


def full_objective(request: Request, data: Data) -> Objective:
    """The objective on all rows."""
    if is_wide(request):
        wide = wide_problem(Columns.of(data), data.weights, data.size, request.intercept)
        return objective(request, *wide)
    moments = moments_of(data, Rows.all(data))
    return objective(request, *gram_problem(moments, data.size, request.intercept))


def make_grid(request: Request, objective: Objective) -> Grid:
    if request.lambdas is not None:
        given = jnp.atleast_1d(request.lambdas)
        order = jnp.argsort(-given)
        return Grid(given[order], jnp.argsort(order))
    low = request.lambda_min_ratio
    if low is None:
        low = jnp.where(_n_observations(request) < request.X.shape[1], 1e-2, 1e-4)
    steps = jnp.linspace(0, 1, request.n_lambdas, dtype=request.X.dtype)
    return Grid(_lambda_max(request, objective) * low**steps, None)


def _n_observations(request: Request) -> Array | int:
    """Whole weights count as repeated rows, and rows of weight 0 as absent."""
    weights = request.weights
    if weights is None:
        return len(request.y)
    return jnp.where((weights == jnp.round(weights)).all(), weights, weights > 0).sum()


def _lambda_max(request: Request, objective: Objective) -> Array:
    """The least lambda at which every penalised coefficient is 0, bounds aside."""
    problem, penalised = objective.problem, objective.lasso_weight > 0
    score = problem.null_score
    if request.penalty_factor is not None:
        null_model = objective._replace(penalty=objective.penalty.exclude(penalised))
        lambdas, max_iter = jnp.zeros(1, score.dtype), jnp.int32(active_set.MAX_ITER)
        score = problem.score(_iterate(active_set.solve, null_model, lambdas, max_iter).coef[0])
    score = jnp.where(objective.eligible & penalised, jnp.abs(score), 0)
    top = ratio(score, objective.lasso_weight).max()
    # With nothing left to explain, every lambda gives the same fit; any positive grid will do.
    top = jnp.where(score.max() > 16 * eps(score), top, objective.scaling.y_norm)
    return top * (1 + 4 * eps(score)) / jnp.maximum(request.l1_ratio, 1e-3)


def _iterate(solver: Solver, objective: Objective, lambdas: Array, max_iter: Array) -> Solution:
    problem, penalty = objective.problem, objective.penalty
    if isinstance(problem, GramProblem):
        return solver(problem, penalty, lambdas, jnp.zeros_like(penalty.l1), max_iter)
    return working_set.solve(solver, problem, penalty, lambdas, max_iter)


def solve(request: Request, objective: Objective, lambdas: Array) -> Fit:
    """Standardised coefficients at falling `lambdas`."""
    problem, penalty = objective.problem, objective.penalty
    if request.closed_form:
        return Fit(*spectral.solve(problem, penalty, lambdas, _uniform_ridge(request)))

    method = _METHODS[request.solver]
    max_iter = jnp.int32(method.MAX_ITER) if request.max_iter is None else request.max_iter
    solver: Solver = method.solve
    if is_traceable(request):
        solver = active_set.trace_and_mend if request.mend else active_set.trace
    solution = _iterate(solver, objective, lambdas, max_iter)
    if isinstance(problem, WideProblem) and not is_traceable(request):
        solution = dual_newton.finish(problem, penalty, lambdas, solution)
    return Fit(solution)
