"""The unpenalised estimates of a family: where Newton's method starts, and on which columns."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._core import control
from jaxreg._core.numeric import eps, matmul, ratio
from jaxreg._core.program import Program
from jaxreg._core.status import Status
from jaxreg.inference import derivatives, least_squares, newton
from jaxreg.inference.curvature import Loss
from jaxreg.inference.design import Basis
from jaxreg.inference.sums import largest, norm


class Estimate(NamedTuple):
    params: Array  # (q, outputs) 0 where aliased
    eta: Array  # (outputs, n)
    basis: Basis
    steps: Array
    status: Array
    x_mean: Array  # (p,) not finite if any value in the column is not
    diverging: Array  # (q, outputs)
    log_theta: Array | None = None  # of a family that lacks theta


def estimate(loss: Loss, X: Array, offset: Array, intercept: bool) -> Estimate:
    """`offset` is (outputs, n)."""
    found = control.constant(lambda: _estimate(loss, X, offset, intercept))
    if not control.differentiating():
        return found
    if found.log_theta is not None:
        found = found._replace(
            log_theta=derivatives.attach_theta(found.log_theta, loss, X, offset, *found[:3])
        )
        loss = loss.at(found.log_theta)
    params, eta, basis = derivatives.attach(loss, X, offset, *found[:3])
    return found._replace(params=params, eta=eta, basis=basis)


def _estimate(loss: Loss, X: Array, offset: Array, intercept: bool) -> Estimate:
    # Where theta is to be estimated, the search begins at 1.
    log_theta = jnp.zeros((), X.dtype) if loss.family.lacks_theta else None
    family, y, weights = loss.at(log_theta)
    if family.quadratic:
        projection, params, residuals, *_ = least_squares.solve(
            X, (y - offset).T, weights, intercept
        )
        steps, status = jnp.int32(1), _status(jnp.int32(Status.OK), projection.is_rough)
        eta, none = y - residuals.T, jnp.zeros(params.shape, bool)
        return Estimate(params, eta, projection.basis, steps, status, projection.x_mean, none)
    if family.couples_rows:
        return _proportional_hazards(loss, X, offset, getattr(family, "strata", None))

    target, k = jnp.zeros((X.shape[0], 1), X.dtype), loss.n_outputs
    if family.has_known_link:
        # The first step of iteratively reweighted least squares needs no coefficients.
        eta = family.link(family.starting_mean(y, weights))
        weights = family.information(eta, y, weights)
        target = (eta - offset + ratio(family.residual(eta, y, loss.weights), weights)).T
    basis, level, effects, x_mean, _, is_rough = least_squares.project(
        X, target, weights, intercept
    )
    effects = jnp.broadcast_to(effects.T, (k, len(effects)))
    optimum = newton.minimise(loss, X, basis, effects, offset + level, weights.sum(), log_theta)
    params = basis.uncentre(optimum.coef.T).at[0].add(level)
    return _estimate_from(optimum, basis, params, optimum.eta, x_mean, is_rough)


def _estimate_from(
    optimum: newton.Estimate,
    start: Basis,
    params: Array,
    eta: Array,
    x_mean: Array,
    is_rough: Array,
) -> Estimate:
    basis = Basis(start.centre, optimum.root, jnp.repeat(start.aliased, len(eta)))
    diverging = (optimum.status == Status.SEPARATED) & _running_off(optimum.drift.T, start, basis)
    status = _status(optimum.status, is_rough)
    return Estimate(params, eta, basis, optimum.steps, status, x_mean, diverging, optimum.log_theta)


def _status(status: Array, is_rough: Array) -> Array:
    return jnp.where(is_rough & (status == Status.OK), jnp.int32(Status.NOT_CONVERGED), status)


def _running_off(drift: Array, start: Basis, end: Basis) -> Array:
    """Which estimates of a separated fit are still moving, or have lost all their information."""
    unit = norm(start.params_root, axis=0)[:, None]
    speed = ratio(jnp.abs(start.uncentre(drift)), unit)
    se = norm(end.params_root, axis=0).reshape(drift.shape)
    little = eps(drift) ** 0.25
    settled = (speed < little * largest(speed.ravel())) & (little * se < unit)
    return ~settled & ~start.aliased[:, None]


def _proportional_hazards(loss: Loss, X: Array, offset: Array, strata: Array | None) -> Estimate:
    """A column is aliased if it is constant within strata, among the rows that are ever at risk."""
    n, within = X.shape[0], X
    observed = loss.y.to_rows(loss.y.is_event.astype(X.dtype), n) * loss.weights
    exposure = ratio(observed - loss.score(jnp.zeros((1, n), X.dtype))[0], loss.weights)
    weights = jnp.where(exposure > 8 * eps(X) * exposure.max(), loss.weights, 0)
    weights = jnp.where(weights.any(), weights, loss.weights)
    if strata is not None:
        codes = jnp.unique(strata, return_inverse=True, size=n)[1]
        present = jnp.where(weights > 0, jnp.arange(n, dtype=jnp.int32), 0)
        within = X - X[jnp.zeros_like(present).at[codes].max(present)[codes]]
    full, _, _, x_mean, _, is_rough = least_squares.project(within, 0 * X[:, :1], weights, True)
    basis = Basis(None, full.root[1:, 1:], full.aliased[1:])
    mass = observed.sum()
    optimum = newton.minimise(loss, within - x_mean, basis, jnp.zeros_like(X[:1]), offset, mass)
    eta = matmul(X, optimum.coef.T).T + offset
    return _estimate_from(optimum, basis, optimum.coef.T, eta, x_mean, is_rough)


def _with_intercept(loss: Loss, offset: Array) -> Array:
    return estimate(loss, jnp.ones_like(loss.weights)[:, None], offset, intercept=False).eta


_WITH_INTERCEPT = Program(_with_intercept, differentiable=True)


def null_deviance(loss: Loss, offset: Array | None, intercept: bool) -> Array:
    """Of the model with the offset and the intercept alone."""
    family, y, weights = loss
    eta = jnp.zeros((loss.n_outputs, weights.shape[0]), weights.dtype) if offset is None else offset
    if intercept and offset is None and family.shift_invariant and family.canonical:
        shares = matmul(y, weights / weights.sum())
        logs = jnp.log(jnp.maximum(shares, jnp.finfo(eta.dtype).tiny))
        eta += (logs[1:] - logs[0])[:, None]
    elif intercept and offset is None and family.has_known_link:
        eta += family.link((weights * y).sum() / weights.sum())
        # At the edge of its range the mean has no link, and fits every row exactly.
        return jnp.where(jnp.isinf(eta[0, 0]), 0, family.deviance(eta[0], y, weights))
    elif intercept:
        eta = _WITH_INTERCEPT(loss, eta)
    return family.deviance(loss.predictor(eta), y, weights)
