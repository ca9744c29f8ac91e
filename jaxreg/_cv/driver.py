"""Fit and score every split, then the whole data, in one loop."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._base import control
from jaxreg._base.numeric import eps, matmul, once, ratio
from jaxreg._base.pytree import pytree, select, static
from jaxreg._base.status import Status
from jaxreg._cv.result import CrossValidation, choose
from jaxreg._cv.scoring import MEASURES, Tally, mse_from_moments, score_rows
from jaxreg._cv.splits import Splits
from jaxreg._cv.training import Training, make_trainer
from jaxreg._model.data import Chunk, Data, Rows
from jaxreg._path import driver
from jaxreg._path.objective import Objective
from jaxreg._path.report import make_path
from jaxreg._path.request import Request
from jaxreg._solvers.solution import Solution

_MOST_ABREAST = 16  # splits solved together on an accelerator


@pytree
class Plan:
    splits: Splits | None  # None is ridge's leave-one-out in closed form
    measure: str = static()
    keep: bool = static()


class _Scores(NamedTuple):
    by_split: Tally
    by_row: Tally  # complete only where `_scores_each_row` holds
    converged: Array  # (k,)
    trainable: Array
    residuals: Array | None


def _scores_each_row(data: Data, splits: Splits) -> Array:
    """Whether the standard error comes from single rows: as in glmnet, when folds are tiny."""
    size = (splits.held_out[1] - splits.held_out[0]) / splits.count
    return (size * (data.weights > 0).mean() < 3) | (splits.count == 1)


def _residuals(request: Request, objective: Objective, standardised: Array, chunk: Chunk) -> Array:
    scaling = objective.scaling
    rows = (chunk.X - scaling.centre) * once(scaling.coef_unit)
    return (chunk.y - scaling.y_centre)[:, None] - matmul(rows, standardised.T)


def _score_split(
    request: Request,
    data: Data,
    plan: Plan,
    training: Training,
    coef: Array,
    rows: Rows,
    kept: Array | None,
) -> tuple[Tally, Array | None]:
    splits, tally = plan.splits, Tally.empty(coef[:, 0])
    assert splits is not None
    test = training.test_moments
    squared = MEASURES[plan.measure] is jnp.square
    if test is not None and squared and not plan.keep and splits.typical > coef.shape[1]:
        mse, trusted = mse_from_moments(training, data.size, coef, request.intercept)
        trusted &= ~_scores_each_row(data, splits) & (rows.stop > rows.start)
        tally = select(trusted, tally._replace(weight=test.weight, mean=mse), tally)
        rows = dataclasses.replace(rows, stop=jnp.where(trusted, rows.start, rows.stop))

    def residuals(chunk: Chunk) -> Array:
        return _residuals(request, training.objective, coef, chunk)

    return score_rows(data, rows, residuals, plan.measure, tally, kept)


def _by_refitting(
    request: Request, data: Data, plan: Plan
) -> tuple[Objective, driver.Grid, driver.Fit, _Scores]:
    splits = plan.splits
    assert splits is not None
    trainer = make_trainer(request, data, splits)
    whole = trainer(splits.count).objective
    grid = driver.make_grid(request, whole)

    def fit_and_score(split: Array, kept: Array | None) -> tuple[driver.Fit, _Scores]:
        training, is_split = trainer(split), split < splits.count
        fit = driver.solve(request, training.objective, grid.lambdas)
        rows = splits.test_rows(split)
        rows = dataclasses.replace(rows, stop=jnp.where(is_split, rows.stop, rows.start))
        tally, kept = _score_split(request, data, plan, training, fit.solution.coef, rows, kept)
        unused = tally.weight == 0
        converged, trainable = fit.solution.kkt <= request.tol, training.weight > 0
        scores = _Scores(tally.as_one_term(), tally, converged | unused, trainable | unused, kept)
        return fit._replace(spectrum=None), scores

    def merge(total: _Scores, part: _Scores) -> _Scores:
        return _Scores(
            total.by_split.merge(part.by_split),
            total.by_row.merge(part.by_row),
            total.converged & part.converged,
            total.trainable & part.trainable,
            part.residuals,
        )

    side_by_side = control.lockstep() and not plan.keep and not driver.is_wide(request)
    abreast = min(len(splits.test) + 1, _MOST_ABREAST) if side_by_side else 1

    def turn(index: Array, carry: tuple[driver.Fit, _Scores]) -> tuple[driver.Fit, _Scores]:
        # Numbers from `count` on stand for all rows, so the last fit of the last turn is the path.
        total = carry[1]
        if abreast == 1:
            fit, scores = fit_and_score(index, total.residuals)
            return fit, merge(total, scores)
        numbers = index * abreast + jnp.arange(abreast, dtype=jnp.int32)
        fits, parts = jax.vmap(fit_and_score, in_axes=(0, None))(numbers, None)
        total, _ = lax.scan(lambda total, part: (merge(total, part), None), total, parts)
        return jax.tree.map(lambda stack: stack[-1], fits), total

    lambdas = grid.lambdas
    effective_df = lambdas if request.closed_form else None
    fit = driver.Fit(Solution.empty(lambdas, request.X.shape[1]), effective_df)
    start = (fit, _no_scores(lambdas, len(splits.order) if plan.keep else None))
    fit, scores = lax.fori_loop(jnp.int32(0), splits.count // abreast + 1, turn, start)
    return whole, grid, fit, scores


def _no_scores(lambdas: Array, n_kept: int | None) -> _Scores:
    kept = None if n_kept is None else jnp.zeros((n_kept, len(lambdas)), lambdas.dtype)
    empty = Tally.empty(lambdas)
    return _Scores(empty, empty, jnp.ones_like(lambdas, bool), jnp.bool_(True), kept)


def _by_leverage(
    request: Request, data: Data, plan: Plan
) -> tuple[Objective, driver.Grid, driver.Fit, _Scores]:
    """Ridge's leave-one-out: each residual over one less its row's leverage."""
    whole = driver.full_objective(request, data)
    grid = driver.make_grid(request, whole)
    solution, _, spectrum = fit = driver.solve(request, whole, grid.lambdas)
    assert spectrum is not None

    def residuals(chunk: Chunk) -> Array:
        rows = (chunk.X - whole.scaling.centre) * ratio(1.0, whole.scaling.norm)
        leverage = chunk.weights[:, None] * (spectrum.leverage(rows) + request.intercept)
        left = jnp.where(1 - leverage > 1e3 * eps(leverage), 1 - leverage, jnp.nan)
        return _residuals(request, whole, solution.coef, chunk) / left

    scores = _no_scores(grid.lambdas, len(data.y) if plan.keep else None)
    tally, kept = score_rows(
        data, Rows.all(data), residuals, plan.measure, scores.by_row, scores.residuals
    )
    scores = scores._replace(by_split=tally, by_row=tally, residuals=kept)
    return whole, grid, fit, scores


def _held_out(request: Request, splits: Splits | None, residuals: Array) -> tuple[Array, Array]:
    """The held-out predictions and their rows, sorted by row."""
    rows = jnp.arange(len(residuals), dtype=jnp.int32)
    if splits is not None:
        start, stop = splits.held_out
        position = start + jnp.argsort(splits.order[start:stop])
        rows, residuals = splits.order[position], residuals[position]
    return request.y[rows, None] - residuals, rows


def cross_validate(request: Request, plan: Plan) -> CrossValidation:
    data, input_status = driver.load(request)
    splits = plan.splits
    whole, grid, fit, scores = (_by_leverage if splits is None else _by_refitting)(
        request, data, plan
    )

    tally = scores.by_split
    sound = scores.trainable & (tally.weight > 0)
    if splits is not None:
        tally = select(_scores_each_row(data, splits), scores.by_row, tally)
        sound &= splits.valid
    input_status = jnp.where((input_status == Status.OK) & ~sound, Status.BAD_FOLDS, input_status)
    path = make_path(request, data, whole, grid, fit, input_status)

    def shown(values: Array, axis: int = 0) -> Array:
        return jnp.where(input_status == Status.OK, grid.as_given(values, axis), jnp.nan)

    mean, se = shown(tally.mean), shown(tally.standard_error())
    status = jnp.where(jnp.isfinite(mean), Status.OK, Status.UNDEFINED_SCORE)
    status = jnp.where(grid.as_given(scores.converged), status, Status.NOT_CONVERGED)
    status = jnp.where(path.status == Status.OK, status, path.status)
    best, simplest = choose(path.lambdas, mean, se, jnp.isfinite(mean))
    lambda_min, lambda_1se = path.lambdas.at[jnp.stack([best, simplest])].get(mode="fill")
    held_out = rows = None
    if scores.residuals is not None:
        held_out, rows = _held_out(request, splits, shown(scores.residuals, axis=1))
    if request.single_lambda:
        path, mean, se, status = path.at(0), mean[0], se[0], status[0]
        held_out = None if held_out is None else held_out[:, 0]
    return CrossValidation(
        path, mean, se, status, best, simplest, lambda_min, lambda_1se, held_out, rows, plan.measure
    )
