"""Resamples of rows or groups, and `bootstrap`.

A resample is a vector of weights: how many times each row is drawn. See Efron (1979), and for the
BCa limits Efron (1987).
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr, ndtri

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.numeric import power_of_two, ratio
from jaxreg._core.program import evictable, is_plain_call
from jaxreg._core.pytree import pytree, static
from jaxreg._core.reductions import total
from jaxreg._core.result import Result, Tables
from jaxreg._core.status import Status, check_status, checked, warn
from jaxreg.cv.schemes import random_key
from jaxreg.families import as_family
from jaxreg.inference.fit import LEVEL
from jaxreg.inference.glm import glm
from jaxreg.inference.ols import ols
from jaxreg.paths.result import Path
from jaxreg.selection.arguments import dense
from jaxreg.selection.criteria import leaves_enough_rows
from jaxreg.selection.path_criteria import elastic_net_ic, lasso_ic, ridge_ic
from jaxreg.selection.subsets.api import best_subsets, stepwise
from jaxreg.studies.api import map_batch
from jaxreg.studies.member import would_wrap


@pytree
class Population:
    """The m units that are drawn: rows, or groups of rows. Each draw stays within its stratum.

    Units without a row of positive weight form a last stratum, and so take no real unit's place.
    """

    unit_of_row: Array | None  # (n,) None if the units are the rows
    order: Array  # (m,) the units, by stratum
    start: Array  # (m,) for each position in `order`, where its stratum begins
    size: Array  # (m,) and how many units that has
    count: Array  # () the units that have weight

    def _by_row(self, counts: Array) -> Array:
        return counts if self.unit_of_row is None else counts[self.unit_of_row]

    def bootstrap(self, key: Array) -> Array:
        """(n,) counts, from as many draws with replacement as there are units."""
        # One 32-bit number per draw. Its remainder is uneven by under size / 2^32.
        draws = jax.random.bits(key, self.order.shape, jnp.uint32) % self.size.astype(jnp.uint32)
        drawn = self.order[self.start + draws.astype(jnp.int32)]
        return self._by_row(jnp.zeros_like(self.order).at[drawn].add(1))

    def half(self, key: Array, second: Array) -> Array:
        """(n,) 1 for one of two disjoint random halves, and 0 elsewhere."""
        shuffle = jax.random.bits(key, self.order.shape, jnp.uint32)
        shuffled = lax.sort((self.start, shuffle, self.order), num_keys=2)[2]
        position = jnp.arange(len(shuffled))
        taken = (position % 2 == second) & (position < self.count // 2 * 2)
        return self._by_row(jnp.zeros_like(self.order).at[shuffled].set(taken.astype(jnp.int32)))

    def without(self, block: Array, n_blocks: int) -> Array:
        """(n,) 0 for one of `n_blocks` even shares of the units, and 1 elsewhere."""
        position = jnp.arange(len(self.order))
        kept = (position % n_blocks != block).astype(jnp.int32)
        return self._by_row(jnp.zeros_like(self.order).at[self.order].set(kept))


@evictable
@jax.jit
def _arrange(unit_of_row: Any, strata: Array, weights: Any) -> Population:
    present = jnp.ones(len(strata), bool)
    if weights is not None:
        rows = jnp.arange(len(weights)) if unit_of_row is None else unit_of_row
        present = (~present).at[rows].max(weights > 0)
    keys = jnp.where(present, strata.astype(float), jnp.inf)
    order = jnp.argsort(keys).astype(jnp.int32)
    start, stop = (jnp.searchsorted(keys[order], keys[order], side=x) for x in ("left", "right"))
    return Population(unit_of_row, order, start, stop - start, present.sum(dtype=jnp.int32))


def population(n: int, weights: Any, groups: Any, strata: Any) -> Population:
    """`strata` may be traced, unless there are `groups`."""
    if strata is None:
        strata = np.zeros(n, np.int32)
    elif inputs.is_traced(strata) and groups is None:
        strata = inputs.vector("strata", strata, n, "row")
    else:
        strata = inputs.labels("strata", strata, n)[1].astype(np.int32)
    if groups is None:
        return _arrange(None, strata, weights)
    names, codes = inputs.labels("groups", groups, n)
    if len(names) < 2:
        raise ValueError("groups must hold at least two different labels.")
    of_group = np.zeros(len(names), np.int32)
    of_group[codes] = strata
    if (split := of_group[codes] != strata).any():
        raise ValueError(f"The group {names[codes[split.argmax()]]} lies in more than one stratum.")
    return _arrange(codes.astype(np.int32), of_group, weights)


def repeated(counts: Array, size: int) -> tuple[Array, Array]:
    """`size` row numbers and their weights, 1 or 0. If that is too few, counts stay as weights."""
    copies = jnp.where(counts.sum() <= size, counts, counts > 0)
    rows = jnp.repeat(jnp.arange(len(counts)), copies, total_repeat_length=size)
    return rows, jnp.where(jnp.arange(size) < copies.sum(), counts[rows] // copies[rows], 0)


def has_rows(family: Any) -> bool:
    """Whether it may hold something for each row, as Cox's strata are."""
    return any(np.ndim(leaf) for leaf in jax.tree.leaves(family))


