"""Solve wide problems on a few columns at a time, and check the answers against all of them.

See Tibshirani et al. (2012), and Johnson and Guestrin (2015).
"""

import dataclasses
import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core.numeric import entry, ratio
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.design import DesignOperator, SparseOperator
from jaxreg.problems.forms import Problem, RowProblem, top_columns
from jaxreg.problems.glm import GlmProblem, SelectedProblem
from jaxreg.solvers.base import Solution, Solver, Tolerance

_WINDOW = 12  # lambdas per round: one product checks them all
_SPARSE_WINDOW = 8  # a cache line of them
_MOST_ROUNDS = 20  # per lambda


class _State(NamedTuple):
    solution: Solution
    k: Array  # the first lambda that is not settled
    start: Array  # the best fit so far at or just before it
    priority: Array  # of each column
    rounds: Array  # spent on that lambda


def _by_column(penalty: ScaledPenalty, values: Array) -> Array:
    return values.reshape(*values.shape[:-1], penalty.outputs, -1).max(-2)


def _nearness(
    penalty: ScaledPenalty, tolerance: Tolerance, coef: Array, score: Array, lam: Array
) -> Array:
    """For each column, above 0 if it must move, and down to -1 as it is further from that."""
    violation = penalty.violation(coef, score, lam)
    room = penalty.threshold(lam) + tolerance.allowance(coef, lam)
    return _by_column(penalty, jnp.where(coef != 0, 0, ratio(violation, room)))


def _narrowed(
    problem: RowProblem, penalty: ScaledPenalty, index: Array, lam: Array
) -> tuple[Problem, DesignOperator, int]:
    """The problem on a working set, its columns, and how many lambdas to solve on it."""
    if isinstance(problem, GlmProblem) and penalty.outputs < problem.offset[..., 0].size:
        selected = SelectedProblem.of(problem, index, penalty.unrestrained(lam)[index])
        return selected, selected.design, _WINDOW
    design = problem.design.restrict(index)
    if isinstance(design, SparseOperator):
        return dataclasses.replace(problem, design=design), design, _SPARSE_WINDOW
    is_sparse = isinstance(problem.design, SparseOperator)
    return problem.narrow(design), design, 2 * _SPARSE_WINDOW if is_sparse else _WINDOW


def _round(
    solver: Solver,
    problem: RowProblem,
    penalty: ScaledPenalty,
    lambdas: Array,
    tolerance: Tolerance,
    size: int,
    state: _State,
) -> _State:
    priority = jnp.where(_by_column(penalty, state.start != 0), jnp.inf, state.priority)
    index, flat = top_columns(penalty, priority, size)
    within, design, window = _narrowed(problem, penalty, index, entry(lambdas, state.k))
    window = min(window, len(lambdas))
    slots = jnp.minimum(state.k + jnp.arange(window, dtype=jnp.int32), len(lambdas) - 1)
    lams = lambdas[slots]
    # The full check rounds differently, so leave it a margin.
    strict = tolerance.stricter(2).restrict(flat)
    part = solver.solve(within, penalty.restrict(flat), lams, state.start[flat], strict)
    coef = jnp.zeros((window, len(state.start)), lams.dtype).at[:, flat].set(part.coef)
    fitted = within.spread(part.coef) if isinstance(within, SelectedProblem) else part.coef
    score = problem.score(fitted, design)
    kkt = tolerance.kkt(penalty, coef, score, lams)

    # More columns can only help a lambda whose solver converged on the working set.
    retry = (kkt > tolerance.tol) & (kkt > 2 * part.kkt)
    retry &= (jnp.arange(window) > 0) | (state.rounds < _MOST_ROUNDS)
    settled = jnp.where(retry.any(), jnp.argmax(retry), window).astype(jnp.int32)
    lead = jnp.minimum(settled, window - 1)
    # Fits that failed the check are still the best forecast of which columns come next.
    urgent, later = (
        _nearness(penalty, tolerance, entry(coef, k), entry(score, k), entry(lams, k))
        for k in (lead, jnp.int32(window - 1))
    )
    priority = jnp.where(
        urgent > 0, 1e3 * (1 + urgent), jnp.minimum(jnp.maximum(urgent, later), 1e3)
    )

    diverging = part.diverging | state.solution.diverging[jnp.maximum(state.k - 1, 0)]
    return _State(
        state.solution.placed(slots, Solution(coef, kkt, diverging)),
        state.k + settled,
        entry(coef, lead),
        priority,
        jnp.where(settled > 0, 0, state.rounds + 1),
    )


@dataclasses.dataclass(frozen=True)
class WorkingSet(Solver):
    """Shapes are static, so the working set grows in steps, through `sizes`.

    The solution stops where the nonzeros outgrow the last; its `kkt` is above `tol` from there.
    """

    solver: Solver
    sizes: tuple[int, ...]
    of_coefficients: bool = False  # whether its members are single coefficients, or whole columns

    def solve(
        self,
        problem: RowProblem,
        penalty: ScaledPenalty,
        lambdas: Array,
        start: Array,
        tolerance: Tolerance,
    ) -> Solution:
        if self.of_coefficients:
            penalty = dataclasses.replace(penalty, outputs=1)
        sizes = [min(size, len(start) // penalty.outputs) for size in self.sizes]

        def is_within(coef: Array, size: int) -> Array:
            most = (0.95 if size == sizes[-1] else 0.75) * size
            return _by_column(penalty, coef != 0).sum() < most

        empty = Solution.empty(lambdas, start)
        if not sizes:
            return empty
        start = jnp.where(is_within(start, sizes[-1]), start, 0)
        priority = _nearness(penalty, tolerance, start, problem.score(start), lambdas[0])
        # Until the intercept and other columns without a kink are in, the scores say little.
        smooth = (penalty.threshold(jnp.ones_like(lambdas[0])) == 0) & penalty.included
        priority = jnp.where(_by_column(penalty, smooth), 1e6, priority)
        state = _State(empty, jnp.int32(0), start, priority, jnp.int32(0))
        for size in sizes:
            state = lax.while_loop(
                lambda state, size=size: (state.k < len(lambdas)) & is_within(state.start, size),  # type: ignore[misc]
                functools.partial(_round, self.solver, problem, penalty, lambdas, tolerance, size),
                state,
            )
        return state.solution
