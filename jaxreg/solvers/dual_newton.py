"""Elastic net on wide data with any number of nonzero coefficients, through its n-by-n dual.

Given the change u in the fitted values, the penalty gives every coefficient in closed form.
Newton's method finds the u that those coefficients reproduce. Each iteration guesses the active
set anew and solves one n-by-n system on it, as in Li, Sun and Toh (2018).
"""

import dataclasses
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_factor, cho_solve

from jaxreg._core.numeric import entry, eps, matmul
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.forms import RowProblem
from jaxreg.solvers.base import Solution, Solver, Tolerance
from jaxreg.solvers.descent import Iterate, descend
from jaxreg.solvers.traits import Traits

_MOST_STEPS = 200  # per lambda
_MOST_NEWTON = 50  # per step
_MOST_SEARCH = 30  # per Newton iteration


class _Kernel(NamedTuple):
    """Kept from one iteration to the next, since few columns come or go."""

    matrix: Array  # (n, n) of the unweighted design
    diagonal: Array  # (p,) that it is for


class _Newton(NamedTuple):
    kernel: _Kernel
    u: Array  # (n,)
    pull: Array  # (p,) the argument of the proximal step at u
    gap: Array  # (n,) the change in fitted values that this step gives, less u
    settled: Array
    turns: Array


def _step(
    problem: RowProblem, penalty: ScaledPenalty, kernel: _Kernel, at: Iterate
) -> tuple[_Kernel, Array]:
    lam, root = at.lam, problem.root_curvature(at.coef)
    unweighted = dataclasses.replace(problem.design, root_weights=None)
    design = dataclasses.replace(problem.design, root_weights=root)
    # The dual needs curvature on every column. Where the ridge gives too little, add a pull
    # towards the current coefficients, which vanishes as the steps converge.
    least = jnp.maximum(1e-3 * 0.3**at.steps, eps(lam) ** 0.5 * 30).astype(lam.dtype)
    anchor = jnp.maximum(least - lam * penalty.l2, 0) + at.damping
    # In these units, only the entries of the anchored columns change with lambda.
    scale = jnp.where(lam > 0, lam, 1)
    inverse_ridge = jnp.where(anchor > 0, scale / (anchor + lam * penalty.l2), 1 / penalty.l2)

    def coef_at(pull: Array) -> Array:
        return penalty.prox(pull, anchor, lam)

    def piece(coef: Array) -> Array:
        free = (coef > penalty.lower) & (coef < penalty.upper)
        return jnp.where(free, jnp.sign(coef), 2 * jnp.sign(coef))

    def iterate(state: _Newton) -> _Newton:
        coef = coef_at(state.pull)
        diagonal = jnp.where(jnp.abs(piece(coef)) == 1, inverse_ridge, 0)
        change = diagonal - state.kernel.diagonal
        afresh = jnp.count_nonzero(change) >= jnp.count_nonzero(diagonal) / 2
        matrix = unweighted.kernel(jnp.where(afresh, diagonal, change))
        matrix += jnp.where(afresh, 0, state.kernel.matrix)
        hessian = matrix * (root / scale)[:, None] * root + jnp.eye(len(root), dtype=root.dtype)
        direction = cho_solve(cho_factor(hessian), state.gap)
        turn = design.correlate(direction)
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
        return _Newton(
            _Kernel(matrix, diagonal),
            u,
            pull,
            design.times(new - at.coef) - u,
            settled,
            state.turns + 1,
        )

    pull = at.score + anchor * at.coef
    gap = design.times(coef_at(pull) - at.coef)
    start = _Newton(kernel, jnp.zeros_like(gap), pull, gap, jnp.bool_(False), jnp.int32(0))
    end = lax.while_loop(lambda s: ~s.settled & (s.turns < _MOST_NEWTON), iterate, start)
    return end.kernel, coef_at(end.pull)


class DualNewton(Solver):
    """For the lambdas at which a fit outgrows its working set."""

    needs_hessian: ClassVar[bool] = False
    handles_wide: ClassVar[bool] = True

    def refusal(self, traits: Traits) -> str | None:
        by_rows = traits.outputs == 1 and traits.separable and not traits.couples_rows
        return super().refusal(traits) if by_rows else "needs one output, and a sum over rows"

    def solve(
        self,
        problem: RowProblem,
        penalty: ScaledPenalty,
        lambdas: Array,
        start: Array,
        tolerance: Tolerance,
        draft: Solution | None = None,
    ) -> Solution:
        def step(memory: _Kernel, at: Iterate) -> tuple[_Kernel, Array]:
            return _step(problem, penalty.local(at.coef, at.lam), memory, at)

        n = problem.design.x.shape[1]
        empty = _Kernel(jnp.zeros((n, n), lambdas.dtype), penalty.zeros())
        if draft is not None:
            start = entry(draft.coef, jnp.argmax(draft.kkt > tolerance.tol))
        return descend(step, empty, problem, penalty, lambdas, start, tolerance, _MOST_STEPS, draft)

    resume = solve
