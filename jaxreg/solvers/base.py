"""What every solver takes and returns."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxreg._core import control
from jaxreg._core.numeric import eps, once
from jaxreg._core.pytree import pytree, static
from jaxreg._core.reductions import max_abs, total
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.solvers.traits import Traits


class Solution(NamedTuple):
    """A solver's fits at k lambdas, in its own coordinates."""

    coef: Array  # (k, p)
    kkt: Array  # (k,) from the true gradient at `coef`
    diverging: Array  # (k,) whether the optimum lies at infinity

    @staticmethod
    def empty(lambdas: Array, start: Array) -> "Solution":
        """Copies of `start` that have converged nowhere."""
        coef = jnp.broadcast_to(start, (len(lambdas), len(start)))
        return Solution.finite(coef, jnp.full(len(lambdas), jnp.inf, lambdas.dtype))

    @staticmethod
    def finite(coef: Array, kkt: Array) -> "Solution":
        return Solution(coef, kkt, jnp.zeros(len(kkt), bool))

    def placed(self, slots: Array, part: "Solution") -> "Solution":
        """With the fits of `part` at the positions `slots`."""
        return Solution(*(a.at[slots].set(b) for a, b in zip(self, part, strict=True)))

    def updated(self, where: Array, new: "Solution") -> "Solution":
        """With `new` at the lambdas in `where`."""
        return Solution(*(jnp.where(where, b.T, a.T).T for a, b in zip(self, new, strict=True)))


@pytree
class Tolerance:
    """When to stop. A fit has converged if its `kkt` is at most `tol`."""

    tol: Array  # ()
    max_iter: Array | None  # () steps at one lambda; None leaves it to the solver
    lambda_unit: Array  # (p,) the size of a score that is 1 in the user's objective
    score_scale: Array  # () the largest score at coef = 0
    roundoff: float = static()  # a score's error, in eps per unit of the terms that it sums

    def steps(self, default: int) -> Array:
        return jnp.int32(default) if self.max_iter is None else self.max_iter

    def restrict(self, coordinates: Array) -> Self:
        return dataclasses.replace(self, lambda_unit=self.lambda_unit[coordinates])

    def stricter(self, factor: float) -> Self:
        """With a margin for a later check."""
        return dataclasses.replace(self, tol=self.tol / factor, roundoff=self.roundoff / 2)

    def rounding(self, coef: Array) -> Array:
        """(...) the error in a computed score."""
        size = total(jnp.abs(coef))
        if coef.dtype == jnp.float32:
            # Here the floor often decides, and the errors of many terms add as a random walk.
            size = jnp.minimum(size, 2 * jnp.sqrt(total(coef * coef)))
        # Coefficients past this size mark a breakdown, which must not loosen the test for itself.
        size = jnp.minimum(size, eps(coef) ** -0.5)
        return once(self.roundoff * eps(coef) * (1 + size))

    def allowance(self, coef: Array, lam: Array) -> Array:
        """(..., p) the largest violation that counts as converged: tol * lambda, within limits.

        A huge lambda must not excuse unpenalised columns, and a tiny one must not ask for more
        than rounding leaves.
        """
        rounding = self.rounding(coef)[..., None]
        wanted = self.tol * lam[..., None] * self.lambda_unit
        most = self.tol * self.score_scale
        wanted = jnp.where(wanted > most, most, wanted)
        return jnp.where(wanted > rounding, wanted, rounding)

    def relative(self, violation: Array, coef: Array, lam: Array) -> Array:
        """(...) the worst violation over lambda."""
        excess = jnp.where(violation < 0, 0, violation)
        return self.tol * max_abs(excess / self.allowance(coef, lam))

    def kkt(self, penalty: ScaledPenalty, coef: Array, score: Array, lam: Array) -> Array:
        """The same, from the loss's `score` at `coef`."""
        return self.relative(penalty.violation(coef, score, lam), coef, lam)


class Solver(abc.ABC):
    """A method for any loss and penalty that it does not refuse. A subclass needs only `solve`.

    Its attributes are structure: they must be hashable, and new values compile anew. Statuses,
    derivatives and the checks of precision and separation are added to what it returns.

    Attributes:
        needs_hessian: Whether it calls `problem.hessian`.
        handles_wide: Whether it takes wide data whole, and not a working set at a time.
        first_order: Whether it stops far from the optimum at a given violation, and so needs a
            stricter default `tol`.
    """

    needs_hessian: ClassVar[bool] = True
    handles_wide: ClassVar[bool] = False
    first_order: ClassVar[bool] = False

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((type(self), *vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, vars(self).values()))})"

    def refusal(self, traits: Traits) -> str | None:
        """Why it cannot run, as the end of a sentence about it; or None."""
        if not traits.smooth:
            return "needs a loss with a continuous slope"
        if self.needs_hessian and traits.is_large_and_sparse:
            return f"needs a Hessian, which for a sparse X is limited to {traits.limit_if_sparse}"
        return None

    def suits(self, traits: Traits) -> bool:
        """Whether "auto" should prefer it to the solvers after it."""
        return True

    @abc.abstractmethod
    def solve(
        self,
        problem: Any,
        penalty: ScaledPenalty,
        lambdas: Array,
        start: Array,
        tolerance: Tolerance,
    ) -> Solution:
        """Minimise loss + penalty at each of the falling `lambdas`, from a feasible `start`.

        `problem.score(coef)` is minus the gradient of the loss, for (..., p) coefficients, and
        `problem.hessian(coef)` its Hessian; in least squares, that of one output. The columns have
        a mean square of at most 1, and the curvature is near 1. A problem with bad values holds
        NaN, at which a solver must stop.
        """

    def solve_with_gain(self, *arguments: Any) -> tuple[Solution, Array | float]:
        """`solve`, and a bound on the gain of `accuracy.Errors` that may spare its check."""
        return self.solve(*arguments), jnp.inf


@dataclasses.dataclass(frozen=True)
class Fallback(Solver):
    """`first`, and then `second.resume` for the lambdas that it did not solve."""

    first: Solver
    second: Any
    shares_limit: bool = True  # whether the user's `max_iter` is meant for `second` too

    def solve(self, *arguments: Any) -> Solution:
        return self.solve_with_gain(*arguments)[0]

    def solve_with_gain(self, *arguments: Any) -> tuple[Solution, Array | float]:
        (draft, gain), (*given, tolerance) = self.first.solve_with_gain(*arguments), arguments
        failed = ~(max_abs(draft.kkt) <= tolerance.tol) & ~jnp.isnan(tolerance.score_scale)
        if not self.shares_limit:
            tolerance = dataclasses.replace(tolerance, max_iter=None)
        solution = control.once_if(
            failed, lambda draft: self.second.resume(*given, tolerance, draft), draft
        )
        return solution, jnp.where(failed, jnp.inf, gain)
