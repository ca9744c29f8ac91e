"""Estimates of the noise that do not depend on the model being judged.

They are standard deviations, since a variance can overflow or underflow where y does not.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._core.program import evictable
from jaxreg.cv.api import lasso_cv
from jaxreg.cv.result import CrossValidation, choose
from jaxreg.inference.glm import glm
from jaxreg.inference.ols import ols
from jaxreg.paths.result import Path
from jaxreg.paths.spec import PathSpec
from jaxreg.selection.criteria import n_intercepts, row_weights
from jaxreg.selection.deviance import norm

_ENOUGH = 20  # residual degrees of freedom
_LEAST_SHARE = 0.1  # of the rows, for those of a lasso


def model_options(spec: PathSpec) -> dict[str, Any]:
    """What any fit to the same rows takes."""
    names = ("family", "weights", "offset", "intercept")
    return {name: getattr(spec, name) for name in names}


@evictable
@jax.jit
def left_by(spec: PathSpec, fit: Path) -> tuple[Array, Array]:
    """The root of Pearson's dispersion about a lasso fit, and its residual degrees of freedom."""
    weights, family = row_weights(spec), spec.family
    eta = fit.predict(spec.X, offset=spec.offset)
    if family.quadratic:
        residuals = (spec.y - eta).T * jnp.sqrt(weights)
    else:
        information = family.information(eta, spec.y, weights)
        residuals = family.residual(eta, spec.y, weights) / jnp.sqrt(information)
    left = ((weights > 0).sum() - fit.df) * spec.outputs - n_intercepts(spec)
    left = jnp.where(left > 0, left, jnp.nan).astype(eta.dtype)
    return norm(jnp.where(weights > 0, residuals, 0).ravel()) / jnp.sqrt(left), left


@evictable
@jax.jit
def best_with_residuals(spec: PathSpec, cv: CrossValidation) -> Path:
    """The best of the fits that leave enough residual degrees of freedom to judge the noise by."""
    rows = (row_weights(spec) > 0).sum()
    roomy = rows - cv.path.df - spec.intercept >= _LEAST_SHARE * rows
    best = choose(cv.lambdas, jnp.where(roomy | ~roomy.any(), cv.mean, jnp.nan), cv.se)[0]
    status = jnp.where(best < len(cv.mean), cv.status[best], cv.status.max())
    return dataclasses.replace(cv.path.at(best), status=status)


def leaves_enough_rows(n: int, p: int) -> bool:
    return n - p - 1 >= min(_ENOUGH, n / 2)


def estimate_sigma(spec: PathSpec) -> Array:
    """From the fit of all columns, if it leaves enough rows, and else from a lasso's."""
    X, y, (n, p) = spec.X, spec.y, spec.X.shape
    if not leaves_enough_rows(n, p):
        cv = lasso_cv(X, y, folds=min(10, n), **model_options(spec))
        return left_by(spec, best_with_residuals(spec, cv))[0]
    if not spec.family.quadratic:
        return jnp.sqrt(glm(X, y, **model_options(spec)).dispersion)
    y = y if spec.offset is None else y - spec.offset
    sigma = ols(X, y, weights=spec.weights, intercept=spec.intercept).sigma
    return norm(sigma) / len(sigma) ** 0.5 if sigma.ndim else sigma
