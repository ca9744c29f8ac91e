"""Least squares and penalised fits from moments.

For a penalised fit, a few rows are made up that have just the same moments. The ordinary functions
then fit those, so that every penalty, option and solver means what it does in memory.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core import control, inputs
from jaxreg._core.numeric import eigh, matmul, ratio
from jaxreg._core.program import Program, is_plain_call
from jaxreg._core.pytree import pytree
from jaxreg._core.status import Status, check_status, nan_if_bad, warn
from jaxreg._core.sums import norm
from jaxreg.cv.api import run_cv
from jaxreg.cv.result import CrossValidation
from jaxreg.families import as_family
from jaxreg.inference.arguments import derived
from jaxreg.inference.basis import Basis, factorise
from jaxreg.inference.ols import ADVICE, LinearFit
from jaxreg.paths.api import run_path
from jaxreg.paths.result import Path
from jaxreg.paths.spec import PathSpec, RowCounts, make_spec
from jaxreg.streaming.sums import Sums, correlations

_LEAST_SHARE = 1e-4


@pytree
class MomentFit(LinearFit):
    """A `LinearFit` without its rows: `residuals` is None, and `weights` holds only their sum."""

    log_weights: Array  # () summed over the rows

    @derived
    def log_likelihood(self) -> Array:
        n = self.n_obs.astype(self.params.dtype)
        log_variance = 2 * jnp.log(self.residual_norm) - jnp.log(n)
        return (self.log_weights - n * (jnp.log(2 * jnp.pi) + 1 + log_variance)) / 2

    def _without_rows(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError(
            "This needs the residual of each row, which a fit from moments lacks. Use jaxreg.ols."
        )

    robust = clustered = newey_west = influence = breusch_pagan = _without_rows
    pearson_residuals = deviance_residuals = durbin_watson = property(_without_rows)


def _least_squares(sums: Sums, intercept: bool) -> MomentFit:
    whole, p = sums.pooled, sums.n_columns
    mean, root_weight = (whole.anchor + whole.shift) * sums.unit, jnp.sqrt(whole.weight)
    # These few rows have the cross-products of [1, X - mean, Y - mean], or else of [X, Y].
    rows = jnp.vstack(
        [jnp.zeros_like(mean) if intercept else root_weight * mean, sums.root * sums.unit]
    )
    model, Y = rows[:, :p], rows[:, p:]
    sizes = jnp.hypot(norm(sums.root * sums.unit, axis=0), root_weight * mean)
    removed = root_weight * jnp.abs(mean[:p]) * intercept
    if intercept:
        model = jnp.pad(model, [(0, 0), (1, 0)]).at[0, 0].set(root_weight)
        removed = jnp.pad(removed, (1, 0))
    directions, root, aliased, is_rough = factorise(model, removed)
    basis = Basis(mean[:p] if intercept else None, root, aliased)
    effects = matmul(directions, Y)
    params = basis.uncentre(matmul(basis.root.T, effects)).at[0].add(mean[p:] * intercept)
    residual_norm = norm(Y - matmul(directions.T, effects), axis=0)

    rank = (~aliased).sum(dtype=jnp.int32)
    df = (sums.n_obs - rank).astype(params.dtype)
    sigma = jnp.where(df > 0, ratio(residual_norm, jnp.sqrt(df)), jnp.nan)
    spread = norm(basis.params_root, axis=0)[:, None]
    by_response = {
        "params": jnp.where(aliased[:, None], jnp.nan, params),
        "se": jnp.where(aliased[:, None], jnp.nan, spread * sigma),
        "sigma": sigma,
        "residual_norm": residual_norm,
        "explained_norm": norm(effects[int(intercept) :], axis=0),
        "response_norm": sizes[p:],
    }
    empty = (sums.status == Status.OK) & (sums.n_obs == 0)
    status = jnp.where(empty, Status.BAD_WEIGHTS, sums.status)
    status = jnp.where((status == Status.OK) & is_rough, Status.NOT_CONVERGED, status)
    result = MomentFit(
        **{name: x[..., 0] if Y.shape[1] == 1 else x for name, x in by_response.items()},
        residuals=None,  # type: ignore[arg-type]
        rank=rank,
        n_obs=sums.n_obs,
        df_resid=sums.n_obs - rank,
        df_test=df,
        status=status,
        weights=whole.weight[None],
        log_weights=sums.log_weights,
        basis=basis,
        meat=None,
        estimates_dispersion=True,
    )
    return nan_if_bad(status, result)


_PROGRAMS = {
    flag: Program(functools.partial(_least_squares, intercept=flag)) for flag in (False, True)
}


def least_squares(sums: Sums, intercept: bool) -> MomentFit:
    if sums.has_offset:
        raise ValueError("ols takes no offset. Gather the moments of y - offset instead.")
    result = _PROGRAMS[intercept](sums)
    if not inputs.is_traced(result.status) and np.asarray(result.status).max() < Status.BAD_X:
        check_status(result.status, advice=ADVICE)
    return result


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
        values, vectors = eigh(matrix)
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
    sums: Sums, by_fold: bool, family: Any, **options: Any
) -> tuple[_Equivalent, Callable[..., PathSpec]]:
    """The made-up rows, and a function from a penalty to the spec of its fit to them."""
    several = sums.unit.shape[-1] > sums.n_columns + 1
    family = as_family(("mgaussian" if several else "gaussian") if family is None else family)
    if not family.quadratic:
        raise ValueError("Moments determine only gaussian and mgaussian fits.")
    rows = _program(by_fold, inputs.flag("intercept", options["intercept"]))(sums)
    options |= {"family": family, "weights": rows.weights, "matrix_y": True}

    def make(penalty: Any) -> PathSpec:
        spec = make_spec(rows.X, rows.y, penalty=penalty, **options)
        return dataclasses.replace(spec, stands_for=rows.counts)

    return rows, make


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


def path(sums: Sums, penalty: Any, **options: Any) -> Path:
    rows, make = _prepare(sums, by_fold=False, **options)
    return _restore(run_path(make(penalty)), sums, rows)


def cross_validation(sums: Sums, penalty: Any, measure: Any, **options: Any) -> CrossValidation:
    if measure is not None:
        inputs.choice("For a fit from moments, measure", measure, ["deviance", "mse"])
    n_folds = len(sums.weight)
    if n_folds < 2 or not (inputs.any_traced(sums) or np.count_nonzero(sums.weight) > 1):
        raise ValueError("Cross-validation needs moments with rows in at least two folds.")
    rows, make = _prepare(sums, by_fold=True, **options)
    labels = np.repeat(np.arange(n_folds), len(rows.y) // n_folds)

    def restored(result: Any) -> Any:
        return result and dataclasses.replace(
            result,
            path=_restore(result.path, sums, rows),
            status=_status(sums, _unless_lost(result, sums)),
            candidates=restored(result.candidates),
        )

    found = run_cv(make, penalty, labels, None, measure, False)
    result = restored(found)
    if is_plain_call(sums, found) and np.any(_unless_lost(found, sums) != found.status):
        warn(
            "Some held-out errors are so small beside the variance of y that float32 moments do "
            "not hold three of their digits; see .status. Gather the moments in float64."
        )
    return result
