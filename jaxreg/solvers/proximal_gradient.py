"""Accelerated proximal gradient (Beck and Teboulle, 2009) on all lambdas at once, with adaptive
step sizes and the restarts of O'Donoghue and Candès (2015).
"""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control
from jaxreg._core.numeric import once
from jaxreg._core.pytree import select
from jaxreg._core.reductions import first, total
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.forms import Problem
from jaxreg.solvers.base import Solution, Solver, Tolerance
from jaxreg.solvers.traits import Traits

_MAX_ITER = 20_000
_FINISH_TOGETHER = 8


class _Point(NamedTuple):
    coef: Array  # (k, p)
    score: Array  # (k, p)


class _State(NamedTuple):
    point: _Point
    previous: _Point
    age: Array  # (k, 1) steps since the last restart
    curvature: Array  # (k, 1) one over the step size
    kkt: Array  # (k,)
    steps: Array


def accelerate(
    problem: Problem,
    penalty: ScaledPenalty,
    lambdas: Array,
    start: Array,
    tolerance: Tolerance,
    max_iter: Array,
) -> Solution:
    def inner(a: Array, b: Array) -> Array:
        return total(a * b)[:, None]

    def unfinished(state: _State) -> Array:
        return (state.kkt > tolerance.tol) & (state.steps < max_iter)

    def step(state: _State) -> _State:
        point, momentum = state.point, state.age / (state.age + 3)
        ahead = _Point(
            *(a + momentum * (a - b) for a, b in zip(point, state.previous, strict=True))
        )
        if not problem.quadratic:  # a linear score extrapolates exactly, which saves a product
            ahead = ahead._replace(score=problem.score(ahead.coef))
        pull = ahead.score + state.curvature * ahead.coef
        # A concave cost has no unique proximal point at a long step, but its tangent does.
        convex = penalty if penalty.convex else penalty.local(ahead.coef, lambdas)
        coef = once(convex.prox(pull, state.curvature, lambdas))
        new = _Point(coef, problem.score(coef))

        move = coef - ahead.coef
        rounding = (tolerance.rounding(point.coef) * total(jnp.abs(move)))[:, None] / 16
        safe = (
            inner(ahead.score - new.score, move) <= state.curvature * inner(move, move) + rounding
        )
        taken = safe & unfinished(state)[:, None]
        uphill = inner(move, coef - point.coef) < 0
        age = jnp.where(jnp.isfinite(inner(new.score, move)), state.age, 0)
        return _State(
            select(taken, new, point),
            select(taken, point, state.previous),
            jnp.where(taken, jnp.where(uphill, 0, state.age + 1), age),
            jnp.where(safe, jnp.maximum(0.95 * state.curvature, 1e-6), 2 * state.curvature),
            jnp.where(taken[:, 0], tolerance.kkt(penalty, *new, lambdas), state.kkt),
            state.steps + 1,
        )

    shape = (len(lambdas), start.shape[-1])
    point = _Point(jnp.broadcast_to(start, shape), jnp.broadcast_to(problem.score(start), shape))
    ones = jnp.ones_like(lambdas)[:, None]
    state = _State(
        point, point, 0 * ones, ones, tolerance.kkt(penalty, *point, lambdas), jnp.int32(0)
    )
    state = control.while_any(lambda state: unfinished(state).any(), step, state)
    return Solution.finite(state.point.coef, state.kkt)


class ProximalGradient(Solver):
    """It needs only gradients and the penalty's `prox`, and so takes problems of any size."""

    needs_hessian: ClassVar[bool] = False
    first_order: ClassVar[bool] = True

    def suits(self, traits: Traits) -> bool:
        return traits.convex

    def solve(
        self,
        problem: Problem,
        penalty: ScaledPenalty,
        lambdas: Array,
        start: Array,
        tolerance: Tolerance,
    ) -> Solution:
        if not penalty.convex:  # which fit is found then depends on the one before
            empty = Solution.empty(lambdas, start)
            return self.resume(problem, penalty, lambdas, start, tolerance, empty)
        return accelerate(problem, penalty, lambdas, start, tolerance, tolerance.steps(_MAX_ITER))

    def resume(
        self,
        problem: Problem,
        penalty: ScaledPenalty,
        lambdas: Array,
        start: Array,
        tolerance: Tolerance,
        draft: Solution,
    ) -> Solution:
        """Solve the lambdas that `draft` did not, a few at a time to bound the memory."""
        size = min(_FINISH_TOGETHER if penalty.convex else 1, len(lambdas))
        max_iter = tolerance.steps(_MAX_ITER)

        def window(state: tuple[Solution, Array]) -> tuple[Solution, Array]:
            solution, k = state
            slots = jnp.minimum(k + jnp.arange(size), len(lambdas) - 1)
            start = solution.coef[jnp.maximum(k - 1, 0)]
            part = accelerate(problem, penalty, lambdas[slots], start, tolerance, max_iter)
            return solution.placed(slots, part), k + size

        state = (draft, first(draft.kkt > tolerance.tol))
        return lax.while_loop(lambda state: state[1] < len(lambdas), window, state)[0]
