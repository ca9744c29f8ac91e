"""Walk down the lambdas with warm starts, stepping at each until the true gradient says stop.

Each step minimises a quadratic model that has the true gradient and an old Hessian.
"""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from jaxreg._base import control
from jaxreg._base.numeric import entry, eps, with_entry
from jaxreg._base.pytree import select
from jaxreg._base.reductions import first, max_abs, total
from jaxreg._model.glm import GlmProblem
from jaxreg._model.penalty import Penalty
from jaxreg._model.problems import Problem
from jaxreg._solvers.solution import Solution


class Iterate(NamedTuple):
    coef: Array
    score: Array
    lam: Array
    steps: Array  # taken so far at this lambda
    # The last step's KKT violation over the one before: 0 until there are two, and infinite if the
    # step was turned down.
    progress: Array
    damping: Array  # to add to the Hessian's diagonal; 0 until a step is turned down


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


def _goes_downhill(
    problem: Problem, penalty: Penalty, at: Iterate, coef: Array, score: Array
) -> Array:
    """Judged from the two gradients, which stays accurate when the losses agree to all digits."""
    move, cost = coef - at.coef, penalty.change(at.coef, coef, at.lam)
    length = total(jnp.abs(move))
    downhill = total(move * (at.score + score)) / 2 - cost >= -length * penalty.rounding(at.coef)
    if not isinstance(problem, GlmProblem):
        return downhill

    # Over a long step the loss may be far from quadratic, and only its values can tell.
    long = total(move * move) > 1

    def by_loss(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        downhill, ends = carry
        before, after = control.each(problem.loss, ends)
        lower = before - after - cost >= -16 * eps(coef) * jnp.abs(before)
        return jnp.where(long, lower & jnp.isfinite(total(score)), downhill), -ends

    return control.once_if(long, by_loss, (downhill, jnp.stack([at.coef, coef])))[0]


def _is_running_off(penalty: Penalty, at: Iterate, coef: Array) -> Array:
    """Whether unpenalised coefficients still take long strides after many steps.

    If the gradient is then within tolerance, the loss has flattened out towards infinity.
    """
    unpenalised = at.lam * (penalty.l1 + penalty.l2) == 0
    return (at.steps >= 5) & (max_abs(jnp.where(unpenalised, coef - at.coef, 0)) > 0.02)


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
        taken = _goes_downhill(problem, penalty, at, coef, score)
        coef, score = select(taken, (coef, score), (at.coef, at.score))
        violation = jnp.maximum(penalty.violation(coef, score, at.lam), 0)
        kkt = penalty.relative(violation, coef, at.lam)

        old = Solution(*(entry(values, k) for values in state.solution))
        settled, diverging = old.kkt <= penalty.tol, state.diverging
        if not problem.quadratic:
            diverging |= ~settled & (kkt <= penalty.tol) & _is_running_off(penalty, at, coef)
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
