"""Checks on the rows and residuals of one fit. None forms the hat matrix."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

from jaxreg._core.numeric import eps, ratio
from jaxreg.inference import least_squares
from jaxreg.inference.reports import HypothesisTest, Influence
from jaxreg.inference.sums import norm

if TYPE_CHECKING:
    from jaxreg.inference.fit import Fit


def leverage_noise(fit: "Fit", leverage: Array) -> Array:
    """How far from 1 a leverage of 1 may come out."""
    # Leverages sum to the rank, so the error in their sum shows how far they can be trusted.
    noise = 100 * eps(leverage) + 4 * jnp.abs(leverage.sum() - fit.rank)
    # An iterative fit has the information of its last step but one.
    return jnp.minimum(noise + fit._iterative * eps(leverage) ** 0.4, 1e-3)


def leverage_of(fit: "Fit", whitened: Array) -> Array:
    leverage = ((whitened * jnp.sqrt(fit.information)) ** 2).sum(0)
    return jnp.where(leverage > 1 - leverage_noise(fit, leverage), 1, leverage)


def remainder(leverage: Array) -> Array:
    """1 - leverage; NaN for a row that the others cannot predict."""
    return jnp.where(leverage < 1, 1 - leverage, jnp.nan)


def present_first(weights: Array) -> Array:
    """The rows in order, with those of weight 0 moved to the end."""
    return jnp.argsort(weights == 0, stable=True)


def influence(fit: "Fit", X: Array) -> Influence:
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


def durbin_watson(fit: "Fit") -> Array:
    residuals = fit.pearson_residuals[present_first(fit.weights)]
    changes = jnp.where(jnp.arange(1, residuals.shape[0]) < fit.n_obs, jnp.diff(residuals), 0)
    return (norm(changes) / norm(residuals)) ** 2


def breusch_pagan(fit: "Fit", X: Array) -> HypothesisTest:
    squares = (fit.pearson_residuals / fit.sigma)[:, None] ** 2
    solution = least_squares.solve(X, squares, (fit.weights > 0).astype(X.dtype), intercept=True)
    explained = (solution.projection.effects[1:] ** 2).sum()
    r2 = ratio(explained, explained + solution.residual_norm[0] ** 2)
    df = (~solution.projection.basis.aliased[1:]).sum(dtype=jnp.int32)
    return HypothesisTest.of(fit.n_obs * r2, df, jnp.inf)
