"""Unpenalised fits to the active sets of a path."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control
from jaxreg._core.pytree import select
from jaxreg._core.reductions import first, total
from jaxreg._core.status import Status
from jaxreg.paths import driver
from jaxreg.paths.objective import Objective
from jaxreg.paths.report import solver_status
from jaxreg.paths.spec import PathSpec
from jaxreg.problems.forms import on_columns
from jaxreg.problems.glm import GlmProblem
from jaxreg.problems.least_squares import GramProblem
from jaxreg.selection.subsets.newton import Refitter
from jaxreg.selection.subsets.sweeps import Sweeps
from jaxreg.selection.subsets.terms import make_terms

# From a (p,) active set and the fit to the one before, to the coefficients and their status.
_Method: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]


def _by_sweeps(problem: GramProblem, active: Array) -> Array:
    """Neighbouring sets differ by a few columns, and each of those costs one sweep."""
    p = len(problem.gram)
    terms = make_terms(p, None, None, None)
    fresh = Sweeps.of(problem, terms, 4 * p)

    def step(state: Sweeps, model: Array) -> tuple[Sweeps, Array]:
        marks = select(state.tableau.queued > 2 * p, fresh.marks, state.marks)
        state = state.back_at(marks).moved_to(model, terms)
        return state, state.coef

    return lax.scan(step, fresh, active)[1]


def _least_squares(objective: Objective, active: Array, n: int) -> Array:
    """Wide data are cut down to the columns that a run of the sets uses."""
    problem, (k, p) = objective.problem, active.shape
    if isinstance(problem, GramProblem):
        return _by_sweeps(problem, active)
    position = jnp.arange(k, dtype=jnp.int32)

    def run(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        start, coef = carry
        ahead = active & (position >= start)[:, None]
        soonest = jnp.where(ahead, k - position[:, None], 0).max(0).astype(jnp.float32)
        index = lax.top_k(soonest, min(3 * n // 2, p))[1]
        within = ahead[:, index]
        stop = first(total(within) < total(ahead))
        narrow = on_columns(problem, index)
        assert isinstance(narrow, GramProblem)
        new = jnp.zeros_like(coef).at[:, index].set(_by_sweeps(narrow, within))
        return stop, jnp.where((position >= start)[:, None], new, coef)

    start = (jnp.int32(0), jnp.zeros(active.shape, objective.penalty.l1.dtype))
    return lax.while_loop(lambda carry: carry[0] < k, run, start)[1]


def _method(spec: PathSpec, objective: Objective) -> _Method:
    if isinstance(objective.problem, GlmProblem) and not spec.bounded:
        refitter = Refitter.of(objective, min(spec.X.shape))

        def by_newton(columns: Array, before: Array) -> tuple[Array, Array]:
            fitted = refitter.fit(columns, before)
            return fitted.coef, fitted.status

        return by_newton

    def by_solver(columns: Array, before: Array) -> tuple[Array, Array]:
        penalty = objective.penalty.exclude(~objective.scaling.pack(columns, True))
        fit = driver.solve(spec, objective._replace(penalty=penalty), jnp.zeros_like(before[:1]))
        return fit.solution.coef[0], solver_status(spec, fit.solution)[0]

    return by_solver


def _in_turn(method: _Method, active: Array, allowed: Array, zeros: Array) -> tuple[Array, Array]:
    def step(carry: Any, member: tuple[Array, Array]) -> tuple[Any, tuple[Array, Array]]:
        (before, coef, status), (columns, wanted) = carry, member
        # Columns that separate the data still do so when others join them.
        hopeless = (status == Status.SEPARATED) & ~(before & ~columns).any()
        due = wanted & ~hopeless & ((columns != before).any() | (status < 0))

        def refit(old: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            new, code = method(columns, coef)
            return select(due, (columns, jnp.where(code == Status.OK, new, coef), code), old)

        carry = control.once_if(due, refit, carry)
        return carry, carry[1:]

    return lax.scan(step, (active[0], zeros, jnp.int32(-1)), (active, allowed))[1]


def with_derivatives(spec: PathSpec, objective: Objective, coef: Array) -> Array:
    """(k, coordinates) unpenalised fits to the columns whose coefficients are not 0."""
    if not control.differentiating():
        return coef
    # So slight an L1 term moves no optimum, but it holds the other columns at 0.
    slight = jnp.full_like(objective.scaling.x.sd, jnp.finfo(coef.dtype).tiny ** 0.5)
    l1 = objective.scaling.pack(slight, 0)
    free = objective._replace(penalty=dataclasses.replace(objective.penalty, l1=l1, l2=0 * l1))
    return driver.differentiable(spec, free, jnp.ones(len(coef), coef.dtype), coef)


def refits(spec: PathSpec, objective: Objective, coef: Array, n: Array) -> tuple[Array, Array]:
    """The refit at each of the falling lambdas, and (k,) whether it is that lambda's own.

    A set with more than n - 3 columns, or without a finite fit, takes the last refit before it.
    """
    k, p = len(coef), spec.X.shape[1]
    active = (objective.scaling.columns(coef) != 0).reshape(k, -1, p).any(1)
    allowed = total(active) <= jnp.maximum(n - 3, 0)

    def solve() -> tuple[Array, Array]:
        if spec.family.is_gaussian and not spec.bounded:
            return _least_squares(objective, active & allowed[:, None], len(spec.y)), allowed
        refit, status = _in_turn(_method(spec, objective), active, allowed, 0 * coef[0])
        own = allowed & (status == Status.OK)
        return jnp.where(own[:, None], refit, 0), own

    refit, own = control.constant(solve)
    refit = with_derivatives(spec, objective, refit)
    last = lax.cummax(jnp.where(own, jnp.arange(k), -1))
    return jnp.where((last >= 0)[:, None], refit[last], coef), own
