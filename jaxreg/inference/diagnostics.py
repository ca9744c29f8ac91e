"""Checks on the rows, residuals and columns of one fit. None forms the hat matrix.

See Cook (1977), Durbin and Watson (1950), Koenker (1981) for the test of Breusch and Pagan (1979),
and Fox and Monette (1992) for the variance inflation of a term."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core.numeric import eps, ratio, singular_values
from jaxreg._core.sums import norm
from jaxreg.inference import least_squares
from jaxreg.inference.results import Estimates, HypothesisTest, Inflation, Influence


def leverage_noise(fit: Estimates, leverage: Array) -> Array:
    """How far from 1 a leverage of 1 may come out."""
    # Leverages sum to the rank, so the error in their sum shows how far they can be trusted.
    noise = 100 * eps(leverage) + 4 * jnp.abs(leverage.sum() - fit.rank)
    # An iterative fit has the information of its last step but one.
    return jnp.minimum(noise + fit._iterative * eps(leverage) ** 0.4, 1e-3)


def leverage_of(fit: Estimates, whitened: Array) -> Array:
    leverage = ((whitened * jnp.sqrt(fit.information)) ** 2).sum(0)
    return jnp.where(leverage > 1 - leverage_noise(fit, leverage), 1, leverage)


def remainder(leverage: Array) -> Array:
    """1 - leverage; NaN for a row that the others cannot predict."""
    return jnp.where(leverage < 1, 1 - leverage, jnp.nan)


def present_first(weights: Array) -> Array:
    """The rows in order, with those of weight 0 moved to the end."""
    return jnp.argsort(weights == 0, stable=True)


def influence(fit: Estimates, X: Array) -> Influence:
    leverage = leverage_of(fit, fit.basis.whiten_rows(X))
    left = remainder(leverage)
    deviance, pearson = fit.deviance_residuals / fit.sigma, fit.pearson_residuals / fit.sigma
    studentized = jnp.sign(deviance) * jnp.sqrt(deviance**2 + leverage * pearson**2 / left)
    if fit.estimates_dispersion:
        others = jnp.maximum((deviance**2).sum() - deviance**2 / left, 0)
        studentized /= jnp.sqrt(others / jnp.where(fit.df_resid > 1, fit.df_resid - 1, jnp.nan))
    return Influence(
        leverage,
        standardized=deviance / jnp.sqrt(left),
        studentized=studentized,
        cooks_distance=(pearson / left) ** 2 * leverage / fit.rank,
        press=((fit.pearson_residuals / left) ** 2).sum(),
    )


def durbin_watson(fit: Estimates) -> Array:
    residuals = fit.pearson_residuals[present_first(fit.weights)]
    changes = jnp.where(jnp.arange(1, residuals.shape[0]) < fit.n_obs, jnp.diff(residuals), 0)
    return (norm(changes) / norm(residuals)) ** 2


def breusch_pagan(fit: Estimates, X: Array) -> HypothesisTest:
    squares = (fit.pearson_residuals / fit.sigma)[:, None] ** 2
    solution = least_squares.solve(X, squares, (fit.weights > 0).astype(X.dtype), intercept=True)
    explained = (solution.projection.effects[1:] ** 2).sum()
    r2 = ratio(explained, explained + solution.residual_norm[0] ** 2)
    df = (~solution.projection.basis.aliased[1:]).sum(dtype=jnp.int32)
    return HypothesisTest.of(fit.n_obs * r2, df, jnp.inf)


def _unit_columns(matrix: Array) -> Array:
    return matrix / norm(matrix, axis=0)


def _inverse(triangle: Array) -> Array:
    identity = jnp.eye(len(triangle), dtype=triangle.dtype)
    return lax.linalg.triangular_solve(triangle, identity, left_side=True, lower=True)


def inflation(fit: Estimates, terms: tuple[int, ...]) -> Inflation:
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


def condition_number(fit: Estimates, scaled: bool) -> Array:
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
    largest = jax.vmap(singular_values)(jnp.stack([root, factor]))[:, 0]
    return jnp.where(aliased.any() & ~jnp.isnan(root[0, 0]), jnp.inf, largest.prod())


class Roc(NamedTuple):
    """Rates among the rows that score at least as high as each, from the highest score down."""

    false_positive: Array  # (n,)
    true_positive: Array  # (n,)
    area: Array  # ()


@jax.jit
def roc(score: Array, y: Array, weights: Array) -> Roc:
    """y is 0, 1 or a proportion. Tied rows share one point. NaN unless both classes have weight."""
    rank, no, yes = lax.sort((-score, weights * (1 - y), weights * y), num_keys=1)
    last_tied = jnp.searchsorted(rank, rank, side="right") - 1
    false, true = (jnp.cumsum(x)[last_tied] / x.sum() for x in (no, yes))
    return Roc(false, true, jnp.trapezoid(jnp.append(0, true), jnp.append(0, false)))
