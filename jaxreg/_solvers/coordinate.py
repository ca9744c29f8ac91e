"""Cyclic coordinate descent with warm starts, screening and Anderson acceleration."""

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._base.native import native
from jaxreg._base.numeric import entry, eps, matmul, ratio, with_entry
from jaxreg._model.gram import GramProblem
from jaxreg._model.penalty import Penalty
from jaxreg._solvers.descent import Iterate, descend
from jaxreg._solvers.solution import Solution

MAX_ITER = 2000
_SWEEPS = 8  # per step: between two extrapolations, and two KKT checks


def _screen(penalty: Penalty, at: Iterate) -> tuple[Array, Array]:
    """The columns worth visiting, and their number: those off zero, and those about to be."""
    near = penalty.violation(at.coef, at.score, at.lam) > -0.1 * at.lam * penalty.l1
    kept = near | (at.coef != 0)
    return jnp.nonzero(kept, size=len(kept))[0], kept.sum(dtype=jnp.int32)


def _sweeps(gram: Array, penalty: Penalty, at: Iterate) -> tuple[Array, Array]:
    """The coefficients before the first sweep and after each one, and the final score."""
    order, count = _screen(penalty, at)
    curvature = jnp.maximum(jnp.diagonal(gram), eps(gram))

    def update(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        coef, score = state
        j = entry(order, k)
        old, bend = entry(coef, j), entry(curvature, j)
        new = penalty.column(j).minimise(entry(score, j) + bend * old, bend, at.lam)[0]
        return with_entry(coef, j, new), score - (new - old) * entry(gram, j)

    def sweep(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        state = lax.fori_loop(jnp.int32(0), count, update, state)
        return state, state[0]

    run = native(lambda state: lax.scan(sweep, state, length=_SWEEPS))
    (_, score), history = run((at.coef, at.score))
    return jnp.concatenate([at.coef[None], history]), score


def _extrapolate(history: Array) -> Array:
    """The affine combination of iterates whose combined moves are shortest."""
    moves = jnp.diff(history, axis=0)
    triangle = jnp.linalg.qr(
        jnp.concatenate(
            [moves.T, eps(moves) * jnp.linalg.norm(moves) * jnp.eye(len(moves), dtype=moves.dtype)]
        ),
        mode="r",
    )
    weights = jnp.ones((len(moves), 1), moves.dtype)
    for transpose in (True, False):
        weights = lax.linalg.triangular_solve(
            triangle, weights, left_side=True, transpose_a=transpose
        )
    return history[-1] + matmul(weights[:, 0] / weights.sum(), history[1:] - history[-1])


def _step(problem: GramProblem, penalty: Penalty, at: Iterate) -> Array:
    history, score = _sweeps(problem.gram, penalty, at)
    coef = history[-1]
    # Go towards the extrapolated point only as far as the first kink or bound, up to which the
    # objective is the quadratic that the extrapolation assumes.
    move = jnp.where(coef == 0, 0, _extrapolate(history) - coef)
    has_kink = at.lam * penalty.l1 > 0
    wall = jnp.where(move > 0, penalty.upper, penalty.lower)
    wall = jnp.where(has_kink & (move * coef < 0), 0, wall)
    move = jnp.where(wall == coef, 0, move)
    room = jnp.where(move == 0, jnp.inf, ratio(wall - coef, move))
    slope = score - at.lam * (penalty.l2 * coef + penalty.l1 * jnp.sign(coef))
    bend = matmul(move, matmul(problem.gram, move) + at.lam * penalty.l2 * move)
    length = jnp.minimum(matmul(slope, move) / bend, room.min())
    moved = jnp.where(room <= length, wall, coef + length * move)
    return jnp.where((length > 0) & (bend > 0), moved, coef)


def solve(
    problem: GramProblem, penalty: Penalty, lambdas: Array, start: Array, max_iter: Array
) -> Solution:
    def step(memory: None, at: Iterate) -> tuple[None, Array]:
        return memory, _step(problem, penalty, at)

    return descend(step, None, problem, penalty, lambdas, start, max_iter)
