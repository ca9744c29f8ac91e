"""Walk down the lambdas with warm starts, stepping at each until the true gradient says stop.

Each step minimises a quadratic model that has the true gradient and an old Hessian.
"""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from jaxreg._base import control
from jaxreg._base.numeric import entry, with_entry
from jaxreg._base.pytree import select
from jaxreg._base.reductions import first, max_abs
from jaxreg._model.penalty import Penalty
from jaxreg._model.problems import Problem
from jaxreg._solvers.solution import Solution
from jaxreg._solvers.step import Iterate, judge


class Method(Protocol):
    """A way to propose a better fit. `memory` is whatever it keeps from one step to the next."""

    def __call__(self, memory: Any, at: Iterate) -> tuple[Any, Array]: ...


class _State(NamedTuple):
    solution: Solution
    k: Array
    at: Iterate
    kkt: Array
    diverging: Array
    memory: Any


def descend(
    step: Method,
    memory: Any,
    problem: Problem,
    penalty: Penalty,
    lambdas: Array,
    start: Array,
    max_iter: Array,
    draft: Solution | None = None,
) -> Solution:
    """Solve every lambda, or those at which `draft` has not converged."""
    n_lambdas = len(lambdas)
    open_lambdas = jnp.ones(n_lambdas, bool) if draft is None else ~(draft.kkt <= penalty.tol)
    open_lambdas = control.any_in_batch(open_lambdas)

    def next_open(after: Array | int) -> Array:
        return first(open_lambdas & (jnp.arange(n_lambdas) > after))

    def advance(state: _State) -> _State:
        k, at = state.k, state.at
        memory, coef = step(state.memory, at)
        score = problem.score(coef)
        taken, running_off = judge(problem, penalty, at, coef, score)
        coef, score = select(taken, (coef, score), (at.coef, at.score))
        violation = jnp.maximum(penalty.violation(coef, score, at.lam), 0)
        kkt = penalty.relative(violation, coef, at.lam)

        old = Solution(*(entry(values, k) for values in state.solution))
        settled = old.kkt <= penalty.tol
        diverging = state.diverging | (running_off & ~settled & (kkt <= penalty.tol))
        new = select(settled | (old.kkt < kkt), old, Solution(coef, kkt, diverging))
        solution = Solution(*map(with_entry, state.solution, (k, k, k), new))

        # A batch moves on together, so that it needs no scatters and can share Hessians.
        going = control.any_in_batch((new.kkt > penalty.tol) & (at.steps + 1 < max_iter))
        k, steps = jnp.where(going, k, next_open(k)), jnp.where(going, at.steps + 1, 0)
        progress = jnp.where((steps > 1) & (kkt > penalty.tol), kkt / state.kkt, 0)
        progress = jnp.where(~taken & (kkt > penalty.tol), jnp.inf, progress)
        # Damping as large as the violation keeps the next step to about one standard deviation.
        raised = jnp.maximum(8 * at.damping, max_abs(violation))
        damping = jnp.where(progress == jnp.inf, raised, at.damping / 8)
        at = Iterate(coef, score, entry(lambdas, k), steps, progress, damping)
        return _State(solution, k, at, kkt, diverging, memory)

    k, zero = next_open(-1), jnp.zeros((), start.dtype)
    at = Iterate(start, problem.score(start), entry(lambdas, k), jnp.int32(0), zero, zero)
    draft = draft or Solution.empty(lambdas, len(start))
    state = _State(draft, k, at, zero, jnp.bool_(False), memory)
    return control.while_any(lambda state: state.k < n_lambdas, advance, state).solution
