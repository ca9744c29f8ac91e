"""Accelerated proximal gradient on all lambdas at once, with restarts and adaptive step sizes."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._base import control
from jaxreg._base.pytree import select
from jaxreg._model.gram import GramProblem
from jaxreg._model.penalty import Penalty
from jaxreg._solvers.solution import Solution

MAX_ITER = 20_000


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
    problem: GramProblem, penalty: Penalty, lambdas: Array, start: Array, max_iter: Array
) -> Solution:
    def inner(a: Array, b: Array) -> Array:
        return (a * b).sum(-1, keepdims=True)

    def unfinished(state: _State) -> Array:
        return (state.kkt > penalty.tol) & (state.steps < max_iter)

    def step(state: _State) -> _State:
        point, momentum = state.point, state.age / (state.age + 3)
        # The score is linear in the coefficients, so it extrapolates with them: one product a step.
        ahead = _Point(
            *(a + momentum * (a - b) for a, b in zip(point, state.previous, strict=True))
        )
        pull = ahead.score + state.curvature * ahead.coef
        coef = penalty.minimise(pull, state.curvature, lambdas)
        new = _Point(coef, problem.score(coef))

        move = coef - ahead.coef
        safe = inner(ahead.score - new.score, move) <= state.curvature * inner(move, move)
        # The trace of the Gram matrix is a safe curvature whatever rounding makes of that test.
        safe |= state.curvature >= len(start)
        taken = safe & unfinished(state)[:, None]
        uphill = inner(move, coef - point.coef) < 0
        return _State(
            select(taken, new, point),
            select(taken, point, state.previous),
            jnp.where(taken, jnp.where(uphill, 0, state.age + 1), state.age),
            jnp.where(safe, jnp.maximum(0.95 * state.curvature, 1e-3), 2 * state.curvature),
            jnp.where(taken[:, 0], penalty.kkt(*new, lambdas), state.kkt),
            state.steps + 1,
        )

    shape = (len(lambdas), len(start))
    point = _Point(jnp.broadcast_to(start, shape), jnp.broadcast_to(problem.score(start), shape))
    ones = jnp.ones_like(lambdas)[:, None]
    state = _State(point, point, 0 * ones, ones, penalty.kkt(*point, lambdas), jnp.int32(0))
    state = control.while_any(lambda state: unfinished(state).any(), step, state)
    return Solution(state.point.coef, state.kkt)
