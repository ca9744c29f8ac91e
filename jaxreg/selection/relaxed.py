"""`relaxed_lasso` and `relaxed_lasso_cv`."""

from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core.inputs import ArrayLike
from jaxreg._core.program import Program
from jaxreg._core.pytree import pytree, static
from jaxreg._core.reductions import total
from jaxreg._core.status import Rule, Status, first_broken
from jaxreg.cv.measures import Measure, higher_is_better
from jaxreg.cv.result import choose
from jaxreg.cv.schemes import Scheme
from jaxreg.cv.scoring import Plan
from jaxreg.cv.training import make_trainer
from jaxreg.paths import driver
from jaxreg.paths.objective import Objective
from jaxreg.paths.report import make_path, solver_status
from jaxreg.paths.result import Path
from jaxreg.paths.run import run, run_to_optimum, still_improving
from jaxreg.paths.spec import PathSpec
from jaxreg.problems.data import Data
from jaxreg.selection.arguments import lasso_spec, one_or_more, scalars
from jaxreg.selection.choosing import improves_at_end, wants_minimum
from jaxreg.selection.refitting import refits
from jaxreg.selection.validation import make_plan, validate
from jaxreg.solvers.base import Solution


def _rule(name: str) -> Rule:
    return Rule(name, Status.BAD_L1_RATIO, "lie in [0, 1]", lambda g: (g >= 0) & (g <= 1))


@pytree
class RelaxedPath(Path):
    """Blends of penalised fits and their refits. `kkt` is that of the penalised fit."""

    gamma: Array  # (k,) the penalised fit's share
    refitted: Array  # (k,) False where an earlier lambda's refit stands in


@pytree
class RelaxedCV:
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
            loss = np.asarray(self.mean) * (-1 if higher_is_better(self.measure) else 1)
            found = improves_at_end(np.asarray(self.lambdas)[..., None, :], loss).any(-1)
            vars(self)["still_improving"] = np.asarray(found)

    @property
    def lambdas(self) -> Array:
        return self.fits.lambdas[..., : self.mean.shape[-1]]

    def best(self, rule: Literal["min", "1se"] = "min") -> RelaxedPath:
        """The fit to all rows that `rule` chooses."""
        return self.fits.at(self.index_min if wants_minimum(rule) else self.index_1se)

    def predict(
        self, X: ArrayLike, *, rule: Literal["min", "1se"] = "min", **options: Any
    ) -> Array:
        return self.best(rule).predict(X, **options)


class _Relaxed(NamedTuple):
    solution: Solution
    refit: Array
    refitted: Array

    def blends(self, gammas: Array) -> Array:
        """(g k, coordinates)"""
        share = gammas[:, None, None]
        return (share * self.solution.coef + (1 - share) * self.refit).reshape(
            -1, self.refit.shape[1]
        )


def _relax(spec: PathSpec, objective: Objective, lambdas: Array, weights: Array) -> _Relaxed:
    solution = driver.fit(spec, objective, lambdas).solution
    return _Relaxed(solution, *refits(spec, objective, solution.coef, total(weights > 0)))


def _load(spec: PathSpec, gammas: Array) -> tuple[Data, Array]:
    data, status = driver.load(spec)
    return data, jnp.where(status == 0, first_broken([_rule("g")], {"g": gammas}), status)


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
    rank = (k * jnp.arange(g)[:, None] + grid.as_given(jnp.arange(k))).ravel()
    tiled = driver.Grid(jnp.tile(grid.lambdas, g), rank)
    path = make_path(spec, data, objective, tiled, driver.PathFit(solution), status)
    return RelaxedPath(
        **vars(path),
        gamma=jnp.where(status == Status.OK, jnp.repeat(gammas, k), jnp.nan),
        refitted=jnp.tile(grid.as_given(relaxed.refitted), g) & (status == Status.OK),
    )


def _fit(spec: PathSpec, gamma: Array) -> RelaxedPath:
    data, status = _load(spec, gamma)
    objective = driver.full_objective(spec, data)
    grid = driver.make_grid(spec, objective)
    relaxed = _relax(spec, objective, grid.lambdas, data.weights)
    path = _report(spec, data, objective, grid, relaxed, gamma[None], status)
    return path.at(0) if spec.single_lambda else path


def _cross_validate(spec: PathSpec, gammas: Array, plan: Plan) -> RelaxedCV:
    (data, status), splits, g = _load(spec, gammas), plan.splits, len(gammas)
    assert splits is not None
    trainer = make_trainer(spec, data, splits)
    whole = trainer(splits.count).objective
    grid = driver.make_grid(spec, whole)

    def learn(objective: Objective, split: Array) -> tuple[Array, Array, _Relaxed]:
        weights = splits.training_weights(split, data.weights)
        relaxed = _relax(spec, objective, grid.lambdas, weights)
        return (
            relaxed.blends(gammas),
            jnp.tile(solver_status(spec, relaxed.solution), g),
            relaxed,
        )

    scores, relaxed = validate(spec, data, plan, trainer, learn, status)
    fits = _report(spec, data, whole, grid, relaxed, gammas, scores.input_status)
    mean, se, loss, codes = (grid.as_given(x.reshape(g, -1), axis=1) for x in scores[:4])
    status = jnp.where(
        fits.status[: mean.shape[1]] == 0, codes.max(0), fits.status[: mean.shape[1]]
    )
    status = jnp.where((status == 0) & ~jnp.isfinite(mean).all(0), Status.UNDEFINED_SCORE, status)
    simplicity = jnp.argsort(jnp.lexsort((fits.gamma, fits.lambdas)))
    chosen = jnp.stack(choose(simplicity, loss.ravel(), se.ravel()))
    lam, gamma = (x.at[chosen].get(mode="fill") for x in (fits.lambdas, fits.gamma))
    choices = chosen[0], chosen[1], lam[0], gamma[0], lam[1], gamma[1]
    improving = still_improving(grid.lambdas, scores.loss.reshape(g, -1)).any()
    return RelaxedCV(fits, gammas, mean, se, status, *choices, plan.measure, improving)


_PATH, _CV = Program(_fit, differentiable=True), Program(_cross_validate, differentiable=True)


def relaxed_lasso(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    gamma: ArrayLike = 0.0,
    **options: Any,
) -> RelaxedPath:
    """gamma * the lasso + (1 - gamma) * an unpenalised refit of the columns that it selects.

    Args:
        X, y, lambdas, **options: As in `elastic_net`, but `l1_ratio` is 1 by default.
        gamma: 0 is the refit alone, and 1 the lasso.

    Returns:
        A `RelaxedPath`. More than n - 3 columns, or columns that separate the data, are not
        refitted: the refit at the nearest larger lambda stands in. Derivatives hold the selected
        columns fixed.
    """
    spec = lasso_spec(X, y, lambdas, options)
    return run(_PATH, spec, scalars(spec, (_rule("gamma"),), gamma=gamma)["gamma"])


def relaxed_lasso_cv(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    gammas: ArrayLike = (0.0, 0.25, 0.5, 0.75, 1.0),
    folds: int | ArrayLike | Scheme = 10,
    key: Array | None = None,
    measure: Measure | None = None,
    **options: Any,
) -> RelaxedCV:
    """Cross-validate `relaxed_lasso` over lambda and gamma. Every split selects and refits anew.

    The other arguments are as in `elastic_net_cv`.
    """
    spec = lasso_spec(X, y, lambdas, options)
    shares = one_or_more(spec, _rule("gammas"), gammas).reshape(-1)
    plan = make_plan(spec, folds, key, measure)
    return run_to_optimum(_CV, spec, shares, plan)
