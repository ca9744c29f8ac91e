"""`relaxed_lasso` and `relaxed_lasso_cv`: a path blended with unpenalised fits to its active sets.

The blend is that of Hastie, Tibshirani and Tibshirani (2020), after Meinshausen (2007).
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core import control
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.program import Program
from jaxreg._core.pytree import pytree, select, static
from jaxreg._core.reductions import first, total
from jaxreg._core.result import Tables, namespace, pick
from jaxreg._core.status import Rule, Status
from jaxreg.cv.measures import Measure, as_loss
from jaxreg.cv.refitting import make_trainer, validate
from jaxreg.cv.result import Validated, improves_at_end
from jaxreg.cv.schemes import Scheme
from jaxreg.cv.scoring import Plan
from jaxreg.paths import driver
from jaxreg.paths.driver import make_path, solver_status
from jaxreg.paths.objective import Objective
from jaxreg.paths.result import Path
from jaxreg.paths.run import run, run_to_optimum, still_improving
from jaxreg.paths.spec import FamilyLike, PathSpec
from jaxreg.problems.data import Data
from jaxreg.problems.forms import on_columns
from jaxreg.problems.glm import GlmProblem
from jaxreg.problems.least_squares import GramProblem
from jaxreg.selection.arguments import (
    by_column,
    lasso_spec,
    load,
    one_or_more,
    refitting_plan,
    scalars,
    with_lasso_args,
)
from jaxreg.selection.subsets.fitters import Refitter
from jaxreg.selection.subsets.sweeps import Sweeps
from jaxreg.selection.subsets.terms import make_terms
from jaxreg.solvers.base import Solution, Solver

_RULES = tuple(
    Rule(name, Status.BAD_L1_RATIO, "lie in [0, 1]", lambda g: (g >= 0) & (g <= 1))
    for name in ("gamma", "gammas")
)

# From a (p,) active set and the fit to the one before, to the coefficients and their status.
_Method: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]


def _by_sweeps(problem: GramProblem, active: Array) -> Array:
    """Neighbouring sets differ by a few columns, and each of those costs one sweep."""
    p = len(problem.gram)
    terms = make_terms(p, None, None, None)
    fresh = Sweeps.of(problem, terms, 4 * p)

    def step(state: Sweeps, model: Array) -> tuple[Sweeps, Array]:
        marks = select(state.tableau.queued > 2 * p, fresh.marks, state.marks)
        state = state.back_at(marks).moved_to(model, terms)
        return state, state.coef

    return lax.scan(step, fresh, active)[1]


def _least_squares(objective: Objective, active: Array, n: int) -> Array:
    """Wide data are cut down to the columns that a run of the sets uses."""
    problem, (k, p) = objective.problem, active.shape
    if isinstance(problem, GramProblem):
        return _by_sweeps(problem, active)
    position = jnp.arange(k, dtype=jnp.int32)

    def run(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        start, coef = carry
        ahead = active & (position >= start)[:, None]
        soonest = jnp.where(ahead, k - position[:, None], 0).max(0).astype(jnp.float32)
        index = lax.top_k(soonest, min(3 * n // 2, p))[1]
        within = ahead[:, index]
        stop = first(total(within) < total(ahead))
        narrow = on_columns(problem, index)
        assert isinstance(narrow, GramProblem)
        new = jnp.zeros_like(coef).at[:, index].set(_by_sweeps(narrow, within))
        return stop, jnp.where((position >= start)[:, None], new, coef)

    start = (jnp.int32(0), jnp.zeros(active.shape, objective.penalty.zeros().dtype))
    return lax.while_loop(lambda carry: carry[0] < k, run, start)[1]


def _method(spec: PathSpec, objective: Objective) -> _Method:
    if isinstance(objective.problem, GlmProblem) and not spec.bounded:
        refitter = Refitter.of(objective, min(spec.X.shape))

        def by_newton(columns: Array, before: Array) -> tuple[Array, Array]:
            fitted = refitter.fit(columns, before)
            return fitted.coef, fitted.status

        return by_newton

    def by_solver(columns: Array, before: Array) -> tuple[Array, Array]:
        penalty = objective.penalty.exclude(~objective.scaling.pack(columns, True))
        fit = driver.solve(spec, objective._replace(penalty=penalty), jnp.zeros_like(before[:1]))
        return fit.solution.coef[0], solver_status(spec, fit.solution)[0]

    return by_solver


def _in_turn(method: _Method, active: Array, allowed: Array, zeros: Array) -> tuple[Array, Array]:
    def step(carry: Any, member: tuple[Array, Array]) -> tuple[Any, tuple[Array, Array]]:
        (before, coef, status), (columns, wanted) = carry, member
        # Columns that separate the data still do so when others join them.
        hopeless = (status == Status.SEPARATED) & ~(before & ~columns).any()
        due = wanted & ~hopeless & ((columns != before).any() | (status < 0))

        def refit(old: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            new, code = method(columns, coef)
            return select(due, (columns, jnp.where(code == Status.OK, new, coef), code), old)

        carry = control.once_if(due, refit, carry)
        return carry, carry[1:]

    return lax.scan(step, (active[0], zeros, jnp.int32(-1)), (active, allowed))[1]


def differentiable_refits(spec: PathSpec, objective: Objective, coef: Array) -> Array:
    """(k, coordinates) unpenalised fits to the columns whose coefficients are not 0."""
    if not control.differentiating():
        return coef
    # So slight an L1 term moves no optimum, but it holds the other columns at 0.
    slight = jnp.full_like(objective.scaling.x.sd, jnp.finfo(coef.dtype).tiny ** 0.5)
    free = objective._replace(
        penalty=objective.penalty.as_net(objective.scaling.pack(slight, 0), 0)
    )
    return driver.differentiable(spec, free, jnp.ones(len(coef), coef.dtype), coef)


def _refits(spec: PathSpec, objective: Objective, coef: Array, n: Array) -> tuple[Array, Array]:
    """The refit at each of the falling lambdas, and (k,) whether it is that lambda's own.

    A set with more than n - 3 columns, or without a finite fit, takes the last refit before it.
    """
    active = by_column(objective, coef != 0)
    allowed = total(active) <= jnp.maximum(n - 3, 0)

    def solve() -> tuple[Array, Array]:
        if spec.family.is_gaussian and not spec.bounded:
            return _least_squares(objective, active & allowed[:, None], len(spec.y)), allowed
        refit, status = _in_turn(_method(spec, objective), active, allowed, 0 * coef[0])
        own = allowed & (status == Status.OK)
        return jnp.where(own[:, None], refit, 0), own

    refit, own = control.constant(solve)
    refit = differentiable_refits(spec, objective, refit)
    last = lax.cummax(jnp.where(own, jnp.arange(len(coef)), -1))
    return jnp.where((last >= 0)[:, None], refit[last], coef), own


@pytree
class RelaxedPath(Path):
    """Blends of penalised fits and their refits. `kkt` is that of the penalised fit."""

    gamma: Array  # (k,) the penalised fit's share
    refitted: Array  # (k,) False where an earlier lambda's refit stands in

    def refit_options(self) -> dict[str, Any]:
        return {"gamma": self.gamma[..., 0] if self.has_lambda_axis else self.gamma}


@pytree
class RelaxedCV(Validated[RelaxedPath]):
    """Held-out scores at g gammas and k lambdas."""

    fits: RelaxedPath  # to all rows: the k lambdas at the first gamma, then at the second, ...
    gammas: Array  # (g,)
    mean: Array  # (g, k)
    se: Array  # (g, k)
    status: Array  # (k,) over the path and every split
    index_min: Array  # () a position in `fits`; g k if nothing has a score
    index_1se: Array  # ()
    lambda_min: Array  # () with `gamma_min`, the best mean
    gamma_min: Array
    lambda_1se: Array  # () the largest lambda, and then gamma, within one standard error of that
    gamma_1se: Array
    measure: Measure = static()
    # () whether at some gamma the least lambda is the best, and a smaller would clearly do better
    still_improving: Array = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.still_improving is None:  # from a file that lacks the field
            loss = as_loss(self.measure, np.asarray(self.mean))
            found = improves_at_end(np.asarray(self.lambdas)[..., None, :], loss).any(-1)
            vars(self)["still_improving"] = np.asarray(found)

    @property
    def lambdas(self) -> Array:
        return self.fits.lambdas[..., : self.mean.shape[-1]]

    @property
    def path(self) -> RelaxedPath:
        """The fits to all rows at `gamma_min`, or at the last gamma if nothing has a score."""
        *batch, g, k = self.mean.shape
        row = namespace(self.index_min).minimum(self.index_min // k, g - 1)

        def at_gamma(x: Array) -> Array:
            return pick(x.reshape(*batch, g, k, *x.shape[len(batch) + 1 :]), row, tuple(batch))

        return self.fits._along_lambda(lambda arrays: jax.tree.map(at_gamma, arrays), True)

    def _fit_at(self, index: Array) -> RelaxedPath:
        return self.fits.at(index)

    def _with_status(self) -> "RelaxedCV":
        status = namespace(self.status).tile(self.status, self.mean.shape[-2])
        return dataclasses.replace(self, fits=dataclasses.replace(self.fits, status=status))

    def tables(self) -> Tables:
        fits = self._with_status().fits
        mean, se = (x.reshape(fits.lambdas.shape) for x in (self.mean, self.se))
        first = {"lambda": fits.lambdas, "gamma": fits.gamma, "df": fits.df, "mean": mean, "se": se}
        return {"lambda": first | fits.tables()["lambda"] | {"refitted": fits.refitted}}


class _Relaxed(NamedTuple):
    solution: Solution
    refit: Array
    refitted: Array

    def blends(self, gammas: Array) -> Array:
        """(g k, coordinates)"""
        share = gammas[:, None, None]
        blends = share * self.solution.coef + (1 - share) * self.refit
        return blends.reshape(-1, self.refit.shape[1])


def _relax(spec: PathSpec, objective: Objective, lambdas: Array, weights: Array) -> _Relaxed:
    solution = driver.fit(spec, objective, lambdas).solution
    return _Relaxed(solution, *_refits(spec, objective, solution.coef, total(weights > 0)))


def _tiled(grid: driver.Grid, g: int) -> driver.Grid:
    """The grid once for each of g gammas."""
    k = len(grid.lambdas)
    rank = (k * jnp.arange(g)[:, None] + grid.as_given(jnp.arange(k))).ravel()
    return driver.Grid(jnp.tile(grid.lambdas, g), rank)


def _report(
    spec: PathSpec,
    data: Data,
    objective: Objective,
    grid: driver.Grid,
    relaxed: _Relaxed,
    gammas: Array,
    status: Array,
) -> RelaxedPath:
    g, k = len(gammas), len(grid.lambdas)
    coef, kkt, diverging = relaxed.solution
    if spec.family.shift_invariant:
        # Such a fit is free to shift all classes alike. Each of the two is settled by its own
        # penalty, and a ridge term then keeps their blend as it is.
        penalty = objective.penalty
        relaxed = relaxed._replace(
            solution=Solution(penalty.centred_over_classes(coef), kkt, diverging),
            refit=penalty.as_net(0, 0).centred_over_classes(relaxed.refit),
        )
        objective = objective._replace(penalty=penalty.as_net(0, 1))
    solution = Solution(relaxed.blends(gammas), jnp.tile(kkt, g), jnp.tile(diverging, g))
    path = make_path(spec, data, objective, _tiled(grid, g), driver.PathFit(solution), status)
    return RelaxedPath(
        **vars(path),
        gamma=jnp.where(status == Status.OK, jnp.repeat(gammas, k), jnp.nan),
        refitted=jnp.tile(grid.as_given(relaxed.refitted), g) & (status == Status.OK),
    )


def _fit(spec: PathSpec, gamma: Array) -> RelaxedPath:
    data, status = load(spec, _RULES, {"gamma": gamma})
    objective = driver.full_objective(spec, data)
    grid = driver.make_grid(spec, objective)
    relaxed = _relax(spec, objective, grid.lambdas, data.weights)
    path = _report(spec, data, objective, grid, relaxed, gamma[None], status)
    return path.at(0) if spec.single_lambda else path


def _cross_validate(spec: PathSpec, gammas: Array, plan: Plan) -> RelaxedCV:
    data, status = load(spec, _RULES, {"gammas": gammas})
    splits, g = plan.splits, len(gammas)
    assert splits is not None
    trainer = make_trainer(spec, data, splits)
    whole = trainer(splits.count).objective
    grid = driver.make_grid(spec, whole)

    def learn(objective: Objective, split: Array) -> tuple[Array, Array, _Relaxed]:
        weights = splits.training_weights(split, data.weights)
        relaxed = _relax(spec, objective, grid.lambdas, weights)
        return relaxed.blends(gammas), jnp.tile(solver_status(spec, relaxed.solution), g), relaxed

    scores, relaxed = validate(spec, data, plan, trainer, learn, status)
    fits = _report(spec, data, whole, grid, relaxed, gammas, scores.input_status)
    shown = scores.as_given(_tiled(grid, g))
    mean, se, codes = (x.reshape(g, -1) for x in (shown.mean, shown.se, shown.status(fits.status)))
    chosen = jnp.stack(shown.choose(jnp.argsort(jnp.lexsort((fits.gamma, fits.lambdas)))))
    lam, gamma = (x.at[chosen].get(mode="fill") for x in (fits.lambdas, fits.gamma))
    choices = chosen[0], chosen[1], lam[0], gamma[0], lam[1], gamma[1]
    improving = still_improving(grid.lambdas, scores.loss.reshape(g, -1)).any()
    return RelaxedCV(fits, gammas, mean, se, codes.max(0), *choices, plan.measure, improving)


_PATH, _CV = Program(_fit, differentiable=True), Program(_cross_validate, differentiable=True)


@with_lasso_args()
def relaxed_lasso(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    gamma: ArrayLike = 0.0,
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
) -> RelaxedPath:
    """gamma * the lasso + (1 - gamma) * an unpenalised refit of the columns that it selects.

    Args:
        gamma: 0 is the refit alone, and 1 the lasso.

    Returns:
        A `RelaxedPath`. More than n - 3 columns, or columns that separate the data, are not
        refitted: the refit at the nearest larger lambda stands in. Derivatives hold the selected
        columns fixed.
    """
    spec = lasso_spec(**locals())
    return run(_PATH, spec, scalars(spec, _RULES, gamma=gamma)["gamma"])


@with_lasso_args()
def relaxed_lasso_cv(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    gammas: ArrayLike = (0.0, 0.25, 0.5, 0.75, 1.0),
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
) -> RelaxedCV:
    """Cross-validate `relaxed_lasso` over lambda and gamma. Every split selects and refits anew.

    Args:
        gammas: The lasso's shares in the blends to try: 0 is the refit alone, and 1 the lasso.
    """
    spec = lasso_spec(**locals())
    shares = one_or_more(spec, _RULES[1], gammas).reshape(-1)
    plan = refitting_plan(spec, folds, key, measure)
    return run_to_optimum(_CV, spec, shares, plan)
