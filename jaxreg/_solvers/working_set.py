"""Solve wide problems on a few columns at a time, and check the answers against all of them."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._base.numeric import entry, ratio
from jaxreg._model.penalty import Penalty
from jaxreg._model.wide import WideProblem
from jaxreg._solvers.solution import Solution, Solver

_WINDOW = 12  # lambdas per round: one product checks them all
_MOST_ROUNDS = 20  # per lambda


def capacity(n_rows: int) -> int:
    """The size of a working set. A lasso fit needs no more than `n_rows` columns."""
    return max(3 * n_rows // 2, 128)


class _State(NamedTuple):
    solution: Solution
    k: Array  # the first lambda that is not settled
    start: Array  # the best fit so far at or just before it
    priority: Array
    rounds: Array  # spent on it


def _priority(penalty: Penalty, coef: Array, score: Array, lam: Array) -> Array:
    """How near each column is to leaving zero, relative to its L1 weight."""
    violation = penalty.violation(coef, score, lam)
    return ratio(violation, lam[..., None] * penalty.l1 + penalty.allowance(coef, lam))


def solve(
    solver: Solver,
    problem: WideProblem,
    penalty: Penalty,
    lambdas: Array,
    max_iter: Array,
) -> Solution:
    """Stops where the nonzeros outgrow the working set. `kkt` is infinite from there."""
    (p, n), n_lambdas = problem.x.shape, len(lambdas)
    size, window = min(capacity(n), p), min(_WINDOW, n_lambdas)

    # The full check rounds differently, so leave it a margin.
    strict = dataclasses.replace(penalty, tol=penalty.tol / 2, roundoff=penalty.roundoff / 2)

    def unfinished(state: _State) -> Array:
        return (state.k < n_lambdas) & (jnp.count_nonzero(state.start) < 0.95 * size)

    def one_round(state: _State) -> _State:
        priority = jnp.where(state.start != 0, jnp.inf, state.priority)
        # XLA has a quick top_k for float32 only.
        index = lax.top_k(priority.astype(jnp.float32), size)[1]
        slots = jnp.minimum(state.k + jnp.arange(window, dtype=jnp.int32), n_lambdas - 1)
        lams = lambdas[slots]
        part = solver(
            problem.restrict(index), strict.restrict(index), lams, state.start[index], max_iter
        )
        coef = jnp.zeros((window, p), lams.dtype).at[:, index].set(part.coef)
        score = problem.score(coef)
        kkt = penalty.kkt(coef, score, lams)

        # More columns can only help a lambda whose solver converged on the working set.
        retry = (kkt > penalty.tol) & (kkt > 2 * part.kkt)
        retry &= (jnp.arange(window) > 0) | (state.rounds < _MOST_ROUNDS)
        settled = jnp.where(retry.any(), jnp.argmax(retry), window).astype(jnp.int32)
        lead = jnp.minimum(settled, window - 1)
        # Fits that failed the check are still the best forecast of which columns come next.
        ahead = (jnp.arange(window) >= lead)[:, None]
        forecast = jnp.where(ahead, _priority(penalty, coef, score, lams), -jnp.inf).max(0)
        urgent = _priority(penalty, entry(coef, lead), entry(score, lead), entry(lams, lead))
        forecast = jnp.where(coef[-1] != 0, jnp.maximum(forecast, 0), forecast)
        priority = jnp.where(urgent > 0, 1e3 * (1 + urgent), jnp.minimum(forecast, 1e3))

        coefs, kkts = state.solution
        return _State(
            Solution(coefs.at[slots].set(coef), kkts.at[slots].set(kkt)),
            state.k + settled,
            entry(coef, lead),
            priority,
            jnp.where(settled > 0, 0, state.rounds + 1),
        )

    zeros = jnp.zeros(p, lambdas.dtype)
    empty = Solution.empty(lambdas, p)
    priority = _priority(penalty, zeros, problem.null_score, lambdas[0])
    state = _State(empty, jnp.int32(0), zeros, priority, jnp.int32(0))
    return lax.while_loop(unfinished, one_round, state).solution