METHODS = ("percentile", "basic", "normal", "bca")
_MOST_JACKKNIFE_BLOCKS = 200


@pytree
class Bootstrap(Result):
    """A statistic of any shape, written (...), on the data and on resamples of them."""

    estimate: Array  # (...)
    replicates: Array  # (draws, ...) NaN where a resample has no value
    status: Array  # (draws,) the worst `Status` code of each resample's fit
    acceleration: Array | None  # (...) from the jackknife, for "bca"
    method: str = static()

    @property
    def _axis(self) -> int:
        return self.status.ndim - 1

    @property
    def se(self) -> Array:
        # In this unit no square overflows or underflows.
        unit = power_of_two(jnp.nanmax(jnp.abs(self.replicates), self._axis, keepdims=True))
        return jnp.nanstd(self.replicates / unit, self._axis, ddof=1) * unit.squeeze(self._axis)

    @property
    def bias(self) -> Array:
        return jnp.nanmean(self.replicates, self._axis) - self.estimate

    @property
    def nonzero(self) -> Array:
        """(...) the share of resamples in which each entry is not 0: how often it is selected."""
        values = self.replicates
        return jnp.nanmean(jnp.where(jnp.isnan(values), values, values != 0), self._axis)

    def tables(self) -> Tables:
        """By entry of the statistic."""
        return {"entry": {x: getattr(self, x) for x in ("estimate", "bias", "se", "nonzero")}}

    def confint(self, level: ArrayLike = 0.95, method: str | None = None) -> Array:
        """(..., 2) lower and upper limits.

        Args:
            level: Their coverage.
            method: "percentile", "basic", "normal" or "bca"; by default as given to `bootstrap`.
        """
        method = inputs.choice("method", method or self.method, METHODS)
        if method == "bca" and self.acceleration is None:
            raise ValueError("These limits need a jackknife: pass method='bca' to bootstrap.")
        chance = inputs.as_dtype(checked(LEVEL, inputs.scalar("level", level)), self.estimate.dtype)
        return _limits(self, chance, method)


@evictable
@functools.partial(jax.jit, static_argnums=2)
def _limits(result: Bootstrap, level: Array, method: str) -> Array:
    estimate, tails = result.estimate[..., None], (1 + jnp.array([-1, 1]) * level) / 2
    if method == "normal":
        return estimate - result.bias[..., None] + ndtri(tails) * result.se[..., None]
    values = jnp.sort(jnp.moveaxis(result.replicates, result._axis, -1))
    count = (~jnp.isnan(values)).sum(-1, keepdims=True).astype(values.dtype)
    if method == "bca" and result.acceleration is not None:
        # Ties count half, as a sparse fit has many at 0.
        below = ((values < estimate).sum(-1) + (values <= estimate).sum(-1))[..., None] / 2
        shift = ndtri(jnp.clip(below, 0.5, count - 0.5) / count)
        z = shift + ndtri(tails)
        tails = ndtr(shift + z / jnp.maximum(1 - result.acceleration[..., None] * z, 1e-3))
    position = jnp.clip((count + 1) * tails - 1, 0, count - 1)
    low, high = (
        jnp.take_along_axis(values, rounded(position).astype(jnp.int32), -1)
        for rounded in (jnp.floor, jnp.ceil)
    )
    limits = (low + (position % 1) * (high - low)).astype(values.dtype)
    return 2 * estimate - limits[..., ::-1] if method == "basic" else limits


