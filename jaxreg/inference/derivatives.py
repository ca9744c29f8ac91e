"""How unpenalised estimates, and the root of their covariance, move with the data.

Everything is worked out in the basis that the fit found, where the information is the identity
however ill-conditioned X is.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxreg._core import implicit
from jaxreg._core.numeric import matmul
from jaxreg._core.sums import weighted_gram
from jaxreg.inference.basis import Basis, model_matrix
from jaxreg.inference.loss import Loss


class Squares(NamedTuple):
    """The loss of `ols`, with minus the residuals of each response as its linear predictor."""

    weights: Array

    def score(self, eta: Array) -> Array:
        return -self.weights * eta


class _Given(NamedTuple):
    loss: Loss | Squares
    X: Array
    basis: Basis
    eta: Array  # (outputs, n) with the estimates held as they are


def _shift(move: Array, given: _Given) -> tuple[Array, Array]:
    """What a move in the basis does to the coefficients of `model_matrix`, and the new eta."""
    theta = matmul(given.basis.root.T, move).reshape(-1, len(given.eta))
    return theta, given.eta + given.basis.predictor(given.X, theta).T


def _slope(move: Array, given: _Given) -> Array:
    basis, score = given.basis, given.loss.score(_shift(move, given)[1])
    return matmul(basis.root, basis.correlate(given.X, score).reshape(move.shape))


def _solve(_: Array, given: _Given, push: Array) -> Array:
    loss = given.loss
    if isinstance(loss, Squares) or loss.family.observed_is_expected:
        return push
    return jnp.linalg.solve(_information(given, expected=False), push)


def _information(given: _Given, expected: bool) -> Array:
    loss, X, basis, eta = given
    columns, aliased = model_matrix(X, basis.centre).T, jnp.diag(basis.aliased)
    if len(columns) < len(basis.root):
        assert isinstance(loss, Loss)
        return matmul(matmul(basis.root, loss.hessian(eta, columns)), basis.root.T) + aliased
    columns = matmul(basis.root, columns)
    if isinstance(loss, Squares):
        return weighted_gram(columns, loss.weights) + aliased
    if expected and not loss.family.observed_is_expected:
        weights = loss.family.information(eta[0], loss.y, loss.weights)
        return weighted_gram(columns, weights) + aliased
    return loss.hessian(eta, columns) + aliased


def _root(given: _Given) -> Array:
    lower = jnp.linalg.cholesky(_information(given, expected=True))
    return solve_triangular(lower, given.basis.root, lower=True)


def _linear_predictor(X: Array, slopes: Array, offset: Array) -> Array:
    return offset + matmul(X, slopes).T


def attach(
    loss: Loss | Squares, X: Array, offset: Array, params: Array, eta: Array, basis: Basis
) -> tuple[Array, Array, Basis]:
    """(q, outputs) `params`, `eta` and `basis`, with derivatives in the first three arguments."""
    eta = implicit.moving_as(_linear_predictor, eta, X, params[-X.shape[1] :], offset)
    given = _Given(loss, X, basis, eta)
    still = jnp.zeros_like(params).reshape(len(basis.root), -1)
    theta, moved = _shift(implicit.at_optimum(_slope, _solve, still, given), given)
    # Least squares has a Hessian that the responses do not touch.
    now = given._replace(eta=jnp.zeros(eta.shape) if isinstance(loss, Squares) else moved)
    root = implicit.moving_as(_root, basis.root, now)
    return params + basis.uncentre(theta), moved, dataclasses.replace(basis, root=root)


def theta_standard_error(loss: Loss, eta: Array) -> Array:
    """Of the estimate of theta in `loss`, from the observed information at these means."""
    estimate = vars(loss.family)["theta"]
    is_infinite = jnp.isinf(estimate)
    theta = jnp.where(is_infinite, 1, estimate)
    one = jnp.ones_like(theta)
    curvature = jax.jvp(lambda t: loss.theta_score(t, eta), (jnp.log(theta),), (one,))[1]
    return jnp.where(is_infinite, jnp.inf, theta * lax.rsqrt(jnp.where(is_infinite, 1, -curvature)))


def _profile_slope(log_theta: Array, given: tuple[Any, ...]) -> Array:
    """With the coefficients following theta. An infinite theta stays where it is."""
    is_infinite, loss, *rest = given
    eta = attach(loss.at(log_theta), *rest)[1]
    return jnp.where(is_infinite, -log_theta, loss.theta_score(log_theta, eta))


def _profile_solve(log_theta: Array, given: tuple[Any, ...], push: Array) -> Array:
    one = jnp.ones_like(log_theta)
    return -push / jax.jvp(lambda t: _profile_slope(t, given), (log_theta,), (one,))[1]


def attach_theta(
    log_theta: Array, loss: Loss, X: Array, offset: Array, params: Array, eta: Array, basis: Basis
) -> Array:
    """`log_theta`, with derivatives in `loss`, `X` and `offset`."""
    is_infinite = jnp.isinf(log_theta)
    given, start = (
        (is_infinite, loss, X, offset, params, eta, basis),
        jnp.where(is_infinite, 0, log_theta),
    )
    moving = implicit.at_optimum(_profile_slope, _profile_solve, start, given)
    return jnp.where(is_infinite, jnp.inf, moving)
