"""Score each split's fits on its held-out rows, and sum the scores up over the splits.

The one-standard-error rule is that of Breiman, Friedman, Olshen and Stone (1984).
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._core import control, shards
from jaxreg._core.numeric import (
    diagonal,
    eps,
    matmul,
    nan_if,
    once,
    power_of_two,
    ratio,
    square_root,
)
from jaxreg._core.pytree import pytree, select, static
from jaxreg._core.reductions import total
from jaxreg._core.status import Status
from jaxreg.cv.measures import Measure, as_loss, is_by_row, row_losses, split_score
from jaxreg.cv.splits import Splits
from jaxreg.paths.objective import Grid
from jaxreg.paths.spec import PathSpec
from jaxreg.problems.data import Chunk, Data, Rows
from jaxreg.problems.least_squares import joint_factors
from jaxreg.problems.moments import CentredMoments
from jaxreg.problems.scaling import Scaling


def _unit(size: Array) -> Array:
    """Losses are squares already, and float32 may not hold their squares."""
    return jnp.where(size == 0, 1, power_of_two(size))


class RunningMoments(NamedTuple):
    """The weighted mean and spread of losses at each lambda."""

    terms: Array  # () or (k,) the number with a positive weight
    weight: Array  # () or (k,)
    mean: Array  # (k,)
    spread: Array  # (k,) the root of the sum of weight * (loss - mean)^2

    @staticmethod
    def of(losses: Array, weights: Array) -> "RunningMoments":
        """From (k, m) losses and (m,) weights."""
        weight, losses = total(weights), once(jnp.where(weights > 0, losses, 0))
        mean = once(ratio(total(losses * weights), weight))
        terms = total(weights > 0).astype(weight.dtype)
        unit = _unit(mean)
        squares = total(weights * ((losses - mean[:, None]) * once(1 / unit)[:, None]) ** 2)
        return RunningMoments(terms, weight, mean, square_root(squares) * unit)

    @staticmethod
    def empty(lambdas: Array) -> "RunningMoments":
        zeros = jnp.zeros_like(lambdas)
        return RunningMoments(zeros[0], zeros[0], zeros, zeros)

    def merge(self, other: "RunningMoments") -> "RunningMoments":
        weight = self.weight + other.weight
        share, gap = ratio(other.weight, weight), other.mean - self.mean
        unit = _unit(self.spread + other.spread + jnp.abs(gap))
        within = (self.spread / unit) ** 2 + (other.spread / unit) ** 2
        spread = square_root(within + self.weight * share * (gap / unit) ** 2) * unit
        return RunningMoments(self.terms + other.terms, weight, self.mean + share * gap, spread)

    def as_one_term(self, counted: Array) -> "RunningMoments":
        """This mean as a single term of another mean, where it is `counted`."""
        weight = jnp.where(counted, self.weight, 0)
        mean = jnp.where(counted, self.mean, 0)
        return RunningMoments((weight > 0).astype(mean.dtype), weight, mean, jnp.zeros_like(mean))

    def standard_error(self) -> Array:
        # Weights sum to 1 over the data, so a larger total means that rows were held out again.
        # Such repeats steady the mean, but they are no new evidence.
        independent = self.terms / jnp.maximum(self.weight, 1)
        return self.spread / jnp.sqrt(self.weight * (independent - 1))


class FoldScores(NamedTuple):
    """Of k fits, over the splits so far."""

    by_split: RunningMoments
    by_row: RunningMoments  # complete only where the standard error is to come from single rows
    status: Array  # (k,) the worst
    kept: Array | None  # (positions, k[, outputs]) linear predictors

    @staticmethod
    def empty(like: Array, kept: Array | None = None) -> "FoldScores":
        empty, status = RunningMoments.empty(like), jnp.zeros_like(like, jnp.int32)
        return FoldScores(empty.as_one_term(status == 0), empty, status, kept)

    def add(self, losses: RunningMoments, status: Array, counted: Array) -> "FoldScores":
        """With one more split. Where it is not `counted` it is left out, and the status says so."""
        status = jnp.where((status == Status.OK) & ~counted, Status.UNDEFINED_SCORE, status)
        status = jnp.maximum(self.status, jnp.where(losses.weight == 0, Status.OK, status))
        by_split = self.by_split.merge(losses.as_one_term(counted))
        return FoldScores(by_split, self.by_row.merge(losses), status, self.kept)


class FoldSummary(NamedTuple):
    mean: Array  # (k,)
    se: Array  # (k,)
    loss: Array  # (k,) the mean, turned so that less is better
    worst: Array  # (k,) the worst status over the splits
    input_status: Array  # () with bad folds counted in

    def as_given(self, grid: Grid) -> "FoldSummary":
        mean, se, loss, worst = map(grid.as_given, self[:4])
        return FoldSummary(mean, se, loss, worst, self.input_status)

    def status(self, own: Array) -> Array:
        """(k,) over the splits, and the fits to all rows, whose status is `own`."""
        status = jnp.where(own == Status.OK, self.worst, own)
        undefined = (status == Status.OK) & ~jnp.isfinite(self.loss)
        return jnp.where(undefined, Status.UNDEFINED_SCORE, status)

    def choose(self, simplicity: Array) -> tuple[Array, Array]:
        return choose(simplicity, self.loss, self.se)


def summarise_folds(
    scores: FoldScores, splits: Splits | None, by_row: Array, measure: Measure, status: Array
) -> FoldSummary:
    """`by_row` takes the standard error from single rows, and `status` is that of the input."""
    sound = (scores.status != Status.BAD_FOLDS).all() & (scores.by_row.weight > 0)
    sound &= True if splits is None else splits.valid
    status = jnp.where((status == Status.OK) & ~sound, Status.BAD_FOLDS, status)
    losses = select(by_row, scores.by_row, scores.by_split)
    mean = nan_if(status != Status.OK, jnp.where(losses.weight > 0, losses.mean, jnp.nan))
    se = nan_if(status != Status.OK, losses.standard_error())
    return FoldSummary(mean, se, as_loss(measure, mean), scores.status, status)


def choose(simplicity: Array, loss: Array, se: Array) -> tuple[Array, Array]:
    """The positions of the simplest fit with the least loss, and of the simplest within one
    standard error of that; k if no loss is finite.
    """
    usable = jnp.isfinite(loss)

    def largest(candidates: Array) -> Array:
        index = jnp.argmax(jnp.where(candidates, simplicity, -1)).astype(jnp.int32)
        return jnp.where(candidates.any(), index, len(simplicity))

    least = jnp.where(usable, loss, jnp.inf).min()
    best = largest(usable & (loss == least))
    margin = jnp.nan_to_num(se[best], nan=0.0)
    return best, largest(usable & (loss <= least + margin))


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


_Scored: TypeAlias = tuple[RunningMoments, Array | None]  # the losses, and any kept predictions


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
    running: RunningMoments,
    kept: Array | None,
    seldom: bool = False,
) -> _Scored:
    """Add the rows' losses to `running`, and write their predictions to their positions in `kept`.

    `seldom` says that there are usually no rows.
    """
    all_y = shards.whole(spec.y, data.X)  # or each chunk would exchange its own

    def add(carry: _Scored, first: Array) -> _Scored:
        (running, kept), chunk = carry, rows.chunk(data, first)
        eta, y = predict(chunk), all_y[chunk.index]
        if kept is not None:
            position = jnp.where(chunk.position < rows.stop, chunk.position, len(kept))
            kept = kept.at[position].set(jnp.moveaxis(eta, -1, 0), mode="drop")
        if is_by_row(plan.measure, spec.family):
            losses = jax.vmap(lambda eta: row_losses(plan.measure, spec.family, eta, y))(eta)
            running = running.merge(RunningMoments.of(losses, chunk.weights))
        return running, kept

    running, kept = rows.reduce(data, add, (running, kept), seldom)
    if spec.family.quadratic and plan.measure in _SQUARED:
        # Squares that underflow would all tie at 0. For a larger y, a 0 is an exact fit.
        least, size = 100 * jnp.finfo(running.mean.dtype).tiny, data.size[-1]
        lost = (running.mean < least) & (size > 0) & (size < least**0.5 / eps(size))
        running = running._replace(
            mean=jnp.where(lost & (running.weight > 0), jnp.nan, running.mean)
        )
    return running, kept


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


def _as_on_one_device(data: Data, chunk: Chunk, size: int, eta: Array) -> tuple[Array, ...]:
    """`eta`, weights and index in `size` rows. Several devices have each padded theirs to that."""
    columns = eta, chunk.weights, chunk.index
    if data.n_devices == 1:
        return columns
    columns, position = shards.whole((columns, chunk.position), data.X)
    first = jnp.argsort(position)[:size]
    return tuple(values[..., first] for values in columns)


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
            eta, weights, index = _as_on_one_device(data, test, splits.largest, eta)
            y = shards.whole(spec.y, data.X)[index]
            return split_score(plan.measure, family, eta, y, weights, index)

        etas = predictor(spec, trained.scaling, trained.coef, test)
    mean = jnp.where(weight > 0, control.each(score, etas, entries=8 * etas[0].size), 0)
    return RunningMoments.empty(mean)._replace(weight=weight, mean=mean)


def score_split(
    spec: PathSpec, data: Data, plan: Plan, trained: Trained, split: Array, kept: Array | None
) -> _Scored:
    """A split from `Splits.count` on holds nothing out, and its losses have weight 0."""
    splits, coef, test = plan.splits, trained.coef, trained.test_moments
    assert splits is not None
    rows, running = splits.test_rows(split), RunningMoments.empty(coef[:, 0])
    rows = dataclasses.replace(rows, stop=jnp.where(split < splits.count, rows.stop, rows.start))
    if not is_by_row(plan.measure, spec.family):
        running = _as_a_whole(spec, data, plan, trained, split, rows)
        if not plan.keep:
            return running, kept

    def predict(chunk: Chunk) -> Array:
        return predictor(spec, trained.scaling, coef, chunk)

    squared = plan.measure in _SQUARED
    if test is None or not squared or plan.keep or splits.typical <= coef.shape[1]:
        return score_rows(spec, data, plan, rows, predict, running, kept)
    mse, trusted = _mse_from_moments(trained, data.size, spec.intercept)
    trusted &= ~scores_each_row(spec, data, plan) & (rows.stop > rows.start)
    running = select(trusted, running._replace(weight=test.weight, mean=mse), running)
    rows = dataclasses.replace(rows, stop=jnp.where(trusted, rows.start, rows.stop))
    return score_rows(spec, data, plan, rows, predict, running, kept, seldom=True)


def no_scores(spec: PathSpec, plan: Plan, like: Array) -> FoldScores:
    """For as many fits as `like` has entries."""
    outputs = spec.family.n_outputs(spec.y)
    positions = len(spec.y if plan.splits is None else plan.splits.order)
    shape = (positions, len(like), *([] if outputs is None else [outputs]))
    return FoldScores.empty(like, jnp.zeros(shape, like.dtype) if plan.keep else None)


def summarise(
    spec: PathSpec, data: Data, plan: Plan, scores: FoldScores, status: Array
) -> FoldSummary:
    by_row = scores_each_row(spec, data, plan)
    return summarise_folds(scores, plan.splits, by_row, plan.measure, status)
