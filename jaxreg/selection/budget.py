"""`lasso_budget`: the lasso in the constrained form of Tibshirani (1996)."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core.inputs import ArrayLike
from jaxreg._core.numeric import eps, matmul, once
from jaxreg._core.program import Program
from jaxreg._core.status import Rule, Status
from jaxreg.paths import driver
from jaxreg.paths.driver import make_path
from jaxreg.paths.objective import Objective
from jaxreg.paths.result import Path
from jaxreg.paths.run import run
from jaxreg.paths.spec import FamilyLike, PathSpec
from jaxreg.problems.least_squares import GramProblem
from jaxreg.selection.arguments import lasso_spec, load, one_or_more, with_lasso_args
from jaxreg.solvers.active_set import Homotopy
from jaxreg.solvers.base import Solution, Solver

_RULE = Rule("budget", Status.BAD_LAMBDAS, "be 0, positive or inf", lambda t: t >= 0)
_MOST_ROUNDS = 100
_STRIDE = 8  # by which lambda falls until the norm passes the budget


class _Bracket(NamedTuple):
    """For each budget, lambdas on either side of its multiplier."""

    high: Array
    spare: Array  # the budget that is left at `high`
    low: Array  # negative until a lambda has been found that overspends
    excess: Array
    side: Array  # 1 if the last probe overspent, -1 if not

    def probe(self, least: Array) -> Array:
        between = self.high - (self.high - self.low) * once(self.spare / (self.spare + self.excess))
        further = jnp.where(self.high > least, self.high / _STRIDE, 0)
        return jnp.where(self.low < 0, further, between)

    def narrowed(self, lam: Array, excess: Array) -> "_Bracket":
        """False position, in which an end that has stayed put twice counts for half."""
        over = excess > 0
        return _Bracket(
            jnp.where(over, self.high, lam),
            jnp.where(over, self.spare / jnp.where(self.side > 0, 2, 1), -excess),
            jnp.where(over, lam, self.low),
            jnp.where(over, excess, self.excess / jnp.where(self.side < 0, 2, 1)),
            jnp.where(over, 1, -1).astype(jnp.int32),
        )


def _norm(objective: Objective, coef: Array) -> Array:
    """(k,) what the penalty multiplies by lambda, in the user's units."""
    penalty, scaling = objective.penalty, objective.scaling
    size = matmul(penalty.magnitude(coef), objective.lasso_weight)
    size /= 1 if penalty.separable else penalty.outputs
    # Least squares divides y by 1 / l1_unit, and so its loss by the square of that.
    size = once(size / scaling.l1_unit)
    return size / scaling.l1_unit if objective.problem.quadratic else size


def _fit(spec: PathSpec, budget: Array) -> Path:
    data, status = load(spec, [_RULE], {"budget": budget})
    objective, budgets = driver.full_objective(spec, data), jnp.atleast_1d(budget)
    top = driver.make_grid(spec, objective).lambdas[0] + jnp.zeros_like(budgets)
    # The homotopy is exact, and any other has the errors that its tolerance allows.
    exact = isinstance(spec.method, Homotopy) and isinstance(objective.problem, GramProblem)
    accuracy = 1e3 * eps(top) if exact and top.dtype == jnp.float64 else spec.tol / 10

    def round_(state: tuple[Any, ...]) -> tuple[Any, ...]:
        bracket, lambdas, solution, done, count = state
        probes = jnp.where(
            done, top, jnp.where(budgets == 0, top, bracket.probe(top * eps(top) ** 0.5))
        )
        order = jnp.argsort(-probes)
        found = driver.solve(spec, objective, probes[order]).solution
        found = Solution(*(values[jnp.argsort(order)] for values in found))
        excess = _norm(objective, found.coef) - budgets
        bracket = bracket.narrowed(probes, excess)
        met = (jnp.abs(excess) <= accuracy * budgets) & jnp.isfinite(budgets)
        closed = bracket.high - jnp.maximum(bracket.low, 0) <= accuracy / 10 * bracket.high
        lambdas, solution = jnp.where(done, lambdas, probes), solution.updated(~done, found)
        return bracket, lambdas, solution, done | met | closed | jnp.isnan(excess), count + 1

    bracket = _Bracket(top, budgets, -jnp.ones_like(top), top, jnp.zeros_like(top, jnp.int32))
    empty = Solution.empty(top, objective.penalty.zeros())
    start = (bracket, top, empty, jnp.broadcast_to(status != Status.OK, top.shape), jnp.int32(0))
    _, lambdas, solution, done, _ = lax.while_loop(
        lambda state: ~state[3].all() & (state[4] < _MOST_ROUNDS), round_, start
    )
    fit = driver.PathFit(solution._replace(kkt=jnp.where(done, solution.kkt, jnp.inf)))
    path = make_path(spec, data, objective, driver.Grid(lambdas, None), fit, status)
    return path if budget.ndim else path.at(0)


_PROGRAM = Program(_fit)


@with_lasso_args()
def lasso_budget(
    X: ArrayLike,
    y: ArrayLike,
    budget: ArrayLike,
    *,
    family: FamilyLike = "gaussian",
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    standardize: bool = False,
    intercept: bool = True,
    glmnet_scaling: bool = False,
    solver: str | Solver = "auto",
    tol: ArrayLike | None = None,
    max_iter: int | None = None,
) -> Path:
    """Minimise the loss, subject to sum_j v_j |coef_j| <= budget.

    Args:
        penalty_factor: (p,) v. 0 leaves a column free, and infinity excludes it.
        budget: A number, or (k,) of them in any order.
        standardize: If True, each coefficient counts times its column's standard deviation.

    Returns:
        A `Path` with a fit for each budget. Its `lambdas` are those at which `lasso` gives the same
        fit with the same `standardize`, and 0 where the budget is more than can be used.
    """
    spec = lasso_spec(**locals())
    limit = one_or_more(spec, _RULE, budget)
    return run(_PROGRAM, dataclasses.replace(spec, n_lambdas=1), limit)
