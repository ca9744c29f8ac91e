"""Walk down the lambdas with warm starts, stepping at each until the true gradient says stop."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from jaxreg._base import control
from jaxreg._base.numeric import entry, with_entry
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
        index = jnp.arange(n_lambdas, dtype=jnp.int32)
        return jnp.where(open_lambdas & (index > after), index, n_lambdas).min()

    def advance(state: _State) -> _State:
        live, k, at = state.k < n_lambdas, jnp.minimum(state.k, n_lambdas - 1), state.at
        # A finished member of a batch is given nothing to do.
        memory, coef = step(state.memory, at._replace(score=jnp.where(live, at.score, jnp.nan)))
        score = problem.score(coef)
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
        at = Iterate(coef, score, entry(lambdas, k), steps, progress)
        return _State(solution, k, at, kkt, memory)

    k, zero = next_open(-1), jnp.zeros((), start.dtype)
    at = Iterate(start, problem.score(start), entry(lambdas, k), jnp.int32(0), zero)
    state = _State(draft, k, at, zero, memory)
    return control.while_any(lambda state: state.k < n_lambdas, advance, state).solution
