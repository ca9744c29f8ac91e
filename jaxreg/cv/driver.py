"""From a spec to a `CrossValidation`: by refitting, or for ridge's leave-one-out in closed form."""

import dataclasses
import functools

import jax.numpy as jnp
from jax import Array

from jaxreg._core import control, implicit
from jaxreg._core.numeric import eps, matmul, nan_if
from jaxreg._core.status import Status
from jaxreg.cv.refitting import by_refitting
from jaxreg.cv.result import CrossValidation
from jaxreg.cv.scoring import (
    FoldScores,
    FoldSummary,
    Plan,
    no_scores,
    predictor,
    score_rows,
    summarise,
)
from jaxreg.cv.splits import Splits
from jaxreg.paths import driver
from jaxreg.paths.driver import make_path
from jaxreg.paths.interpolation import Interpolation
from jaxreg.paths.objective import Grid, Objective
from jaxreg.paths.result import Path
from jaxreg.paths.run import still_improving
from jaxreg.paths.spec import PathSpec
from jaxreg.problems.data import Chunk, Data, Rows
from jaxreg.solvers import hat_matrix


def _by_leverage(
    spec: PathSpec, data: Data, plan: Plan
) -> tuple[Objective, Grid, driver.PathFit, FoldScores]:
    """Ridge's held-out residual is the ordinary one over one less the leverage (Allen, 1974)."""
    whole = driver.full_objective(spec, data)
    grid = driver.make_grid(spec, whole)
    fit, scaling = driver.fit(spec, whole, grid.lambdas), whole.scaling
    spectrum = fit.spectrum
    assert spectrum is not None

    def predict(chunk: Chunk) -> Array:
        rows, y = scaling.standardised(chunk.X), spec.y[chunk.index]
        rotated = control.constant(lambda: spectrum.rotated_rows(rows, chunk.index, chunk.weights))
        leverage = control.constant(lambda: matmul(spectrum.gain, (rotated**2).T))
        if control.differentiating():
            diagonal = functools.partial(hat_matrix.diagonal, spec.traits.n_kept)
            given = whole.problem, whole.penalty, grid.lambdas, rows, chunk.weights
            leverage = implicit.moving_as(diagonal, leverage, *given)
        room = 1 - chunk.weights * spec.intercept
        left = room - leverage
        residual = y - predictor(spec, scaling, fit.solution.coef, chunk)
        residual /= jnp.where(left > 1e3 * eps(left), left, jnp.nan)

        def without_cancelling(doubtful: Array) -> Array:
            """Replace the NaNs. Using them first keeps XLA from hoisting this out of its loop."""
            wanted, per_unit = jnp.isnan(doubtful), jnp.sqrt(chunk.weights) / scaling.unit
            own = Interpolation.of(spectrum, whole, grid.lambdas)
            exact = own.held_out(
                rotated * wanted.any(0)[:, None],
                (chunk.y - scaling.base) * per_unit,
                room,
                own.fits_every_row(spec.rows.present - spec.intercept),
            )
            return jnp.where(wanted & jnp.isfinite(exact), exact / per_unit, residual)

        def accurate() -> Array:
            cancels = left < eps(left) ** 0.25
            doubtful = jnp.where(cancels, jnp.nan, residual)
            return control.once_if(cancels.any(), without_cancelling, doubtful)

        return y - implicit.moving_as(jnp.asarray, control.constant(accurate), residual)

    scores = no_scores(spec, plan, grid.lambdas)
    everyone = Rows.all(data)
    if spec.sparse:  # each chunk is made dense
        everyone = dataclasses.replace(everyone, typical=min(-(-(2**21) // data.X.width), 1024))
    losses, kept = score_rows(spec, data, plan, everyone, predict, scores.by_row, scores.kept)
    return whole, grid, fit, scores._replace(by_row=losses, kept=kept)


def _held_out(splits: Splits | None, kept: Array) -> tuple[Array, Array]:
    """The held-out predictions and their rows, sorted by row."""
    if splits is None:
        return kept, jnp.arange(len(kept), dtype=jnp.int32)
    start, stop = splits.held_out
    position = start + jnp.argsort(splits.order[start:stop])
    return kept[position], splits.order[position]


def make_result(
    spec: PathSpec,
    plan: Plan,
    grid: Grid,
    path: Path,
    scores: FoldSummary,
    kept: Array | None = None,
) -> CrossValidation:
    """`scores` and `kept` go by falling lambda, and `path` is in the user's order."""
    shown, bad = scores.as_given(grid), scores.input_status != Status.OK
    mean, se, status = shown.mean, shown.se, shown.status(path.status)
    best, simplest = shown.choose(path.lambdas)
    lambda_min, lambda_1se = path.lambdas.at[jnp.stack([best, simplest])].get(mode="fill")
    held_out = rows = None
    if kept is not None:
        held_out, rows = _held_out(plan.splits, nan_if(bad, grid.as_given(kept, axis=1)))
    if spec.single_lambda:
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
        l1_ratio=jnp.where(bad, jnp.nan, spec.l1_ratio).astype(mean.dtype),
        held_out=held_out,
        held_out_rows=rows,
        candidates=None,
        measure=plan.measure,
        still_improving=still_improving(grid.lambdas, scores.loss),
    )


def cross_validate(spec: PathSpec, plan: Plan) -> CrossValidation:
    data, status = driver.load(spec)
    if plan.splits is None:
        whole, grid, fit, scores = _by_leverage(spec, data, plan)
    else:
        whole, grid, fit, scores = by_refitting(spec, data, plan, plan.splits)
    summary = summarise(spec, data, plan, scores, status)
    path = make_path(spec, data, whole, grid, fit, summary.input_status)
    return make_result(spec, plan, grid, path, summary, scores.kept)
