"""From a spec to standardised solutions: the data, the objective and the solver's call."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._core import control, implicit
from jaxreg._core.numeric import entry
from jaxreg._core.status import Status, first_broken
from jaxreg.paths import strategy
from jaxreg.paths.interpolation import Interpolation
from jaxreg.paths.objective import Grid, Objective, automatic_grid, given_grid, objective
from jaxreg.paths.spec import PathSpec
from jaxreg.problems.data import Data, Rows
from jaxreg.problems.forms import row_problems
from jaxreg.problems.glm import GlmProblem
from jaxreg.problems.least_squares import GramProblem, LeastSquares, gram_problem
from jaxreg.problems.moments import CentredMoments, moments_of
from jaxreg.solvers import (
    accuracy,
    active_set,
    closed_form,
    derivatives,
    dual_newton,
    hat_matrix,
    proximal_gradient,
    row_space,
    separation,
    working_set,
)
from jaxreg.solvers.base import Solution, Solver


class PathFit(NamedTuple):
    solution: Solution
    # Only ridge's closed form gives these.
    effective_df: Array | None = None
    spectrum: closed_form.Spectrum | None = None
    exact_gcv: Array | None = None  # see `Interpolation.gcv`; NaN unless every row can be fitted


def load(spec: PathSpec) -> tuple[Data, Array]:
    """The data, and the status of the first bad value in the spec."""
    family, y = spec.family, spec.y
    if family.quadratic and spec.offset is not None:
        y = y - spec.offset
    size = None if spec.shared is None else spec.shared.size
    data = Data.of(spec.X, y, family.row_weights(y, spec.weights), size)
    # The columns' sizes stand in for X, which spares a pass over it.
    status = first_broken(spec.rules(), spec.arguments() | {"X": data.size[:-1]})
    usable = jnp.isfinite(data.size[-1])
    if spec.intercept or not family.has_intercept:
        usable &= family.is_informative(family.response(y), data.weights)
    status = jnp.where((status == Status.OK) & ~usable, Status.BAD_Y, status)
    # Solvers stop at once on NaN, so a bad member of a batch does not hold up the rest.
    weights = jnp.where(status == Status.OK, data.weights, jnp.nan)
    return dataclasses.replace(data, weights=weights), status


def by_weights(spec: PathSpec, data: Data) -> Callable[[Array], Objective]:
    """The objective under any weights, from the rows themselves."""
    problems = row_problems(data, spec.family, spec.offset, spec.intercept)

    def weighted(weights: Array) -> Objective:
        problem, scaling = problems(weights)
        narrow = isinstance(problem, LeastSquares) and not strategy.is_wide(spec)
        return objective(spec, problem.narrow(problem.design) if narrow else problem, scaling)

    return weighted


def full_objective(spec: PathSpec, data: Data) -> Objective:
    """The objective on all rows."""
    if not strategy.uses_moments(spec):
        return by_weights(spec, data)(data.weights)
    moments = whole_moments(spec, data)
    return objective(spec, *gram_problem(moments, data.size, spec.intercept))


def whole_moments(spec: PathSpec, data: Data) -> CentredMoments:
    if spec.shared is None:
        return moments_of(data, Rows.all(data))
    return jax.tree.map(lambda stack: stack[0], spec.shared.blocks())


def make_grid(spec: PathSpec, objective: Objective) -> Grid:
    if spec.lambdas is not None:
        return given_grid(spec.lambdas)
    return automatic_grid(spec, objective, _null_score(spec, objective))


def _null_score(spec: PathSpec, objective: Objective) -> Array:
    """The score once the unpenalised columns alone are fitted."""
    problem, penalty = objective.problem, objective.penalty
    if spec.penalty_factor is None:
        return problem.null_score
    null_model = objective._replace(penalty=penalty.exclude(objective.lasso_weight > 0))
    method = strategy.method(dataclasses.replace(spec, solver="auto"))
    lambdas, max_iter = jnp.zeros(1, penalty.l1.dtype), jnp.int32(method.MAX_ITER)
    null = control.constant(lambda: _iterate(spec, method.solve, null_model, lambdas, max_iter))
    return problem.score(differentiable(spec, null_model, lambdas, null.coef)[0])


def _iterate(
    spec: PathSpec, solver: Solver, objective: Objective, lambdas: Array, max_iter: Array
) -> Solution:
    problem, penalty = objective.problem, objective.penalty
    if isinstance(problem, GramProblem) or not strategy.is_wide(spec):
        assert not isinstance(problem, LeastSquares)
        return solver(problem, penalty, lambdas, jnp.zeros_like(penalty.l1), max_iter)
    sizes, on_set = strategy.working_set_sizes(spec), penalty
    if strategy.picks_coefficients(spec):
        sizes, on_set = (
            strategy.coefficient_set_sizes(spec),
            dataclasses.replace(penalty, outputs=1),
        )
    sizes = tuple(min(size, len(penalty.l1) // on_set.outputs) for size in sizes)
    draft = working_set.solve(solver, problem, on_set, lambdas, max_iter, sizes)
    if strategy.is_large_and_sparse(spec):
        return proximal_gradient.finish(problem, penalty, lambdas, draft, max_iter)
    return draft


def differentiable(spec: PathSpec, objective: Objective, lambdas: Array, coef: Array) -> Array:
    """The optimum `coef`, with its derivatives in everything that `objective` was made from."""
    problem, penalty = objective.problem, objective.penalty
    width = strategy.factorised_columns(spec, coef.shape[1] // penalty.outputs)
    return derivatives.differentiable(coef, problem, penalty, lambdas, width)


def with_derivatives(spec: PathSpec, objective: Objective, lambdas: Array, fit: PathFit) -> PathFit:
    if not control.differentiating():
        return fit
    coef, df = differentiable(spec, objective, lambdas, fit.solution.coef), fit.effective_df
    if df is not None:
        trace = functools.partial(hat_matrix.trace, strategy.kept_from_kernel(spec))
        df = implicit.moving_as(trace, df, objective.problem, objective.penalty, lambdas)
    return fit._replace(solution=fit.solution._replace(coef=coef), effective_df=df)


def fit(spec: PathSpec, objective: Objective, lambdas: Array) -> PathFit:
    """Standardised coefficients at falling `lambdas`."""
    found = control.constant(lambda: solve(spec, objective, lambdas))
    return with_derivatives(spec, objective, lambdas, found)


def solve(
    spec: PathSpec, objective: Objective, lambdas: Array, check: Array | bool = True
) -> PathFit:
    """`fit` without derivatives. Pass `check=False` where a like fit vouches for the precision."""
    problem, penalty = objective.problem, objective.penalty
    if strategy.is_closed_form(spec):
        assert isinstance(problem, GramProblem | LeastSquares)
        ridge = closed_form.solve(problem, penalty, lambdas, strategy.kept_from_kernel(spec), check)
        if not strategy.may_interpolate(spec):
            return PathFit(*ridge)
        exact = Interpolation.of(ridge.spectrum, objective, lambdas)
        applies = exact.fits_every_row(spec.rows.present - spec.intercept)
        return PathFit(*ridge, jnp.where(applies, exact.gcv(), jnp.nan))

    default = strategy.method(spec).MAX_ITER
    max_iter = jnp.int32(default) if spec.max_iter is None else spec.max_iter
    gain: Array | float = jnp.inf
    if strategy.is_piecewise_linear(spec) and isinstance(problem, GramProblem):
        start = jnp.zeros_like(penalty.l1)
        solution, gain = active_set.trace_with_gain(
            problem, penalty, lambdas, start, max_iter, spec.mend
        )
    else:
        solution = _iterative(spec, objective, lambdas, max_iter)
    width = strategy.checked_columns(spec, len(penalty.l1) // penalty.outputs)
    if isinstance(problem, GlmProblem) and spec.may_be_unpenalised:
        solution = separation.examined(solution, problem, penalty, lambdas, width)

    def errors(k: Array, coef: Array) -> accuracy.Errors:
        lam = entry(lambdas, k)
        return accuracy.by_cholesky(problem, penalty, coef, lam, width, spec.provisional)

    return PathFit(
        accuracy.checked(
            solution, penalty, lambdas, errors, check, gain, first_only=spec.provisional
        )
    )


def _iterative(spec: PathSpec, objective: Objective, lambdas: Array, max_iter: Array) -> Solution:
    problem, penalty, method = objective.problem, objective.penalty, strategy.method(spec)
    if strategy.is_piecewise_linear(spec):
        return _iterate(spec, active_set.tracer(spec.mend), objective, lambdas, max_iter)
    if isinstance(problem, GramProblem) or not strategy.is_wide(spec):
        return _iterate(spec, method.solve, objective, lambdas, max_iter)
    if strategy.is_plain_ridge(spec):
        n_kept = strategy.kept_from_kernel(spec)
        return row_space.solve(method.solve, problem, penalty, lambdas, max_iter, n_kept)

    # What outgrows the working set goes to a method that needs no Hessian over the columns.
    draft = _iterate(spec, method.solve, objective, lambdas, max_iter)
    if not spec.mend or strategy.is_large_and_sparse(spec):
        return draft
    by_rows = spec.outputs == 1 and not spec.grouped and not spec.family.couples_rows
    finish = dual_newton.finish if by_rows else proximal_gradient.finish
    unfinished = (draft.kkt > penalty.tol).any()
    return control.once_if(unfinished, lambda d: finish(problem, penalty, lambdas, d), draft)
