"""`knn_cv`."""

import dataclasses
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.program import Program
from jaxreg._core.pytree import pytree, select, static
from jaxreg._core.status import Status, raise_if_bad, warn
from jaxreg.cv.result import choose
from jaxreg.cv.schemes import Scheme, as_scheme
from jaxreg.cv.scores import RunningMoments
from jaxreg.cv.splits import Splits
from jaxreg.inference.arguments import LEAST_SQUARES_RULES
from jaxreg.neighbours.metric import candidates
from jaxreg.neighbours.regression import Neighbours, checked_rows, neighbours_of
from jaxreg.neighbours.search import block_size, neighbour_means
from jaxreg.problems.data import Data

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

    def best(self, rule: Literal["min", "1se"] = "min") -> Neighbours:
        """The regression on all rows at `k_min` or `k_1se`."""
        least = inputs.choice("rule", rule, ["min", "1se"]) == "min"
        return dataclasses.replace(self.neighbours, k=self.k_min if least else self.k_1se)

    def predict(self, X: ArrayLike, *, rule: Literal["min", "1se"] = "min") -> Array:
        return self.best(rule).predict(X)


@pytree
class _Plan:
    splits: Splits
    ks: Array
    most: int = static()
    measure: str = static()
    standardize: bool = static()


def _score_split(data: Data, plan: _Plan, split: Array) -> RunningMoments:
    n, test = len(data.y), plan.splits.test_rows(split)
    trains = plan.splits.training_weights(split, data.weights) > 0
    rows = candidates(data.X, data.y, trains, plan.standardize, plan.most)
    size = block_size(n, plan.splits.typical)

    def add(block: Array, tally: RunningMoments) -> RunningMoments:
        chunk = test.chunk(data, test.start + block * size, size)
        means = neighbour_means(chunk.X, rows, n, plan.most).T[plan.ks - 1]
        return tally.merge(
            RunningMoments.of(_MEASURES[plan.measure](means - chunk.y), chunk.weights)
        )

    empty = RunningMoments.empty(plan.ks.astype(data.y.dtype))
    return lax.fori_loop(jnp.int32(0), -((test.start - test.stop) // size), add, empty)


def _cross_validate(X: Array, y: Array, plan: _Plan) -> NeighboursCV:
    splits, neighbours = plan.splits, neighbours_of(X, y, plan.most, plan.standardize)
    data = Data.of(X, y - y[0], None)  # sums of a y near 0 keep more digits

    def add(
        split: Array, tallies: tuple[RunningMoments, RunningMoments]
    ) -> tuple[RunningMoments, RunningMoments]:
        tally = _score_split(data, plan, split)
        return tallies[0].merge(tally), tallies[1].merge(tally.as_one_term(jnp.bool_(True)))

    empty = RunningMoments.empty(plan.ks.astype(y.dtype))
    by_row, by_split = lax.fori_loop(jnp.int32(0), splits.count, add, (empty, empty))
    tally = select(splits.are_too_small(), by_row, by_split)

    sound = splits.valid & (splits.test[0, 1] - splits.test[0, 0] < len(y))
    bad = jnp.where((neighbours.status == Status.OK) & ~sound, Status.BAD_FOLDS, neighbours.status)
    mean, se = (jnp.where(bad > 0, jnp.nan, x) for x in (tally.mean, tally.standard_error()))
    status = jnp.where(jnp.isfinite(mean), Status.OK, Status.UNDEFINED_SCORE)
    status = jnp.where(bad > 0, bad, status).astype(jnp.int32)
    k_min, k_1se = jnp.append(plan.ks, 0)[jnp.stack(choose(plan.ks, mean, se))]
    return NeighboursCV(plan.ks, mean, se, status, k_min, k_1se, neighbours, plan.measure)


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

    Args:
        X, y, standardize: As in `knn`. Every split is standardised afresh.
        ks: The numbers of neighbours; by default 1 to 50, or as many as every split trains on.
        folds, key: As in `elastic_net_cv`, and giving the same splits.
        measure: "mse" or "mae".

    Returns:
        A `NeighboursCV`. A bad value sets `status`, and in a plain call raises.
    """
    design, response = checked_rows(X, y)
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
    raise_if_bad(result.status, LEAST_SQUARES_RULES, {"X": design, "y": response})
    if not inputs.is_traced(result.status) and np.asarray(result.status).any():
        warn("The held-out score overflows for some k; see .status. Rescale y, or use float64.")
    return result
