"""What every solver takes and returns."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array

from jaxreg._model.gram import GramProblem
from jaxreg._model.penalty import Penalty


class Solution(NamedTuple):
    coef: Array  # (k, p)
    kkt: Array  # (k,) from the true gradient at `coef`

    @staticmethod
    def empty(lambdas: Array, p: int) -> "Solution":
        """Zeros that have converged nowhere."""
        return Solution(
            jnp.zeros((len(lambdas), p), lambdas.dtype), jnp.full_like(lambdas, jnp.inf)
        )


# (problem, penalty, lambdas in falling order, a feasible start, iterations allowed per lambda)
Solver: TypeAlias = Callable[[GramProblem, Penalty, Array, Array, Array], Solution]
