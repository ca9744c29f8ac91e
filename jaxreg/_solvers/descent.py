"""Walk down the lambdas with warm starts, stepping at each until the true gradient says stop."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from jaxreg._base import control
from jaxreg._base.numeric import entry, with_entry
from jaxreg._base.pytree import select
from jaxreg._base.reductions import first, max_abs, total
from jaxreg._model.gram import GramProblem
from jaxreg._model.penalty import Penalty
from jaxreg._model.wide import WideProblem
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
    memory: Any


def _goes_downhill(penalty: Penalty, at: Iterate, coef: Array, score: Array) -> Array:
    """Judged from the two gradients, which stays accurate when the losses agree to all digits."""
    move = coef - at.coef
    gain = total(move * (at.score + score)) / 2 - penalty.change(at.coef, coef, at.lam)
    return gain >= -total(jnp.abs(move)) * penalty.rounding(at.coef)


def descend(
    step: Method,
    memory: Any,
    problem: GramProblem | WideProblem,
    penalty: Penalty,
    lambdas: Array,
    start: Array,
    max_iter: Array,
    draft: Solution | None = None,
) -> Solution:
    """Solve every lambda, or those at which `draft` has not converged."""
    n_lambdas = len(lambdas)
    if draft is None:
        draft = Solution.empty(lambdas, len(start))
    open_lambdas = ~(draft.kkt <= penalty.tol)

    def next_open(after: Array | int) -> Array:
        return first(open_lambdas & (jnp.arange(n_lambdas) > after))

    def aim(k: Array, at: Iterate) -> Iterate:
        # A score of NaN gives a finished member of a batch nothing to do.
        return at._replace(lam=entry(lambdas, k), score=jnp.where(k < n_lambdas, at.score, jnp.nan))

    def advance(state: _State) -> _State:
        live, k, at = state.k < n_lambdas, jnp.minimum(state.k, n_lambdas - 1), state.at
        memory, coef = step(state.memory, at)
        score = problem.score(coef)
        taken = _goes_downhill(penalty, at, coef, score)
        coef, score = select(taken, (coef, score), (at.coef, at.score))
        kkt = penalty.kkt(coef, score, at.lam)

        coefs, kkts = state.solution
        keep = ~live | (entry(kkts, k) < kkt)
        solution = Solution(
            with_entry(coefs, k, jnp.where(keep, entry(coefs, k), coef)),
            with_entry(kkts, k, jnp.where(keep, entry(kkts, k), kkt)),
        )
        done = ~(kkt > penalty.tol) | (at.steps + 1 >= max_iter)
        k = jnp.where(done | ~live, next_open(state.k), k)
        steps = jnp.where(done, 0, at.steps + 1)
        progress = jnp.where(taken | ~live, jnp.where(steps > 1, kkt / state.kkt, 0), jnp.inf)
        # Damping as large as the violation keeps the next step to about one standard deviation.
        violation = max_abs(jnp.maximum(penalty.violation(coef, score, at.lam), 0))
        damping = jnp.where(taken, at.damping / 8, jnp.maximum(8 * at.damping, violation))
        at = aim(k, Iterate(coef, score, at.lam, steps, progress, damping))
        return _State(solution, k, at, kkt, memory)

    k, zero = next_open(-1), jnp.zeros((), start.dtype)
    at = aim(k, Iterate(start, problem.score(start), zero, jnp.int32(0), zero, zero))
    state = _State(draft, k, at, zero, memory)
    return control.while_any(lambda state: state.k < n_lambdas, advance, state).solution
