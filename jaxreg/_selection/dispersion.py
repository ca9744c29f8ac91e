"""Estimates of the noise variance that do not depend on the model being judged."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._base.code_memory import evictable
from jaxreg._cv.api import lasso_cv
from jaxreg._inference import glm, likelihood, ols
from jaxreg._model.problems import is_least_squares
from jaxreg._path.request import Request
from jaxreg._path.result import Path
from jaxreg._selection.criteria import n_intercepts, row_weights

_ENOUGH = 20  # residual degrees of freedom


def model_options(request: Request) -> dict[str, Any]:
    """What any fit to the same rows takes."""
    names = ("family", "weights", "offset", "intercept")
    return {name: getattr(request, name) for name in names}


@evictable
@jax.jit
def left_by(request: Request, fit: Path) -> tuple[Array, Array]:
    """Pearson's dispersion about a lasso fit, and its residual degrees of freedom."""
    weights, family = row_weights(request), request.family
    eta = fit.predict(request.X, offset=request.offset)
    if is_least_squares(family):
        squares = ((request.y - eta).T ** 2 * weights).sum()
    else:
        information = likelihood.information(family, eta, request.y, weights)
        residuals = family.residual(eta, request.y, weights)
        squares = jnp.where(weights > 0, residuals**2 / information, 0).sum()
    left = ((weights > 0).sum() - fit.df) * request.outputs - n_intercepts(request)
    left = jnp.where(left > 0, left, jnp.nan).astype(eta.dtype)
    return squares / left, left


def leaves_enough_rows(n: int, p: int) -> bool:
    return n - p - 1 >= min(_ENOUGH, n / 2)


def estimate_dispersion(request: Request) -> Array:
    """From the fit of all columns, if it leaves enough rows, and else from a lasso's."""
    X, y, (n, p) = request.X, request.y, request.X.shape
    if not leaves_enough_rows(n, p):
        cv = lasso_cv(X, y, folds=min(10, n), **model_options(request))
        return left_by(request, cv.best())[0]
    if not is_least_squares(request.family):
        return glm(X, y, **model_options(request)).dispersion
    y = y if request.offset is None else y - request.offset
    return ols(X, y, weights=request.weights, intercept=request.intercept).dispersion.mean()
