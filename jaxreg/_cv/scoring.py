"""Score one split's fits on its held-out rows."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._base import control
from jaxreg._base.numeric import diagonal, eps, matmul, ratio
from jaxreg._base.pytree import pytree, select, static
from jaxreg._base.reductions import total
from jaxreg._cv.measures import Measure, is_by_row, row_losses, split_score
from jaxreg._cv.splits import Splits
from jaxreg._cv.tally import Tally
from jaxreg._model.data import Chunk, Data, Rows
from jaxreg._model.gram import joint_factors
from jaxreg._model.moments import Moments
from jaxreg._model.problems import is_least_squares
from jaxreg._model.scaling import Scaling
from jaxreg._path.request import Request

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
    moments: Moments | None  # of the training rows
    test_moments: Moments | None  # of the held-out rows; weight 0 if they are not at hand


def scores_each_row(request: Request, data: Data, plan: Plan) -> Array:
    """Whether the standard error comes from single rows."""
    splits = plan.splits
    if splits is None or not is_by_row(plan.measure, request.family):
        return jnp.bool_(splits is None)
    return splits.are_too_small((data.weights > 0).mean())


def predictor(request: Request, scaling: Scaling, coef: Array, chunk: Chunk) -> Array:
    """(..., [outputs,] rows) with the offset."""
    eta = scaling.predictor(coef, chunk.X)
    if request.offset is None:
        return eta
    return eta + (request.offset[chunk.index].T if request.offset.ndim else request.offset)


def score_rows(
    request: Request,
    data: Data,
    plan: Plan,
    rows: Rows,
    predict: Callable[[Chunk], Array],
    tally: Tally,
    kept: Array | None,
    seldom: bool = False,
) -> tuple[Tally, Array | None]:
    """Add the rows' losses to `tally`, and write their predictions to their positions in `kept`.

    `seldom` says that there are usually no rows.
    """

    def add(carry: tuple[Tally, Array | None], chunk: Chunk) -> tuple[Tally, Array | None]:
        tally, kept = carry
        eta, y = predict(chunk), request.y[chunk.index]
        if kept is not None:
            position = jnp.where(chunk.position < rows.stop, chunk.position, len(kept))
            kept = kept.at[position].set(jnp.moveaxis(eta, -1, 0), mode="drop")
        if is_by_row(plan.measure, request.family):
            losses = jax.vmap(lambda eta: row_losses(plan.measure, request.family, eta, y))(eta)
            tally = tally.merge(Tally.of(losses, chunk.weights))
        return tally, kept

    def visit(carry: tuple[Tally, Array | None], first: Array) -> tuple[Tally, Array | None]:
        chunk = rows.chunk(data, first)
        if seldom and control.differentiating():  # which visits a chunk even if it is empty
            return control.once_if(first < rows.stop, lambda carry: add(carry, chunk), carry)
        return add(carry, chunk)

    tally, kept = rows.reduce(data, visit, (tally, kept))
    if is_least_squares(request.family) and plan.measure in _SQUARED:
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
    request: Request, data: Data, plan: Plan, trained: Trained, split: Array, rows: Rows
) -> Tally:
    """For the measures that are no mean over rows."""
    family, splits = request.family, plan.splits
    assert splits is not None
    test = rows.chunk(data, jnp.asarray(rows.start), splits.largest)
    weight = test.weights.sum()
    if plan.measure == "deviance":
        # A few held-out rows have too few risk sets of their own. Count what they add to the
        # deviance of the training rows instead.
        training = splits.training_weights(split, data.weights)
        both = jnp.stack([training, training.at[test.index].add(test.weights)])
        everyone = Rows.all(data).chunk(data, jnp.int32(0), len(training))
        response = family.response(request.y)

        def score(eta: Array) -> Array:
            deviances = jax.vmap(lambda weights: family.deviance(eta, response, weights))(both)
            return ratio(deviances[1] - deviances[0], weight)

        etas = predictor(request, trained.scaling, trained.coef, everyone)
    else:

        def score(eta: Array) -> Array:
            y = request.y[test.index]
            return split_score(plan.measure, family, eta, y, test.weights, test.index)

        etas = predictor(request, trained.scaling, trained.coef, test)
    mean = jnp.where(weight > 0, control.each(score, etas, entries=8 * etas[0].size), 0)
    return Tally.empty(mean)._replace(weight=weight, mean=mean)


def score_split(
    request: Request, data: Data, plan: Plan, trained: Trained, split: Array, kept: Array | None
) -> tuple[Tally, Array | None]:
    """A split from `Splits.count` on holds nothing out, and gets a tally of weight 0."""
    splits, coef, test = plan.splits, trained.coef, trained.test_moments
    assert splits is not None
    rows, tally = splits.test_rows(split), Tally.empty(coef[:, 0])
    rows = dataclasses.replace(rows, stop=jnp.where(split < splits.count, rows.stop, rows.start))
    if not is_by_row(plan.measure, request.family):
        tally = _as_a_whole(request, data, plan, trained, split, rows)
        if not plan.keep:
            return tally, kept

    def predict(chunk: Chunk) -> Array:
        return predictor(request, trained.scaling, coef, chunk)

    squared = plan.measure in _SQUARED
    if test is None or not squared or plan.keep or splits.typical <= coef.shape[1]:
        return score_rows(request, data, plan, rows, predict, tally, kept)
    mse, trusted = _mse_from_moments(trained, data.size, request.intercept)
    trusted &= ~scores_each_row(request, data, plan) & (rows.stop > rows.start)
    tally = select(trusted, tally._replace(weight=test.weight, mean=mse), tally)
    rows = dataclasses.replace(rows, stop=jnp.where(trusted, rows.start, rows.stop))
    return score_rows(request, data, plan, rows, predict, tally, kept, seldom=True)
