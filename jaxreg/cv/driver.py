"""From held-out scores to a `CrossValidation`."""

import jax.numpy as jnp
from jax import Array

from jaxreg._core.numeric import nan_if
from jaxreg._core.pytree import select
from jaxreg._core.status import Status
from jaxreg.cv.leverage import by_leverage
from jaxreg.cv.measures import higher_is_better
from jaxreg.cv.refitting import by_refitting
from jaxreg.cv.result import CrossValidation, choose
from jaxreg.cv.scoring import Plan, scores_each_row
from jaxreg.cv.splits import Splits
from jaxreg.paths import driver
from jaxreg.paths.report import make_path
from jaxreg.paths.run import still_improving
from jaxreg.paths.spec import PathSpec


def _held_out(splits: Splits | None, kept: Array) -> tuple[Array, Array]:
    """The held-out predictions and their rows, sorted by row."""
    if splits is None:
        return kept, jnp.arange(len(kept), dtype=jnp.int32)
    start, stop = splits.held_out
    position = start + jnp.argsort(splits.order[start:stop])
    return kept[position], splits.order[position]


def cross_validate(spec: PathSpec, plan: Plan) -> CrossValidation:
    (data, input_status), splits = driver.load(spec), plan.splits
    if splits is None:
        whole, grid, fit, scores = by_leverage(spec, data, plan)
    else:
        whole, grid, fit, scores = by_refitting(spec, data, plan, splits)

    sound = (scores.status != Status.BAD_FOLDS).all() & (scores.by_row.weight > 0)
    sound &= True if splits is None else splits.valid
    input_status = jnp.where((input_status == Status.OK) & ~sound, Status.BAD_FOLDS, input_status)
    path = make_path(spec, data, whole, grid, fit, input_status)

    def shown(values: Array, axis: int = 0) -> Array:
        return nan_if(input_status != Status.OK, grid.as_given(values, axis))

    tally = select(scores_each_row(spec, data, plan), scores.by_row, scores.by_split)
    curve = jnp.where(tally.weight > 0, tally.mean, jnp.nan)
    mean, se = shown(curve), shown(tally.standard_error())
    status = jnp.where(path.status == Status.OK, grid.as_given(scores.status), path.status)
    status = jnp.where((status == Status.OK) & ~jnp.isfinite(mean), Status.UNDEFINED_SCORE, status)
    sign = -1 if higher_is_better(plan.measure) else 1
    best, simplest = choose(path.lambdas, sign * mean, se)
    lambda_min, lambda_1se = path.lambdas.at[jnp.stack([best, simplest])].get(mode="fill")
    held_out = rows = None
    if scores.kept is not None:
        held_out, rows = _held_out(splits, shown(scores.kept, axis=1))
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
        l1_ratio=jnp.where(input_status == Status.OK, spec.l1_ratio, jnp.nan).astype(mean.dtype),
        held_out=held_out,
        held_out_rows=rows,
        candidates=None,
        measure=plan.measure,
        still_improving=still_improving(grid.lambdas, sign * curve) & (input_status == Status.OK),
    )
