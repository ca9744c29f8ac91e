"""Fit and score every split, then the whole data, in one loop."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._base import control
from jaxreg._base.status import Status
from jaxreg._cv.measures import is_by_row
from jaxreg._cv.outcome import Outcome, Scores, no_scores
from jaxreg._cv.scoring import Plan, Trained, score_split
from jaxreg._cv.splits import Splits
from jaxreg._cv.training import make_trainer
from jaxreg._model.data import Data
from jaxreg._model.problems import is_least_squares, side_by_side
from jaxreg._path import driver, strategy
from jaxreg._path.report import solver_status
from jaxreg._path.request import Request
from jaxreg._solvers import proximal_gradient
from jaxreg._solvers.solution import Solution

T = TypeVar("T")

_MOST_ABREAST = 16  # splits solved together
_AXIS = "jaxreg splits"


def _n_abreast(request: Request, splits: Splits) -> int:
    """Splits that advance together share each pass over X, or fill an accelerator."""
    if strategy.is_wide(request) or (control.on_cpu() and is_least_squares(request.family)):
        return 1
    if strategy.method(request) is proximal_gradient and not is_least_squares(request.family):
        return 1  # it has a batch of its own, of all lambdas
    count = len(splits.test) + 1
    return -(-count // -(-count // _MOST_ABREAST))


def by_refitting(request: Request, data: Data, plan: Plan, splits: Splits) -> Outcome:
    trainer, abreast = make_trainer(request, data, splits), _n_abreast(request, splits)
    whole = trainer(splits.count).objective
    grid = driver.make_grid(request, whole)

    def train(split: Array) -> tuple[driver.Fit, Trained, Array]:
        objective, weight, moments, test_moments = trainer(split)
        if abreast > 1:
            objective = objective._replace(problem=side_by_side(objective.problem, _AXIS))
        check = (split >= splits.count) | strategy.splits_may_be_worse(request)
        fit = driver.solve(request, objective, grid.lambdas, check)._replace(spectrum=None)
        status = jnp.where(weight > 0, solver_status(request, fit.solution), Status.BAD_FOLDS)
        return fit, Trained(fit.solution.coef, objective.scaling, moments, test_moments), status

    def add(total: Scores, member: tuple[Array, Trained, Array]) -> tuple[Scores, None]:
        split, trained, status = member
        tally, kept = score_split(request, data, plan, trained, split, total.kept)
        # A split with one class has no AUC. It is left out, and the status says so.
        defined = ~jnp.isnan(tally.mean) | is_by_row(plan.measure, request.family)
        status = jnp.where((status == Status.OK) & ~defined, Status.UNDEFINED_SCORE, status)
        status = jnp.maximum(total.status, jnp.where(tally.weight == 0, Status.OK, status))
        by_split = total.by_split.merge(tally.as_one_term(defined))
        return Scores(by_split, total.by_row.merge(tally), status, kept), None

    def advance(index: Array) -> tuple[Array, driver.Fit, Trained, Array]:
        """The splits of one turn. Numbers from `count` on stand for all rows."""
        numbers = index * abreast + jnp.arange(abreast, dtype=jnp.int32)
        if abreast > 1:
            return numbers, *control.in_lockstep(train, _AXIS)(numbers)
        fit, trained, status = jax.tree.map(lambda values: values[None], train(index))
        return numbers, fit, trained, status

    def in_turns(update: Callable[[T, Any], tuple[T, None]], start: T) -> tuple[driver.Fit, T]:
        """The fit to all rows, which is the last, and what `update` makes of each split."""

        def turn(index: Array, carry: tuple[driver.Fit, T]) -> tuple[driver.Fit, T]:
            numbers, fits, trained, status = advance(index)
            result, members = carry[1], (numbers, trained, status)
            if abreast == 1:
                result = update(result, jax.tree.map(lambda stack: stack[0], members))[0]
            else:
                result = lax.scan(update, result, members)[0]
            return jax.tree.map(lambda stack: stack[-1], fits), result

        effective_df = lambdas if strategy.is_closed_form(request) else None
        gcv = lambdas if strategy.may_interpolate(request) else None
        fit = driver.Fit(Solution.empty(lambdas, len(whole.penalty.l1)), effective_df, None, gcv)
        return lax.fori_loop(jnp.int32(0), splits.count // abreast + 1, turn, (fit, start))

    lambdas = grid.lambdas
    scores = no_scores(request, plan, lambdas, len(splits.order))
    if not control.differentiating():
        return Outcome(whole, grid, *in_turns(add, scores))

    # All splits are solved first. Each is then set up again, with derivatives, and scored.
    def collect(stacks: Any, member: tuple[Array, Trained, Array]) -> tuple[Any, None]:
        split, trained, status = member
        pairs = zip(stacks, (trained.coef, status), strict=True)
        return tuple(stack.at[split].set(new, mode="drop") for stack, new in pairs), None

    def rescore(total: Scores, member: tuple[Array, Array, Array]) -> tuple[Scores, None]:
        split, coef, status = member
        objective, _, moments, test_moments = trainer(split)
        coef = driver.differentiable(request, objective, lambdas, coef)
        return add(total, (split, Trained(coef, objective.scaling, moments, test_moments), status))

    shape = (len(splits.test), len(lambdas))
    empty = jnp.zeros((*shape, len(whole.penalty.l1)), lambdas.dtype), jnp.zeros(shape, jnp.int32)
    fit, solved = control.constant(lambda: in_turns(collect, empty))
    numbers = jnp.arange(len(splits.test), dtype=jnp.int32)
    scores, _ = lax.scan(control.recomputed(rescore), scores, (numbers, *solved))
    return Outcome(whole, grid, driver.with_derivatives(request, whole, lambdas, fit), scores)