def _coefficients(result: Any) -> Any:
    """The default statistic."""
    result = result.best() if hasattr(result, "best") else result
    for name in ("params", "coef"):
        if hasattr(result, name):
            return getattr(result, name)
    if not isinstance(result, Array | np.ndarray | float):
        raise TypeError(f"Pass statistic= to say what to keep of a {type(result).__name__}.")
    return result


def _needs_copies(fit: Any, n: int, p: int, options: dict[str, Any]) -> bool:
    """A fit that counts its rows takes a weight of 2 for one precise row, and not for two.

    Any other keeps the weights, with which no row can land on both sides of a split.
    """
    fit = inspect.unwrap(fit)
    if fit in (lasso_ic, ridge_ic, elastic_net_ic):
        counts_rows = leaves_enough_rows(n, p)
    else:
        counts_rows = fit in (ols, glm, stepwise, best_subsets) and options.get("criterion") != "cv"
    return counts_rows and not has_rows(options.get("family"))


def _unwrapped(array: Any) -> Any:
    """Integers that are too long for JAX become floats, as they do in any fit."""
    return inputs.as_dtype(array, inputs.float_dtype(array)) if would_wrap(array) else array


def _worst_status(result: Any) -> Array:
    return jnp.max(jnp.asarray(getattr(result, "status", Status.OK), jnp.int32))


def _acceleration(left_out: Array, counted: Array) -> Array:
    left_out = jnp.where(counted, left_out.T, jnp.nan)
    influence = jnp.nanmean(left_out, -1, keepdims=True) - left_out
    influence = ratio(influence, jnp.nanmax(jnp.abs(influence), -1, keepdims=True))
    return ratio(jnp.nansum(influence**3, -1), 6 * jnp.nansum(influence**2, -1) ** 1.5).T


def _check_resamples(result: Bootstrap, incomplete: Array) -> None:
    codes, draws = np.asarray(result.status), len(result.status)
    if (codes == Status.BAD_LAMBDAS).any():
        raise ValueError("fit gives each resample its own lambdas. Have it fix them.")
    if lacking := int(np.asarray(incomplete)[:draws].sum()):
        warn(
            f"{lacking:,} of {draws:,} resamples have no value for some entry, and are left out of "
            "its limits. A rare class or level is the usual cause; strata= keeps it in each."
        )
    failed = np.where(np.isin(codes, [Status.NOT_CONVERGED, Status.SEPARATED]), codes, Status.OK)
    check_status(failed, where=lambda hit: f"in {hit.sum():,} of {draws:,} resamples")


