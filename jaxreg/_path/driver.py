"""From a request to standardised solutions: the data, the objective and the solver's call."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._base import control, implicit
from jaxreg._base.numeric import entry
from jaxreg._base.rules import first_broken
from jaxreg._base.status import Status
from jaxreg._derivatives import hat_matrix, sensitivity
from jaxreg._model.data import Data, Rows
from jaxreg._model.glm import GlmProblem
from jaxreg._model.gram import GramProblem, gram_problem
from jaxreg._model.least_squares import LeastSquares
from jaxreg._model.moments import Moments, moments_of
from jaxreg._model.problems import is_least_squares, row_problems
from jaxreg._path import strategy
from jaxreg._path.grid import Grid, automatic_grid, given_grid
from jaxreg._path.interpolation import Interpolation
from jaxreg._path.objective import Objective, objective
from jaxreg._path.request import Request
from jaxreg._solvers import (
    accuracy,
    active_set,
    dual_newton,
    proximal_gradient,
    reduction,
    separation,
    spectral,
    working_set,
)
from jaxreg._solvers.solution import Solution, Solver


class Fit(NamedTuple):
    solution: Solution
    # Only ridge's closed form gives these.
    effective_df: Array | None = None
    spectrum: spectral.Spectrum | None = None
    exact_gcv: Array | None = None  # see `Interpolation.gcv`; NaN unless every row can be fitted


def load(request: Request) -> tuple[Data, Array]:
    """The data, and the status of the first bad value in the request."""
    family, y = request.family, request.y
    if is_least_squares(family) and request.offset is not None:
        y = y - request.offset
    size = None if request.shared is None else request.shared.size
    data = Data.of(request.X, y, family.row_weights(y, request.weights), size)
    # The columns' sizes stand in for X, which spares a pass over it.
    status = first_broken(request.rules(), request.arguments() | {"X": data.size[:-1]})
    usable = jnp.isfinite(data.size[-1])
    if request.intercept or not family.has_intercept:
        usable &= family.is_informative(family.response(y), data.weights)
    status = jnp.where((status == Status.OK) & ~usable, Status.BAD_Y, status)
    # Solvers stop at once on NaN, so a bad member of a batch does not hold up the rest.
    weights = jnp.where(status == Status.OK, data.weights, jnp.nan)
    return dataclasses.replace(data, weights=weights), status


def by_weights(request: Request, data: Data) -> Callable[[Array], Objective]:
    """The objective under any weights, from the rows themselves."""
    problems = row_problems(data, request.family, request.offset, request.intercept)

    def weighted(weights: Array) -> Objective:
        problem, scaling = problems(weights)
        narrow = isinstance(problem, LeastSquares) and not strategy.is_wide(request)
        return objective(request, problem.narrow(problem.design) if narrow else problem, scaling)

    return weighted


def full_objective(request: Request, data: Data) -> Objective:
    """The objective on all rows."""
    if not strategy.uses_moments(request):
        return by_weights(request, data)(data.weights)
    moments = whole_moments(request, data)
    return objective(request, *gram_problem(moments, data.size, request.intercept))


def whole_moments(request: Request, data: Data) -> Moments:
    if request.shared is None:
        return moments_of(data, Rows.all(data))
    return jax.tree.map(lambda stack: stack[0], request.shared.blocks())


def make_grid(request: Request, objective: Objective) -> Grid:
    if request.lambdas is not None:
        return given_grid(request.lambdas)
    return automatic_grid(request, objective, _null_score(request, objective))


def _null_score(request: Request, objective: Objective) -> Array:
    """The score once the unpenalised columns alone are fitted."""
    problem, penalty = objective.problem, objective.penalty
    if request.penalty_factor is None:
        return problem.null_score
    null_model = objective._replace(penalty=penalty.exclude(objective.lasso_weight > 0))
    method = strategy.method(dataclasses.replace(request, solver="auto"))
    lambdas, max_iter = jnp.zeros(1, penalty.l1.dtype), jnp.int32(method.MAX_ITER)
    null = control.constant(lambda: _iterate(request, method.solve, null_model, lambdas, max_iter))
    return problem.score(differentiable(request, null_model, lambdas, null.coef)[0])


def _iterate(
    request: Request, solver: Solver, objective: Objective, lambdas: Array, max_iter: Array
) -> Solution:
    problem, penalty = objective.problem, objective.penalty
    if isinstance(problem, GramProblem) or not strategy.is_wide(request):
        assert not isinstance(problem, LeastSquares)
        return solver(problem, penalty, lambdas, jnp.zeros_like(penalty.l1), max_iter)
    sizes, on_set = strategy.working_set_sizes(request), penalty
    if strategy.picks_coefficients(request):
        sizes, on_set = (
            strategy.coefficient_set_sizes(request),
            dataclasses.replace(penalty, outputs=1),
        )
    sizes = tuple(min(size, len(penalty.l1) // on_set.outputs) for size in sizes)
    draft = working_set.solve(solver, problem, on_set, lambdas, max_iter, sizes)
    if strategy.is_large_and_sparse(request):
        return proximal_gradient.finish(problem, penalty, lambdas, draft, max_iter)
    return draft


def differentiable(request: Request, objective: Objective, lambdas: Array, coef: Array) -> Array:
    """The optimum `coef`, with its derivatives in everything that `objective` was made from."""
    problem, penalty = objective.problem, objective.penalty
    width = strategy.factorised_columns(request, coef.shape[1] // penalty.outputs)
    return sensitivity.differentiable(coef, problem, penalty, lambdas, width)


def with_derivatives(request: Request, objective: Objective, lambdas: Array, fit: Fit) -> Fit:
    if not control.differentiating():
        return fit
    coef, df = differentiable(request, objective, lambdas, fit.solution.coef), fit.effective_df
    if df is not None:
        trace = functools.partial(hat_matrix.trace, strategy.kept_from_kernel(request))
        df = implicit.moving_as(trace, df, objective.problem, objective.penalty, lambdas)
    return fit._replace(solution=fit.solution._replace(coef=coef), effective_df=df)


def fit(request: Request, objective: Objective, lambdas: Array) -> Fit:
    """Standardised coefficients at falling `lambdas`."""
    found = control.constant(lambda: solve(request, objective, lambdas))
    return with_derivatives(request, objective, lambdas, found)


def solve(
    request: Request, objective: Objective, lambdas: Array, check: Array | bool = True
) -> Fit:
    """`fit` without derivatives. Pass `check=False` where a like fit vouches for the precision."""
    problem, penalty = objective.problem, objective.penalty
    if strategy.is_closed_form(request):
        assert isinstance(problem, GramProblem | LeastSquares)
        ridge = spectral.solve(problem, penalty, lambdas, strategy.kept_from_kernel(request), check)
        if not strategy.may_interpolate(request):
            return Fit(*ridge)
        exact = Interpolation.of(ridge.spectrum, objective, lambdas)
        applies = exact.fits_every_row(request.rows.present - request.intercept)
        return Fit(*ridge, jnp.where(applies, exact.gcv(), jnp.nan))

    default = strategy.method(request).MAX_ITER
    max_iter = jnp.int32(default) if request.max_iter is None else request.max_iter
    gain: Array | float = jnp.inf
    if strategy.is_traceable(request) and isinstance(problem, GramProblem):
        start = jnp.zeros_like(penalty.l1)
        solution, gain = active_set.trace_with_gain(
            problem, penalty, lambdas, start, max_iter, request.mend
        )
    else:
        solution = _iterative(request, objective, lambdas, max_iter)
    width = strategy.checked_columns(request, len(penalty.l1) // penalty.outputs)
    if isinstance(problem, GlmProblem) and request.may_be_unpenalised:
        solution = separation.examined(solution, problem, penalty, lambdas, width)

    def errors(k: Array, coef: Array) -> accuracy.Errors:
        lam = entry(lambdas, k)
        return accuracy.by_cholesky(problem, penalty, coef, lam, width, request.provisional)

    return Fit(
        accuracy.checked(
            solution, penalty, lambdas, errors, check, gain, first_only=request.provisional
        )
    )


def _iterative(request: Request, objective: Objective, lambdas: Array, max_iter: Array) -> Solution:
    problem, penalty, method = objective.problem, objective.penalty, strategy.method(request)
    if strategy.is_traceable(request):
        return _iterate(request, active_set.tracer(request.mend), objective, lambdas, max_iter)
    if isinstance(problem, GramProblem) or not strategy.is_wide(request):
        return _iterate(request, method.solve, objective, lambdas, max_iter)
    if strategy.is_plain_ridge(request):
        n_kept = strategy.kept_from_kernel(request)
        return reduction.solve(method.solve, problem, penalty, lambdas, max_iter, n_kept)

    # What outgrows the working set goes to a method that needs no Hessian over the columns.
    draft = _iterate(request, method.solve, objective, lambdas, max_iter)
    if not request.mend or strategy.is_large_and_sparse(request):
        return draft
    by_rows = request.outputs == 1 and not request.grouped and not request.family.couples_rows
    finish = dual_newton.finish if by_rows else proximal_gradient.finish
    unfinished = (draft.kkt > penalty.tol).any()
    return control.once_if(unfinished, lambda d: finish(problem, penalty, lambdas, d), draft)
