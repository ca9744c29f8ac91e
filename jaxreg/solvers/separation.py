"""Whether the unpenalised coefficients of a fit have no finite optimum.

They have none if the loss never rises along some direction (Albert and Anderson, 1984). A solver
stops once the gradient has died away along it, and so has the curvature, which gives it away.
"""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxreg._core import control
from jaxreg._core.numeric import entry, eps, masked, ratio
from jaxreg._core.reductions import max_abs, total
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.forms import hessian_over
from jaxreg.problems.glm import GlmProblem
from jaxreg.solvers.base import Solution

_FAR = 100  # in standardised coefficients
_NEAR = 0.01  # of that
_FILTER_PASSES = 4
_JITTER = 32  # in eps
_MOST_STEPS = 9
STRIDE = 0.01  # a step this long at a fit that seems converged may be part of an endless run


def is_unbounded(here: Array, ahead: Array, behind: Array) -> Array:
    """From the losses at a fit and far to either side. An aliased direction is flat on both."""
    steep_behind = ~(behind - here < 1e-3)  # it may have overflowed
    return steep_behind & ~(ahead - here > 1e-4 * jnp.fmin(behind - here, 1))


def _filtered(hessian: Array, ridge: Array | float, passes: Array | int, vector: Array) -> Array:
    """The part of `vector` that has less curvature than `ridge`."""
    identity = jnp.eye(len(hessian), dtype=hessian.dtype)
    lower = lax.linalg.cholesky(hessian + ridge * identity, symmetrize_input=False)
    return lax.fori_loop(0, passes, lambda _, x: ridge * cho_solve((lower, True), x), vector)


def _walk_on(
    problem: GlmProblem, penalty: ScaledPenalty, coef: Array, free: Array, width: int
) -> tuple[Array, Array, Array]:
    """A fit some Newton steps further, and the Hessian there with its coordinates.

    Beside an outlier, a finite direction can be as flat as an unbounded one, and mixes with it
    until it has converged. At an ordinary optimum the first step is too short to be taken.
    """
    ridge, size = _JITTER * eps(coef), min(width * penalty.outputs, len(coef))

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        _, coef, _, _, turns = state
        flat, hessian = hessian_over(problem, penalty, coef, free, width, own=True)
        hessian = masked(hessian, free[flat])
        move = _filtered(hessian, ridge, 1, jnp.where(free, problem.score(coef), 0)[flat]) / ridge
        ahead = jnp.clip(coef.at[flat].add(move), penalty.lower, penalty.upper)
        strides = (max_abs(ahead - coef) > STRIDE) & (problem.loss(ahead) < problem.loss(coef))
        ahead, turns = jnp.where(strides, ahead, coef), jnp.where(strides, turns - 1, 0)
        return coef, ahead, flat, hessian, turns

    blank = jnp.zeros(size, jnp.int32), jnp.zeros((size, size), coef.dtype)
    start: tuple[Array, ...] = (coef, coef, *blank, jnp.int32(_MOST_STEPS))
    coef, _, flat, hessian, _ = lax.while_loop(lambda state: state[-1] > 0, step, start)
    return coef, flat, hessian


def _separates(
    problem: GlmProblem, penalty: ScaledPenalty, coef: Array, free: Array, width: int
) -> Array:
    coef, flat, hessian = _walk_on(problem, penalty, coef, free, width)

    def runs_off(candidate: tuple[Array, ...]) -> Array:
        ridge, passes, start, reach = candidate
        kept = _filtered(hessian, ridge, passes, jnp.where(free, start, 0)[flat])
        far = jnp.zeros_like(coef).at[flat].set(kept * ratio(reach, max_abs(kept)))
        # Far out a loss may overflow and tell nothing, so it must not rise nearby either.
        points = coef + jnp.asarray([0, 1, _NEAR, -1], coef.dtype)[:, None] * far
        # Bounds hold ahead. Behind, they would make an aliased direction look steep.
        points = points.at[1:3].set(jnp.clip(points[1:3], penalty.lower, penalty.upper))
        losses = control.each(problem.loss, points)
        return is_unbounded(losses[0], losses[1:3], losses[3]).all() & jnp.isfinite(total(far))

    # Newton's step at two lengths, and the part of the fit that has next to no curvature, at two
    # thresholds. The longer reach goes back past where the solver set out.
    small, score = eps(coef), problem.score(coef)
    ridges = jnp.asarray([_JITTER * small] * 2 + [small**0.45, small**0.25], coef.dtype)
    passes = jnp.asarray([1, 1, _FILTER_PASSES, _FILTER_PASSES], jnp.int32)
    starts = jnp.stack([score, score, coef, coef])
    reaches = _FAR + jnp.asarray([0, 4, 4, 4], coef.dtype) * max_abs(jnp.where(free, coef, 0))
    return lax.map(runs_off, (ridges, passes, starts, reaches)).any()


def examined(
    solution: Solution, problem: GlmProblem, penalty: ScaledPenalty, lambdas: Array, width: int
) -> Solution:
    """`solution`, marked where it diverges. Under a convex penalty, all lambdas above 0 agree."""

    def examine(turn: Array, diverging: Array) -> Array:
        k = jnp.where(turn == 0, 0, len(lambdas) - 1)
        coef, lam = entry(solution.coef, k), entry(lambdas, k)
        free = penalty.unpenalised(lam) & penalty.free(coef, lam)
        # The solver's own test, along its last step, is enough for the intercepts alone.
        worth = (total(free) > penalty.outputs) & ((turn == 0) | (lam == 0))

        def test(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            return _separates(problem, penalty, carry[1], free, width), -carry[1]

        found, _ = control.once_if(worth, test, (jnp.bool_(False), coef))
        return diverging | (worth & found & (lambdas <= lam))

    turns = min(len(lambdas), 2)
    diverging = lax.fori_loop(0, turns, examine, solution.diverging)
    everywhere = penalty.convex & (diverging & (lambdas > 0)).any()
    return solution._replace(diverging=diverging | everywhere)
