"""The middle of robust covariances, in the fit's basis and in units of its dispersion.

Each function returns it with the degrees of freedom that tests should use.
"""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._base.numeric import matmul, ratio
from jaxreg._inference.diagnostics import leverage_of, present_first, remainder

if TYPE_CHECKING:
    from jaxreg._inference.fit import Fit

KINDS = ("HC0", "HC1", "HC2", "HC3")


def _scores(fit: "Fit", whitened: Array) -> Array:
    """(q, n) each row's term of the estimating equations."""
    return whitened * (jnp.sqrt(fit.information) * ratio(fit.pearson_residuals, fit.sigma))


def heteroskedastic(fit: "Fit", X: Array, kind: str) -> tuple[Array, Array]:
    whitened = fit.basis.whiten_rows(X)
    scores = _scores(fit, whitened)
    if kind in ("HC2", "HC3"):
        scores /= remainder(leverage_of(fit, whitened)) ** (0.5 if kind == "HC2" else 1)
    meat = matmul(scores, scores.T)
    return (meat * fit.n_obs / fit.df_resid if kind == "HC1" else meat), fit.df_test


def clustered(fit: "Fit", X: Array, groups: Array, kind: str) -> tuple[Array, Array]:
    n = len(X)
    codes = jnp.unique(groups, return_inverse=True, size=n)[1]
    sums = jax.ops.segment_sum(_scores(fit, fit.basis.whiten_rows(X)).T, codes, n)
    count = (jax.ops.segment_sum(fit.weights, codes, n) > 0).sum().astype(X.dtype)
    count = jnp.where((count > 1) & (groups == groups).all(), count, jnp.nan)
    meat = matmul(sums.T, sums) * count / (count - 1)
    meat = meat * (fit.n_obs - 1) / fit.df_resid if kind == "HC1" else meat
    return meat, jnp.where(jnp.isinf(fit.df_test), fit.df_test, count - 1)


def newey_west(fit: "Fit", X: Array, lags: Array | None) -> tuple[Array, Array]:
    n = len(X)
    if lags is None:
        lags = jnp.floor(4 * (fit.n_obs / 100) ** (2 / 9)).astype(X.dtype)
    scores = _scores(fit, fit.basis.whiten_rows(X)).T[present_first(fit.weights)]
    padded = jnp.pad(scores, [(n, 0), (0, 0)])

    def add(lag: Array, past: Array) -> Array:
        return past + (1 - lag / (lags + 1)) * lax.dynamic_slice_in_dim(padded, n - lag, n)

    last = jnp.minimum(jnp.nan_to_num(lags), n).astype(jnp.int32)
    half = matmul(scores.T, lax.fori_loop(jnp.int32(1), last + 1, add, scores / 2))
    return jnp.where(jnp.isnan(lags), jnp.nan, half + half.T), fit.df_test
