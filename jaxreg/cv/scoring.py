"""Score one split's fits on its held-out rows."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._core import control
from jaxreg._core.numeric import diagonal, eps, matmul, ratio
from jaxreg._core.pytree import pytree, select, static
from jaxreg._core.reductions import total
from jaxreg.cv.measures import Measure, is_by_row, row_losses, split_score
from jaxreg.cv.scores import RunningMoments
from jaxreg.cv.splits import Splits
from jaxreg.paths import driver
from jaxreg.paths.objective import Grid, Objective
from jaxreg.paths.spec import PathSpec
from jaxreg.problems.data import Chunk, Data, Rows
from jaxreg.problems.least_squares import joint_factors
from jaxreg.problems.moments import CentredMoments
from jaxreg.problems.scaling import Scaling

_SQUARED = ("deviance", "mse")  # in least squares


@pytree
class Plan:
    splits: Splits | None  # None is ridge's leave-one-out in closed form
    measure: Measure = static()
    keep: bool = static()


class Trained(NamedTuple):
    """What scoring needs of a split's fits."""

    coef: Array  # (k, coordinates)
    scaling: Scaling
    moments: CentredMoments | None  # of the training rows
    test_moments: CentredMoments | None  # of the held-out rows; weight 0 if they are not at hand


def scores_each_row(spec: PathSpec, data: Data, plan: Plan) -> Array:
    """Whether the standard error comes from single rows."""
    splits = plan.splits
    if splits is None or not is_by_row(plan.measure, spec.family):
        return jnp.bool_(splits is None)
    return splits.are_too_small((data.weights > 0).mean())


def predictor(spec: PathSpec, scaling: Scaling, coef: Array, chunk: Chunk) -> Array:
    """(..., [outputs,] rows) with the offset."""
    eta = scaling.predictor(coef, chunk.X)
    if spec.offset is None:
        return eta
    return eta + (spec.offset[chunk.index].T if spec.offset.ndim else spec.offset)


def score_rows(
    spec: PathSpec,
    data: Data,
    plan: Plan,
    rows: Rows,
    predict: Callable[[Chunk], Array],
    tally: RunningMoments,
    kept: Array | None,
    seldom: bool = False,
) -> tuple[RunningMoments, Array | None]:
    """Add the rows' losses to `tally`, and write their predictions to their positions in `kept`.

    `seldom` says that there are usually no rows.
    """

    def add(
        carry: tuple[RunningMoments, Array | None], chunk: Chunk
    ) -> tuple[RunningMoments, Array | None]:
        tally, kept = carry
        eta, y = predict(chunk), spec.y[chunk.index]
        if kept is not None:
            position = jnp.where(chunk.position < rows.stop, chunk.position, len(kept))
            kept = kept.at[position].set(jnp.moveaxis(eta, -1, 0), mode="drop")
        if is_by_row(plan.measure, spec.family):
            losses = jax.vmap(lambda eta: row_losses(plan.measure, spec.family, eta, y))(eta)
            tally = tally.merge(RunningMoments.of(losses, chunk.weights))
        return tally, kept

    def visit(
        carry: tuple[RunningMoments, Array | None], first: Array
    ) -> tuple[RunningMoments, Array | None]:
        chunk = rows.chunk(data, first)
        if seldom and control.differentiating():  # which visits a chunk even if it is empty
            return control.once_if(first < rows.stop, lambda carry: add(carry, chunk), carry)
        return add(carry, chunk)

    tally, kept = rows.reduce(data, visit, (tally, kept))
    if spec.family.quadratic and plan.measure in _SQUARED:
        # Squares that underflow would all tie at 0. For a larger y, a 0 is an exact fit.
        least, size = 100 * jnp.finfo(tally.mean.dtype).tiny, data.size[-1]
        lost = (tally.mean < least) & (size > 0) & (size < least**0.5 / eps(size))
        tally = tally._replace(mean=jnp.where(lost & (tally.weight > 0), jnp.nan, tally.mean))
    return tally, kept


