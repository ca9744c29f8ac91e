"""The two ways to fit a model and its neighbours: by sweeps, and by Newton's method."""

from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control
from jaxreg._core.numeric import with_entry
from jaxreg._core.pytree import select
from jaxreg._core.reductions import first, total
from jaxreg._core.status import Status
from jaxreg.problems.least_squares import GramProblem, LeastSquares
from jaxreg.selection.subsets.newton import Fitted, Refitter
from jaxreg.selection.subsets.sweeps import ACCURACY, Sweeps
from jaxreg.selection.subsets.terms import Terms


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
