"""`selection_frequencies`: how often resampled paths use each column."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core import control, inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.program import Program, cores, evictable
from jaxreg._core.pytree import pytree, static
from jaxreg._core.reductions import total
from jaxreg._core.status import Status
from jaxreg.paths import driver
from jaxreg.paths.report import solver_status
from jaxreg.paths.run import run
from jaxreg.paths.spec import PathSpec
from jaxreg.selection.arguments import lasso_spec
from jaxreg.selection.resamples import Population, has_rows, population, random_key


@pytree
class SelectionFrequencies:
    """Over resamples, along a path."""

    lambdas: Array  # (k,)
    frequency: Array  # (k, p) the share of resamples in which each column is selected
    draws: Array  # () the resamples that could be fitted; one with a single class cannot
    status: Array  # (k,) the worst over those


@pytree
class Resampling:
    units: Population
    key: Array
    draws: Array
    most: Array | None  # count only the columns that are among the first so many to enter
    halves: bool = static()


def _half_the_rows(spec: PathSpec, taken: Array) -> PathSpec:
    """Without the rows that are not `taken`, every pass costs half as much."""
    size = len(taken) // 2
    if not size or has_rows(spec.family):
        return spec
    (rows,) = jnp.nonzero(taken, size=size)
    by_row = {name: getattr(spec, name) for name in ("X", "y", "weights", "offset")}
    kept = {name: x[rows] for name, x in by_row.items() if x is not None and x.ndim}
    kept["weights"] *= jnp.arange(size) < taken.sum()
    return dataclasses.replace(spec, **kept)


def _selected(spec: PathSpec, plan: Resampling, number: Array) -> tuple[Array, Array]:
    """(k, p) flags and (k,) statuses for one resample, at falling lambdas."""
    assert spec.lambdas is not None
    if plan.halves:
        counts = plan.units.half(jax.random.fold_in(plan.key, number // 2), number % 2)
    else:
        counts = plan.units.bootstrap(jax.random.fold_in(plan.key, number))
    weights = counts.astype(spec.y.dtype) * (1 if spec.weights is None else spec.weights)
    drawn = dataclasses.replace(spec, weights=weights)
    if plan.halves and plan.units.unit_of_row is None:
        drawn = _half_the_rows(drawn, counts)
    data, status = driver.load(drawn)
    objective = driver.full_objective(drawn, data)
    solution = driver.solve(drawn, objective, spec.lambdas).solution
    coef = solution.coef
    if spec.family.shift_invariant:
        coef = objective.penalty.centred_over_classes(coef)
    active = (objective.scaling.columns(coef) != 0).reshape(len(coef), -1, data.X.shape[1]).any(1)
    if plan.most is not None:
        position = jnp.arange(len(coef))[:, None]
        entered = position >= jnp.where(active, position, len(coef)).min(0)
        counted = True if spec.penalty_factor is None else spec.penalty_factor > 0
        within = total(entered & counted) <= plan.most
        active = entered & (entered & within[:, None]).any(0)
    codes = jnp.where(status == Status.OK, solver_status(spec, solution), status)
    return active & (status == Status.OK), codes


def _count(spec: PathSpec, plan: Resampling, start: Array, stride: Array) -> tuple[Array, ...]:
    """Totals over the resamples start, start + stride, ..."""
    assert spec.lambdas is not None

    def add(turn: Array, sofar: tuple[Array, ...]) -> tuple[Array, ...]:
        active, status = _selected(spec, plan, start + turn * stride)
        fitted = status[0] < Status.BAD_X
        worst = jnp.maximum(sofar[2], jnp.where(fitted, status, Status.OK))
        return sofar[0] + active, sofar[1] + fitted, worst

    shape = len(spec.lambdas), spec.X.shape[1]
    zeros = tuple(jnp.zeros(each, jnp.int32) for each in (shape, (), shape[0]))
    return lax.fori_loop(jnp.int32(0), -((start - plan.draws) // stride), add, zeros)


def _grid(spec: PathSpec) -> tuple[driver.Grid, Array]:
    data, status = driver.load(spec)
    return driver.make_grid(spec, driver.full_objective(spec, data)), status


@evictable
@jax.jit
def _combine(grid: driver.Grid, status: Array, totals: tuple[Array, ...]) -> SelectionFrequencies:
    draws, dtype = totals[1].sum(dtype=jnp.int32), grid.lambdas.dtype
    status = jnp.where((status == Status.OK) & (draws == 0), Status.BAD_Y, status)
    frequency = totals[0].sum(0).astype(dtype) / draws.astype(dtype)
    lambdas, frequency = (
        jnp.where(status == Status.OK, grid.as_given(x), jnp.nan) for x in (grid.lambdas, frequency)
    )
    codes = jnp.where(status == Status.OK, grid.as_given(totals[2].max(0)), status)
    return SelectionFrequencies(lambdas, frequency, draws, codes)


_COUNT, _GRID = Program(_count), Program(_grid)


def count_selections(spec: PathSpec, plan: Resampling, draws: int) -> SelectionFrequencies:
    """Each lane adds up its own resamples, so that memory does not grow with their number."""
    grid, status = _GRID(spec)
    (n, p), k = spec.X.shape, len(grid.lambdas)
    room = max(2**28 // (spec.outputs * (k + n + min(p, 2 * n)) * p * 4), 1)
    lanes = cores() if control.on_cpu() else min(draws, room)

    def in_lanes(spec: PathSpec) -> SelectionFrequencies:
        each = jax.vmap(_COUNT, (None, None, 0, None))
        spec = dataclasses.replace(spec, lambdas=grid.lambdas)
        totals = each(spec, plan, jnp.arange(lanes, dtype=jnp.int32), jnp.int32(lanes))
        return _combine(grid, status, totals)

    return run(in_lanes, spec)  # type: ignore[arg-type]


def resampling(
    spec: PathSpec, draws: int, key: Any, halves: bool, groups: Any, strata: Any
) -> Resampling:
    """Unless there are groups or strata, each class or event keeps its share."""
    if groups is None and strata is None:
        strata = spec.family.strata_for_folds(spec.y)
        if strata is not None and spec.y.ndim == 1 and not spec.family.shift_invariant:
            strata = strata > 0.5  # proportions would each be a stratum of their own
    units = population(len(spec.y), spec.weights, groups, strata)
    return Resampling(units, random_key(key), np.int32(draws), None, halves)  # type: ignore[arg-type]


def selection_frequencies(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    draws: int = 1000,
    resample: str = "bootstrap",
    key: Array | None = None,
    groups: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    **options: Any,
) -> SelectionFrequencies:
    """The share of resamples in which the lasso selects each column, at each lambda.

    Args:
        X, y, lambdas, **options: As in `elastic_net`, but `l1_ratio` is 1 by default. An automatic
            grid comes from all rows.
        draws: The number of resamples.
        resample: "bootstrap" draws n rows with replacement, and "half" n / 2 without.
        key, groups, strata: As in `bootstrap`. By default, classes and events keep their shares.

    Returns:
        `SelectionFrequencies`. It has a lambda axis even for a scalar lambda.
    """
    spec = lasso_spec(X, y, lambdas, options)
    halves = inputs.choice("resample", resample, ["bootstrap", "half"]) == "half"
    draws = inputs.count("draws", draws)
    return count_selections(spec, resampling(spec, draws, key, halves, groups, strata), draws)
