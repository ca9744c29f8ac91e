"""The exact active-set solver.

A lasso path is piecewise linear, and one homotopy traces all of it. With a ridge term the Hessian
changes with lambda, so each lambda takes a few quasi-Newton steps: the true gradient, a tableau
built at an earlier lambda, and one homotopy per step. The same steps mend any point of a traced
path that fails the KKT check.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._base import control
from jaxreg._base.numeric import once, power_of_two, ratio
from jaxreg._base.pytree import select
from jaxreg._base.reductions import max_abs, total
from jaxreg._model.gram import GramProblem
from jaxreg._model.penalty import Penalty
from jaxreg._solvers.descent import Iterate, descend
from jaxreg._solvers.homotopy import Course, Line, Position, follow
from jaxreg._solvers.solution import Solution
from jaxreg._solvers.tableau import Tableau

MAX_ITER = 100
_SLACK = 0.25  # the share of the allowed violation that pivoting may leave
_PIVOTS_PER_STEP = 6  # a step costs about as much as this many pivots


class _Memory(NamedTuple):
    tableau: Tableau  # of the Hessian at `built_at`, for the coordinates coef / unit
    unit: Array
    built_at: Array
    extra_steps: Array  # taken since then because the tableau was out of date
    origin: Array  # the coefficients before the last lambda


def _build(
    problem: GramProblem, penalty: Penalty, lam: Array, damping: Array | float, origin: Array
) -> _Memory:
    ridge = lam * penalty.l2 + damping
    # Pivoting needs a diagonal near 1, and powers of two keep the bounds exact.
    unit = once(1 / power_of_two(jnp.sqrt(1 + ridge)))
    hessian = (problem.gram + jnp.diag(ridge)) * unit[:, None] * unit
    return _Memory(Tableau.of(hessian), unit, lam, jnp.int32(0), origin)


def _refresh(problem: GramProblem, penalty: Penalty, memory: _Memory, at: Iterate) -> _Memory:
    """Start a new tableau once the old one has cost as much as that will, or makes no progress."""
    rent_paid = memory.extra_steps * _PIVOTS_PER_STEP > total(at.coef != 0)
    due = rent_paid | (at.progress > 0.5) | (at.lam < 0.05 * memory.built_at)

    def rebuild(carry: tuple[_Memory, Array]) -> tuple[_Memory, Array]:
        memory, lam = carry
        fresh = select(due, _build(problem, penalty, lam, at.damping, memory.origin), memory)
        queued = jnp.where(control.any_in_batch(~due), memory.tableau.queued, 0)
        return fresh._replace(tableau=fresh.tableau._replace(queued=queued)), -lam

    # Were lambda not part of the state, XLA would hoist the new matrix and build it at every step.
    return control.once_if(due, rebuild, (memory, at.lam))[0]


def _set_out(
    problem: GramProblem, penalty: Penalty, memory: _Memory, at: Iterate
) -> tuple[_Memory, Position, Course]:
    """The homotopy that ends at the minimiser of the tableau's quadratic model about `at`."""
    memory = _refresh(problem, penalty, memory, at)
    tableau, unit, swept = memory.tableau, memory.unit, memory.tableau.swept
    coef, lam = at.coef, at.lam
    score = at.score - lam * penalty.l2 * coef
    first = at.steps == 0
    # The model's ridge is too strong. Make up for it along the last lambda's move, as a forecast.
    score += jnp.where(first, (memory.built_at - lam) * penalty.l2 * (coef - memory.origin), 0)

    # Set out from a problem that `coef` solves. Its lambda is large enough to hold the zeros
    # where they are, so that they come in one at a time, as along a path.
    violation = penalty.violation(coef, at.score, lam)
    lam_rate = max_abs(jnp.where(violation > 0, ratio(violation, penalty.l1), 0))
    l1 = Line(lam * penalty.l1, lam_rate * penalty.l1)
    solved_score = jnp.clip(score, *penalty.balance(coef, l1.end + l1.rate))

    sign = jnp.where(jnp.where(coef == 0, score, coef) < 0, -1.0, 1.0)
    newton = tableau.times(jnp.where(swept, (score - sign * l1.end) * unit, 0))
    end = jnp.where(swept, coef / unit, score * unit) - newton
    rate = jnp.where(swept, coef / unit, solved_score * unit) - end
    position = Position(Line(end, rate), jnp.where(swept, sign, coef / unit), jnp.ones_like(lam))
    course = Course(
        Line(l1.end * unit, l1.rate * unit),
        penalty.lower / unit,
        penalty.upper / unit,
        slack=_SLACK * penalty.allowance(coef, lam) * unit,
        reach=max_abs(jnp.maximum(violation, 0) * unit),
    )
    memory = memory._replace(
        extra_steps=memory.extra_steps + (at.steps >= 2),
        origin=jnp.where(first, coef, memory.origin),
    )
    return memory, position, course


def _set_out_on_path(
    problem: GramProblem, penalty: Penalty, lambdas: Array
) -> tuple[Tableau, Position, Course, Array]:
    """The homotopy along the lasso path from infinity, where s is lambda less the last lambda."""
    last, zeros = lambdas[-1], jnp.zeros_like(problem.null_score)
    course = Course(
        Line(last * penalty.l1, penalty.l1),
        penalty.lower,
        penalty.upper,
        slack=_SLACK * penalty.allowance(zeros, last),
        reach=penalty.score_scale,
    )
    position = Position(Line(problem.null_score, zeros), zeros, jnp.full_like(last, jnp.inf))
    # Fused with the product that made the lambdas, last - last can round to below 0.
    return Tableau.of(problem.gram), position, course, jnp.maximum(lambdas - last, 0)


def solve(
    problem: GramProblem,
    penalty: Penalty,
    lambdas: Array,
    start: Array,
    max_iter: Array,
    draft: Solution | None = None,
) -> Solution:
    def step(memory: _Memory, at: Iterate) -> tuple[_Memory, Array]:
        memory, position, course = _set_out(problem, penalty, memory, at)
        tableau, moved = follow(memory.tableau, position, course)
        return memory._replace(tableau=tableau), moved * memory.unit

    memory = _build(problem, penalty, lambdas[0], 0.0, start)
    return descend(step, memory, problem, penalty, lambdas, start, max_iter, draft)


def trace(
    problem: GramProblem, penalty: Penalty, lambdas: Array, start: Array, max_iter: Array
) -> Solution:
    """A lasso path in one homotopy, which needs neither a start nor iterations."""
    _, coef = follow(*_set_out_on_path(problem, penalty, lambdas))
    return Solution(coef, penalty.kkt(coef, problem.score(coef), lambdas))


def trace_and_mend(
    problem: GramProblem, penalty: Penalty, lambdas: Array, start: Array, max_iter: Array
) -> Solution:
    draft = trace(problem, penalty, lambdas, start, max_iter)
    failed = ~(max_abs(draft.kkt) <= penalty.tol)
    return control.once_if(
        failed, lambda draft: solve(problem, penalty, lambdas, start, max_iter, draft), draft
    )
