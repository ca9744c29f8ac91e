"""Least squares held as a Gram matrix, for data with at most a few more columns than rows."""

import jax.numpy as jnp
from jax import Array

from jaxreg._base.numeric import matmul
from jaxreg._base.pytree import pytree
from jaxreg._model.moments import Moments
from jaxreg._model.scaling import Scaling


@pytree
class GramProblem:
    """The loss coef' gram coef / 2 - null_score' coef, on standardised columns."""

    gram: Array  # (p, p)
    null_score: Array  # (p,)

    def score(self, coef: Array) -> Array:
        """Minus the gradient at `coef`, (..., p)."""
        return self.null_score - matmul(coef, self.gram)


def gram_problem(moments: Moments, peak: Array, intercept: bool) -> tuple[GramProblem, Scaling]:
    mean = moments.anchor + moments.shift
    products = moments.scatter / moments.weight
    scaling = Scaling.of(mean, jnp.diagonal(products), peak, intercept)
    if not intercept:
        products += mean[:, None] * mean
    factors = scaling.factors(peak)
    products = products * factors[:, None] * factors
    return GramProblem(products[:-1, :-1], products[-1, :-1]), scaling
