"""Least squares held as a Gram matrix, for data with at most a few more columns than rows."""

import jax.numpy as jnp
from jax import Array

from jaxreg._base.numeric import diagonal, matmul, once
from jaxreg._base.pytree import pytree
from jaxreg._base.reductions import combine_rows
from jaxreg._model.moments import Moments
from jaxreg._model.scaling import Scaling


@pytree
class GramProblem:
    """The loss coef' gram coef / 2 - null_score' coef, on standardised columns."""

    gram: Array  # (p, p)
    null_score: Array  # (p,)

    def score(self, coef: Array) -> Array:
        """Minus the gradient at `coef`, (..., p)."""
        return self.null_score - (combine_rows if coef.ndim == 1 else matmul)(coef, self.gram)


def gram_problem(moments: Moments, size: Array, intercept: bool) -> tuple[GramProblem, Scaling]:
    mean = moments.anchor + moments.shift
    scaling = Scaling.of(mean, diagonal(moments.scatter) / moments.weight, size, intercept)
    factors = scaling.factors(size)
    per_weight = once(factors / jnp.sqrt(moments.weight))
    products = moments.scatter * per_weight[:, None] * per_weight
    if not intercept:
        products += once(mean * factors)[:, None] * once(mean * factors)
    return GramProblem(products[:-1, :-1], products[-1, :-1]), scaling
