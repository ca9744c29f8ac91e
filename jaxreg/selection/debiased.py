"""`debiased_lasso`: intervals and tests for coefficients, from each column's lasso on the others.

With z the residual of column x, and r the first fit's, Zhang and Zhang (2014) add z'r / z'x to the
coefficient. But as that moves, the other active columns take up part of the change. With P the
projection on them, the step that brings z'r to 0 is z'r / z'(I - P)x, and its variance is the
dispersion times |(I - P)z|^2 / (z'(I - P)x)^2. For a z that is independent of the other columns, P
takes the share df / n: the degrees-of-freedom adjustment of Bellec and Zhang (2022). For a z that
is orthogonal to them it takes nothing, and the estimate is the unpenalised one.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.numeric import entry, matmul, once, ratio
from jaxreg._core.program import Program, evictable, is_plain_call, with_fallback
from jaxreg._core.pytree import pytree
from jaxreg._core.reductions import total
from jaxreg._core.result import Result, Tables, namespace
from jaxreg._core.status import (
    Rule,
    Status,
    check_status,
    checked,
    finite,
    first_broken,
    nan_if_bad,
)
from jaxreg.cv.api import lasso_cv
from jaxreg.cv.schemes import Scheme
from jaxreg.families import Gaussian
from jaxreg.inference import StudentT, p_adjust
from jaxreg.inference.basis import inverse_root
from jaxreg.inference.fit import LEVEL
from jaxreg.paths import driver
from jaxreg.paths.api import lasso
from jaxreg.paths.driver import solver_status
from jaxreg.paths.objective import Objective
from jaxreg.paths.result import Path
from jaxreg.paths.spec import FamilyLike, PathSpec
from jaxreg.problems.forms import Problem, on_columns
from jaxreg.problems.least_squares import GramProblem, LeastSquares
from jaxreg.selection import criteria
from jaxreg.selection.arguments import lasso_spec, scalars, with_lasso_args
from jaxreg.selection.criteria import best_with_residuals, left_by, model_options, row_weights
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


class _Linearised(NamedTuple):
    """The loss about the lasso's fit, as least squares on its working residuals."""

    spec: PathSpec  # for its shapes and options
    objective: Objective
    score: Array  # (p,) of the standardised columns
    active: _Span
    information: Array  # () summed over the rows
    target: Array  # () for lambda over the standard deviation of a column's residual
    start: Array  # () the first lambda to try
    crowded: Array  # () with this many columns in, a smaller lambda gains little


def _linearise(spec: PathSpec, fit: Path, target: Array | None) -> _Linearised:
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
    return _Linearised(squares, objective, score, active, information.sum(), target, start, crowded)


class _Attempt(NamedTuple):
    lam: Array  # the next to try
    variance: Array  # of the column's residual
    products: Array  # (p,) of the residual with each column
    score: Array  # of the residual
    status: Array
    accepted: Array


class _Node(NamedTuple):
    correction: Array
    error: Array  # its standard error at a dispersion of 1
    status: Array


def _node(shared: _Linearised, j: Array) -> _Node:
    """From the lasso of column j on the others.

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
    # Active columns that fit every row leave no residual for another.
    defined = variance > 100 * least_pivot(variance) * end.variance
    unit = entry(objective.scaling.x.inverse_norm, j) / slope
    unit = jnp.where(end.accepted & defined, unit, jnp.nan)
    # A lasso that failed may be the cause, and its status calls for the fallback.
    status = jnp.where(defined | (end.status > 0), end.status, jnp.int32(Status.UNDEFINED_SCORE))
    error = jnp.sqrt(variance / shared.information) * jnp.abs(unit)
    return _Node(end.score * unit, error, status * end.accepted)


_RULES = (
    criteria.RULES[0],
    Rule("nodewise", Status.BAD_LAMBDAS, "be positive and finite", lambda v: finite(v) & (v > 0)),
)


@pytree
class DebiasedLasso(Result):
    """Estimates for m of the columns, each adjusted for all the others."""

    columns: Array  # (m,)
    coef: Array  # (m,) NaN if the column is constant, or a few others span it
    se: Array  # (m,)
    dispersion: Array  # ()
    df_test: Array  # () of the t distribution; infinite for the normal
    status: Array  # (m,) over the lasso and each column's own regression
    lasso: Path  # the fit that was corrected

    @property
    def statistic(self) -> Array:
        return self.coef / self.se

    @property
    def p_value(self) -> Array:
        """(m,) two-sided, for each coefficient alone. `p_adjust` allows for their number."""
        return 2 * StudentT(self.df_test[..., None]).sf(jnp.abs(self.statistic))

    def tables(self) -> Tables:
        """`p_holm` is Holm's adjustment of `p_value`."""
        lasso = namespace(self.coef).take_along_axis(self.lasso.coef, self.columns, -1)
        own = {"column": self.columns, "lasso": lasso, "estimate": self.coef, "se": self.se}
        own |= {"statistic": self.statistic, "p_value": (p_value := self.p_value)}
        return {"column": own | {"p_holm": p_adjust(p_value)}}

    def confint(self, level: ArrayLike = 0.95) -> Array:
        """(m, 2) lower and upper limits.

        Args:
            level: Their coverage.
        """
        chance = inputs.as_dtype(checked(LEVEL, inputs.scalar("level", level)), self.se.dtype)
        margin = StudentT(self.df_test[..., None]).isf((1 - chance) / 2) * self.se
        return jnp.stack([self.coef - margin, self.coef + margin], axis=-1)


