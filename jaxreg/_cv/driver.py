"""Fit and score every split, then the whole data, in one loop."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._base import control, implicit
from jaxreg._base.numeric import blank_if, eps
from jaxreg._base.pytree import select
from jaxreg._base.status import Status
from jaxreg._cv.measures import higher_is_better, is_by_row
from jaxreg._cv.result import CrossValidation, choose
from jaxreg._cv.scoring import Plan, Trained, predictor, score_rows, score_split, scores_each_row
from jaxreg._cv.splits import Splits
from jaxreg._cv.tally import Tally
from jaxreg._cv.training import make_trainer
from jaxreg._model.data import Chunk, Data, Rows
from jaxreg._model.problems import is_least_squares, side_by_side
from jaxreg._path import driver, strategy
from jaxreg._path.grid import Grid
from jaxreg._path.objective import Objective
from jaxreg._path.report import make_path, solver_status
from jaxreg._path.request import Request
from jaxreg._solvers import hat_matrix, proximal_gradient
from jaxreg._solvers.solution import Solution

T = TypeVar("T")

_MOST_ABREAST = 16  # splits solved together
_AXIS = "jaxreg splits"


class _Scores(NamedTuple):
    by_split: Tally
    by_row: Tally  # complete only where `scores_each_row` holds
    status: Array  # (k,) the worst over the splits
    kept: Array | None  # (positions, k[, outputs]) linear predictors


class _Outcome(NamedTuple):
    whole: Objective
    grid: Grid
    fit: driver.Fit
    scores: _Scores


def _no_scores(request: Request, plan: Plan, lambdas: Array, n_positions: int) -> _Scores:
    outputs = request.family.n_outputs(request.y)
    shape = (n_positions, len(lambdas), *([] if outputs is None else [outputs]))
    empty = Tally.empty(lambdas)
    kept = jnp.zeros(shape, lambdas.dtype) if plan.keep else None
    status = jnp.zeros_like(lambdas, jnp.int32)
    return _Scores(empty.as_one_term(status == 0), empty, status, kept)


def _n_abreast(request: Request, splits: Splits) -> int:
    """Splits that advance together share each pass over X, or fill an accelerator."""
    if strategy.is_wide(request) or (control.on_cpu() and is_least_squares(request.family)):
        return 1
    if strategy.method(request) is proximal_gradient and not is_least_squares(request.family):
        return 1  # it has a batch of its own, of all lambdas
    count = len(splits.test) + 1
    return -(-count // -(-count // _MOST_ABREAST))


def _by_refitting(request: Request, data: Data, plan: Plan, splits: Splits) -> _Outcome:
    trainer, abreast = make_trainer(request, data, splits), _n_abreast(request, splits)
    whole = trainer(splits.count).objective
    grid = driver.make_grid(request, whole)

    def train(split: Array) -> tuple[driver.Fit, Trained, Array]:
        objective, weight, moments, test_moments = trainer(split)
        if abreast > 1:
            objective = objective._replace(problem=side_by_side(objective.problem, _AXIS))
        fit = driver.solve(request, objective, grid.lambdas)._replace(spectrum=None)
        status = jnp.where(weight > 0, solver_status(request, fit.solution), Status.BAD_FOLDS)
        return fit, Trained(fit.solution.coef, objective.scaling, moments, test_moments), status

    def add(total: _Scores, member: tuple[Array, Trained, Array]) -> tuple[_Scores, None]:
        split, trained, status = member
        tally, kept = score_split(request, data, plan, trained, split, total.kept)
        # A split with one class has no AUC. It is left out, and the status says so.
        defined = ~jnp.isnan(tally.mean) | is_by_row(plan.measure, request.family)
        status = jnp.where((status == Status.OK) & ~defined, Status.UNDEFINED_SCORE, status)
        status = jnp.maximum(total.status, jnp.where(tally.weight == 0, Status.OK, status))
        by_split = total.by_split.merge(tally.as_one_term(defined))
        return _Scores(by_split, total.by_row.merge(tally), status, kept), None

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
        fit = driver.Fit(Solution.empty(lambdas, len(whole.penalty.l1)), effective_df)
        return lax.fori_loop(jnp.int32(0), splits.count // abreast + 1, turn, (fit, start))

    lambdas = grid.lambdas
    scores = _no_scores(request, plan, lambdas, len(splits.order))
    if not control.differentiating():
        return _Outcome(whole, grid, *in_turns(add, scores))

    # All splits are solved first. Each is then set up again, with derivatives, and scored.
    def collect(stacks: Any, member: tuple[Array, Trained, Array]) -> tuple[Any, None]:
        split, trained, status = member
        pairs = zip(stacks, (trained.coef, status), strict=True)
        return tuple(stack.at[split].set(new, mode="drop") for stack, new in pairs), None

    def rescore(total: _Scores, member: tuple[Array, Array, Array]) -> tuple[_Scores, None]:
        split, coef, status = member
        objective, _, moments, test_moments = trainer(split)
        coef = driver.differentiable(request, objective, lambdas, coef)
        return add(total, (split, Trained(coef, objective.scaling, moments, test_moments), status))

    shape = (len(splits.test), len(lambdas))
    empty = jnp.zeros((*shape, len(whole.penalty.l1)), lambdas.dtype), jnp.zeros(shape, jnp.int32)
    fit, solved = control.constant(lambda: in_turns(collect, empty))
    numbers = jnp.arange(len(splits.test), dtype=jnp.int32)
    scores, _ = lax.scan(control.recomputed(rescore), scores, (numbers, *solved))
    return _Outcome(whole, grid, driver.with_derivatives(request, whole, lambdas, fit), scores)


def _by_leverage(request: Request, data: Data, plan: Plan) -> _Outcome:
    """Ridge's leave-one-out: each residual over one less its row's leverage."""
    whole = driver.full_objective(request, data)
    grid = driver.make_grid(request, whole)
    solution, _, spectrum = fit = driver.fit(request, whole, grid.lambdas)
    assert spectrum is not None

    def predict(chunk: Chunk) -> Array:
        rows, y = whole.scaling.standardised(chunk.X), request.y[chunk.index]
        leverage = control.constant(lambda: chunk.weights * spectrum.leverage(rows))
        if control.differentiating():
            diagonal = functools.partial(hat_matrix.diagonal, strategy.kept_from_kernel(request))
            given = whole.problem, whole.penalty, grid.lambdas, rows, chunk.weights
            leverage = implicit.moving_as(diagonal, leverage, *given)
        left = 1 - leverage - chunk.weights * request.intercept
        left = jnp.where(left > 1e3 * eps(left), left, jnp.nan)
        return y - (y - predictor(request, whole.scaling, solution.coef, chunk)) / left

    scores = _no_scores(request, plan, grid.lambdas, len(data.y))
    everyone = Rows.all(data)
    if request.sparse:  # each chunk is made dense
        everyone = dataclasses.replace(everyone, typical=min(-(-(2**21) // data.X.width), 1024))
    tally, kept = score_rows(request, data, plan, everyone, predict, scores.by_row, scores.kept)
    return _Outcome(whole, grid, fit, scores._replace(by_row=tally, kept=kept))


def _held_out(splits: Splits | None, kept: Array) -> tuple[Array, Array]:
    """The held-out predictions and their rows, sorted by row."""
    if splits is None:
        return kept, jnp.arange(len(kept), dtype=jnp.int32)
    start, stop = splits.held_out
    position = start + jnp.argsort(splits.order[start:stop])
    return kept[position], splits.order[position]


def cross_validate(request: Request, plan: Plan) -> CrossValidation:
    (data, input_status), splits = driver.load(request), plan.splits
    if splits is None:
        whole, grid, fit, scores = _by_leverage(request, data, plan)
    else:
        whole, grid, fit, scores = _by_refitting(request, data, plan, splits)

    sound = (scores.status != Status.BAD_FOLDS).all() & (scores.by_row.weight > 0)
    sound &= True if splits is None else splits.valid
    input_status = jnp.where((input_status == Status.OK) & ~sound, Status.BAD_FOLDS, input_status)
    path = make_path(request, data, whole, grid, fit, input_status)

    def shown(values: Array, axis: int = 0) -> Array:
        return blank_if(input_status != Status.OK, grid.as_given(values, axis))

    tally = select(scores_each_row(request, data, plan), scores.by_row, scores.by_split)
    mean, se = (
        shown(jnp.where(tally.weight > 0, tally.mean, jnp.nan)),
        shown(tally.standard_error()),
    )
    status = jnp.where(path.status == Status.OK, grid.as_given(scores.status), path.status)
    status = jnp.where((status == Status.OK) & ~jnp.isfinite(mean), Status.UNDEFINED_SCORE, status)
    best, simplest = choose(path.lambdas, -mean if higher_is_better(plan.measure) else mean, se)
    lambda_min, lambda_1se = path.lambdas.at[jnp.stack([best, simplest])].get(mode="fill")
    held_out = rows = None
    if scores.kept is not None:
        held_out, rows = _held_out(splits, shown(scores.kept, axis=1))
    if request.single_lambda:
        path, mean, se, status = path.at(0), mean[0], se[0], status[0]
        held_out = None if held_out is None else held_out[:, 0]
    return CrossValidation(
        path=path,
        mean=mean,
        se=se,
        status=status,
        index_min=best,
        index_1se=simplest,
        lambda_min=lambda_min,
        lambda_1se=lambda_1se,
        l1_ratio=jnp.where(input_status == Status.OK, request.l1_ratio, jnp.nan),
        held_out=held_out,
        held_out_rows=rows,
        candidates=None,
        measure=plan.measure,
    )
