"""Penalised fits from moments.

A few rows are made up that have just the same moments. The ordinary functions then fit those, so
that every option and solver means what it does in memory.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core import control, inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.numeric import ratio
from jaxreg._core.program import Program, is_plain_call
from jaxreg._core.status import Status, warn
from jaxreg.cv.api import elastic_nets, run_cv
from jaxreg.cv.result import CrossValidation
from jaxreg.families import as_family
from jaxreg.paths.api import run_path
from jaxreg.paths.result import Path
from jaxreg.paths.spec import PathSpec, RowCounts, make_spec
from jaxreg.penalties import ElasticNet
from jaxreg.streaming.sums import Sums, correlations

_LEAST_SHARE = 1e-4
_NEED_ROWS = {
    "weights": "Give weights with the rows, when the moments are gathered.",
    "offset": "Give the offset with the rows, when the moments are gathered.",
    "folds": "The folds are set when the moments are gathered.",
    "key": "The folds are set when the moments are gathered.",
    "keep": "Held-out predictions need the rows.",
}


class _Equivalent(NamedTuple):
    X: Array
    y: Array
    weights: Array
    origin: Array  # (q,) taken off [X, Y], so that huge means cost no digits
    counts: RowCounts  # of the real rows


def _square_root(scatter: Array) -> Array:
    matrix, norms = correlations(scatter)
    quick = lax.linalg.cholesky(matrix, symmetrize_input=False).T
    failed = ~jnp.isfinite(quick).all() & jnp.isfinite(matrix).all()

    def for_singular(quick: Array) -> Array:
        values, vectors = jnp.linalg.eigh(matrix)
        return jnp.where(failed, (vectors * jnp.sqrt(jnp.maximum(values, 0))).T, quick)

    return lax.cond(control.any_in_batch(failed), for_singular, lambda x: x, quick) * norms


def _rows(weight: Array, mean: Array, root: Array, count: int) -> Array:
    """`count` rows of equal weight with this mean, and a scatter of root' root."""
    padded = jnp.pad(root * ratio(count**0.5, jnp.sqrt(weight)), [(0, count - len(root)), (0, 0)])
    # A reflection takes the last axis, which `padded` leaves empty, to the direction of the ones.
    mirror = jnp.full(count, -(count**-0.5), root.dtype).at[-1].add(1)
    return mean + (padded + mirror[:, None] * (padded.sum(0) / (count**0.5 - 1)))


def _equivalent(sums: Sums, by_fold: bool, centred: bool) -> _Equivalent:
    whole, p = sums.pooled, sums.n_columns
    origin = whole.anchor + whole.shift if centred else jnp.zeros_like(whole.anchor)
    if by_fold:
        # With this many, folds never count as so tiny that single rows are scored.
        count = max(len(origin) + 1, 2 * len(sums.weight))
        weights, rows = sums.weight, functools.partial(_rows, count=count)
        means = (sums.anchor - origin) + sums.shift
        values = jax.vmap(rows)(weights, means, lax.map(_square_root, sums.scatter))
    else:
        count, weights = len(origin) + 1, whole.weight[None]
        values = _rows(whole.weight, (whole.anchor - origin) + whole.shift, sums.root, count)
    values = values.reshape(-1, len(origin)) * sums.unit
    n_obs = sums.n_obs.astype(values.dtype)
    return _Equivalent(
        X=values[:, :p],
        y=values[:, p] if len(origin) == p + 1 else values[:, p:],
        weights=jnp.repeat(weights, count),
        origin=origin * sums.unit,
        counts=RowCounts(n_obs, jnp.where(sums.whole_weights, whole.weight, n_obs)),
    )


@functools.cache
def _program(by_fold: bool, centred: bool) -> Program[_Equivalent]:
    return Program(functools.partial(_equivalent, by_fold=by_fold, centred=centred))


