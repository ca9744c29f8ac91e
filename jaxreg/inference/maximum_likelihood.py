"""The unpenalised estimates of a family: where Newton's method starts, and on which columns.

Newton's method runs on columns that are made orthonormal beforehand, so that the Hessian is well
conditioned whatever X is.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control, newton
from jaxreg._core.numeric import eps, matmul, once, ratio
from jaxreg._core.program import Program
from jaxreg._core.pytree import select
from jaxreg._core.status import Status
from jaxreg._core.sums import largest, norm, summed, times, weighted_gram
from jaxreg.inference import derivatives, least_squares
from jaxreg.inference.basis import Basis, inverse_root
from jaxreg.inference.loss import Loss

_MOST_STEPS = 200
_LONGEST_MOVE = 4.0  # a longer one may land where the curvature rounds to 0
_FAR = 32.0  # steps; a loss that is flat and has not risen this far ahead has no minimum
_NEEDS_NEW_BASIS = -2  # beside the `Status` codes


class Estimate(NamedTuple):
    params: Array  # (q, outputs) 0 where aliased
    eta: Array  # (outputs, n)
    basis: Basis
    steps: Array
    status: Array
    x_mean: Array  # (p,) not finite if any value in the column is not
    diverging: Array  # (q, outputs)
    log_theta: Array | None = None  # of a family that lacks theta


class _Optimum(NamedTuple):
    coef: Array  # (outputs, q) the coefficients of `model_matrix`
    eta: Array  # (outputs, n)
    root: Array  # (q outputs, q outputs) of the inverse information, as in `Basis`
    steps: Array
    status: Array
    log_theta: Array | None
    drift: Array  # (outputs, q) the last step, if the loss had levelled out by then; else 0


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
    optimum = _minimise(loss, X, basis, effects, offset + level, weights.sum(), log_theta)
    params = basis.uncentre(optimum.coef.T).at[0].add(level)
    return _estimate_from(optimum, basis, params, optimum.eta, x_mean, is_rough)


def _estimate_from(
    optimum: _Optimum, start: Basis, params: Array, eta: Array, x_mean: Array, is_rough: Array
) -> Estimate:
    basis = Basis(start.centre, optimum.root, jnp.repeat(start.aliased, len(eta)))
    diverging = (optimum.status == Status.SEPARATED) & _diverging(optimum.drift.T, start, basis)
    status = _status(optimum.status, is_rough)
    return Estimate(params, eta, basis, optimum.steps, status, x_mean, diverging, optimum.log_theta)


def _status(status: Array, is_rough: Array) -> Array:
    return jnp.where(is_rough & (status == Status.OK), jnp.int32(Status.NOT_CONVERGED), status)


def _diverging(drift: Array, start: Basis, end: Basis) -> Array:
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
    optimum = _minimise(loss, within - x_mean, basis, jnp.zeros_like(X[:1]), offset, mass)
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


class _Memory(NamedTuple):
    """Beside an iterate, whose point is eta."""

    position: Array  # (outputs, q) in the basis
    direction: Array  # (outputs, q) the next step, in the basis
    move: Array  # the largest relative change that it makes to eta
    drifting: Array  # whether the loss is flat although the steps do not shrink
    root: Array
    log_theta: Array | None


def _combine(coefficients: Array, columns: Array) -> Array:
    if len(coefficients) > 1:
        return matmul(coefficients, columns)
    return matmul(coefficients[0], columns)[None]


def _accepts(now: newton.State, slope: Array) -> Array:
    """Whether the loss has hardly begun to rise again."""
    move = now.length * now.memory.move
    return (slope <= jnp.where(move < 0.1, 0.5, 0.01) * now.decrement) | ~(move > eps(slope))


def _advance(
    loss: Loss, columns: Array, aliased: Array, mass: Array, now: newton.State, score: Array
) -> newton.State:
    double, last = columns.dtype == jnp.float64, now.memory
    unbounded = now.length == _FAR
    now = now._replace(length=jnp.where(unbounded, 0, now.length))
    eta, position = now.trial, last.position + now.length * last.direction
    log_theta = last.log_theta
    if log_theta is not None:
        # Theta is nearly orthogonal to the coefficients, so little is lost by taking turns.
        updated = loss.at(log_theta).family.update(eta[0], loss.y, loss.weights)
        log_theta = jnp.log(vars(updated)["theta"])
        loss = loss.at(log_theta)
        score = loss.score(eta)

    root, inflation = inverse_root(loss.hessian(eta, columns) + jnp.diag(aliased))
    whitened = summed(root * once(times(columns, score.T)).ravel(), 1)
    direction = once(summed(root * once(whitened)[:, None], 0)).reshape(len(columns), -1).T
    change, decrement = _combine(direction, columns), summed(whitened**2, 0)
    # A user's linear predictor may be in any units.
    unitless = loss.family.is_unitless
    size = jnp.abs(eta) + (1 if unitless else jnp.abs(eta).mean() + jnp.abs(change).mean() + 1e-30)
    move = largest(jnp.where(loss.weights > 0, change / size, 0).ravel())

    stuck = (move > last.move / 2) & (last.move > 0)
    settled = (move < (2e-8 if double else 5e-5)) | (decrement < eps(eta) ** 2 * mass)
    settled |= stuck & (move < (1e-6 if double else 1e-3))
    if log_theta is not None:
        # On a flat ridge, theta moves far more than the means do.
        moving = jnp.abs(log_theta - last.log_theta) > 1e-4
        settled &= ~moving | (now.steps > _MOST_STEPS // 2)
    worst = largest(inflation)
    broken = ~jnp.isfinite(decrement + worst)
    renew = (worst > (1e5 if double else 1e2)) & (len(eta) == 1)
    flat, exhausted = decrement < eps(eta) ** 0.8 * mass, now.steps >= _MOST_STEPS
    # In our families, the information vanishes only as fitted values reach the edge of their range.
    vanished = unitless & ((broken & (now.steps > 0)) | (exhausted & flat))
    endings = [
        (unbounded | vanished | (broken & last.drifting), Status.SEPARATED),
        (broken | exhausted, Status.NOT_CONVERGED),
        (renew, _NEEDS_NEW_BASIS),
        (settled, Status.OK),
    ]
    status = jnp.int32(newton.RUNNING)
    for reached, code in reversed(endings):
        status = jnp.where(reached, jnp.int32(code), status)
    drifting = stuck & (move > 0.005) & flat
    # The last sound step tells which estimates run off, and has the information of the others.
    direction, decrement, root = select(
        (unbounded | broken) & (last.move > 0),
        (last.direction, now.decrement, last.root),
        (direction, decrement, root),
    )
    length = jnp.where(drifting, _FAR, _LONGEST_MOVE / jnp.maximum(move, _LONGEST_MOVE))
    memory = _Memory(position, direction, move, drifting, root, log_theta)
    return newton.State(eta, change, decrement, length, status, now.steps, memory)


def _minimise(
    loss: Loss,
    X: Array,
    basis: Basis,
    effects: Array,
    offset: Array,
    mass: Array,
    log_theta: Array | None = None,
) -> _Optimum:
    """Start from (outputs, q) `effects` in a `basis` made with weights that sum to `mass`.

    A family that lacks theta has it estimated too, starting from `log_theta`.
    """
    k, q = effects.shape
    aliased, zero = jnp.repeat(basis.aliased, k), jnp.zeros((), X.dtype)

    def in_basis(state: tuple[_Optimum, Array]) -> tuple[_Optimum, Array]:
        """Iterate until done, or until the weights have changed too much for this basis."""
        before, position = state
        whitener = before.root if k == 1 else basis.root
        columns = dataclasses.replace(basis, root=whitener).whiten_rows(X)
        still, no = jnp.zeros_like(position), jnp.bool_(False)
        first = _Memory(position, still, zero, no, before.root, before.log_theta)
        now = newton.minimise(
            lambda now: loss.at(now.memory.log_theta).score(now.trial),
            lambda now, score, _: _advance(loss, columns, aliased, mass, now, score),
            newton.State.at(before.eta + _combine(position, columns), first, steps=before.steps),
            _MOST_STEPS + 1,  # `_advance` ends the last step itself
            accepts=_accepts,
            shorten=lambda length: jnp.minimum(length / 2, 1),
            line_search=True,
        )
        position, direction, _, _, root, log_theta = now.memory
        done = now.status == Status.OK
        eta = now.point + jnp.where(done, now.direction, 0)
        coef = before.coef + matmul(position + jnp.where(done, direction, 0), whitener)
        if not loss.family.observed_is_expected:
            expected = loss.at(log_theta).family.information(eta[0], loss.y, loss.weights)
            final = inverse_root(weighted_gram(columns, expected) + jnp.diag(aliased))[0]
            root = jnp.where(now.status == _NEEDS_NEW_BASIS, root, final)
        root = matmul(root, whitener if k == 1 else jnp.kron(whitener, jnp.eye(k, dtype=X.dtype)))
        drift = jnp.where(now.decrement < eps(eta) ** 0.5 * mass, matmul(direction, whitener), 0)
        optimum = _Optimum(coef, eta, root, now.steps, now.status, log_theta, drift)
        return optimum, still

    start = _Optimum(
        coef=jnp.zeros_like(effects),
        eta=jnp.broadcast_to(offset, (k, X.shape[0])),
        root=basis.root if k == 1 else jnp.zeros((q * k, q * k), X.dtype),
        steps=jnp.int32(0),
        status=jnp.int32(_NEEDS_NEW_BASIS),
        log_theta=log_theta,
        drift=jnp.zeros_like(effects),
    )
    optimum, _ = lax.while_loop(
        lambda state: state[0].status == _NEEDS_NEW_BASIS, in_basis, (start, effects)
    )
    if loss.family.couples_rows:
        # Where a column orders the event times, the risks underflow before the loss is flat.
        spread = jnp.ptp(jnp.where(loss.weights > 0, optimum.eta - offset, 0))
        ran_off = (optimum.status != Status.OK) & (spread > jnp.log(jnp.finfo(X.dtype).max) / 2)
        return optimum._replace(status=jnp.where(ran_off, Status.SEPARATED, optimum.status))
    return optimum
