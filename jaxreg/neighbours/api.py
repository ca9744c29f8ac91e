"""`knn` and `knn_cv`: nearest-neighbour regression, as in Stone (1977)."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core import inputs
from jaxreg._core.docstrings import with_args_of
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.program import Program
from jaxreg._core.pytree import pytree, static
from jaxreg._core.status import Status, check_status, first_broken
from jaxreg.cv.api import fit_path_cv
from jaxreg.cv.refitting import fold_loop
from jaxreg.cv.result import CrossValidation, RuleName, wants_minimum
from jaxreg.cv.schemes import Scheme, as_scheme
from jaxreg.cv.scoring import FoldScores, RunningMoments, summarise_folds
from jaxreg.cv.splits import Splits
from jaxreg.inference.arguments import LEAST_SQUARES_RULES, Argument, per_fit
from jaxreg.neighbours.search import Candidates, block_size, candidates, neighbour_means
from jaxreg.problems.data import Data


@pytree
class Neighbours:
    """The rows of a nearest-neighbour regression."""

    X: Array  # (n, p)
    y: Array  # (n,)
    k: Array  # ()
    status: Array  # () a `Status` code
    most: int = static()  # the neighbours searched for, at least k
    standardize: bool = static()

    per_response = ()

    def predict(self, X: ArrayLike) -> Array:
        """(m,) the mean y of the k nearest rows to each row of X; NaN where that is not finite.

        Args:
            X: (m, p) new rows.
        """
        rows = inputs.new_rows(X, self.X.shape[-1])
        return per_fit(_predict, self, Argument("X", inputs.as_dtype(rows, self.X.dtype), 2))


def _predict(fit: Neighbours, queries: Array) -> Array:
    (m, p), n = queries.shape, len(fit.y)
    rows = candidates(fit.X, fit.y, jnp.ones(n, bool), fit.standardize, fit.most)
    size = block_size(n, max(m, 1))

    def for_block(block: Array) -> Array:
        return neighbour_means(block, rows, n, fit.most)[:, fit.k - 1]

    blocks = jnp.pad(queries, [(0, -m % size), (0, 0)]).reshape(-1, size, p)
    usable = (fit.status < Status.BAD_X) & (fit.k > 0)
    return jnp.where(usable, lax.map(for_block, blocks).ravel()[:m], jnp.nan)


def _checked_rows(X: ArrayLike, y: ArrayLike) -> tuple[Any, Any]:
    design = inputs.matrix("X", X)
    response = inputs.vector("y", y, len(design), "row")
    dtype = inputs.float_dtype(design, response)
    return inputs.as_dtype(design, dtype), inputs.as_dtype(response, dtype)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _neighbours_of(X: Array, y: Array, k: int, standardize: bool) -> Neighbours:
    status = first_broken(LEAST_SQUARES_RULES, {"X": X, "y": y})
    return Neighbours(X, y, jnp.int32(k), status, k, standardize)


def knn(X: ArrayLike, y: ArrayLike, k: int = 5, *, standardize: bool = True) -> Neighbours:
    """Predict y by its mean over the k rows of X that are nearest in Euclidean distance.

    Args:
        X: (n, p) predictors.
        y: (n,) response.
        k: The number of neighbours. Rows tied for the last places share them equally.
        standardize: Whether to measure each column in its standard deviations.

    Returns:
        `Neighbours`. A bad value sets `status` and makes predictions NaN; a plain call raises.
    """
    design, response = _checked_rows(X, y)
    if (k := inputs.count("k", k)) > len(design):
        raise ValueError(f"k must be at most the {len(design)} rows of X, not {k}.")
    fit = _neighbours_of(design, response, k, inputs.flag("standardize", standardize))
    check_status(fit.status, LEAST_SQUARES_RULES, {"X": design, "y": response})
    return fit


_MEASURES = {"mse": jnp.square, "mae": jnp.abs}
_USUAL_MOST = 50


@pytree
class NeighboursCV:
    """Held-out scores for each number of neighbours."""

    ks: Array  # (k,)
    mean: Array  # (k,) mean held-out loss
    se: Array  # (k,) its standard error
    status: Array  # (k,) `Status` codes
    k_min: Array  # () the largest k with the least mean; 0 if none has a score
    k_1se: Array  # () the largest k within one standard error of that
    neighbours: Neighbours
    measure: str = static()

    @with_args_of(CrossValidation.best)
    def best(self, rule: RuleName = "min") -> Neighbours:
        """The regression on all rows at `k_min` or `k_1se`."""
        k = self.k_min if wants_minimum(rule) else self.k_1se
        return dataclasses.replace(self.neighbours, k=k)

    @with_args_of(best, Neighbours.predict)
    def predict(self, X: ArrayLike, *, rule: RuleName = "min") -> Array:
        """`Neighbours.predict` at `k_min` or `k_1se`."""
        return self.best(rule).predict(X)


@pytree
class _Plan:
    splits: Splits
    ks: Array
    most: int = static()
    measure: str = static()
    standardize: bool = static()


def _cross_validate(X: Array, y: Array, plan: _Plan) -> NeighboursCV:
    splits, neighbours = plan.splits, _neighbours_of(X, y, plan.most, plan.standardize)
    data = Data.of(X, y - y[0], None)  # sums of a y near 0 keep more digits
    like, size = plan.ks.astype(y.dtype), block_size(len(y), splits.typical)

    def fit(split: Array) -> tuple[None, tuple[Candidates, Array]]:
        trains = splits.training_weights(split, data.weights) > 0
        status = jnp.where(trains.any(), Status.OK, jnp.int32(Status.BAD_FOLDS))
        return None, (candidates(data.X, data.y, trains, plan.standardize, plan.most), status)

    def score(scores: FoldScores, split: Array, member: tuple[Candidates, Array]) -> FoldScores:
        (rows, status), test = member, splits.test_rows(split)

        def add(block: Array, losses: RunningMoments) -> RunningMoments:
            chunk = test.chunk(data, test.start + block * size, size)
            errors = neighbour_means(chunk.X, rows, len(y), plan.most).T[plan.ks - 1] - chunk.y
            return losses.merge(RunningMoments.of(_MEASURES[plan.measure](errors), chunk.weights))

        blocks = -((test.start - test.stop) // size)
        losses = lax.fori_loop(jnp.int32(0), blocks, add, RunningMoments.empty(like))
        return scores.add(losses, status, jnp.ones(len(like), bool))

    _, scores = fold_loop(splits, fit, score, (None, FoldScores.empty(like)))
    found = summarise_folds(scores, splits, splits.are_too_small(), plan.measure, neighbours.status)
    k_min, k_1se = jnp.append(plan.ks, 0)[jnp.stack(found.choose(plan.ks))]
    numbers = found.mean, found.se, found.status(found.input_status), k_min, k_1se
    return NeighboursCV(plan.ks, *numbers, neighbours, plan.measure)


_PROGRAM = Program(_cross_validate)


def _fewest_training_rows(splits: Splits, n: int) -> int:
    """Traced labels are taken to leave at least half of the rows."""
    if splits.train is not None:
        return int(np.diff(splits.train).min())
    return max(n // 2, 1) if inputs.is_traced(splits.test) else n - int(np.diff(splits.test).max())


def _neighbour_counts(ks: ArrayLike | None, splits: Splits, n: int) -> np.ndarray:
    fewest = _fewest_training_rows(splits, n)
    if ks is None:
        return np.arange(1, min(fewest, _USUAL_MOST) + 1, dtype=np.int32)
    values = inputs.numbers("ks", ks)
    if inputs.is_traced(values):
        raise TypeError("ks sets a shape, so it must be static under jit and vmap.")
    if values.ndim != 1 or not values.size:
        raise ValueError(f"ks must be a vector such as range(1, 31), not of shape {values.shape}.")
    counts = np.array([inputs.count("Each of ks", k) for k in np.asarray(values).tolist()])
    if counts.max() > (limit := n if inputs.is_traced(splits.test) else fewest):
        raise ValueError(f"ks goes up to {counts.max()}, but a split trains on only {limit} rows.")
    return counts.astype(np.int32)


@with_args_of(knn, fit_path_cv)
def knn_cv(
    X: ArrayLike,
    y: ArrayLike,
    ks: ArrayLike | None = None,
    *,
    folds: int | ArrayLike | Scheme = 10,
    key: Array | None = None,
    measure: str = "mse",
    standardize: bool = True,
) -> NeighboursCV:
    """Cross-validate `knn`. One search for each held-out row serves every k.

    The splits are those of `fit_path_cv`, and each is standardised afresh.

    Args:
        ks: The numbers of neighbours; by default 1 to 50, or as many as every split trains on.
        measure: "mse" or "mae".

    Returns:
        A `NeighboursCV`. A bad value sets `status`, and in a plain call raises.
    """
    design, response = _checked_rows(X, y)
    splits = as_scheme(folds).layout(len(design), key)
    counts = _neighbour_counts(ks, splits, len(design))
    plan = _Plan(
        splits,
        jnp.asarray(counts),
        most=int(counts.max()),
        measure=inputs.choice("measure", measure, _MEASURES),
        standardize=inputs.flag("standardize", standardize),
    )
    result = _PROGRAM(design, response, plan)
    advice = {Status.UNDEFINED_SCORE: "It overflows for some k. Rescale y, or use float64."}
    check_status(result.status, LEAST_SQUARES_RULES, {"X": design, "y": response}, advice=advice)
    return result
