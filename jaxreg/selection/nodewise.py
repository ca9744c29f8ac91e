"""The lasso of each column on the others, from which a debiased estimate follows.

With z the residual of column x, and r the first fit's, Zhang and Zhang (2014) add z'r / z'x to the
coefficient. But as that moves, the other active columns take up part of the change. With P the
projection on them, the step that brings z'r to 0 is z'r / z'(I - P)x, and its variance is the
dispersion times |(I - P)z|^2 / (z'(I - P)x)^2. For a z that is independent of the other columns, P
takes the share df / n: the degrees-of-freedom adjustment of Bellec and Zhang (2022). For a z that
is orthogonal to them it takes nothing, and the estimate is the unpenalised one.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxreg._core.numeric import entry, matmul, once, ratio
from jaxreg._core.reductions import total
from jaxreg._core.status import Status
from jaxreg.families import Gaussian
from jaxreg.inference.basis import inverse_root
from jaxreg.paths import driver
from jaxreg.paths.objective import Objective
from jaxreg.paths.report import solver_status
from jaxreg.paths.result import Path
from jaxreg.paths.spec import PathSpec
from jaxreg.problems.forms import Problem, on_columns
from jaxreg.problems.least_squares import GramProblem, LeastSquares
from jaxreg.selection.criteria import row_weights
from jaxreg.selection.subsets.sweeps import least_pivot

_MOST_HALVINGS = 16
_MOST_IN_GRAM = 1000  # columns; all the regressions then share one Gram matrix


class _Span(NamedTuple):
    """Of the first fit's active columns, of which there are no more than rows."""

    columns: Array  # (m,) the active ones first
    root: Array  # (m, m) of the inverse of their Gram matrix; 0 for the rest

    @staticmethod
    def of(problem: Problem, active: Array, size: int) -> "_Span":
        columns = lax.top_k(active.astype(jnp.float32), size)[1]
        narrow, used = on_columns(problem, columns), active[columns]
        assert isinstance(narrow, GramProblem)
        # A lasso may share a coefficient between copies of a column.
        ridge = jnp.diag(jnp.where(used, least_pivot(narrow.gram), 1))
        root = inverse_root(jnp.where(used[:, None] & used, narrow.gram, 0) + ridge)[0]
        return _Span(columns, root * used)

    def project(self, products: Array, without: Array) -> Array:
        """(m,) a vector's projection on the span of all but one column, in an orthonormal basis.

        `products` are those of the vector with every column.
        """
        left_out = self.columns == without
        whole = once(total(self.root * jnp.where(left_out, 0, products[self.columns])))
        own = once(total(self.root * left_out))
        return whole - own * ratio(matmul(own, whole), matmul(own, own))


class Linearised(NamedTuple):
    """The loss about the lasso's fit, as least squares on its working residuals."""

    spec: PathSpec  # for its shapes and options
    objective: Objective
    score: Array  # (p,) of the standardised columns
    active: _Span
    information: Array  # () summed over the rows
    target: Array  # () for lambda over the standard deviation of a column's residual
    start: Array  # () the first lambda to try
    crowded: Array  # () with this many columns in, a smaller lambda gains little


def linearise(spec: PathSpec, fit: Path, target: Array | None) -> Linearised:
    family, weights = spec.family, row_weights(spec)
    eta = fit.predict(spec.X, offset=spec.offset)
    information = family.information(eta, spec.y, weights)
    information = jnp.where(weights > 0, information, 0)
    working = ratio(family.residual(eta, spec.y, weights), information)
    squares = dataclasses.replace(
        spec, family=Gaussian(), y=working, weights=information, offset=None
    )
    objective = driver.full_objective(squares, driver.load(squares)[0])
    problem = objective.problem
    if isinstance(problem, LeastSquares) and spec.X.shape[1] <= _MOST_IN_GRAM:
        objective = objective._replace(problem=problem.narrow(problem.design))
    score = objective.problem.null_score * objective.scaling.unit

    n, p = (total(flags).astype(eta.dtype) for flags in (weights > 0, objective.eligible))
    wide = p >= n - 1
    if target is None:
        target = jnp.sqrt(jnp.log(jnp.maximum(p, 2)) / n) / 4
        # About where half as many noise columns enter as there are rows.
        crowding = jnp.where(wide, 0.35 * ndtri(1 - n / (4 * p)) / jnp.sqrt(n), 0)
        start, share = jnp.maximum(target / 2, crowding), 0.4
    else:
        start, share = target / 2, 0.9
    crowded = jnp.where(wide, share * n, jnp.inf)
    active = _Span.of(objective.problem, fit.coef != 0, min(spec.X.shape))
    return Linearised(squares, objective, score, active, information.sum(), target, start, crowded)


class _Attempt(NamedTuple):
    lam: Array  # the next to try
    variance: Array  # of the column's residual
    products: Array  # (p,) of the residual with each column
    score: Array  # of the residual
    status: Array
    accepted: Array


def node(shared: Linearised, j: Array) -> tuple[Array, Array, Array]:
    """Column j's correction, its standard error at a dispersion of 1, and a status.

    The bias that remains is lambda over the size of the column's residual, times the first fit's
    error, so lambda is halved until that ratio is small. It never is for an aliased column.
    """
    objective, problem = shared.objective, shared.objective.problem
    own = jnp.arange(len(shared.score)) == j
    if isinstance(problem, GramProblem):
        others: GramProblem | LeastSquares = GramProblem(problem.gram, entry(problem.gram, j))
    else:
        assert isinstance(problem, LeastSquares)
        others = LeastSquares(problem.design, problem.design.restrict(j[None]).dense()[0])
    ones, usable = jnp.ones_like(shared.score), entry(objective.eligible, j)
    penalty = objective.penalty.as_net(1, 0).exclude(own)
    tolerance = dataclasses.replace(objective.tolerance, lambda_unit=ones, score_scale=ones[0])
    objective = objective._replace(problem=others, penalty=penalty, tolerance=tolerance, start=None)

    def attempt(last: _Attempt) -> _Attempt:
        solution = driver.solve(shared.spec, objective, last.lam[None]).solution
        coef, status = solution.coef[0], solver_status(shared.spec, solution)[0]
        products = others.score(coef)
        variance, score = (total((own - coef) * x) for x in (products, shared.score))
        accepted = last.lam <= shared.target * jnp.sqrt(jnp.maximum(variance, 0))
        accepted |= total(coef != 0) >= shared.crowded
        return _Attempt(last.lam / 2, variance, products, score, status, accepted)

    def unfinished(last: _Attempt) -> Array:
        return usable & ~last.accepted & (last.lam > shared.start / 2**_MOST_HALVINGS)

    zero = jnp.zeros_like(shared.start)
    first = _Attempt(shared.start, zero, 0 * ones, zero, jnp.int32(0), jnp.bool_(False))
    end = lax.while_loop(unfinished, attempt, first)
    residual, column = (shared.active.project(x, j) for x in (end.products, others.null_score))
    variance = end.variance - matmul(residual, residual)
    slope = entry(end.products, j) - matmul(residual, column)
    # Active columns that fit every row leave nothing to judge another by.
    defined = variance > 100 * least_pivot(variance) * end.variance
    unit = entry(objective.scaling.x.inverse_norm, j) / slope
    unit = jnp.where(end.accepted & defined, unit, jnp.nan)
    status = jnp.where(defined, end.status, jnp.int32(Status.UNDEFINED_SCORE)) * end.accepted
    return end.score * unit, jnp.sqrt(variance / shared.information) * jnp.abs(unit), status
