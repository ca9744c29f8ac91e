"""`lasso_ic`, `ridge_ic` and `elastic_net_ic`."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.program import Program
from jaxreg._core.pytree import pytree, static
from jaxreg._core.status import Status, first_broken, nan_if_bad
from jaxreg.paths import driver
from jaxreg.paths.report import make_path
from jaxreg.paths.result import Path
from jaxreg.paths.run import run_to_optimum, still_improving
from jaxreg.paths.spec import PathSpec
from jaxreg.penalties import L2
from jaxreg.problems.glm import GlmProblem
from jaxreg.selection import criteria
from jaxreg.selection.arguments import lasso_spec, scalars
from jaxreg.selection.choosing import improves_at_end, least
from jaxreg.selection.criteria import Criteria, CriterionConstants
from jaxreg.selection.deviance import mean_deviances, response_unit
from jaxreg.selection.dispersion import estimate_sigma
from jaxreg.selection.freedom import degrees_of_freedom


@pytree
class PathCriteria:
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
        """() the position of the largest lambda that is best by `criterion`; k if none has one."""
        name = inputs.choice("criterion", criterion or self.criterion, criteria.NAMES)
        falling = jnp.argsort(-self.lambdas)
        best = least(name, jnp.take_along_axis(self.criteria.loss(name), falling, -1))
        return jnp.take_along_axis(falling, best[..., None], -1, fill_value=falling.shape[-1])[
            ..., 0
        ]

    def best(self, criterion: str | None = None) -> Path:
        """The fit at `index(criterion)`."""
        return self.path.at(self.index(criterion))

    def predict(self, X: ArrayLike, *, criterion: str | None = None, **options: Any) -> Array:
        return self.best(criterion).predict(X, **options)


@pytree
class _Settings:
    dispersion: Array | None  # as the user gave it
    sigma: Array | None  # or else an estimate of its root
    ebic_gamma: Array
    criterion: str = static()


def _judge(spec: PathSpec, settings: _Settings) -> PathCriteria:
    data, status = driver.load(spec)
    status = jnp.where(status == Status.OK, first_broken(criteria.RULES, vars(settings)), status)
    objective, weights = driver.full_objective(spec, data), criteria.row_weights(spec)
    grid, problem = driver.make_grid(spec, objective), objective.problem
    fit = driver.solve(spec, objective, grid.lambdas)
    coef, df = fit.solution.coef, fit.effective_df
    df = degrees_of_freedom(spec, objective, grid.lambdas, coef) if df is None else df
    with_null = jnp.pad(coef, [(1, 0), (0, 0)])
    deviance = mean_deviances(spec, data, objective, with_null) * weights.sum()
    sigma = settings.sigma if settings.dispersion is None else jnp.sqrt(settings.dispersion)
    unit = response_unit(objective)
    dispersion = 1.0 if sigma is None else (sigma / unit) ** 2
    yardstick = CriterionConstants.of(
        spec,
        weights,
        problem.offset if isinstance(problem, GlmProblem) else None,
        deviance[0],
        unit=unit,
        # An exact fit leaves a variance of 0, by which no deviance could be divided.
        dispersion=jnp.maximum(dispersion, criteria.least_deviance(deviance[0]) / len(weights)),
        candidates=objective.scaling.columns(objective.eligible)
        .reshape(-1, data.X.shape[1])[0]
        .sum(),
        ebic_gamma=settings.ebic_gamma,
        profiled=False,
    )
    path = make_path(spec, data, objective, grid, fit, status)
    df, deviance = grid.as_given(df), grid.as_given(deviance[1:])
    models = deviance, df, path.df if spec.outputs > 1 else df
    judged = yardstick.criteria(*models)
    loss = yardstick.relative_loss(settings.criterion, *models)[jnp.argsort(-path.lambdas)]
    improving = still_improving(grid.lambdas, loss) & (status == Status.OK)
    undefined = jnp.isnan(judged.loss(settings.criterion)).all() & (path.status == Status.OK)
    codes = jnp.where(undefined, jnp.int32(Status.UNDEFINED_SCORE), path.status)
    deviance, variance = map(yardstick.in_units_of_y, (deviance, yardstick.dispersion))
    numbers = nan_if_bad(status, (judged, df, deviance, variance))
    return PathCriteria(path, *numbers, codes, settings.criterion, improving)


_PROGRAM = Program(_judge)


def elastic_net_ic(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    criterion: str | None = None,
    dispersion: ArrayLike | None = None,
    ebic_gamma: ArrayLike = 1.0,
    **options: Any,
) -> PathCriteria:
    """Fit `elastic_net`, and judge every lambda by AIC, AICc, BIC, extended BIC, Cp and GCV.

    Args:
        X, y, lambdas, **options: As in `elastic_net`. The size of `weights` matters, as in `glm`.
            A plain call stretches an automatic grid while `criterion` still improves at its end.
        criterion: What `best()` goes by: "aic", "aicc", "bic", "ebic", "cp", "gcv" or "adj_r2". By
            default "bic", or "ebic" if the columns are enough to fit every row.
        dispersion: The noise variance, one for all lambdas. In the families that have one, it is
            by default that of the unpenalised fit, or with too few rows of a cross-validated lasso.
        ebic_gamma: The weight of the extended BIC's penalty for the number of models.

    Returns:
        A `PathCriteria`. It has a lambda axis even for a scalar lambda.
    """
    spec = lasso_spec(X, y, lambdas, {"l1_ratio": 0.5} | options)
    if spec.lambdas is not None:
        spec = dataclasses.replace(spec, lambdas=spec.lambdas.reshape(-1))
    usual = "ebic" if criteria.can_fit_every_row(spec) else "bic"
    criterion = inputs.choice(
        "criterion", usual if criterion is None else criterion, criteria.NAMES
    )
    numbers = scalars(spec, criteria.RULES, dispersion=dispersion, ebic_gamma=ebic_gamma)
    unknown = dispersion is None and spec.family.dispersion
    sigma = estimate_sigma(spec) if unknown else None
    settings = _Settings(**numbers, sigma=sigma, criterion=criterion)
    return run_to_optimum(_PROGRAM, spec, settings)


def lasso_ic(
    X: ArrayLike, y: ArrayLike, lambdas: ArrayLike | None = None, **options: Any
) -> PathCriteria:
    """`elastic_net_ic` with `l1_ratio=1`."""
    return elastic_net_ic(X, y, lambdas, l1_ratio=1.0, **options)


def ridge_ic(
    X: ArrayLike, y: ArrayLike, lambdas: ArrayLike | None = None, **options: Any
) -> PathCriteria:
    """`elastic_net_ic` for `ridge`."""
    return elastic_net_ic(X, y, lambdas, penalty=L2(), **options)
