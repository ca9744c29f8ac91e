"""The implicit derivative of a penalised fit, whichever solver found it.

The coefficients that are at 0 or at a bound stay there. On the others the objective is smooth,
and its gradient stays 0 (Bertrand et al., 2022).

Conjugate gradients solve a window of lambdas together. One factorisation preconditions them all.
It is exact for one, the lead, and those that it serves too badly wait for a later round.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control, implicit
from jaxreg._core.numeric import entry, eps, once, power_of_two, ratio
from jaxreg._core.reductions import max_abs
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.forms import Problem, on_columns, top_columns
from jaxreg.problems.least_squares import GramProblem, LeastSquares
from jaxreg.solvers import preconditioners
from jaxreg.solvers.preconditioners import Operator, Optimum


def _at(values: Array, given: Optimum) -> Optimum:
    pinned = given.penalty.pinned(given.coef)
    return given._replace(coef=jnp.where(given.free, values, pinned))


def _net_score(values: Array, given: Optimum) -> Array:
    return _at(values, given).net_score()


def _solve(width: int, _: Array, given: Optimum, push: Array) -> Array:
    return solve(given, push, width)


def differentiable(
    coef: Array, problem: Problem, penalty: ScaledPenalty, lambdas: Array, width: int
) -> Array:
    """The (k, p) optimum `coef`, with derivatives. At most `width` columns are factorised."""
    if not control.differentiating():
        return coef
    given = Optimum(problem, penalty, lambdas, coef, penalty.free(coef, lambdas))
    values = implicit.at_optimum(_net_score, functools.partial(_solve, width), coef, given)
    return _at(values, given).coef


class _Iteration(NamedTuple):
    solution: Array
    residual: Array
    direction: Array
    energy: Array  # residual' inverse(residual), one step ago
    error: Array  # the squared residual
    steps: Array


def conjugate_gradients(
    times: Callable[[Array], Array], inverse: Callable[[Array], Array], target: Array, limit: Array
) -> tuple[Array, Array]:
    """Solve times(x) = target for each row, in at most `limit` steps, and say which converged."""

    def inner(a: Array, b: Array) -> Array:
        return once((a * b).sum(-1))

    start = inner(target, target)
    allowed = start * (1e-9 if target.dtype == jnp.float64 else 1e-5) ** 2

    def unfinished(state: _Iteration) -> Array:
        return (state.error > allowed) & (state.steps < limit)

    def step(state: _Iteration) -> _Iteration:
        guess = inverse(state.residual)
        energy = inner(state.residual, guess)
        direction = once(guess + ratio(energy, state.energy)[:, None] * state.direction)
        change = times(direction)
        going = unfinished(state)[:, None]
        length = ratio(energy, inner(direction, change))[:, None]
        solution = jnp.where(going, state.solution + length * direction, state.solution)
        residual = jnp.where(going, state.residual - length * change, state.residual)
        return _Iteration(
            solution, residual, direction, energy, inner(residual, residual), state.steps + 1
        )

    zeros = jnp.zeros_like(target)
    state = _Iteration(zeros, target, zeros, jnp.zeros_like(start), start, jnp.int32(0))
    state = control.while_any(lambda state: unfinished(state).any(), step, state)
    return state.solution, state.error <= allowed


_WINDOW = 20  # lambdas, where a product is a pass over the rows
_GRAM_WINDOW = 128
_PATIENCE = 64  # iterations for those that are not the lead
_MOST_ITERATIONS = 2000


class _State(NamedTuple):
    solution: Array  # (k, p)
    unsolved: Array  # (k,)
    # Where the optimum is not unique, a minute ridge picks the shortest move. (k,)
    damped: Array


class _Attempt(NamedTuple):
    solution: Array
    converged: Array


def _attempt(
    point: Optimum, push: Array, lead: Array, damped: Array, precondition: Callable[..., Operator]
) -> _Attempt:
    damping = preconditioners.minute_ridge(point.penalty)
    _, score_change = jax.linearize(lambda coef: point._replace(coef=coef).net_score(), point.coef)
    curvature = jnp.where(damped[:, None], damping, 0)
    inverse = precondition(point, lead)
    last_chance = (jnp.arange(len(push)) == lead) & damped
    solution, converged = conjugate_gradients(
        lambda move: curvature * move - score_change(move),
        lambda residual: jnp.where(point.free, inverse(residual), 0),
        push,
        jnp.where(last_chance, _MOST_ITERATIONS, _PATIENCE),
    )
    # A longer move has divided by a curvature that is only rounding error.
    return _Attempt(solution, converged & (damped | (max_abs(solution) < eps(push) ** -0.75)))


def _on_few_columns(
    width: int, point: Optimum, push: Array, lead: Array, damped: Array
) -> _Attempt:
    used = point.columns_in_use()
    if width == used.shape[1] and not isinstance(point.problem, LeastSquares):
        return _attempt(point, push, lead, damped, preconditioners.by_cholesky)
    demand = used.sum(0) + len(used) * entry(used, lead)
    index, flat = top_columns(point.penalty, demand, width)
    problem, penalty = on_columns(point.problem, index), point.penalty.restrict(flat)
    part = Optimum(problem, penalty, point.lambdas, point.coef[:, flat], point.free[:, flat])
    fits = point.in_use[:, flat].sum(1) == point.in_use.sum(1)
    push_on_part = jnp.where(fits[:, None], push[:, flat], 0)
    solution, converged = _attempt(part, push_on_part, lead, damped, preconditioners.by_cholesky)
    return _Attempt(jnp.zeros_like(push).at[:, flat].set(solution), converged & fits)


def _in_rounds(
    attempt: Callable[..., _Attempt], point: Optimum, push: Array, chosen: Array, state: _State
) -> _State:
    k = len(push)
    size = _GRAM_WINDOW if isinstance(point.problem, GramProblem) else _WINDOW
    size = -(-k // -(-k // size))

    def waiting(state: _State) -> Array:
        # Members of a batch share the lead, so the columns of a Jacobian share its factorisation.
        return control.any_in_batch(chosen & state.unsolved)

    def one_round(state: _State) -> _State:
        (slots,) = jnp.nonzero(waiting(state), size=size, fill_value=k)
        lead = ((slots < k).sum() // 2).astype(jnp.int32)
        present, slots = slots < k, jnp.minimum(slots, k - 1)
        wanted, damped = present & state.unsolved[slots], state.damped[slots]
        window = point.at(slots)
        window = window._replace(free=window.free & present[:, None])
        solution, converged = attempt(window, push[slots] * wanted[:, None], lead, damped)
        led = wanted & (jnp.arange(size) == lead)
        done = wanted & (converged | (led & damped))
        solution = jnp.where(converged[:, None], solution, jnp.nan)
        return _State(
            state.solution.at[slots].add(jnp.where(done[:, None], solution, 0)),
            state.unsolved.at[jnp.where(done, slots, k)].set(False, mode="drop"),
            state.damped.at[jnp.where(led, slots, k)].set(True, mode="drop"),
        )

    return lax.while_loop(lambda state: waiting(state).any(), one_round, state)


def solve(point: Optimum, push: Array, width: int) -> Array:
    """(k, p) the move that takes up `push`; NaN where none was found."""
    push = jnp.where(point.free, push, 0)
    size = max_abs(push)
    unit = power_of_two(size)[:, None]
    usable = jnp.isfinite(size + max_abs(point.coef))
    solution = jnp.where(usable[:, None], jnp.zeros_like(push), jnp.nan)
    state = _State(solution, usable & (size > 0), jnp.zeros(len(push), bool))
    push = jnp.where(usable[:, None], push / unit, 0)

    used = point.columns_in_use()
    few = ~control.any_in_batch(used.sum(1) > width)
    state = _in_rounds(functools.partial(_on_few_columns, width), point, push, few, state)
    if width < used.shape[1]:
        on_all = functools.partial(_attempt, precondition=preconditioners.by_kernel)
        state = _in_rounds(on_all, point, push, ~few, state)
    return state.solution * unit
