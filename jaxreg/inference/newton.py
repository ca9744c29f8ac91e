"""Newton's method for an unpenalised loss, on columns made orthonormal beforehand.

The Hessian is then well conditioned whatever X is. Only slopes of the loss are compared, never its
values, whose differences are lost to rounding long before the estimates settle.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core.numeric import eps, matmul, once
from jaxreg._core.pytree import select
from jaxreg._core.status import Status
from jaxreg.inference.cholesky import inverse_root
from jaxreg.inference.curvature import Loss, weighted_gram
from jaxreg.inference.design import Basis
from jaxreg.inference.sums import largest, summed, times

_MOST_STEPS = 200
_LONGEST_MOVE = 4.0  # a longer one may land where the curvature rounds to 0
_FAR = 32.0  # steps; a loss that is flat and has not risen this far ahead has no minimum
_RUNNING, _NEEDS_NEW_BASIS = -1, -2  # beside the `Status` codes


class Estimate(NamedTuple):
    coef: Array  # (outputs, q) the coefficients of `model_matrix`
    eta: Array  # (outputs, n)
    root: Array  # (q outputs, q outputs) of the inverse information, as in `Basis`
    steps: Array
    status: Array
    log_theta: Array | None
    drift: Array  # (outputs, q) the last step, if the loss had levelled out by then; else 0


class _Iterate(NamedTuple):
    eta: Array  # (outputs, n)
    position: Array  # (outputs, q) in the basis
    direction: Array  # (outputs, q) the next step
    change: Array  # (outputs, n) what that does to eta
    decrement: Array  # how fast the loss falls along it
    move: Array  # the largest relative change
    drifting: Array  # whether the loss is flat although the steps do not shrink
    root: Array
    steps: Array
    status: Array
    log_theta: Array | None


def _combine(coefficients: Array, columns: Array) -> Array:
    if len(coefficients) > 1:
        return matmul(coefficients, columns)
    return matmul(coefficients[0], columns)[None]


def _search(loss: Loss, now: _Iterate) -> tuple[Array, Array]:
    """A step length at which the loss has hardly begun to rise again, and the score there."""

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        length = jnp.minimum(state[0] / 2, jnp.where(state[0] > _FAR, _FAR, 1))
        score = loss.score(now.eta + length * now.change)
        slope = -summed((score * now.change).ravel(), 0)
        allowed = jnp.where(length * now.move < 0.1, 0.5, 0.01) * now.decrement
        return length, score, (slope <= allowed) | ~(length * now.move > eps(slope))

    first = jnp.where(now.drifting, _FAR, _LONGEST_MOVE / jnp.maximum(now.move, _LONGEST_MOVE))
    start = (2 * first, jnp.zeros_like(now.eta), jnp.bool_(False))
    return lax.while_loop(lambda state: ~state[2], attempt, start)[:2]


def _step(loss: Loss, columns: Array, aliased: Array, mass: Array, now: _Iterate) -> _Iterate:
    double = columns.dtype == jnp.float64
    length, score = _search(loss.at(now.log_theta), now)
    unbounded = length == _FAR
    length = jnp.where(unbounded, 0, length)
    eta, position = now.eta + length * now.change, now.position + length * now.direction
    log_theta = now.log_theta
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
    natural = loss.family.is_unitless
    size = jnp.abs(eta) + (1 if natural else jnp.abs(eta).mean() + jnp.abs(change).mean() + 1e-30)
    move = largest(jnp.where(loss.weights > 0, change / size, 0).ravel())

    stuck = (move > now.move / 2) & (now.move > 0)
    settled = (move < (2e-8 if double else 5e-5)) | (decrement < eps(eta) ** 2 * mass)
    settled |= stuck & (move < (1e-6 if double else 1e-3))
    if log_theta is not None and now.log_theta is not None:
        # On a flat ridge, theta moves far more than the means do.
        moving = jnp.abs(log_theta - now.log_theta) > 1e-4
        settled &= ~moving | (now.steps > _MOST_STEPS // 2)
    worst = largest(inflation)
    broken = ~jnp.isfinite(decrement + worst)
    renew = (worst > (1e5 if double else 1e2)) & (len(eta) == 1)
    flat, exhausted = decrement < eps(eta) ** 0.8 * mass, now.steps >= _MOST_STEPS
    # In our families, the information vanishes only as fitted values reach the edge of their range.
    vanished = natural & ((broken & (now.steps > 0)) | (exhausted & flat))
    endings = [
        (unbounded | vanished | (broken & now.drifting), Status.SEPARATED),
        (broken | exhausted, Status.NOT_CONVERGED),
        (renew, _NEEDS_NEW_BASIS),
        (settled, Status.OK),
    ]
    status = jnp.int32(_RUNNING)
    for reached, code in reversed(endings):
        status = jnp.where(reached, jnp.int32(code), status)
    drifting = stuck & (move > 0.005) & flat
    # The last sound step tells which estimates run off, and has the information of the others.
    direction, decrement, root = select(
        (unbounded | broken) & (now.move > 0),
        (now.direction, now.decrement, now.root),
        (direction, decrement, root),
    )
    return _Iterate(
        eta,
        position,
        direction,
        change,
        decrement,
        move,
        drifting,
        root,
        now.steps + 1,
        status,
        log_theta,
    )


def minimise(
    loss: Loss,
    X: Array,
    basis: Basis,
    effects: Array,
    offset: Array,
    mass: Array,
    log_theta: Array | None = None,
) -> Estimate:
    """Start from (outputs, q) `effects` in a `basis` made with weights that sum to `mass`.

    A family that lacks theta has it estimated too, starting from `log_theta`.
    """
    k, q = effects.shape
    aliased, zero = jnp.repeat(basis.aliased, k), jnp.zeros((), X.dtype)

    def in_basis(state: tuple[Estimate, Array]) -> tuple[Estimate, Array]:
        """Iterate until done, or until the weights have changed too much for this basis."""
        before, position = state
        whitener = before.root if k == 1 else basis.root
        columns = dataclasses.replace(basis, root=whitener).whiten_rows(X)
        now = _Iterate(
            eta=before.eta + _combine(position, columns),
            position=position,
            direction=jnp.zeros_like(position),
            change=jnp.zeros_like(before.eta),
            decrement=zero,
            move=zero,
            drifting=jnp.bool_(False),
            root=before.root,
            steps=before.steps,
            status=jnp.int32(_RUNNING),
            log_theta=before.log_theta,
        )
        now = lax.while_loop(
            lambda now: now.status == _RUNNING,
            lambda now: _step(loss, columns, aliased, mass, now),
            now,
        )
        done = now.status == Status.OK
        eta = now.eta + jnp.where(done, now.change, 0)
        coef = before.coef + matmul(now.position + jnp.where(done, now.direction, 0), whitener)
        root = now.root
        if not loss.family.observed_is_expected:
            expected = loss.at(now.log_theta).family.information(eta[0], loss.y, loss.weights)
            final = inverse_root(weighted_gram(columns, expected) + jnp.diag(aliased))[0]
            root = jnp.where(now.status == _NEEDS_NEW_BASIS, root, final)
        root = matmul(root, whitener if k == 1 else jnp.kron(whitener, jnp.eye(k, dtype=X.dtype)))
        drift = jnp.where(
            now.decrement < eps(eta) ** 0.5 * mass, matmul(now.direction, whitener), 0
        )
        optimum = Estimate(coef, eta, root, now.steps, now.status, now.log_theta, drift)
        return optimum, jnp.zeros_like(position)

    start = Estimate(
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
