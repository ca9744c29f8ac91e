"""The unpenalised estimates of a family: where Newton's method starts, and on which columns."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._base import control
from jaxreg._base.numeric import eps, matmul, ratio
from jaxreg._base.program import Program
from jaxreg._base.status import Status
from jaxreg._families import Cox, Gaussian, Multinomial
from jaxreg._inference import derivatives, least_squares, likelihood, newton, overdispersion
from jaxreg._inference.curvature import Loss
from jaxreg._inference.design import Basis


class Estimate(NamedTuple):
    params: Array  # (q, outputs) 0 where aliased
    eta: Array  # (outputs, n)
    basis: Basis
    steps: Array
    status: Array
    x_mean: Array  # (p,) not finite if any value in the column is not
    log_theta: Array | None = None  # of a family that lacks theta


def estimate(loss: Loss, X: Array, offset: Array, intercept: bool) -> Estimate:
    """`offset` is (outputs, n)."""
    found = control.constant(lambda: _estimate(loss, X, offset, intercept))
    if not control.differentiating():
        return found
    if found.log_theta is not None:
        found = found._replace(
            log_theta=overdispersion.attach(found.log_theta, loss, X, offset, *found[:3])
        )
        loss = loss.at(found.log_theta)
    params, eta, basis = derivatives.attach(loss, X, offset, *found[:3])
    return found._replace(params=params, eta=eta, basis=basis)


def _estimate(loss: Loss, X: Array, offset: Array, intercept: bool) -> Estimate:
    # Where theta is to be estimated, the search begins at 1.
    log_theta = jnp.zeros((), X.dtype) if loss.family.lacks_theta else None
    family, y, weights = loss.at(log_theta)
    if isinstance(family, Gaussian):
        projection, params, residuals, *_ = least_squares.solve(
            X, (y - offset).T, weights, intercept
        )
        steps, status = jnp.int32(1), jnp.int32(Status.OK)
        return Estimate(params, y - residuals.T, projection.basis, steps, status, projection.x_mean)
    if isinstance(family, Cox):
        return _proportional_hazards(loss, X, offset, family.strata)

    target, k = jnp.zeros((len(X), 1), X.dtype), loss.n_outputs
    if likelihood.has_known_link(family):
        # The first step of iteratively reweighted least squares needs no coefficients.
        eta = family.link(likelihood.starting_mean(family, y, weights))
        weights = likelihood.information(family, eta, y, weights)
        target = (eta - offset + ratio(family.residual(eta, y, loss.weights), weights)).T
    basis, level, effects, x_mean, _ = least_squares.project(X, target, weights, intercept)
    effects = jnp.broadcast_to(effects.T, (k, len(effects)))
    optimum = newton.minimise(loss, X, basis, effects, offset + level, weights.sum(), log_theta)
    params = basis.uncentre(optimum.coef.T).at[0].add(level)
    basis = Basis(basis.centre, optimum.root, jnp.repeat(basis.aliased, k))
    return Estimate(
        params, optimum.eta, basis, optimum.steps, optimum.status, x_mean, optimum.log_theta
    )


def _proportional_hazards(loss: Loss, X: Array, offset: Array, strata: Array | None) -> Estimate:
    """A column is aliased if it is constant within strata, among the rows that are ever at risk."""
    n, within = len(X), X
    observed = loss.y.to_rows(loss.y.is_event.astype(X.dtype), n) * loss.weights
    exposure = ratio(observed - loss.score(jnp.zeros((1, n), X.dtype))[0], loss.weights)
    weights = jnp.where(exposure > 8 * eps(X) * exposure.max(), loss.weights, 0)
    weights = jnp.where(weights.any(), weights, loss.weights)
    if strata is not None:
        codes = jnp.unique(strata, return_inverse=True, size=n)[1]
        present = jnp.where(weights > 0, jnp.arange(n, dtype=jnp.int32), 0)
        within = X - X[jnp.zeros_like(present).at[codes].max(present)[codes]]
    full, _, _, x_mean, _ = least_squares.project(within, 0 * X[:, :1], weights, True)
    basis = Basis(None, full.root[1:, 1:], full.aliased[1:])
    mass = observed.sum()
    optimum = newton.minimise(loss, within - x_mean, basis, jnp.zeros_like(X[:1]), offset, mass)
    eta = matmul(X, optimum.coef.T).T + offset
    basis = Basis(None, optimum.root, basis.aliased)
    return Estimate(optimum.coef.T, eta, basis, optimum.steps, optimum.status, x_mean)


def _with_intercept(loss: Loss, offset: Array) -> Array:
    return estimate(loss, jnp.ones_like(loss.weights)[:, None], offset, intercept=False).eta


_WITH_INTERCEPT = Program(_with_intercept, differentiable=True)


def null_deviance(loss: Loss, offset: Array | None, intercept: bool) -> Array:
    """Of the model with the offset and the intercept alone."""
    family, y, weights = loss
    eta = jnp.zeros((loss.n_outputs, len(weights)), weights.dtype) if offset is None else offset
    if intercept and offset is None and isinstance(family, Multinomial) and not family.overridden:
        shares = matmul(y, weights / weights.sum())
        logs = jnp.log(jnp.maximum(shares, jnp.finfo(eta.dtype).tiny))
        eta += (logs[1:] - logs[0])[:, None]
    elif intercept and offset is None and likelihood.has_known_link(family):
        eta += family.link((weights * y).sum() / weights.sum())
        # At the edge of its range the mean has no link, and fits every row exactly.
        return jnp.where(jnp.isinf(eta[0, 0]), 0, family.deviance(eta[0], y, weights))
    elif intercept:
        eta = _WITH_INTERCEPT(loss, eta)
    return family.deviance(loss.predictor(eta), y, weights)
