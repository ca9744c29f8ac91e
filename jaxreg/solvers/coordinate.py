"""Cyclic coordinate descent with warm starts (Friedman, Hastie and Tibshirani, 2010), screening and
Anderson acceleration (Bertrand and Massias, 2021).

Under a group penalty it updates a column's outputs together. For a loss that is not quadratic, it
descends on a quadratic model.
"""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control
from jaxreg._core.native import native
from jaxreg._core.numeric import entry, eps, matmul, with_entry
from jaxreg._core.reductions import total
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.forms import NarrowProblem
from jaxreg.solvers.base import Solution, Solver, Tolerance
from jaxreg.solvers.descent import Age, Iterate, descend, refresh
from jaxreg.solvers.quadratic_model import Point, search
from jaxreg.solvers.traits import Traits

_SWEEPS = 8  # per step: between two extrapolations, and two KKT checks


def _screen(penalty: ScaledPenalty, at: Iterate, width: int) -> tuple[Array, Array]:
    """The blocks worth visiting, and their number: those off zero, and those about to be."""
    near = penalty.violation(at.coef, at.score, at.lam) > -0.1 * penalty.threshold(at.lam)
    kept = (near | (at.coef != 0)).reshape(width, -1).any(0)
    return jnp.nonzero(kept, size=len(kept))[0].astype(jnp.int32), total(kept)


def _sweeps(hessian: Array, penalty: ScaledPenalty, at: Iterate) -> tuple[Array, Array]:
    """The coefficients before the first sweep and after each one, and the final score."""
    width = 1 if penalty.separable else penalty.outputs
    n_blocks = len(at.coef) // width
    order, count = _screen(penalty, at, width)
    # Least squares has one Hessian for all outputs; otherwise they are coupled.
    coupled = width > 1 and len(hessian) == len(at.coef)
    if coupled:
        rows = hessian.reshape(width, n_blocks, width, n_blocks)
        curvature = jnp.abs(jnp.diagonal(rows, axis1=1, axis2=3)).sum(1).max(0)
    else:
        curvature = jnp.diagonal(hessian)
    curvature = jnp.maximum(curvature, eps(hessian)) + at.damping

    def column(values: Array, j: Array) -> Array:
        return lax.dynamic_index_in_dim(values, j, 1, keepdims=False, allow_negative_indices=False)

    def update(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (coef, score), j = state, entry(order, k)
        old, own = column(coef, j), entry(curvature, j)
        pull = column(score, j) + own * old - at.damping * (old - column(start, j))
        new = penalty.block(j, width).prox(pull, own, at.lam)
        if coupled:
            for output in range(width):
                row = entry(hessian, output * n_blocks + j).reshape(score.shape)
                score -= (new - old)[output] * row
        else:
            score -= (new - old)[:, None] * entry(hessian, j)
        return lax.dynamic_update_index_in_dim(coef, new, j, 1, allow_negative_indices=False), score

    def sweep(k: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        coef, score = lax.fori_loop(jnp.int32(0), count, update, state[:2])
        return coef, score, with_entry(state[2], k + 1, coef.ravel())

    start, history = at.coef.reshape(width, -1), jnp.tile(at.coef, (_SWEEPS + 1, 1))
    run = native(lambda state: lax.fori_loop(jnp.int32(0), jnp.int32(_SWEEPS), sweep, state))
    _, score, history = run((start, at.score.reshape(width, -1), history))
    return history, score.ravel() - at.damping * (history[-1] - at.coef)


def _extrapolate(history: Array) -> Array:
    """The move to the affine combination of iterates whose combined moves are shortest."""
    moves = jnp.diff(history, axis=0)
    jitter = eps(moves) * jnp.linalg.norm(moves) * jnp.eye(len(moves), dtype=moves.dtype)
    triangle = jnp.linalg.qr(jnp.concatenate([moves.T, jitter]), mode="r")
    weights = jnp.ones((len(moves), 1), moves.dtype)
    for transpose in (True, False):
        weights = lax.linalg.triangular_solve(
            triangle, weights, left_side=True, transpose_a=transpose
        )
    return matmul(weights[:, 0] / weights.sum(), history[1:] - history[-1])


class CoordinateDescent(Solver):
    """Each step is eight sweeps and an extrapolation. Nearly dependent columns slow it down."""

    first_order: ClassVar[bool] = True
    _max_iter: ClassVar[int] = 2000

    def refusal(self, traits: Traits) -> str | None:
        return (
            "takes no groups of columns" if traits.blocks == "groups" else super().refusal(traits)
        )

    def suits(self, traits: Traits) -> bool:
        return traits.quadratic

    def improve(
        self, hessian: Array, net: ScaledPenalty, tolerance: Tolerance, at: Iterate
    ) -> Point:
        """A better point on the quadratic model about `at`, under the local elastic `net`."""
        history, score = _sweeps(hessian, net, at)
        return search(hessian, net, at, Point(history[-1], score), _extrapolate(history))

    def solve(
        self,
        problem: NarrowProblem,
        penalty: ScaledPenalty,
        lambdas: Array,
        start: Array,
        tolerance: Tolerance,
    ) -> Solution:
        def step(memory: Any, at: Iterate) -> tuple[Any, Array]:
            if memory is None:
                hessian = problem.hessian(at.coef)
            else:
                age, old = memory
                memory = refresh(
                    problem, at, age, old, lambda new, _: new, price=8, least_steps=3, stall=0.9
                )
                hessian = memory[1]
            net = penalty.local(at.coef, at.lam)
            return memory, control.per_problem(self.improve)(hessian, net, tolerance, at).coef

        blank = (Age.overdue(lambdas), jnp.zeros((len(start), len(start)), start.dtype))
        memory = None if problem.quadratic else blank
        return descend(step, memory, problem, penalty, lambdas, start, tolerance, self._max_iter)
