"""The adaptive lasso of Zou (2006), its cross-validation and its penalty factors."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._core.inputs import ArrayLike
from jaxreg._core.numeric import entry
from jaxreg._core.program import Program, is_plain_call
from jaxreg._core.pytree import pytree
from jaxreg._core.status import Status, check_status, first_broken
from jaxreg.cv.driver import make_result
from jaxreg.cv.measures import Measure
from jaxreg.cv.refitting import make_trainer, validate
from jaxreg.cv.result import CrossValidation
from jaxreg.cv.schemes import Scheme
from jaxreg.cv.scoring import FoldSummary, Plan
from jaxreg.paths import driver
from jaxreg.paths.driver import make_path, solver_status
from jaxreg.paths.objective import Objective, objective
from jaxreg.paths.result import Path
from jaxreg.paths.run import raise_if_bad_input, run, run_to_optimum
from jaxreg.paths.spec import FamilyLike, PathSpec
from jaxreg.problems.data import Data
from jaxreg.selection import pilots
from jaxreg.selection.arguments import lasso_spec, refitting_plan, scalars, with_lasso_args
from jaxreg.solvers.base import Solution, Solver

_LEAST_RATIO = 2.0**-39  # in either precision, as float64 may take over from float32
_ROUNDING = 1e-10  # of the null loss; an exact fit always leaves columns out


@pytree
class AdaptivePath(Path):
    """A path, and the penalty factors that its pilot gave."""

    penalty_factor: Array  # (p,) infinite for the columns that the pilot excluded

    _for_all_lambdas = ("family", "penalty_factor")

    def refit_options(self) -> dict[str, Any]:
        return {"penalty_factor": self.penalty_factor}

    def _column_axes(self) -> dict[str, int]:
        return super()._column_axes() | {"penalty_factor": -1}


@pytree
class _Pilots:
    factors: Array  # (s + 1, p) for each split, then for all rows
    status: Array  # (s + 1,)
    exponent: Array

    def worst(self, status: Array, count: Array | int) -> Array:
        """`status`, or else the worst of `count` splits' pilots and that for all rows."""
        own = first_broken(pilots.RULES, {"exponent": self.exponent})
        splits = jnp.where(jnp.arange(len(self.status)) < count, self.status, 0).max()
        splits = jnp.where(splits >= Status.BAD_X, Status.BAD_FOLDS, splits)
        worst = jnp.where(
            self.status[-1] >= Status.BAD_X, self.status[-1], jnp.maximum(splits, self.status[-1])
        )
        return jnp.where(status > 0, status, jnp.where(own > 0, own, worst)).astype(jnp.int32)


def _grid(spec: PathSpec, found: _Pilots, whole: Objective) -> driver.Grid:
    """A column's entry goes as the (1 + exponent)th power of its effect, and the grid follows.

    `spec` has the user's own factors: no pilot leaves a column unpenalised, to be fitted first.
    """
    low = spec.lambda_min_ratio
    if low is None:
        reach = 1e-2 if len(spec.y) < spec.X.shape[1] else 1e-3
        low = jnp.maximum(reach ** (1 + found.exponent), _LEAST_RATIO)
        low *= 1 if spec.stretch is None else spec.stretch
    return driver.make_grid(dataclasses.replace(spec, lambda_min_ratio=low), whole)


def _report(
    spec: PathSpec, data: Data, whole: Objective, grid: driver.Grid, fit: Solution, status: Array
) -> AdaptivePath:
    """`status` may also be that of a pilot that went wrong."""
    bad = jnp.where(status >= Status.BAD_X, status, Status.OK)
    path = make_path(spec, data, whole, grid, driver.PathFit(fit), bad)
    path = dataclasses.replace(path, status=jnp.maximum(path.status, status))
    assert spec.penalty_factor is not None
    factors = jnp.where(bad == Status.OK, spec.penalty_factor, jnp.nan)
    return AdaptivePath(**vars(path), penalty_factor=factors)


def _fit(given: PathSpec, found: _Pilots) -> AdaptivePath:
    data, status = driver.load(given)
    spec = dataclasses.replace(given, penalty_factor=found.factors[-1])
    whole = driver.full_objective(spec, data)
    grid = _grid(given, found, whole)
    solution = driver.fit(spec, whole, grid.lambdas).solution
    path = _report(spec, data, whole, grid, solution, found.worst(status, 0))
    return path.at(0) if spec.single_lambda else path


def _may_hide_columns(
    whole: Objective, grid: driver.Grid, fit: Solution, scores: FoldSummary, exponent: Array
) -> Array:
    """Whether a column that is too faint to enter on this grid could still lower the loss by 1%.

    The columns that are in are hardly shrunk, so the loss is flat until the next one enters.
    """
    faintest = (grid.lambdas[-1] / grid.lambdas[0]) ** (2 / (1 + exponent))  # of the null loss
    matters = faintest > jnp.maximum(0.01 * scores.loss[-1] / scores.loss[0], _ROUNDING)
    flat = scores.loss[-1] <= scores.loss.min() + scores.se[-1]
    return matters & flat & (whole.eligible & (fit.coef[-1] == 0)).any()


