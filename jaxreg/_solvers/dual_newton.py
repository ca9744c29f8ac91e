"""Elastic net on wide data with any number of nonzero coefficients, through its n-by-n dual.

Given the change u in the fitted values, the penalty gives every coefficient in closed form.
Newton's method finds the u that those coefficients reproduce. Each iteration guesses the active
set anew and solves one n-by-n system on it.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_factor, cho_solve

from jaxreg._base import control
from jaxreg._base.numeric import entry, eps, matmul
from jaxreg._model.penalty import Penalty
from jaxreg._model.wide import WideProblem
from jaxreg._solvers.descent import Iterate, descend
from jaxreg._solvers.solution import Solution

_MOST_STEPS = 200  # per lambda
_MOST_NEWTON = 50  # per step
_MOST_SEARCH = 30  # per Newton iteration


class _Newton(NamedTuple):
    u: Array  # (n,)
    pull: Array  # (p,) the argument of the proximal step at u
    gap: Array  # (n,) the change in fitted values that this step gives, less u
    settled: Array
    turns: Array


def _step(problem: WideProblem, penalty: Penalty, at: Iterate) -> Array:
    lam = at.lam
    # The dual needs curvature on every column. Where the ridge gives too little, add a pull
    # towards the current coefficients, which vanishes as the steps converge.
    least = jnp.maximum(1e-3 * 0.3**at.steps, eps(lam) ** 0.5 * 30).astype(lam.dtype)
    anchor = jnp.maximum(least - lam * penalty.l2, 0) + at.damping
    stiffness = anchor + lam * penalty.l2

    def coef_at(pull: Array) -> Array:
        return penalty.minimise(pull, anchor, lam)

    def piece(coef: Array) -> Array:
        free = (coef > penalty.lower) & (coef < penalty.upper)
        return jnp.where(free, jnp.sign(coef), 2 * jnp.sign(coef))

    def iterate(state: _Newton) -> _Newton:
        coef = coef_at(state.pull)
        kernel = problem.kernel(jnp.where(jnp.abs(piece(coef)) == 1, 1 / stiffness, 0))
        hessian = kernel + jnp.eye(len(kernel), dtype=kernel.dtype)
        direction = cho_solve(cho_factor(hessian), state.gap)
        turn = problem.correlate(direction)
        initial = matmul(state.gap, direction)

        def overshoots(search: tuple[Array, Array]) -> Array:
            """Whether the dual objective falls again, steeply, at this step length."""
            length, count = search
            moved = coef_at(state.pull - length * turn) - coef
            slope = initial - length * matmul(direction, direction) + matmul(turn, moved)
            return (slope < -0.01 * initial) & (count < _MOST_SEARCH)

        length, _ = lax.while_loop(
            overshoots,
            lambda search: (0.6 * search[0], search[1] + 1),
            (jnp.ones_like(lam), jnp.int32(0)),
        )
        u, pull = state.u + length * direction, state.pull - length * turn
        new = coef_at(pull)
        settled = ((piece(new) == piece(coef)).all() & (length == 1)) | ~(initial > 0)
        return _Newton(u, pull, problem.fitted(new - at.coef) - u, settled, state.turns + 1)

    pull = at.score + anchor * at.coef
    gap = problem.fitted(coef_at(pull) - at.coef)
    start = _Newton(jnp.zeros_like(gap), pull, gap, jnp.bool_(False), jnp.int32(0))
    end = lax.while_loop(lambda s: ~s.settled & (s.turns < _MOST_NEWTON), iterate, start)
    return coef_at(end.pull)


def finish(problem: WideProblem, penalty: Penalty, lambdas: Array, draft: Solution) -> Solution:
    """Solve the lambdas that `draft` did not reach, if it stopped short."""

    def step(memory: None, at: Iterate) -> tuple[None, Array]:
        return memory, _step(problem, penalty, at)

    def complete(draft: Solution) -> Solution:
        start = entry(draft.coef, jnp.argmax(draft.kkt > penalty.tol))
        return descend(step, None, problem, penalty, lambdas, start, jnp.int32(_MOST_STEPS), draft)

    return control.once_if((draft.kkt > penalty.tol).any(), complete, draft)
