"""What every solver takes and returns."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array

from jaxreg.penalties.scaled import ScaledPenalty


class Solution(NamedTuple):
    coef: Array  # (k, p)
    kkt: Array  # (k,) from the true gradient at `coef`
    diverging: Array  # (k,) whether the optimum lies at infinity

    @staticmethod
    def empty(lambdas: Array, p: int) -> "Solution":
        """Zeros that have converged nowhere."""
        coef = jnp.zeros((len(lambdas), p), lambdas.dtype)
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


# (narrow problem, penalty, lambdas in falling order, a feasible start, steps allowed per lambda)
Solver: TypeAlias = Callable[[Any, ScaledPenalty, Array, Array, Array], Solution]