def _cross_validate(given: PathSpec, found: _Pilots, plan: Plan) -> CrossValidation:
    (data, status), splits = driver.load(given), plan.splits
    spec = dataclasses.replace(given, penalty_factor=found.factors[-1])
    assert splits is not None
    trainer = make_trainer(spec, data, splits)
    whole = trainer(splits.count).objective
    grid = _grid(given, found, whole)

    def learn(shared: Objective, split: Array) -> tuple[Array, Array, Solution]:
        own = dataclasses.replace(spec, penalty_factor=entry(found.factors, split))
        weighted = objective(own, shared.problem, shared.scaling)
        solution = driver.fit(own, weighted, grid.lambdas).solution
        return solution.coef, solver_status(spec, solution), solution

    worst = found.worst(status, splits.count)
    bad = jnp.where(worst >= Status.BAD_X, worst, Status.OK)
    scores, solution = validate(spec, data, plan, trainer, learn, bad)
    path = _report(spec, data, whole, grid, solution, jnp.maximum(worst, scores.input_status))
    result = make_result(spec, plan, grid, path, scores)
    if given.lambdas is not None or plan.measure not in ("deviance", "mse"):
        return result
    hidden = _may_hide_columns(whole, grid, solution, scores, found.exponent)
    return dataclasses.replace(result, still_improving=result.still_improving | hidden)


_PATH, _CV = Program(_fit, differentiable=True), Program(_cross_validate, differentiable=True)


def _run_pilots(spec: PathSpec, pilot: Any, exponent: Any, plan: Plan | None = None) -> _Pilots:
    if spec.glmnet_scaling or not spec.standardize:
        raise ValueError(
            "The adaptive lasso is always on standardised columns, and its factors are not "
            "rescaled: leave out standardize and glmnet_scaling."
        )
    power = scalars(spec, pilots.RULES, exponent=exponent)["exponent"]
    splits = None if plan is None else plan.splits
    found = _Pilots(*pilots.penalty_factors(spec, pilot, power, splits), power)
    if is_plain_call(spec, found):
        advice = {
            Status.SEPARATED: "Use pilot='ridge'.",
            Status.BAD_PENALTY_FACTOR: "pilot must give finite coefficients.",
            Status.BAD_LAMBDAS: "The lambdas go as the pilot's effects to the power 1 + exponent, "
            f"which is out of the range of {spec.y.dtype}. Rescale y, or lower the exponent.",
        }
        codes = jax.device_get(found.status)
        if codes[-1] not in advice:
            raise_if_bad_input(spec, codes[-1])
        check_status(codes, spec.rules(), spec.arguments(), subject="The pilot", advice=advice)
    return found


@with_lasso_args()
def adaptive_lasso(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    pilot: Any = "auto",
    exponent: ArrayLike = 1.0,
    l1_ratio: ArrayLike = 1.0,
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
) -> AdaptivePath:
    """The lasso with penalty factors 1 / |pilot coefficient * standard deviation|^exponent.

    The columns are always standardised, so the factors do not depend on their units. A pilot
    coefficient of 0 excludes its column.

    Args:
        penalty_factor: (p,) multiplies the pilot's factors; 0 leaves a column unpenalised and in.
        standardize, glmnet_scaling: They must keep their defaults.
        lambda_min_ratio: By default 1e-2 with fewer rows than columns and otherwise 1e-3, to the
            power 1 + `exponent`.
        pilot: "ols", the family's unpenalised fit; or "ridge" or "lasso", tuned by their own
            cross-validation. "auto" is the first with over twice as many rows as columns and no
            separation, and otherwise "ridge". With "p_values", the factors are the unpenalised
            fit's p-values, and with "exclusion" the share of half-samples in which a lasso leaves
            each column out, to the power `exponent`. Or pass coefficients, a function
            `pilot(X, y, weights=...)` that gives them, or None for `penalty_factor` alone.
        exponent: Positive. A larger one follows the pilot more closely.

    Returns:
        An `AdaptivePath`. Derivatives go through the pilot, and hold the selected columns fixed.
    """
    spec = lasso_spec(**locals())
    return run(_PATH, spec, _run_pilots(spec, pilot, exponent))


@with_lasso_args(adaptive_lasso)
def adaptive_lasso_cv(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    pilot: Any = "auto",
    exponent: ArrayLike = 1.0,
    folds: int | ArrayLike | Scheme = 10,
    key: Array | None = None,
    measure: Measure | None = None,
    l1_ratio: ArrayLike = 1.0,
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
) -> CrossValidation:
    """Cross-validate `adaptive_lasso`. Each split fits its own pilot, from its training rows.

    Coefficients that are passed as `pilot` cannot be refitted, and should come from other data. The
    result's `path` is an `AdaptivePath`.
    """
    spec = lasso_spec(**locals())
    plan = refitting_plan(spec, folds, key, measure)
    return run_to_optimum(_CV, spec, _run_pilots(spec, pilot, exponent, plan), plan)


@with_lasso_args(adaptive_lasso)
def adaptive_weights(
    X: ArrayLike,
    y: ArrayLike,
    *,
    pilot: Any = "auto",
    exponent: ArrayLike = 1.0,
    family: FamilyLike = "gaussian",
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    intercept: bool = True,
) -> Array:
    """(p,) the penalty factors of `adaptive_lasso`, for any other fit. NaN if the pilot failed."""
    found = _run_pilots(lasso_spec(**locals()), pilot, exponent)
    return jnp.where(found.worst(jnp.int32(0), 0) == Status.OK, found.factors[0], jnp.nan)
