"""Apply the inverse Hessian of the penalised objective, on each lambda's moving coefficients.

Conjugate gradients solve a window of lambdas together. One factorisation preconditions them all.
It is exact for one, the lead, and those that it serves too badly wait for a later round.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._base import control
from jaxreg._base.numeric import entry, eps, power_of_two
from jaxreg._base.reductions import max_abs
from jaxreg._model.gram import GramProblem
from jaxreg._model.penalty import Penalty
from jaxreg._model.problems import Problem, on_columns
from jaxreg._solvers import preconditioners
from jaxreg._solvers.conjugate import conjugate_gradients
from jaxreg._solvers.preconditioners import Operator

_WINDOW = 20  # lambdas, where a product is a pass over the rows
_GRAM_WINDOW = 128
_PATIENCE = 24  # iterations for those that are not the lead
_MOST_ITERATIONS = 2000


class Point(NamedTuple):
    """The optimum at some lambdas."""

    problem: Problem
    penalty: Penalty
    lambdas: Array  # (k,)
    coef: Array  # (k, p)
    moving: Array  # (k, p)

    def slope(self) -> Array:
        """Minus the gradient along the moving coefficients."""
        problem, penalty, lambdas, coef, moving = self
        slope = problem.score(coef) - penalty.gradient(coef, lambdas)
        return jnp.where(moving, slope, 0)

    def at(self, slots: Array) -> Self:
        lambdas, coef, moving = (values[slots] for values in self[2:])
        return self._replace(lambdas=lambdas, coef=coef, moving=moving)

    def columns_in_use(self) -> Array:
        return self.moving.reshape(len(self.moving), self.penalty.outputs, -1).any(1)


class _State(NamedTuple):
    solution: Array  # (k, p)
    unsolved: Array  # (k,)
    # Where the optimum is not unique, a minute ridge picks the shortest move. (k,)
    damped: Array


class _Attempt(NamedTuple):
    solution: Array
    converged: Array


def _attempt(
    point: Point, push: Array, lead: Array, damped: Array, precondition: Callable[..., Operator]
) -> _Attempt:
    damping = preconditioners.minute_ridge(point.penalty)
    _, slope_change = jax.linearize(lambda coef: point._replace(coef=coef).slope(), point.coef)
    curvature = jnp.where(damped[:, None], damping, 0)
    problem, penalty, lambdas, coef, moving = point
    inverse = precondition(
        problem, penalty, entry(lambdas, lead), entry(coef, lead), entry(moving, lead), moving
    )
    last_chance = (jnp.arange(len(push)) == lead) & damped
    solution, converged = conjugate_gradients(
        lambda move: curvature * move - slope_change(move),
        lambda residual: jnp.where(moving, inverse(residual), 0),
        push,
        jnp.where(last_chance, _MOST_ITERATIONS, _PATIENCE),
    )
    # A longer move has divided by a curvature that is only rounding error.
    return _Attempt(solution, converged & (damped | (max_abs(solution) < eps(push) ** -0.75)))


def _on_few_columns(width: int, point: Point, push: Array, lead: Array, damped: Array) -> _Attempt:
    used = point.columns_in_use()
    if width == used.shape[1]:
        return _attempt(point, push, lead, damped, preconditioners.by_cholesky)
    demand = used.sum(0) + len(used) * entry(used, lead)
    index = lax.top_k(demand.astype(jnp.float32), width)[1]
    flat = point.penalty.coordinates(index)
    problem, penalty = on_columns(point.problem, index), point.penalty.restrict(flat)
    part = Point(problem, penalty, point.lambdas, point.coef[:, flat], point.moving[:, flat])
    # Coefficients at a bound do not move, but they are part of the fit.
    needed = point.moving | (point.coef != 0)
    fits = needed[:, flat].sum(1) == needed.sum(1)
    push_on_part = jnp.where(fits[:, None], push[:, flat], 0)
    solution, converged = _attempt(part, push_on_part, lead, damped, preconditioners.by_cholesky)
    return _Attempt(jnp.zeros_like(push).at[:, flat].set(solution), converged & fits)


def _in_rounds(
    attempt: Callable[..., _Attempt], point: Point, push: Array, chosen: Array, state: _State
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
        window = window._replace(moving=window.moving & present[:, None])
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


def solve(point: Point, push: Array, width: int) -> Array:
    """(k, p) the move that takes up `push`; NaN where none was found."""
    push = jnp.where(point.moving, push, 0)
    size = max_abs(push)
    unit = power_of_two(size)[:, None]
    usable = jnp.isfinite(size + max_abs(point.coef))
    solution = jnp.where(usable[:, None], jnp.zeros_like(push), jnp.nan)
    state = _State(solution, usable & (size > 0), jnp.zeros(len(push), bool))
    push = jnp.where(usable[:, None], push / unit, 0)

    used = point._replace(moving=point.moving | (point.coef != 0)).columns_in_use()
    few = ~control.any_in_batch(used.sum(1) > width)
    state = _in_rounds(functools.partial(_on_few_columns, width), point, push, few, state)
    if width < used.shape[1]:
        on_all = functools.partial(_attempt, precondition=preconditioners.by_kernel)
        state = _in_rounds(on_all, point, push, ~few, state)
    return state.solution * unit
