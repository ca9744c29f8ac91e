"""Least squares from the triangular root of the moments."""

import functools
from typing import Any, NoReturn

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.numeric import matmul, ratio
from jaxreg._core.program import Program
from jaxreg._core.pytree import pytree
from jaxreg._core.status import Status, check_status, nan_if_bad
from jaxreg._core.sums import norm
from jaxreg.inference.arguments import derived
from jaxreg.inference.basis import Basis, factorise
from jaxreg.inference.ols import ADVICE, LinearFit
from jaxreg.streaming.sums import Sums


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


def _fit(sums: Sums, intercept: bool) -> MomentFit:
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


_PROGRAMS = {flag: Program(functools.partial(_fit, intercept=flag)) for flag in (False, True)}


def fit(sums: Sums, intercept: bool) -> MomentFit:
    if sums.has_offset:
        raise ValueError("ols takes no offset. Gather the moments of y - offset instead.")
    result = _PROGRAMS[intercept](sums)
    if not inputs.is_traced(result.status) and np.asarray(result.status).max() < Status.BAD_X:
        check_status(result.status, advice=ADVICE)
    return result
