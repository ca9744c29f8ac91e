"""The two ways to fit a model and its neighbours: by sweeps, and by Newton's method."""

from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control, newton
from jaxreg._core.numeric import diagonal, entry, eps, once, with_entry
from jaxreg._core.pytree import select
from jaxreg._core.reductions import first, max_abs, total
from jaxreg._core.status import Status
from jaxreg.inference.basis import inverse_root
from jaxreg.paths.objective import Objective
from jaxreg.problems.glm import GlmProblem
from jaxreg.problems.least_squares import GramProblem, LeastSquares
from jaxreg.selection.subsets.sweeps import ACCURACY, Sweeps, least_pivot
from jaxreg.selection.subsets.terms import Terms

_MOST_STEPS = 100
_SLOW = 0.01  # a Hessian is replaced when a step leaves more than this share of the decrement


class Fitted(NamedTuple):
    coef: Array  # (coordinates,)
    deviance: Array  # in the problem's units
    rank: Array  # without the intercept
    status: Array


def independent(hessian: Array, free: Array) -> Array:
    """Those of the `free` coordinates that the earlier ones do not span."""
    index = jnp.arange(len(free))

    def eliminate(j: Array, work: Array) -> Array:
        row = once(entry(work, j))
        usable = entry(free, j) & (entry(row, j) > least_pivot(row))
        return work - once(jnp.where(usable & (index > j), row / entry(row, j), 0))[:, None] * row

    return free & (diagonal(lax.fori_loop(0, len(free), eliminate, hessian)) > least_pivot(hessian))


def _root(hessian: Array, free: Array) -> Array:
    ridge = jnp.where(free, 16 * eps(hessian) * diagonal(hessian), 1)
    return inverse_root(jnp.where(free[:, None] & free, hessian, 0) + jnp.diag(ridge))[0]


def _minimise(
    problem: GlmProblem, free: Array, start: Array, hessian: Array, tol: Array, thrifty: bool
) -> tuple[Array, Array]:
    """Newton's method from a `hessian` near `start`, which if `thrifty` is kept while it serves."""

    def solve(root: Array, score: Array) -> tuple[Array, Array]:
        """The Newton step, and the fall in deviance that it promises."""
        whitened = once(total(root * score))
        return once(total(root * whitened[:, None], 0)), total(whitened**2)

    def score_at(now: newton.State) -> Array:
        return once(jnp.where(free, problem.score(now.trial), 0))

    def advance(now: newton.State, score: Array, accepted: Array) -> newton.State:
        coef, left = now.trial, solve(now.memory, score)[1]
        stale = accepted & (now.steps > 0) & (left > (_SLOW * now.decrement if thrifty else tol))

        def renewed(root: Array) -> Array:
            return jnp.where(stale, _root(problem.hessian(coef, jnp.bool_(True)), free), root)

        root = control.once_if(stale, renewed, now.memory)
        direction, decrement = solve(root, score)
        # Only rounding keeps a small decrement from falling.
        settled = (decrement <= tol) | (decrement >= now.decrement) & (decrement < 1e3 * tol)
        status = jnp.where(settled, Status.OK, newton.RUNNING)
        status = jnp.where(jnp.isfinite(decrement), status, Status.SEPARATED).astype(jnp.int32)
        direction = jnp.where(jnp.isfinite(decrement), direction, 0)
        return newton.State(coef, direction, decrement, jnp.ones_like(tol), status, now.steps, root)

    status = jnp.where(jnp.isfinite(tol), newton.RUNNING, Status.NOT_CONVERGED)
    first = newton.State.at(start, _root(hessian, free), status)
    end = newton.minimise(score_at, advance, first, _MOST_STEPS)
    status = end.status
    if problem.family.is_unitless:
        # The loss is flat, yet the fitted values are still on their way.
        change = problem.predictor(end.direction) - problem.offset
        drifting = max_abs(jnp.where(problem.weights > 0, change, 0).ravel()) > 0.3
        status = jnp.where(drifting, Status.SEPARATED, status)
    coef = end.point + jnp.where(status == Status.OK, end.direction, 0)
    return coef, status.astype(jnp.int32)


