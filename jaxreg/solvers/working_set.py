"""Solve wide problems on a few columns at a time, and check the answers against all of them."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core.numeric import entry, ratio
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.design import DesignOperator
from jaxreg.problems.forms import Problem, RowProblem
from jaxreg.problems.glm import GlmProblem, SelectedProblem
from jaxreg.problems.sparse_design import SparseOperator
from jaxreg.solvers.base import Solution, Solver

_WINDOW = 12  # lambdas per round: one product checks them all
_SPARSE_WINDOW = 8  # a cache line of them
_MOST_ROUNDS = 20  # per lambda


class _State(NamedTuple):
    solution: Solution
    k: Array  # the first lambda that is not settled
    start: Array  # the best fit so far at or just before it
    priority: Array  # of each column
    rounds: Array  # spent on that lambda


def _by_column(penalty: ScaledPenalty, values: Array) -> Array:
    return values.reshape(*values.shape[:-1], penalty.outputs, -1).max(-2)


def _nearness(penalty: ScaledPenalty, coef: Array, score: Array, lam: Array) -> Array:
    """For each column, above 0 if it must move, and down to -1 as it is further from that."""
    violation = penalty.violation(coef, score, lam)
    room = lam[..., None] * penalty.l1 + penalty.allowance(coef, lam)
    return _by_column(penalty, jnp.where(coef != 0, 0, ratio(violation, room)))


def _narrowed(
    problem: RowProblem, penalty: ScaledPenalty, index: Array, lam: Array
) -> tuple[Problem, DesignOperator, int]:
    """The problem on a working set, its columns, and how many lambdas to solve on it."""
    if isinstance(problem, GlmProblem) and penalty.outputs < problem.offset[..., 0].size:
        selected = SelectedProblem.of(problem, index, penalty.loose(lam)[index])
        return selected, selected.design, _WINDOW
    design = problem.design.restrict(index)
    if isinstance(design, SparseOperator):
        return dataclasses.replace(problem, design=design), design, _SPARSE_WINDOW
    is_sparse = isinstance(problem.design, SparseOperator)
    return problem.narrow(design), design, 2 * _SPARSE_WINDOW if is_sparse else _WINDOW


def _round(
    solver: Solver,
    problem: RowProblem,
    penalty: ScaledPenalty,
    lambdas: Array,
    max_iter: Array,
    size: int,
    state: _State,
) -> _State:
    priority = jnp.where(_by_column(penalty, state.start != 0), jnp.inf, state.priority)
    index = lax.top_k(priority.astype(jnp.float32), size)[1]  # XLA is quick at this in float32 only
    flat = penalty.coordinates(index)
    within, design, window = _narrowed(problem, penalty, index, entry(lambdas, state.k))
    window = min(window, len(lambdas))
    slots = jnp.minimum(state.k + jnp.arange(window, dtype=jnp.int32), len(lambdas) - 1)
    lams = lambdas[slots]
    # The full check rounds differently, so leave it a margin.
    strict = penalty.stricter(2).restrict(flat)
    part = solver(within, strict, lams, state.start[flat], max_iter)
    coef = jnp.zeros((window, len(state.start)), lams.dtype).at[:, flat].set(part.coef)
    fitted = within.spread(part.coef) if isinstance(within, SelectedProblem) else part.coef
    score = problem.score(fitted, design)
    kkt = penalty.kkt(coef, score, lams)

    # More columns can only help a lambda whose solver converged on the working set.
    retry = (kkt > penalty.tol) & (kkt > 2 * part.kkt)
    retry &= (jnp.arange(window) > 0) | (state.rounds < _MOST_ROUNDS)
    settled = jnp.where(retry.any(), jnp.argmax(retry), window).astype(jnp.int32)
    lead = jnp.minimum(settled, window - 1)
    # Fits that failed the check are still the best forecast of which columns come next.
    urgent, later = (
        _nearness(penalty, entry(coef, k), entry(score, k), entry(lams, k))
        for k in (lead, jnp.int32(window - 1))
    )
    priority = jnp.where(
        urgent > 0, 1e3 * (1 + urgent), jnp.minimum(jnp.maximum(urgent, later), 1e3)
    )

    diverging = part.diverging | state.solution.diverging[jnp.maximum(state.k - 1, 0)]
    return _State(
        state.solution.placed(slots, Solution(coef, kkt, diverging)),
        state.k + settled,
        entry(coef, lead),
        priority,
        jnp.where(settled > 0, 0, state.rounds + 1),
    )


def solve(
    solver: Solver,
    problem: RowProblem,
    penalty: ScaledPenalty,
    lambdas: Array,
    max_iter: Array,
    sizes: tuple[int, ...],
) -> Solution:
    """Shapes are static, so the working set grows in steps, through `sizes`.

    The solution stops where the nonzeros outgrow the last; its `kkt` is above `tol` from there.
    Its members are whole columns, or single coefficients if `penalty` counts just one output.
    """
    zeros = jnp.zeros_like(penalty.l1)
    priority = _nearness(penalty, zeros, problem.null_score, lambdas[0])
    # Until the intercept and other unpenalised columns are in, the scores say little.
    priority = jnp.where(
        _by_column(penalty, (penalty.l1 == 0) & (penalty.upper > penalty.lower)), 1e6, priority
    )
    state = _State(Solution.empty(lambdas, len(zeros)), jnp.int32(0), zeros, priority, jnp.int32(0))
    for size in sizes:
        most = (0.95 if size == sizes[-1] else 0.75) * size

        def unfinished(state: _State, most: float = most) -> Array:
            return (state.k < len(lambdas)) & (_by_column(penalty, state.start != 0).sum() < most)

        def one_round(state: _State, size: int = size) -> _State:
            return _round(solver, problem, penalty, lambdas, max_iter, size, state)

        state = lax.while_loop(unfinished, one_round, state)
    return state.solution
