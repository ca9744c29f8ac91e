"""`stability_selection`."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.program import Program, evictable
from jaxreg._core.pytree import pytree
from jaxreg._core.status import Rule, Status, finite, first_broken, nan_if_bad
from jaxreg.paths import driver
from jaxreg.paths.run import raise_if_bad_input
from jaxreg.paths.spec import PathSpec
from jaxreg.selection.arguments import lasso_spec, scalars
from jaxreg.selection.frequencies import SelectionFrequencies, count_selections, resampling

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
    data, status = driver.load(spec)
    status = jnp.where(status == Status.OK, first_broken(_RULES, settings), status)
    objective, p = driver.full_objective(spec, data), spec.X.shape[1]

    def by_column(flags: Array) -> Array:
        return objective.scaling.columns(flags).reshape(*flags.shape[:-1], -1, p).any(-2)

    candidates = by_column(objective.eligible & (objective.lasso_weight > 0))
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
        enough = (by_column(coef != 0) & candidates).sum(1) >= jnp.minimum(1.5 * q + 1, count)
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
    **options: Any,
) -> StabilitySelection:
    """Keep the columns that are among the first q to enter the lasso in most halves of the data.

    If noise columns are equally likely to enter, and no likelier than the others, then on average
    at most q^2 / (p (2 threshold - 1)) of them are kept.

    Args:
        X, y, lambdas, **options: As in `selection_frequencies`. The automatic grid, of 48, ends
            soon after q columns are in. Unpenalised columns count towards neither q nor p.
        threshold: The share of half-samples that a column needs.
        expected_false: The bound to meet, by default 1. q is the largest that does, or else 1.
        q: In place of `expected_false`.
        assumption: "unimodal" takes that of the noise columns' frequencies, which about halves the
            bound.
        pairs: The number of random splits in two. Both halves are fitted.
        key, groups, strata: As in `selection_frequencies`.
    """
    if q is not None and expected_false is not None:
        raise ValueError("Give q or expected_false, not both: each follows from the other.")
    spec = lasso_spec(X, y, lambdas, {"n_lambdas": 48} | options)
    prepare = _PREPARE[inputs.choice("assumption", assumption, _PREPARE)]
    draws = 2 * inputs.count("pairs", pairs)
    bound = 1.0 if expected_false is None else expected_false
    settings = scalars(spec, _RULES, threshold=threshold, q=q, pairs=pairs, expected_false=bound)
    # The grid needs only a rough path, and so no code to mend one.
    size, bound, grid, status = prepare(dataclasses.replace(spec, fallback=False), settings)
    raise_if_bad_input(spec, status)
    plan = dataclasses.replace(resampling(spec, draws, key, True, groups, strata), most=size)
    counted = count_selections(dataclasses.replace(spec, lambdas=grid), plan, draws)
    return _conclude(counted, settings["threshold"], size, bound, status)