class Refitter(NamedTuple):
    """What the fits to all subsets share."""

    objective: Objective
    capacity: int  # no subset has more columns
    null_hessian: Array | None  # None if each subset's columns are gathered instead
    deficient: Array  # whether any subset can have aliased columns
    null_deviance: Array

    @staticmethod
    def of(objective: Objective, capacity: int) -> "Refitter":
        problem, zeros = objective.problem, objective.penalty.zeros()
        assert isinstance(problem, GlmProblem)
        refitter = Refitter(objective, capacity, None, jnp.bool_(True), problem.deviance(zeros))
        if 2 * capacity < len(objective.scaling.x.sd):
            return refitter
        hessian = problem.hessian(zeros, jnp.bool_(True))
        free = refitter._coordinates(jnp.ones_like(objective.scaling.x.sd, bool))
        deficient = (independent(hessian, free) != free).any()
        return refitter._replace(null_hessian=hessian, deficient=deficient)

    @property
    def problem(self) -> GlmProblem:
        assert isinstance(self.objective.problem, GlmProblem)
        return self.objective.problem

    @property
    def batch(self) -> int:
        """How many subsets to fit together."""
        gathered, (q, n) = self.null_hessian is None, self.problem.design.x.shape
        q, outputs = self.capacity if gathered else q, self.objective.penalty.outputs
        entries = outputs**2 * q * (n + q)
        return (
            min(max(2**18 // entries, 8), 64)
            if control.on_cpu()
            else max(control.room() // entries, 1)
        )

    def _coordinates(self, columns: Array) -> Array:
        free = self.objective.scaling.pack(columns, True) & self.objective.eligible
        if self.problem.family.shift_invariant:  # the first class is the reference
            free &= jnp.arange(len(free)) >= len(self.problem.design.x)
        return free

    def hessian(self, fitted: Fitted) -> Array | None:
        """To start the fits near `fitted` with."""
        shared = self.null_hessian is not None
        return self.problem.hessian(fitted.coef, jnp.bool_(True)) if shared else None

    def fit(
        self,
        columns: Array,
        start: Array | None = None,
        hessian: Array | None = None,
        *,
        thrifty: bool = False,
    ) -> Fitted:
        """From the null model, or `start` and its `hessian`. `thrifty` leaves the coefficients
        about half of their digits, and the deviance all of its."""
        problem, null_hessian, free = self.problem, self.null_hessian, self._coordinates(columns)
        zeros = self.objective.penalty.zeros()
        start, flat = zeros if start is None else start, None
        intercepts = total(self._coordinates(jnp.zeros_like(columns)))
        if null_hessian is None:
            extra = len(problem.design.x) - len(columns)
            wanted = jnp.pad(columns, (0, extra), constant_values=True).astype(jnp.float32)
            index = lax.top_k(wanted, self.capacity + extra)[1]
            flat = self.objective.penalty.coordinates(index)
            problem = problem.narrow(problem.design.restrict(index))
            free, start = free[flat], start[flat]
            hessian = problem.hessian(jnp.where(free, start, 0), jnp.bool_(True))
            free = independent(hessian, free)
        else:
            free = control.once_if(self.deficient, lambda f: independent(null_hessian, f), free)
            hessian = null_hessian if hessian is None else hessian
        assert hessian is not None
        tol = (1e-13 if zeros.dtype == jnp.float64 else 1e-7) * self.null_deviance
        coef, status = _minimise(problem, free, jnp.where(free, start, 0), hessian, tol, thrifty)
        whole = coef if flat is None else zeros.at[flat].set(coef)
        return Fitted(whole, problem.deviance(coef), total(free) - intercepts, status)


class BySweeps(NamedTuple):
    """Least squares. The null model's deviance is 1."""

    problem: GramProblem | LeastSquares
    terms: Terms
    capacity: int  # sweeps in one search

    @property
    def null_deviance(self) -> Array:
        return jnp.ones((), self.problem.null_score.dtype)

    def start(self) -> Sweeps:
        return Sweeps.of(self.problem, self.terms, self.capacity)

    def move(self, state: Sweeps, model: Array) -> tuple[Sweeps, Fitted]:
        state = state.moved_to(model, self.terms)
        worn_out = state.tableau.queued > self.capacity
        doubtful = state.rss.dtype == jnp.float32 and state.rounding > ACCURACY * state.rss
        status = jnp.where(worn_out | doubtful, Status.NOT_CONVERGED, Status.OK).astype(jnp.int32)
        return state, Fitted(state.coef, state.rss, total(state.swept), status)

    def neighbours(
        self, state: Sweeps, model: Array, movable: Array, drops: bool
    ) -> tuple[Array, Array]:
        """(t,) the deviance and rank after adding or dropping each `movable` term."""
        change, more = state.changes(model, self.terms)
        deviance, rank = state.rss + change, total(state.swept) + more
        if not drops:
            return deviance, rank
        index = jnp.arange(len(model), dtype=jnp.int32)
        entangled = movable & state.entangled(model, self.terms)

        def try_out(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            j, deviance, rank = carry
            trial = self.move(state, model & (index != j))[1]
            found = with_entry(deviance, j, trial.deviance), with_entry(rank, j, trial.rank)
            return first(entangled & (index > j)), *found

        start = (first(entangled), deviance, rank)
        return lax.while_loop(lambda carry: carry[0] < len(model), try_out, start)[1:]

    def fit_each(self, models: Array) -> Fitted:
        start = self.start()
        return lax.map(lambda model: self.move(start, model)[1], models)


class ByNewton(NamedTuple):
    """Any other family."""

    refitter: Refitter
    terms: Terms

    @property
    def null_deviance(self) -> Array:
        return self.refitter.null_deviance

    def start(self) -> Fitted:
        zeros = self.refitter.objective.penalty.zeros()
        return Fitted(zeros, self.null_deviance, jnp.int32(0), jnp.int32(Status.OK))

    def move(self, state: Fitted, model: Array) -> tuple[Fitted, Fitted]:
        fitted = self.refitter.fit(self.terms.by_column(model))
        return fitted, fitted

    def neighbours(
        self, state: Fitted, model: Array, movable: Array, drops: bool
    ) -> tuple[Array, Array]:
        """(t,) the deviance and rank after adding or dropping each `movable` term."""
        state = select(state.status == Status.OK, state, self.start())
        hessian, size = self.refitter.hessian(state), min(self.refitter.batch, len(model))
        count, index = total(movable), jnp.arange(len(model))
        (order,) = jnp.nonzero(movable, size=len(model))

        def fit(j: Array) -> Fitted:
            columns = self.terms.by_column(model ^ (index == j))
            start, near = state.coef, hessian
            if drops:
                # Without a column that others balance, the rest may be worse than no start at all.
                start *= self.refitter.objective.scaling.pack(columns, True)
                warm = self.refitter.problem.deviance(start) <= self.null_deviance
                start, near = select(warm, (start, near), (0 * start, self.refitter.null_hessian))
            return self.refitter.fit(columns, start, near, thrifty=True)

        def add(k: Array, found: Any) -> Any:
            chosen = order[jnp.minimum(k * size + jnp.arange(size), count - 1)]
            fits = control.in_lockstep(fit, "jaxreg neighbours")(chosen)
            return found[0].at[chosen].set(fits.deviance), found[1].at[chosen].set(fits.rank)

        empty = jnp.zeros_like(model, state.coef.dtype), jnp.zeros_like(model, jnp.int32)
        return lax.fori_loop(0, -(-count // size), add, empty)

    def fit_each(self, models: Array) -> Fitted:
        return lax.map(lambda model: self.move(self.start(), model)[1], models)


Fitter: TypeAlias = BySweeps | ByNewton