def bootstrap(
    fit: Callable[..., Any],
    X: ArrayLike,
    y: ArrayLike,
    *,
    draws: int = 1000,
    key: Array | None = None,
    statistic: Callable[[Any], ArrayLike] | None = None,
    method: str = "percentile",
    weights: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    **options: Any,
) -> Bootstrap:
    """Refit on resamples of the rows, each given to `fit` as a vector of weights.

    Args:
        fit: `fit(X, y, weights=..., **options)`, such as `ols`, `glm`, `lasso` or `lasso_cv`; or a
            function of your own that JAX can trace. Paths are all fitted at the same lambdas.
            `ols`, `glm` and the searches by a criterion count their rows, and so get copies.
        X: (n, p) predictors, for `fit`.
        y: The response, for `fit`.
        **options: For `fit`.
        draws: The number of resamples. Resample i is the same whatever that is.
        key: A JAX random key. Without one, the resamples are the same in every call.
        statistic: From a fit to an array. By default `params`, or else `coef`, of the fit or of its
            `best()`.
        method: Of `confint`: "percentile", "basic", "normal" or "bca", which adds up to 200 fits.
        weights: (n,) multiplied by each row's count. Rows of weight 0 are never drawn.
        groups: One label per row. Whole groups are drawn, for rows that are dependent within them.
        strata: One label per row. Each stratum keeps its size.

    Returns:
        A `Bootstrap`. In a plain call, it warns of resamples whose fit failed.
    """
    if not callable(fit):
        raise TypeError(f"fit must be a function such as jaxreg.ols, not {type(fit).__name__}.")
    method, draws = inputs.choice("method", method, METHODS), inputs.count("draws", draws, 2)
    design = inputs.matrix("X", dense(X))
    n, design = len(design), jax.device_put(_unwrapped(design))
    own = np.ones(n) if weights is None else _unwrapped(inputs.vector("weights", weights, n, "row"))
    units, key = population(n, None if weights is None else own, groups, strata), random_key(key)
    statistic = statistic or _coefficients
    original = fit(design, y, weights=weights, **options)
    estimate = jnp.asarray(statistic(original))
    estimate = estimate.astype(inputs.float_dtype(estimate, design))
    # Coefficients at the same position of two automatic grids are not the same statistic.
    is_path = isinstance(original, Path) and original.has_lambda_axis
    parameters = inspect.signature(fit).parameters
    if is_path and "lambdas" in parameters:
        options |= {"lambdas": original.lambdas}
    # A plain call stretches its grid to hold the best lambda, which the traced resamples cannot.
    is_own = getattr(inspect.unwrap(fit), "__module__", "").startswith("jaxreg.")
    tuned = is_own and hasattr(original, "still_improving") and original.lambdas.ndim == 1
    if tuned and options.get("lambdas") is None:
        options |= {"lambda_min_ratio": original.lambdas[-1] / original.lambdas[0]}
    compared = is_path and statistic is _coefficients and "budget" not in parameters
    given = _worst_status(original)  # a resample may miss a bad value, and look sound
    blocks = min(len(units.order), _MOST_JACKKNIFE_BLOCKS) if method == "bca" else 0

    def refit(counts: Array) -> Any:
        if not _needs_copies(fit, n, design.shape[1], options):
            return fit(design, y, weights=counts * own, **options)
        rows, times = repeated(counts, n if groups is None else 3 * n // 2)
        response, settings = jnp.asarray(_unwrapped(inputs.numbers("y", y))), dict(options)
        if np.ndim(options.get("offset", 0)):
            offset = _unwrapped(inputs.numbers("offset", options["offset"]))
            settings["offset"] = jnp.asarray(offset)[rows]
        if "family" in options:  # which learns its number of classes from a concrete y
            settings["family"] = as_family(options["family"]).check(y, n)[0]
        return fit(design[rows], response[rows], weights=times * jnp.asarray(own)[rows], **settings)

    def member(number: Array) -> tuple[Array, Array, Array]:
        counts = units.bootstrap(jax.random.fold_in(key, number))
        if blocks:
            counts = jnp.where(number < draws, counts, units.without(number - draws, blocks))
        result = refit(counts)
        value, status = jnp.asarray(statistic(result), estimate.dtype), _worst_status(result)
        if compared:
            same = (result.lambdas == original.lambdas).all() | (status >= Status.BAD_X)
            status = jnp.where(same, status, jnp.int32(Status.BAD_LAMBDAS))
        status = jnp.where(given >= Status.BAD_X, given, status)
        value = jnp.where(status < Status.BAD_X, value, jnp.nan)
        return value, status, total((jnp.isnan(value) & ~jnp.isnan(estimate)).ravel()) > 0

    values, codes, incomplete = map_batch(member, np.arange(draws + blocks, dtype=np.int32))
    acceleration = None
    if blocks:
        acceleration = _acceleration(values[draws:], jnp.arange(blocks) < units.count)
        values, codes = values[:draws], codes[:draws]
    result = Bootstrap(estimate, values, codes, acceleration, method)
    if is_plain_call(result):
        _check_resamples(result, incomplete)
    return result
