"""From a spec to a `Path`: the data, the objective, the solver's call and the way back."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._core import control, implicit
from jaxreg._core.inputs import is_symbolic
from jaxreg._core.numeric import entry, eps, nan_if, ratio
from jaxreg._core.status import Status, first_broken
from jaxreg.paths.interpolation import Interpolation
from jaxreg.paths.objective import Grid, Objective, automatic_grid, given_grid, objective, user_fit
from jaxreg.paths.result import Path, RidgePath
from jaxreg.paths.spec import PathSpec
from jaxreg.problems.data import Data, Rows
from jaxreg.problems.design import mean_and_variance
from jaxreg.problems.forms import row_problems
from jaxreg.problems.glm import GlmProblem
from jaxreg.problems.least_squares import GramProblem, LeastSquares, gram_problem
from jaxreg.problems.moments import CentredMoments, moments_of
from jaxreg.solvers import accuracy, auto, closed_form, derivatives, hat_matrix, separation
from jaxreg.solvers.base import Solution
from jaxreg.solvers.closed_form import ClosedForm
from jaxreg.solvers.traits import Traits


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
        narrow = isinstance(problem, LeastSquares) and not spec.traits.is_wide
        return objective(spec, problem.narrow(problem.design) if narrow else problem, scaling)

    return weighted


def full_objective(spec: PathSpec, data: Data) -> Objective:
    """The objective on all rows."""
    if not spec.uses_moments:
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
    solver = auto.for_null_model(_traits(spec, objective), spec.solver)
    lambdas = jnp.zeros(1, spec.X.dtype)
    tolerance = dataclasses.replace(objective.tolerance, max_iter=None)
    given = problem, null_model.penalty, lambdas, penalty.zeros(), tolerance
    null = control.constant(lambda: solver.solve(*given))
    return problem.score(differentiable(spec, null_model, lambdas, null.coef)[0])


def _traits(spec: PathSpec, objective: Objective) -> Traits:
    return dataclasses.replace(spec.traits, has_gram=isinstance(objective.problem, GramProblem))


def is_closed_form(spec: PathSpec) -> bool:
    """Whether the fit is a `RidgePath`."""
    return isinstance(spec.method, ClosedForm)


def may_interpolate(spec: PathSpec) -> bool:
    """Whether ridge's closed form may have enough columns to fit every row of positive weight."""
    n, p = spec.X.shape
    unknown = spec.weights is not None or is_symbolic(n)
    return is_closed_form(spec) and (unknown or p + spec.intercept >= n)


def differentiable(spec: PathSpec, objective: Objective, lambdas: Array, coef: Array) -> Array:
    """The optimum `coef`, with its derivatives in everything that `objective` was made from."""
    problem, penalty = objective.problem, objective.penalty
    width = spec.traits.factorised_columns(coef.shape[1] // penalty.outputs)
    return derivatives.differentiable(coef, problem, penalty, lambdas, width)


def with_derivatives(spec: PathSpec, objective: Objective, lambdas: Array, fit: PathFit) -> PathFit:
    if not control.differentiating():
        return fit
    coef, df = differentiable(spec, objective, lambdas, fit.solution.coef), fit.effective_df
    if df is not None:
        trace = functools.partial(hat_matrix.trace, spec.traits.n_kept)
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
    problem, penalty, tolerance = objective.problem, objective.penalty, objective.tolerance
    solver = auto.choose(_traits(spec, objective), spec.solver, spec.fallback)
    if isinstance(solver, ClosedForm):
        assert isinstance(problem, GramProblem | LeastSquares)
        ridge = closed_form.factorise(problem, penalty, lambdas, tolerance, solver.n_kept, check)
        if not may_interpolate(spec):
            return PathFit(*ridge)
        exact = Interpolation.of(ridge.spectrum, objective, lambdas)
        applies = exact.fits_every_row(spec.rows.present - spec.intercept)
        return PathFit(*ridge, jnp.where(applies, exact.gcv(), jnp.nan))

    start = objective.sound_start(lambdas[-1])
    solution, gain = solver.solve_with_gain(problem, penalty, lambdas, start, tolerance)
    width = spec.traits.checked_columns(penalty.n_coordinates // penalty.outputs)
    if isinstance(problem, GlmProblem) and spec.may_be_unpenalised:
        solution = separation.examined(solution, problem, penalty, lambdas, width)

    def errors(k: Array, coef: Array) -> accuracy.Errors:
        lam = entry(lambdas, k)
        return accuracy.by_cholesky(problem, penalty, tolerance, coef, lam, width, spec.provisional)

    first_only = spec.provisional
    return PathFit(
        accuracy.checked(solution, tolerance, lambdas, errors, check, gain, first_only=first_only)
    )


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
