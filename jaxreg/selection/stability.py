"""`selection_frequencies` and `stability_selection`: how often resampled paths use each column.

See Meinshausen and Bühlmann (2010), and for complementary pairs Shah and Samworth (2013).
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core import control, inputs
from jaxreg._core.host import cores
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.program import Program, evictable
from jaxreg._core.pytree import pytree, static
from jaxreg._core.reductions import total
from jaxreg._core.result import Result, Tables
from jaxreg._core.status import Rule, Status, finite, nan_if_bad
from jaxreg.cv.schemes import random_key
from jaxreg.paths import driver
from jaxreg.paths.driver import solver_status
from jaxreg.paths.run import raise_if_bad_input, run
from jaxreg.paths.spec import FamilyLike, PathSpec
from jaxreg.selection.arguments import by_column, lasso_spec, load, scalars, with_lasso_args
from jaxreg.selection.resampling import Population, has_rows, population
from jaxreg.solvers.base import Solver


@pytree
class SelectionFrequencies(Result):
    """Over resamples, along a path."""

    lambdas: Array  # (k,)
    frequency: Array  # (k, p) the share of resamples in which each column is selected
    draws: Array  # () the resamples that could be fitted; one with a single class cannot
    status: Array  # (k,) the worst over those

    def tables(self) -> Tables:
        """`df` is the mean number of columns that are selected."""
        own = {"lambda": self.lambdas, "df": self.frequency.sum(-1), "status": self.status}
        return {"lambda": own}

    def _column_axes(self) -> dict[str, int]:
        return dict.fromkeys(vars(self).keys() & {"frequency", "probability", "support"}, -1)


@pytree
class _Resampling:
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


def _selected(spec: PathSpec, plan: _Resampling, number: Array) -> tuple[Array, Array]:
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
    active = by_column(objective, coef != 0)
    if plan.most is not None:
        position = jnp.arange(len(coef))[:, None]
        entered = position >= jnp.where(active, position, len(coef)).min(0)
        counted = True if spec.penalty_factor is None else spec.penalty_factor > 0
        within = total(entered & counted) <= plan.most
        active = entered & (entered & within[:, None]).any(0)
    codes = jnp.where(status == Status.OK, solver_status(spec, solution), status)
    return active & (status == Status.OK), codes


def _count(spec: PathSpec, plan: _Resampling, start: Array, stride: Array) -> tuple[Array, ...]:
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


def _count_selections(spec: PathSpec, plan: _Resampling, draws: int) -> SelectionFrequencies:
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


def _resampling(
    spec: PathSpec, draws: int, key: Any, halves: bool, groups: Any, strata: Any
) -> _Resampling:
    """Unless there are groups or strata, each class or event keeps its share."""
    if groups is None and strata is None:
        strata = spec.family.strata_for_folds(spec.y)
        if strata is not None and spec.y.ndim == 1 and not spec.family.shift_invariant:
            strata = strata > 0.5  # proportions would each be a stratum of their own
    units = population(len(spec.y), spec.weights, groups, strata)
    return _Resampling(units, random_key(key), np.int32(draws), None, halves)  # type: ignore[arg-type]


@with_lasso_args()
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
    l1_ratio: ArrayLike = 1.0,
    family: FamilyLike = "gaussian",
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    standardize: bool = True,
    intercept: bool = True,
    n_lambdas: int = 100,
    lambda_min_ratio: ArrayLike | None = None,
    glmnet_scaling: bool = False,
    solver: str | Solver = "auto",
    tol: ArrayLike | None = None,
    max_iter: int | None = None,
) -> SelectionFrequencies:
    """The share of resamples in which the lasso selects each column, at each lambda.

    An automatic grid comes from all rows.

    Args:
        draws: The number of resamples.
        resample: "bootstrap" draws n rows with replacement, and "half" n / 2 without.
        key: A JAX random key. Without one, the resamples are the same in every call.
        groups: One label per row. Whole groups are drawn, for rows that are dependent within them.
        strata: One label per row. Each stratum keeps its share; by default, each class or event.

    Returns:
        `SelectionFrequencies`. It has a lambda axis even for a scalar lambda.
    """
    spec = lasso_spec(**locals())
    halves = inputs.choice("resample", resample, ["bootstrap", "half"]) == "half"
    draws = inputs.count("draws", draws)
    return _count_selections(spec, _resampling(spec, draws, key, halves, groups, strata), draws)


_RULES = (
    Rule("threshold", Status.BAD_TOL, "lie in (0.5, 1]", lambda t: (t > 0.5) & (t <= 1)),
    Rule("expected_false", Status.BAD_TOL, "be positive and finite", lambda e: finite(e) & (e > 0)),
    Rule("q", Status.BAD_TOL, "be a whole number from 1", lambda q: (q >= 1) & (q % 1 == 0)),
)


@pytree
class StabilitySelection(SelectionFrequencies):
    """`frequency` counts a column from the lambda at which it enters, if among the first q."""

    probability: Array  # (p,) the share of half-samples in which each column is among the first q
    support: Array  # (p,) whether that reaches the threshold
    threshold: Array  # ()
    q: Array  # ()
    expected_false: Array  # () a bound on the mean number of noise columns in `support`

    def tables(self) -> Tables:
        own = {"probability": self.probability, "selected": self.support}
        return {"column": own} | super().tables()


def _bound(q: Array, p: Array, threshold: Array, pairs: Array, unimodal: bool) -> Array:
    """Meinshausen and Bühlmann's bound, or Shah and Samworth's where it applies and is lower."""
    factor = 1 / (2 * threshold - 1)
    if unimodal:
        step, share = 1 / (2 * pairs), (q / p) ** 2
        applies = threshold > 0.5 + jnp.minimum(share, step + 0.75 * share)
        applies &= (3 * share <= 1) & (2 * threshold - 1 > step)
        low, high = (
            1 / (2 * (2 * threshold - 1 - step)),
            4 * (1 - threshold + step) / (1 + 2 * step),
        )
        sharper = jnp.minimum(factor, jnp.where(threshold <= 0.75, low, high))
        factor = jnp.where(applies, sharper, factor)
    return factor * q**2 / p


def _prepare(spec: PathSpec, settings: dict[str, Any], unimodal: bool) -> tuple[Array, ...]:
    """q, its bound, the lambdas and the status."""
    data, status = load(spec, _RULES, settings)
    objective, p = driver.full_objective(spec, data), spec.X.shape[1]

    candidates = by_column(objective, objective.eligible & (objective.lasso_weight > 0))
    count = jnp.maximum(candidates.sum(), 1).astype(spec.y.dtype)
    rest = count, settings["threshold"], settings["pairs"], unimodal
    q = settings["q"]
    if q is None:
        sizes = jnp.arange(1, p + 1, dtype=count.dtype)
        allowed = _bound(sizes, *rest) <= settings["expected_false"] * (1 + 1e-6)
        q = jnp.where(allowed & (sizes <= count), sizes, 1).max()
    grid = driver.make_grid(spec, objective)
    lambdas = grid.as_given(grid.lambdas)
    if spec.lambdas is None:
        # Half-samples are noisier, and reach q columns before the whole data are well past it.
        coef = driver.solve(spec, objective, lambdas).solution.coef
        enough = (by_column(objective, coef != 0) & candidates).sum(1) >= jnp.minimum(
            1.5 * q + 1, count
        )
        end = jnp.where(enough, lambdas, lambdas[-1]).max() / 1.25
        lambdas = jnp.geomspace(1.5 * lambdas[0], end, len(lambdas), dtype=lambdas.dtype)
    return q, _bound(q, *rest), lambdas, status


_PREPARE = {
    "none": Program(functools.partial(_prepare, unimodal=False)),
    "unimodal": Program(functools.partial(_prepare, unimodal=True)),
}


@evictable
@jax.jit
def _conclude(
    counted: SelectionFrequencies, threshold: Array, q: Array, bound: Array, status: Array
) -> StabilitySelection:
    codes = jnp.where(status == Status.OK, counted.status, status)
    probability = counted.frequency.max(0)
    support = probability >= threshold - 1e-6  # both are rounded
    numbers = counted.lambdas, counted.frequency, counted.draws, codes, probability, support
    return nan_if_bad(codes.max(), StabilitySelection(*numbers, threshold, q, bound))


@with_lasso_args(selection_frequencies)
def stability_selection(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    threshold: ArrayLike = 0.75,
    expected_false: ArrayLike | None = None,
    q: ArrayLike | None = None,
    assumption: str = "none",
    pairs: int = 50,
    key: Array | None = None,
    groups: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    l1_ratio: ArrayLike = 1.0,
    family: FamilyLike = "gaussian",
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    standardize: bool = True,
    intercept: bool = True,
    n_lambdas: int = 48,
    lambda_min_ratio: ArrayLike | None = None,
    glmnet_scaling: bool = False,
    solver: str | Solver = "auto",
    tol: ArrayLike | None = None,
    max_iter: int | None = None,
) -> StabilitySelection:
    """Keep the columns that are among the first q to enter the lasso in most halves of the data.

    If noise columns are equally likely to enter, and no likelier than the others, then on average
    at most q^2 / (p (2 threshold - 1)) of them are kept. Unpenalised columns count towards
    neither q nor p.

    Args:
        lambdas: (k,) penalties. The automatic grid ends soon after q columns are in.
        threshold: The share of half-samples that a column needs.
        expected_false: The bound to meet, by default 1. q is the largest that does, or else 1.
        q: In place of `expected_false`.
        assumption: "unimodal" takes that of the noise columns' frequencies, which about halves the
            bound.
        pairs: The number of random splits in two. Both halves are fitted.
    """
    spec = lasso_spec(**locals())
    if q is not None and expected_false is not None:
        raise ValueError("Give q or expected_false, not both: each follows from the other.")
    prepare = _PREPARE[inputs.choice("assumption", assumption, _PREPARE)]
    draws = 2 * inputs.count("pairs", pairs)
    bound = 1.0 if expected_false is None else expected_false
    settings = scalars(spec, _RULES, threshold=threshold, q=q, pairs=pairs, expected_false=bound)
    # The grid needs only a rough path, and so no fallback.
    size, bound, grid, status = prepare(dataclasses.replace(spec, fallback=False), settings)
    raise_if_bad_input(spec, status)
    plan = dataclasses.replace(_resampling(spec, draws, key, True, groups, strata), most=size)
    counted = _count_selections(dataclasses.replace(spec, lambdas=grid), plan, draws)
    return _conclude(counted, settings["threshold"], size, bound, status)
