"""Accelerated proximal gradient on all lambdas at once, with restarts and adaptive step sizes."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control
from jaxreg._core.numeric import once
from jaxreg._core.pytree import select
from jaxreg._core.reductions import first, total
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.forms import Problem
from jaxreg.solvers.base import Solution

MAX_ITER = 20_000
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


def solve(
    problem: Problem, penalty: ScaledPenalty, lambdas: Array, start: Array, max_iter: Array
) -> Solution:
    def inner(a: Array, b: Array) -> Array:
        return total(a * b)[:, None]

    def unfinished(state: _State) -> Array:
        return (state.kkt > penalty.tol) & (state.steps < max_iter)

    def step(state: _State) -> _State:
        point, momentum = state.point, state.age / (state.age + 3)
        ahead = _Point(
            *(a + momentum * (a - b) for a, b in zip(point, state.previous, strict=True))
        )
        if not problem.quadratic:  # a linear score extrapolates exactly, which saves a product
            ahead = ahead._replace(score=problem.score(ahead.coef))
        pull = ahead.score + state.curvature * ahead.coef
        coef = once(penalty.minimise(pull, state.curvature, lambdas))
        new = _Point(coef, problem.score(coef))

        move = coef - ahead.coef
        rounding = (penalty.rounding(point.coef) * total(jnp.abs(move)))[:, None] / 16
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
            jnp.where(taken[:, 0], penalty.kkt(*new, lambdas), state.kkt),
            state.steps + 1,
        )

    shape = (len(lambdas), start.shape[-1])
    point = _Point(jnp.broadcast_to(start, shape), jnp.broadcast_to(problem.score(start), shape))
    ones = jnp.ones_like(lambdas)[:, None]
    state = _State(point, point, 0 * ones, ones, penalty.kkt(*point, lambdas), jnp.int32(0))
    state = control.while_any(lambda state: unfinished(state).any(), step, state)
    return Solution.finite(state.point.coef, state.kkt)


def finish(
    problem: Problem,
    penalty: ScaledPenalty,
    lambdas: Array,
    draft: Solution,
    max_iter: Array | int = MAX_ITER,
) -> Solution:
    """Solve the lambdas that `draft` did not, a few at a time to bound the memory."""
    size = min(_FINISH_TOGETHER, len(lambdas))

    def window(state: tuple[Solution, Array]) -> tuple[Solution, Array]:
        solution, k = state
        slots = jnp.minimum(k + jnp.arange(size), len(lambdas) - 1)
        start = solution.coef[jnp.maximum(k - 1, 0)]
        part = solve(problem, penalty, lambdas[slots], start, jnp.asarray(max_iter))
        return solution.placed(slots, part), k + size

    state = (draft, first(draft.kkt > penalty.tol))
    return lax.while_loop(lambda state: state[1] < len(lambdas), window, state)[0]
