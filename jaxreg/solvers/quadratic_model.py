"""Steps on the damped quadratic model of the loss about an iterate, under an elastic net."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve, solve_triangular

from jaxreg._core.numeric import cross, diagonal, entry, eps, masked, matmul
from jaxreg._core.reductions import argmax_abs, total
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.forms import for_all_outputs
from jaxreg.problems.least_squares import GramProblem
from jaxreg.solvers.descent import Iterate

_LENGTHS = 6  # tried along a move, each half the one before


class Point(NamedTuple):
    coef: Array
    score: Array  # of the model


def curve(hessian: Array, at: Iterate, moves: Array) -> Array:
    """By how much (..., p) `moves` lower the model's score."""
    return GramProblem(hessian, at.score).curve(moves) + at.damping * moves


def curvatures(hessian: Array, at: Iterate) -> Array:
    """(p,) the Hessian's diagonal for every output, kept above 0."""
    return jnp.resize(jnp.maximum(diagonal(hessian), eps(hessian)), at.coef.shape)


def _by_woodbury(gram: Array, free: Array, ridge: Array, relief: Array, gradient: Array) -> Array:
    """The same if the outputs share a Hessian and are free together, with systems of that size.

    The system is gram + diag(ridge) - r r', with one r in `relief` for each group. The vectors are
    (outputs, columns).
    """
    kept, identity = free[0], jnp.eye(len(gram), dtype=gram.dtype)
    root = solve_triangular(jnp.linalg.cholesky(masked(gram, kept, ridge[0])), identity, lower=True)
    inverse = cross(root, root)
    plain = matmul(gradient, inverse)
    capacitance = cho_factor(identity - inverse * cross(relief, relief))
    return (
        plain + matmul(relief * cho_solve(capacitance, (relief * plain).sum(0)), inverse)
    ).ravel()


def newton_move(hessian: Array, net: Any, at: Iterate, point: Point, jitter: float) -> Array:
    """Newton's step from `point` in its free groups, with `jitter` eps more curvature."""
    coef, lam = point.coef, at.lam
    free, ridge = net.free(coef, lam), net.curvature(coef, lam)
    extra = net.extra_curvature(coef, lam)
    added = jitter * eps(coef) * (curvatures(hessian, at) + ridge + extra) + at.damping
    gradient = jnp.where(free, point.score - net.gradient(coef, lam), 0)
    if len(hessian) < len(coef) and net.group is None and not net.bounded:
        relief = jnp.where(free, jnp.sqrt(extra) * net.direction(coef), 0)
        parts = free, ridge + extra + added, relief, gradient
        return _by_woodbury(hessian, *(x.reshape(net.outputs, -1) for x in parts))
    system = for_all_outputs(hessian, len(coef)) + net.hessian(coef, lam)
    return cho_solve(cho_factor(masked(system, free, added)), gradient)


def search(
    hessian: Array,
    net: ScaledPenalty,
    at: Iterate,
    point: Point,
    move: Array,
    heading: Array | None = None,
) -> Point:
    """The best of `point` and fractions of `move` from it, each stopped at kinks and bounds.

    What is at a kink stays there, unless it moves towards its `heading`.
    """
    coef, has_kink = point.coef, net.threshold(at.lam) > 0
    inward = -net.inner(coef, move)
    room = jnp.where(has_kink & (inward > 0), net.inner(coef, coef) / inward, jnp.inf)
    to_bound = (jnp.where(move > 0, net.upper, net.lower) - coef) / move
    first = jnp.minimum(room, jnp.where(to_bound > 0, to_bound, 1)).min()
    lengths = jnp.append(0.5 ** jnp.arange(_LENGTHS, dtype=coef.dtype), jnp.minimum(first, 1))
    trials = jnp.clip(coef + lengths[:, None] * move, net.lower, net.upper)
    stays = has_kink & (net.magnitude(coef) == 0)
    if heading is not None:
        stays &= net.inner(heading, move) <= 0
    trials = jnp.where((lengths[:, None] >= room) | stays, 0, trials)
    moves = trials - coef
    changes = curve(hessian, at, moves)
    gains = total(moves * (point.score - changes / 2)) - net.change(coef, trials, at.lam)
    best = argmax_abs(jnp.where(gains > 0, gains, 0))
    better = entry(gains, best) > 0
    return Point(
        jnp.where(better, entry(trials, best), coef),
        jnp.where(better, point.score - entry(changes, best), point.score),
    )
