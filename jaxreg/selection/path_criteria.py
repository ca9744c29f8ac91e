"""`lasso_ic`, `ridge_ic` and `elastic_net_ic`.

With H the loss's Hessian and P the penalty's, over the coefficients that are neither 0 nor at a
bound, a fit's degrees of freedom are the trace of inv(H + P) H. For the lasso that is their number
(Zou, Hastie and Tibshirani, 2007). The spread of y, which scales the elastic net's ridge term,
counts as known.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxreg._core import inputs
from jaxreg._core.docstrings import with_args_of
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.numeric import eps
from jaxreg._core.program import Program
from jaxreg._core.pytree import pytree, static
from jaxreg._core.result import Result, Tables, namespace, pick
from jaxreg._core.status import Status, nan_if_bad
from jaxreg.cv.result import improves_at_end
from jaxreg.paths import driver
from jaxreg.paths.driver import make_path
from jaxreg.paths.objective import Objective
from jaxreg.paths.result import Path, Scale
from jaxreg.paths.run import run_to_optimum, still_improving
from jaxreg.paths.spec import FamilyLike, PathSpec
from jaxreg.penalties import L2
from jaxreg.penalties.scaled import ScaledGroupPenalty, ScaledPenalty
from jaxreg.problems.forms import Problem, RowProblem, full_hessian
from jaxreg.problems.glm import GlmProblem
from jaxreg.problems.least_squares import GramProblem
from jaxreg.selection import criteria
from jaxreg.selection.arguments import by_column, lasso_spec, load, scalars, with_lasso_args
from jaxreg.selection.criteria import (
    Criteria,
    CriterionConstants,
    estimate_sigma,
    least,
    mean_deviances,
    n_intercepts,
    response_unit,
)
from jaxreg.solvers.active_set import ActiveSet, Homotopy
from jaxreg.solvers.base import Solver


def _inverse_root(penalty: ScaledPenalty, coef: Array, lam: Array) -> Array:
    """(outputs, outputs, columns) the inverse square root of P, which couples no two columns."""
    floor = eps(coef) ** 0.5  # stands in for 0, at a cost of about as much in the trace
    curvature = penalty.curvature(coef, lam)
    along = lax.rsqrt(jnp.maximum(curvature, floor)).reshape(penalty.outputs, -1)
    free = penalty.free(coef, lam).reshape(along.shape)
    identity = jnp.eye(penalty.outputs, dtype=coef.dtype)[..., None]
    if not isinstance(penalty, ScaledGroupPenalty):
        return identity * along * free
    curvature += penalty.extra_curvature(coef, lam)
    across = lax.rsqrt(jnp.maximum(curvature, floor)).reshape(along.shape)
    direction = penalty.direction(coef).reshape(along.shape)
    radial = direction[:, None] * direction
    return (radial * along + (identity - radial) * across) * free[:, None] * free


def _by_columns(problem: Problem, coef: Array, root: Array) -> Array:
    outputs, _, q = root.shape
    hessian = full_hessian(problem, coef)
    blocks = hessian.reshape(outputs, q, outputs, q)
    scaled = (root[..., None, None] * blocks).sum(1)
    scaled = (scaled[:, :, :, None] * root).sum(2).reshape(hessian.shape)
    identity = jnp.eye(len(coef), dtype=coef.dtype)
    inverse = solve_triangular(jnp.linalg.cholesky(identity + scaled), identity, lower=True)
    return (1 - (inverse**2).sum(0)).sum()


def _by_rows(problem: RowProblem, coef: Array, root: Array) -> Array:
    """The same trace from matrices over the rows, for wide data."""
    outputs, n = len(root), problem.design.x.shape[1]
    inverse = (root[:, :, None] * root).sum(1).reshape(outputs**2, -1)
    kernel = lax.map(problem.design.kernel, inverse).reshape(outputs, outputs, n, n)
    kernel = kernel.transpose(0, 2, 1, 3).reshape(outputs * n, -1)
    if isinstance(problem, GlmProblem):
        eta = problem.predictor(coef)
        hessian_times = problem.family.hessian_times(eta, problem.response, problem.weights)
        kernel = jax.vmap(hessian_times)(kernel.reshape(-1, *eta.shape)).reshape(kernel.shape)
    identity = jnp.eye(len(kernel), dtype=coef.dtype)
    return len(kernel) - jnp.trace(jnp.linalg.inv(identity + kernel))


def _degrees_of_freedom(spec: PathSpec, objective: Objective, lambdas: Array, coef: Array) -> Array:
    """(k,) without the intercept."""
    problem, penalty = objective.problem, objective.penalty
    explicit = n_intercepts(spec) * objective.scaling.explicit_intercept
    if spec.form == "l1" and spec.outputs == 1 and isinstance(spec.method, Homotopy | ActiveSet):
        # Pivoting never brings in a column that the others span.
        return (
            by_column(objective, penalty.free(coef, lambdas) & (coef != 0))
            .sum(1)
            .astype(coef.dtype)
        )

    def at(fit: tuple[Array, Array]) -> Array:
        root = _inverse_root(penalty, *fit)
        if isinstance(problem, GramProblem) or len(problem.design.x) <= len(spec.y):
            return _by_columns(problem, fit[0], root)
        return _by_rows(problem, fit[0], root)

    return jnp.maximum(lax.map(at, (coef, lambdas)) - explicit, 0)


@pytree
class PathCriteria(Result):
    """Information criteria along a path."""

    path: Path
    criteria: Criteria  # of (k,) arrays
    df: Array  # (k,) effective degrees of freedom, without the intercept
    deviance: Array  # (k,) for least squares, the weighted residual sum of squares
    dispersion: Array  # () the variance that the criteria assume; 1 if the family has none
    status: Array  # (k,) that of the path, or `UNDEFINED_SCORE` if no lambda has a `criterion`
    criterion: str = static()
    # () whether the least lambda is the best by `criterion`, and a smaller would clearly do better
    still_improving: Array = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.still_improving is None:  # from a file that lacks the field
            found = improves_at_end(self.lambdas, self.criteria.loss(self.criterion))
            vars(self)["still_improving"] = found

    @property
    def lambdas(self) -> Array:
        return self.path.lambdas

    def index(self, criterion: str | None = None) -> Array:
        """() the position of the largest lambda that is best; k if none has a value.

        Args:
            criterion: What to go by, if not the one that the fit was given.
        """
        name = inputs.choice("criterion", criterion or self.criterion, criteria.NAMES)
        xp, losses = namespace(self.lambdas), self.criteria.loss(name)
        falling = (-self.lambdas).argsort(stable=True)
        best = least(name, xp.take_along_axis(losses, falling, -1))
        past_end = xp.full_like(falling[..., :1], falling.shape[-1])
        return pick(xp.concatenate([falling, past_end], -1), best, falling.shape[:-1])

    def select(self, at: Any = None) -> Path:
        """`best`, or the fits at some of the lambdas.

        Args:
            at: A criterion's name, or among the `lambdas`.
        """
        return self.best(at) if at is None or isinstance(at, str) else self.path.select(at)

    def statistics(self) -> dict[str, Any]:
        return {"dispersion": self.dispersion}

    def tables(self) -> Tables:
        own = {name: x for name, x in self.path.tables()["lambda"].items() if name != "gcv"}
        own |= {"effective_df": self.df, "deviance": self.deviance}
        return {"lambda": own | vars(self.criteria)}

    @with_args_of(index)
    def best(self, criterion: str | None = None) -> Path:
        """The fit at `index(criterion)`."""
        return self.path.at(self.index(criterion))

    @with_args_of(index, Path.predict)
    def predict(
        self,
        X: ArrayLike,
        *,
        criterion: str | None = None,
        offset: ArrayLike | None = None,
        scale: Scale = "link",
    ) -> Array:
        """`Path.predict` at `index(criterion)`."""
        return self.best(criterion).predict(X, offset=offset, scale=scale)


@pytree
class _Settings:
    dispersion: Array | None  # as the user gave it
    sigma: Array | None  # or else an estimate of its root
    ebic_gamma: Array
    criterion: str = static()


def _evaluate(spec: PathSpec, settings: _Settings) -> PathCriteria:
    data, status = load(spec, criteria.RULES, vars(settings))
    objective, weights = driver.full_objective(spec, data), criteria.row_weights(spec)
    grid, problem = driver.make_grid(spec, objective), objective.problem
    fit = driver.solve(spec, objective, grid.lambdas)
    coef, df = fit.solution.coef, fit.effective_df
    df = _degrees_of_freedom(spec, objective, grid.lambdas, coef) if df is None else df
    with_null = jnp.pad(coef, [(1, 0), (0, 0)])
    deviance = mean_deviances(spec, data, objective, with_null) * weights.sum()
    sigma = settings.sigma if settings.dispersion is None else jnp.sqrt(settings.dispersion)
    unit = response_unit(objective)
    dispersion = 1.0 if sigma is None else (sigma / unit) ** 2
    constants = CriterionConstants.of(
        spec,
        weights,
        problem.offset if isinstance(problem, GlmProblem) else None,
        deviance[0],
        unit=unit,
        # An exact fit leaves a variance of 0, by which no deviance could be divided.
        dispersion=jnp.maximum(dispersion, criteria.least_deviance(deviance[0]) / len(weights)),
        candidates=by_column(objective, objective.eligible).sum(),
        ebic_gamma=settings.ebic_gamma,
        profiled=False,
    )
    path = make_path(spec, data, objective, grid, fit, status)
    df, deviance = grid.as_given(df), grid.as_given(deviance[1:])
    models = deviance, df, path.df if spec.outputs > 1 else df
    values = constants.criteria(*models)
    loss = constants.relative_loss(settings.criterion, *models)[jnp.argsort(-path.lambdas)]
    improving = still_improving(grid.lambdas, loss) & (status == Status.OK)
    undefined = jnp.isnan(values.loss(settings.criterion)).all() & (path.status == Status.OK)
    codes = jnp.where(undefined, jnp.int32(Status.UNDEFINED_SCORE), path.status)
    deviance, variance = map(constants.in_units_of_y, (deviance, constants.dispersion))
    numbers = nan_if_bad(status, (values, df, deviance, variance))
    return PathCriteria(path, *numbers, codes, settings.criterion, improving)


_PROGRAM = Program(_evaluate)


def _run(criterion: str | None, dispersion: Any, ebic_gamma: Any, **options: Any) -> PathCriteria:
    spec = lasso_spec(**options)
    if spec.lambdas is not None:
        spec = dataclasses.replace(spec, lambdas=spec.lambdas.reshape(-1))
    usual = "ebic" if criteria.can_fit_every_row(spec) else "bic"
    name = inputs.choice("criterion", usual if criterion is None else criterion, criteria.NAMES)
    numbers = scalars(spec, criteria.RULES, dispersion=dispersion, ebic_gamma=ebic_gamma)
    unknown = dispersion is None and spec.family.dispersion
    sigma = estimate_sigma(spec) if unknown else None
    settings = _Settings(**numbers, sigma=sigma, criterion=name)
    return run_to_optimum(_PROGRAM, spec, settings)


@with_lasso_args()
def elastic_net_ic(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    criterion: str | None = None,
    dispersion: ArrayLike | None = None,
    ebic_gamma: ArrayLike = 1.0,
    l1_ratio: ArrayLike = 0.5,
    family: FamilyLike = "gaussian",
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    standardize: bool = True,
    intercept: bool = True,
    n_lambdas: int = 100,
    lambda_min_ratio: ArrayLike | None = None,
    glmnet_scaling: bool = False,
    solver: str | Solver = "auto",
    tol: ArrayLike | None = None,
    max_iter: int | None = None,
) -> PathCriteria:
    """Fit `elastic_net`, and score every lambda by AIC, AICc, BIC, extended BIC, Cp and GCV.

    The size of `weights` matters, as in `glm`. A plain call stretches an automatic grid while
    `criterion` still improves at its end.

    Args:
        weights: (n,) weights of the rows, as in `glm`.
        criterion: What `best()` goes by: "aic", "aicc", "bic", "ebic", "cp", "gcv" or "adj_r2". By
            default "bic", or "ebic" if the columns are enough to fit every row.
        dispersion: The noise variance, one for all lambdas. In the families that have one, it is
            by default that of the unpenalised fit, or with too few rows of a cross-validated lasso.
        ebic_gamma: The weight of the extended BIC's penalty for the number of models.

    Returns:
        A `PathCriteria`. It has a lambda axis even for a scalar lambda.
    """
    return _run(**locals())


@with_args_of(elastic_net_ic)
def lasso_ic(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    criterion: str | None = None,
    dispersion: ArrayLike | None = None,
    ebic_gamma: ArrayLike = 1.0,
    family: FamilyLike = "gaussian",
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    standardize: bool = True,
    intercept: bool = True,
    n_lambdas: int = 100,
    lambda_min_ratio: ArrayLike | None = None,
    glmnet_scaling: bool = False,
    solver: str | Solver = "auto",
    tol: ArrayLike | None = None,
    max_iter: int | None = None,
) -> PathCriteria:
    """`elastic_net_ic` for `lasso`."""
    return _run(**locals())


@with_args_of(elastic_net_ic)
def ridge_ic(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    criterion: str | None = None,
    dispersion: ArrayLike | None = None,
    ebic_gamma: ArrayLike = 1.0,
    family: FamilyLike = "gaussian",
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    standardize: bool = True,
    intercept: bool = True,
    n_lambdas: int = 100,
    lambda_min_ratio: ArrayLike | None = None,
    glmnet_scaling: bool = False,
    solver: str | Solver = "auto",
    tol: ArrayLike | None = None,
    max_iter: int | None = None,
) -> PathCriteria:
    """`elastic_net_ic` for `ridge`."""
    return _run(**locals(), penalty=L2())