def _mse_from_moments(trained: Trained, size: Array, intercept: bool) -> tuple[Array, Array]:
    """The held-out mean squared error, and whether it can be trusted."""
    coef, scaling, train, test = trained
    assert train is not None and test is not None
    contrast = jnp.pad(coef, [(0, 0), (0, 1)], constant_values=-1) * joint_factors(scaling, size)
    bias = total(contrast * (test.mean_from(train) if intercept else test.anchor + test.shift))
    mse = ratio(total(matmul(contrast, test.scatter) * contrast), test.weight) + bias**2
    terms = total(contrast**2 * diagonal(test.scatter)) / test.weight
    # A close fit is a small difference of large terms, which only the rows give accurately.
    trusted = total(mse > eps(mse) ** 0.5 * terms) == len(mse)
    return mse * scaling.unit**2, trusted & (test.weight > 0)


def _as_a_whole(
    spec: PathSpec, data: Data, plan: Plan, trained: Trained, split: Array, rows: Rows
) -> RunningMoments:
    """For the measures that are no mean over rows."""
    family, splits = spec.family, plan.splits
    assert splits is not None
    test = rows.chunk(data, jnp.asarray(rows.start), splits.largest)
    weight = test.weights.sum()
    if plan.measure == "deviance":
        # A few held-out rows have too few risk sets of their own. Count what they add to the
        # deviance of the training rows instead.
        training = splits.training_weights(split, data.weights)
        both = jnp.stack([training, training.at[test.index].add(test.weights)])
        everyone = Rows.all(data).chunk(data, jnp.int32(0), len(training))
        response = family.response(spec.y)

        def score(eta: Array) -> Array:
            deviances = jax.vmap(lambda weights: family.deviance(eta, response, weights))(both)
            return ratio(deviances[1] - deviances[0], weight)

        etas = predictor(spec, trained.scaling, trained.coef, everyone)
    else:

        def score(eta: Array) -> Array:
            y = spec.y[test.index]
            return split_score(plan.measure, family, eta, y, test.weights, test.index)

        etas = predictor(spec, trained.scaling, trained.coef, test)
    mean = jnp.where(weight > 0, control.each(score, etas, entries=8 * etas[0].size), 0)
    return RunningMoments.empty(mean)._replace(weight=weight, mean=mean)


def score_split(
    spec: PathSpec, data: Data, plan: Plan, trained: Trained, split: Array, kept: Array | None
) -> tuple[RunningMoments, Array | None]:
    """A split from `Splits.count` on holds nothing out, and gets a tally of weight 0."""
    splits, coef, test = plan.splits, trained.coef, trained.test_moments
    assert splits is not None
    rows, tally = splits.test_rows(split), RunningMoments.empty(coef[:, 0])
    rows = dataclasses.replace(rows, stop=jnp.where(split < splits.count, rows.stop, rows.start))
    if not is_by_row(plan.measure, spec.family):
        tally = _as_a_whole(spec, data, plan, trained, split, rows)
        if not plan.keep:
            return tally, kept

    def predict(chunk: Chunk) -> Array:
        return predictor(spec, trained.scaling, coef, chunk)

    squared = plan.measure in _SQUARED
    if test is None or not squared or plan.keep or splits.typical <= coef.shape[1]:
        return score_rows(spec, data, plan, rows, predict, tally, kept)
    mse, trusted = _mse_from_moments(trained, data.size, spec.intercept)
    trusted &= ~scores_each_row(spec, data, plan) & (rows.stop > rows.start)
    tally = select(trusted, tally._replace(weight=test.weight, mean=mse), tally)
    rows = dataclasses.replace(rows, stop=jnp.where(trusted, rows.start, rows.stop))
    return score_rows(spec, data, plan, rows, predict, tally, kept, seldom=True)


class Scores(NamedTuple):
    by_split: RunningMoments
    by_row: RunningMoments  # complete only where `scores_each_row` holds
    status: Array  # (k,) the worst over the splits
    kept: Array | None  # (positions, k[, outputs]) linear predictors


class Outcome(NamedTuple):
    whole: Objective
    grid: Grid
    fit: driver.PathFit
    scores: Scores


def no_scores(spec: PathSpec, plan: Plan, lambdas: Array, n_positions: int) -> Scores:
    outputs = spec.family.n_outputs(spec.y)
    shape = (n_positions, len(lambdas), *([] if outputs is None else [outputs]))
    empty = RunningMoments.empty(lambdas)
    kept = jnp.zeros(shape, lambdas.dtype) if plan.keep else None
    status = jnp.zeros_like(lambdas, jnp.int32)
    return Scores(empty.as_one_term(status == 0), empty, status, kept)