def _prepare(
    sums: Sums, options: dict[str, Any], by_fold: bool
) -> tuple[_Equivalent, dict[str, Any]]:
    for name in options.keys() & _NEED_ROWS.keys():
        raise TypeError(f"A fit from moments takes no {name}. {_NEED_ROWS[name]}")
    several = sums.unit.shape[-1] > sums.n_columns + 1
    family = as_family(options.get("family", "mgaussian" if several else "gaussian"))
    if not family.quadratic:
        raise ValueError("Moments determine only gaussian and mgaussian fits.")
    centred = inputs.flag("intercept", options.get("intercept", True))
    rows = _program(by_fold, centred)(sums)
    return rows, options | {"family": family, "weights": rows.weights}


def _spec(rows: _Equivalent, lambdas: ArrayLike | None, **options: Any) -> PathSpec:
    spec = make_spec(rows.X, rows.y, lambdas, **options, matrix_y=True)
    return dataclasses.replace(spec, stands_for=rows.counts)


@jax.jit
def _status(sums: Sums, status: Array) -> Array:
    return jnp.where(sums.status == Status.OK, status, sums.status)


@jax.jit
def _unless_lost(result: CrossValidation, sums: Sums) -> Array:
    """A score from moments is a difference of terms as large as the variance of y."""
    if sums.unit.dtype != jnp.float32:
        return result.status
    whole, p = sums.pooled, sums.n_columns
    variance = jnp.diagonal(whole.scatter)[p:] / whole.weight * sums.unit[p:] ** 2
    lost = result.mean < _LEAST_SHARE * (variance if result.path.per_response else variance.sum())
    return jnp.where((result.status == Status.OK) & lost, Status.NOT_CONVERGED, result.status)


@jax.jit
def _restore(fit: Path, sums: Sums, rows: _Equivalent) -> Path:
    """The fit to the true rows, from the one to their equivalent."""
    x, y = rows.origin[: sums.n_columns], rows.origin[sums.n_columns :]
    if len(y) > 1:
        shift = y - jnp.einsum("...pc,p->...c", fit.coef, x, precision="highest")
    else:
        shift = y[0] - jnp.einsum("...p,p->...", fit.coef, x, precision="highest")
    return dataclasses.replace(
        fit,
        intercept=fit.intercept + shift,
        status=_status(sums, fit.status),
        has_offset=sums.has_offset,
    )


def path(sums: Sums, lambdas: ArrayLike | None, options: dict[str, Any]) -> Path:
    rows, options = _prepare(sums, options, by_fold=False)
    options.setdefault("penalty", ElasticNet(options.pop("l1_ratio", 0.5)))
    return _restore(run_path(_spec(rows, lambdas, **options)), sums, rows)


def cross_validation(
    sums: Sums, lambdas: ArrayLike | None, options: dict[str, Any]
) -> CrossValidation:
    if options.get("measure") is not None:
        inputs.choice("For a fit from moments, measure", options["measure"], ["deviance", "mse"])
    n_folds = len(sums.weight)
    if n_folds < 2 or not (inputs.any_traced(sums) or np.count_nonzero(sums.weight) > 1):
        raise ValueError("Cross-validation needs moments with rows in at least two folds.")
    rows, options = _prepare(sums, options, by_fold=True)
    labels = np.repeat(np.arange(n_folds), len(rows.y) // n_folds)

    def restored(result: Any) -> Any:
        return result and dataclasses.replace(
            result,
            path=_restore(result.path, sums, rows),
            status=_status(sums, _unless_lost(result, sums)),
            candidates=restored(result.candidates),
        )

    penalty = options.pop("penalty", elastic_nets(options.pop("l1_ratio", 0.5)))
    measure, make = options.pop("measure", None), functools.partial(_spec, rows, lambdas)
    found = run_cv(functools.partial(make, **options), penalty, labels, None, measure, False)
    result = restored(found)
    if is_plain_call(sums, found) and np.any(_unless_lost(found, sums) != found.status):
        warn(
            "Some held-out errors are so small beside the variance of y that float32 moments do "
            "not hold three of their digits; see .status. Gather the moments in float64."
        )
    return result