@evictable
@jax.jit
def _conclude(
    fit: Path, columns: Array, nodes: _Node, noise: tuple[Array, Array], settings: Any
) -> DebiasedLasso:
    (correction, error, codes), (sigma, df) = nodes, noise
    status = jnp.maximum(fit.status, first_broken(_RULES, settings))
    codes = jnp.where(jnp.isnan(sigma), jnp.int32(Status.UNDEFINED_SCORE), codes)
    numbers = nan_if_bad(status, (fit.coef[columns] + correction, error * sigma))
    return DebiasedLasso(columns, *numbers, sigma**2, df, jnp.maximum(codes, status), fit)


_LINEARISE, _NODE = Program(_linearise), Program(_node)


def _columns(value: Any, p: int) -> np.ndarray:
    if inputs.is_traced(value):
        raise TypeError("columns sets a shape, so it must be static under jit and vmap.")
    columns = np.arange(p) if value is None else np.atleast_1d(value)
    if columns.dtype == bool and columns.shape == (p,):
        columns = np.flatnonzero(columns)
    if columns.ndim > 1 or not columns.size or columns.dtype.kind not in "iu":
        raise ValueError(f"columns must be some column numbers, or a mask of length {p}.")
    if (outside := (columns < 0) | (columns >= p)).any():
        raise ValueError(f"columns must lie between 0 and {p - 1}, not {columns[outside][0]}.")
    return columns.astype(np.int32)


@with_lasso_args()
def debiased_lasso(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    family: FamilyLike = "gaussian",
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    intercept: bool = True,
    columns: ArrayLike | None = None,
    dispersion: ArrayLike | None = None,
    nodewise: ArrayLike | None = None,
    folds: int | ArrayLike | Scheme = 10,
    key: Array | None = None,
) -> DebiasedLasso:
    """Correct a lasso's coefficients by one step, after which each is about normal.

    The step and its standard error allow for the lasso's degrees of freedom. The result holds as n
    grows, if few coefficients are far from 0. It does not rest on the lasso having selected the
    right columns.

    Args:
        family: As in `glm`. It must have one mean for each independent row.
        weights: (n,) weights of the rows, as in `glm`.
        lambdas: The lasso's penalty. From a vector, or by default, cross-validation chooses it
            among those that leave a tenth of the rows as residual degrees of freedom.
        columns: The numbers of those to report; by default all. Each takes a lasso of its own.
        dispersion: If known. In the families that have one, it otherwise comes from the lasso's
            residuals and their degrees of freedom.
        nodewise: The most that a column's lambda may be, over the standard deviation of its
            residual. Less gives less bias and wider intervals. By default sqrt(log(p) / n) / 4.
            With p >= n, lambda stops falling once 0.4 n columns are in; if this is given, 0.9 n.
    """
    spec = lasso_spec(**locals())
    if spec.family.couples_rows or spec.family.n_outputs(spec.y):
        raise ValueError("debiased_lasso needs a family with one mean for each independent row.")
    chosen, dtype = _columns(columns, spec.X.shape[1]), spec.y.dtype
    settings = scalars(spec, _RULES, dispersion=dispersion, nodewise=nodewise)
    arguments = spec.X, spec.y, spec.lambdas
    if spec.single_lambda:
        fit = lasso(*arguments, **model_options(spec))
    else:
        cv = lasso_cv(*arguments, folds=folds, key=key, **model_options(spec))
        fit = best_with_residuals(spec, cv)
    spec = dataclasses.replace(spec, lambdas=None)
    if dispersion is None and spec.family.dispersion:
        noise = left_by(spec, fit)
    else:
        known = np.ones((), dtype) if dispersion is None else jnp.sqrt(settings["dispersion"])
        noise = known, np.full((), math.inf, dtype)

    shared = _LINEARISE(spec, fit, settings["nodewise"])

    def solve(fallback: bool) -> _Node:
        each = shared._replace(spec=dataclasses.replace(shared.spec, fallback=fallback))
        return jax.vmap(_NODE, (None, 0))(each, jnp.asarray(chosen))

    nodes = with_fallback(solve, is_plain_call(shared))
    result = _conclude(fit, chosen, nodes, noise, settings)
    if is_plain_call(result) and not fit.status:
        check_status(result.status, subject="The debiased lasso")
    return result
