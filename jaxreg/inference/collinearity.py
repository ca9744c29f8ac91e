"""Checks on the columns of one fit, from its triangular factor alone."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg.inference.reports import Inflation
from jaxreg.inference.sums import norm

if TYPE_CHECKING:
    from jaxreg.inference.fit import Fit


def _unit_columns(matrix: Array) -> Array:
    return matrix / norm(matrix, axis=0)


def _inverse(triangle: Array) -> Array:
    identity = jnp.eye(len(triangle), dtype=triangle.dtype)
    return lax.linalg.triangular_solve(triangle, identity, left_side=True, lower=True)


def inflation(fit: "Fit", terms: tuple[int, ...]) -> Inflation:
    """`terms` numbers each column's term from 0."""
    start = int(fit.has_intercept)
    aliased = fit.basis.aliased[start:]
    root = _unit_columns(fit.basis.root[start:, start:] + jnp.diag(aliased))
    # A term's factor is the determinant of its block of the covariance, times that of the inverse.
    factors = jnp.stack([root.T, _inverse(root)])
    codes = np.array(terms)
    sizes = np.bincount(codes)
    log_vif, df = jnp.zeros(len(sizes), root.dtype), jnp.zeros(len(sizes), jnp.int32)
    for size in np.unique(sizes):
        (alike,) = np.nonzero(sizes == size)
        columns = np.stack([np.flatnonzero(codes == term) for term in alike])
        if size == 1:
            volumes = norm(factors[:, columns])
        else:
            volumes = jnp.linalg.qr(factors[:, columns].mT, mode="r").diagonal(0, -2, -1)
        log_vif = log_vif.at[alike].set(2 * jnp.log(jnp.abs(volumes)).sum((0, 2)))
        df = df.at[alike].set((~aliased[columns]).sum(1, dtype=jnp.int32))
    log_vif = jnp.where(df > 0, log_vif, jnp.nan)
    return Inflation(jnp.exp(log_vif), df, jnp.exp(log_vif / (2 * df)))


def condition_number(fit: "Fit", scaled: bool) -> Array:
    aliased = fit.basis.aliased
    root = fit.basis.params_root + jnp.diag(aliased)
    # The rows of `factor` have the inner products of the model's columns.
    factor = _inverse(fit.basis.root + jnp.diag(aliased))
    if fit.basis.centre is not None:
        factor += jnp.pad(fit.basis.centre, (1, 0))[:, None] * factor[0]
    if scaled:
        lengths = norm(factor)
        root, factor = root * lengths, factor / lengths[:, None]
    # A largest singular value is accurate, where a smallest may be all rounding error.
    largest = jnp.linalg.svd(jnp.stack([root, factor]), compute_uv=False)[:, 0]
    return jnp.where(aliased.any() & ~jnp.isnan(root[0, 0]), jnp.inf, largest.prod())
