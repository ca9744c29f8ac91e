"""Whether a float32 fit has three right digits.

A small gradient does not show that. Rounding leaves some of it, and the error in the coefficients
is that remainder through the inverse Hessian. So it is estimated, from a Newton step and from a few
random perturbations of the size of rounding (small-sample statistical condition estimation, after
Kenney and Laub, 1994).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxreg._core import control
from jaxreg._core.numeric import diagonal, entry, eps, masked
from jaxreg._core.reductions import first, max_abs, total
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.forms import Problem, hessian_over
from jaxreg.problems.scaling import hold_class_sums
from jaxreg.solvers.base import Solution, Tolerance

_MOST_ERROR = 3e-3  # relative to the length of the standardised coefficients
_ERROR_PER_TOL = 30  # a looser `tol` than the default asks for less
_LEAST_LENGTH = 0.1  # shorter ones, as at the top of a path, are measured against this
_PROBES = 3
_MARGIN = 2  # for the scatter of so few probes


class Errors(NamedTuple):
    """Both are infinite where the Hessian is singular."""

    error: Array  # the estimated distance from the optimum
    gain: Array  # the distance for a gradient that is off by 1 in each entry


def _length(x: Array) -> Array:
    return jnp.sqrt(total(x * x))


def _in_doubt(
    penalty: ScaledPenalty, tolerance: Tolerance, coef: Array, score: Array, lam: Array, ties: bool
) -> tuple[Array, Array]:
    """The coefficients that a more exact solver might move, and the gradient left along them."""
    free, rounding = penalty.free(coef, lam), tolerance.rounding(coef)
    violation = penalty.violation(coef, score, lam)
    # Under the lasso, a free column's duplicate shares its violation, and may stay at 0.
    margin = max_abs(jnp.where(free, violation, 0)) * 1.5 + rounding / 4
    entering = violation > jnp.where(ties | (penalty.curvature(coef, lam) > 0), -margin, margin)
    lost = (coef == 0) & (penalty.threshold(lam) < rounding) & penalty.included
    left = jnp.sign(score) * jnp.maximum(violation, 0)
    left = jnp.where(free, score - penalty.gradient(coef, lam), jnp.where(entering, left, 0))
    return free | entering | lost, left


def by_cholesky(
    problem: Problem,
    penalty: ScaledPenalty,
    tolerance: Tolerance,
    coef: Array,
    lam: Array,
    width: int,
    ties: bool,
) -> Errors:
    """Of the fit at one lambda.

    Args:
        width: The most columns to factorise.
        ties: Whether to doubt the choice between columns that float32 takes for duplicates.
    """
    outputs = penalty.outputs
    free, residual = _in_doubt(penalty, tolerance, coef, problem.score(coef), lam, ties)
    need = free * (1 + (coef != 0) + penalty.unrestrained(lam))
    flat, hessian = hessian_over(problem, penalty, coef, need, width, own=False)
    if len(flat) < len(coef):
        penalty = penalty.restrict(flat)
        coef, free, residual = coef[flat], free[flat], residual[flat]
    scale = jnp.sqrt(jnp.maximum(diagonal(hessian), 0))
    if outputs > 1 and not problem.quadratic:
        hessian = hold_class_sums(hessian, free, outputs)
    hessian = masked(hessian + penalty.hessian(coef, lam), free)

    lower = lax.linalg.cholesky(hessian, symmetrize_input=False)

    def inverse(pushes: Array) -> Array:
        return cho_solve((lower, True), jnp.where(free, pushes, 0).T).T

    return through(inverse, residual, scale, coef)


def through(
    inverse: Callable[[Array], Array], residual: Array, scale: Array | float, coef: Array
) -> Errors:
    """From the `inverse` Hessian, the gradient that is left, and the Hessian's root diagonal."""
    signs = np.random.default_rng(0).choice([-1, 1], (_PROBES, len(coef))) / _PROBES**0.5
    probes = signs.astype(coef.dtype) * scale
    moves = inverse(jnp.concatenate([residual[None], probes]))
    step, gain = _length(moves[0]), _length(moves[1:].ravel())
    error = jnp.hypot(step, gain * eps(coef) * (1 + _length(coef * scale)))
    return Errors(*(jnp.where(jnp.isnan(x), jnp.inf, x) for x in (error, gain / jnp.mean(scale))))


def checked(
    solution: Solution,
    tolerance: Tolerance,
    lambdas: Array,
    errors: Callable[[Array, Array], Errors],
    wanted: Array | bool,
    most_gain: Array | float = np.inf,
    *,
    first_only: bool = False,
) -> Solution:
    """`solution`, with a `kkt` above `tol` wherever `errors(position, coef)` are too large.

    Conditioning improves up a path, so the gain at one lambda bounds the errors above it. The
    check climbs to the next that it does not clear, and usually ends where it starts, at the last.
    A solver that knows a bound on the gain may spare it even that.
    """
    if solution.coef.dtype != jnp.float32:
        return solution
    tol, length = tolerance.tol, _length(solution.coef)
    allowed = jnp.maximum(_MOST_ERROR, _ERROR_PER_TOL * tol) * jnp.maximum(length, _LEAST_LENGTH)
    noise = eps(length) * (1 + length)
    asked = tol * jnp.minimum(lambdas * max_abs(tolerance.lambda_unit), tolerance.score_scale)
    left = noise + solution.kkt / tol * jnp.maximum(asked, 2 * tolerance.roundoff * noise)
    position = jnp.arange(len(lambdas), dtype=jnp.int32)

    def next_up(doubted: Array) -> Array:
        """The last such position that counts as converged, or -1."""
        passed = (solution.kkt <= tol) & ~solution.diverging
        return len(lambdas) - 1 - first((doubted & passed)[::-1])

    def climb(state: tuple[Array, Array]) -> tuple[Array, Array]:
        k, kkt = state
        # With a single lambda, XLA would otherwise hoist the factorisation out of this loop.
        coef = jnp.where(k >= 0, entry(solution.coef, k), 0)
        error, gain = errors(jnp.maximum(k, 0), coef)
        fails = (position == k) & (error > allowed)
        kkt = jnp.where(fails, tol * (1 + jnp.minimum(error / allowed, 1 / _MOST_ERROR)), kkt)
        doubted = (position < k) & (_MARGIN * gain * left > allowed)
        return next_up(doubted & ~(first_only & fails.any())), kkt

    start = (next_up(wanted & ~(most_gain * left <= allowed)), solution.kkt)
    return solution._replace(kkt=control.while_any(lambda state: state[0] >= 0, climb, start)[1])
