"""Walk down the lambdas with warm starts, stepping at each until the true gradient says stop."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from jaxreg._base import control
from jaxreg._base.numeric import entry, with_entry
from jaxreg._base.reductions import first
from jaxreg._model.gram import GramProblem
from jaxreg._model.penalty import Penalty
from jaxreg._model.wide import WideProblem
from jaxreg._solvers.solution import Solution


class Iterate(NamedTuple):
    coef: Array
    score: Array
    lam: Array
    steps: Array  # taken so far at this lambda
    progress: Array  # the last step's KKT violation over the one before; 0 until there are two


class Method(Protocol):
    """A way to improve a fit. `memory` is whatever it keeps from one step to the next."""

    def __call__(self, memory: Any, at: Iterate) -> tuple[Any, Array]: ...


class _State(NamedTuple):
    solution: Solution
    k: Array
    at: Iterate
    kkt: Array
    memory: Any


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
        draft = Solution(jnp.zeros((n_lambdas, len(start)), start.dtype), lambdas + jnp.inf)
    open_lambdas = ~(draft.kkt <= penalty.tol)

    def next_open(after: Array | int) -> Array:
        return first(open_lambdas & (jnp.arange(n_lambdas) > after))

    def advance(state: _State) -> _State:
        memory, coef = step(state.memory, state.at)
        score = problem.score(coef)
        return record(state._replace(memory=None), coef, score)._replace(memory=memory)

    def record(state: _State, coef: Array, score: Array) -> _State:
        live, k, at = state.k < n_lambdas, jnp.minimum(state.k, n_lambdas - 1), state.at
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
        progress = jnp.where(steps > 1, kkt / state.kkt, 0)
        return _State(solution, k, aim(k, coef, score, steps, progress), kkt, None)

    def aim(k: Array, coef: Array, score: Array, steps: Array, progress: Array) -> Iterate:
        # A score of NaN gives a finished member of a batch nothing to do.
        score = jnp.where(k < n_lambdas, score, jnp.nan)
        return Iterate(coef, score, entry(lambdas, k), steps, progress)

    def begin(score: Array) -> _State:
        k, zero = next_open(-1), jnp.zeros((), start.dtype)
        return _State(draft, k, aim(k, start, score, jnp.int32(0), zero), zero, None)

    state = begin(problem.score(start))._replace(memory=memory)
    return control.while_any(lambda state: state.k < n_lambdas, advance, state).solution
