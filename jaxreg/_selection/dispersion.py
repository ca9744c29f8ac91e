"""Estimates of the noise that do not depend on the model being judged.

They are standard deviations, since a variance can overflow or underflow where y does not.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._base.code_memory import evictable
from jaxreg._cv.api import lasso_cv
from jaxreg._cv.result import CrossValidation, choose
from jaxreg._inference import glm, likelihood, ols
from jaxreg._model.problems import is_least_squares
from jaxreg._path.request import Request
from jaxreg._path.result import Path
from jaxreg._selection.criteria import n_intercepts, row_weights
from jaxreg._selection.deviance import norm

_ENOUGH = 20  # residual degrees of freedom
_LEAST_SHARE = 0.1  # of the rows, for those of a lasso


def model_options(request: Request) -> dict[str, Any]:
    """What any fit to the same rows takes."""
    names = ("family", "weights", "offset", "intercept")
    return {name: getattr(request, name) for name in names}


@evictable
@jax.jit
def left_by(request: Request, fit: Path) -> tuple[Array, Array]:
    """The root of Pearson's dispersion about a lasso fit, and its residual degrees of freedom."""
    weights, family = row_weights(request), request.family
    eta = fit.predict(request.X, offset=request.offset)
    if is_least_squares(family):
        residuals = (request.y - eta).T * jnp.sqrt(weights)
    else:
        information = likelihood.information(family, eta, request.y, weights)
        residuals = family.residual(eta, request.y, weights) / jnp.sqrt(information)
    left = ((weights > 0).sum() - fit.df) * request.outputs - n_intercepts(request)
    left = jnp.where(left > 0, left, jnp.nan).astype(eta.dtype)
    return norm(jnp.where(weights > 0, residuals, 0).ravel()) / jnp.sqrt(left), left


@evictable
@jax.jit
def best_with_residuals(request: Request, cv: CrossValidation) -> Path:
    """The best of the fits that leave enough residual degrees of freedom to judge the noise by."""
    rows = (row_weights(request) > 0).sum()
    roomy = rows - cv.path.df - request.intercept >= _LEAST_SHARE * rows
    best = choose(cv.lambdas, jnp.where(roomy | ~roomy.any(), cv.mean, jnp.nan), cv.se)[0]
    status = jnp.where(best < len(cv.mean), cv.status[best], cv.status.max())
    return dataclasses.replace(cv.path.at(best), status=status)


def leaves_enough_rows(n: int, p: int) -> bool:
    return n - p - 1 >= min(_ENOUGH, n / 2)


def estimate_sigma(request: Request) -> Array:
    """From the fit of all columns, if it leaves enough rows, and else from a lasso's."""
    X, y, (n, p) = request.X, request.y, request.X.shape
    if not leaves_enough_rows(n, p):
        cv = lasso_cv(X, y, folds=min(10, n), **model_options(request))
        return left_by(request, best_with_residuals(request, cv))[0]
    if not is_least_squares(request.family):
        return jnp.sqrt(glm(X, y, **model_options(request)).dispersion)
    y = y if request.offset is None else y - request.offset
    sigma = ols(X, y, weights=request.weights, intercept=request.intercept).sigma
    return norm(sigma) / len(sigma) ** 0.5 if sigma.ndim else sigma
